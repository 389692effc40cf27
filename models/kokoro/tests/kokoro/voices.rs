//! Finding, reading and mixing voices.

use std::fs;

use ggml_common::Reporter;
use ggml_speech::{Request, Tts, Voice};
use ggml_test_support::kokoro::{Tiny, VOICES};

use crate::{KOKORO, assert_fails, changed, load, request, say};

#[test]
fn voices_come_from_the_gguf_or_from_a_folder_beside_the_export_or_above_it() {
    let (dir, tiny) = (tempfile::tempdir().unwrap(), Tiny::default());
    let exported = load(&tiny.write_export(dir.path())).unwrap();
    for kokoro in [&*KOKORO, &exported] {
        assert_eq!(kokoro.voice_names(), VOICES);
        assert_eq!(kokoro.voice("am_adam").unwrap().values(), tiny.voice("am_adam").to_f32().unwrap());
        for name in ["af_bella", "../voices/am_adam", "am_adam.bin", ""] {
            assert_fails(kokoro.voice(name), &["no voice called", name, "af_heart, am_adam, bf_emma"]);
        }
    }
    fs::create_dir(dir.path().join("onnx/voices")).unwrap();
    fs::write(dir.path().join("onnx/voices/mine.bin"), tiny.voice("am_adam").bytes()).unwrap();
    assert_eq!(exported.voice("mine").unwrap(), exported.voice("am_adam").unwrap());
}

#[test]
fn the_default_is_af_heart_or_else_the_first() {
    let spoken_by = |name| say(&KOKORO, &request("Hi", &KOKORO.voice(name).unwrap())).unwrap();
    assert!(spoken_by("af_heart") != spoken_by("am_adam"));
    let with_an_earlier = changed(|tiny| {
        tiny.tensors.insert("kokoro.voice_tensors.af_alloy".into(), tiny.voice("am_adam").clone());
    });
    assert!(say(&with_an_earlier.unwrap(), &Request::new("Hi")).unwrap() == spoken_by("af_heart"));
    let without = changed(|tiny| _ = tiny.tensors.remove("kokoro.voice_tensors.af_heart"));
    assert!(say(&without.unwrap(), &Request::new("Hi")).unwrap() == spoken_by("am_adam"));
}

#[test]
fn a_model_without_voices_speaks_in_one_that_the_request_brings() {
    let bare = changed(|tiny| tiny.tensors.retain(|name, _| !name.contains("voice_tensors"))).unwrap();
    assert_fails(bare.speak(&Request::new("Hi")), &["has no voice", "af_heart.bin"]);
    let request = request("Hi", &KOKORO.voice("am_adam").unwrap());
    assert!(say(&bare, &request).unwrap() == say(&KOKORO, &request).unwrap());

    let published = bare.with_hub_voices(Reporter::default());
    assert_eq!(published.voice_names().len(), 54);
    assert_fails(published.voice("nobody"), &["no voice called", "af_heart", "bm_george"]);
}

#[test]
fn british_voices_read_with_the_british_lexicon() {
    for (name, phonemes) in [("am_adam", "nˈO wˈɔTəɹ!"), ("bf_emma", "nˈQ wˈɔːtə!")] {
        let voice = KOKORO.voice(name).unwrap();
        let expected = KOKORO.speak_phonemes(&request(phonemes, &voice)).unwrap().samples().unwrap();
        assert!(say(&KOKORO, &request("No water!", &voice)).unwrap() == expected, "{name}");
    }
}

#[test]
fn bare_and_saved_files_open_and_others_are_refused() {
    let (dir, emma) = (tempfile::tempdir().unwrap(), KOKORO.voice("bf_emma").unwrap());
    let table = Tiny::default().voice("bf_emma").bytes().to_vec();
    let open = |name: &str, bytes: &[u8]| {
        fs::write(dir.path().join(name), bytes).unwrap();
        KOKORO.open_voice(&dir.path().join(name))
    };
    assert_eq!(open("bf_copy.bin", &table).unwrap(), emma);
    assert_eq!(open("bf_512_rows.bin", &[&table[..], &[0; 128]].concat()).unwrap(), emma);
    for bytes in [&[][..], &table[1..], &table[64..], &table.repeat(2)] {
        assert_fails(open("odd.bin", bytes), &["odd.bin", "not a Kokoro voice"]);
    }
    assert_fails(open("nan.bin", &vec![0xff; table.len()]), &["nan.bin", "not finite"]);
    assert_fails(KOKORO.open_voice(dir.path()), &["not a file"]);
    assert_fails(KOKORO.open_voice(&dir.path().join("absent.bin")), &["absent.bin", "os error 2"]);

    let saved = dir.path().join("saved.voice");
    emma.save(&saved).unwrap();
    assert_eq!(KOKORO.open_voice(&saved).unwrap(), emma);
    for (model, cause) in [("Dia", "for Dia"), ("Kokoro", "shape [1, 2]")] {
        let other = Voice::new(model, "", 2, &[0.0; 2]).unwrap();
        other.save(&saved).unwrap();
        assert_fails(KOKORO.open_voice(&saved), &["saved.voice", cause]);
        assert_fails(KOKORO.speak(&request("Hi", &other)), &[cause]);
        assert_fails(KOKORO.mix_voices(&[(emma.clone(), 1.0), (other, 1.0)]), &[cause]);
    }
}

#[test]
fn a_mix_is_the_weighted_mean_in_the_accent_that_weighs_more() {
    let [heart, _, emma] = VOICES.map(|name| KOKORO.voice(name).unwrap());
    let mix = |first, second| KOKORO.mix_voices(&[(emma.clone(), first), (heart.clone(), second)]);
    let mixed = mix(1.0, 3.0).unwrap();
    let expected: Vec<_> = emma.values().iter().zip(heart.values()).map(|(e, h)| 0.25 * e + 0.75 * h).collect();
    assert!(ggml_test_support::max_error(mixed.values(), &expected) < 1e-6);
    assert_eq!([mixed.text(), mix(2.0, 2.0).unwrap().text()], [heart.text(), emma.text()]);
    assert_eq!(mix(f32::MAX, 0.0).unwrap(), emma);

    assert_fails(mix(0.0, 0.0), &["above 0"]);
    assert_fails(KOKORO.mix_voices(&[]), &["above 0"]);
    for weight in [-1.0, f32::NAN, f32::INFINITY] {
        assert_fails(mix(2.0, weight), &["weight is"]);
    }
}
