//! Scripts: pauses, voices, times and dry runs, on the tiny voice.

use std::time::Duration;

use ggml_common::LoadOptions;
use ggml_piper::Piper;
use ggml_rs::Cancel;
use ggml_speech::{Mark, Request, Sentence, Tts};
use ggml_test_support::device;
use ggml_test_support::piper::Voice;
use serde_json::json;

const RATE: f64 = 22_050.0;

fn load(voice: &Voice) -> ggml_common::Result<Piper> {
    Piper::load(&voice.write(tempfile::tempdir().unwrap().path()), &LoadOptions::default().on(device()))
}

fn request(text: &str) -> Request {
    let mut request = Request::new(text);
    request.temperature = Some(0.0);
    request
}

fn say(voice: &Piper, request: &Request) -> (Vec<f32>, Vec<Sentence>) {
    let mut speech = voice.speak(request).unwrap();
    let samples = speech.samples().unwrap();
    let sentence = |mark: &Mark| if let Mark::Sentence(sentence) = mark { Some(sentence.clone()) } else { None };
    (samples, speech.marks().iter().filter_map(sentence).collect())
}

fn silence(seconds: f64) -> Vec<f32> {
    vec![0.0; (seconds * RATE + 1e-6) as usize]
}

#[test]
fn pauses_follow_the_structure_and_a_dry_run_tells_them() {
    let voice = load(&Voice::medium()).unwrap();
    let mut script =
        request("<break time=\"1s\"/>\n# Hi\nOne. Two.\n\nThree <break time=\"4s\"/> ... <break time=\"1s\"/> four.");
    let alone = |text| say(&voice, &request(text)).0;
    let parts = [("Hi", 1.1), ("One.", 0.2), ("Two.", 0.7), ("Three", 5.0), ("four.", 0.0)];
    let expected = [silence(1.0), parts.map(|(text, pause)| [alone(text), silence(pause)].concat()).concat()].concat();
    assert!(say(&voice, &script).0 == expected);
    assert!(voice.speak(&script).unwrap().with_vad().samples().unwrap().len() > expected.len() - alone("four.").len());

    script.is_dry_run = true;
    let (samples, sentences) = say(&voice, &script);
    assert!(samples.is_empty());
    assert_eq!(sentences.iter().map(|it| (&*it.text, it.pause.as_millis() as f64 / 1000.0)).collect::<Vec<_>>(), parts);
}

#[test]
fn a_word_lasts_as_long_as_the_frames_of_its_ids() {
    let voice = load(&Voice::medium()).unwrap();
    let (samples, sentences) = say(&voice, &request("Go. [We](/wˈiː/), [[ ɡˈəʊ ]]!"));
    let mut controls = voice.controls();
    (controls.noise_scale, controls.noise_w) = (0.0, 0.0);
    let frames = voice.durations(&voice.phoneme_ids("wˈiː, ɡˈəʊ!").0, &controls).unwrap();
    // Counted back from the end. The start has two ids, and so has each symbol.
    let time = |symbol: usize| {
        let after: f32 = frames[2 + 2 * symbol..].iter().map(|frames| frames.ceil()).sum();
        samples.len() - after as usize * voice.frame_samples()
    };
    let sample = |time: Duration| (time.as_secs_f64() * RATE).round() as usize;
    let words: Vec<_> =
        sentences[1].words.iter().map(|it| (sentences[1].word(it), sample(it.start), sample(it.end))).collect();
    assert_eq!(words, [("We", time(0), time(4)), ("ɡˈəʊ", time(6), time(10))]);
    assert_eq!([sentences[1].start, sentences[1].end].map(sample), [time(0), time(10)]);
}

#[test]
fn tags_switch_between_speakers_and_between_models() {
    let (several, mut slow) = (load(&Voice::with_speakers()).unwrap(), Voice::high());
    slow.config["audio"]["sample_rate"] = json!(11_025);
    let slow = load(&slow).unwrap();
    let voices = [several.voice("amy").unwrap(), several.voice("bob").unwrap(), slow.as_voice().unwrap()];
    let alone = |text, voice: usize| {
        let mut request = request(text);
        request.voice = Some(voices[voice].clone());
        say(&several, &request).0
    };
    let mut dialogue = request("Hi. [S2] No. [S3] Yes.");
    dialogue.set_voices(voices.clone());
    let (samples, sentences) = say(&several, &dialogue);
    assert!(samples == [alone("Hi.", 0), silence(0.35), alone("No.", 1), silence(0.35), alone("Yes.", 2)].concat());
    assert_eq!(sentences.iter().map(|it| &*it.voice).collect::<Vec<_>>(), ["amy", "bob", "tiny"]);
    assert_eq!(alone("Yes.", 2).len(), 2 * say(&slow, &request("Yes.")).0.len());
    assert!(several.speak(&request("[S2] Hi.")).unwrap().warnings()[0].contains("[S2], so zoe speaks"));
    assert!(voices[2].save("unused.voice").is_err());
}

#[test]
fn the_json_s_clusters_and_default_speaker_are_honoured() {
    let mut files = Voice::with_speakers();
    files.config["vowel_clusters"] = json!([["a", "ɪ"], ["a", "ɪ", "ə"]]);
    (files.config["phoneme_id_map"]["aɪ"], files.config["phoneme_id_map"]["aɪə"]) = (json!([90]), json!([91]));
    files.config["default_speaker_id"] = json!(1);
    let voice = load(&files).unwrap();
    assert_eq!(voice.phoneme_ids("aɪaɪəa").0, [1, 0, 90, 0, 91, 0, 15, 0, 2]);
    let mut as_bob = request("Hi.");
    as_bob.voice = Some(voice.voice("bob").unwrap());
    assert!(say(&voice, &request("Hi.")) == say(&voice, &as_bob));
    files.config["default_speaker_id"] = json!(3);
    assert!(load(&files).unwrap_err().to_string().contains("default_speaker_id is 3"));
}

#[test]
fn a_long_text_is_read_only_a_little_ahead_and_its_warnings_are_bounded() {
    let voice = load(&Voice::medium()).unwrap();
    let signs: String = ('\u{4e00}'..).take(200).map(|sign| format!("On {sign} it goes. ")).collect();
    let mut long = request(&("It goes on. ".repeat(500) + &signs));
    long.is_dry_run = true;
    let mut speech = voice.speak(&long).unwrap();
    assert!(speech.next().is_some() && speech.warnings().len() < 20);
    assert_eq!((speech.by_ref().count(), speech.warnings().len()), (699, 101));

    let cancel = Cancel::default();
    cancel.request();
    assert!(cancel.watch(|| voice.speak(&long)).is_err());
}
