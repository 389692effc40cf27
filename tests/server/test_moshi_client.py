"""Kyutai's own `python -m moshi.client`, unmodified, with a stand-in for the sound card."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import sphn
from conftest import KEY, serving
from numpy.typing import NDArray

FRAME, FRAMES, RATE = 1920, 25, 24000
SPOKEN = np.random.default_rng(0).uniform(-0.5, 0.5, FRAME * FRAMES).astype(np.float32)


def call(folder: Path, *flags: str, **environment: str) -> tuple[str, NDArray[np.float32]]:
    """What the client printed, and what it played."""
    SPOKEN.tofile(folder / "in")
    card = {"MICROPHONE": str(folder / "in"), "SPEAKERS": str(folder / "out"), "BLOCKS": str(FRAMES)}
    environment |= card | {"PYTHONPATH": str(Path(__file__).with_name("sound_card"))}
    command = [sys.executable, "-m", "moshi.client", *flags]
    ran = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0 and "Error" not in ran.stderr and "Interrupting" in ran.stderr, ran.stderr
    return ran.stdout, np.fromfile(folder / "out", np.float32)


def test_it_hears_what_the_model_says_offline(talk_url: str, personaplex: Path, tmp_path: Path) -> None:
    # The client adds the route to this, and has no flag for a key or a query.
    url = talk_url.replace("//", f"//:{KEY}@") + "/api/chat?text_temperature=0&audio_temperature=0&rest="
    text, played = call(tmp_path, "--url", url)

    writer, reader = sphn.OpusStreamWriter(RATE), sphn.OpusStreamReader(RATE)
    heard = np.concatenate([reader.append_bytes(writer.append_pcm(block)) for block in SPOKEN.reshape(-1, FRAME)])
    soundfile.write(tmp_path / "in.wav", heard, RATE, "FLOAT")
    offline = [
        str(Path(os.environ["GGML_SERVE"]).with_name("moshi-cli")),
        "-m",
        str(personaplex),
        "--greedy",
        "--tail",
        "0",
    ]
    files = [tmp_path / "in.wav", tmp_path / "out.wav"]
    expected = subprocess.run([*offline, "--threads", "1", *files], check=True, capture_output=True, text=True).stdout
    assert text.strip() == expected.strip() and len(text) > FRAMES
    encoder_delay = 156
    assert np.corrcoef(played[encoder_delay:], soundfile.read(files[1])[0][:-encoder_delay])[0, 1] > 0.8


def test_it_calls_over_tls_with_no_query(personaplex: Path, tmp_path: Path) -> None:
    # With no query there is no seed, so the model's own files ask for greedy sampling.
    model = shutil.copytree(personaplex, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"lm_gen_config": {"use_sampling": False}}))
    with serving("--moshi", model, "--cert-dir", tmp_path, "--max-lag", 60, key=None) as url:
        port, trusted = url.rsplit(":", 1)[1], str(tmp_path / "cert.pem")
        text, played = call(tmp_path, "--https", "--port", port, SSL_CERT_FILE=trusted)
    assert url.startswith("https://") and len(text) > FRAMES and played.std() > 0.001
