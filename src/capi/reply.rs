//! What a reply is asked with, and what it is made of.

use std::ffi::c_char;
use std::mem::offset_of;

use super::arguments::{array, invalid, optional_text, required_text};
use super::cancel::{Watch, gm_cancel};
use super::sized::{self, Growable, gm_maybe_float, gm_maybe_uint};
use super::status::Outcome;
use crate::llm::{AnswerFormat, ReplyOptions, TemplateOptions, Tool};

/// How one reply is generated. A sampling option that is not set has the value that the model's files ask for, and is
/// off if they name none. Sampling applies the penalties, then temperature, top-k, top-p and min-p.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_reply_options {
    /// `sizeof(gm_reply_options)`.
    pub size: usize,
    /// Ends the reply.
    pub cancel: *const gm_cancel,
    /// The answer ends before the first of these. It may be null if there are none.
    pub stop_strings: *const *const c_char,
    /// How many there are.
    pub stop_string_count: usize,
    /// The most tokens to generate. The context is always a limit.
    pub max_tokens: gm_maybe_uint,
    /// Fixes the draws, which otherwise differ each time.
    pub seed: gm_maybe_uint,
    /// Divides the logits. Zero always takes the most likely token.
    pub temperature: gm_maybe_float,
    /// Keeps this many of the most likely tokens. Zero keeps all.
    pub top_k: gm_maybe_uint,
    /// Keeps the fewest tokens whose probabilities add up to this.
    pub top_p: gm_maybe_float,
    /// Drops tokens less likely than this times the most likely one.
    pub min_p: gm_maybe_float,
    /// Above 1, makes tokens in the prompt or the reply less likely.
    pub repetition_penalty: gm_maybe_float,
    /// Is subtracted from a token's logit for each time that it is in the reply.
    pub frequency_penalty: gm_maybe_float,
    /// Is subtracted from a token's logit if it is in the reply.
    pub presence_penalty: gm_maybe_float,
    /// The answer is JSON that is valid for this JSON Schema. Set at most one of this and the next two.
    pub json_schema: *const c_char,
    /// The answer matches this regular expression.
    pub regex: *const c_char,
    /// The answer follows this grammar, in Lark.
    pub grammar: *const c_char,
    /// What the model may call: a JSON list, as in OpenAI's API.
    pub tools: *const c_char,
    /// "auto", which null is too, "none", "required", or a tool's name.
    pub tool_choice: *const c_char,
    /// Unless this is zero, the reply has at most one call.
    pub no_parallel_tool_calls: usize,
    /// "none", "low", "medium" or "high", for a model whose template takes it.
    pub reasoning_effort: *const c_char,
    /// Tokens whose logits are to change. It may be null if there are none.
    pub bias_tokens: *const u32,
    /// What is added to each. Minus infinity rules a token out.
    pub biases: *const f32,
    /// How many there are.
    pub bias_count: usize,
}

// SAFETY: four words, then numbers in multiples of 64 bits, then ten words.
unsafe impl Growable for gm_reply_options {
    const FIRST_SIZE: usize = offset_of!(Self, json_schema);
}

/// What one token adds to a reply. Either string may be empty, as text is held back while it could be half a character
/// or a stop string. Both are whole UTF-8 with a zero byte after them, and a model may write zero bytes of its own.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_token {
    /// The caller sets this to `sizeof(gm_token)`.
    pub size: usize,
    /// More of the answer.
    pub text: *const c_char,
    /// In bytes.
    pub text_length: usize,
    /// More of what a reasoning model thinks before it answers, without the tags.
    pub reasoning: *const c_char,
    /// In bytes.
    pub reasoning_length: usize,
    /// The token's id, or -1 for the one that stops the reply.
    pub id: isize,
    /// How many tool calls have begun. `gm_chat_tool_call` gives each as far as it has come.
    pub tool_call_count: usize,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_token {
    const FIRST_SIZE: usize = offset_of!(Self, tool_call_count);
}

/// Why a reply ended: one of `GM_FINISH_*`. Later versions may add reasons.
pub type gm_finish_reason = i32;

/// The model ended it, or came to a stop string.
pub const GM_FINISH_STOP: gm_finish_reason = 1;
/// It reached `max_tokens`, or filled the context.
pub const GM_FINISH_LENGTH: gm_finish_reason = 2;
/// Its `gm_cancel` was requested.
pub const GM_FINISH_CANCELLED: gm_finish_reason = 3;
/// The model has called tools, and awaits `gm_chat_send_results`.
pub const GM_FINISH_TOOL_CALLS: gm_finish_reason = 4;

/// A whole reply: its tokens joined.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_reply {
    /// The caller sets this to `sizeof(gm_reply)`.
    pub size: usize,
    /// The answer.
    pub text: *const c_char,
    /// In bytes.
    pub text_length: usize,
    /// The reasoning.
    pub reasoning: *const c_char,
    /// In bytes.
    pub reasoning_length: usize,
    /// How many tokens were generated, without the one that stopped the reply.
    pub tokens: u32,
    /// Why it ended.
    pub finish_reason: gm_finish_reason,
    /// How many tool calls it ends with. The last may be incomplete unless the reason is `GM_FINISH_TOOL_CALLS`.
    pub tool_call_count: usize,
}

// SAFETY: five words, a pair of 32-bit integers, and a word.
unsafe impl Growable for gm_reply {
    const FIRST_SIZE: usize = offset_of!(Self, tool_call_count);
}

/// A model's call to a tool.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_tool_call {
    /// The caller sets this to `sizeof(gm_tool_call)`.
    pub size: usize,
    /// The tool.
    pub name: *const c_char,
    /// An object in JSON.
    pub arguments: *const c_char,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_tool_call {}

/// # Safety
/// `options` follows the header's rules.
pub(super) unsafe fn read_reply_options(
    options: *const gm_reply_options,
) -> Outcome<(ReplyOptions, TemplateOptions, Watch)> {
    // SAFETY: the caller's promise.
    let options = unsafe { sized::read(options) }?;
    if options.stop_strings.is_null() && options.stop_string_count > 0 {
        return Err(invalid("stop_strings", format_args!("is null, but its count is {}", options.stop_string_count)));
    }
    let mut reply = ReplyOptions::default().max_tokens(options.max_tokens.count());
    for index in 0..options.stop_string_count {
        // SAFETY: the caller's promise, which covers that many strings.
        let text = unsafe { required_text(&format!("stop_strings[{index}]"), options.stop_strings.add(index).read()) };
        reply.stop_strings.push(text?.into());
    }
    // SAFETY: the caller's promise, which covers that many of each.
    let (tokens, biases) = unsafe {
        (
            array("bias_tokens", options.bias_tokens, options.bias_count)?,
            array("biases", options.biases, options.bias_count)?,
        )
    };
    reply.logit_bias = tokens.iter().copied().zip(biases.iter().copied()).collect();
    let sampling = &mut reply.sampling;
    sampling.seed = options.seed.get();
    sampling.top_k = options.top_k.count().unwrap_or(sampling.top_k);
    sampling.temperature = options.temperature.get().unwrap_or(sampling.temperature);
    sampling.top_p = options.top_p.get().unwrap_or(sampling.top_p);
    sampling.min_p = options.min_p.get().unwrap_or(sampling.min_p);
    sampling.repetition_penalty = options.repetition_penalty.get().unwrap_or(sampling.repetition_penalty);
    sampling.frequency_penalty = options.frequency_penalty.get().unwrap_or(sampling.frequency_penalty);
    sampling.presence_penalty = options.presence_penalty.get().unwrap_or(sampling.presence_penalty);
    // SAFETY: the caller's promise.
    unsafe { Ok((reply, read_template_options(&options)?, Watch::new(options.cancel))) }
}

/// # Safety
/// The strings of `options` follow the header's rules.
unsafe fn read_template_options(options: &gm_reply_options) -> Outcome<TemplateOptions> {
    // SAFETY: the caller's promise.
    let text = |name, pointer| unsafe { optional_text(name, pointer) };
    let mut template = TemplateOptions::default();
    if let Some(effort) = text("reasoning_effort", options.reasoning_effort)? {
        template = template.with_reasoning_effort(effort)?;
    }
    let formats =
        (text("json_schema", options.json_schema)?, text("regex", options.regex)?, text("grammar", options.grammar)?);
    template.format = match formats {
        (None, None, None) => AnswerFormat::Text,
        (Some(schema), None, None) => AnswerFormat::parse_schema(schema)?,
        (None, Some(pattern), None) => AnswerFormat::Regex(pattern.into()),
        (None, None, Some(grammar)) => AnswerFormat::Grammar(grammar.into()),
        _ => return Err(invalid("options", "sets more than one of `json_schema`, `regex` and `grammar`")),
    };
    template.tools = text("tools", options.tools)?.map(Tool::parse_list).transpose()?.unwrap_or_default();
    template.tool_choice = text("tool_choice", options.tool_choice)?.map(Into::into).unwrap_or_default();
    template.parallel_tool_calls = options.no_parallel_tool_calls == 0;
    Ok(template)
}
