"""Whisper with its published weights, in Q8_0, against faster-whisper in INT8 and a native whisper.cpp.

All decode greedily with timestamps and fallback, are told the language, and prompt no window with the one before. The
peers run no voice activity detection, which would only add to their time here. The speech is that of Piper's voices.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from harness import HERE, ROOT, Bench, Contestant, run

RATE = 16_000
VOICES = ["en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high"]
# Each voice reads all sentences, clean and then with noise. The clip after those is one sentence.
RECORDINGS = 2 * len(VOICES)
NOISE_DB = 15
FASTER_WHISPER = ["faster-whisper==1.2.1", "ctranslate2==4.9.5", "av==18.1.1"]
CARRIER = '[package]\nname = "carrier"\nedition = "2024"\n[lib]\npath = "none.rs"\n[workspace]\n[dependencies]\n'

sys.path.append(str(ROOT / "tests/oracles"))


def clips(bench: Bench) -> Path:
    folder = bench.work / "whisper-clips"
    if not (folder / f"{RECORDINGS}.f32").exists():
        import numpy as np
        from scipy.io import wavfile
        from whisper_wer import SENTENCES

        folder.mkdir(exist_ok=True)
        texts = [*((voice, " ".join(SENTENCES)) for voice in VOICES), (VOICES[0], SENTENCES[0])]
        for index, (voice, text) in enumerate(texts):
            speak = ["--voice", voice, "--prompt", text, "--seed", 1, "--sample-rate", RATE]
            run([bench.programs / "tts-cli", *speak, "--save-path", folder / "spoken.wav"])
            samples = wavfile.read(folder / "spoken.wav")[1] / 32768
            noise = np.random.default_rng(index).normal(0, samples.std() * 10 ** (-NOISE_DB / 20), len(samples))
            samples.astype("<f4").tofile(folder / f"{2 * index}.f32")
            (samples + noise).astype("<f4").tofile(folder / f"{2 * index + 1}.f32")
    return folder


def whisper_cpp(bench: Bench) -> tuple[Path, Path]:
    """Our program on whisper.cpp, and its quantiser. conda-forge's library has no AVX, so ours is built natively."""
    build, peer, conda = bench.work / "whisper-build", bench.work / "whisper_peer", bench.work / "whisper-conda"
    if not conda.exists():
        run(["micromamba", "create", "--yes", "-p", conda, "-c", "conda-forge", "whisper.cpp=1.8.3"])
    if not peer.exists():
        build.mkdir(exist_ok=True)
        (build / "Cargo.toml").write_text(f'{CARRIER}whisper-rs-sys = "=0.15.0"\n')
        packages = json.loads(run(["cargo", "metadata", "--manifest-path", build / "Cargo.toml"]).stdout)["packages"]
        carried = Path(next(p for p in packages if p["name"] == "whisper-rs-sys")["manifest_path"])
        source = build / "whisper.cpp"
        run(["cp", "-rT", carried.with_name("whisper.cpp"), source])  # configuring writes into it
        unwanted = [f"-DWHISPER_BUILD_{part}=OFF" for part in ("TESTS", "EXAMPLES", "SERVER")]
        tuned = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DGGML_LLAMAFILE=ON"]
        run(["cmake", "-S", source, "-B", build, *tuned, *unwanted, f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={build}/lib"])
        run(["cmake", "--build", build, "--target", "whisper", "--parallel", os.cpu_count() or 1])
        includes = [f"-I{source / 'include'}", f"-I{source / 'ggml/include'}"]
        libraries = [f"-L{build / 'lib'}", f"-Wl,-rpath,{build / 'lib'}", "-lwhisper", "-lggml", "-lggml-base"]
        run(["c++", "-O2", "-std=c++17", *includes, HERE / "whisper_peer.cpp", *libraries, "-o", peer])
    return peer, conda / "bin/whisper-quantize"


def whisper_cpp_ways(bench: Bench, source: Path, size: str) -> dict[str, Contestant]:
    import numpy as np
    from whisper_cpp_file import write_whisper_cpp

    peer, quantize = whisper_cpp(bench)
    files = {dtype: bench.work / f"ggml-{size}-{dtype}.bin" for dtype in ("F16", "Q8_0")}
    if not files["Q8_0"].exists():
        write_whisper_cpp(source, files["F16"], np.float16)
        run([quantize, files["F16"], files["Q8_0"], "q8_0"])
    return {
        f"whisper.cpp {dtype}{', flash' * flash}": bench.start(peer, file, clips(bench), bench.threads, flash)
        for dtype, file in files.items()
        for flash in (0, 1)
    }


def faster_whisper(bench: Bench, source: Path, size: str) -> Contestant:
    packages, model = bench.work / "faster-whisper", bench.work / f"faster-whisper-{size}"
    if not packages.exists():
        run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages, *FASTER_WHISPER])
    if not model.exists():
        convert = [sys.executable, "-m", "ctranslate2.converters.transformers", "--quantization", "int8"]
        files = ["--model", source, "--output_dir", model, "--copy_files", "tokenizer.json"]
        run([*convert, *files], {"PYTHONPATH": str(packages)})
    peer = [sys.executable, HERE / "peers.py", "whisper", model, "--threads", bench.threads]
    return bench.start(*peer, PYTHONPATH=str(packages), WHISPER_CLIPS=str(clips(bench)), OPENBLAS_NUM_THREADS="1")


def word_error_rate(bench: Bench, source: Path, ask: Contestant) -> float:
    """In percent, after Whisper's own normaliser."""
    import jiwer
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer
    from whisper_wer import SENTENCES

    normalize, heard = EnglishTextNormalizer(json.loads((source / "normalizer.json").read_text())), []
    for index in range(RECORDINGS):
        ask(str(index))
        heard.append(normalize((clips(bench) / f"{index}.txt").read_text()))
    return 100 * jiwer.wer([normalize(" ".join(SENTENCES))] * RECORDINGS, heard)


def contestants(bench: Bench, size: str) -> tuple[Path, dict[str, Contestant]]:
    """The model's folder, and ours before the peers. whisper.cpp gets the fastest of its four ways."""
    from make_whisper_case import download

    source = download(f"openai/whisper-{size}")
    ways = whisper_cpp_ways(bench, source, size)
    rates = replace(bench, rounds=1).race(str(RECORDINGS), ways)
    best = max(rates, key=rates.__getitem__)
    ours = bench.ours("whisper", source, "--isq", "Q8_0", "--clips", clips(bench))
    return source, {"ours": ours, "faster-whisper": faster_whisper(bench, source, size), best: ways[best]}


def compare_speed(bench: Bench, size: str, racing: dict[str, Contestant]) -> None:
    for work, clip in {"a minute": 0, "a sentence": RECORDINGS}.items():
        rates = bench.race(str(clip), racing)
        ours = rates.pop("ours")
        for name, rate in rates.items():
            least = 1.3 if rate == max(rates.values()) else None
            bench.report.compare(f"Whisper-{size}, {work}", "x real time", ours, (name, rate), least)


def compare_errors(bench: Bench, size: str, source: Path, racing: dict[str, Contestant]) -> None:
    errors = {name: word_error_rate(bench, source, ask) for name, ask in racing.items()}
    ours = errors.pop("ours")
    for name, rate in errors.items():
        bench.report.check(f"Whisper-{size}: word errors in %, beside {name}", ours, most=rate)


def whisper(bench: Bench) -> None:
    for size in ("tiny", "base"):
        with bench.started:
            source, racing = contestants(bench, size)
            compare_speed(bench, size, racing)
            compare_errors(bench, size, source, racing)
