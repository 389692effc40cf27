"""Conversations through OpenAI's client and its agents library, with whisper-tiny, SmolLM2 and the default voice.

Flite speaks for the user. Every event is validated against the client's own types.
"""

import asyncio
import base64
import io
import json
import re
from contextlib import contextmanager

import numpy as np
import openai
import pytest
import soundfile
from agents import function_tool
from agents.realtime import RealtimeAgent, RealtimeRunner
from conftest import ASSISTANT, KEY, SMOL, serving
from flite_speech import flite
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

RATE = 24_000
EVENTS = TypeAdapter(RealtimeServerEvent)
TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
FRANCE = "What is the capital of France?"
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "description": "Looks up the weather.", "parameters": CITY}


@pytest.fixture(scope="module")
def address():
    with serving(*ASSISTANT) as address:
        yield address


def client_of(address):
    return openai.OpenAI(base_url=f"{address}/v1", api_key=KEY, max_retries=0)


def words(text):
    return re.findall(r"\w+", text.lower())


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.int16)


class Call:
    def __init__(self, connection):
        self.connection, self.events = connection, []

    def send(self, *parts):
        """In events of a tenth of a second, as fast as they go."""
        samples = np.concatenate(parts)
        for start in range(0, len(samples), RATE // 10):
            self.send_bytes(samples[start : start + RATE // 10].tobytes())

    def send_bytes(self, audio):
        self.connection.input_audio_buffer.append(audio=base64.b64encode(audio).decode())

    def write(self, text):
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
        self.connection.conversation.item.create(item=item)

    def until(self, kind):
        while True:
            event = EVENTS.validate_json(self.connection.recv_bytes())
            self.events.append(event)
            if event.type == kind:
                return event
            assert event.type != "error", event

    def all(self, kind):
        return [event for event in self.events if event.type == kind]

    def audio(self):
        return b"".join(base64.b64decode(event.delta) for event in self.all("response.output_audio.delta"))

    def transcript_of(self, item_id):
        self.connection.conversation.item.retrieve(item_id=item_id)
        return self.until("conversation.item.retrieved").item.content[0].transcript


@contextmanager
def calling(address, **session):
    with client_of(address).realtime.connect(model="gpt-realtime") as connection:
        call = Call(connection)
        connection.session.update(session={"type": "realtime", "temperature": 0, **session})
        call.until("session.updated")
        yield call


def transcribe(address, audio, rate=RATE, subtype="PCM_16"):
    """libsndfile decodes the audio, and the server's other route writes it down."""
    samples, _ = soundfile.read(io.BytesIO(audio), samplerate=rate, channels=1, format="RAW", subtype=subtype)
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="WAV")
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    return client_of(address).audio.transcriptions.create(model="whisper-1", file=("a.wav", file.getvalue()), **options)


def test_a_spoken_question_gets_a_spoken_answer_and_the_next_turn_finds_its_cache(address):
    question = flite(FRANCE)
    with calling(address) as call:
        call.send(silence(3), question, silence(2))
        first = call.until("response.done").response
        assert words(call.all(TRANSCRIBED)[0].transcript) == words(FRANCE)
        assert call.all("input_audio_buffer.speech_started")[0].audio_start_ms == pytest.approx(2700, abs=100)
        waited = call.all("input_audio_buffer.speech_stopped")[0].audio_end_ms - 3000 - 1000 * len(question) / RATE
        assert 150 < waited < 1300

        said = first.output[0].content[0].transcript
        assert first.status == "completed" and "Paris" in said
        assert "".join(event.delta for event in call.all("response.output_audio_transcript.delta")) == said
        assert "paris" in words(transcribe(address, call.audio()).text)

        call.send(silence(len(call.audio()) / 2 / RATE), flite("And what is the capital of Germany?"), silence(2))
        second = call.until("response.done").response
        assert "Berlin" in second.output[0].content[0].transcript
        assert second.usage.input_token_details.cached_tokens >= first.usage.total_tokens - 1
        assert not call.all("conversation.item.truncated")


def test_a_pause_after_unfinished_words_does_not_end_the_turn_and_noise_starts_none(address):
    hiss = np.random.default_rng(1).normal(0, 100, 12 * RATE).astype(np.int16)
    speech = np.concatenate([silence(4), flite("I have a dog, and"), silence(0.9)])
    with calling(address, output_modalities=["text"]) as call:
        call.send(speech + hiss[: len(speech)])
        # The words so far are known before more audio comes, as they would be in real time.
        call.until("input_audio_buffer.speech_started")
        transcribe(address, speech.tobytes())
        rest = np.concatenate([flite("he needs a good name."), silence(2)])
        call.send(rest + hiss[-len(rest) :])
        call.until("response.done")
        [heard] = call.all(TRANSCRIBED)
        assert {"dog", "name"} <= set(words(heard.transcript))


def test_speaking_over_the_answer_stops_it_and_keeps_what_was_heard(address):
    with calling(address, instructions="You write long stories.") as call:
        call.write("Tell me a very long story about a king, in ten paragraphs.")
        call.connection.response.create()
        while len(call.audio()) < 2 * 4 * RATE:
            item_id = call.until("response.output_audio.delta").item_id
        call.send(silence(2), flite(FRANCE))
        stopped = call.until("response.done").response
        assert (stopped.status, stopped.status_details.reason) == ("cancelled", "turn_detected")
        cut, audio, sent = call.until("conversation.item.truncated"), call.audio(), stopped.output[0].content[0]
        assert cut.item_id == item_id and 2000 < cut.audio_end_ms < len(audio) / 2 / RATE * 1000

        # The words that are kept are those that have ended by Whisper's timing, which is good to about 0.3 s.
        ends = 1000 * np.array([word.end for word in transcribe(address, audio).words])
        for milliseconds in (cut.audio_end_ms, 1500, 3500):
            if milliseconds != cut.audio_end_ms:
                call.connection.conversation.item.truncate(item_id=item_id, content_index=0, audio_end_ms=milliseconds)
            kept = call.transcript_of(item_id)
            assert sent.transcript.startswith(kept)
            assert sum(ends < milliseconds - 300) <= len(kept.split()) <= sum(ends < milliseconds + 300), (kept, ends)

        call.connection.session.update(session={"type": "realtime", "max_output_tokens": 20})
        call.send(silence(2))
        answer = call.until("response.done").response
        history = [
            {"role": "system", "content": "You write long stories."},
            {"role": "user", "content": "Tell me a very long story about a king, in ten paragraphs."},
            {"role": "assistant", "content": kept},
            {"role": "user", "content": call.all(TRANSCRIBED)[-1].transcript},
        ]
        same = client_of(address).chat.completions.create(model=SMOL, messages=history, temperature=0, max_tokens=20)
        assert answer.usage.input_tokens == same.usage.prompt_tokens
        assert answer.output[0].content[0].transcript == same.choices[0].message.content


def test_a_tool_is_called_and_its_result_is_spoken(address):
    with calling(address, tools=[WEATHER], tool_choice="required", parallel_tool_calls=False) as call:
        call.send(flite("What is the weather in Paris?"), silence(2))
        [asked] = call.until("response.done").response.output
        assert asked.name == "weather" and json.loads(asked.arguments)["city"] in ("Paris", "Rome")
        assert call.all("response.function_call_arguments.done")[0].arguments == asked.arguments and not call.audio()
        result = {"type": "function_call_output", "call_id": asked.call_id, "output": "It is snowing."}
        call.connection.conversation.item.create(item=result)
        call.connection.response.create(response={"tool_choice": "none", "max_output_tokens": 40})
        assert "snow" in call.until("response.done").response.output[0].content[0].transcript and call.audio()


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_push_to_talk_on_a_telephone_line(address, kind, subtype):
    line = io.BytesIO()
    soundfile.write(line, flite(FRANCE, 8000), 8000, format="RAW", subtype=subtype)
    heard_as = {"format": {"type": kind}, "turn_detection": None, "transcription": {"language": "en"}}
    with calling(address, audio={"input": heard_as, "output": {"format": {"type": kind}, "voice": "marin"}}) as call:
        call.send_bytes(line.getvalue())
        call.connection.input_audio_buffer.commit()
        call.connection.response.create()
        assert "Paris" in call.until("response.done").response.output[0].content[0].transcript
        assert "capital" in words(transcribe(address, call.audio(), 8000, subtype).text)


def test_with_whisper_alone_a_long_recording_is_transcribed_turn_by_turn():
    said = ["Please close the kitchen window.", "The train leaves in the morning."] * 15
    with serving("--stt", "openai/whisper-tiny", "--stt-isq", "Q8_0") as address:
        with client_of(address).realtime.connect(extra_query={"intent": "transcription"}) as connection:
            call = Call(connection)
            assert call.until("session.created").session.type == "transcription"
            call.send_bytes(np.concatenate([part for text in said for part in (flite(text), silence(2))]).tobytes())
            heard = [words(call.until(TRANSCRIBED).transcript) for _ in said]
        assert all(words(text)[-1] in own for text, own in zip(said, heard, strict=True)), heard
        assert not call.all("response.created")


def test_the_agents_library_runs_a_tool(address):
    cities = []

    @function_tool
    def weather(city: str) -> str:
        """Looks up the weather."""
        cities.append(city)
        return "It is snowing."

    async def converse():
        settings = {"tool_choice": "required", "parallel_tool_calls": False, "max_output_tokens": 60}
        config = {"url": f"{address.replace('http', 'ws')}/v1/realtime?model=gpt-realtime", "api_key": KEY}
        runner = RealtimeRunner(RealtimeAgent(name="Ada", tools=[weather]), config={"model_settings": settings})
        async with await runner.run(model_config=config) as session:
            await session.send_audio(np.concatenate([flite("What is the weather in Paris?"), silence(2)]).tobytes())
            async for event in session:
                assert event.type != "error", event
                if event.type == "tool_end":
                    return event.output

    assert asyncio.run(asyncio.wait_for(converse(), 120)) == "It is snowing." and len(cities) == 1
