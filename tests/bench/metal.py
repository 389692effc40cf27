"""Every model at full size through ggml's Metal encoder, on the emulator. These are counts, and nothing is timed.

The emulator aborts on a failed assertion, an oversize dispatch or a binding outside its buffer. Piper and Kokoro have
their published weights, and the CPU computes what was encoded, so that their sentences get real lengths. The others
have zeros, in sparse files, and nothing is computed.
"""

import json
import math
import sys
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duplex
from harness import ROOT, Bench, run

SENTENCE = "When the train finally reached the coast, the children ran down to the water."
# What these sentences took before any graph was tuned for Metal.
UNTUNED_PIPER_THREADGROUPS, UNTUNED_KOKORO_DISPATCHES = 8_849_680, 13_558
MAX_BUFFERS = 40
DAC_FRAMES, DAC_FRAMES_A_SECOND = 861, 44100 / 512
ITEM_BYTES = {"F32": 4, "BF16": 2}


@dataclass
class Encoded:
    """The graphs that one run of a program gave to Metal."""

    graphs: list[dict[str, Any]]

    def each(self, count: str) -> list[int]:
        return [sum(kernel[count] for kernel in graph["kernels"].values()) for graph in self.graphs]

    def total(self, *counts: str) -> int:
        return sum(sum(self.each(count)) for count in counts)


def encode(bench: Bench, name: str, program: str, *arguments: object, compute: str = "dry", **more: str) -> Encoded:
    log = bench.work / "metal.jsonl"
    log.unlink(missing_ok=True)
    emulator = {"GGML_TEST_DEVICE": "metal-emulator", "GGML_EMULATOR_COMPUTE": compute, "GGML_EMULATOR_LOG": str(log)}
    run([bench.programs / program, *arguments], emulator | more)
    encoded = Encoded([line for line in map(json.loads, log.read_text().splitlines()) if "kernels" in line])
    bench.report.check(
        f"{name}: buffers of weights", max(g["weight_buffers"] for g in encoded.graphs), most=MAX_BUFFERS
    )
    return encoded


def write_zeros(path: Path, shapes: dict[str, list[int]], dtype: str) -> None:
    """A safetensors file whose data is a hole."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + ITEM_BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.truncate(file.write(len(text).to_bytes(8, "little") + text) + end)


def write_models(folder: Path) -> None:
    """Names and shapes come from transformers' own classes, and for Moshi from candle's layout."""
    import torch
    import transformers as tf

    sys.path.append(str(ROOT / "tests/oracles"))
    import make_dia_case
    import make_full_size_llm as llms
    import make_mimi_case

    def write(name: str, build: Any, config: Any, dtype: str) -> None:
        config.save_pretrained(folder / name)
        with torch.device("meta"):
            shapes = {key: list(tensor.shape) for key, tensor in build(config).state_dict().items()}
        write_zeros(folder / name / "model.safetensors", shapes, dtype)

    dia, dac = make_dia_case.configs("full")
    write("dia", tf.DiaForConditionalGeneration, dia, "F32")
    write("dac", tf.DacModel, dac, "F32")
    tf.MimiConfig().save_pretrained(folder / "mimi")
    write_zeros(folder / "mimi/model.safetensors", make_mimi_case.stored_shapes(tf.MimiConfig()), "F32")
    for name in ("r1-distill-qwen-1.5b", "phi-3.5-mini"):
        config, *tokenizer = llms.MODELS[name]
        write(name, tf.AutoModelForCausalLM.from_config, tf.AutoConfig.for_model(**llms.COMMON | config), "BF16")
        llms.write_tokenizer(folder / name, *tokenizer)
    (folder / "moshi").mkdir(exist_ok=True)
    write_zeros(folder / "moshi/model.safetensors", dict(duplex.shapes("full")), "BF16")
    duplex.write_tokenizer(folder / "moshi/tokenizer_spm_32k_3.model", duplex.SIZES["full"][2])


def write_silence(path: Path, rate: int, samples: int) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(bytes(2 * samples))
    return path


def voices(bench: Bench) -> None:
    speak = ["--device", "metal", "--seed", 1, "--prompt", SENTENCE, "--save-path", bench.work / "metal.wav"]
    piper = encode(bench, "Piper", "tts-cli", *speak, compute="cpu").total("threadgroups")
    bench.report.check("Piper: million threadgroups for a sentence", piper / 1e6, most=UNTUNED_PIPER_THREADGROUPS / 6e6)
    folder = bench.work / "kokoro"
    if not (folder / "kokoro.gguf").exists():
        run([sys.executable, ROOT / "tests/oracles/make_kokoro_cases.py", folder])
    kokoro = encode(bench, "Kokoro", "tts-cli", "--model-path", folder, *speak, compute="cpu").total("dispatches")
    bench.report.check("Kokoro: thousand dispatches for a sentence", kokoro / 1e3, most=UNTUNED_KOKORO_DISPATCHES / 3e3)


def dia(bench: Bench, models: Path) -> None:
    codes, sound = bench.work / "metal.json", bench.work / "metal.wav"
    silence = write_silence(bench.work / "silence.wav", 44100, 512 * DAC_FRAMES)
    codec = ["--device", "metal", "-m", models / "dac"]
    encode(bench, "DAC's encoder", "codec-cli", "encode", *codec, silence, codes)
    moved = encode(bench, "DAC", "codec-cli", "decode", *codec, codes, sound).total("bytes", "stored_bytes")
    bench.report.check("DAC: GB moved for a second of audio", moved / DAC_FRAMES * DAC_FRAMES_A_SECOND / 1e9, most=4.5)

    # With zeros Dia never stops by itself, so each run fills its caches.
    speak = ["--model-path", models / "dia", "--dac-path", models / "dac", "--use-metal", "--save-path", sound]
    speak += ["--prompt", f"[S1] {SENTENCE}", "--topk", 35, "--temperature", 1.3, "--seed", 1]
    for dtype, more in [("F16", []), ("F32", ["--isq", "F32"]), ("Q4_0", ["--isq", "Q4"])]:
        encoded = encode(bench, f"Dia in {dtype}", "tts-cli", *speak, *more)
        # A step is the only graph with attention over a few queries.
        is_step = [any("flash_attn_ext_vec" in name for name in graph["kernels"]) for graph in encoded.graphs]
        steps = [moved for moved, is_one in zip(encoded.each("bytes"), is_step, strict=True) if is_one]
        bench.report.check(
            f"Dia in {dtype}: most MB beyond weights and caches, in {len(steps)} steps", max(steps) / 1e6, most=20
        )


def others(bench: Bench, models: Path) -> None:
    chat = ["run", "--device", "metal", "--prompt", SENTENCE * 10, "--max-tokens", 4, "-m"]
    r1 = [*chat, models / "r1-distill-qwen-1.5b"]
    encode(bench, "R1-Distill in Q4_K, without BF16", "llm-cli", *r1, "--isq", "Q4K", GGML_METAL_BF16_DISABLE="1")
    encode(bench, "R1-Distill as stored, in shading language 3.0", "llm-cli", *r1, GGML_EMULATOR_LANGUAGE="300")
    encode(bench, "Phi-3.5 in Q8_0", "llm-cli", *chat, models / "phi-3.5-mini", "--isq", "Q8_0")
    heard = write_silence(bench.work / "silence.wav", 24000, 24000)
    call = ["--device", "metal", "-m", models / "moshi", "--mimi", models / "mimi", "--isq", "Q8_0"]
    encode(bench, "Moshi in Q8_0, with Mimi", "moshi-cli", *call, heard, bench.work / "metal.wav")


def metal(bench: Bench) -> None:
    run([ROOT / "tests/metal/build.sh"])
    models = bench.work / "zeros"
    if not (models / "moshi/tokenizer_spm_32k_3.model").exists():
        write_models(models)
    voices(bench)
    dia(bench, models)
    others(bench, models)
