//! Markup, files, marks and dry runs, with the tiny Piper voice.

use base64::prelude::{BASE64_STANDARD, Engine};
use ggml_models::{Lexicon, Mark, Request, SubtitleFormat, Subtitles, Tts, TtsOptions, find_voices, load_tts};
use ggml_serve::{Server, ServerOptions, SpeechOptions};
use ggml_test_support::{device, fixture, piper};
use serde_json::{Value, json};

use crate::{Running, SPEECH, with};

fn start() -> (Running, Box<dyn Tts>) {
    let (folder, mut loading, mut options) =
        (tempfile::tempdir().unwrap(), TtsOptions::default(), SpeechOptions::default());
    let path = piper::Voice::with_speakers().write(folder.path());
    loading.load.device = Some(device());
    (options.lexicon, options.max_characters) = (Lexicon::parse("nginx\tengine").unwrap(), 100);
    let server =
        Server::new(ServerOptions::default()).unwrap().with_tts(&path, load_tts(&path, &loading).unwrap(), &options);
    (Running::new(server.unwrap()), load_tts(&path, &loading).unwrap())
}

#[test]
fn events_have_the_library_s_audio_times_and_subtitles() {
    let (server, library) = start();
    let text = "# Hi\n[S2] It is **$5**.";
    let mut request = Request::new(text);
    request.set_voices(find_voices(&*library, "amy,bob").unwrap());
    (request.seed, request.loudness) = (Some(1), Some(-30.0));
    let mut speech = library.speak(&request).unwrap();
    let samples = speech.samples().unwrap();
    let [_, _, Mark::Sentence(last)] = speech.marks() else { panic!("{:?}", speech.marks()) };

    let ask = json!({"input": text, "voice": "amy,bob", "seed": 1, "loudness": -30, "response_format": "wav"});
    let events = server.client.post(SPEECH, &with(&ask, json!({"stream_format": "sse", "subtitles": "vtt"}))).events();
    let (done, deltas) = events.split_last().unwrap();
    let audio: Vec<_> =
        deltas.iter().flat_map(|it| BASE64_STANDARD.decode(it["audio"].as_str().unwrap()).unwrap()).collect();
    assert!(audio[44..] == ggml_audio::Encoder::whole(ggml_audio::Format::Pcm, 22_050, &samples).unwrap());
    let marks: Vec<&Value> = deltas.iter().flat_map(|delta| delta["marks"].as_array().unwrap()).collect();
    assert_eq!(*marks[0], json!({"type": "chapter", "number": 1, "title": "Hi", "start": 0.0}));
    assert_eq!((&marks[2]["voice"], &marks[2]["words"][2]["word"]), (&json!("bob"), &json!("$5")));
    assert!((marks[2]["words"][2]["end"].as_f64().unwrap() - last.end.as_secs_f64()).abs() < 1e-3);
    assert_eq!(done["subtitles"], Subtitles::new(SubtitleFormat::Vtt).write(speech.marks()));

    let whole = server.client.post(SPEECH, &with(&ask, json!({"response_format": "opus", "stream": false}))).ok();
    assert!(String::from_utf8_lossy(&whole).contains("CHAPTER001NAME=Hi"));
}

#[test]
fn a_dry_run_reads_a_chapter_of_a_file_and_limits_hold() {
    let (server, _) = start();
    let texts = |ask: Value| {
        let body = server.client.post(SPEECH, &with(&ask, json!({"dry_run": true}))).json();
        body["marks"].as_array().unwrap().iter().filter_map(|mark| mark.get("text").cloned()).collect::<Value>()
    };
    let book = json!({"file": BASE64_STANDARD.encode(std::fs::read(fixture("documents/book3.epub")).unwrap())});
    assert_eq!(texts(with(&book, json!({"chapters": 3}))), json!(["Home", "They came back."]));
    assert_eq!(texts(json!({"input": "<html><p>Use nginx."})), json!(["Use engine."]));
    assert_eq!(texts(json!({"input": "..."})), json!([]));

    let hi = json!({"input": "Hi."});
    for (ask, cause) in [
        (book.clone(), "the limit is 100"),
        (with(&book, hi.clone()), "cannot go with"),
        (json!({"file": BASE64_STANDARD.encode("%PDF-1.4")}), "a PDF"),
        (json!({"file": "?"}), "base64"),
        (json!({"input": "a <break time=\"200s\"/> b <break time=\"200s\"/> c"}), "400 s of breaks"),
        (json!({"input": "a <break time=\"soon\"/>"}), "soon"),
        (with(&hi, json!({"loudness": 0})), "`loudness`"),
        (with(&hi, json!({"subtitles": "srt"})), "sse"),
        (with(&hi, json!({"chapters": 2})), "no chapter 2"),
    ] {
        server.client.post(SPEECH, &ask).fails(400, &[cause]);
    }
}
