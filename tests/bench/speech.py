"""Dia, DAC, Kokoro and the default voice on the CPU. Dia and DAC have random weights, at full size."""

import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

from harness import ROOT, Bench, Contestant, Ran, run

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = (
    "wˌɛn ðə tɹˈeɪn fˈaɪnəli ɹˈiːtʃt ðə kˈoʊst, ðə tʃˈɪldɹən ɹˈæn dˌaʊn tə ðə wˈɔːɾɚ, "
    "ænd ðɛɹ pˈɛɹənts fˈɑːloʊd slˈoʊli wɪð ðə bˈæɡz."
)
KOKORO_PHONEMES = "wˌɛn ðə tɹˈAn fˈInəli ɹˈiʧt ðə kˈOst, ðə ʧˈɪldɹən ɹˈæn dˌWn tə ðə wˈɔTəɹ."
KOKORO_LINE = " ".join(str(ord(symbol)) for symbol in KOKORO_PHONEMES)
PARAGRAPH = (
    "The train left the station a few minutes after nine. Outside, the fields were still white with frost, and "
    "nobody in the carriage felt like talking. By noon the sun had come out, and we could see the sea. "
)
# What a step must read: the decoder's matrices and head, as the yardstick has them.
STEP_VALUES = 18 * 2048 * (3072 + 3 * 2048 + 3 * 8192) + 2048 * 9252
BITS = {"Q4_0": 4.5, "Q8_0": 8.5}


def dia_case(bench: Bench) -> Path:
    case = bench.work / "dia-full"
    if not (case / "dac").exists():
        run([sys.executable, ROOT / "tests/oracles/make_dia_case.py", case, "--size", "full", "--weights-only"])
    return case


def dia_gguf(bench: Bench, dtype: str) -> Path:
    gguf = bench.work / f"Dia_{dtype}.gguf"
    if not gguf.exists():
        run([bench.programs / "dia-gguf", dia_case(bench), dtype, gguf])
    return gguf


def yardstick(bench: Bench, dtype: str, steps: int, streams: int = 1, **environment: str) -> Contestant:
    """Steps a second, for all streams together."""
    command = [bench.programs / "dia_step_yardstick", dtype.lower(), steps, bench.threads, streams]
    return lambda _: streams * float(re.findall(r"([\d.]+) steps/s", run(command, environment).stdout)[0])


def dia(bench: Bench) -> None:
    # Chunks have 64 steps. Those that count lie on both sides of the yardstick's 512 cached rows.
    first_step = str(max(0, 512 - 32 * (bench.rounds + 3)))
    for dtype, bits in BITS.items():
        with bench.started:
            bare = {"plain": yardstick(bench, dtype, 8)}
            # TTS.cpp's files keep the output head in F32, and `--isq` quantises it as the yardstick's is.
            ours = bench.ours("dia-decode", dia_gguf(bench, dtype), "--isq", dtype)
            others = {"ours": ours, "bandwidth": bench.bandwidth()}
            if dtype == "Q4_0":  # ggml repacks no Q8_0 on x86
                bare["repacked"] = yardstick(bench, dtype, 16, REPACK="1")
                others["transformers"] = bench.peer("dia", dia_case(bench) / "dia")
            rates, name = bench.race(first_step, others | bare), f"Dia decode, {dtype}"
            bench.report.compare(name, "steps/s", rates["ours"], ("bare ggml", max(rates[way] for way in bare)), 2)
            if "transformers" in rates:
                bench.report.compare(name, "steps/s", rates["ours"], ("transformers BF16", rates["transformers"]), None)
            bench.report.share_of_limit(name, rates["ours"], STEP_VALUES * bits / 8e9, rates["bandwidth"], 0.65)
            bench.show_profile("100", "dia-decode", dia_gguf(bench, dtype))


def dac(bench: Bench) -> None:
    ours, theirs = bench.ours("dac", dia_gguf(bench, "Q4_0")), bench.peer("dac", dia_case(bench) / "dac")
    rates = bench.race("256", {"ours": ours, "transformers": theirs})
    bench.report.compare("DAC decode", "× real time", rates["ours"], ("transformers", rates["transformers"]), 1.3)
    bench.show_profile("256", "dac", dia_gguf(bench, "Q4_0"))


def speak(bench: Bench, *arguments: object) -> tuple[Ran, Any]:
    where = ["--device", "cpu", "-nt", bench.threads, "--save-path", bench.work / "bench.wav"]
    # A child of this process would count our memory as its own.
    timed = ["/usr/bin/time", "--format=%M", "--output", bench.work / "peak"]
    ran = run([*timed, bench.programs / "tts-cli", "--stats", "--seed", 1, *where, *arguments])
    return ran, json.loads(ran.stdout) | {"peak_gib": int((bench.work / "peak").read_text()) / 2**20}


def voice(bench: Bench) -> None:
    from huggingface_hub import hf_hub_download

    onnx, config = (Path(hf_hub_download("rhasspy/piper-voices", VOICE + ending)) for ending in ("", ".json"))
    id_map = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
    ids = " ".join(map(str, [id for symbol in "^" + PHONEMES for id in id_map[symbol] + id_map["_"]] + id_map["$"]))
    rates = bench.race(ids, {"ours": bench.ours("voice", onnx), "onnxruntime": bench.peer("voice", onnx)}, 3)
    bench.report.compare("Default voice", "× real time", rates["ours"], ("onnxruntime", rates["onnxruntime"]), 1)
    # The whole process, which ends after its first sample is due.
    seconds = [speak(bench, "--prompt", PARAGRAPH.split(". ")[0])[0].seconds for _ in range(1 + bench.rounds)]
    bench.report.check(
        "Default voice: seconds to start, say a sentence and exit", statistics.median(seconds[1:]), most=0.5
    )
    bench.show_profile(ids, "voice", onnx)


def start(bench: Bench) -> None:
    """A converted Dia, from the start of the process until it is ready for a request."""
    case, gguf = dia_case(bench), bench.work / "dia-Q4_K.gguf"
    if not gguf.exists():
        run([bench.programs / "tts-cli", "convert", "-mp", case / "dia", "--dac-path", case / "dac", "--isq=Q4K", gguf])
    command = [bench.programs / "tts-cli", "-mp", gguf, "--list-voices", "--device", "cpu", "-nt", bench.threads]
    seconds = [run(command).seconds for _ in range(1 + bench.rounds)]
    bench.report.check("Converted Dia Q4_K: seconds to start, load and exit", statistics.median(seconds[1:]), most=1)


def kokoro_case(bench: Bench) -> Path:
    folder = bench.work / "kokoro"
    if not (folder / "kokoro.gguf").exists():
        run([sys.executable, ROOT / "tests/oracles/make_kokoro_cases.py", folder])
    return folder


def kokoro(bench: Bench) -> None:
    """One sentence against onnxruntime, and ten times the text against the usual."""
    folder, line = kokoro_case(bench), KOKORO_LINE
    with bench.started:
        rates = bench.race(line, {"ours": bench.ours("kokoro", folder), "onnxruntime": bench.peer("kokoro", folder)})
    bench.report.compare("Kokoro", "× real time", rates["ours"], ("onnxruntime", rates["onnxruntime"]), 1)
    (usual, usual_stats), (long, stats) = (speak(bench, "-mp", folder, "--prompt", PARAGRAPH * n) for n in (1, 10))
    name = f"Kokoro: ten times the text takes {long.seconds:.1f} s / {usual.seconds:.1f}"
    bench.report.check(name, long.seconds / usual.seconds, most=15)
    peak = usual_stats["peak_gib"]
    bench.report.check(f"Kokoro: peak GiB for it, from {peak:.2f}", stats["peak_gib"], most=round(1.1 * peak, 2))
    bench.show_profile(line, "kokoro", folder)


def scaling(bench: Bench) -> None:
    """Ten times the work against the usual, and Dia's memory at its longest."""
    dia = ["--model-path", dia_gguf(bench, "Q4_0"), "--topk", 35, "--temperature", 1.3]
    scripts = [bench.work / f"script-{times}.txt" for times in (3, 30)]
    for script, times in zip(scripts, (3, 30), strict=True):
        script.write_text(PARAGRAPH * times, encoding="utf-8")
    works: dict[str, list[list[object]]] = {
        "Default voice": [["--prompt-file", script] for script in scripts],
        "Dia Q4_0, in pieces": [[*dia, "--prompt-file", script, "--max-tokens", 50] for script in scripts],
        "Dia Q4_0": [[*dia, "-p", f"[S1] {(PARAGRAPH * 5)[: 100 * n]}", "--max-tokens", 307 * n] for n in (1, 10)],
    }
    for name, sizes in works.items():
        (usual, usual_stats), (long, stats) = (speak(bench, *arguments) for arguments in sizes)
        bench.report.check(
            f"{name}: ten times the work takes {long.seconds:.1f} s / {usual.seconds:.1f}",
            long.seconds / usual.seconds,
            most=15,
        )
        bench.report.check(f"{name}: peak GiB for it, from {usual_stats['peak_gib']:.2f}", stats["peak_gib"], most=2.5)
    steps = stats["steps"]
    assert steps > 3000, f"Dia ended after {steps} steps"
    bench.report.check(f"Dia Q4_0: steps/s over {steps} steps", steps / stats["decode_s"])
    bench.report.check("Dia Q4_0: graph builds in them", stats["plan_builds"], most=-(-steps // 256))
    bench.report.check("Dia Q4_0: buffer growths", stats["plan_growths"], most=0)
    bench.report.check("DAC: scratch MiB", stats["codec_bytes"] / 2**20, most=256)
