"""Talk with the voice assistant in headless Chromium. Flite speaks into its microphone."""

import json
import signal

import numpy as np
import pytest
import soundfile
from conftest import ASSISTANT, MARKUP, PHONE, address_of, button, chromium, expect_notice, launch, serving, signed_in
from flite_speech import flite
from playwright.sync_api import expect

RATE = 48_000
# The page's microphone is a node that plays what a test gives to `say`. `loudness` is that of what the page plays.
# Replies are greedy.
SPY = """
MediaDevices.prototype.getUserMedia = async () => {
  const context = new AudioContext({ sampleRate: 48000 });
  const microphone = context.createMediaStreamDestination();
  window.say = (samples) => {
    const buffer = context.createBuffer(1, samples.length, 48000);
    buffer.copyToChannel(Float32Array.from(samples), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(microphone);
    source.start();
  };
  return microphone.stream;
};
const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (data) {
  send.call(this, data.replace?.('"session":{"', '"session":{"temperature":0,"') ?? data);
};
const connect = GainNode.prototype.connect;
GainNode.prototype.connect = function (destination) {
  destination.meter ??= new AnalyserNode(this.context, { fftSize: 8192 });
  window.loudness = (samples = new Float32Array(8192)) => {
    destination.meter.getFloatTimeDomainData(samples);
    return Math.max(...samples);
  };
  connect.call(this, destination.meter);
  return connect.call(this, destination);
};
"""


@pytest.fixture(scope="module")
def address():
    with serving(*ASSISTANT) as address:
        yield address


def say(page, text):
    page.evaluate("(samples) => say(samples)", (flite(text, RATE) / 32768).round(4).tolist())


def dial(page):
    page.get_by_role("tab", name="Talk").click()
    button(page, "Call").click()
    expect(page.locator("#talk-status")).to_have_text("Listening")


def test_a_question_from_the_real_microphone_is_answered_and_outlives_a_reload(address, tmp_path):
    file, hush = tmp_path / "question.wav", np.zeros(RATE, np.int16)
    soundfile.write(file, np.concatenate([hush, flite("What is the capital of France?", RATE), *[hush] * 60]), RATE)
    microphone = f"--use-file-for-fake-audio-capture={file}"
    with chromium(microphone) as browser, signed_in(browser, address, PHONE, "", "assistant") as page:
        dial(page)
        expect(page.locator("#transcript .user").first).to_contain_text("capital of France")
        expect(page.locator("#transcript .assistant").first).not_to_be_empty()
        expect(page.locator("#lag")).to_be_hidden()
        button(page, "Hang up").click()
        said = page.locator("#transcript").inner_text()
        page.reload()
        expect(page.locator("#transcript")).to_have_text(said, use_inner_text=True)


def test_speaking_over_it_silences_it_and_cuts_its_words(address):
    with chromium() as browser, signed_in(browser, address, PHONE, SPY, "assistant-interrupted") as page:
        page.get_by_role("tab", name="Talk").click()
        page.get_by_label("Role").fill("You write very long stories, of ten paragraphs.")
        dial(page)
        say(page, "Can you tell me a long story about a king?")
        expect(page.locator("#talk-status")).to_have_text("Speaking")
        page.wait_for_function("() => loudness() > 0.05")
        say(page, "Stop talking now, because I have heard this story many times before and I do not like it.")
        expect(page.locator("#transcript .assistant").first).to_contain_text("…")
        page.wait_for_timeout(500)
        assert page.evaluate("loudness()") == 0
        expect(page.locator("#transcript .user").last).to_contain_text("many times")


def test_text_stays_text_and_a_reply_that_broke_off_says_so(address):
    message = {"id": "i", "content": [{"transcript": MARKUP}]}
    failed = {"id": "r", "output": [message], "status": "failed", "status_details": {"error": {"message": MARKUP}}}
    events = [
        {"type": "session.created"},
        {"type": "response.output_audio_transcript.delta", "item_id": "i", "delta": MARKUP},
        {"type": "response.done", "response": failed},
        {"type": "error", "error": {"message": "the server is busy"}},
    ]
    with chromium() as browser, signed_in(browser, address, PHONE, SPY, "assistant-failed") as page:
        page.route_web_socket("**/v1/realtime", lambda socket: [socket.send(json.dumps(event)) for event in events])
        page.reload()
        page.get_by_role("tab", name="Talk").click()
        button(page, "Call").click()
        expect_notice(page, "The call was ended: the server is busy")
        expect(page.locator("#transcript .assistant")).to_have_text(
            f"{MARKUP}The reply broke off: {MARKUP}. Ask again."
        )


def test_with_moshi_too_the_partner_is_chosen_and_a_hung_server_is_noticed(personaplex):
    with launch(*ASSISTANT, "--moshi", personaplex, "--moshi-isq", "F32") as server, chromium() as browser:
        try:
            with signed_in(browser, address_of(server), PHONE, SPY, "assistant-or-moshi") as page:
                dial(page)
                page.wait_for_timeout(3000)
                expect(page.locator("#talk-status")).to_have_text("Listening", timeout=1)
                server.send_signal(signal.SIGSTOP)
                expect(page.locator("#talk-status")).to_have_text("Waiting for the server…")
                expect(page.locator("#talk-status")).to_have_text("The call has ended")
                server.send_signal(signal.SIGCONT)
                expect_notice(page, "The server is back")
                page.locator("#partner").select_option(index=1)
                dial(page)
                expect(page.locator("#dropped")).not_to_have_text("–")
        finally:
            server.kill()
