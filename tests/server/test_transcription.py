"""Transcription with the published whisper-tiny, through OpenAI's client. The server's own voice does the speaking."""

import io
import re
from collections.abc import Iterator

import numpy as np
import openai
import pytest
import soundfile
from conftest import KEY, serving
from openai.types.audio import Transcription, TranscriptionVerbose, TranslationVerbose

SAID = "Please remember to water the plants while we are away."


@pytest.fixture(scope="module")
def client() -> Iterator[openai.OpenAI]:
    flags = ["--stt", "openai/whisper-tiny", "--stt-isq", "Q8_0", "--stt-max-seconds", 60]
    with serving(*flags, "--tts", "en_US-ljspeech-medium") as address:
        yield openai.OpenAI(base_url=f"{address}/v1", api_key=KEY, max_retries=0)


def spoken(client: openai.OpenAI, kind: str) -> tuple[str, bytes]:
    speech = client.audio.speech.create(
        model="tts-1", voice="alloy", input=SAID, response_format=kind, extra_body={"seed": 1}
    )
    return f"speech.{kind}", speech.content


def wav(samples: np.ndarray, rate: int = 16_000) -> tuple[str, bytes]:
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="WAV")
    return "sound.wav", file.getvalue()


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


@pytest.mark.parametrize("kind", ["mp3", "opus"])
def test_speech_comes_back_as_its_text(client: openai.OpenAI, kind: str) -> None:
    heard = client.audio.transcriptions.create(model="whisper-1", file=spoken(client, kind))
    assert words(Transcription.model_validate(heard.to_dict()).text) == words(SAID)


def test_times_subtitles_and_events(client: openai.OpenAI) -> None:
    samples, rate = np.frombuffer(spoken(client, "pcm")[1], "<i2") / 32768, 24_000
    file, ending = wav(np.concatenate([np.zeros(40 * rate), samples]), rate), 40 + len(samples) / rate
    create = client.audio.transcriptions.create
    heard = create(model="whisper-1", file=file, response_format="verbose_json", timestamp_granularities=["word"])
    heard = TranscriptionVerbose.model_validate(heard.to_dict())
    assert heard.language == "english" and heard.duration == pytest.approx(ending, abs=0.01)
    assert [word.word.lower() for word in heard.words] == words(SAID)
    times = [time for word in heard.words for time in (word.start, word.end)]
    assert (
        times == sorted(times)
        and times[0] == pytest.approx(40, abs=0.4)
        and times[-1] == pytest.approx(ending, abs=0.5)
    )

    assert re.match(r"1\n00:00:(39|40),\d{3} --> ", create(model="whisper-1", file=file, response_format="srt"))
    events = list(create(model="whisper-1", file=file, language="en", stream=True))
    assert "".join(event.delta for event in events[:-1]) == events[-1].text == heard.text


def test_translation_has_its_own_shape(client: openai.OpenAI) -> None:
    heard = client.audio.translations.create(
        model="whisper-1", file=spoken(client, "wav"), response_format="verbose_json"
    )
    assert words(TranslationVerbose.model_validate(heard.to_dict()).text) == words(SAID)


def test_noise_gives_no_text_and_bad_files_are_refused(client: openai.OpenAI) -> None:
    noise = np.random.default_rng(1).normal(0, 0.1, 20 * 16_000)
    assert client.audio.transcriptions.create(model="whisper-1", file=wav(noise)).text == ""
    for file, cause in [(("notes.wav", b"plain text"), "not audio"), (wav(np.zeros(61 * 16_000)), "longer than 60 s")]:
        with pytest.raises(openai.BadRequestError, match=cause):
            client.audio.transcriptions.create(model="whisper-1", file=file)
