//! Turns generated ids into streamed text.
#![allow(unused_variables)]

use ggml_common::Result;

use crate::{Prompt, Tokenizer};

/// The text that has become certain since the last one. Either part may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delta {
    /// More of the reasoning, without its tags.
    pub reasoning: String,
    /// More of the answer.
    pub text: String,
}

/// Decodes one reply, an id at a time.
#[derive(Debug)]
pub struct ReplyDecoder(());

impl ReplyDecoder {
    /// Starts the reply to `prompt`. It stops at a stop id, or before the first of `stop_strings` in the answer.
    pub fn new(tokenizer: &Tokenizer, prompt: &Prompt, stop_strings: &[String]) -> Result<Self> {
        todo!()
    }

    /// Takes the next id. A stop id adds no text, and ids after a stop are ignored.
    pub fn push(&mut self, id: u32) -> Delta {
        todo!()
    }

    /// Whether a stop id or a stop string has ended the reply.
    pub fn is_stopped(&self) -> bool {
        todo!()
    }

    /// Ends the reply, and returns what was held back.
    pub fn flush(&mut self) -> Delta {
        todo!()
    }
}
