"""Mimi as a call uses it: a frame at a time, with 8 codebooks. It has random weights, at full size."""

import sys
from pathlib import Path

from harness import ROOT, Bench, run

# What a frame must read: both halves' matrices, and 8 codebooks.
FRAME_GIGABYTES = 0.334


def mimi_file(bench: Bench) -> Path:
    path = bench.work / "mimi-full/kyutai.safetensors"
    if not path.exists():
        run([sys.executable, ROOT / "tests/oracles/make_mimi_case.py", path.parent, "--weights-only"])
    return path


def mimi(bench: Bench) -> None:
    path, name = mimi_file(bench), "Mimi encode and decode"
    ours = bench.ours("mimi", path)
    peers = {"PyTorch": bench.peer("mimi", path), "rustymimi": bench.peer("rustymimi", path)}
    for contestant in (ours, *peers.values()):
        contestant("125")  # fills the attention window
    rates = bench.race("20", {"ours": ours, **peers, "bandwidth": bench.bandwidth()}, rounds_factor=2)
    for peer in peers:
        least = 3 if peer == max(peers, key=rates.__getitem__) else None
        bench.report.compare(name, "frames/s", rates["ours"], (peer, rates[peer]), least)
    bench.report.share_of_limit(name, rates["ours"], FRAME_GIGABYTES, rates["bandwidth"], None)
    bench.show_profile("125", "mimi", path)
