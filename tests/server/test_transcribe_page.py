"""The transcribe tab with whisper-tiny. The server's own voice speaks into Chromium's microphone."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from conftest import KEY, PHONE, button, chromium, expect_notice, serving, signed_in
from playwright.sync_api import Browser, FilePayload, Page, expect

SAID = "Please remember to water the plants."
HEARD = re.compile("water the plants", re.IGNORECASE)
SPY = """
const open = MediaDevices.prototype.getUserMedia;
MediaDevices.prototype.getUserMedia = async function (wanted) {
  return (window.microphone = await open.call(this, wanted));
};
"""


@pytest.fixture(scope="module")
def stt_url() -> Iterator[str]:
    with serving("--stt", "openai/whisper-tiny", "--tts", "en_US-ljspeech-medium") as address:
        yield address


@pytest.fixture(scope="module")
def speech(stt_url: str, tmp_path_factory: pytest.TempPathFactory) -> Path:
    body = json.dumps({"input": SAID, "response_format": "wave", "seed": 1}).encode()
    file = tmp_path_factory.mktemp("speech") / "plants.wav"
    with urlopen(Request(f"{stt_url}/v1/audio/speech", body, {"Authorization": f"Bearer {KEY}"})) as response:
        file.write_bytes(response.read())
    return file


@pytest.fixture(scope="module")
def browser(speech: Path) -> Iterator[Browser]:
    with chromium(f"--use-file-for-fake-audio-capture={speech}") as browser:
        yield browser


@pytest.fixture
def page(browser: Browser, stt_url: str, request: pytest.FixtureRequest) -> Iterator[Page]:
    with signed_in(browser, stt_url, PHONE, SPY, request.node.name) as page:
        page.get_by_role("tab", name="Transcribe").click()
        yield page


def choose(page: Page, file: Path | FilePayload) -> None:
    with page.expect_file_chooser() as chooser:
        button(page, "Choose a file").click()
    chooser.value.set_files(file)


def test_a_file_becomes_text_that_outlives_a_bad_file_and_a_reload(page: Page, speech: Path) -> None:
    choose(page, speech)
    expect(page.locator(".copyable p")).to_have_text(HEARD)
    choose(page, {"name": "notes.wav", "mimeType": "audio/wav", "buffer": b"plain text"})
    expect_notice(page, "file cannot be read")
    page.reload()
    expect(page.locator(".copyable p")).to_have_text(HEARD)
    expect(page.locator(".note")).to_have_text(["plants.wav", re.compile(r"^notes\.wav\s*Not transcribed\.$")])


@pytest.mark.parametrize("ending", ["Finish", "Speech"])
def test_a_recording_outlives_a_failure_and_the_microphone_is_closed(page: Page, ending: str) -> None:
    page.route("**/transcriptions", lambda route: route.abort())
    button(page, "Record").dblclick()
    expect(page.locator("#transcribe-status")).to_have_text("Recording…")
    page.wait_for_function("() => microphone.getTracks()[0].stats.deliveredFramesDuration > 4000")
    page.get_by_text(ending, exact=True).click()
    expect_notice(page, "The connection to the server was lost. Try again.")
    assert not page.evaluate("microphone.active")
    page.unroute_all()
    page.get_by_role("tab", name="Transcribe").click()
    button(page, "Try again").click()
    expect(page.locator(".copyable p")).to_have_text(HEARD)
    expect(page.locator(".note")).to_have_text(re.compile(r"^Recorded at [\d:]+(\s[AP]M)?$"))
