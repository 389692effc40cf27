//! Texts as tokens, checked against the model that is to read them.

use std::sync::Arc;

use ggml_common::{Error, Result};
use ggml_rs::Cancel;

use crate::encoder::Encoder;

/// A longer text is refused without being tokenised, which takes a hundred times its size in memory.
pub const MAX_TEXT_BYTES: usize = 256 << 10;

/// `[CLS] text [SEP]`, and perhaps a second `text [SEP]`.
#[derive(Debug)]
pub(crate) struct Sequence {
    pub ids: Vec<u32>,
    /// How many of the ids belong to the first text.
    pub first_length: usize,
}

/// Texts that are ready for a [`BertBatch`](crate::BertBatch) of the model that tokenised them. Clones share them.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) encoder: Encoder,
    pub(crate) sequences: Arc<[Sequence]>,
    /// The values to keep of each output.
    pub(crate) dimensions: usize,
}

impl Request {
    /// The tokens of all its texts, `[CLS]` and `[SEP]` included.
    pub fn tokens(&self) -> usize {
        self.sequences.iter().map(|sequence| sequence.ids.len()).sum()
    }

    /// The ids that the model reads for each text.
    pub fn ids(&self) -> impl Iterator<Item = &[u32]> {
        self.sequences.iter().map(|sequence| &sequence.ids[..])
    }
}

/// How an error names one text of a request.
#[derive(Clone, Copy)]
pub(crate) struct Place<'w> {
    pub what: &'w str,
    pub index: usize,
}

impl Place<'_> {
    fn too_long(self, count: usize, unit: &str, most: usize) -> Error {
        let Self { what, index } = self;
        let problem = format!("{what} has {count} {unit}, and the model takes at most {most}; split it or shorten it");
        Error::TooLong { index, problem }
    }
}

impl Encoder {
    /// The ids of `text` alone.
    pub(crate) fn pieces(&self, text: &str, place: Place) -> Result<Vec<u32>> {
        Cancel::check()?;
        match text.len() {
            bytes if bytes > MAX_TEXT_BYTES => Err(place.too_long(bytes, "bytes", MAX_TEXT_BYTES)),
            _ if self.settings().lowercases => self.tokenizer().encode(&text.to_lowercase()),
            _ => self.tokenizer().encode(text),
        }
    }

    pub(crate) fn sequence(&self, first: &[u32], second: Option<&[u32]>, place: Place) -> Result<Sequence> {
        let (cls, sep) = (self.tokenizer().cls(), self.tokenizer().sep());
        let mut ids = [&[cls], first, &[sep]].concat();
        let first_length = ids.len();
        ids.extend(second.into_iter().flat_map(|second| second.iter().chain([&sep])));
        match self.settings().max_tokens {
            most if ids.len() > most => Err(place.too_long(ids.len(), "tokens", most)),
            _ => Ok(Sequence { ids, first_length }),
        }
    }

    /// What lies between `[CLS]` and `[SEP]`. Those two are the only sign that ids are this model's, and not another
    /// tokeniser's, which would give a vector of some other text.
    pub(crate) fn pieces_of_ids<'i>(&self, ids: &'i [u32], place: Place) -> Result<&'i [u32]> {
        let (cls, sep, vocab) = (self.tokenizer().cls(), self.tokenizer().sep(), self.tokenizer().vocab_size());
        let foreign = |why| Error::Request(format!("{} does not hold this model's token ids: {why}", place.what));
        let pieces = ids.strip_prefix(&[cls]).and_then(|rest| rest.strip_suffix(&[sep]));
        let pieces =
            pieces.ok_or_else(|| foreign(format!("they start with {cls} ([CLS]) and end with {sep} ([SEP])")))?;
        match pieces.iter().find(|&&id| id as usize >= vocab) {
            Some(id) => Err(foreign(format!("they are below {vocab}, and {id} is not"))),
            None => Ok(pieces),
        }
    }
}
