//! Models at full size, from `tests/slow.sh`.

use std::path::PathBuf;

use ggml_common::LoadOptions;
use ggml_rs::DType;
use ggml_test_support::whisper::Expected;
use ggml_test_support::{device, read_json, read_wav};
use ggml_whisper::Whisper;

use crate::{assert_matches, assert_times_match, recognize};

#[test]
#[ignore = "needs GGML_WHISPER_CASE: see tests/slow.sh"]
fn a_full_size_whisper_gives_transformers_tokens_in_both_formats() {
    let folder = PathBuf::from(std::env::var_os("GGML_WHISPER_CASE").expect("GGML_WHISPER_CASE is not set"));
    let expected: Expected = read_json(&folder.join("expected.json"));
    for path in [&expected.model, &folder.join("ggml-model.bin")] {
        let whisper = Whisper::load(path, &LoadOptions::default().on(device()).quantized(DType::F32)).unwrap();
        for case in &expected.cases {
            let ours = recognize(&whisper, &read_wav(&folder.join(&case.clip)).1, case);
            assert_matches(&ours, case);
            // whisper.cpp's files do not say which heads follow the audio.
            if *path == expected.model {
                assert_times_match(&ours, case);
                println!("{}, {} tokens: {}", ours.language, ours.tokens.len(), case.text);
            }
        }
    }
}
