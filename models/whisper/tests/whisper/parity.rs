//! The small model, in both formats.

use std::fs;

use ggml_common::LoadOptions;
use ggml_rs::DType;
use ggml_test_support::whisper::{clip, expected, whisper_cpp_file, write_folder};
use ggml_test_support::{device, max_error};
use ggml_whisper::{Language, Whisper};

use crate::{assert_matches, assert_times_match, greedy, load, recognize, small};

#[test]
fn both_formats_give_transformers_tokens_scores_and_times() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, whisper_cpp_file(DType::F32)).unwrap();
    for whisper in [small(), load(file.path()).unwrap()] {
        for case in expected().cases {
            let ours = recognize(&whisper, &clip(), &case);
            assert_matches(&ours, &case);
            assert_times_match(&ours, &case);
        }
    }
}

#[test]
fn an_english_model_states_no_language_and_refuses_others() {
    let folder = tempfile::tempdir().unwrap();
    write_folder(folder.path());
    let settings = folder.path().join("generation_config.json");
    let text = fs::read_to_string(&settings).unwrap();
    fs::write(&settings, text.replace(r#""is_multilingual": true"#, r#""is_multilingual": false"#)).unwrap();
    let (whisper, case) = (load(folder.path()).unwrap(), &expected().english_only[0]);
    assert_matches(&recognize(&whisper, &clip(), case), case);

    let (mut german, mut translating) = (greedy(), greedy());
    (german.language, translating.translate) = (Some("German".parse().unwrap()), true);
    for (options, cause) in [(german, "does not know german (de)"), (translating, "cannot translate")] {
        let error = whisper.transcribe(&clip(), 16_000, &options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Rounding may change a later token, so only the first two are compared.
#[test]
fn rounded_weights_stay_close_whether_stored_or_converted() {
    let (folder, case) = (tempfile::tempdir().unwrap(), &expected().cases[1]);
    write_folder(folder.path());
    for (dtype, most) in [(DType::F16, 0.03), (DType::Q8_0, 0.3)] {
        let file = folder.path().join("ggml-small.bin");
        fs::write(&file, whisper_cpp_file(dtype)).unwrap();
        let converted = Whisper::load(folder.path(), &LoadOptions::default().on(device()).quantized(dtype)).unwrap();
        let [stored, converted] = [load(&file).unwrap(), converted].map(|whisper| recognize(&whisper, &clip(), case));
        assert_eq!((&stored.tokens, &stored.logprobs), (&converted.tokens, &converted.logprobs), "{dtype}");
        let error = max_error(&stored.logprobs[..2], &case.logprobs[..2]);
        assert!(stored.tokens[..2] == case.tokens[..2] && error > 0.0 && error < most, "{dtype}: {error}");
    }
}

#[test]
fn a_recognizer_forgets_each_utterance() {
    let (mut recognizer, mut prompted) = (small().recognizer(), greedy());
    prompted.prompt = "Mi hermana <|endoftext|> ".repeat(500);
    recognizer.recognize(&clip()[..1], &prompted).unwrap();
    assert_matches(&recognizer.recognize(&clip(), &greedy()).unwrap(), &expected().cases[0]);
}

#[test]
fn languages_are_transformers_in_their_order() {
    let (listed, known) = (expected().languages, small().languages().collect::<Vec<_>>());
    assert_eq!((listed.len(), known.len()), (100, 99));
    for (at, (code, name)) in listed.iter().enumerate() {
        let language: Language = name.to_uppercase().parse().unwrap();
        assert_eq!((language.code(), code.parse().ok()), (&**code, Some(language)));
        assert!(known.get(at).is_none_or(|&known| known == language));
    }
}
