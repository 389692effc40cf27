//! Turns generated ids into streamed text.

use std::mem;

use ggml_common::{Error, Result};

use crate::matcher::Matcher;
use crate::message::{END_THINK, THINK};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// So far only whitespace, and `matched` bytes of `<think>`. If no tag comes, `in_reasoning` says what this was.
    Opening {
        matched: usize,
        in_reasoning: bool,
    },
    /// `started` once there has been more than whitespace.
    Reasoning {
        started: bool,
    },
    /// The whitespace after `</think>`.
    Gap,
    Answer,
    Stopped,
    Flushed,
}

/// Decodes one reply, an id at a time. The text does not depend on how it was cut into tokens.
#[derive(Debug)]
pub struct ReplyDecoder {
    tokenizer: Tokenizer,
    phase: Phase,
    /// Whether a space at the very start is the one that SentencePiece puts before every text.
    skip_space: bool,
    /// The start of a character.
    partial: Vec<u8>,
    /// The opening so far, or whitespace that may be the end of the reasoning.
    held: String,
    end_of_reasoning: Matcher,
    stop_strings: Matcher,
}

impl ReplyDecoder {
    /// Starts the reply to `prompt`. It stops at a stop id, or before the first of `stop_strings` in the answer.
    pub fn new(tokenizer: &Tokenizer, prompt: &Prompt, stop_strings: &[String]) -> Result<Self> {
        if stop_strings.iter().any(String::is_empty) {
            return Err(Error::Request("a stop string cannot be empty".into()));
        }
        let opening = Phase::Opening { matched: 0, in_reasoning: prompt.in_reasoning };
        Ok(Self {
            tokenizer: tokenizer.clone(),
            phase: if prompt.is_chat { opening } else { Phase::Answer },
            skip_space: prompt.is_chat && tokenizer.adds_space(),
            partial: Vec::new(),
            held: String::new(),
            end_of_reasoning: Matcher::new([END_THINK]),
            stop_strings: Matcher::new(stop_strings.iter().map(String::as_str)),
        })
    }

    /// Takes the next id. Stop ids and other control tokens add no text, and ids after a stop are ignored.
    pub fn push(&mut self, id: u32) -> Delta {
        if self.tokenizer.stop_ids().contains(&id) {
            let delta = self.flush();
            self.phase = Phase::Stopped;
            return delta;
        }
        let mut delta = Delta::default();
        let bytes = self.tokenizer.token_bytes(id);
        let is_tag = [THINK, END_THINK].iter().any(|tag| tag.as_bytes() == bytes);
        if self.tokenizer.is_control(id) && !is_tag {
            return delta;
        }
        let bytes = [&mem::take(&mut self.partial), bytes].concat();
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            chunk.valid().chars().for_each(|c| self.take(c, &mut delta));
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    self.partial = chunk.invalid().into()
                }
                Err(_) => self.take(char::REPLACEMENT_CHARACTER, &mut delta),
            }
        }
        delta
    }

    /// Whether a stop id or a stop string has ended the reply.
    pub fn is_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    /// Ends the reply, and returns what was held back. An unfinished character becomes U+FFFD.
    pub fn flush(&mut self) -> Delta {
        let mut delta = Delta::default();
        if !mem::take(&mut self.partial).is_empty() {
            self.take(char::REPLACEMENT_CHARACTER, &mut delta);
        }
        self.leave_opening(&mut delta);
        let mut rest = String::new();
        self.end_of_reasoning.flush(&mut rest);
        self.reason(&rest, &mut delta);
        self.stop_strings.flush(&mut delta.text);
        if !self.is_stopped() {
            self.phase = Phase::Flushed;
        }
        delta
    }

    fn take(&mut self, c: char, delta: &mut Delta) {
        if mem::take(&mut self.skip_space) && c == ' ' {
            return;
        }
        match self.phase {
            Phase::Opening { matched, in_reasoning } => {
                self.held.push(c);
                if !THINK[matched..].starts_with(c) {
                    if matched > 0 || !c.is_whitespace() {
                        self.leave_opening(delta);
                    }
                } else if matched + 1 < THINK.len() {
                    self.phase = Phase::Opening { matched: matched + 1, in_reasoning };
                } else {
                    self.held.clear();
                    self.phase = Phase::Reasoning { started: false };
                }
            }
            Phase::Reasoning { .. } => {
                let mut passed = String::new();
                let has_ended = self.end_of_reasoning.push(c, &mut passed);
                self.reason(&passed, delta);
                if has_ended {
                    self.phase = Phase::Gap;
                }
            }
            Phase::Gap if c.is_whitespace() => {}
            Phase::Gap | Phase::Answer => {
                self.phase = if self.stop_strings.push(c, &mut delta.text) { Phase::Stopped } else { Phase::Answer };
            }
            Phase::Stopped | Phase::Flushed => {}
        }
    }

    /// No `<think>` came, so what was held is ordinary text.
    fn leave_opening(&mut self, delta: &mut Delta) {
        if let Phase::Opening { in_reasoning, .. } = self.phase {
            self.phase = if in_reasoning { Phase::Reasoning { started: false } } else { Phase::Answer };
            mem::take(&mut self.held).chars().for_each(|c| self.take(c, delta));
        }
    }

    /// Passes reasoning on, less the whitespace at its ends.
    fn reason(&mut self, text: &str, delta: &mut Delta) {
        for c in text.chars() {
            if !c.is_whitespace() {
                delta.reasoning.extend(self.held.drain(..).chain([c]));
                self.phase = Phase::Reasoning { started: true };
            } else if self.phase == (Phase::Reasoning { started: true }) {
                self.held.push(c);
            }
        }
    }
}
