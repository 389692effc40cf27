"""Starts the program that GGML_SERVE names, and Chromium. `tests/slow.sh server` runs these tests.

Chromium is CHROMIUM or on the path. Screenshots go to GGML_SCREENSHOTS if it is set.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

TESTS = Path(__file__).resolve().parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ASSISTANT = ("--stt", "openai/whisper-tiny", "--stt-isq", "Q8_0", "--llm", SMOL, "--isq", "Q8_0")
KEY = "test-key"
CHAT = "**/chat/completions"
DESKTOP, PHONE = (780, 620), (360, 700)
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'

sys.path.append(str(TESTS / "oracles"))
expect.set_options(timeout=60_000)


def launch(*flags: object, key: str | None = KEY, port: int = 0) -> subprocess.Popen[str]:
    guard = ["--api-key", key] if key else []
    command = [os.environ["GGML_SERVE"], "--port", str(port), "--threads", "1", *guard, *map(str, flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def address_of(process: subprocess.Popen[str]) -> str:
    """Waits until it listens."""
    assert process.stdout
    return process.stdout.readline().split()[-1]


@contextmanager
def serving(*flags: object, key: str | None = KEY) -> Iterator[str]:
    with launch(*flags, key=key) as process:
        try:
            yield address_of(process)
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


@pytest.fixture(scope="session")
def personaplex(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The tiny model of the Rust tests."""
    import seeded
    from safetensors.numpy import save_file

    folder, fixtures = tmp_path_factory.mktemp("personaplex"), TESTS / "fixtures/moshi"
    for recipe, name in [("tiny", "model"), ("mimi", "tokenizer-e351c8d8-checkpoint125")]:
        save_file(seeded.weights(fixtures / f"{recipe}.recipe.json"), folder / f"{name}.safetensors")
    shutil.copy(fixtures / "tokenizer.model", folder / "tokenizer_spm_32k_3.model")
    (folder / "config.json").write_text(json.dumps({"num_heads": 2, "depformer_num_heads": 2, "context": 250}))
    return folder


@pytest.fixture(scope="session")
def talk_url(personaplex: Path) -> Iterator[str]:
    voice = TESTS / "fixtures/moshi/voice.pt"
    with serving("--moshi", personaplex, "--voice-prompts", voice, "--max-lag", 60) as address:
        yield address


@contextmanager
def chromium(*flags: str) -> Iterator[Browser]:
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "these tests need Chromium: put it on the path, or set CHROMIUM"
    microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*microphone, *flags])


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


def screenshot(page: Page, name: str) -> None:
    if folder := os.environ.get("GGML_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def ask(page: Page, question: str) -> None:
    page.get_by_label("Message").fill(question)
    page.keyboard.press("Enter")


def expect_notice(page: Page, text: str) -> None:
    expect(page.get_by_role("alert")).to_contain_text(text)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def extend_chats(page: Page, **fields: object) -> None:
    """Adds fields to the page's requests for replies."""
    page.route(CHAT, lambda route: route.continue_(post_data={**route.request.post_data_json, **fields}))


@contextmanager
def signed_in(browser: Browser, url: str, size: tuple[int, int], spy: str, name: str) -> Iterator[Page]:
    """Signed in by keyboard. Afterwards, nothing may have come from elsewhere, failed, or grown too wide."""
    page, asked, errors = browser.new_page(viewport={"width": size[0], "height": size[1]}), [], []
    page.on("request", lambda own: asked.append(own.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.add_init_script(spy)
    page.goto(url)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(f"{KEY}\n")
    yield page
    screenshot(page, name)
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert not errors and all(own.removeprefix("blob:").startswith(url) for own in asked)
    page.close()
