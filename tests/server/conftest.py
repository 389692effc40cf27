"""Starts the program that GGML_SERVE names, with SmolLM2 and the default voice. `tests/slow.sh server` runs these."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "test-key"


@contextmanager
def serving(*flags: object) -> Iterator[str]:
    command = [os.environ["GGML_SERVE"], "--port", "0", "--threads", "1", "--api-key", KEY, *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="session")
def url() -> Iterator[str]:
    with serving("--llm", SMOL, "--isq", "Q8_0", "--context", 1024, "--llm-slots", 4, "--queue", 2) as address:
        yield address


@pytest.fixture(scope="session")
def reasoning_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """SmolLM2 with a template that leaves `<think>` open, as DeepSeek-R1's does."""
    from huggingface_hub import hf_hub_download

    folder = tmp_path_factory.mktemp("thinker")
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (folder / name).symlink_to(Path(hf_hub_download(SMOL, name)).resolve())
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}<think>", encoding="utf-8")
    with serving("--llm", folder, "--no-tts", "--context", 256) as address:
        yield address
