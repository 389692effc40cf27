"""The page on a phone, with a real server that stops, hangs and returns."""

import re
import signal
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from conftest import (
    CHAT,
    KEY,
    PHONE,
    SMOL,
    address_of,
    ask,
    button,
    expect_notice,
    extend_chats,
    launch,
    screenshot,
    signed_in,
)
from playwright.sync_api import Browser, Page, expect

SPY = """
window.contexts = [];
window.AudioContext = class extends AudioContext {
  constructor(options) { super(options); contexts.push(this); }
};
"""


class Server:
    """Always on the same port."""

    def __init__(self, *flags: object) -> None:
        self.flags, self.port = flags, 0
        self.start()

    def start(self, key: str = KEY) -> None:
        self.process = launch(*self.flags, key=key, port=self.port)
        self.url = address_of(self.process)
        self.port = urlsplit(self.url).port or 0

    def kill(self) -> None:
        with self.process:
            self.process.kill()


@pytest.fixture
def server(personaplex: Path, request: pytest.FixtureRequest) -> Iterator[Server]:
    flags = {
        "chat": ["--llm", SMOL, "--no-tts"],
        "small context": ["--llm", SMOL, "--no-tts", "--context", 128],
        "sound": ["--moshi", personaplex, "--max-lag", 60, "--tts", "en_US-ljspeech-medium"],
    }
    server = Server(*flags[request.param])
    yield server
    server.kill()


@pytest.fixture
def page(browser: Browser, server: Server, request: pytest.FixtureRequest) -> Iterator[Page]:
    with signed_in(browser, server.url, PHONE, SPY, request.node.name) as page:
        expect(page.get_by_role("tabpanel")).to_be_visible()
        yield page


@pytest.mark.parametrize("server", ["chat"], indirect=True)
def test_a_chat_outlives_a_hang_a_stop_and_a_new_key(page: Page, server: Server) -> None:
    reply, note = page.locator(".content").first, page.locator(".note").first
    extend_chats(page, ignore_eos=True)
    ask(page, "Tell a long story.")
    expect(reply).not_to_be_empty()
    server.process.send_signal(signal.SIGSTOP)
    expect_notice(page, "The server is not answering. Wait, or restart")
    screenshot(page, "hung-chat")
    before = reply.text_content() or ""
    server.process.send_signal(signal.SIGCONT)
    expect_notice(page, "The server is back")
    expect(reply).not_to_have_text(before)

    server.kill()
    expect_notice(page, "The server cannot be reached. Check that ggml-serve is running")
    expect(note).to_contain_text("This reply broke off")
    expect(note).to_be_in_viewport()
    screenshot(page, "stopped-chat")
    button(page, "Try again").click()
    expect(note).to_contain_text("This reply broke off")
    expect(reply).not_to_be_empty()

    server.start(key="new-key")
    expect_notice(page, "The server does not accept your API key")
    screenshot(page, "new-key")
    for key in ("wrong", "new-key"):
        expect(page.get_by_label("API key")).to_be_focused()
        with page.expect_response("**/v1/models"):
            page.keyboard.type(f"{key}\n")
    expect(page.get_by_label("Message")).to_be_focused()
    expect(page.get_by_role("alert")).to_be_hidden()
    extend_chats(page, max_tokens=200, stop=[" "])
    button(page, "Try again").click()
    expect(page.locator("#chat-status")).to_contain_text("tokens")
    expect(note).to_be_empty()


@pytest.mark.parametrize("server", ["small context"], indirect=True)
def test_a_full_context_drops_old_turns_and_an_overlong_question_comes_back(page: Page, server: Server) -> None:
    note = page.locator(".note").last
    extend_chats(page, max_tokens=2, ignore_eos=True)
    for count in (1, 2):
        ask(page, "word " * 60)
        expect(page.locator(".note .flaw")).to_have_text([re.compile("cut short")] * count)
    expect(note).to_contain_text("the model has forgotten the oldest messages")
    screenshot(page, "full-context")
    ask(page, "word " * 200)
    expect(note).to_contain_text("This message is too long for the model. Shorten it")
    button(page, "Edit").click()
    expect(page.get_by_label("Message")).to_have_value("word " * 200)
    with page.expect_request(CHAT) as asked:
        ask(page, "Hi")
    assert [message["role"] for message in asked.value.post_data_json["messages"]] == ["user", "assistant", "user"]


@pytest.mark.parametrize("server", ["sound"], indirect=True)
def test_a_call_silences_speech_and_outlives_a_hang_and_a_stop(page: Page, server: Server) -> None:
    status, calls = page.locator("#talk-status"), page.locator("#transcript p")
    page.get_by_label("Text").fill('Hello. <break time="200s"/> Bye.')
    button(page, "Speak").click()
    expect(page.locator("#speech-status")).to_have_text("Playing")
    page.get_by_role("tab", name="Speech").press("ArrowRight")
    button(page, "Call").click()
    expect(calls).not_to_be_empty()
    assert page.evaluate("contexts.map((own) => own.state)") == ["closed", "running", "running"]

    server.process.send_signal(signal.SIGSTOP)
    expect(status).to_have_text("Waiting for the server…")
    page.wait_for_function("() => parseFloat(document.getElementById('lag').textContent) > 4")
    screenshot(page, "hung-call")
    expect(status).to_have_text("The call has ended")
    expect_notice(page, "The server is not answering")
    said = calls.text_content() or ""

    server.kill()
    expect_notice(page, "The server cannot be reached")
    button(page, "Call").click()
    expect(status).to_have_text("The call has ended")
    expect_notice(page, "The server cannot be reached")
    expect(calls).to_have_text([said])

    server.start()
    expect_notice(page, "The server is back")
    button(page, "Call").click()
    expect(calls).to_have_count(2)
    page.reload()
    expect(calls).to_have_text([said, re.compile(".")])
