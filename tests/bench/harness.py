"""What the benchmarks share: building, running with a memory reading, and reporting against targets."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Ran:
    stdout: str
    seconds: float
    peak_bytes: int


def run(command: Sequence[object], environment: dict[str, str] | None = None) -> Ran:
    """Runs a program to its end. If it fails, so does the benchmark, with the program's messages."""
    words, started = [str(word) for word in command], time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(words, stdout=out, stderr=errors, env=os.environ | (environment or {}))
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{' '.join(words)} failed:\n{errors.read()}")
        return Ran(out.read(), seconds, usage.ru_maxrss * 1024)


def build_release() -> tuple[Path, Path]:
    """Builds the programs. Returns their folder, and the one where their ggml is installed."""
    packages = ["tts-cli", "llm-cli", "ggml-test-support"]
    command = ["cargo", "build", "--release", "--message-format=json", "--manifest-path", ROOT / "Cargo.toml"]
    messages = [json.loads(line) for line in run([*command, *(f"-p{name}" for name in packages)]).stdout.splitlines()]
    program = next(message["executable"] for message in messages if message.get("executable"))
    ggml = next(m["out_dir"] for m in messages if "out_dir" in m and "ggml-sys" in m["package_id"])
    return Path(program).parent, Path(ggml)


def compile_against_ggml(source: Path, ggml: Path, folder: Path) -> Path:
    """Links a C++ program to the very archives that our programs use."""
    libraries = [ggml / f"lib/lib{name}.a" for name in ("ggml", "ggml-cpu", "ggml-base")]
    program = folder / source.stem
    run(["c++", "-O2", "-std=c++17", f"-I{ggml / 'include'}", source, *libraries, "-pthread", "-ldl", "-o", program])
    return program


class Targets:
    def __init__(self) -> None:
        self.missed = 0

    def at_least(self, name: str, value: float, target: float) -> None:
        self._report(name, value, f">= {target:g}", value >= target)

    def at_most(self, name: str, value: float, target: float) -> None:
        self._report(name, value, f"<= {target:g}", value <= target)

    def _report(self, name: str, value: float, target: str, met: bool) -> None:
        self.missed += not met
        print(f"{name:<48}{value:>9.2f}  {target:<9}{'ok' if met else 'MISSED'}", flush=True)

    def finish(self) -> None:
        if self.missed:
            raise SystemExit(f"{self.missed} targets were missed")
