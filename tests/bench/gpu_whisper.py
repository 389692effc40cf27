"""Whisper on a GPU against transformers, both in F16, from samples to tokens.

Both cut a clip every 30 s and make one greedy attempt at each window, with timestamps and the language given.
"""

import json
from pathlib import Path

from harness import Bench
from whisper import RATE, RECORDINGS, clips

# The clip that holds the first recording's first 60 s.
MINUTE = RECORDINGS + 2
# Each work's clip, and the tokens that random weights write for each window: about as many as published ones do.
WORKS = {"a minute": (MINUTE, 120), "a sentence": (RECORDINGS, 16)}
# The start, the language and the task.
PROMPT_TOKENS = 3


def turbo(bench: Bench, tokens: int) -> Path:
    """large-v3-turbo's shape, with random weights and positions for only so many tokens."""
    counts = sorted((count for _, count in WORKS.values()), reverse=True)
    folders = {count: bench.work / f"whisper-turbo-{count}" for count in counts}
    if not (folders[tokens] / "tokenizer.json").exists():
        from make_whisper_case import turbo_shape

        model, tokenizer = turbo_shape(3, PROMPT_TOKENS + counts[0])
        positions = model.half().model.decoder.embed_positions.weight
        for count, folder in folders.items():
            model.config.max_target_positions = PROMPT_TOKENS + count
            positions.data = positions.data[: PROMPT_TOKENS + count].clone()
            model.save_pretrained(folder)
            tokenizer.save(str(folder / "tokenizer.json"))
    return folders[tokens]


def compare(bench: Bench, name: str, model: Path, works: list[str]) -> None:
    folder = clips(bench)
    (folder / f"{MINUTE}.f32").write_bytes((folder / "0.f32").read_bytes()[: 60 * RATE * 4])
    with bench.started:
        both = {
            "ours": bench.ours("whisper-windows", model, "--isq", "F16", "--clips", folder),
            "peer": bench.peer("whisper_windows", model, WHISPER_CLIPS=str(folder)),
        }
        for work in works:
            clip, _ = WORKS[work]
            rates, written = bench.race(str(clip), both), []
            bench.report.compare(f"{name}, {work}", "x real time", rates["ours"], ("transformers", rates["peer"]), 1)
            for ask in both.values():
                ask(str(clip))
                written.append(json.loads((folder / f"{clip}.ids").read_text()))
            ours, theirs = written
            same = sum(own == other for own, other in zip(ours, theirs, strict=False))
            label = f"{name}, {work}: {len(ours)} tokens, {same} equal / transformers {len(theirs)}"
            bench.report.check(label, len(ours) / len(theirs), least=0.95)


def gpu_whisper(bench: Bench) -> None:
    from make_whisper_case import download

    for size in ("tiny", "base"):
        compare(bench, f"Whisper-{size}", download(f"openai/whisper-{size}"), list(WORKS))
    for work, (_, tokens) in WORKS.items():
        compare(bench, "large-v3-turbo's shape", turbo(bench, tokens), [work])
