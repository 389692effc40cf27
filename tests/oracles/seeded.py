"""Weights made from a seed, bit for bit as tests/support/src/seeded.rs makes them.

A fixture then holds a recipe of shapes and scales instead of megabytes of weights.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def uniform(seed: int, name: str, count: int) -> NDArray[np.float32]:
    """Values spread evenly over [-1, 1): SplitMix64, started from the seed and the FNV-1a hash of the name."""
    start = 0xCBF29CE484222325 ^ seed
    for byte in name.encode():
        start = (start ^ byte) * 0x100000001B3 % 2**64
    z = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    top = (z ^ (z >> np.uint64(31))) >> np.uint64(40)
    return top.astype(np.float32) / np.float32(2**23) - np.float32(1)


def tensor(seed: int, name: str, shape: Sequence[int], scale: float, offset: float) -> NDArray[np.float32]:
    return (uniform(seed, name, math.prod(shape)) * np.float32(scale) + np.float32(offset)).reshape(tuple(shape))


def weights(path: Path) -> dict[str, NDArray[np.float32]]:
    """The tensors of a saved recipe."""
    recipe = json.loads(path.read_text())
    return {name: tensor(recipe["seed"], name, *entry) for name, entry in recipe["tensors"].items()}


class Recipe:
    """Draws tensors and remembers how."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.tensors: dict[str, tuple[list[int], float, float]] = {}

    def draw(self, name: str, shape: Sequence[int], deviation: float, mean: float = 0.0) -> NDArray[np.float32]:
        """A tensor with about this standard deviation and mean. Drawing a name again replaces its entry."""
        # Four digits survive any JSON parser's rounding.
        scale, offset = float(f"{deviation * math.sqrt(3):.4g}"), float(f"{mean:.4g}")
        self.tensors[name] = (list(shape), scale, offset)
        return tensor(self.seed, name, shape, scale, offset)

    def save(self, path: Path) -> None:
        lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(self.tensors.items()))
        path.write_text(f'{{"seed": {self.seed}, "tensors": {{\n{lines}\n}}}}\n')
