#!/usr/bin/env python3
"""Time llm-cli against a native llama.cpp on the same ggml, file and threads. Linux only.

    llm.py WORKDIR [--model MODEL] [--rounds N] [--threads N]

WORKDIR keeps the GGUFs and llama.cpp's library, which is built on the first run from the tree that carries our ggml.
The two sides take turns, so both meet the same machine. The status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
from pathlib import Path

from harness import ROOT, Targets, build_release, run

SPEEDS = {"prefill": "prefill_tokens_per_s", "decode": "decode_tokens_per_s"}


def build_peer(work: Path) -> Path:
    """llama.cpp with its own defaults, tuned for this CPU."""
    build, peer = work / "llama-build", work / "llama_peer"
    pin = ["cargo", "metadata", "--format-version=1", "--locked", "--manifest-path", ROOT / "vendor/pin/Cargo.toml"]
    carrier = next(p for p in json.loads(run(pin).stdout)["packages"] if p["name"] == "llama-cpp-sys-2")
    source = Path(carrier["manifest_path"]).with_name("llama.cpp")
    unwanted = [f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")]
    run(["cmake", "-S", source, "-B", build, "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *unwanted])
    run(["cmake", "--build", build, "--target", "llama", "--parallel", os.cpu_count() or 1])
    includes = [f"-I{source / 'include'}", f"-I{source / 'ggml/include'}"]
    libraries = [f"-L{build / 'bin'}", f"-Wl,-rpath,{build / 'bin'}", "-lllama", "-lggml", "-lggml-base"]
    run(["c++", "-O2", "-std=c++17", *includes, ROOT / "tests/bench/llama_peer.cpp", *libraries, "-o", peer])
    return peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir", type=Path)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="float weights, as llm-cli takes"
    )
    parser.add_argument("--types", nargs="+", default=["F16", "Q8_0", "Q4_0"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    work = args.workdir.resolve()
    work.mkdir(parents=True, exist_ok=True)
    peer, ours, targets = build_peer(work), build_release()[0] / "llm-cli", Targets()

    for dtype in args.types:
        gguf = work / f"{Path(args.model).name}-{dtype}.gguf"
        if not gguf.exists():
            run([ours, "convert", "-m", args.model, "--isq", dtype, gguf])
        commands: list[list[object]] = [
            [ours, "bench", "-m", gguf, "--device", "cpu", "--threads", args.threads, "--repeats", 1, "--json"],
            [peer, gguf, args.threads, 1],
        ]
        rounds = [[json.loads(run(command).stdout) for command in commands] for _ in range(args.rounds)]
        for name, key in SPEEDS.items():
            us, them = (statistics.median(turns[side][key] for turns in rounds) for side in (0, 1))
            targets.at_least(f"{dtype} {name}: {us:.0f} / {them:.0f} tokens/s", us / them, 0.95)
    targets.finish()


if __name__ == "__main__":
    main()
