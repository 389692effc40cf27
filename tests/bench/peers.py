"""The Python contestants. Each loads a model, and answers each line of its input as `ggml-bench` does."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

Measure = Callable[[list[int]], float]


def dac(folder: Path, threads: int, device: str) -> Measure:
    """transformers in F32."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.DacModel.from_pretrained(folder).to(device).eval()

    def measure(numbers: list[int]) -> float:
        codes = torch.randint(model.config.codebook_size, (1, model.config.n_codebooks, numbers[0]), device=device)
        started = time.perf_counter()
        with torch.inference_mode():
            audio = model.decode(audio_codes=codes).audio_values.cpu()
        return audio.numel() / model.config.sampling_rate / (time.perf_counter() - started)

    return measure


def dia(folder: Path, threads: int, device: str) -> Measure:
    """transformers in BF16, over its first steps, which are its fastest."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.DiaForConditionalGeneration.from_pretrained(folder, dtype=torch.bfloat16).to(device).eval()
    processor = transformers.DiaProcessor(transformers.DiaFeatureExtractor(), transformers.DiaTokenizer(), None)
    inputs = processor(text=["[S1] Hi, I am Dia."]).to(device)
    times: list[float] = []
    model.logits_dense.register_forward_hook(lambda *_: times.append(time.perf_counter()))

    def measure(_: list[int]) -> float:
        times.clear()
        ids: dict[str, Any] = dict(bos_token_id=1026, eos_token_id=1024, pad_token_id=1025)
        model.generate(**inputs, **ids, max_new_tokens=17, do_sample=False, guidance_scale=3.0)
        return 1 / statistics.median(after - before for before, after in pairwise(times))

    return measure


def voice(path: Path, threads: int, _: str) -> Measure:
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    config = json.loads(Path(f"{path}.json").read_text(encoding="utf-8"))
    scales = np.array([config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")], np.float32)

    def measure(ids: list[int]) -> float:
        started = time.perf_counter()
        (audio,) = session.run(
            None, {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
        )
        return audio.size / config["audio"]["sample_rate"] / (time.perf_counter() - started)

    return measure


def kokoro(folder: Path, threads: int, _: str) -> Measure:
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    styles = np.fromfile(folder / "voices/af_heart.bin", "<f4").reshape(-1, 1, 256)
    vocabulary = Path(__file__).parents[1] / "fixtures/kokoro/vocabulary.json"
    table = json.loads(vocabulary.read_text(encoding="utf-8"))

    def measure(code_points: list[int]) -> float:
        ids, started = np.array([[0, *(table[chr(code)] for code in code_points), 0]]), time.perf_counter()
        feed = {"input_ids": ids, "style": styles[len(code_points) - 1], "speed": np.ones(1, np.float32)}
        (audio,) = session.run(None, feed)
        return audio.size / 24_000 / (time.perf_counter() - started)

    return measure


def frames_per_second(step: Callable[[Any], object]) -> Measure:
    """`step` takes one of Mimi's frames, as an array of [1, 1, 1920]."""
    import numpy as np

    def measure(numbers: list[int]) -> float:
        audio = np.sin(np.arange(numbers[0] * 1920, dtype=np.float32) ** 1.3) / 4
        started = time.perf_counter()
        for frame in audio.reshape(-1, 1, 1, 1920):
            step(frame)
        return numbers[0] / (time.perf_counter() - started)

    return measure


def mimi(path: Path, threads: int, device: str) -> Measure:
    """Kyutai's PyTorch code in F32, streaming, without torch.compile."""
    os.environ["NO_TORCH_COMPILE"] = "1"
    import torch
    from moshi.models import loaders

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = loaders.get_mimi(path, device=device, num_codebooks=8)
    model.streaming_forever(1)
    return frames_per_second(lambda frame: model.decode(model.encode(torch.from_numpy(frame).to(device))).cpu())


def rustymimi(path: Path, threads: int, _: str) -> Measure:
    """Kyutai's Rust code on candle, in F32."""
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    from rustymimi import Tokenizer

    model = Tokenizer(str(path), num_codebooks=8)
    return frames_per_second(lambda frame: model.decode_step(model.encode_step(frame)))


def embed(path: Path, threads: int, _: str) -> Measure:
    """onnxruntime, on texts that are sorted by length to save padding, as sentence-transformers sorts them."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    dtypes = {own.name: np.int32 if "int32" in own.type else np.int64 for own in session.get_inputs()}

    def padded(lengths: list[int]) -> dict[str, Any]:
        ids = np.zeros((len(lengths), max(lengths)))
        for row, length in zip(ids, lengths, strict=True):
            row[:length] = [101, *(2000 + (length + at) * 37 % 20000 for at in range(1, length - 1)), 102]
        inputs = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": np.zeros_like(ids)}
        return {name: values.astype(dtypes[name]) for name, values in inputs.items()}

    def measure(numbers: list[int]) -> float:
        size, repeats, lengths = numbers[0], numbers[1], sorted(numbers[2:])
        batches = [padded(lengths[at : at + size]) for at in range(0, len(lengths), size)]
        started = time.perf_counter()
        for inputs in batches * repeats:
            sums = inputs["attention_mask"][:, None].astype(np.float32) @ session.run(None, inputs)[0]
            sums /= np.linalg.norm(sums, axis=-1, keepdims=True)
        return repeats * sum(lengths) / (time.perf_counter() - started)

    return measure


def whisper(folder: Path, threads: int, _: str) -> Measure:
    """faster-whisper in INT8, on the clips in WHISPER_CLIPS."""
    import numpy as np
    from faster_whisper import WhisperModel

    model = WhisperModel(str(folder), device="cpu", compute_type="int8", cpu_threads=threads)

    def measure(numbers: list[int]) -> float:
        clip = Path(os.environ["WHISPER_CLIPS"]) / f"{numbers[0]}.f32"
        samples, started = np.fromfile(clip, "<f4"), time.perf_counter()
        segments, info = model.transcribe(samples, "en", beam_size=1, best_of=1, condition_on_previous_text=False)
        text = "".join(segment.text for segment in segments)
        seconds = time.perf_counter() - started
        clip.with_suffix(".txt").write_text(text)
        return info.duration / seconds

    return measure


def whisper_windows(folder: Path, threads: int, device: str) -> Measure:
    """transformers in F16, on the clips in WHISPER_CLIPS. A clip's windows are one batch, which is its fastest way."""
    import numpy as np
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float16).to(device).eval()
    extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
    window, rate, end = extractor.n_samples, extractor.sampling_rate, model.generation_config.eos_token_id
    prompt = 3  # the start, the language and the task
    options: dict[str, Any] = dict(language="en", task="transcribe", return_timestamps=True)
    options |= dict(max_new_tokens=model.config.max_target_positions - prompt, force_unique_generate_call=True)

    def measure(numbers: list[int]) -> float:
        clip = Path(os.environ["WHISPER_CLIPS"]) / f"{numbers[0]}.f32"
        samples, started = np.fromfile(clip, "<f4"), time.perf_counter()
        windows = np.split(samples, range(window, len(samples), window))
        features = extractor(windows, sampling_rate=rate, return_tensors="pt", device=device).input_features
        rows = model.generate(features.to(device, torch.float16), **options)[:, prompt:].tolist()
        seconds = time.perf_counter() - started
        ids = [token for row in rows for token in (row[: row.index(end) + 1] if end in row else row)]
        clip.with_suffix(".ids").write_text(json.dumps(ids))
        return len(samples) / rate / seconds

    return measure


def main() -> None:
    every = (dac, dia, embed, kokoro, mimi, rustymimi, voice, whisper, whisper_windows)
    peers = {peer.__name__: peer for peer in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=peers)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    measure = peers[args.work](args.model, args.threads, args.device)
    for line in sys.stdin:
        print(measure([int(word) for word in line.split()]), flush=True)


if __name__ == "__main__":
    main()
