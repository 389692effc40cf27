"""Speech from Flite, which shares nothing with our synthesisers. Whisper-tiny often mishears espeak-ng's."""

import subprocess
import tempfile

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile
from scipy.signal import resample_poly


def flite(text: str, rate: int = 24_000) -> NDArray[np.int16]:
    """It begins and ends with its first and last sounds: those within 40 dB of the peak."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["flite", "-voice", "rms", "-t", text, "-o", file.name], check=True)
        own_rate, samples = wavfile.read(file.name)
    samples = 0.7 * resample_poly(samples.astype(float), rate, own_rate)
    sounding = np.flatnonzero(np.abs(samples) > 0.01 * np.abs(samples).max())
    return np.asarray(samples[sounding[0] : sounding[-1] + 1], dtype=np.int16)
