//! What a language model is to continue: OpenAI's prompts, read up to the limits and no further.

use ggml_models::llm::{Message, TemplateOptions};

use crate::error::{ApiError, ApiResult, TOO_LONG};
use crate::json::Json;

/// A text is refused without being tokenised if it has more bytes than this, and than so many for each token of context.
const MAX_PROMPT_BYTES: usize = 256 << 10;
const MAX_BYTES_A_TOKEN: usize = 16;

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

    pub fn check_bytes(self, field: &str, bytes: usize) -> ApiResult<()> {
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
