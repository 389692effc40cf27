"""Dia and DAC on a GPU. Each target is an H200's, as a share of what the peer does on that card."""

import statistics

from harness import Bench
from speech import dia_case, dia_gguf, yardstick

STEPS_A_SECOND = 86.13


def gpu(bench: Bench) -> None:
    # Ten seconds of audio. A CPU only rehearses.
    steps, many = (32, 2) if bench.device == "cpu" else (877, 16)
    for dtype, streams, least in (("F16", 1, 400 / 443), ("Q8_0", 1, 550 / 631), ("F16", many, 35 / 61)):
        with bench.started:
            ours = bench.ours("dia-speak", dia_gguf(bench, dtype), "--streams", streams)
            rates = bench.race(str(steps), {"ours": ours, "bare": yardstick(bench, dtype, steps // 8, streams)})
            name = f"Dia with DAC, {dtype}, {streams} at once"
            bench.report.compare(name, "steps/s", rates["ours"], ("bare ggml", rates["bare"]), least)
            bench.report.check(f"{name}: times real time", rates["ours"] / STEPS_A_SECOND)
    gguf = dia_gguf(bench, "F16")
    first_audio = bench.ours("dia-first-audio", gguf)
    seconds = statistics.median([first_audio("") for _ in range(1 + bench.rounds)][1:])
    bench.report.check("Dia, F16: seconds to the first audio, when warm", seconds, most=0.15)
    rates = bench.race(
        str(steps), {"ours": bench.ours("dac", gguf), "peer": bench.peer("dac", dia_case(bench) / "dac")}
    )
    bench.report.compare("DAC decode", "× real time", rates["ours"], ("transformers", rates["peer"]), 250 / 356)
    bench.show_profile(str(steps // 4), "dia-speak", gguf)
