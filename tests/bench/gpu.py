"""Models on a GPU. The targets are an H200's; another card is held to the same shares of its peers' speed."""

import statistics
from pathlib import Path

from harness import Bench, Contestant, run
from llm import DECODE, LATE_DECODE, LLAMA, PREFILL, QWEN, converted
from server import PROMPT_TOKENS, TOKENS
from speech import dia_case, kokoro_case, yardstick

STEPS_A_SECOND = 86.13
CHATS, TOP_K = 16, 40
FAMILIES = [
    *("qwen3.5-0.8b", "qwen3.5-35b-a3b", "qwen3-30b-a3b", "gemma-3-270m", "gemma-4-e2b", "gemma-4-26b-a4b"),
    *("gpt-oss-20b", "mistral-7b", "ministral-3-3b", "smollm3-3b"),
]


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

    rows = [("F16", 1, (1000, 455)), ("Q8_0", 1, (1400, 646)), ("F16", many, (80 * STEPS_A_SECOND, 16 * 338))]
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
    bench.report.check("Dia, F16: milliseconds to the first audio, when warm", 1000 * seconds, most=50)
    codec = dia_case(bench) / "dac"
    rates = bench.race(str(steps), {"ours": bench.ours("dac", codec), "transformers": bench.peer("dac", codec)})
    judge("DAC decode", "× real time", rates, "transformers", (500, 392))
    if bench.profile:
        dia(bench, "dia-speak", "F16", "--profile")(str(steps // 4))


def sentences(bench: Bench) -> None:
    """Kokoro from text, a request at a time and then as many at once as there are chats. Their lengths differ, so that
    each needs its own graphs."""
    many = " ".join(str(words) for words in range(7, 7 + CHATS))
    for streams, lines, least in [(1, ["13", "15"], 200), (CHATS, [many], 500)]:
        with bench.started:
            ours = bench.ours("sentences", kokoro_case(bench))
            rates = [ours(line) for _ in range(1 + bench.rounds) for line in lines][len(lines) :]
        bench.report.check(f"Kokoro, {streams} at once: times real time", statistics.median(rates), least=least)


def llms(bench: Bench) -> None:
    """Against llama.cpp on the same ggml, card and file. Its two peers lie among the programs."""
    works = [("prefill", PREFILL, 1), ("decode", DECODE, 2), ("decode after 2,000 tokens", LATE_DECODE, 2)]
    for model, dtype in [(QWEN, "Q8_0"), (LLAMA, "Q4_0"), (LLAMA, "Q4_K_M")]:
        gguf = converted(bench, model, dtype)
        with bench.started:
            peer = bench.start(bench.programs / "llama_peer", gguf, bench.threads)
            both = {"ours": bench.ours("llm", gguf), "peer": peer}
            for work, line, least in works:
                rates = bench.race(line, both)
                name = f"{model} {dtype} {work}"
                bench.report.compare(name, "tokens/s", rates["ours"], ("llama.cpp", rates["peer"]), least)
        if dtype != "Q4_K_M":
            chats(bench, gguf)


def gpu_families(bench: Bench) -> None:
    """The smallest of each later family, in Q4_0, or for gpt-oss in MXFP4 and Q8_0."""
    for model in FAMILIES:
        gguf = converted(bench, model, "Q8_0" if model.startswith("gpt-oss") else "Q4_0")
        with bench.started:
            peer = bench.start(bench.programs / "llama_peer", gguf, bench.threads)
            both = {"ours": bench.ours("llm", gguf), "peer": peer}
            for work, line, least in [("prefill", PREFILL, None), ("decode", DECODE, 1)]:
                rates = bench.race(line, both)
                bench.report.compare(f"{model} {work}", "tokens/s", rates["ours"], ("llama.cpp", rates["peer"]), least)
        gguf.unlink()


def chats(bench: Bench, gguf: Path) -> None:
    """Ours is timed with its prompts and with sampling, and llama.cpp with neither."""
    with bench.started:
        peer = bench.start(bench.programs / "llama_batch_peer", gguf, bench.threads, CHATS)
        both = {"ours": bench.ours("chats", gguf), "peer": lambda _: peer(f"{PROMPT_TOKENS} {TOKENS}")}
        rates = bench.race(f"{CHATS} {TOKENS} {TOP_K}", both)
    bench.report.compare(f"{gguf.stem}, {CHATS} chats", "tokens/s", rates["ours"], ("llama.cpp", rates["peer"]), 1.3)
