use std::fs;
use std::io::{Cursor, Read, Write};

use ggml_test_support::{max_error, snr_db};

use super::*;
use crate::voice::{Sound, parse, prepare};

#[test]
fn personaplex_follows_the_reference_after_each_kind_of_prompt() {
    let (case, model) = case("prompted", Kind::PersonaPlex);
    assert_same_tokens(&model, &expected("bare"), &CallOptions { text_prompt: " \n".into(), ..CallOptions::greedy() });
    assert_same_tokens(&model, &case, &prompted());
    let voice_prompt = Some(Voice::new(Sound::Codes(tiny::codes("voice", 19))));
    let text_prompt = format!(" <system> {} <system>\n", tiny::ROLE);
    assert_same_tokens(&model, &case, &CallOptions { text_prompt, voice_prompt, ..CallOptions::greedy() });
}

#[test]
fn a_recording_is_brought_to_the_loudness_that_pyloudnorm_would_give_it() {
    let fade = |(at, value): (usize, &f32)| value * 0.5 * at as f32 / 47_999.0;
    let clip: Vec<_> = seeded::uniform(1, "clip", 48_000).iter().enumerate().map(fade).collect();
    let gain = 10f32.powf((-24.0 - read_json::<f32>(&fixture("moshi/loudness.json"))) / 20.0);
    let expected: Vec<_> = clip.iter().map(|sample| sample * gain).collect();
    // The two meters' filters differ by less than 0.15 dB.
    assert!(snr_db(&prepare(&clip, SAMPLE_RATE).unwrap(), &expected) > 35.0);

    let model = load(Kind::PersonaPlex);
    let voice = model.clone_voice(&clip[..47_000], 48_000).unwrap();
    assert!(matches!(voice.sound(), Sound::Codes(codes) if codes.len() == 13));
    let say = |voice_prompt| model.call(&CallOptions { voice_prompt, ..CallOptions::greedy() })?.push(&noise(1, 3));
    assert_ne!(say(Some(voice)).unwrap(), say(None).unwrap());
    assert_fails(model.clone_voice(&[0.0; 24_000], 24_000), "silent");
    assert_fails(model.clone_voice(&clip[..100], 24_000), "must last from 0.4 to 60 s");
    assert_fails(model.clone_voice(&[f32::NAN; 24_000], 24_000), "not finite");
    assert_fails(model.clone_voice(&clip, 0), "recording");
}

#[test]
fn prompts_that_do_not_suit_the_model_are_refused() {
    assert_fails(load(Kind::Moshi).call(&prompted()), "Moshi takes no text or voice prompt");
    let folder = folder(Kind::PersonaPlex);
    let model = Moshi::load(folder.path(), &MoshiOptions { acoustic_delay: Some(2), ..options() }).unwrap();
    assert_fails(model.call(&prompted()), "with an acoustic delay of 1, not of 32 with 2");
    let text = |text_prompt| model.call(&CallOptions { text_prompt, ..CallOptions::default() });
    assert_fails(text("é".repeat(200)), "the model remembers only 249");
    assert_fails(text("a".repeat(20_000)), "length in bytes");
    let voice_prompt = Some(Voice::new(Sound::Codes(vec![[2048; 8]])));
    assert_fails(model.call(&CallOptions { voice_prompt, ..CallOptions::default() }), "token 2048 in stream 1");
}

#[test]
fn a_voice_in_bf16_is_the_same_but_rounded() {
    let [exact, rounded] = ["moshi/voice.pt", "moshi/voice-bf16.pt"].map(|name| Voice::load(fixture(name)).unwrap());
    let (Sound::Embedded { values, last, .. }, Sound::Embedded { values: near, last: same, .. }) =
        (exact.sound(), rounded.sound())
    else {
        panic!("both must hold embeddings");
    };
    assert!(last == same && (1e-4..0.02).contains(&max_error(values, near)));
}

/// The voice's archive, with one member changed.
fn edited(member: &str, edit: impl Fn(&mut Vec<u8>)) -> Vec<u8> {
    let mut from = zip::ZipArchive::new(Cursor::new(fs::read(tiny::voice()).unwrap())).unwrap();
    let mut to = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["data.pkl", "byteorder", "data/0", "data/1"] {
        let mut bytes = Vec::new();
        from.by_name(&format!("voice/{name}")).unwrap().read_to_end(&mut bytes).unwrap();
        if name == member {
            edit(&mut bytes);
        }
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        to.start_file(format!("voice/{name}"), stored).unwrap();
        to.write_all(&bytes).unwrap();
    }
    to.finish().unwrap().into_inner()
}

#[test]
fn a_wrong_voice_file_says_what_is_wrong() {
    let wrong = [
        (edited("data.pkl", |bytes| *bytes = b"\x80\x02cbuiltins\nprint\n)R.".into()), "names \"builtins.print\""),
        (edited("data.pkl", |bytes| *bytes = b"\x80\x02}.".into()), "no `embeddings`"),
        (edited("data.pkl", |bytes| *bytes = b"X\xff\xff\xff\xff".into()), "cut short"),
        (edited("data.pkl", |bytes| *bytes = [&b")"[..], &[0x85; 60_000], b"."].concat()), "not a dictionary"),
        (edited("data.pkl", |bytes| bytes.resize(70_000, 0)), "over 65536 bytes"),
        (edited("byteorder", |bytes| *bytes = b"big".into()), "big-endian"),
        (edited("data/0", |bytes| bytes.truncate(100)), "larger than its storage"),
        (edited("data/0", |bytes| bytes.fill(0xff)), "floats within"),
        (edited("data/1", |bytes| bytes.fill(0xff)), "the token -1"),
        (b"RIFF".into(), "not a zip archive"),
    ];
    for (bytes, words) in wrong {
        let problem = parse(&bytes).unwrap_err();
        assert!(problem.contains(words), "expected `{words}` in: {problem}");
    }
    assert_fails(Voice::load(fixture("moshi")), "not a file");
}

#[test]
fn damage_to_a_voice_file_gives_an_error_or_a_voice_of_no_greater_size() {
    let (whole, mut refused) = (fs::read(tiny::voice()).unwrap(), 0);
    let mut check = |bytes: &[u8]| match parse(bytes) {
        Ok(sound) => assert!(matches!(sound, Sound::Embedded { values, .. } if values.len() <= 18 * 32)),
        Err(_) => refused += 1,
    };
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 0xff;
        check(&bytes);
    }
    for (at, byte) in (0..250).flat_map(|at| [0, 0xff, b't', b'R', b'h', b'J'].map(|byte| (at, byte))) {
        check(&edited("data.pkl", |bytes| bytes.iter_mut().skip(at).take(1).for_each(|own| *own = byte)));
    }
    assert!(refused > 3000, "{refused}");
}
