//! Markup, pauses and marks.

use std::time::Duration;

use ggml_document::Lexicon;
use ggml_speech::Mark;

use super::*;

fn dry_run(dia: &Dia, mut request: Request) -> (Vec<String>, Vec<String>) {
    request.is_dry_run = true;
    let mut speech = dia.speak(&request).unwrap();
    assert!(speech.samples().unwrap().is_empty());
    let shown = |mark: &Mark| match mark {
        Mark::Sentence(sentence) => format!("{} ({:?})", sentence.text, sentence.pause),
        Mark::Chapter(chapter, _) => chapter.title.clone(),
        other => panic!("{other:?}"),
    };
    (speech.marks().iter().map(shown).collect(), speech.warnings().to_vec())
}

#[test]
fn markup_is_followed_and_a_plain_dialogue_is_left_alone() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let mut request = Request::new(
        "# Tea\n[S2] Use **nginx**:\n- [Boil](/bˈYl/) it [[ ðə ]]\n- Wait\n\n# End\nBye. <break time=\"2s\"/> [S1]",
    );
    request.lexicon = Lexicon::parse("nginx\tengine X").unwrap();
    let (marks, warnings) = dry_run(&dia, request);
    assert_eq!(marks, ["Tea", "[S1] Tea [S2] Use engine X: Boil it. Wait (700ms)", "End", "[S2] End. Bye. (2s)"]);
    assert!(warnings.len() == 1 && warnings[0].contains("no phonemes"), "{warnings:?}");

    let plain = "[S1] ...\n[S2] Naïve café — 你好 🙂 Привет, 世界 (laughs)";
    let (marks, warnings) = dry_run(&dia, Request::new(plain));
    assert_eq!(marks, [format!("{plain} (0ns)")]);
    let scripts = r#"Chinese characters ("你好") or emoji ("🙂") or Cyrillic ("Привет")"#;
    assert_eq!(warnings, [format!("Dia was trained on English, and not on {scripts}")]);
}

#[test]
fn a_break_is_silence_between_the_frames_of_two_pieces() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let mut request = Request::new("<break time=\"1s\"/> One. <break time=\"2s\"/> [S2] Two.");
    (request.temperature, request.max_tokens) = (Some(0.0), Some(40));
    let whole = dia.dac.decoder().unwrap().decode_all(&codes(&dia, &request).concat()).unwrap();
    let (first, second) = whole.split_at(24 * 512);
    let mut speech = dia.speak(&request).unwrap();
    let expected = [&[0.0; 44_100][..], first, &[0.0; 88_200], second].concat();
    assert!(snr_db(&speech.samples().unwrap(), &expected) > least_audio_db());
    let [Mark::Sentence(one), Mark::Sentence(two)] = speech.marks() else { panic!("{:?}", speech.marks()) };
    let sample = |time: Duration| (time.as_secs_f64() * 44_100.0).round() as usize;
    assert_eq!([one.start, one.end, two.start, two.end].map(sample), [44_100, 56_388, 144_588, 156_876]);
    assert_eq!((&*two.written, &*two.voice), ("Two.", "S2"));

    let power = |lufs| {
        let mut request = request.clone();
        request.loudness = Some(lufs);
        dia.speak(&request).unwrap().samples().unwrap().iter().map(|sample| sample * sample).sum::<f32>()
    };
    assert!((power(-30.0) / power(-40.0) - 10.0).abs() < 0.3);
}

#[test]
fn two_voices_are_one_dialogue() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let voice = |words, codes: &[f32]| Voice::new("Dia", words, 9, codes).unwrap();
    let frames = |voices: Vec<Voice>| {
        let mut request = Request::new("[S1] Hi. [S2] Hello.");
        (request.temperature, request.max_tokens) = (Some(0.0), Some(20));
        request.set_voices(voices);
        codes(&dia, &request)
    };
    let both = voice("[S1] Me. [S2] You.", &[[1.0; 18], [2.0; 18]].concat());
    assert_eq!(frames(vec![voice("Me.", &[1.0; 18]), voice("[S1] You.", &[2.0; 18])]), frames(vec![both]));
}
