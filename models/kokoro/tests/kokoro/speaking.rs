//! Requests.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ggml_common::{Reporter, Result};
use ggml_kokoro::Kokoro;
use ggml_speech::{Mark, Request, Tts};
use ggml_test_support::device;

use crate::{KOKORO, assert_fails, changed, say};

const FRAME: usize = 600;

/// Every phoneme and pad lasts `frames` of at most 50, before the speed.
fn steady(frames: f32) -> Kokoro {
    let kokoro = changed(|tiny| {
        tiny.change("duration_predictor.duration_proj", |_, _| 0.0);
        tiny.change("duration_predictor.duration_proj_bias", |_, _| (frames / (50.0 - frames)).ln());
    });
    kokoro.unwrap()
}

/// The frames in each chunk.
fn lengths(kokoro: &Kokoro, phonemes: &str, speed: f32) -> Vec<usize> {
    let mut request = Request::new(phonemes);
    request.speed = Some(speed);
    kokoro.speak_phonemes(&request).unwrap().map(|chunk| chunk.unwrap().len() / FRAME).collect()
}

#[test]
fn each_sentence_is_a_chunk_that_is_computed_when_it_is_pulled() {
    let (mut both, reports) = (Request::new("Good morning. Hi!"), Arc::new(Mutex::new(Vec::new())));
    let seen = reports.clone();
    both.progress = Reporter::new(move |report| seen.lock().unwrap().push((report.done, report.total)));
    let mut speech = KOKORO.speak(&both).unwrap();
    let first = speech.next().unwrap().unwrap();
    assert_eq!(*reports.lock().unwrap(), [(1, 2)]);
    let rest = speech.collect::<Result<Vec<_>>>().unwrap();

    let alone = |text| say(&KOKORO, &Request::new(text)).unwrap();
    assert!(first == alone("Good morning.") && rest == [alone("Hi!")]);
    assert!([first, rest.concat()].concat() == say(&KOKORO, &both).unwrap());
}

#[test]
fn the_speed_divides_each_duration_down_to_one_frame() {
    let kokoro = steady(1.9);
    // Two phonemes and two pads.
    assert_eq!([0.25, 0.5, 1.0, 4.0].map(|speed| lengths(&kokoro, "hI", speed)), [[4 * 8], [4 * 4], [4 * 2], [4]]);
}

#[test]
fn more_phonemes_than_a_pass_takes_are_cut_and_all_spoken() {
    assert_eq!(lengths(&steady(1.0), &"a".repeat(513), 1.0), [510 + 2, 3 + 2]);
    assert_eq!(device().fallbacks(), [""; 0]);
}

#[test]
fn a_sentence_that_would_last_too_long_is_cut_at_its_clause() {
    // Uncut, this has 1,020 frames.
    assert_eq!(lengths(&steady(15.0), "ab cde, fs hijk", 0.25), [(7 + 2) * 60, (7 + 2) * 60]);
}

#[test]
fn ten_times_the_text_takes_the_same_memory() {
    let [once, often] = [1, 10].map(|times| {
        let mut speech = KOKORO.speak(&Request::new("Hi. Go on. ".repeat(times))).unwrap();
        (speech.samples().unwrap().len(), speech.stats())
    });
    assert_eq!((often.0, often.1.steps, often.1.compute_bytes), (10 * once.0, 20, once.1.compute_bytes));
    assert!(0 < once.1.codec_bytes && once.1.codec_bytes < once.1.compute_bytes);
}

#[test]
fn there_is_noise_only_with_a_temperature_and_the_seed_fixes_it() {
    let take = |seed, temperature| {
        let mut request = Request::new("Hi");
        (request.seed, request.temperature) = (Some(seed), temperature);
        say(&KOKORO, &request).unwrap()
    };
    assert!(take(1, None) == take(2, None) && take(1, None) == take(3, Some(0.0)));
    assert!(take(1, Some(1.0)) == take(1, Some(1.0)) && take(1, Some(1.0)) != take(2, Some(1.0)));
}

#[test]
fn whatever_is_left_out_gets_a_warning() {
    let text = "The quick brown fox, they thought, jumps over five lazy dogs; which measure is your choice: a button?";
    for name in ["af_heart", "bf_emma"] {
        assert!(KOKORO.speak(&crate::request(text, &KOKORO.voice(name).unwrap())).unwrap().warnings().is_empty());
    }
    assert_eq!(KOKORO.speak(&Request::new("Hello 🎉")).unwrap().warnings(), ["cannot speak \"🎉\""]);
    let speech = KOKORO.speak_phonemes(&Request::new("aж")).unwrap();
    assert_eq!(speech.warnings(), ["Kokoro lacks the phoneme 'ж', so it is left out"]);
}

#[test]
fn bad_requests_are_refused() {
    assert_fails(KOKORO.speak(&Request::new(" ")), &["empty"]);
    assert_fails(KOKORO.speak(&Request::new("🎉")), &["nothing that Kokoro can say", "🎉"]);
    assert_fails(KOKORO.speak_phonemes(&Request::new("ж, ж")), &["nothing that Kokoro can say", "ж"]);
    let mut request = Request::new("Hello");
    request.speed = Some(0.0);
    assert_fails(KOKORO.speak(&request), &["speed"]);
    (request.speed, request.top_k) = (None, Some(5));
    assert_fails(KOKORO.speak(&request), &["top-k"]);
}

#[test]
fn loud_weights_are_clipped_and_damaged_ones_give_an_error() {
    let with = |name, value| say(&changed(|tiny| tiny.change(name, |_, _| value)).unwrap(), &Request::new("Hi"));
    let loud = with("decoder.generator.conv_post_bias", 5.0).unwrap();
    assert_eq!(loud.iter().map(|sample| sample.abs()).reduce(f32::max), Some(1.0));
    for name in
        ["duration_predictor.duration_proj_bias", "duration_predictor.f0_proj_bias", "decoder.generator.conv_post_bias"]
    {
        assert_fails(with(name, f32::NAN), &["damaged"]);
    }
}

#[test]
fn words_are_timed_by_their_frames_across_passes() {
    // Each symbol and pad has 60 frames, or 1.5 s. The sentence is cut at its comma, and a word is heard 75 ms early.
    let mut request = Request::new("[[ ab ]] [[ cde ]], [[ fs ]] [[ hijk ]]");
    request.speed = Some(0.25);
    let mut speech = steady(15.0).speak(&request).unwrap();
    assert_eq!(speech.samples().unwrap().len(), 18 * 60 * FRAME);
    let [Mark::Sentence(sentence)] = speech.marks() else { panic!("{:?}", speech.marks()) };
    let slot = |time: Duration| (time.as_secs_f64() + 0.075) / 1.5;
    let slots: Vec<_> = sentence.words.iter().flat_map(|word| [slot(word.start), slot(word.end)]).collect();
    let expected = [1.0, 3.0, 4.0, 7.0, 10.0, 12.0, 13.0, 17.0];
    assert!(
        slots.len() == 8 && slots.iter().zip(expected).all(|(slot, expected)| (slot - expected).abs() < 1e-6),
        "{slots:?}"
    );
}

#[test]
fn each_speaker_has_the_voice_and_the_accent_that_was_named() {
    let voices = ["af_heart", "bf_emma"].map(|name| KOKORO.voice(name).unwrap());
    let mut dialogue = Request::new("[S2] Water. [S1] Water.");
    dialogue.set_voices(voices.clone());
    let alone = |voice| say(&KOKORO, &crate::request("Water.", voice)).unwrap();
    assert!(say(&KOKORO, &dialogue).unwrap() == [alone(&voices[1]), vec![0.0; 3600], alone(&voices[0])].concat());
    assert_fails(KOKORO.speak_phonemes(&dialogue), &["several voices"]);

    let spanish = crate::request("Hola.", &voices[0].clone().with_name("ef_dora"));
    assert!(KOKORO.speak(&spanish).unwrap().warnings()[0].contains("ef_dora is a voice for Spanish"));
}
