"""Compares our NEON kernels with ggml's, without an Arm CPU. See docs/kernels.md.

For each op it counts instructions under qemu, and has llvm-mca schedule samples of the same trace. Run it by count.sh.
It fails if ours is the default for an op where either count says that it is not ahead.
"""

import argparse
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

LEVELS = ["neon", "dotprod", "i8mm"]


@dataclass
class Cost:
    instructions: int
    cycles: float


def output(command: list[str], given: str = "", environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True, env=os.environ | (environment or {}))
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def disassemble(words: list[str]) -> dict[str, str]:
    listing = "\n".join(" ".join(hex(byte) for byte in reversed(bytes.fromhex(word))) for word in words)
    text = output(["llvm-mc-19", "--disassemble", "-triple=aarch64", "-mattr=+all"], listing)
    lines = [line for line in text.splitlines() if line.strip() != ".text"]
    # llvm-mca charges a call for the code that it cannot see. A trace has that code, so a call is only a branch.
    return {word: re.sub(r"^\tbl(r?)\t", r"\tb\1\t", line) for word, line in zip(words, lines, strict=True)}


def cycles_per_instruction(windows: list[list[str]], core: str) -> float:
    """Of the windows end to end, so that the pipeline fills only once."""
    words = [word for window in windows for word in window]
    assembly = disassemble(sorted(set(words)))
    options = ["-mtriple=aarch64", f"-mcpu={core}", "-mattr=+all", "-iterations=1", "-all-views=false", "-summary-view"]
    # The odd atomic instruction, which the model lacks.
    options.append("-skip-unsupported-instructions=lack-sched")
    summary = output(["llvm-mca-19", *options], "\n".join(assembly[word] for word in words))
    figures = dict(re.findall(r"^(Instructions|Total Cycles): +(\d+)", summary, re.MULTILINE))
    return int(figures["Total Cycles"]) / int(figures["Instructions"])


def costs(folder: Path, level: str, kernels: str, arguments: argparse.Namespace) -> dict[str, Cost]:
    command = ["qemu-aarch64", "-plugin", str(folder / "trace.so"), str(folder / level), arguments.only]
    found = {}
    for report in output(command, environment={"GGML_RS_KERNELS": kernels}).split("\n\n")[:-1]:
        name, instructions, *windows = report.splitlines()
        rate = cycles_per_instruction([window.split() for window in windows], arguments.core)
        found[name] = Cost(int(instructions), int(instructions) * rate)
    return found


def our_types(folder: Path, level: str) -> list[str]:
    """The types of matrix that get our kernels by default, beside ggml as built for `level`."""
    return output(["qemu-aarch64", str(folder / level), "--defaults"], environment={"GGML_RS_KERNELS": ""}).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with trace.so, and ops.rs built for each level")
    parser.add_argument("--level", choices=LEVELS, action="append", help="the default is each")
    parser.add_argument("--only", default="", help="part of an op's name")
    parser.add_argument("--core", default="apple-m2", help="llvm-mca's -mcpu")
    arguments = parser.parse_args()

    unfounded = []
    print("| Level | Op | Instructions: ours | ggml's | Ratio | Cycles: ours | ggml's | Ratio | Default |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    for level in arguments.level or LEVELS:
        ours, theirs = (costs(arguments.folder, level, kernels, arguments) for kernels in [level, "off"])
        types = our_types(arguments.folder, level)
        for name, own in ours.items():
            pairs = [(own.instructions, theirs[name].instructions), (own.cycles, theirs[name].cycles)]
            product = re.match(r"(linear|conv1d) (\w+)", name)
            is_default = product is None or product[2] in types
            if is_default and any(our >= their for our, their in pairs):
                unfounded.append(f"{name} at {level}")
            cells = [f"{our:,.0f} | {their:,.0f} | {their / our:.2f}" for our, their in pairs]
            print(f"| {level} | {name} | {' | '.join(cells)} | {'ours' if is_default else 'ggml'} |", flush=True)
    if unfounded:
        raise SystemExit(f"ours is the default, but is not ahead: {'; '.join(unfounded)}")


if __name__ == "__main__":
    main()
