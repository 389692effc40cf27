//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

use std::fs;

use ggml_audio::{Encoder, Format};
use ggml_models::whisper::{TranscribeOptions, Whisper};
use ggml_models::{Device, LoadOptions, SubtitleFormat};
use ggml_serve::{Server, ServerOptions, TranscriptionOptions};
use ggml_test_support::{fixture, whisper};
use serde_json::{Value, json};

use crate::{Client, Got, Running, status_of};

const TRANSCRIBE: &str = "/v1/audio/transcriptions";
const FORM: (&str, &str) = ("Content-Type", "multipart/form-data; boundary=between");

fn serve() -> (Running, Whisper) {
    let folder = tempfile::tempdir().unwrap();
    whisper::write_folder(folder.path());
    let model = Whisper::load(&folder, &LoadOptions::default().on(Device::cpu().unwrap().with_threads(1))).unwrap();
    let mut options = TranscriptionOptions::default();
    options.max_seconds = 10;
    let server = Server::new(ServerOptions::default()).unwrap().with_stt("owner/ears", model.clone(), &options);
    (Running::new(server.unwrap()), model)
}

fn clip() -> Vec<u8> {
    fs::read(fixture("whisper/clip.wav")).unwrap()
}

fn upload(client: Client, path: &str, file: &[u8], fields: &[(&str, &str)]) -> Got {
    let part = |name: &str, bytes: &[u8]| {
        [format!("--between\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n").as_bytes(), bytes, b"\r\n"]
            .concat()
    };
    let fields = fields.iter().flat_map(|(name, value)| part(name, value.as_bytes()));
    let body: Vec<u8> = fields.chain(part("file", file)).chain(*b"--between--\r\n").collect();
    client.send_bytes("POST", path, &[FORM], &body).unwrap()
}

#[test]
fn every_format_is_the_librarys_transcript() {
    let (server, model) = serve();
    let ask = |path, fields: &[(&str, &str)]| upload(server.client, path, &clip(), fields);
    let mut options = TranscribeOptions::default();
    options.word_times = true;
    let expected = model.transcribe(&whisper::clip(), 16_000, &options).unwrap();
    assert!(!expected.text().is_empty());

    let plain = json!({"text": expected.text(), "usage": {"type": "duration", "seconds": 2}});
    for name in ["whisper-1", "owner/ears", "whisper", ""] {
        assert_eq!(ask(TRANSCRIBE, &[("model", name)]).json(), plain);
    }
    let [srt, vtt] = [SubtitleFormat::Srt, SubtitleFormat::Vtt].map(|format| expected.subtitles(format));
    for (format, text) in [("text", expected.text() + "\n"), ("srt", srt), ("vtt", vtt)] {
        assert_eq!(ask(TRANSCRIBE, &[("response_format", format)]).ok(), text.as_bytes());
    }
    let verbose = ask(TRANSCRIBE, &[("response_format", "verbose_json"), ("timestamp_granularities[]", "word")]).json();
    assert_eq!(
        (&verbose["words"], &verbose["language"]),
        (&expected.to_json()["words"], &expected.to_json()["language"])
    );

    let events = ask(TRANSCRIBE, &[("stream", "true")]).events();
    let deltas: String = events.iter().filter_map(|event| event["delta"].as_str()).collect();
    assert_eq!(events.last(), Some(&json!({"type": "transcript.text.done", "text": deltas.trim_end()})));
    assert_eq!(deltas.trim_end(), expected.text());

    (options.translate, options.prompt, options.temperature) = (true, "Mi río".into(), 0.4);
    options.language = Some("de".parse().unwrap());
    let fields =
        [("prompt", "Mi río"), ("temperature", "0.4"), ("language", "de"), ("response_format", "verbose_json")];
    let (ours, expected) =
        (ask("/v1/audio/translations", &fields).json(), model.transcribe(&whisper::clip(), 16_000, &options));
    assert_eq!((&ours["text"], &ours["language"]), (&expected.unwrap().text().into(), &Value::from("english")));

    let listed = server.client.get("/v1/models/whisper-1").json();
    assert!(listed["id"] == "owner/ears" && listed["task"] == "transcribe" && listed["max_seconds"] == 10, "{listed}");
}

#[test]
fn bad_requests_are_refused_by_name() {
    let (server, _) = serve();
    let (client, long) = (server.client, "a".repeat(20_000));
    for (field, status, cause) in [
        (("model", "other"), 404, "this server's model for --stt is owner/ears"),
        (("language", "elvish"), 400, "no language \"elvish\""),
        (("language", "yue"), 400, "does not know cantonese"),
        (("temperature", "NaN"), 400, "`temperature` must be from 0 to 1"),
        (("response_format", "diarized_json"), 400, "`response_format` must be json,"),
        (("timestamp_granularities[]", "word"), 400, "needs the response_format verbose_json"),
        (("stream", "often"), 400, "true or false"),
        (("include[]", "logprobs"), 400, "`include[]` is not supported"),
        (("prompt", &long), 400, "`prompt` is longer than 16384 bytes"),
    ] {
        upload(client, TRANSCRIBE, &clip(), &[field]).fails(status, &[cause]);
    }
    upload(client, TRANSCRIBE, &clip(), &[("stream", "true"), ("response_format", "srt")])
        .fails(400, &["`stream` needs"]);
    upload(client, TRANSCRIBE, &clip(), &[("user", "me"); 40]).fails(400, &["more than 32 fields"]);
    client.post(TRANSCRIBE, &json!({})).fails(400, &["multipart/form-data"]);
    client.send("POST", TRANSCRIBE, &[FORM], "--between\r\nContent").unwrap().fails(400, &["multipart/form-data"]);
    client.send("POST", TRANSCRIBE, &[FORM], "--between--\r\n").unwrap().fails(400, &["`file` is required"]);
    for (file, cause) in
        [(&b""[..], "it is empty"), (b"plain text", "it is not audio"), (&clip()[..9000], "it is cut off")]
    {
        upload(client, TRANSCRIBE, file, &[]).fails(400, &[&format!("`file` cannot be read: {cause}")]);
    }

    let without = Running::new(Server::new(ServerOptions::default()).unwrap());
    upload(without.client, TRANSCRIBE, &clip(), &[]).fails(404, &["without --stt"]);
}

#[test]
fn size_and_length_are_limited() {
    let (server, _) = serve();
    let silence = |samples| Encoder::whole(Format::Flac, 8000, &vec![0.0; samples]).unwrap();
    assert_eq!(upload(server.client, TRANSCRIBE, &silence(80_000), &[]).json()["text"], "");
    upload(server.client, TRANSCRIBE, &silence(80_001), &[]).fails(400, &["`file` is longer than 10 s"]);

    // More than any other route takes.
    upload(server.client, TRANSCRIBE, &vec![b'x'; 9 << 20], &[]).fails(400, &["it is not audio"]);
    let head = format!("POST {TRANSCRIBE} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n");
    assert_eq!(status_of(&mut server.client.open(&format!("{head}Content-Length: {}\r\n\r\n", (25 << 20) + 1))), 413);
}
