"""Calls in real time to ggml-serve, with Moshi at full size. A CPU may drop input, and a GPU may not."""

import base64
import json
import socket
import statistics
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from duplex import moshi_case
from harness import Bench
from server import resident_mib, serving, total

FRAME_SECONDS = 0.08
OPUS_HEADERS = [b"OpusHead" + struct.pack("<BBHIhB", 1, 1, 0, 24000, 0, 0), b"OpusTags" + bytes(8)]
# Four empty frames of 20 ms. The model's time does not depend on what it hears.
SILENCE = bytes([0xFB, 4])


def audio_message(packet: bytes, number: int) -> bytes:
    """A websocket frame, masked with zeros, that has one Ogg page."""
    page = bytearray(
        struct.pack("<4sBBqIIIBB", b"OggS", 0, 0 if number else 2, 0, 1, number, 0, 1, len(packet)) + packet
    )
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
    page[22:26] = struct.pack("<I", checksum)
    return bytes([0x82, 0x80 | 1 + len(page), 0, 0, 0, 0, 1]) + page


@dataclass
class Call:
    sent: list[float] = field(default_factory=list)
    # By the client's clock, from sending a frame to reading its answer.
    lags: list[float] = field(default_factory=list)

    def run(self, port: int, frames: int, delay: float) -> None:
        time.sleep(delay)
        with socket.create_connection(("127.0.0.1", port), 60) as link, ThreadPoolExecutor() as other:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            key = f"Sec-WebSocket-Key: {base64.b64encode(bytes(16)).decode()}\r\n"
            link.sendall(f"GET /api/chat?report_lag=true HTTP/1.1\r\n{upgrade}{key}\r\n".encode())
            stream = link.makefile("rb")
            while stream.readline().strip():
                pass
            other.submit(self.speak, link, frames)
            answered = 0
            while answered < frames:
                length = stream.read(2)[1]
                message = stream.read(length if length < 126 else int.from_bytes(stream.read(2)))
                if message[0] == 5:
                    raise SystemExit(f"a call failed: {message[1:].decode()}")
                if message[0] == 4:
                    report = json.loads(message[1:])
                    answered = round((report["answered"] + report["dropped"]) / FRAME_SECONDS)
                    self.lags.append(time.perf_counter() - self.sent[answered - 1])

    def speak(self, link: socket.socket, frames: int) -> None:
        link.sendall(b"".join(audio_message(header, number) for number, header in enumerate(OPUS_HEADERS)))
        started = time.perf_counter()
        for frame in range(frames):
            message = audio_message(SILENCE, frame + len(OPUS_HEADERS))
            time.sleep(max(0, started + frame * FRAME_SECONDS - time.perf_counter()))
            self.sent.append(time.perf_counter())
            link.sendall(message)


def calls(bench: Bench) -> None:
    is_cpu = bench.device == "cpu"
    # A call's memory is full after 240 s.
    count, seconds = (1, 120) if is_cpu else (8, 270)
    frames, folder, own = round(seconds / FRAME_SECONDS), moshi_case(bench, "full"), [Call() for _ in range(count)]
    flags = ["--moshi", folder, "--max-calls", count, "--threads", bench.threads]
    with serving(bench, *flags) as (port, pid), ThreadPoolExecutor(count) as clients:
        # Spread over a frame, as strangers' calls would be.
        running = [clients.submit(call.run, port, frames, at * FRAME_SECONDS / count) for at, call in enumerate(own)]
        marks = []
        for pause in (0.1, 0.8, 0.09):
            time.sleep(pause * seconds)
            marks.append((resident_mib(pid), total(port, "call_step_seconds_total"), total(port, "call_steps_total")))
        for call in running:
            call.result()
    (early, *_), (_, busy, steps), (late, last_busy, last_steps) = marks
    lags, name = [lag for call in own for lag in call.lags], f"{count} at once for {seconds} s"
    check = bench.report.check
    check(f"{name}: milliseconds a step near the end", 1e3 * (last_busy - busy) / (last_steps - steps))
    check(f"{name}: worst lag in seconds, with a median of {statistics.median(lags):.3f}", max(lags), most=1)
    check(f"{name}: percent of frames dropped", 100 - 100 * len(lags) / count / frames, most=None if is_cpu else 0)
    check(f"{name}: {late:.0f} MiB resident at the end / {early:.0f} after a tenth", late / early, most=1.01)
