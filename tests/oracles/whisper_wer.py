"""Has tts-cli speak 20 ordinary sentences, and fails if Whisper gets too many of the words wrong.

python tests/oracles/whisper_wer.py target/release/tts-cli
python tests/oracles/whisper_wer.py target/release/tts-cli --limit 0.06 -- --model-path kokoro
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import jiwer
import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import WhisperForConditionalGeneration, WhisperProcessor

WHISPER = "openai/whisper-base"
WHISPER_RATE = 16_000
SENTENCES = [
    "The train to the coast leaves in about twenty minutes.",
    "Please remember to water the plants while we are away.",
    "My sister bought a small house near the river last year.",
    "Could you tell me where the nearest library is?",
    "It rained all morning, but the afternoon was warm and bright.",
    "We need eggs, butter, and a large bag of sugar.",
    "The meeting has been moved to Thursday because of the holiday.",
    "He opened the window and listened to the birds in the garden.",
    "I have never seen so many people in one place.",
    "The doctor said that she should rest for 3 days.",
    "Turn left at the second traffic light and keep going straight.",
    "Their children walk to school together every morning.",
    "What would you like to have for dinner tonight?",
    "The museum is closed on Mondays during the winter.",
    "She finished reading the book before the plane landed.",
    "Our new computer is much faster than the old one.",
    "Nearly 40% of the students speak a second language.",
    "Thank you for calling, and have a pleasant evening.",
    "The little dog ran across the field and jumped into the water.",
    "If you have any questions, just send me a message.",
]


def speak(cli: list[str], sentence: str, seed: int, path: Path, codec: str | None) -> NDArray[np.float32]:
    subprocess.run([*cli, "--prompt", sentence, "--seed", str(seed), "--save-path", path], check=True)
    if codec:
        program, codes = Path(cli[0]).with_name("codec-cli"), path.with_suffix(".json")
        subprocess.run([program, "encode", "-m", codec, "--codebooks", "8", path, codes], check=True)
        subprocess.run([program, "decode", "-m", codec, codes, path], check=True)
    rate, samples = wavfile.read(path)
    if samples.dtype.kind == "i":
        samples = samples / np.iinfo(samples.dtype).max
    return resample_poly(samples, WHISPER_RATE, rate).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tts_cli", type=Path)
    parser.add_argument("flags", nargs="*", help="for tts-cli, after `--`; without any, the default voice speaks")
    parser.add_argument("--limit", type=float, default=0.10, help="the highest word error rate that passes")
    parser.add_argument("--sentences", type=int, default=len(SENTENCES), help="how many of them to speak")
    parser.add_argument("--codec", help="a model that codec-cli passes the speech through, with 8 codebooks")
    args = parser.parse_intermixed_args()
    cli = [str(args.tts_cli.absolute()), *args.flags]
    processor = WhisperProcessor.from_pretrained(WHISPER)
    model = WhisperForConditionalGeneration.from_pretrained(WHISPER)

    said, heard = [], []
    with tempfile.TemporaryDirectory() as folder:
        for seed, sentence in enumerate(SENTENCES[: args.sentences], start=1):
            samples = speak(cli, sentence, seed, Path(folder) / f"{seed}.wav", args.codec)
            features = processor(samples, sampling_rate=WHISPER_RATE, return_tensors="pt").input_features
            tokens = model.generate(features, language="en", task="transcribe")
            transcript = processor.batch_decode(tokens, skip_special_tokens=True)[0]
            # Whisper's own normaliser evens out case, punctuation, spelling and numbers.
            said.append(processor.tokenizer.normalize(sentence))
            heard.append(processor.tokenizer.normalize(transcript))
            if said[-1] != heard[-1]:
                print(f"said:  {said[-1]}\nheard: {heard[-1]}")

    wer = jiwer.wer(said, heard)
    print(f"WER {wer:.1%} over {sum(len(words.split()) for words in said)} words; the limit is {args.limit:.0%}")
    sys.exit(wer > args.limit)


if __name__ == "__main__":
    main()
