#!/usr/bin/env python3
"""Time Dia against bare ggml, and the default voice against the clock. Linux only.

    speech.py WORKDIR [--rounds N] [--threads N] [--full-length]

WORKDIR keeps a full-size Dia with random weights (8 GB), which is made on the first run with the packages of
tests/oracles/requirements.txt. Each round runs the yardstick and then tts-cli, so both meet the same machine.
The status is 1 if a target is missed.
"""

import argparse
import json
import re
import statistics
import sys
from pathlib import Path

from harness import ROOT, Targets, build_release, compile_against_ggml, run

# About the yardstick's 256 bytes.
PROMPT = (
    "[S1] Hi, I am Dia. I read a script and speak both of its parts. [S2] That sounds useful, but how fast are you "
    "on a small machine? [S1] We are about to find out, so please keep talking for a while. [S2] Then let us begin "
    "with the weather, which is grey."
)
PARAGRAPH = (
    "The train left the station a few minutes after nine. Outside, the fields were still white with frost, and "
    "nobody in the carriage felt like talking. By noon the sun had come out, and we could see the sea."
)


def full_size_gguf(work: Path, programs: Path) -> Path:
    case, gguf = work / "dia-full", work / "Dia_Q4.gguf"
    if not gguf.exists():
        if not (case / "dac").exists():
            run([sys.executable, ROOT / "tests/oracles/make_dia_case.py", case, "--size", "full", "--max-tokens", "24"])
        run([programs / "dia-gguf", case, "Q4_0", gguf])
    return gguf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=120, help="Dia's steps in each round")
    parser.add_argument("--full-length", action="store_true", help="also run Dia once with no limit: 3,072 steps")
    args = parser.parse_args()
    args.workdir.mkdir(parents=True, exist_ok=True)

    programs, ggml = build_release()
    yardstick = compile_against_ggml(ROOT / "tests/bench/dia_step_yardstick.cpp", ggml, args.workdir)
    tts = [programs / "tts-cli", "--stats", "-nt", args.threads, "--save-path", args.workdir / "bench.wav"]
    dia = [*tts, "--model-path", full_size_gguf(args.workdir, programs), "--prompt", PROMPT]
    dia += ["--topk", 35, "--temperature", 1.3, "--seed", 1]

    bare, ours, voice, runs = [], [], [], []
    for _ in range(args.rounds):
        printed = run([yardstick, "q4_0", args.tokens, args.threads], {"REPACK": "1"}).stdout
        bare.append(float(re.findall(r"([\d.]+) steps/s", printed)[0]))
        runs.append(run([*dia, "--max-tokens", args.tokens]))
        stats = json.loads(runs[-1].stdout)
        ours.append(stats["steps"] / stats["decode_s"])
        spoken = run([*tts, "--prompt", PARAGRAPH])
        voice.append(json.loads(spoken.stdout)["audio_s"] / spoken.seconds)
        print(
            f"bare ggml {bare[-1]:.1f}, Dia {ours[-1]:.1f} steps/s; voice {voice[-1]:.1f} times real time", flush=True
        )
    if args.full_length:
        runs.append(run(dia))
    longest = json.loads(runs[-1].stdout)

    targets = Targets()
    targets.at_least("Dia decode / bare ggml, repacked", statistics.median(ours) / statistics.median(bare), 0.9)
    targets.at_least("default voice, whole process / real time", statistics.median(voice), 1)
    targets.at_most(f"graph builds in {longest['steps']} steps", longest["plan_builds"], -(-longest["steps"] // 256))
    targets.at_most("buffer growths", longest["plan_growths"], 0)
    targets.at_most("DAC scratch, MiB", longest["codec_bytes"] / 2**20, 256)
    targets.at_most("Dia peak memory, GiB", max(ran.peak_bytes for ran in runs) / 2**30, 2.5)
    print(f"the last Dia run: {longest['steps'] / longest['decode_s']:.1f} steps/s,", end=" ")
    print(f"DAC {longest['audio_s'] / longest['codec_s']:.2f} times real time")
    targets.finish()


if __name__ == "__main__":
    main()
