//! Speech from the small Dia, against transformers, and the small Kokoro's voices.

use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use ggml_models::{Request, TtsOptions, find_voice, load_tts};
use ggml_serve::{Server, ServerOptions, SpeechOptions};
use ggml_test_support::dia::Case;
use ggml_test_support::kokoro::Tiny;
use ggml_test_support::{device, least_audio_db, snr_db};
use serde_json::{Value, json};

use crate::warnings::warnings_of;
use crate::{Running, SPEECH, talk, with};

fn decode(bytes: &[u8]) -> ggml_audio::Clip {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    ggml_audio::read_clip(&file, 600.0).unwrap()
}

fn dia() -> (Running, Value, Vec<f32>) {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), TtsOptions::default());
    let case = Case::write("june", folder.path());
    (options.load.device, options.dac) = (Some(device()), Some(case.dac));
    let tts = load_tts(&case.dia, &options).unwrap();
    let server = Server::new(ServerOptions::default()).unwrap().with_tts(&case.dia, tts, &SpeechOptions::default());
    let ask = json!({"model": "dia", "input": case.expected.prompt, "temperature": 0, "top_k": 45, "max_tokens": 48});
    (Running::new(server.unwrap()), ask, case.audio)
}

#[test]
fn dia_gives_the_reference_audio_to_requests_that_share_its_batch() {
    let (server, ask, reference) = dia();
    let speak = |more| server.client.post(SPEECH, &with(&ask, more)).ok();
    let (speak, formats) = (&speak, ["wav", "wave", "flac", "aiff", "pcm", "opus"]);
    let [wav, wave, flac, aiff, pcm, opus] = thread::scope(|scope| {
        formats
            .map(|format| scope.spawn(move || speak(json!({"response_format": format}))))
            .map(|thread| thread.join().unwrap())
    });
    let big_endian =
        aiff[54..].as_chunks().0.iter().map(|&pair| f32::from(i16::from_be_bytes(pair)) / 32768.0).collect();
    for samples in [decode(&wav).samples, decode(&wave).samples, decode(&flac).samples, big_endian] {
        assert!(snr_db(&samples, &reference) > least_audio_db().min(50.0));
    }
    assert_eq!((&wav[40..44], &wave[40..44]), (&[0xFF; 4][..], &(2 * reference.len() as u32).to_le_bytes()[..]));
    assert_eq!(pcm.len(), 2 * (reference.len() * 24_000).div_ceil(44_100));
    assert_eq!((&opus[..4], &opus[28..36]), (&b"OggS"[..], &b"OpusHead"[..]));

    let mp3 = server.client.post(SPEECH, &with(&ask, json!({"model": "tts-1", "voice": "alloy"})));
    assert_eq!(mp3.headers["content-type"], "audio/mpeg");
    assert!(decode(&mp3.ok()).samples.len() >= reference.len());
    assert_eq!(decode(&speak(json!({"response_format": "wav", "speed": 2}))).samples.len(), reference.len() / 2);
}

#[test]
fn input_with_no_words_gives_a_short_silence_in_every_format() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), TtsOptions::default());
    options.load.device = Some(device());
    let kokoro = load_tts(Tiny::default().write_gguf(folder.path()), &options).unwrap();
    let kokoro = Server::new(ServerOptions::default()).unwrap().with_tts("kokoro", kokoro, &SpeechOptions::default());
    let (kokoro, dia) = (Running::new(kokoro.unwrap()), dia().0);
    let speak = |server: &Running, more| {
        let got = server.client.post(SPEECH, &with(&json!({"model": "tts-1", "input": "...", "voice": "alloy"}), more));
        assert!(warnings_of(&got)[0].contains("a short silence"));
        got
    };
    let quarter_second = vec![0; 2 * 24_000 / 4];
    for (server, input) in [(&kokoro, "🎉"), (&kokoro, "\n"), (&kokoro, ""), (&dia, "[S1] 🎉 [S2] …"), (&dia, "[S1]")]
    {
        assert_eq!(speak(server, json!({"input": input, "response_format": "pcm"})).ok(), quarter_second);
    }
    assert_eq!(kokoro.client.metric("jobs_failed_total"), 0.0);
    assert_eq!(kokoro.client.metric("jobs_finished_total"), 3.0);
    for format in ["mp3", "opus", "flac", "wav", "pcm"] {
        let ask = |more| speak(&kokoro, with(&json!({"response_format": format}), more));
        let events = ask(json!({"stream_format": "sse"})).events();
        assert_eq!(events.last().unwrap()["type"], "speech.audio.done");
        let deltas = events.iter().filter_map(|event| event["audio"].as_str());
        let joined = deltas.flat_map(|audio| BASE64_STANDARD.decode(audio).unwrap()).collect();
        for bytes in [ask(json!({})).ok(), ask(json!({"stream": false})).ok(), joined] {
            if format == "pcm" {
                assert_eq!(bytes, quarter_second);
                continue;
            }
            let samples = if format == "opus" { talk::decode(&[bytes]).concat() } else { decode(&bytes).samples };
            let seconds = samples.len() as f32 / 24_000.0;
            assert!((0.24..0.4).contains(&seconds) && samples.iter().all(|sample| sample.abs() < 1e-3), "{format}");
        }
    }
    assert_eq!(speak(&kokoro, json!({"response_format": "aiff"})).ok()[54..], quarter_second);
    assert_eq!(speak(&kokoro, json!({"response_format": "wave"})).ok()[44..], quarter_second);
}

#[test]
fn dia_s_warnings_reach_the_header_although_its_audio_and_its_end_come_together() {
    let (server, ask, _) = dia();
    let got = server.client.post(SPEECH, &with(&ask, json!({"input": "Hi.", "max_tokens": 20})));
    assert!(
        matches!(&warnings_of(&got)[..], [short, cut] if short.contains("very short") && cut.contains("20 tokens"))
    );
}

#[test]
fn bad_speech_requests_are_named() {
    let (server, ask, _) = dia();
    for (more, cause) in [
        (json!({"input": 5}), "`input`"),
        (json!({"input": "é".repeat(4097)}), "4097 characters"),
        (json!({"speed": 4.1}), "`speed`"),
        (json!({"response_format": "aac"}), "aac"),
        (json!({"pitch": 2}), "`pitch`"),
        (json!({"stream_format": "sse", "response_format": "aiff"}), "`stream_format`"),
        (json!({"voice": "alloy+nova"}), "no voices to mix"),
        (json!({"max_tokens": 3}), "at least"),
    ] {
        server.client.post(SPEECH, &with(&ask, more)).fails(400, &[cause]);
    }
    server.client.post("/v1/audio/conditional-prompt", &ask).fails(400, &["Parler"]);
    server.client.post(crate::CHAT, &ask).fails(404, &["--llm"]);
}

#[test]
fn voices_come_only_from_the_table_that_was_read_at_the_start() {
    let (folder, mut options, mut speech) =
        (tempfile::tempdir().unwrap(), TtsOptions::default(), SpeechOptions::default());
    options.load.device = Some(device());
    let (model, extra) = (Tiny::default().write_gguf(folder.path()), folder.path().join("mine.voice"));
    let library = load_tts(&model, &options).unwrap();
    library.voice("bf_emma").unwrap().save(&extra).unwrap();
    speech.voices = vec![extra.clone()];
    let server =
        Server::new(ServerOptions::default()).unwrap().with_tts(&model, load_tts(&model, &options).unwrap(), &speech);
    let server = Running::new(server.unwrap());
    let names = json!(["default", "mine", "af_heart", "am_adam", "bf_emma"]);
    let listed = server.client.get("/v1/audio/voices").json();
    assert_eq!([&listed["voices"], &listed["tiny"]], [&names; 2]);
    let emma = json!({"id": "bf_emma", "accent": "British English", "sex": "female", "reads_its_language": true});
    assert_eq!(listed["details"][4], emma);
    assert_eq!([&listed["default_voice"], &listed["details"][0]["accent"]], ["af_heart", "American English"]);
    let objects = server.client.get("/open-webui/audio/voices").json();
    assert_eq!(objects["voices"][4], json!({"id": "bf_emma", "name": "bf_emma"}));
    assert_eq!(server.client.get("/v1/audio/models").json(), json!({"models": [{"id": "tiny", "name": "tiny"}]}));
    let hinted = server.client.post(SPEECH, &json!({"model": "kokoro", "input": "Hi.", "instructions": "Whisper."}));
    assert_eq!((hinted.status, hinted.headers["x-ignored-fields"].to_str().unwrap()), (200, "instructions"));

    let ask = json!({"input": "Hi.", "seed": 1, "speed": 2, "response_format": "wav", "top_k": 50});
    server.client.post(SPEECH, &with(&ask, json!({"voice": extra}))).fails(400, &["is unknown", "af_heart"]);
    server
        .client
        .post(SPEECH, &with(&ask, json!({"voice": format!("mine+{}", extra.display())})))
        .fails(400, &["is unknown"]);
    fs::remove_file(&extra).unwrap();
    for (asked, meant) in [
        (json!(null), "af_heart"),
        (json!("ash"), "am_adam"),
        (json!("onyx"), "af_heart"),
        (json!({"id": "mine"}), "bf_emma"),
        (json!("ash:3+mine"), "am_adam:3+bf_emma"),
        (json!("ash(3)+mine(1)"), "am_adam:3+bf_emma"),
    ] {
        let mut request = Request::new("Hi.");
        (request.seed, request.speed, request.voice) =
            (Some(1), Some(2.0), Some(find_voice(&*library, meant).unwrap()));
        let got = server.client.post(SPEECH, &with(&ask, json!({"voice": asked})));
        assert_eq!(got.headers["x-ignored-fields"], "top_k");
        assert!(
            snr_db(&decode(&got.ok()).samples, &library.speak(&request).unwrap().samples().unwrap()) > 50.0,
            "{meant}"
        );
    }
}
