"""all-MiniLM-L6-v2's embeddings against onnxruntime and llama.cpp, from ids to unit vectors.

Each peer gets whichever of its ways is the fastest for the work at hand.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import HERE, ROOT, Bench, Contestant, run
from llm import llama_peer

MODEL, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
# How often a request is sent, and the tokens in each of its texts.
WORK = {
    "one query of 16 tokens": [100, 16],
    "32 texts of 16 to 256 tokens": [1, *(16 + at * 13 % 32 * 240 // 31 for at in range(32))],
    "32 texts of 128 tokens": [1, *[128] * 32],
}
# The int8 export has one scale for a whole input, where Q8_0 has one for 32 values. It is ten times as far from the F32
# vectors, so it is shown and is no target.
EXPORTS = {"F32": "onnx/model.onnx", "Q8_0": "onnx/model_quantized.onnx"}


def ggufs(bench: Bench) -> dict[str, Path]:
    """From llama.cpp's converter."""
    paths = {dtype: bench.work / f"minilm-{dtype}.gguf" for dtype in ("F32", "F16", "Q8_0")}
    if not all(path.exists() for path in paths.values()):
        sources = run([ROOT / "tests/slow.sh", "converter"], {"PYTHON": sys.executable}).stdout.splitlines()[-1]
        sys.path[:0] = [str(ROOT / "tests/oracles"), sources, f"{sources}/gguf-py"]
        from make_bert_cases import convert, download

        for dtype, path in paths.items():
            convert(download(MODEL), path, dtype)
    return paths


def with_setting(ask: Contestant, setting: int, line: str) -> float:
    return ask(f"{setting} {line}")


def onnxruntime_ways(bench: Bench, file: str) -> list[Contestant]:
    """The export as it is and through onnxruntime's optimiser for transformers, in sorted batches of three sizes."""
    from huggingface_hub import hf_hub_download

    export, fused = Path(hf_hub_download(EXPORT, file)), bench.work / f"minilm-fused-{Path(file).name}"
    if not fused.exists():
        sizes = ["--model_type", "bert", "--num_heads", 12, "--hidden_size", 384]
        run([sys.executable, "-m", "onnxruntime.transformers.optimizer", "--input", export, "--output", fused, *sizes])
    peers = [bench.peer("embed", path) for path in (export, fused)]
    return [partial(with_setting, peer, texts) for peer in peers for texts in (1, 4, 32)]


def llama_cpp_ways(bench: Bench, program: Path, gguf: Path) -> list[Contestant]:
    """With and without flash attention, and a text at a time or packed up to its default of 512 tokens."""
    peers = [bench.start(program, gguf, bench.threads, flash) for flash in (0, 1)]
    return [partial(with_setting, peer, tokens) for peer in peers for tokens in (1, 512)]


def fastest(bench: Bench, line: str, ways: list[Contestant]) -> Contestant:
    rates = replace(bench, rounds=1).race(line, {str(index): way for index, way in enumerate(ways)})
    return ways[int(max(rates, key=rates.__getitem__))]


def bert(bench: Bench) -> None:
    program = llama_peer(bench.work, HERE / "llama_embed_peer.cpp")
    for dtype, gguf in ggufs(bench).items():
        with bench.started:
            ours, peers = bench.ours("embed", gguf), {"llama.cpp": llama_cpp_ways(bench, program, gguf)}
            if dtype in EXPORTS:
                peers["onnxruntime"] = onnxruntime_ways(bench, EXPORTS[dtype])
            for work, numbers in WORK.items():
                line = " ".join(map(str, numbers))
                rates = bench.race(line, {"ours": ours} | {name: fastest(bench, line, peers[name]) for name in peers})
                for name in peers:
                    least = None if (name, dtype) == ("onnxruntime", "Q8_0") else 1
                    label = f"MiniLM {dtype}, {work}"
                    bench.report.compare(label, "tokens/s", rates["ours"], (name, rates[name]), least)
                bench.show_profile(line, "embed", gguf)
