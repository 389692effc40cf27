//! What a language model is to continue: OpenAI's messages or prompts, read up to the limits and no further.

use ggml_models::llm::{Message, Role, TemplateOptions};

use crate::error::{ApiError, ApiResult};
use crate::json::Json;

/// A text is refused without being tokenised if it has more bytes than this, and than so many for each token of context.
const MAX_PROMPT_BYTES: usize = 256 << 10;
const MAX_BYTES_A_TOKEN: usize = 16;
/// What a message counts for besides its text, so that a flood of empty ones is too long too.
const MESSAGE_BYTES: usize = 16;
const TOO_LONG: &str = "context_length_exceeded";

pub enum Input {
    Messages(Vec<Message>, TemplateOptions),
    Text(String),
    Ids(Vec<u32>),
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub context: usize,
    /// For all of a request's prompts together.
    pub choices: usize,
}

impl Limits {
    pub fn check_tokens(self, field: &str, tokens: usize) -> ApiResult<()> {
        match tokens {
            0 => Err(ApiError::invalid(field, "has no tokens")),
            _ if tokens >= self.context => Err(self.too_many_tokens(field, tokens)),
            _ => Ok(()),
        }
    }

    pub fn too_many_tokens(self, field: &str, tokens: impl std::fmt::Display) -> ApiError {
        let problem = format!("has {tokens} tokens, and the context holds {}, with the reply", self.context);
        ApiError::invalid(field, problem).with_code(TOO_LONG)
    }

    fn check_bytes(self, field: &str, bytes: usize) -> ApiResult<()> {
        let (context, most) = (self.context, MAX_PROMPT_BYTES.max(self.context.saturating_mul(MAX_BYTES_A_TOKEN)));
        if bytes > most {
            let problem =
                format!("has {bytes} bytes or more, and the limit is {most} for a context of {context} tokens");
            return Err(ApiError::invalid(field, problem).with_code(TOO_LONG));
        }
        Ok(())
    }
}

/// A string, a list of tokens, or a list of either. Each gets `choices` replies.
pub fn prompts(prompt: Json, choices: usize, limits: Limits) -> ApiResult<Vec<Input>> {
    let mut inputs = Vec::new();
    let Some(count) = prompt.length() else { return Ok(vec![one_prompt(prompt, limits)?]) };
    let Some(first) = prompt.first() else { return Err(ApiError::invalid("prompt", "is an empty list")) };
    if !(first.is_text() || first.is_list()) {
        return Ok(vec![one_prompt(prompt, limits)?]);
    }
    if count * choices > limits.choices {
        let problem = format!("asks for {} choices, and the limit is {}", count * choices, limits.choices);
        return Err(ApiError::invalid("prompt", problem));
    }
    prompt.items(|_, item| one_prompt(item, limits).map(|input| inputs.push(input))).transpose()?;
    Ok(inputs)
}

fn one_prompt(prompt: Json, limits: Limits) -> ApiResult<Input> {
    let wrong = || ApiError::invalid("prompt", "must be a string, a list of tokens, or a list of either");
    let Some(count) = prompt.length() else {
        let read = |text: &str| limits.check_bytes("prompt", text.len()).map(|()| Input::Text(text.into()));
        return prompt.text(read).ok_or_else(wrong)?;
    };
    limits.check_tokens("prompt", count)?;
    let mut ids = Vec::with_capacity(count);
    prompt.items(|_, id| id.short().map(|id| ids.push(id)).ok_or_else(wrong)).transpose()?;
    Ok(Input::Ids(ids))
}

pub fn messages(list: Json, limits: Limits) -> ApiResult<Vec<Message>> {
    let (mut messages, mut bytes) = (Vec::new(), 0);
    let mut count = |more: usize| {
        bytes += more;
        limits.check_bytes("messages", bytes)
    };
    let read = |index, item| message(item, &format!("messages[{index}]"), &mut count).map(|one| messages.push(one));
    list.items(read).ok_or_else(|| ApiError::invalid("messages", "must be a list of messages"))??;
    if messages.is_empty() {
        return Err(ApiError::invalid("messages", "needs at least one message"));
    }
    Ok(messages)
}

/// Other keys pass, because clients send back the whole of each reply. Text goes through `count` before it is kept.
fn message(message: Json, place: &str, count: &mut impl FnMut(usize) -> ApiResult<()>) -> ApiResult<Message> {
    const KEYS: [&str; 5] = ["role", "content", "tool_calls", "function_call", "audio"];
    let [role, content, unsupported @ ..] = message.pick(KEYS)?;
    let role = match role.short::<String>().as_deref() {
        Some("system" | "developer") => Role::System,
        Some("user") => Role::User,
        Some("assistant") => Role::Assistant,
        _ => return Err(ApiError::invalid(&format!("{place}.role"), "must be system, developer, user or assistant")),
    };
    let is_set = |value: &Json| !value.is_null() && value.length() != Some(0);
    if let Some(index) = unsupported.iter().position(is_set) {
        return Err(ApiError::unsupported(&format!("{place}.{}", KEYS[2 + index])));
    }

    count(MESSAGE_BYTES)?;
    let mut text = String::new();
    let mut add = |more: &str| count(more.len()).map(|()| text.push_str(more));
    let outcome = content.text(&mut add).or_else(|| {
        content.items(|index, part| {
            add(if index > 0 { "\n" } else { "" })?;
            let refuse = |problem: &str| Err(ApiError::invalid(&format!("{place}.content[{index}]"), problem));
            let [kind, text] = part.pick(["type", "text"])?;
            match kind.short::<String>().as_deref() {
                Some("text") if text.is_text() => text.text(&mut add).unwrap_or(Ok(())),
                Some("text") | None => refuse(r#"must be {"type": "text", "text": a string}"#),
                Some(other) => refuse(&format!("is of type {other:.40}, and only text is supported")),
            }
        })
    });
    match outcome {
        Some(outcome) => outcome.map(|()| Message::new(role, text)),
        None if content.is_null() && role == Role::Assistant => Ok(Message::new(role, text)),
        None => Err(ApiError::invalid(&format!("{place}.content"), "must be a string or a list of parts")),
    }
}
