"""The talk tab in headless Chromium, whose microphone is a fake that beeps."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import sphn
from conftest import MARKUP, PHONE, button, expect_notice, serving, signed_in
from playwright.sync_api import Browser, Page, WebSocket, WebSocketRoute, expect

RATE = 24000
# Keeps what the page plays, and its microphones.
SPY = """
window.played = [];
window.microphones = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  played.push(...this.buffer.getChannelData(0).filter((_, at) => at % 2 == 0));
  start.call(this, when);
};
const open = MediaDevices.prototype.getUserMedia;
MediaDevices.prototype.getUserMedia = async function (wanted) {
  microphones.push(await open.call(this, wanted));
  return microphones.at(-1);
};
"""


@pytest.fixture
def page(browser: Browser, talk_url: str, request: pytest.FixtureRequest) -> Iterator[Page]:
    with signed_in(browser, talk_url, PHONE, SPY, request.node.name) as page:
        expect(page.get_by_role("button", name="Call")).to_be_focused()
        yield page


def wait_until(page: Page, holds: Callable[[], bool]) -> None:
    for _ in range(600):
        if holds():
            return
        page.wait_for_timeout(100)
    pytest.fail("it never happened")


def payloads(messages: list[bytes], kind: int) -> bytes:
    return b"".join(message[1:] for message in messages if message[0] == kind)


def decoded(messages):
    """One message at a time, as the reader has room for only a few seconds at once."""
    reader = sphn.OpusStreamReader(RATE)
    return np.concatenate([reader.append_bytes(message[1:]) for message in messages if message[0] == 1])


def test_a_call_sends_the_microphone_and_plays_and_shows_the_answer(page: Page) -> None:
    urls: list[str] = []
    sent: list[bytes] = []
    received: list[bytes] = []

    def watch(socket: WebSocket) -> None:
        urls.append(socket.url)
        socket.on("framesent", lambda message: sent.append(message))
        socket.on("framereceived", lambda message: received.append(message))

    page.on("websocket", watch)
    page.get_by_label("Role").fill("You & I, at a café.")
    page.get_by_role("button", name="Call").click()
    page.wait_for_function(f"() => played.length > {2.5 * RATE}")
    expect(page.locator("#talk-status")).to_have_text("Listening")
    expect(page.locator("#lag")).to_have_text(re.compile(r"^\d+\.\d\d s$"))
    expect(page.locator("#dropped")).to_have_text("0.00 s")
    assert page.get_by_role("meter", name="Lag").evaluate("(meter) => meter.value") > 0
    page.keyboard.press("Escape")
    expect(page.locator("#talk-status")).to_have_text("The call has ended")
    expect(page.locator("#problem")).to_be_empty()
    assert page.evaluate("microphones.map((stream) => stream.active)") == [False]

    query = parse_qs(urlsplit(urls[0]).query)
    assert query == {"text_prompt": ["You & I, at a café."], "voice_prompt": ["voice.pt"], "report_lag": ["true"]}
    # Kyutai's reader decodes both directions.
    spoken, answer = decoded(sent), decoded(received)
    assert len(spoken) >= len(answer) >= 2.5 * RATE and np.abs(spoken).max() > 0.05
    assert np.corrcoef(page.evaluate(f"played.slice(0, {RATE // 4})"), answer[: RATE // 4])[0, 1] > 0.9
    shown = page.locator("#transcript").text_content() or ""
    assert len(shown) > 25 and payloads(received, 2).decode().lstrip().startswith(shown)


def test_markup_stays_text_and_the_meter_shows_a_slow_server(page: Page) -> None:
    sockets: list[WebSocketRoute] = []
    page.route_web_socket("**/api/chat*", lambda socket: sockets.append(socket))
    page.reload()
    page.get_by_role("button", name="Call").click()
    wait_until(page, lambda: bool(sockets))
    sockets[0].send(b"\0")
    expect(page.locator("#talk-status")).to_have_text("Listening")
    report = b"\4" + json.dumps({"lag": 0.9, "max_lag": 1, "answered": 0.08, "dropped": 0.24}).encode()

    def shows_half_a_second() -> bool:
        sockets[0].send(report)
        return page.get_by_role("meter").evaluate("(meter) => meter.value") > 0.5

    wait_until(page, shows_half_a_second)
    expect(page.locator("#dropped")).to_have_text("0.24 s")
    sockets[0].send(b"\2" + MARKUP.encode())
    expect(page.locator("#transcript")).to_have_text(MARKUP)
    sockets[0].send(b"\5" + MARKUP.encode())
    expect(page.locator("#problem")).to_have_text(f"The call was ended: {MARKUP}. Press Call to try again.")
    expect(page.get_by_role("button", name="Call")).to_be_enabled()
    assert page.locator("img, b").count() == 0


def test_mute_silences_and_no_control_does_another_s_job(page: Page) -> None:
    sockets: list[WebSocket] = []
    page.on("websocket", lambda socket: sockets.append(socket))
    button(page, "Call").dblclick()
    expect(page.locator("#talk-status")).to_have_text("Listening")
    button(page, "Mute").press("Enter")
    expect(page.locator("#talk-status")).to_have_text("Muted")
    button(page, "Hang up").dblclick()
    page.keyboard.press("Enter")
    expect(page.locator("#talk-status")).to_have_text("The call has ended")
    assert page.evaluate("microphones.map((stream) => stream.active)") == [False] and len(sockets) == 1

    sent: list[bytes] = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda message: sent.append(message)))
    button(page, "Call").click()
    wait_until(page, lambda: len(sent) > 100)
    assert np.abs(decoded(sent[:100])).max() < 1e-3
    button(page, "Mute").press("Enter")
    expect(page.locator("#talk-status")).to_have_text("Listening")
    wait_until(page, lambda: np.abs(decoded(sent)).max() > 0.05)


def test_a_refused_microphone_is_explained(page: Page) -> None:
    page.evaluate("""() => {
        MediaDevices.prototype.getUserMedia = () => Promise.reject(new DOMException("denied", "NotAllowedError"));
    }""")
    button(page, "Call").click()
    expect_notice(page, "Allow it in the site's settings")
    expect(button(page, "Call")).to_be_enabled()


def test_over_tls_a_third_tab_is_told_that_the_server_is_busy(
    browser: Browser, personaplex: Path, tmp_path: Path
) -> None:
    with serving("--moshi", personaplex, "--cert-dir", tmp_path, "--max-calls", 2, key=None) as url:
        context = browser.new_context(ignore_https_errors=True)
        tabs = [context.new_page() for _ in range(3)]
        for tab in tabs:
            tab.goto(url)
            tab.get_by_role("button", name="Call").click()
            expect(tab.locator("#problem" if tab is tabs[2] else "#transcript")).not_to_be_empty()
        expect(tabs[2].locator("#problem")).to_contain_text("the server is busy")
        tabs[0].close()
        wait_until(tabs[2], lambda: 'calls_open{task="talk"} 1' in context.request.get(f"{url}/metrics").text())
        tabs[2].get_by_role("button", name="Call").click()
        expect(tabs[2].locator("#transcript")).not_to_be_empty()
        expect(tabs[1].locator("#talk-status")).to_have_text("Listening")
    expect(tabs[1].locator("#talk-status")).to_have_text("The call has ended")
    expect_notice(tabs[1], "The server cannot be reached")
    context.close()
