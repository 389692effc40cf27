"""ggml-serve on loopback: against llama.cpp and our own library, in fairness, and under a long mixed load."""

import json
import random
import socket
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from harness import HERE, Bench
from llm import SMOL, converted, llama_peer

CHATS, TOKENS = 8, 128
# About the length of one of these chats' prompts.
PROMPT_TOKENS = 37
REQUESTS, CLIENTS = 2000, 32
CHAT, TEXT, SPEECH = "/v1/chat/completions", "/v1/completions", "/v1/audio/speech"
RESPONSES = "/v1/responses"
LONG_PROMPT_TOKENS, LONG_SPEECHES = 3000, 4
LONG_SPEECH = "The train to the coast leaves in about twenty minutes, so please water the plants before you go. " * 41

# A path and a body.
Post = tuple[str, dict[str, object]]


@contextmanager
def serving(bench: Bench, *flags: object) -> Iterator[tuple[int, int]]:
    """The server's port and process id."""
    command = [bench.programs / "ggml-serve", "--port", 0, "--device", bench.device, *flags]
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline().rsplit(":", 1)[1]), process.pid
        finally:
            process.terminate()


def chat(number: int, tokens: int) -> dict[str, object]:
    messages = [{"role": "user", "content": f"Tell me story number {number}."}]
    return {"messages": messages, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}


def chat_together(port: int, chats: int, tokens: int) -> float:
    """Streamed tokens a second. The client shares the server's cores, so it parses nothing until the clock stops."""
    started, connections = time.perf_counter(), []
    for number in range(chats):
        body = json.dumps(chat(number, tokens) | {"stream": True, "stream_options": {"include_usage": True}})
        connections.append(socket.create_connection(("127.0.0.1", port)))
        connections[-1].sendall(f"POST {CHAT} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    responses = []
    for connection in connections:
        with connection, connection.makefile("rb") as stream:
            responses.append(stream.read())
    seconds = time.perf_counter() - started
    return sum(json.loads(own.split(b"data: ")[-2])["usage"]["completion_tokens"] for own in responses) / seconds


def schema(number: int) -> dict[str, object]:
    """No two are alike, so that nothing kept for one can serve another."""
    properties = {f"story_{number}": {"type": "string", "minLength": 400}, "stars": {"type": "integer"}}
    return {"type": "object", "properties": properties, "required": [f"story_{number}"]}


def mixed_request(port: int, number: int) -> str:
    """Every third is a long stream whose client hangs up after its first bytes."""
    hangs_up, kind = number % 3 == 0, number % 5
    tokens, stream = (400, True) if hangs_up else (6, number % 2 == 0)
    if kind == 0:
        text = f"Number {number % 10}." + " And there is more to come." * 30 * hangs_up
        formats = ["mp3", "opus", "flac", "wav", "pcm"]
        path, body = SPEECH, dict[str, object](input=text, response_format=formats[number // 5 % 5])
    elif kind == 1:
        path = TEXT
        body = {"prompt": f"Day {number}:", "n": 2, "logprobs": 2, "max_tokens": tokens, "stream": stream}
    elif kind == 2 and number % 4 < 2:
        tools = [{"type": "function", "name": "tell", "parameters": schema(number)}]
        path = RESPONSES
        body = {
            "input": "Go.",
            "tools": tools,
            "tool_choice": "required",
            "max_output_tokens": tokens,
            "stream": stream,
        }
    else:
        path, body = CHAT, chat(number, tokens) | {"temperature": 0.7, "stream": stream}
        if kind == 2:
            body["tools"] = [{"type": "function", "function": {"name": "tell", "parameters": schema(number)}}]
        elif kind == 3:
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema(number)}}
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("POST", path, json.dumps(body))
            with connection.getresponse() as response:
                data = response.read(1) if hangs_up else response.read()
                has_ended = b"event: response.incomplete" in data or data.endswith(b"[DONE]\n\n")
                is_cut = kind != 0 and stream and not hangs_up and not has_ended
                return "cut short" if is_cut or not data else str(response.status)
    except (OSError, HTTPException) as error:
        return type(error).__name__


def total(port: int, *names: str) -> float:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    values = [float(line.split()[-1]) for line in lines if line.split("{")[0].removeprefix("ggml_") in names]
    assert len(values) >= len(names), f"the server lacks one of {names}"
    return sum(values)


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def seconds_for(port: int, path: str, body: dict[str, object]) -> float:
    started = time.perf_counter()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        data = response.read()
    assert response.status == 200, data
    return time.perf_counter() - started


def short_beside_long(bench: Bench, name: str, port: int, short: Post, long: Callable[[], list[Post]]) -> None:
    """The short request arrives at another point of the long ones in each round, and the worst round counts."""
    with ThreadPoolExecutor(LONG_SPEECHES) as clients:

        def begin() -> list[Future[float]]:
            return [clients.submit(seconds_for, port, *post) for post in long()]

        alone = min(seconds_for(port, *short) for _ in range(3))
        undisturbed = min(request.result() for request in begin())
        rounds = []
        for number in range(bench.rounds):
            requests = begin()
            time.sleep(undisturbed * 0.8 * (number + 0.5) / bench.rounds)
            rounds.append((seconds_for(port, *short), min(request.result() for request in requests)))
    beside, whole = max(rounds, key=lambda times: times[0] / times[1])
    bench.report.check(f"{name}: {beside:.2f} s ({alone:.2f} alone) / {whole:.1f} s", beside / whole, most=0.2)


def fairness(bench: Bench) -> None:
    tokens = random.Random(1)

    def long_prompt() -> list[Post]:
        """New each time, so that none of it is cached."""
        return [(TEXT, {"prompt": tokens.choices(range(100, 40_000), k=LONG_PROMPT_TOKENS), "max_tokens": 1})]

    def long_speeches() -> list[Post]:
        return [(SPEECH, {"input": LONG_SPEECH, "response_format": "pcm"})] * LONG_SPEECHES

    with serving(bench, "--llm", converted(bench, SMOL, "Q8_0"), "--threads", bench.threads) as (port, _):
        name = f"8 tokens beside a prompt of {LONG_PROMPT_TOKENS:,}"
        short_beside_long(bench, name, port, (CHAT, chat(0, 8)), long_prompt)
        name = f'"Hello." beside {LONG_SPEECHES} long speeches'
        short_beside_long(bench, name, port, (SPEECH, {"input": "Hello.", "response_format": "pcm"}), long_speeches)


def soak(bench: Bench, model: Path) -> None:
    # With the default threads, the two models share the cores.
    with serving(bench, "--llm", model) as (port, pid), ThreadPoolExecutor(CLIENTS) as clients:
        outcomes, resident, started = Counter[str](), [], time.perf_counter()
        for outcome in clients.map(mixed_request, [port] * REQUESTS, range(REQUESTS)):
            outcomes[outcome] += 1
            resident.append(resident_mib(pid))
        seconds = time.perf_counter() - started
        time.sleep(1)
        stuck, cancelled = total(port, "jobs_running", "jobs_waiting"), total(port, "jobs_cancelled_total")
        failed = total(port, "jobs_failed_total")
    name, quarter = f"{REQUESTS:,} mixed requests", REQUESTS // 4
    early, late = statistics.median(resident[quarter : 2 * quarter]), statistics.median(resident[-quarter:])
    bench.report.check(f"{name} in {seconds:.0f} s, {dict(outcomes)}: not 200", REQUESTS - outcomes["200"], most=0)
    bench.report.check(f"{name}, {cancelled:.0f} jobs cancelled: stuck or failed", stuck + failed, most=0)
    bench.report.check(f"{name}: last quarter's {late:.0f} MiB / second's {early:.0f}", late / early, most=1.05)


def server(bench: Bench) -> None:
    model = converted(bench, SMOL, "Q8_0")
    with bench.started, serving(bench, "--llm", model, "--no-tts", "--threads", bench.threads) as (port, _):
        peer = bench.start(llama_peer(bench.work, HERE / "llama_batch_peer.cpp"), model, bench.threads, CHATS)
        both = {
            "server": lambda line: chat_together(port, *map(int, line.split())),
            "library": bench.ours("chats", model),
        }
        together = bench.race(f"{CHATS} {TOKENS}", both | {"peer": lambda _: peer(f"{PROMPT_TOKENS} {TOKENS}")}, 2)
        alone = bench.race(f"1 {TOKENS}", both, 2)
    name = f"Server, {CHATS} SmolLM2 Q8_0 chats"
    bench.report.compare(name, "tokens/s", together["server"], ("llama.cpp", together["peer"]), 1.0)
    for name, rates in {f"{CHATS} chats": together, "1 chat": alone}.items():
        label = f"Server's time / library's, {name}: {rates['server']:.0f} and {rates['library']:.0f} tokens/s"
        bench.report.check(label, rates["library"] / rates["server"], most=1.05)
    soak(bench, model)
