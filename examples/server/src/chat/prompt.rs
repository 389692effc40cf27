//! From a request's input to tokens that fit the context.

use ggml_models::llm::{AnswerFormat, Message, Prompt, TemplateOptions, Tokenizer};
use ggml_models::text::floor_char_boundary;

use super::input::{Input, Limits};
use super::request::{ChatRequest, Kind};
use crate::error::{ApiError, ApiResult};

/// The pieces in which a long text is counted, and the most tokens that a cut adds.
const PIECE_BYTES: usize = 2048;
const TOKENS_A_CUT: usize = 32;

pub struct PromptEncoder {
    pub tokenizer: Tokenizer,
    pub limits: Limits,
    pub vocabulary: usize,
}

impl PromptEncoder {
    pub fn encode(&self, input: Input, request: &ChatRequest) -> ApiResult<Prompt> {
        let (field, format_field) = (request.kind.input_field(), request.kind.format_field());
        let refused = |error| ApiError::refused(error).about(field);
        let prompt = match input {
            Input::Messages(messages, template) => return self.chat(&messages, &template, request.kind),
            Input::Text(text) => {
                self.check_roughly(&text, field)?;
                self.tokenizer.raw_prompt(&text).map_err(refused)?
            }
            Input::Ids(ids) => ids.into(),
        };
        self.limits.check_tokens(field, prompt.ids.len())?;
        self.check_ids(&prompt.ids, field)?;
        self.tokenizer
            .constrain(prompt, &request.raw_format)
            .map_err(|error| ApiError::refused(error).about(format_field))
    }

    pub fn chat(&self, messages: &[Message], template: &TemplateOptions, kind: Kind) -> ApiResult<Prompt> {
        let field = kind.input_field();
        let refused = |field| move |error| ApiError::refused(error).about(field);
        if !self.tokenizer.has_template() {
            return Err(ApiError::invalid("model", "has no chat template; use /v1/completions"));
        }
        self.check_roughly(&self.tokenizer.chat_text(messages, template).map_err(refused(field))?, field)?;
        // The messages have been rendered, so what fails now is a schema.
        let culprit = match template.format {
            AnswerFormat::Text if template.tools.is_empty() => field,
            AnswerFormat::Text => "tools",
            _ => kind.format_field(),
        };
        let prompt = self.tokenizer.chat_prompt(messages, template).map_err(refused(culprit))?;
        self.limits.check_tokens(field, prompt.ids.len())?;
        self.check_ids(&prompt.ids, field).map(|()| prompt)
    }

    pub fn check_ids<'i>(&self, ids: impl IntoIterator<Item = &'i u32>, field: &str) -> ApiResult<()> {
        let vocabulary = self.vocabulary;
        match ids.into_iter().find(|&&id| id as usize >= vocabulary) {
            Some(id) => Err(ApiError::invalid(field, format!("has token {id}, and the model has {vocabulary} tokens"))),
            None => Ok(()),
        }
    }

    /// Tokenising takes over a hundred times a text's size in memory. So a long text is first counted piece by piece, and
    /// refused if it passes the context by more than the cuts can explain.
    fn check_roughly(&self, text: &str, field: &str) -> ApiResult<()> {
        if text.len() < self.limits.context {
            return Ok(());
        }
        let (mut rest, mut tokens, mut slack) = (text, 0, self.limits.context);
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(floor_char_boundary(rest, PIECE_BYTES));
            tokens += self.tokenizer.encode(piece).map_err(|error| ApiError::refused(error).about(field))?.len();
            (rest, slack) = (after, slack + TOKENS_A_CUT);
        }
        if tokens > self.limits.context + slack {
            return Err(self.limits.too_many_tokens(field, format_args!("about {tokens}")));
        }
        Ok(())
    }
}
