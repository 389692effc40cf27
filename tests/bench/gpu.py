"""Models on a GPU. The targets are an H200's; another card is held to the same shares of its peers' speed."""

import statistics

from harness import Bench, Contestant, run
from llm import DECODE, LATE_DECODE, LLAMA, PREFILL, QWEN, converted
from speech import dia_case, yardstick

STEPS_A_SECOND = 86.13


def dia(bench: Bench, work: str, dtype: str, *more: object) -> Contestant:
    case = dia_case(bench)
    return bench.ours(work, case / "dia", "--dac", case / "dac", "--isq", dtype, *more)


def gpu(bench: Bench) -> None:
    # Ten seconds of audio. A CPU only rehearses.
    steps, many = (32, 2) if bench.device == "cpu" else (877, 16)
    is_h200 = bench.device != "cpu" and "H200" in run(["nvidia-smi", "--list-gpus"]).stdout

    def judge(name: str, unit: str, rates: dict[str, float], peer: str, on_h200: tuple[float, float]) -> None:
        """`on_h200` has our target, and the peer's speed when that was set."""
        least = on_h200[0] / (rates[peer] if is_h200 else on_h200[1])
        bench.report.compare(name, unit, rates["ours"], (peer, rates[peer]), least)

    rows = [("F16", 1, (400, 443)), ("Q8_0", 1, (550, 631)), ("F16", many, (35 * STEPS_A_SECOND, 16 * 329))]
    for dtype, streams, on_h200 in rows:
        with bench.started:
            ours, bare = (
                dia(bench, "dia-speak", dtype, "--streams", streams),
                yardstick(bench, dtype, steps // 8, streams),
            )
            rates = bench.race(str(steps), {"ours": ours, "bare ggml": bare})
            name = f"Dia with DAC, {dtype}, {streams} at once"
            judge(name, "steps/s", rates, "bare ggml", on_h200)
            bench.report.check(f"{name}: times real time", rates["ours"] / STEPS_A_SECOND)
    first_audio = dia(bench, "dia-first-audio", "F16")
    seconds = statistics.median([first_audio("") for _ in range(1 + bench.rounds)][1:])
    bench.report.check("Dia, F16: milliseconds to the first audio, when warm", 1000 * seconds, most=150)
    codec = dia_case(bench) / "dac"
    rates = bench.race(str(steps), {"ours": bench.ours("dac", codec), "transformers": bench.peer("dac", codec)})
    judge("DAC decode", "× real time", rates, "transformers", (250, 356))
    if bench.profile:
        dia(bench, "dia-speak", "F16", "--profile")(str(steps // 4))


def llms(bench: Bench) -> None:
    """Against llama.cpp on the same ggml, card and file. Its `llama_peer` lies among the programs."""
    for model, dtype in [(QWEN, "Q8_0"), (LLAMA, "Q4_0")]:
        with bench.started:
            gguf = converted(bench, model, dtype)
            peer = bench.start(bench.programs / "llama_peer", gguf, bench.threads)
            both = {"ours": bench.ours("llm", gguf), "peer": peer}
            for work, line in [("prefill", PREFILL), ("decode", DECODE), ("decode after 2,000 tokens", LATE_DECODE)]:
                rates = bench.race(line, both)
                name = f"{model} {dtype} {work}"
                bench.report.compare(name, "tokens/s", rates["ours"], ("llama.cpp", rates["peer"]), 1)
