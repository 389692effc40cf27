//! Audio prompts against transformers'.

use super::*;

/// The case's request, in the voice of transformers' codes for its clip.
pub(super) fn prompted(case: &Case) -> Request {
    let (clip, mut request) = (case.expected.clip.as_ref().unwrap(), greedy(case));
    let values: Vec<_> = clip.codes.concat().into_iter().map(|code| code as f32).collect();
    request.voice = Some(Voice::new("Dia", &clip.transcript, 9, &values).unwrap());
    request
}

#[test]
fn the_encoder_gives_transformers_codes() {
    let (_folder, case) = case("june-clone");
    let (dia, clip) = (load(&case.dia, &case.dac, None).unwrap(), case.expected.clip.as_ref().unwrap());
    let (voice, expected) =
        (dia.clone_voice(&clip.audio(), 44_100, &clip.transcript).unwrap(), prompted(&case).voice.unwrap());
    let same = voice.values().iter().zip(expected.values()).filter(|(a, b)| a == b).count();
    println!("{same} of {} codes are equal", expected.values().len());
    // A GPU's rounding flips near ties, and each of those changes the rest of its frame.
    assert!(voice == expected || (rounds_operands() && same * 10 > expected.values().len() * 9));
}

#[test]
fn the_continuation_is_transformers() {
    for (name, release) in [("june-clone", Release::June), ("april-clone", Release::April)] {
        let (_folder, case) = case(name);
        let dia = load(&case.dia, &case.dac, None).unwrap().with_rules(Rules::of(release));
        assert_eq!(codes(&dia, &prompted(&case)), case.expected.codes, "{name}");
        let snr = snr_db(&dia.speak(&prompted(&case)).unwrap().samples().unwrap(), &case.audio);
        assert!(snr > least_audio_db(), "{name}: {snr} dB");
    }
}

#[test]
fn a_voice_is_heard_in_any_slot_and_moves_with_it() {
    let (_folder, case) = case("june-clone");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let (mut batch, mut brief) = (dia.batch(&BatchOptions::new(2)).unwrap(), greedy(&case));
    brief.max_tokens = Some(20);
    let [_, own, late] = [brief, prompted(&case), prompted(&case)].map(|request| batch.submit(&request).unwrap());
    let frames = batch.draw_all();
    assert_eq!([&frames[&own], &frames[&late]], [&case.expected.codes; 2]);
}

#[test]
fn a_clip_at_another_rate_lasts_as_long() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let tone: Vec<f32> = (0..8000).map(|at| (at as f32 * 0.1).sin() * 0.3).collect();
    let voice = dia.clone_voice(&tone, 16_000, "“Hello.”").unwrap();
    assert_eq!((voice.values().len(), voice.text()), (22_050usize.div_ceil(512) * 9, "[S1] \"Hello.\""));
}

#[test]
fn bad_clips_and_voices_are_refused() {
    let (folder, case) = case("june");
    let (dia, tone) = (load(&case.dia, &case.dac, None).unwrap(), [0.5, -0.5].repeat(500));
    let cases: [(&[f32], _, _, _); 8] = [
        (&[], 8000, "Hi.", "is empty"),
        (&[0.25; 900], 8000, "Hi.", "is silent"),
        (&[0.5, f32::NAN], 8000, "Hi.", "not finite"),
        (&tone.repeat(21), 1000, "Hi.", "too long: 21.0 s, of at most 20"),
        (&tone, 0, "Hi.", "0 Hz"),
        (&tone, 8000, " ", "needs a transcript"),
        (&tone, 8000, "[s1]", "needs a transcript"),
        (&tone, 8000, &"a".repeat(601)[..], "601 bytes"),
    ];
    for (clip, rate, transcript, cause) in cases {
        let error = dia.clone_voice(clip, rate, transcript).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let voices = [
        (Voice::new("Kokoro", "", 9, &[0.0; 9]), "for Kokoro, not for Dia"),
        (Voice::new("Dia", "Hi.", 8, &[0.0; 8]), "does not hold codes"),
        (Voice::new("Dia", "Hi.", 9, &[1024.0; 9]), "does not hold codes"),
        (Voice::new("Dia", "Hi.", 9, &[0.5; 9]), "does not hold codes"),
        (Voice::new("Dia", "Hi.", 9, &vec![0.0; 9 * 3060]), "too few to speak after 3060"),
    ];
    for (voice, cause) in voices {
        let mut request = greedy(&case);
        request.voice = Some(voice.unwrap());
        let error = dia.speak(&request).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    let gguf = folder.path().join("dia.gguf");
    case.write_gguf(&gguf, DType::F32, DType::F32);
    let error = load(&gguf, &gguf, None).unwrap().clone_voice(&tone, 8000, "Hi.").unwrap_err();
    assert!(error.to_string().contains("no DAC encoder"), "{error}");
}
