"""Moshi with Mimi. A GPU gets the published sizes and an H200's targets; a CPU only rehearses, on a small model."""

import functools
import math
import statistics
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import Bench
from mimi import mimi_file

# The temporal transformer's layers, width and hidden size, the depformer's, and the text's tokens.
SIZES = {"full": ((32, 4096, 11264), (6, 1024, 2816), 32000), "small": ((2, 256, 96), (2, 128, 96), 400)}
F32, Q8_0, ALIGNMENT = 0, 8, 32
POOL_BLOCKS = 250_007  # a prime, so that rows differ


def stack(prefix: str, layers: int, width: int, hidden: int) -> Iterator[tuple[str, list[int]]]:
    for layer in (f"{prefix}transformer.layers.{index}" for index in range(layers)):
        yield from [(f"{layer}.norm1.alpha", [1, 1, width]), (f"{layer}.norm2.alpha", [1, 1, width])]
        yield f"{layer}.self_attn.in_proj_weight", [3 * width, width]
        yield f"{layer}.self_attn.out_proj.weight", [width, width]
        yield f"{layer}.gating.linear_in.weight", [2 * hidden, width]
        yield f"{layer}.gating.linear_out.weight", [width, hidden]


def shapes(size: str) -> Iterator[tuple[str, list[int]]]:
    """The tensors of candle's layout."""
    temporal, depth, text = SIZES[size]
    width, narrow = temporal[1], depth[1]
    yield from [("text_emb.weight", [text + 1, width]), ("text_linear.weight", [text, width])]
    yield from [(f"emb.{index}.weight", [2049, width]) for index in range(16)]
    yield from [("out_norm.alpha", [1, 1, width]), *stack("", *temporal)]
    for step in range(8):
        yield f"depformer.{step}.emb.weight", [2049 if step else text + 1, narrow]
        yield f"depformer.{step}.linear_in.weight", [narrow, width]
        yield f"depformer.{step}.linear_out.weight", [2048, narrow]
        yield from stack(f"depformer.{step}.", *depth)


@functools.cache
def pool(deviation: float) -> memoryview:
    """Random Q8_0 blocks, each a scale and 32 bytes."""
    blocks = np.empty(POOL_BLOCKS, [("scale", "<f2"), ("values", "i1", 32)])
    blocks["scale"] = deviation * math.sqrt(3) / 127
    blocks["values"] = np.random.default_rng(0).integers(-127, 128, (POOL_BLOCKS, 32), np.int8)
    return memoryview(blocks.tobytes())


def write_gguf(path: Path, size: str) -> None:
    """Version 2 with no metadata, as candle writes it. For speed, matrices repeat a pool of blocks."""
    tensors, offset = dict(shapes(size)), 0
    lengths = {name: math.prod(shape) * (34 if len(shape) == 2 else 128) // 32 for name, shape in tensors.items()}
    with path.open("wb") as file:
        file.write(struct.pack("<4sIQQ", b"GGUF", 2, len(tensors), 0))
        for name, shape in tensors.items():
            layout, kind = f"<Q{len(name)}sI{len(shape)}QIQ", Q8_0 if len(shape) == 2 else F32
            file.write(struct.pack(layout, len(name), name.encode(), len(shape), *shape[::-1], kind, offset))
            offset += lengths[name] + -lengths[name] % ALIGNMENT
        for index, (name, shape) in enumerate(tensors.items()):
            file.write(bytes(-file.tell() % ALIGNMENT))
            if len(shape) != 2:
                file.write(np.ones(shape, np.float32).tobytes())
                continue
            left, start = lengths[name], 34 * (index * 7919 % POOL_BLOCKS)
            while left:
                left -= file.write(pool(0.25 if "emb" in name else shape[1] ** -0.5)[start : start + left])
                start = 0


def write_tokenizer(path: Path, count: int) -> None:
    """A SentencePiece model of numbered words. Each piece is a message with a text and a kind."""
    pieces = [(b"<unk>", 2), *((f"▁{number}".encode(), 1) for number in range(1, count))]
    path.write_bytes(b"".join(bytes([10, len(text) + 4, 10, len(text), *text, 24, kind]) for text, kind in pieces))


def moshi_case(bench: Bench, size: str) -> Path:
    folder = bench.work / f"moshi-{size}"
    if not (folder / "tokenizer_spm_32k_3.model").exists():
        folder.mkdir(exist_ok=True)
        with ThreadPoolExecutor() as others:
            mimi = others.submit(mimi_file, bench)
            write_gguf(folder / "model.q8.gguf", size)
        (folder / "tokenizer-e351c8d8-checkpoint125.safetensors").symlink_to(mimi.result())
        write_tokenizer(folder / "tokenizer_spm_32k_3.model", SIZES[size][2])
    return folder


def moshi(bench: Bench) -> None:
    size, held, timed = ("small", 2, 2) if bench.device == "cpu" else ("full", 300, 50)
    folder = moshi_case(bench, size)
    for calls, most in [(1, 5), (8, 80)]:
        with bench.started:
            ours = bench.ours("moshi", folder, "--streams", calls)
            milliseconds = statistics.median([ours(f"{held} {timed}") for _ in range(bench.rounds)])
            name = f"Moshi ({size}) with Mimi, Q8_0, {calls} at once: milliseconds a frame"
            bench.report.check(name, milliseconds, most=most if size == "full" else None)
    if bench.profile:
        bench.ours("moshi", folder, "--profile")(f"0 {timed}")
