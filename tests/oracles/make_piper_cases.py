"""Downloads published Piper voices and records what onnxruntime makes of a few sentences.

python tests/oracles/make_piper_cases.py OUTDIR [VOICE...]
GGML_PIPER_CASES=OUTDIR cargo test -p ggml-piper -- --ignored published_
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from piper_case import Case

VOICES = ["en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high"]
SHORT = "həlˈəʊ fɹɒm ɹˈʌst."
# Long enough for several windows in every stage.
LONG = (
    "wˌɛn ðə tɹˈeɪn fˈaɪnəli ɹˈiːtʃt ðə kˈəʊst, ðə tʃˈɪldɹən ɹˈan dˌaʊn tə ðə wˈɔːtə, "
    "and ðeə pˈeəɹənts fˈɒləʊd slˈəʊli wɪð ðə bˈaɡz, tˈɔːkɪŋ ɐbˌaʊt ðə wˈɛðəɹ and wˈɒt tə hav fɔː dˈɪnə."
)
LATENTS = 192
MOST_FRAMES = 4096


def download(voice: str, folder: Path) -> None:
    locale, name, quality = voice.split("-")
    for suffix in (".onnx", ".onnx.json"):
        path = f"{locale.split('_')[0]}/{locale}/{name}/{quality}/{voice}{suffix}"
        shutil.copyfile(hf_hub_download("rhasspy/piper-voices", path), folder / f"voice{suffix}")


def with_given_noise(path: Path) -> onnxruntime.InferenceSession:
    """The voice with its two random nodes turned into inputs, and its durations as a second output."""
    model = onnx.load(path)
    graph, make = model.graph, onnx.helper
    random = [index for index, node in enumerate(graph.node) if node.op_type == "RandomNormalLike"]
    for index, name in reversed(list(zip(random, ["duration_noise", "prior_noise"], strict=True))):
        node = graph.node.pop(index)
        graph.input.append(make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 3))
        graph.node.insert(index, make.make_node("Slice", [name, "origin", f"{name}_shape"], node.output))
        graph.node.insert(index, make.make_node("Shape", node.input, [f"{name}_shape"]))
    graph.initializer.append(make.make_tensor("origin", onnx.TensorProto.INT64, [3], [0, 0, 0]))
    (ceil,) = (node for node in graph.node if node.op_type == "Ceil")
    graph.output.append(make.make_tensor_value_info(ceil.input[0], onnx.TensorProto.FLOAT, None))
    return onnxruntime.InferenceSession(model.SerializeToString())


def record(folder: Path) -> None:
    id_map = json.loads((folder / "voice.onnx.json").read_text(encoding="utf-8"))["phoneme_id_map"]

    def ids(phonemes: str) -> list[int]:
        return [id for symbol in "^" + phonemes for id in id_map[symbol] + id_map["_"]] + id_map["$"]

    def feed(case: Case) -> dict[str, np.ndarray]:
        scales = np.array([case.noise_scale, case.length_scale, case.noise_w], np.float32)
        return {"input": np.array([case.ids]), "input_lengths": np.array([len(case.ids)]), "scales": scales}

    unchanged, changed = onnxruntime.InferenceSession(folder / "voice.onnx"), with_given_noise(folder / "voice.onnx")
    cases = {"short": Case(ids(SHORT)), "long": Case(ids(LONG)), "noisy": Case(ids(LONG[:80]), 0.667, 0.8, 1.1)}
    for name, case in cases.items():
        duration_noise, prior_noise = case.noise(LATENTS, MOST_FRAMES)
        noise = {"duration_noise": duration_noise, "prior_noise": prior_noise}
        samples, durations = changed.run(None, feed(case) | noise)
        if name != "noisy":
            (samples,) = unchanged.run(None, feed(case))
        case.save(folder / name, durations, samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("voices", nargs="*", default=VOICES)
    args = parser.parse_args()
    for voice in args.voices:
        folder = args.outdir / voice
        folder.mkdir(parents=True, exist_ok=True)
        download(voice, folder)
        record(folder)


if __name__ == "__main__":
    main()
