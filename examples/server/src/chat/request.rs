//! What a client asks of a language model.

use ggml_models::llm::{ReplyOptions, TemplateOptions};
use serde_json::json;

use super::input::{self, Input, Limits};
use crate::error::{ApiError, ApiResult};
use crate::fields::Fields;
use crate::json::Json;

pub const MAX_CHOICES: u32 = 128;
const MAX_LOGPROBS: u32 = 20;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;
/// OpenAI's default for a raw completion. A chat has none.
const COMPLETION_TOKENS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Chat,
    Text,
}

impl Kind {
    pub fn input_field(self) -> &'static str {
        if self == Self::Chat { "messages" } else { "prompt" }
    }
}

pub struct ChatRequest {
    pub kind: Kind,
    pub inputs: Vec<Input>,
    /// For each input.
    pub choices: usize,
    pub options: ReplyOptions,
    pub stream: bool,
    pub streams_usage: bool,
    pub echo: bool,
}

impl ChatRequest {
    pub fn read(kind: Kind, mut fields: Fields, limits: Limits) -> ApiResult<Self> {
        let mut request = Self {
            kind,
            inputs: Vec::new(),
            choices: fields.count("n", 1..=MAX_CHOICES)?.unwrap_or(1),
            options: reply_options(&mut fields)?,
            stream: fields.flag("stream")?.unwrap_or(false),
            streams_usage: fields.optional("stream_options").map_or(Ok(false), streams_usage)?,
            echo: false,
        };
        match kind {
            Kind::Chat => request.read_chat(&mut fields, limits)?,
            Kind::Text => request.read_text(&mut fields, limits)?,
        }
        fields.allow("logit_bias", &[json!({})]);
        fields.ignore(&["user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier"]);
        fields.finish().map(|()| request)
    }

    fn read_chat(&mut self, fields: &mut Fields, limits: Limits) -> ApiResult<()> {
        let messages = input::messages(fields.required("messages")?, limits)?;
        let template = fields.optional("chat_template_kwargs").map(template_options).transpose()?;
        self.inputs.push(Input::Messages(messages, template.unwrap_or_default()));
        self.options.sampling.logprobs =
            match (fields.flag("logprobs")?, fields.count("top_logprobs", 0..=MAX_LOGPROBS)?) {
                (Some(true), top) => Some(top.unwrap_or(0)),
                (_, None | Some(0)) => None,
                _ => return Err(ApiError::invalid("top_logprobs", "needs `logprobs` to be true")),
            };
        for (list, choice) in [("tools", "tool_choice"), ("functions", "function_call")] {
            fields.allow(list, &[json!([])]);
            fields.allow(choice, &[json!("none"), json!("auto")]);
        }
        fields.allow("response_format", &[json!({"type": "text"})]);
        fields.allow("modalities", &[json!(["text"])]);
        fields.allow("store", &[json!(false)]);
        fields.ignore(&["parallel_tool_calls"]);
        Ok(())
    }

    fn read_text(&mut self, fields: &mut Fields, limits: Limits) -> ApiResult<()> {
        self.inputs = input::prompts(fields.required("prompt")?, self.choices, limits)?;
        self.options.max_tokens.get_or_insert(COMPLETION_TOKENS);
        self.options.sampling.logprobs = fields.count("logprobs", 0..=MAX_LOGPROBS)?;
        self.echo = fields.flag("echo")?.unwrap_or(false);
        if self.echo && self.options.sampling.logprobs.is_some() {
            return Err(ApiError::invalid("echo", "cannot go with `logprobs`, as prompts are not scored"));
        }
        fields.allow("best_of", &[json!(1), json!(self.choices)]);
        fields.allow("suffix", &[json!("")]);
        Ok(())
    }
}

fn reply_options(fields: &mut Fields) -> ApiResult<ReplyOptions> {
    let older_limit = fields.count("max_tokens", 0..=u32::MAX)?;
    let mut options =
        ReplyOptions::default().max_tokens(fields.count("max_completion_tokens", 0..=u32::MAX)?.or(older_limit));
    options.ignore_stop_ids = fields.flag("ignore_eos")?.unwrap_or(false);
    options.stop_strings = fields.optional("stop").map_or(Ok(Vec::new()), stop_strings)?;
    let sampling = &mut options.sampling;
    sampling.seed = fields.seed()?;
    sampling.top_k = fields.count("top_k", 0..=u32::MAX)?.unwrap_or(sampling.top_k);
    // Guidance is Dia's alone.
    for (name, value) in sampling.numbers().into_iter().filter(|(name, _)| *name != "cfg_scale") {
        *value = fields.number(name)?.unwrap_or(*value);
    }
    Ok(options)
}

fn stop_strings(stop: Json) -> ApiResult<Vec<String>> {
    let wrong = || ApiError::invalid("stop", format!("takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_BYTES} bytes"));
    let mut strings = Vec::new();
    let mut add = |text: &str| {
        let is_usable = strings.len() < MAX_STOPS && (1..=MAX_STOP_BYTES).contains(&text.len());
        is_usable.then(|| strings.push(text.to_owned())).ok_or_else(wrong)
    };
    let outcome = stop.text(&mut add).or_else(|| stop.items(|_, item| item.text(&mut add).ok_or_else(wrong)?));
    outcome.ok_or_else(wrong)?.map(|()| strings)
}

fn streams_usage(options: Json) -> ApiResult<bool> {
    let wrong = || ApiError::invalid("stream_options", r#"must be such as {"include_usage": true}"#);
    let mut is_asked = None;
    let outcome = options.members(|name, value| {
        if name == "include_usage" {
            is_asked = value.short().ok_or_else(wrong)?;
        }
        Ok(())
    });
    outcome.ok_or_else(wrong)?.map(|()| is_asked.unwrap_or(false))
}

/// A template trusts its variables, so a client may set only this switch.
fn template_options(variables: Json) -> ApiResult<TemplateOptions> {
    let wrong = || ApiError::invalid("chat_template_kwargs", r#"must be {"enable_thinking": true or false}"#);
    let mut options = TemplateOptions::default();
    let outcome = variables.members(|name, value| {
        let value: bool = value.short().filter(|_| name == "enable_thinking").ok_or_else(wrong)?;
        options = TemplateOptions::default().with(name, value);
        Ok(())
    });
    outcome.ok_or_else(wrong)?.map(|()| options)
}
