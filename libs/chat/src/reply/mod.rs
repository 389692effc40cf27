//! Turns generated ids into streamed reasoning, answer and tool calls.

mod calls;

use std::mem;

use ggml_common::{Error, Result};

use self::calls::CallReader;
use crate::dialect::{Dialect, END_THINK, MARKERS, THINK, harmony};
use crate::matcher::Matcher;
use crate::{AnswerFormat, CallDelta, Prompt, Tokenizer};

/// A reply with no header within this many bytes is not in Harmony after all.
const MAX_HEADER_BYTES: usize = 512;

/// What has become certain since the last one. Any part may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delta {
    /// More of the reasoning, without its tags.
    pub reasoning: String,
    /// More of the answer.
    pub text: String,
    /// More of the tool calls.
    pub calls: Vec<CallDelta>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Before the tag that opens reasoning. If none comes, `in_reasoning` says what this was.
    Opening {
        in_reasoning: bool,
    },
    /// The header of a message in Harmony.
    Header,
    /// `started` once there has been more than whitespace.
    Reasoning {
        started: bool,
    },
    /// The whitespace after the reasoning.
    Gap,
    /// The start of an answer, which may yet be a call.
    Lead,
    Answer,
    Calls,
    Stopped,
    Flushed,
}

/// Decodes one reply, an id at a time. The text does not depend on how it was cut into tokens.
#[derive(Debug)]
pub struct ReplyDecoder {
    tokenizer: Tokenizer,
    dialect: Dialect,
    phase: Phase,
    /// Whether a space at the very start is the one that SentencePiece puts before every text.
    skip_space: bool,
    /// The start of a character.
    partial: Vec<u8>,
    /// Whitespace that may come before a tag, or end the reasoning.
    space: String,
    /// What may be the start of an opening tag, or a header so far.
    tag: String,
    has_reasoned: bool,
    end_of_reasoning: Matcher,
    call_openings: Vec<String>,
    /// What may end an answer: a call, or the end of a message in Harmony.
    answer_ending: Option<&'static str>,
    end_of_answer: Matcher,
    stop_strings: Matcher,
    calls: CallReader,
}

impl ReplyDecoder {
    /// Starts the reply to `prompt`. It stops at a stop id, or before the first of `stop_strings` in the answer.
    pub fn new(tokenizer: &Tokenizer, prompt: &Prompt, stop_strings: &[String]) -> Result<Self> {
        if stop_strings.iter().any(String::is_empty) {
            return Err(Error::Request("a stop string cannot be empty".into()));
        }
        let dialect = *tokenizer.dialect();
        let is_free_chat = prompt.is_chat && prompt.format == AnswerFormat::Text;
        let open_call = Some(dialect.calls.open).filter(|open| !open.is_empty() && !prompt.tools.is_empty());
        let answer_ending = if dialect.is_harmony { Some(harmony::END) } else { open_call }.filter(|_| is_free_chat);
        Ok(Self {
            tokenizer: tokenizer.clone(),
            dialect,
            phase: match (prompt.is_chat, prompt.in_reasoning) {
                (false, _) => Phase::Answer,
                (true, false) if dialect.is_harmony => Phase::Header,
                (true, in_reasoning) => Phase::Opening { in_reasoning },
            },
            skip_space: is_free_chat && tokenizer.adds_space(),
            partial: Vec::new(),
            space: String::new(),
            tag: String::new(),
            has_reasoned: false,
            end_of_reasoning: Matcher::new([dialect.close_reasoning]),
            call_openings: dialect.call_openings(&prompt.tools),
            answer_ending,
            end_of_answer: Matcher::new(answer_ending),
            stop_strings: Matcher::new(stop_strings.iter().map(String::as_str)),
            calls: CallReader::new(dialect.calls, prompt.tools.clone()),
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
        let is_awaited = |marker: &&str| marker.as_bytes() == bytes && self.awaits(marker);
        if self.tokenizer.is_control(id) && !MARKERS.iter().any(is_awaited) {
            return delta;
        }
        let bytes = [&mem::take(&mut self.partial), bytes].concat();
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            self.take_all(chunk.valid(), &mut delta);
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
        if self.phase == Phase::Header && self.tag.contains("<|") {
            self.tag.clear();
        }
        while matches!(self.phase, Phase::Opening { .. } | Phase::Header | Phase::Lead) {
            self.give_up_tag(&mut delta);
        }
        let mut rest = String::new();
        self.end_of_reasoning.flush(&mut rest);
        self.reason(&mem::take(&mut rest), &mut delta);
        self.end_of_answer.flush(&mut rest);
        self.answer(&rest, &mut delta);
        self.stop_strings.flush(&mut delta.text);
        if !self.is_stopped() {
            self.phase = Phase::Flushed;
        }
        delta
    }

    /// Whether a control token means something here, and so is read as its text.
    fn awaits(&self, marker: &str) -> bool {
        let opens_call = || self.call_openings.iter().any(|opening| opening.starts_with(marker));
        [THINK, END_THINK].contains(&marker)
            || match self.phase {
                Phase::Header | Phase::Calls => true,
                Phase::Opening { .. } if self.dialect.open_reasoning.starts_with(marker) => true,
                Phase::Opening { in_reasoning: true } | Phase::Reasoning { .. } => {
                    marker == self.dialect.close_reasoning
                }
                Phase::Opening { .. } | Phase::Gap | Phase::Lead => opens_call(),
                _ => self.answer_ending == Some(marker),
            }
    }

    fn take_all(&mut self, text: &str, delta: &mut Delta) {
        text.chars().for_each(|c| self.take(c, delta));
    }

    fn take(&mut self, c: char, delta: &mut Delta) {
        if mem::take(&mut self.skip_space) && c == ' ' {
            return;
        }
        let mut passed = String::new();
        match self.phase {
            Phase::Opening { .. } | Phase::Lead if self.tag.is_empty() && c.is_whitespace() => self.space.push(c),
            Phase::Opening { .. } => {
                self.tag.push(c);
                if self.tag == self.dialect.open_reasoning {
                    self.begin(Phase::Reasoning { started: false });
                } else if !self.dialect.open_reasoning.starts_with(&self.tag) {
                    self.give_up_tag(delta);
                }
            }
            Phase::Header => {
                self.tag.push(c);
                if self.tag.ends_with(harmony::END_OF_HEADER) {
                    self.follow_header(delta);
                } else if self.tag.len() > MAX_HEADER_BYTES {
                    self.give_up_tag(delta);
                }
            }
            Phase::Reasoning { .. } => {
                let has_ended = self.end_of_reasoning.push(c, &mut passed);
                self.reason(&passed, delta);
                if has_ended {
                    self.begin(if self.dialect.is_harmony { Phase::Header } else { Phase::Gap });
                }
            }
            Phase::Gap if c.is_whitespace() => {}
            Phase::Gap => {
                self.phase = Phase::Lead;
                self.take(c, delta);
            }
            Phase::Lead => {
                self.tag.push(c);
                if self.call_openings.contains(&self.tag) {
                    let opening = self.begin(Phase::Calls);
                    self.take_all(&opening, delta);
                } else if !self.call_openings.iter().any(|opening| opening.starts_with(&self.tag)) {
                    self.give_up_tag(delta);
                }
            }
            Phase::Answer => {
                let has_ended = self.end_of_answer.push(c, &mut passed);
                self.answer(&passed, delta);
                if has_ended && !self.is_stopped() {
                    self.stop_strings.flush(&mut delta.text);
                    self.begin(if self.dialect.is_harmony { Phase::Header } else { Phase::Calls });
                    self.take_all(self.dialect.calls.open, delta);
                }
            }
            Phase::Calls => self.calls.push(c, &mut delta.calls),
            Phase::Stopped | Phase::Flushed => {}
        }
    }

    /// Drops what was held, and gives the tag.
    fn begin(&mut self, phase: Phase) -> String {
        self.phase = phase;
        self.space.clear();
        mem::take(&mut self.tag)
    }

    /// No tag came, so what was held is ordinary text.
    fn give_up_tag(&mut self, delta: &mut Delta) {
        self.phase = match self.phase {
            Phase::Opening { in_reasoning: true } => Phase::Reasoning { started: false },
            Phase::Opening { .. } if !self.call_openings.is_empty() => Phase::Lead,
            _ => Phase::Answer,
        };
        let held = mem::take(&mut self.space) + &mem::take(&mut self.tag);
        self.take_all(&held, delta);
    }

    /// A message to a function is a call. One to a built-in tool, of which there are none here, counts as reasoning.
    fn follow_header(&mut self, delta: &mut Delta) {
        let header = self.begin(Phase::Answer);
        if header.contains(self.dialect.calls.before_name) {
            self.phase = Phase::Calls;
            self.take_all(&header, delta);
        } else if header.contains("<|channel|>analysis") || header.contains(" to=") {
            self.phase = Phase::Reasoning { started: self.has_reasoned };
            self.space.push_str(if self.has_reasoned { "\n\n" } else { "" });
        }
    }

    /// Passes reasoning on, less the whitespace at its ends.
    fn reason(&mut self, text: &str, delta: &mut Delta) {
        for c in text.chars() {
            if !c.is_whitespace() {
                delta.reasoning.extend(self.space.drain(..).chain([c]));
                self.phase = Phase::Reasoning { started: true };
                self.has_reasoned = true;
            } else if self.phase == (Phase::Reasoning { started: true }) {
                self.space.push(c);
            }
        }
    }

    /// Passes the answer on, up to a stop string.
    fn answer(&mut self, text: &str, delta: &mut Delta) {
        if !self.is_stopped() && text.chars().any(|c| self.stop_strings.push(c, &mut delta.text)) {
            self.phase = Phase::Stopped;
        }
    }
}
