//! Speech, against the Rust API.

use super::*;
use crate::{Lexicon, Mark, Request, SubtitleFormat, Subtitles, find_voice, load_tts};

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

/// The marks of the latest pull, each with its kind, strings and times.
fn marks(speech: &Owned<gm_speech>) -> Vec<(u32, [String; 3], [f64; 3])> {
    let one = |index| {
        let mut mark: gm_mark = blank();
        let is_there = unsafe { gm_speech_mark(speech.0, index, &mut mark) } == GM_OK;
        is_there.then(|| {
            (mark.kind as u32, [mark.text, mark.spoken, mark.voice].map(string), [mark.start, mark.end, mark.pause])
        })
    };
    (0..).map_while(one).collect()
}

#[test]
fn script_options_marks_and_subtitles_are_those_of_the_rust_api() {
    let (voice, text) = (Model::piper(), c"# A\nSkipped.\n# B\n[S2] Use nginx.");
    let library = load_tts(voice.name(), &rust_options()).unwrap();
    let mut request = Request::new(text.to_str().unwrap());
    request.other_voices = vec![find_voice(&*library, voice.path.to_str().unwrap()).unwrap()];
    (request.seed, request.loudness, request.chapters) = (Some(1), Some(-20.0), Some(2..=2));
    request.lexicon = Lexicon::parse("nginx\tengine").unwrap();
    let mut reference = library.speak(&request).unwrap();
    let samples = reference.samples().unwrap();
    let [_, _, Mark::Sentence(last)] = reference.marks() else { panic!("{:?}", reference.marks()) };

    let tts = voice.tts();
    let other = Owned::new(gm_voice_free, |out| unsafe { gm_voice_find(tts.0, voice.path.as_ptr(), out) });
    let others = [other.0.cast_const()];
    let options = gm_speech_options {
        seed: uint(1),
        other_voices: others.as_ptr(),
        other_voice_count: 1,
        lexicon: c"nginx\tengine".as_ptr(),
        chapters: c"2".as_ptr(),
        subtitles: c"srt".as_ptr(),
        loudness: float(-20.0),
        ..blank()
    };
    let (speech, mut cues) = (new_speech(&tts, text, &options), null());
    assert!(pull(gm_speech_rest, &speech) == Ok(samples));
    ok(unsafe { gm_speech_subtitles(speech.0, &mut cues) });
    assert_eq!(string(cues), Subtitles::new(SubtitleFormat::Srt).write(reference.marks()));
    let [chapter, _, _, sentence, _, word] = &marks(&speech)[..] else { panic!("{:?}", marks(&speech)) };
    assert_eq!([chapter.0, sentence.0, word.0], [GM_MARK_CHAPTER, GM_MARK_SENTENCE, GM_MARK_WORD]);
    assert!(chapter.1[0] == "B" && sentence.1 == ["Use nginx.", "Use engine.", &last.voice] && word.1[0] == "nginx");
    assert_eq!(word.2, [last.words[1].start.as_secs_f64(), last.end.as_secs_f64(), 0.0]);
    assert!(pull(gm_speech_next, &speech) == Err(GM_END) && marks(&speech).is_empty());

    let dry = new_speech(&tts, text, &gm_speech_options { dry_run: 1, ..options });
    assert!(pull(gm_speech_next, &dry) == Ok(Vec::new()) && marks(&dry)[1].2 == [0.0, 0.0, 1.1]);
}

#[test]
fn the_voices_that_a_model_is_loaded_by_are_its_default() {
    let (first, second) = (Model::piper(), tempfile::tempdir().unwrap());
    let second = piper::Voice::with_speakers().write(second.path());
    let names = CString::new(format!("{},{}", first.path.to_str().unwrap(), second.display())).unwrap();
    let device = cpu();
    let options = gm_load_options { device: device.get(), threads: 1, ..blank() };
    let tts = Owned::new(gm_tts_free, |out| unsafe { gm_tts_load(names.as_ptr(), &options, out) });
    let speech = new_speech(&tts, c"[S2] Hi.", &gm_speech_options { seed: uint(1), ..blank() });

    let mut request = Request::new("Hi.");
    request.seed = Some(1);
    let expected = load_tts(second, &rust_options()).unwrap().speak(&request).unwrap().samples().unwrap();
    assert!(pull(gm_speech_rest, &speech) == Ok(expected));
}
