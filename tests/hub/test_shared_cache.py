"""Python's huggingface_hub and our programs use one cache. `tests/slow.sh hub` runs this, with the network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, scan_cache_dir, snapshot_download
from huggingface_hub.utils import WeakFileLock

PROGRAMS = Path(os.environ["GGML_PROGRAMS"])
VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_FILES = ["*.safetensors", "config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json"]
SPEAK = [str(PROGRAMS / "tts-cli"), "--prompt", "Hello.", "--save-path", "hello.wav"]
ASK = [str(PROGRAMS / "llm-cli"), "run", "-m", SMOL, "--temperature", "0", "--max-tokens", "12"]
ASK += ["-p", "What is the capital of France?"]


def environment(home: Path, **variables: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("HUB_CACHE")}
    return inherited | {"HF_HOME": str(home)} | variables


def run(command: list[str], home: Path, status: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
    env = environment(home, **variables)
    ran = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, timeout=900)
    assert ran.returncode == status, ran.stderr
    return ran


def blobs(cache: Path) -> dict[Path, int]:
    return {blob: blob.stat().st_mtime_ns for blob in cache.glob("models--*/blobs/*")}


def test_python_reads_our_cache(tmp_path: Path) -> None:
    run(SPEAK, tmp_path)
    run(ASK, tmp_path)
    cache = tmp_path / "hub"
    ours, scan = blobs(cache), scan_cache_dir(cache)
    assert not scan.warnings
    assert {repo.repo_id: set(repo.refs) for repo in scan.repos} == {VOICES: {"main"}, SMOL: {"main"}}
    for offline in (True, False):
        voice = hf_hub_download(VOICES, VOICE, cache_dir=cache, local_files_only=offline)
        folder = snapshot_download(SMOL, cache_dir=cache, allow_patterns=SMOL_FILES, local_files_only=offline)
        assert Path(voice).resolve() in ours and Path(folder, "model.safetensors").resolve() in ours
    assert blobs(cache) == ours, "Python downloaded something again"


@pytest.mark.parametrize("no_symlinks", ["0", "1"])
def test_we_read_pythons_cache_and_repair_it(tmp_path: Path, no_symlinks: str) -> None:
    download = f"from huggingface_hub import snapshot_download as s; print(s({VOICES!r}, allow_patterns='{VOICE}*'))"
    folder = run([sys.executable, "-c", download], tmp_path, HF_HUB_DISABLE_SYMLINKS=no_symlinks).stdout.strip()
    voice = Path(folder, VOICE)
    assert voice.is_symlink() == (no_symlinks == "0")
    whole = voice.read_bytes()
    with voice.open("r+b") as file:
        file.seek(len(whole) // 2)
        file.write(bytes(1 << 20))
    assert "is damaged" in run(SPEAK, tmp_path, status=1, HF_HUB_OFFLINE="1").stderr
    run(SPEAK, tmp_path)
    assert voice.read_bytes() == whole
    assert "warning" not in run(SPEAK, tmp_path, HF_HUB_OFFLINE="1").stderr
    assert not scan_cache_dir(tmp_path / "hub").warnings


def test_a_model_that_python_fetched_answers_offline(tmp_path: Path) -> None:
    snapshot_download(SMOL, cache_dir=tmp_path / "hub", allow_patterns=SMOL_FILES)
    assert "Paris" in run(ASK, tmp_path, HF_HUB_OFFLINE="1").stdout


def test_we_wait_for_pythons_lock(tmp_path: Path) -> None:
    etag = get_hf_file_metadata(hf_hub_url(VOICES, VOICE)).etag
    lock = tmp_path / f"hub/.locks/models--rhasspy--piper-voices/{etag}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        ours = subprocess.Popen(SPEAK, cwd=tmp_path, env=environment(tmp_path), stderr=subprocess.PIPE, text=True)
        assert ours.stderr and any("waiting for another download" in line for line in ours.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            ours.wait(timeout=12)
    assert ours.wait(timeout=900) == 0
