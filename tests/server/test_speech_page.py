"""The speech tab in headless Chromium."""

import re
import wave
from collections.abc import Iterator

import pytest
from conftest import DESKTOP, PHONE, button, expect_notice, serving, signed_in
from playwright.sync_api import Browser, Page, expect

SPEECH = "**/audio/speech"
# Notes each chunk that the page plays.
SPY = """
window.started = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  started.push({ when, seconds: this.buffer.duration, time: performance.now(), context: this.context });
  start.call(this, when);
};
"""


@pytest.fixture(scope="module")
def speech_url() -> Iterator[str]:
    with serving("--voices", "en_US-john-medium", "--max-characters", 100) as address:
        yield address


@pytest.fixture
def page(browser: Browser, speech_url: str, request: pytest.FixtureRequest) -> Iterator[Page]:
    with signed_in(browser, speech_url, getattr(request, "param", PHONE), SPY, request.node.name) as page:
        expect(page.get_by_label("Text")).to_be_focused()
        yield page


@pytest.mark.parametrize("page", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True)
def test_speech_plays_from_its_first_chunk_and_downloads(page: Page) -> None:
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(
        "Hello! You are hearing this while the rest is being made. It comes a sentence at a time."
    )
    page.keyboard.press("Tab")
    expect(page.get_by_role("combobox", name="Voice")).to_be_focused()
    expect(page.get_by_role("combobox", name="Voice")).to_have_value("default")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#speech-status")).to_have_text("Done")

    started = page.evaluate("started.map((own) => ({ ...own, context: own.context.currentTime }))")
    seconds = sum(chunk["seconds"] for chunk in started)
    assert (
        started[-1]["time"] - started[0]["time"] > 20
        and started[-1]["context"] >= started[-1]["when"] + started[-1]["seconds"]
    )
    assert all(b["when"] >= a["when"] + a["seconds"] - 1e-6 for a, b in zip(started, started[1:], strict=False))
    expect(page.locator("#length")).to_have_text(f"{seconds:.2f} s")
    expect(page.locator("#factor")).to_contain_text("× real time")
    painted = """(canvas) => new Promise(requestAnimationFrame).then(() => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((value, at) => at % 4 == 3 && value).length / (data.length / 4);
    })"""
    assert 0.03 < page.locator("canvas").evaluate(painted) < 0.6
    with page.expect_download() as download:
        for key in ("Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
    with wave.open(str(download.value.path())) as file:
        assert file.getnframes() / file.getframerate() == pytest.approx(seconds) and seconds > 3


def test_voices_are_described_and_the_choice_outlives_a_reload(page: Page) -> None:
    voice = page.get_by_role("combobox", name="Voice")
    expect(voice.get_by_role("option").first).to_have_text(
        "Ljspeech: American English, female, medium quality (default)"
    )
    voice.select_option(label="John: American English, male, medium quality (en_US-john-medium)")
    page.reload()
    expect(voice).to_have_value("en_US-john-medium")
    described = page.evaluate("""import("./page/voices.js").then(({ describeVoice, describeVoicePrompt }) => [
        describeVoice({ id: "ef_dora", accent: "Spanish", sex: "female", reads_its_language: false }),
        describeVoicePrompt("NATF2.pt"),
    ])""")
    assert described == ["Dora: Spanish, female, reads only English (ef_dora)", "Natural female 2 (NATF2.pt)"]


def test_left_out_text_is_shown_readably_before_any_speech(page: Page) -> None:
    page.get_by_label("Text").fill("I ❤️ tea. " + "It is good. " * 10 + "So 你好.\n\n```\nf(x);\n```")
    expect(page.locator("#left-out")).to_have_text("Not spoken: ❤️, 你好, 1 code block.")
    expect(page.locator("#left-out")).to_be_in_viewport(ratio=1)
    assert page.evaluate("started.length") == 0


def test_a_text_over_the_server_s_limit_is_spoken_in_parts(page: Page) -> None:
    text, inputs = "Tea is a drink that is made from leaves. It comes from China.\n\n" * 2 + "That is all.", []
    page.on(
        "request", lambda own: inputs.append(own.post_data_json["input"]) if "pcm" in (own.post_data or "") else None
    )
    page.get_by_label("Text").fill(text)
    page.get_by_label("Speed").fill("3")
    button(page, "Speak").click()
    expect(page.locator("#speech-status")).to_have_text("Done")
    assert "".join(inputs) == text and [part[-3:] for part in inputs] == [".\n\n", "ll."]


def test_parts_fit_and_keep_their_speaker_and_their_code(page: Page) -> None:
    def split(text: str, most: int) -> list[str]:
        return page.evaluate("(given) => import('./page/parts.js').then(({ split }) => split(...given))", [text, most])

    for text, most in [("A short sentence. " * 340, 4096), ("word " * 100, 50), ("😀" * 99, 51), ("abc", 1)]:
        parts = split(text, most)
        assert "".join(parts) == text and len(parts) > 1 and all(len(part) <= most for part in parts)
    assert split("A short sentence. " * 340, 4096)[0].endswith("sentence. ")
    assert all(part.startswith("[S2]") for part in split("[S2] " + "Hello there. " * 20, 60))
    code = split("```\n" + "f(x);\n" * 40 + "```\n", 60)
    assert len(code) > 3 and all(re.fullmatch(r"```\n[^`]*```\n?", part) and len(part) <= 60 for part in code)


def test_the_status_follows_playback_and_a_failure_keeps_the_recording(page: Page) -> None:
    status = page.locator("#speech-status")
    page.get_by_label("Text").fill('Hello. <break time="200s"/> Bye.')
    button(page, "Speak").click()
    expect(status).to_have_text("Playing")
    expect(button(page, "Download")).to_be_enabled()
    length = page.locator("#length").text_content() or ""

    # One chunk comes, and then nothing.
    page.route(SPEECH, lambda route: route.fulfill(body='data: {"audio": "AAAAAA=="}\n\n'))
    button(page, "Speak").click()
    expect_notice(page, "The connection to the server was lost. Try again.")
    expect(status).to_have_text("Failed. The last recording is kept")
    expect(page.locator("#length")).to_have_text(length)
    page.evaluate("started.length = 0")
    button(page, "Replay").click()
    expect(status).to_have_text("Playing")
    assert f"{sum(page.evaluate('started.map((own) => own.seconds)')):.2f} s" == length
    page.keyboard.press("Escape")
    expect(status).to_have_text("Stopped")
    page.wait_for_function("() => started[0].context.state === 'closed'")
