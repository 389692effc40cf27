//! Reads Moshi's SentencePiece model, and cuts a text with it.

use std::fs;

use ggml_test_support::fixture;

use crate::tokenizer::{Tokenizer, Transcriber};

const TEXT: &str = "<system> a  ab\tNaïve ﬁsh… 你 🙂 <0x41><unk> ";
/// The end of the file is text too, so that a fuzzer can choose some.
const TAIL_BYTES: usize = 32;

/// Two models that SentencePiece trained, and the smallest that has each kind of piece and a rule.
pub fn seeds() -> Vec<Vec<u8>> {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let piece = |(text, kind): (&str, u8)| {
        field(1, &[&field(1, text.as_bytes())[..], b"\x15", &(-1f32).to_le_bytes(), &[0x18, kind]].concat())
    };
    let pieces = [("<unk>", 2), ("<s>", 3), ("▁", 1), ("a", 1), ("▁ab", 1), ("<system>", 4), ("<0xC3>", 6)];
    // A trie of three units, in which a tab leads to the first replacement.
    let units = [12, 8 << 10, 3 << 10 | 0x100 | u32::from(b'\t'), 1 << 31].map(u32::to_le_bytes);
    let normalizer = field(3, &field(2, &[units.as_flattened(), b"a\0"].concat()));
    let trained = ["moshi/tokenizer.model", "moshi/other.model"].map(|name| fs::read(fixture(name)).unwrap());
    trained.into_iter().chain([[pieces.map(piece).concat(), normalizer].concat()]).collect()
}

/// Whether `bytes` are a model that can cut a text.
pub fn check(bytes: &[u8]) -> bool {
    let file = tempfile::Builder::new().suffix(".model").tempfile().unwrap();
    fs::write(&file, bytes).unwrap();
    let tokenizer = match Tokenizer::load(file.path()) {
        Ok(tokenizer) => tokenizer,
        Err(error) => {
            assert!(error.to_string().contains(".model"), "the error names no file: {error}");
            return false;
        }
    };
    let tail = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
    let Ok(ids) = tokenizer.encode(&format!("{TEXT}{tail}")) else { return false };
    assert!(ids.iter().all(|&id| (id as usize) < tokenizer.len()), "{ids:?}");
    let mut transcriber = Transcriber::default();
    ids.into_iter().chain(0..=tokenizer.len() as u32).for_each(|id| _ = transcriber.push(&tokenizer, id));
    true
}
