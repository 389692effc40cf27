"""The API through OpenAI's own client, which checks each response against its schema. libsndfile decodes the audio."""

import base64
import io
import json
import math
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import numpy as np
import openai
import pytest
import soundfile
from conftest import KEY, SMOL
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
SPEECH: dict[str, Any] = dict(model="tts-1", voice="alloy", input="Good morning to you.", extra_body={"seed": 1})


def connect(url: str, key: str = KEY) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, _strict_response_validation=True)


@pytest.fixture
def client(url: str) -> openai.OpenAI:
    return connect(url)


def metric(url: str, name: str, task: str) -> float:
    text = urlopen(Request(f"{url}/metrics", headers={"Authorization": f"Bearer {KEY}"})).read().decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return next(sample.value for sample in samples if sample.name == name and sample.labels["task"] == task)


def await_metric(url: str, name: str, least: int) -> None:
    deadline = time.monotonic() + 10
    while metric(url, name, "chat") < least:
        assert time.monotonic() < deadline


def test_models_are_listed_by_hub_id_and_stem(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == [SMOL, "en_US-ljspeech-medium"]
    assert client.models.retrieve(SMOL).id == SMOL


def test_a_chat_whole_streamed_and_continued(client: openai.OpenAI) -> None:
    # Only the first sentence: whether another follows is a near tie, which the batch's rounding can decide.
    ask = dict(model=SMOL, messages=FRANCE, temperature=0, max_completion_tokens=7)
    whole = client.chat.completions.create(**ask, logprobs=True, top_logprobs=2)
    (choice,) = whole.choices
    assert "Paris" in choice.message.content and choice.finish_reason == "length"
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
    assert len(tokens) == whole.usage.completion_tokens
    assert all(0 < sum(math.exp(top.logprob) for top in token.top_logprobs) <= 1.0001 for token in tokens)

    with client.chat.completions.stream(**ask, n=2, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert [own.message.content for own in streamed.choices] == [choice.message.content] * 2
    assert streamed.usage.total_tokens == whole.usage.prompt_tokens + 2 * len(tokens)

    parts = [{"type": "text", "text": "And of Spain?"}]
    ask["messages"] = [*FRANCE, choice.message, {"role": "user", "content": parts}]
    assert "Madrid" in client.chat.completions.create(**ask).choices[0].message.content


def test_a_request_gets_the_same_reply_from_the_cache_and_in_a_batch(client: openai.OpenAI) -> None:
    shelves = " ".join(f"Shelf {shelf} holds {7 * shelf % 13} jars of plum jam." for shelf in range(25))
    messages = [{"role": "user", "content": f"Write a poem about it. {shelves}"}]
    request: dict[str, Any] = dict(model=SMOL, messages=messages, max_tokens=40, temperature=0, logprobs=True)
    first, cached, batched = (client.chat.completions.create(**request, n=n) for n in (1, 1, 2))
    assert first.usage.prompt_tokens_details.cached_tokens < 64 < cached.usage.prompt_tokens_details.cached_tokens
    assert len(first.choices[0].logprobs.content) == 40
    assert [choice.logprobs for choice in cached.choices + batched.choices] == 3 * [first.choices[0].logprobs]


def test_a_completion_stops_and_counts(client: openai.OpenAI) -> None:
    ask: dict[str, Any] = dict(model=SMOL, prompt="1, 2, 3, 4,", temperature=0, stop=[" 8"])
    whole = client.completions.create(**ask, logprobs=1)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (" 5, 6, 7,", "stop")
    assert whole.choices[0].logprobs.text_offset[0] == len(ask["prompt"])
    assert whole.usage.prompt_tokens == len(Tokenizer.from_pretrained(SMOL).encode(ask["prompt"]).ids)
    # The client's own schema forbids the null `finish_reason` that OpenAI streams.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=KEY)
    assert "".join(chunk.choices[0].text for chunk in lenient.completions.create(**ask, stream=True)) == " 5, 6, 7,"


def test_reasoning_comes_apart_from_the_answer(reasoning_url: str) -> None:
    """The model copies the pattern that it is shown."""
    pattern = [{"role": "user", "content": "<think>Let me see.</think>Yes.\n" * 5}]
    ask = dict(model=None, messages=pattern, temperature=0, stop="\n", max_tokens=20)
    create = connect(reasoning_url).chat.completions.create
    message = create(**ask).choices[0].message
    assert (message.reasoning_content, message.content) == ("Let me see.", "Yes.")
    deltas = [chunk.choices[0].delta.model_dump() for chunk in create(**ask, stream=True)]
    joined = ["".join(delta.get(key) or "" for delta in deltas) for key in ("reasoning_content", "content")]
    assert joined == ["Let me see.", "Yes."]


def test_errors_raise_the_client_s_own_exceptions(client: openai.OpenAI, url: str) -> None:
    create = client.chat.completions.create
    with pytest.raises(openai.BadRequestError) as refusal:
        create(model=SMOL, messages=FRANCE, tools=[{"type": "custom", "custom": {"name": "f"}}])
    assert refusal.value.param == "tools"
    with pytest.raises(openai.BadRequestError, match="has 2000 tokens.*holds 1024") as refusal:
        client.completions.create(model=SMOL, prompt=" the" * 2000)
    assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError):
        create(model="gpt-4o", messages=FRANCE)
    with pytest.raises(openai.AuthenticationError):
        connect(url, "wrong").models.list()
    with pytest.raises(openai.APIStatusError, match="8 MiB"):
        client.completions.create(model=SMOL, prompt="a" * (9 << 20))
    with ExitStack() as streams:
        # Four slots and two places in the queue. A request takes one, however many choices it has.
        for choices in (128, 1, 1, 1):
            endless = create(model=SMOL, messages=FRANCE, n=choices, stream=True, extra_body={"ignore_eos": True})
            streams.enter_context(endless)
        for _ in range(2):
            waiting = streams.enter_context(closing(HTTPConnection(urlsplit(url).netloc)))
            body = json.dumps({"messages": FRANCE, "ignore_eos": True})
            waiting.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {KEY}"})
        await_metric(url, "ggml_jobs_waiting", 127 + 2)
        with pytest.raises(openai.RateLimitError):
            create(model=SMOL, messages=FRANCE)
    await_metric(url, "ggml_jobs_cancelled_total", 128 + 5)


def test_every_format_decodes_to_the_same_speech(client: openai.OpenAI) -> None:
    def speak(**more: object) -> bytes:
        return client.audio.speech.create(**SPEECH, **more).content

    reference, rate = soundfile.read(io.BytesIO(speak(response_format="wave")))
    seconds, level = len(reference) / rate, np.sum(reference**2) / rate
    assert 0.8 < seconds < 3 and np.abs(reference).max() > 0.1
    for name, kind in [(openai.omit, "MP3"), ("opus", "OGG"), ("wav", "WAV"), ("aiff", "AIFF"), ("flac", "FLAC")]:
        # libsndfile cannot read a FLAC stream that states no length.
        data = speak(response_format=name) if kind != "FLAC" else whole_flac(client)
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            samples = file.read()
            assert file.format == kind and len(samples) / file.samplerate == pytest.approx(seconds, abs=0.15)
            assert np.sum(samples**2) / file.samplerate == pytest.approx(level, rel=0.2)
    pcm = speak(response_format="pcm")
    assert len(pcm) / 2 / 24_000 == pytest.approx(seconds, abs=1e-3)
    assert 0.4 < len(speak(response_format="pcm", speed=2)) / len(pcm) < 0.8
    events = [json.loads(line[6:]) for line in speak(response_format="pcm", stream_format="sse").splitlines() if line]
    assert b"".join(base64.b64decode(event["audio"]) for event in events[:-1]) == pcm
    assert events[-1]["type"] == "speech.audio.done"


def test_no_words_give_a_short_silence_and_a_warning(client: openai.OpenAI) -> None:
    for name in ("mp3", "opus", "wav"):
        response = client.audio.speech.with_raw_response.create(**SPEECH | {"input": "🎉"}, response_format=name)
        samples, rate = soundfile.read(io.BytesIO(response.content))
        assert 0.2 < len(samples) / rate < 0.4 and np.abs(samples).max() < 1e-3
        assert json.loads(response.headers["x-warnings"])[1] == 'cannot speak "🎉"'


def whole_flac(client: openai.OpenAI) -> bytes:
    ask = SPEECH | {"extra_body": {"seed": 1, "stream": False}}
    return client.audio.speech.create(**ask, response_format="flac").content


def test_speech_arrives_while_it_is_generated(client: openai.OpenAI, url: str) -> None:
    ask = SPEECH | {"input": "This is one of a hundred sentences. " * 100}
    with client.audio.speech.with_streaming_response.create(**ask) as response:
        assert next(response.iter_bytes(1000))
        assert metric(url, "ggml_jobs_running", "speech") == 1
