"""The voice assistant's delay, from the last sound of the user's speech to the first audio of the answer.

A client on loopback sends Flite's speech in real time, 20 ms at a time, as a microphone would. It lets each answer play
to its end. The server has its defaults, so the delay includes the wait for silence.
"""

import asyncio
import base64
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from harness import ROOT, Bench
from llm import SMOL
from server import serving

RATE, FRAME_SECONDS = 24_000, 0.02
FRAME_BYTES = 2 * round(RATE * FRAME_SECONDS)
SAID = {
    "question": [
        "What is the capital of France?",
        "How many days are there in a week?",
        "Can you name a large animal that lives in the sea?",
        "Why is the sky blue?",
    ],
    "statement": ["Tell me a short joke.", "Give me the name of a famous painter."],
}

sys.path.append(str(ROOT / "tests/oracles"))


def clip(bench: Bench, text: str) -> bytes:
    """A machine that lacks Flite can be given these files."""
    file = bench.work / "assistant-clips" / f"{text[:-1]}.pcm"
    if not file.exists():
        from flite_speech import flite

        file.parent.mkdir(exist_ok=True)
        file.write_bytes(flite(text, RATE).tobytes())
    return file.read_bytes()


def model(bench: Bench, name: str) -> Path | str:
    """A machine with no network can be given a model of its own under that name."""
    own = bench.work / "assistant-models" / name.rpartition("/")[2]
    return own if own.exists() else name


class Microphone:
    """Sends each frame when its last sample would have been spoken, and silence when there is nothing to say."""

    def __init__(self) -> None:
        self.unsent = bytearray()
        self.speech_ended = 0.0

    async def run(self, socket: Any) -> None:
        due = time.perf_counter()
        while True:
            frame = self.unsent[:FRAME_BYTES]
            del self.unsent[:FRAME_BYTES]
            if frame:
                self.speech_ended = due + len(frame) / 2 / RATE
            due += FRAME_SECONDS
            await asyncio.sleep(due - time.perf_counter())
            audio = base64.b64encode(frame.ljust(FRAME_BYTES, b"\0")).decode()
            await socket.send_json({"type": "input_audio_buffer.append", "audio": audio})


async def converse(port: int, clips: list[bytes], session: dict[str, object]) -> list[tuple[float, float]]:
    """For each turn, the milliseconds until the server ends it, and until the first audio."""
    import aiohttp

    microphone, delays = Microphone(), []
    async with aiohttp.ClientSession() as client, client.ws_connect(f"ws://127.0.0.1:{port}/v1/realtime") as socket:
        await socket.send_json({"type": "session.update", "session": {"max_output_tokens": 40, **session}})
        sending = asyncio.create_task(microphone.run(socket))
        for speech in clips:
            await asyncio.sleep(0.5)
            microphone.unsent += speech
            arrived: dict[str, float] = {}
            seconds = 0.0
            while "response.done" not in arrived:
                event = json.loads(await socket.receive_str(timeout=60))
                arrived.setdefault(event["type"], time.perf_counter())
                if event["type"] == "response.output_audio.delta":
                    seconds += len(base64.b64decode(event["delta"])) / 2 / RATE
            ended, first = arrived["input_audio_buffer.speech_stopped"], arrived.get("response.output_audio.delta")
            if "error" in arrived or first is None or ended < microphone.speech_ended:
                raise SystemExit(f"a turn was cut short or had no answer: {event}")
            delays.append((1e3 * (ended - microphone.speech_ended), 1e3 * (first - microphone.speech_ended)))
            await asyncio.sleep(first + seconds - time.perf_counter())
        sending.cancel()
    return delays


def assistant(bench: Bench) -> None:
    models = [("--stt", "openai/whisper-tiny"), ("--llm", SMOL), ("--tts", "en_US-ljspeech-medium")]
    flags = [word for flag, name in models for word in (flag, model(bench, name))]
    turns = [(kind, clip(bench, text)) for kind, texts in SAID.items() for text in texts]
    eager: dict[str, object] = {"audio": {"input": {"turn_detection": {"type": "semantic_vad", "eagerness": "high"}}}}
    with serving(bench, *flags, "--stt-isq", "Q8_0", "--isq", "Q8_0") as (port, _):
        [(_, cold)] = asyncio.run(converse(port, [turns[0][1]], {}))
        bench.report.check("The assistant's first turn after its start: ms to the first audio", cold)
        delays: dict[str, list[tuple[float, float]]] = {}
        for _ in range(bench.rounds):
            for (kind, _), delay in zip(turns, asyncio.run(converse(port, [own for _, own in turns], {})), strict=True):
                delays.setdefault(f"a {kind}", []).append(delay)
            statements = [own for kind, own in turns if kind == "statement"]
            delays.setdefault("a statement, eagerly", []).extend(asyncio.run(converse(port, statements, eager)))
    for kind, own in delays.items():
        ended, first = zip(*own, strict=True)
        name = (
            f"After {kind}: ms to the first audio (turn ends at {statistics.median(ended):.0f}, worst {max(first):.0f})"
        )
        bench.report.check(name, statistics.median(first), most=1000 if bench.device == "cpu" else 300)
