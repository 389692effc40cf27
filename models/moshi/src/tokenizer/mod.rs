//! SentencePiece's unigram model, read from its own `.model` file.

mod normalize;
mod proto;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use ggml_files::read_bounded;
use prost::Message;

use self::proto::{BYTE, NORMAL, Piece, UNIGRAM, UNKNOWN, USER_DEFINED};
use crate::frame::{END_OF_PADDING, PADDING};

const SPACE: &str = "\u{2581}";
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_PIECE_BYTES: usize = 256;
/// Rules can make a text longer.
const MAX_NORMALIZED_BYTES: usize = 64 << 10;
/// How much less an unknown character scores than the rarest piece.
const UNKNOWN_PENALTY: f32 = 10.0;

#[derive(Debug)]
pub(crate) struct Tokenizer {
    path: PathBuf,
    pieces: Vec<Piece>,
    /// The pieces that a text can be cut into, and the bytes of the longest.
    ids: HashMap<String, u32>,
    longest: usize,
    bytes: HashMap<u8, u32>,
    unknown: u32,
    normalizer: proto::Normalizer,
    can_encode: bool,
}

impl Tokenizer {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let wrong = |problem: &str| Error::model(path, format!("this is not a SentencePiece model: {problem}"));
        let model = proto::Model::decode(&read_bounded(path, MAX_FILE_BYTES)?[..]);
        let proto::Model { pieces, trainer, normalizer } = model.map_err(|error| wrong(&error.to_string()))?;
        if pieces.iter().any(|piece| !(1..=MAX_PIECE_BYTES).contains(&piece.text.len()) || !piece.score.is_finite()) {
            return Err(wrong("a piece is empty, too long, or has no finite score"));
        }
        let numbered = || pieces.iter().zip(0..);
        let unknown = numbered().find(|(piece, _)| piece.kind() == UNKNOWN).ok_or_else(|| wrong("it has no <unk>"))?.1;
        let cuttable = numbered().filter(|(piece, _)| [NORMAL, USER_DEFINED].contains(&piece.kind()));
        let ids: HashMap<_, _> = cuttable.map(|(piece, id)| (piece.text.clone(), id)).collect();
        let trainer = trainer.unwrap_or_default();
        Ok(Self {
            path: path.into(),
            longest: ids.keys().map(String::len).max().unwrap_or(0),
            ids,
            bytes: numbered().filter_map(|(piece, id)| Some((piece.byte()?, id))).collect(),
            unknown,
            normalizer: normalizer.unwrap_or_default(),
            can_encode: trainer.algorithm() == UNIGRAM && !trainer.space_is_suffix,
            pieces,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.pieces.len()
    }

    /// The ids of a text that is not empty, without BOS.
    pub(crate) fn encode(&self, text: &str) -> Result<Vec<u32>> {
        if !self.can_encode {
            return Err(Error::model(&self.path, "a text prompt needs a unigram model with spaces before words"));
        }
        let is_user_s = |&(_, id): &(usize, u32)| self.pieces[id as usize].kind() == USER_DEFINED;
        let text = self.normalizer.normalize(text, |rest| self.prefixes(rest).filter(is_user_s).last().map(|it| it.0));
        if text.len() > MAX_NORMALIZED_BYTES {
            return Err(Error::Request(format!(
                "the text prompt has over {MAX_NORMALIZED_BYTES} bytes once normalised"
            )));
        }
        let mut ids = Vec::new();
        for (part, id) in self.viterbi(&text) {
            if id == self.unknown && !self.bytes.is_empty() {
                ids.extend(part.bytes().map(|byte| self.bytes.get(&byte).unwrap_or(&id)));
            } else if id != self.unknown || ids.last() != Some(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    /// The pieces that `text` starts with, shortest first, each with its length.
    fn prefixes(&self, text: &str) -> impl Iterator<Item = (usize, u32)> {
        (1..=self.longest.min(text.len())).filter_map(|length| Some((length, *self.ids.get(text.get(..length)?)?)))
    }

    /// The Viterbi path: the pieces with the largest sum of scores.
    fn viterbi<'t>(&self, text: &'t str) -> Vec<(&'t str, u32)> {
        let scores = self.pieces.iter().filter(|piece| piece.kind() == NORMAL).map(|piece| piece.score);
        let unknown_score = scores.fold(0.0, f32::min) - UNKNOWN_PENALTY;
        // For each end, the best score up to it, and the start and id of that path's last piece.
        let mut best: Vec<Option<(f32, usize, u32)>> = vec![None; text.len() + 1];
        for (start, character) in text.char_indices() {
            let (before, mut found) =
                (best[start].map_or(0.0, |path| path.0), Vec::from_iter(self.prefixes(&text[start..])));
            if found.first().is_none_or(|&(length, _)| length != character.len_utf8()) {
                found.push((character.len_utf8(), self.unknown));
            }
            for (length, id) in found {
                let piece = &self.pieces[id as usize];
                let score = match piece.kind() {
                    UNKNOWN => unknown_score,
                    USER_DEFINED => 0.1 * (length - 1) as f32,
                    _ => piece.score,
                };
                if best[start + length].is_none_or(|path| before + score > path.0) {
                    best[start + length] = Some((before + score, start, id));
                }
            }
        }
        let (mut cut, mut end) = (Vec::new(), text.len());
        while let Some((_, start, id)) = best[end] {
            cut.push((&text[start..end], id));
            end = start;
        }
        cut.reverse();
        cut
    }
}

impl Piece {
    /// The byte that a piece such as `<0x0A>` stands for.
    fn byte(&self) -> Option<u8> {
        let digits = self.text.strip_prefix("<0x")?.strip_suffix('>').filter(|_| self.kind() == BYTE)?;
        u8::from_str_radix(digits, 16).ok()
    }
}

/// Turns a call's text tokens into whole characters.
#[derive(Default)]
pub(crate) struct Transcriber {
    /// The start of a character.
    held: Vec<u8>,
}

impl Transcriber {
    /// What `token` adds to the text. Padding and control tokens add nothing, and bytes that are not UTF-8 add U+FFFD.
    pub(crate) fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> String {
        match tokenizer.pieces.get(token as usize).filter(|_| ![PADDING, END_OF_PADDING].contains(&token)) {
            Some(piece) if [NORMAL, USER_DEFINED].contains(&piece.kind()) => {
                self.held.extend(piece.text.replace(SPACE, " ").bytes());
            }
            piece => self.held.extend(piece.and_then(Piece::byte)),
        }
        let tail = self.held.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.held.len() - if is_unfinished { tail.len() } else { 0 };
        String::from_utf8_lossy(self.held.drain(..whole).as_slice()).into_owned()
    }
}
