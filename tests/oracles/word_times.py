"""Checks a voice's word times against its audio, which wav2vec2 aligns with the words.

    python tests/oracles/word_times.py target/release/ggml-serve [SERVER FLAGS...]

It prints how far the starts and the ends of words are from wav2vec2's, and how much of the audio's energy lies outside
the sentences. It fails if a tenth of the starts are over 0.15 s off, or if that energy is over 1%.
"""

import base64
import json
import re
import subprocess
import sys
import urllib.request
from typing import Any

import numpy as np
import torch
from scipy.signal import resample_poly
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

MODEL = "facebook/wav2vec2-base-960h"
RATE = 24_000
FRAME_SECONDS = 0.02
TEXT = """# The Lighthouse

The keeper climbed the stairs before dark, counting each step as his father had done. Nobody came that night.

- Bring bread and cheese
- Check the lamp twice

By morning the wind had dropped, <break time="1s"/> and a small boat was drifting past the rocks. Was anyone on board?
He put down his cup, took the glass from the shelf, and looked again.
"""


def speak(command: list[str]) -> tuple[np.ndarray, list[dict[str, Any]]]:
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().split()[-1].rstrip("/")
            ask = {"input": TEXT, "seed": 1, "response_format": "pcm", "stream_format": "sse"}
            headers = {"content-type": "application/json"}
            request = urllib.request.Request(f"{url}/v1/audio/speech", json.dumps(ask).encode(), headers)
            with urllib.request.urlopen(request) as response:
                deltas = [json.loads(line[6:]) for line in response if line.strip()][:-1]
        finally:
            server.terminate()
    audio = np.frombuffer(b"".join(base64.b64decode(delta["audio"]) for delta in deltas), "<i2") / 32768
    return audio, [mark for delta in deltas for mark in delta["marks"] if mark["type"] == "sentence"]


def align(scores: np.ndarray, tokens: list[int], blank: int) -> np.ndarray:
    """The token of each frame on CTC's likeliest path, by its index, or -1 for a blank."""
    states = np.full(2 * len(tokens) + 1, blank)
    states[1::2] = tokens
    can_skip = np.r_[False, False, states[2:] != states[:-2]]
    best, moves = np.r_[0, np.full(len(states) - 1, -np.inf)], []
    for frame in scores:
        skipping = np.where(can_skip, np.r_[-np.inf, -np.inf, best[:-2]], -np.inf)
        options = np.stack([best, np.r_[-np.inf, best[:-1]], skipping])
        moves.append(options.argmax(0))
        best = options.max(0) + frame[states]
    state, path = len(states) - 2 + int(best[-2:].argmax()), []
    for move in reversed(moves):
        path.append(state // 2 if state % 2 else -1)
        state -= move[state]
    return np.array(path[::-1])


def main() -> None:
    audio, sentences = speak(sys.argv[1:])
    words = [word for sentence in sentences for word in sentence["words"]]
    processor, model = Wav2Vec2Processor.from_pretrained(MODEL), Wav2Vec2ForCTC.from_pretrained(MODEL)
    inputs = processor(audio=resample_poly(audio, 2, 3), sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        scores = model(**inputs).logits[0].log_softmax(-1).numpy()
    vocabulary = processor.tokenizer.get_vocab()
    text = "|".join(word["word"].upper() for word in words)
    path = align(scores, [vocabulary[letter] for letter in text], vocabulary["<pad>"])

    errors = []
    for word, letters in zip(words, re.finditer("[^|]+", text), strict=True):
        frames = np.flatnonzero((path >= letters.start()) & (path < letters.end()))
        errors.append([word["start"] - frames[0] * FRAME_SECONDS, word["end"] - (frames[-1] + 1) * FRAME_SECONDS])
    for name, error in zip(["starts", "ends"], np.transpose(errors), strict=True):
        median, most = np.median(error), np.quantile(abs(error), 0.9)
        print(f"{name} of {len(words)} words: median {median:+.3f} s, and nine in ten within {most:.3f} s")

    outside = audio.copy()
    for sentence in sentences:
        outside[int(sentence["start"] * RATE) : int(sentence["end"] * RATE)] = 0
    share = np.sum(outside**2) / np.sum(audio**2)
    print(f"energy outside the sentences: {share:.2%}")
    sys.exit(int(np.quantile(np.abs(errors)[:, 0], 0.9) > 0.15 or share > 0.01))


if __name__ == "__main__":
    main()
