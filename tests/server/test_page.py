"""The chat and speech tabs in headless Chromium."""

import json
import wave
from collections.abc import Iterator

import pytest
from conftest import MARKUP, signed_in
from playwright.sync_api import Browser, Page, expect

# Notes each chunk that the page plays.
SPY = """
window.started = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  started.push({ when, seconds: this.buffer.duration, time: performance.now(), context: this.context });
  start.call(this, when);
};
"""


@pytest.fixture(params=[(780, 620), (360, 700)], ids=["desktop", "phone"])
def page(browser: Browser, url: str, request: pytest.FixtureRequest) -> Iterator[Page]:
    with signed_in(browser, url, request.param, SPY, request.node.name) as page:
        expect(page.get_by_label("Message")).to_be_focused()
        yield page


def test_a_chat_streams_and_stops(page: Page) -> None:
    page.keyboard.type("What is the capital of France? Answer in one sentence.\n")
    expect(page.locator(".assistant")).to_contain_text("Paris")
    expect(page.locator("#chat-status")).to_contain_text("tokens")
    with page.expect_request("**/chat/completions") as second:
        page.keyboard.type("Now write a very long story about it.\n")
    assert [message["role"] for message in second.value.post_data_json["messages"]] == ["user", "assistant", "user"]
    expect(page.locator(".assistant[aria-busy=true] .content")).not_to_be_empty()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    expect(page.locator("#chat-status")).to_be_empty()


def test_the_page_samples_as_the_model_asks(page: Page) -> None:
    models = {"data": [{"id": "model", "task": "chat", "model_defaults": ["temperature"]}]}
    page.route("**/v1/models", lambda route: route.fulfill(json=models))
    page.route("**/chat/completions", lambda route: route.fulfill(body="data: [DONE]\n\n"))
    page.reload()
    page.get_by_label("Message").fill("Hi")
    with page.expect_request("**/chat/completions") as asked:
        page.keyboard.press("Enter")
    assert "temperature" not in asked.value.post_data_json and asked.value.post_data_json["top_p"] == 0.95


def test_markup_stays_text(page: Page) -> None:
    text = MARKUP + "w" * 200
    deltas = [{"choices": [{"delta": {key: text}}]} for key in ("reasoning_content", "content")]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in [*deltas, {"error": {"message": text}}])
    page.route("**/chat/completions", lambda route: route.fulfill(body=body, content_type="text/event-stream"))
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    for selector in (".user", ".reasoning", ".content", "#problem"):
        expect(page.locator(selector)).to_have_text(text)
    assert page.locator("img, b").count() == 0


def test_speech_plays_from_its_first_chunk_and_downloads(page: Page) -> None:
    page.get_by_role("tab", name="Chat").focus()
    for key in ("ArrowRight", "Tab", "Control+a"):
        page.keyboard.press(key)
    page.keyboard.insert_text(
        "Hello! You are hearing this while the rest is being made. It comes a sentence at a time."
    )
    page.keyboard.press("Tab")
    expect(page.get_by_role("combobox", name="Voice")).to_be_focused()
    expect(page.get_by_role("combobox", name="Voice")).to_have_value("default")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#speech-status")).to_have_text("Done")

    started = page.evaluate("started.map((own) => ({ ...own, context: own.context.state }))")
    seconds = sum(chunk["seconds"] for chunk in started)
    assert started[-1]["time"] - started[0]["time"] > 20 and started[0]["context"] == "running"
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
