#!/usr/bin/env python3
"""Times us against each peer in turns, and prints medians, ratios and the share of the memory's bandwidth. Linux only.

It needs GNU time and the packages of tests/oracles/requirements*.txt. WORKDIR keeps 30 GB of models and llama.cpp's
library, which are made on the first run. The status is 1 if a target is missed.
"""

import argparse
from pathlib import Path

import assistant
import bert
import calls
import duplex
import gpu
import gpu_whisper
import llm
import metal
import mimi
import server
import speech
import whisper
from harness import Bench, build

SPEECH = [speech.dia, speech.dac, speech.voice, speech.kokoro, speech.start, speech.scaling]
ON_CPU = [*SPEECH, mimi.mimi, llm.smol, llm.qwen, llm.families, llm.neighbour, bert.bert]
ON_CPU += [whisper.whisper, server.server, server.fairness, calls.calls, assistant.assistant]
ON_GPU = [gpu.gpu, gpu.sentences, gpu.llms, gpu.gpu_families, gpu_whisper.gpu_whisper, duplex.moshi]
ON_GPU += [calls.calls, assistant.assistant]
SUITES = {suite.__name__: suite for suite in [*ON_CPU, *ON_GPU, metal.metal]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("suites", nargs="*", help=f"among {', '.join(SUITES)}; the default is all for the device")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument(
        "--programs", type=Path, help="a folder with the programs, instead of building them for the CPU"
    )
    parser.add_argument("--profile", action="store_true", help="also print our time by op")
    parser.add_argument("--chart", type=Path, help="write the ratios to this SVG")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite called {unknown.pop()}")
    if args.device != "cpu" and (not args.programs or set(args.suites) - {suite.__name__ for suite in ON_GPU}):
        parser.error(f"a GPU runs only {', '.join(suite.__name__ for suite in ON_GPU)}, and needs --programs for it")

    work = args.workdir.resolve()
    work.mkdir(parents=True, exist_ok=True)
    programs = args.programs.resolve() if args.programs else build(work)
    bench = Bench(work, programs, args.rounds, args.threads, args.device, args.profile)
    for suite in [SUITES[name] for name in args.suites] or (ON_CPU if args.device == "cpu" else ON_GPU):
        with bench.started:
            suite(bench)
    if args.chart:
        args.chart.write_text(bench.report.chart(), encoding="utf-8")
    if bench.report.missed:
        raise SystemExit(f"{bench.report.missed} targets were missed")


if __name__ == "__main__":
    main()
