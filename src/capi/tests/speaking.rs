//! Speech, against the Rust API.

use super::*;
use crate::{Request, load_tts};

fn describe(tts: &Owned<gm_tts>) -> (String, u32, u32) {
    let mut info: gm_tts_info = blank();
    ok(unsafe { gm_tts_describe(tts.0, &mut info) });
    (string(info.name), info.sample_rate, info.draws_tokens)
}

#[test]
fn chunks_and_the_rest_are_those_of_the_rust_api() {
    let (voice, text) = (Model::piper(), c"One. Two more. And three \u{2603}.");
    let mut request = Request::new(text.to_str().unwrap());
    (request.seed, request.temperature) = (Some(u64::MAX), Some(0.5));
    let mut reference = load_tts(voice.name(), &rust_options()).unwrap().speak(&request).unwrap();
    let chunks: Vec<_> = reference.by_ref().map(Result::unwrap).collect();
    assert_eq!((chunks.len(), reference.warnings().len()), (3, 1));

    let tts = voice.tts();
    assert_eq!(describe(&tts), ("Piper".into(), 22050, 0));
    let options = gm_speech_options { seed: uint(u64::MAX), temperature: float(0.5), ..blank() };
    std::thread::scope(|scope| {
        for pulled in 0..3 {
            let (tts, chunks) = (&tts, &chunks);
            scope.spawn(move || {
                let options = gm_speech_options { seed: uint(u64::MAX), temperature: float(0.5), ..blank() };
                let speech = new_speech(tts, text, &options);
                for chunk in &chunks[..pulled] {
                    assert_eq!(pull(gm_speech_next, &speech).as_ref(), Ok(chunk));
                }
                assert_eq!(pull(gm_speech_rest, &speech), Ok(chunks[pulled..].concat()));
                assert_eq!([pull(gm_speech_rest, &speech), pull(gm_speech_next, &speech)], [Err(GM_END), Err(GM_END)]);
            });
        }
    });

    let (speech, mut warning) = (new_speech(&tts, text, &options), null());
    drop(tts);
    ok(unsafe { gm_speech_warning(speech.0, 0, &mut warning) });
    assert_eq!(std::iter::from_fn(|| pull(gm_speech_next, &speech).ok()).collect::<Vec<_>>(), chunks);
    assert_eq!(unsafe { gm_speech_warning(speech.0, 1, &mut null()) }, GM_END);
    assert_eq!(string(warning), reference.warnings()[0]);
}

#[test]
fn token_options_reach_dia() {
    let (dia, text) = (Model::dia(), c"[S1] Hello.");
    let options = TtsOptions { dac: Some(dia.folder.path().join("dac")), ..rust_options() };
    let mut request = Request::new(text.to_str().unwrap());
    (request.seed, request.temperature, request.top_k, request.top_p) = (Some(3), Some(0.9), Some(4), Some(0.6));
    (request.repetition_penalty, request.cfg_scale, request.max_tokens) = (Some(5.0), Some(2.0), Some(30));
    let expected = load_tts(dia.name(), &options).unwrap().speak(&request).unwrap().samples().unwrap();

    let options = gm_speech_options {
        seed: uint(3),
        temperature: float(0.9),
        top_k: uint(4),
        top_p: float(0.6),
        repetition_penalty: float(5.0),
        cfg_scale: float(2.0),
        max_tokens: uint(30),
        ..blank()
    };
    let tts = dia.tts();
    assert_eq!(describe(&tts), ("Dia".into(), 44100, 1));
    assert!(pull(gm_speech_rest, &new_speech(&tts, text, &options)) == Ok(expected));
}

#[test]
fn bad_requests_are_refused() {
    let tts = Model::piper().tts();
    let speak = |text: &CStr, options| unsafe { gm_speech_new(tts.0, text.as_ptr(), &options, &mut null_mut()) };
    fails(speak(c" ", blank()), GM_ERROR_REQUEST, "empty");
    for (options, words) in [
        (gm_speech_options { temperature: float(f32::NAN), ..blank() }, "`temperature` must be"),
        (gm_speech_options { top_k: uint(0), ..blank() }, "not take top-k"),
        (gm_speech_options { top_p: float(1.0), ..blank() }, "not take top-p"),
        (gm_speech_options { repetition_penalty: float(1.0), ..blank() }, "not take repetition-penalty"),
        (gm_speech_options { cfg_scale: float(0.0), ..blank() }, "not take cfg-scale"),
        (gm_speech_options { max_tokens: uint(0), ..blank() }, "not take max-tokens"),
    ] {
        fails(speak(c"Hi.", options), GM_ERROR_REQUEST, words);
    }
}

#[test]
fn a_failure_is_not_followed_by_a_clean_end() {
    let speech = new_speech(&Model::piper().tts(), c"Hi.", &gm_speech_options { temperature: float(1e9), ..blank() });
    for how in [gm_speech_next, gm_speech_next, gm_speech_rest] {
        fails(pull(how, &speech).unwrap_err(), GM_ERROR_REQUEST, "too high");
    }
}
