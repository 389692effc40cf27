//! Requests, on the tiny voice.

use std::sync::{Arc, Mutex};

use ggml_common::{Error, LoadOptions, Reporter, Result, Stage};
use ggml_piper::{Noise, Piper, VOICES, hub_id};
use ggml_speech::{Request, Tts};
use ggml_test_support::device;
use ggml_test_support::piper::Voice;
use serde_json::json;

fn voice_with(change: impl FnOnce(&mut Voice)) -> Piper {
    let (dir, mut voice) = (tempfile::tempdir().unwrap(), Voice::medium());
    change(&mut voice);
    Piper::load(&voice.write(dir.path()), &LoadOptions::default().on(device())).unwrap()
}

fn voice() -> Piper {
    voice_with(|_| {})
}

fn request(text: &str, seed: Option<u64>, temperature: f32) -> Request {
    let mut request = Request::new(text);
    (request.seed, request.temperature) = (seed, Some(temperature));
    request
}

fn say(voice: &Piper, request: &Request) -> Result<Vec<f32>> {
    voice.speak(request)?.samples()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    match result.map(|_| ()) {
        Err(error @ (Error::Request(_) | Error::NoWords { .. })) => {
            assert!(error.to_string().contains(cause), "{error}")
        }
        other => panic!("expected a refusal about {cause:?}, but got {other:?}"),
    }
}

#[test]
fn ids_are_framed_and_padded_as_piper_does() {
    let voice = voice_with(|voice| voice.config["phoneme_map"] = json!({ "c": ["b", "a"] }));
    assert_eq!(voice.phoneme_ids("a ж!"), (vec![1, 0, 15, 0, 3, 0, 4, 0, 2], vec!['ж']));
    assert_eq!(voice.phoneme_ids("c"), (vec![1, 0, 16, 0, 15, 0, 2], vec![]));
}

#[test]
fn each_sentence_is_a_chunk_with_a_pause_before_the_next() {
    let (voice, reports) = (voice(), Arc::new(Mutex::new(Vec::new())));
    let (mut both, seen) = (request("Good morning. How are you today?", None, 0.0), reports.clone());
    both.progress = Reporter::new(move |report| seen.lock().unwrap().push((report.stage, report.done, report.total)));
    let mut speech = voice.speak(&both).unwrap();
    let chunks: Vec<_> = speech.by_ref().map(Result::unwrap).collect();

    let alone = |text| say(&voice, &request(text, None, 0.0)).unwrap();
    assert_eq!(chunks, [[alone("Good morning."), vec![0.0; 4410]].concat(), alone("How are you today?")]);
    assert_eq!(*reports.lock().unwrap(), [(Stage::Generate, 1, 2), (Stage::Generate, 2, 2)]);
    let stats = speech.stats();
    assert_eq!((stats.steps, stats.plan_builds, stats.plan_growths), (2, 2, 0));
    assert!(0 < stats.codec_bytes && stats.codec_bytes < stats.compute_bytes, "{stats:?}");
}

#[test]
fn the_seed_fixes_the_noise_and_the_temperature_scales_it() {
    let voice = voice();
    let take = |seed, temperature| say(&voice, &request("Hello!", seed, temperature)).unwrap();
    assert_eq!(take(Some(1), 1.0), take(Some(1), 1.0));
    assert_ne!(take(Some(1), 1.0), take(Some(2), 1.0));
    assert_ne!(take(None, 1.0), take(None, 1.0));
    assert_eq!(take(Some(1), 0.0), take(Some(2), 0.0));

    let mut halved = voice.controls();
    (halved.noise_scale, halved.noise_w, halved.noise) = (0.667 / 2.0, 0.4, Noise::Seeded(1));
    let mut speech = voice.speak_ids(&voice.phoneme_ids("həlˈəʊ!").0, &halved).unwrap();
    assert_eq!(take(Some(1), 0.5), speech.samples().unwrap());
}

#[test]
fn the_speed_divides_the_length_scale() {
    let (voice, mut fast) =
        (voice_with(|voice| voice.config["inference"]["length_scale"] = json!(3)), request("Hello!", Some(1), 1.0));
    fast.speed = Some(2.0);
    let mut controls = voice.controls();
    (controls.length_scale, controls.noise) = (1.5, Noise::Seeded(1));
    let expected = voice.speak_ids(&voice.phoneme_ids("həlˈəʊ!").0, &controls).unwrap().samples().unwrap();
    assert_eq!(say(&voice, &fast).unwrap(), expected);
    assert!(expected.len() < say(&voice, &request("Hello!", Some(1), 1.0)).unwrap().len() * 2 / 3);
}

#[test]
fn speakers_are_voices() {
    let several = voice_with(|voice| *voice = Voice::with_speakers());
    assert_eq!(several.voice_names(), ["zoe", "bob", "amy"]);
    let (mut hello, mut controls) = (request("Hello!", Some(1), 1.0), several.controls());
    let by_default = say(&several, &hello).unwrap();
    (hello.voice, controls.speaker, controls.noise) = (Some(several.voice("amy").unwrap()), 2, Noise::Seeded(1));
    let expected = several.speak_ids(&several.phoneme_ids("həlˈəʊ!").0, &controls).unwrap().samples().unwrap();
    assert!(say(&several, &hello).unwrap() == expected && expected != by_default);

    controls.speaker = 3;
    assert_refused(several.speak_ids(&[1], &controls), "no speaker 3");
    assert_refused(several.voice("eve"), "\"eve\": try zoe, bob, amy");
    assert_refused(voice().speak(&hello), "no named voices");
    let with_map = |map| {
        voice_with(|voice| {
            *voice = Voice::with_speakers();
            voice.config["speaker_id_map"] = map;
        })
    };
    assert_refused(with_map(json!({ "amy": 0 })).speak(&hello), "from another Piper voice");
    assert_eq!(with_map(json!({})).voice_names(), ["0", "1", "2"]);
}

#[test]
fn english_names_lead_to_the_hub() {
    let cori = "rhasspy/piper-voices/en/en_GB/cori/high/en_GB-cori-high.onnx";
    assert_eq!(hub_id("en_GB-cori-high").as_deref(), Some(cori));
    assert!(VOICES.iter().all(|name| hub_id(name).is_some()));
    for other in
        ["af_heart", "de_DE-thorsten-high", "en_US-john", "en_US-john-medium.onnx", "en_US-../x-low", "en_US--low"]
    {
        assert_eq!(hub_id(other), None, "{other}");
    }
}

#[test]
fn the_accent_follows_the_espeak_voice() {
    for (name, phonemes) in [("en", "ɡˈəʊ."), ("en-gb-x-rp", "ɡˈəʊ."), ("en-US", "ɡˈoʊ.")] {
        let voice = voice_with(|voice| voice.config["espeak"]["voice"] = json!(name));
        let mut controls = voice.controls();
        controls.noise = Noise::Seeded(1);
        let expected = voice.speak_ids(&voice.phoneme_ids(phonemes).0, &controls).unwrap().samples().unwrap();
        assert_eq!(say(&voice, &request("Go.", Some(1), 1.0)).unwrap(), expected, "{name}");
    }
}

#[test]
fn the_wording_follows_the_language() {
    let (american, british) = ("December eleventh, twenty twenty four", "the twelfth of November twenty twenty four");
    for (language, words) in [
        (json!({ "code": "en_US" }), american),
        (json!({ "region": "US" }), american),
        (json!({ "code": "en_GB", "region": "GB" }), british),
        (json!({ "code": "en" }), british),
        (json!(null), british),
    ] {
        let dated = voice_with(|voice| voice.config["language"] = language.clone());
        let expected = say(&voice(), &request(words, Some(1), 1.0)).unwrap();
        assert!(say(&dated, &request("12/11/2024", Some(1), 1.0)).unwrap() == expected, "{language}");
    }
}

#[test]
fn a_voice_of_another_language_takes_only_ids() {
    let voice = voice_with(|voice| voice.config["espeak"]["voice"] = json!("de"));
    assert_refused(voice.speak(&Request::new("Guten Tag")), "\"de\", but only English");
    assert!(!voice.speak_ids(&[1, 0, 2], &voice.controls()).unwrap().samples().unwrap().is_empty());
    let voice = voice_with(|voice| voice.config["phoneme_type"] = json!("text"));
    assert_refused(voice.speak(&Request::new("Hello")), "\"text\" symbols");
}

#[test]
fn whatever_is_left_out_gets_a_warning() {
    let text = "The quick brown fox, they thought, jumps over five lazy dogs; which measure is your choice?";
    assert!(voice().speak(&Request::new(text)).unwrap().warnings().is_empty());
    let voice = voice_with(|voice| _ = voice.config["phoneme_id_map"].as_object_mut().unwrap().remove("h"));
    let speech = voice.speak(&Request::new("Hello 🎉. Hello.")).unwrap();
    assert_eq!(speech.warnings(), ["cannot speak \"🎉\"", "this voice lacks the phoneme 'h', so it is left out"]);
}

#[test]
fn bad_requests_are_refused() {
    let voice = voice();
    assert_refused(voice.speak(&Request::new(" ")), "empty");
    assert_refused(voice.speak(&Request::new("...")), "nothing that this voice can say");
    assert_refused(voice.speak(&Request::new("🎉")), "🎉");
    let mut with_top_k = Request::new("Hello");
    with_top_k.top_k = Some(5);
    assert_refused(voice.speak(&with_top_k), "top-k");
    assert_refused(say(&voice, &request("Hello", Some(1), 1e4)), "the temperature");

    let mut controls = voice.controls();
    assert_refused(voice.speak_ids(&[], &controls), "0 phoneme ids");
    assert_refused(voice.speak_ids(&[0; Piper::MAX_IDS + 1], &controls), "2049 phoneme ids");
    assert_refused(voice.speak_ids(&[1, 96], &controls), "no phoneme id 96");
    controls.noise = Noise::Given(vec![]);
    assert_refused(voice.speak_ids(&[1], &controls), "given noise");
    controls.length_scale = f32::NAN;
    assert_refused(voice.speak_ids(&[1], &controls), "length_scale");
}

#[test]
fn damaged_weights_give_an_error_instead_of_endless_or_broken_audio() {
    for (name, value) in [
        ("dp.flows.0.m", -100.0),
        ("dp.flows.0.m", f32::NAN),
        ("enc_p.emb.weight", f32::NAN),
        ("dec.conv_post.weight", f32::NAN),
    ] {
        let voice =
            voice_with(|voice| voice.tensors.get_mut(name).unwrap().1.as_chunks_mut().0.fill(value.to_le_bytes()));
        assert_refused(say(&voice, &Request::new("Hello")), "damaged");
    }
}

#[test]
fn the_vocoder_takes_the_same_memory_at_any_length() {
    let voice = voice();
    let codec_bytes = |length_scale| {
        let mut controls = voice.controls();
        controls.length_scale = length_scale;
        let mut speech = voice.speak_ids(&[1, 0, 20, 0, 2], &controls).unwrap();
        speech.samples().unwrap();
        speech.stats().codec_bytes
    };
    assert_eq!(codec_bytes(1.0), codec_bytes(2000.0));
}
