"""One sentence for a Piper voice with a reference's answer, as models/piper/tests/parity.rs reads it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from seeded import uniform


@dataclass
class Case:
    ids: list[int]
    noise_scale: float = 0.0
    noise_w: float = 0.0
    length_scale: float = 1.0
    speaker: int = 0

    def noise(self, latents: int, frames: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The duration noise [1, 2, ids] and the prior's [1, latents, frames], in the order of `Noise::Given`."""
        first = 2 * len(self.ids)
        values = np.resize(uniform(1, "noise", 4099) * np.float32(2), first + latents * frames)
        return values[:first].reshape(-1, 2).T[None].copy(), values[first:].reshape(-1, latents).T[None].copy()

    def save(self, stem: Path, durations: NDArray[np.float32], samples: NDArray[np.float32]) -> None:
        """Writes STEM.json, with each id's duration before rounding, and the samples as STEM.f32."""
        rounded = [float(f"{frames:.7g}") for frames in durations.ravel()]
        stem.with_suffix(".json").write_text(json.dumps({**asdict(self), "durations": rounded}) + "\n")
        samples.astype("<f4").tofile(stem.with_suffix(".f32"))
        frames, deviation = np.ceil(durations).sum(), samples.std()
        print(f"{stem}: {len(self.ids)} ids, {frames:.0f} frames, {samples.size} samples of deviation {deviation:.3f}")
