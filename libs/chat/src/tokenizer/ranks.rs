//! tiktoken's form of byte-level BPE: a list of byte strings, in which an earlier one merges first.

use std::collections::BTreeMap;
use std::path::Path;

use super::gguf::merges_from_scores;
use super::limits::{MAX_TEXT_BYTES, MAX_TOKENS, at_most};
use super::pipeline::Pipeline;
use super::pretokenizers;
use super::source::Source;
use super::vocabulary::{Alphabet, Kind, Token, Vocabulary, byte_of};

pub(super) fn read(path: &Path, ranked: &[Vec<u8>]) -> Result<Source, String> {
    at_most(ranked.len(), MAX_TOKENS, "tokens")?;
    at_most(ranked.iter().map(Vec::len).sum(), MAX_TEXT_BYTES, "bytes of tokens")?;
    let mut letters = ['\0'; 256];
    for (letter, byte) in ('!'..='\u{143}').filter_map(|letter| Some((letter, byte_of(letter)?))) {
        letters[usize::from(byte)] = letter;
    }
    let token = |bytes: &Vec<u8>| Token {
        text: bytes.iter().map(|&byte| letters[usize::from(byte)]).collect(),
        kind: if bytes.is_empty() { Kind::Unused } else { Kind::Piece },
    };
    let tokens: Vec<_> = ranked.iter().map(token).collect();
    let scores: Vec<_> = (0..tokens.len()).map(|rank| -(rank as f64)).collect();
    let vocabulary = Vocabulary {
        alphabet: Alphabet::ByteLevel,
        merges: merges_from_scores(&tokens, &scores)?,
        tokens,
        pipeline: Pipeline::byte_level(pretokenizers::named("gpt-2")?),
    };
    let (named, stop_ids) = (BTreeMap::new(), Vec::new());
    Ok(Source { path: path.into(), vocabulary, named, add_bos: false, stop_ids, template: None })
}
