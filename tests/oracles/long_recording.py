"""Has stt-cli transcribe speech between minutes of silence and noise, and checks its words and their times.

python tests/oracles/long_recording.py target/release

The default voice speaks, and its subtitles say when each sentence truly starts and ends.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jiwer
import numpy as np
from scipy.io import wavfile
from whisper_wer import SENTENCES

RATE = 16_000
LEAD_SECONDS = 100
MOST_WORD_ERRORS = 0.08
MOST_SECONDS_OFF = 0.2


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def seconds(stamp: str) -> float:
    return sum(float(part) * 60**at for at, part in enumerate(reversed(stamp.replace(",", ".").split(":"))))


def speak(programs: Path, folder: Path) -> list[tuple[list[str], float, float]]:
    """Writes `long.wav`, and gives each sentence's words, start and end."""
    speech, subtitles = folder / "speech.wav", folder / "speech.srt"
    flags = ["--seed", "1", "--sample-rate", str(RATE), "--save-path", str(speech), "--subtitles", str(subtitles)]
    subprocess.run([programs / "tts-cli", "--prompt", " ".join(SENTENCES), *flags], check=True)
    noise = np.random.default_rng(1).normal(0, 1000, LEAD_SECONDS // 2 * RATE)
    parts = [noise, np.zeros_like(noise), wavfile.read(speech)[1], noise]
    wavfile.write(folder / "long.wav", RATE, np.concatenate(parts).astype(np.int16))
    cues = re.findall(r"(\S+) --> (\S+)\n(.*?)\n\n", subtitles.read_text(), re.S)
    return [(words(text), LEAD_SECONDS + seconds(start), LEAD_SECONDS + seconds(end)) for start, end, text in cues]


def main() -> None:
    programs = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        sentences = speak(programs, Path(folder))
        flags = [f"{folder}/long.wav", "-m", "openai/whisper-tiny", "--isq", "Q8_0", "--format", "json"]
        heard = json.loads(subprocess.run([programs / "stt-cli", *flags], check=True, stdout=subprocess.PIPE).stdout)
    wer = jiwer.wer(" ".join(words(" ".join(SENTENCES))), " ".join(words(heard["text"])))

    timed, misses = [" ".join(words(word["word"])) for word in heard["words"]], []
    for said, start, end in sentences:
        for at in (at for at in range(len(timed)) if timed[at : at + len(said)] == said):
            misses += [abs(heard["words"][at]["start"] - start), abs(heard["words"][at + len(said) - 1]["end"] - end)]
    off = statistics.median(misses)
    print(f"WER {wer:.1%}; the edges of {len(misses) // 2} sentences are off by a median {off:.2f} s")
    assert heard["language"] == "english" and wer <= MOST_WORD_ERRORS
    assert len(misses) >= len(sentences) and off <= MOST_SECONDS_OFF
    first, last = heard["segments"][0]["start"], heard["segments"][-1]["end"]
    assert abs(first - sentences[0][1]) < 1 and abs(last - sentences[-1][2]) < 1, "the noise was given text"


if __name__ == "__main__":
    main()
