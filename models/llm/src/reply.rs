//! What a reply is asked with, and what it is made of.

use std::collections::BTreeMap;

use ggml_chat::{CallDelta, Logprobs, Message, SamplingOptions, ToolCall};

/// How one reply is generated. The default samples as the model's files ask, until the model stops.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ReplyOptions {
    /// How tokens are chosen, and whether log-probabilities are reported.
    pub sampling: SamplingOptions,
    /// The most tokens to generate. The context is always a limit.
    pub max_tokens: Option<usize>,
    /// The answer ends before the first of these.
    pub stop_strings: Vec<String>,
    /// Goes on past the model's stop ids, so that a benchmark gets replies of one length.
    pub ignore_stop_ids: bool,
    /// What to add to the logits of some tokens. Minus infinity rules a token out.
    pub logit_bias: BTreeMap<u32, f32>,
}

impl ReplyOptions {
    /// Always takes the most likely token, after any penalties.
    pub fn greedy() -> Self {
        Self { sampling: SamplingOptions::greedy(), ..Self::default() }
    }

    /// Sets the most tokens to generate.
    #[must_use]
    pub fn max_tokens(self, tokens: impl Into<Option<usize>>) -> Self {
        Self { max_tokens: tokens.into(), ..self }
    }
}

/// What one step adds to a reply. The text may lag the token, while it could be half a character or a stop string.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Chunk {
    /// The new token. `None` at a stop id, whose chunk holds only text that was kept back.
    pub id: Option<u32>,
    /// More of the answer.
    pub text: String,
    /// More of the reasoning.
    pub reasoning: String,
    /// More of the tool calls.
    pub calls: Vec<CallDelta>,
    /// The token's log-probabilities, if they were asked for.
    pub logprobs: Option<Logprobs>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// At a stop id or a stop string.
    Stop,
    /// It reached `max_tokens`, or filled the context.
    Length,
    /// The caller ended it.
    Cancelled,
    /// The model has called tools, and awaits their results.
    ToolCalls,
}

impl FinishReason {
    /// `stop`, `length`, `cancelled` or `tool_calls`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Cancelled => "cancelled",
            Self::ToolCalls => "tool_calls",
        }
    }
}

/// A whole reply: its chunks joined.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The prompt's tokens.
    pub prompt_ids: Vec<u32>,
    /// How many of them were in the cache already, and so were not computed.
    pub cached_tokens: usize,
    /// The generated tokens, without the stop id.
    pub ids: Vec<u32>,
    /// The answer.
    pub text: String,
    /// What a reasoning model thought before it, without the tags.
    pub reasoning: String,
    /// The calls that it ends with. The last may be incomplete unless the reason is [`FinishReason::ToolCalls`].
    pub tool_calls: Vec<ToolCall>,
    /// How many of `ids` added to the reasoning.
    pub reasoning_tokens: usize,
    /// One entry for each of `ids` if they were asked for, and otherwise none.
    pub logprobs: Vec<Logprobs>,
    /// Why it ended.
    pub finish_reason: FinishReason,
}

impl Reply {
    /// The reply as a turn of its conversation. Calls that were cut short are left out.
    pub fn to_message(&self) -> Message {
        let mut message = Message::assistant(&self.text);
        if self.finish_reason == FinishReason::ToolCalls {
            message.tool_calls.clone_from(&self.tool_calls);
            message.reasoning.clone_from(&self.reasoning);
        }
        message
    }
}
