//! The bodies of the fuzz targets. They live in the workspace so that its lints and tests keep them working.
//!
//! Each module has `seeds`, and a `check` that panics on a broken promise and says whether the input was accepted.

mod checksums;
pub mod clip;
pub mod document;
pub mod gguf;
pub mod onnx;
pub mod opus;
pub mod pieces;
pub mod reply;
pub mod schema;
pub mod text;
pub mod torch;
pub mod vocabulary;
pub mod whisper;

// Moshi's tokeniser is private, and a whole model for each input would be too slow.
#[allow(dead_code, reason = "the tokeniser needs only two of its constants")]
#[path = "../../../models/moshi/src/frame.rs"]
mod frame;
#[path = "../../../models/moshi/src/tokenizer/mod.rs"]
mod tokenizer;

use std::path::PathBuf;
use std::{env, fs, panic};

/// Writes `seeds` into the folder that `GGML_FUZZ_CORPUS` names, if it is set.
pub fn plant(seeds: Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("GGML_FUZZ_CORPUS").map(PathBuf::from) else { return };
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
    }
}

/// libFuzzer's hook aborts at any panic. Those of Symphonia, `tokenizers`, minijinja and llguidance must unwind, so that we
/// can turn them into errors. One that we let through still fails the run.
pub fn abort_only_at_our_own_panics() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let file = panic.location().map_or("", |place| place.file());
        if ["libs/", "ggml-rs/src", "bad-input"].iter().any(|ours| file.contains(ours)) {
            abort(panic);
        }
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seeds that are refused at once would leave a fuzzer nothing to work from.
    fn run(seeds: Vec<Vec<u8>>, check: fn(&[u8]) -> bool, sound: usize) {
        assert_eq!(seeds.iter().filter(|seed| check(seed)).count(), sound);
        for seed in seeds {
            (0..4).for_each(|quarters| _ = check(&seed[..seed.len() * quarters / 4]));
        }
    }

    #[test]
    fn clip_seeds() {
        run(clip::seeds(), clip::check, clip::seeds().len());
    }

    #[test]
    fn document_seeds() {
        run(document::seeds(), document::check, document::seeds().len());
    }

    #[test]
    fn opus_seeds() {
        run(opus::seeds(), opus::check, opus::seeds().len());
    }

    #[test]
    fn torch_seeds() {
        run(torch::seeds(), torch::check, torch::seeds().len());
    }

    #[test]
    fn gguf_seeds() {
        run(gguf::seeds(), gguf::check, gguf::seeds().len());
    }

    #[test]
    fn onnx_seeds() {
        run(onnx::seeds(), onnx::check, 2);
    }

    #[test]
    fn pieces_seeds() {
        run(pieces::seeds(), pieces::check, pieces::seeds().len());
    }

    #[test]
    fn whisper_seeds() {
        run(whisper::seeds(), whisper::check, whisper::seeds().len());
    }

    #[test]
    fn vocabulary_seeds() {
        run(vocabulary::seeds(), vocabulary::check, vocabulary::seeds().len());
    }

    #[test]
    fn reply_seeds() {
        run(reply::seeds(), reply::check, reply::seeds().len());
    }

    #[test]
    fn schema_seeds() {
        run(schema::seeds(), schema::check, schema::seeds().len());
    }

    #[test]
    fn text_seeds() {
        run(text::seeds(), text::check, text::seeds().len());
    }
}
