"""Running contestants in turns, so that all of them meet the same machine."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from report import Report

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

# Takes a line of numbers that says what to do, and gives one measurement.
Contestant = Callable[[str], float]


@dataclass
class Ran:
    stdout: str
    seconds: float


def run(command: Sequence[object], environment: dict[str, str] | None = None) -> Ran:
    """Runs a program to its end. If it fails, so does the benchmark, with the program's messages."""
    words, started = [str(word) for word in command], time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(words, stdout=out, stderr=errors, env=os.environ | (environment or {}))
        process.wait()
        seconds = time.perf_counter() - started
        out.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{' '.join(words)} failed:\n{errors.read()}")
        return Ran(out.read(), seconds)


@contextmanager
def serving(command: Sequence[object], environment: dict[str, str]) -> Iterator[Contestant]:
    """A program that answers each line of its input with a number."""
    words, pipe = [str(word) for word in command], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment) as process:

        def ask(line: str) -> float:
            assert process.stdin and process.stdout
            print(line, file=process.stdin, flush=True)
            return float(process.stdout.readline() or sys.exit(f"{' '.join(words)} failed"))

        yield ask


def build(work: Path) -> Path:
    """Builds our programs and the small C++ ones, and gives a folder with all of them."""
    packages = ["tts-cli", "llm-cli", "ggml-serve", "ggml-bench", "ggml-test-support"]
    command = ["cargo", "build", "--release", "--message-format=json", "--manifest-path", ROOT / "Cargo.toml"]
    messages = [json.loads(line) for line in run([*command, *(f"-p{name}" for name in packages)]).stdout.splitlines()]
    folder = work / "programs"
    folder.mkdir(exist_ok=True)
    for program in (Path(message["executable"]) for message in messages if message.get("executable")):
        (folder / program.name).unlink(missing_ok=True)
        (folder / program.name).symlink_to(program)

    # The yardstick links the very archives that our programs use.
    ggml = Path(next(m["out_dir"] for m in messages if "out_dir" in m and "ggml-sys" in m["package_id"]))
    libraries = [ggml / f"lib/lib{name}.a" for name in ("ggml", "ggml-cpu", "ggml-base")]
    for name in ("dia_step_yardstick", "bandwidth"):
        flags = ["-O2", "-std=c++17", "-march=native", f"-I{ggml / 'include'}"]
        run(["c++", *flags, HERE / f"{name}.cpp", *libraries, "-pthread", "-ldl", "-o", folder / name])
    return folder


@dataclass
class Bench:
    """One run's settings. Contestants last until the end of the `with` block that they were started in."""

    work: Path
    programs: Path
    rounds: int
    threads: int
    device: str
    profile: bool
    report: Report = field(default_factory=Report)
    started: ExitStack = field(default_factory=ExitStack)

    def start(self, *command: object, **environment: str) -> Contestant:
        return self.started.enter_context(serving(command, environment))

    def ours(self, work: str, model: Path, *more: object, **environment: str) -> Contestant:
        where = ["--device", self.device, "--threads", self.threads]
        return self.start(self.programs / "ggml-bench", work, model, *where, *more, **environment)

    def peer(self, work: str, model: Path, **environment: str) -> Contestant:
        where = ["--device", self.device, "--threads", self.threads]
        quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error", "PYTHONWARNINGS": "ignore"}
        # Otherwise each large tensor is mapped and faulted in afresh, which can halve PyTorch's speed.
        reusing = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}
        return self.start(sys.executable, HERE / "peers.py", work, model, *where, **quiet, **reusing, **environment)

    def bandwidth(self) -> Contestant:
        return self.start(self.programs / "bandwidth", self.threads)

    def race(self, line: str, contestants: dict[str, Contestant], rounds_factor: int = 1) -> dict[str, float]:
        """Each contestant's median, after one round to warm up."""
        values: dict[str, list[float]] = {name: [] for name in contestants}
        for _ in range(1 + self.rounds * rounds_factor):
            for name, ask in contestants.items():
                time.sleep(0.1)  # until the last one's threads stop spinning
                values[name].append(ask(line))
        return {name: statistics.median(own[1:]) for name, own in values.items()}

    def show_profile(self, line: str, work: str, model: Path) -> None:
        if self.profile:
            print(f"\n{work} {model.name}, {line[:20]}", flush=True)
            self.ours(work, model, "--profile")(line)
