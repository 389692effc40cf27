//! What a client asks of a language model.

use std::collections::BTreeMap;

use ggml_models::llm::{Message, ReplyOptions, TemplateOptions};
use serde::Deserialize;
use serde_json::{Value, json};

use super::messages;
use crate::error::{ApiError, ApiResult};
use crate::fields::Fields;

const MOST_CHOICES: u32 = 128;
const MOST_LOGPROBS: u32 = 20;
const MOST_STOPS: usize = 16;
const MOST_STOP_BYTES: usize = 1024;
/// OpenAI's default for a raw completion. A chat has none.
const COMPLETION_TOKENS: usize = 16;
/// What a message counts for besides its text, so that a flood of empty ones is too long too.
const MESSAGE_BYTES: usize = 16;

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

pub enum Input {
    Messages(Vec<Message>, TemplateOptions),
    Text(String),
    Ids(Vec<u32>),
}

impl Input {
    /// How much there is to tokenise.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Messages(messages, _) => messages.iter().map(|message| MESSAGE_BYTES + message.content.len()).sum(),
            Self::Text(text) => text.len(),
            Self::Ids(_) => 0,
        }
    }
}

pub struct Ask {
    pub kind: Kind,
    pub inputs: Vec<Input>,
    /// For each input.
    pub choices: usize,
    pub options: ReplyOptions,
    pub stream: bool,
    pub streams_usage: bool,
    pub echo: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Texts {
    One(String),
    Many(Vec<String>),
}

impl From<Texts> for Vec<String> {
    fn from(texts: Texts) -> Self {
        match texts {
            Texts::One(text) => vec![text],
            Texts::Many(texts) => texts,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Prompts {
    Texts(Texts),
    Ids(Vec<u32>),
    ManyIds(Vec<Vec<u32>>),
}

#[derive(Default, Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Ask {
    pub fn read(kind: Kind, mut fields: Fields) -> ApiResult<Self> {
        let stream_options =
            fields.optional::<StreamOptions>("stream_options", r#"such as {"include_usage": true}"#)?;
        let mut ask = Self {
            kind,
            inputs: Vec::new(),
            choices: fields.count("n", 1..=MOST_CHOICES)?.unwrap_or(1),
            options: reply_options(&mut fields)?,
            stream: fields.flag("stream")?.unwrap_or(false),
            streams_usage: stream_options.unwrap_or_default().include_usage.unwrap_or(false),
            echo: false,
        };
        match kind {
            Kind::Chat => ask.read_chat(&mut fields)?,
            Kind::Text => ask.read_text(&mut fields)?,
        }
        ask.options.sampling.validate().map_err(ApiError::refused)?;
        fields.allow("logit_bias", &[json!({})]);
        fields.ignore(&["user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier"]);
        fields.finish().map(|()| ask)
    }

    fn read_chat(&mut self, fields: &mut Fields) -> ApiResult<()> {
        let messages = messages::read(&fields.required::<Vec<Value>>("messages", "a list of messages")?)?;
        self.inputs.push(Input::Messages(messages, template_options(fields)?));
        self.options.sampling.logprobs =
            match (fields.flag("logprobs")?, fields.count("top_logprobs", 0..=MOST_LOGPROBS)?) {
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

    fn read_text(&mut self, fields: &mut Fields) -> ApiResult<()> {
        self.inputs = match fields.required("prompt", "a string, a list of tokens, or a list of either")? {
            Prompts::Texts(texts) => Vec::from(texts).into_iter().map(Input::Text).collect(),
            Prompts::Ids(ids) => vec![Input::Ids(ids)],
            Prompts::ManyIds(lists) => lists.into_iter().map(Input::Ids).collect(),
        };
        if self.inputs.is_empty() {
            return Err(ApiError::invalid("prompt", "is an empty list"));
        }
        self.options.max_tokens.get_or_insert(COMPLETION_TOKENS);
        self.options.sampling.logprobs = fields.count("logprobs", 0..=MOST_LOGPROBS)?;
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
    options.stop_strings =
        fields.optional::<Texts>("stop", "a string or a list of them")?.map(Vec::from).unwrap_or_default();
    let is_usable = |stop: &String| (1..=MOST_STOP_BYTES).contains(&stop.len());
    if options.stop_strings.len() > MOST_STOPS || !options.stop_strings.iter().all(is_usable) {
        return Err(ApiError::invalid(
            "stop",
            format!("takes up to {MOST_STOPS} strings of 1 to {MOST_STOP_BYTES} bytes"),
        ));
    }
    let sampling = &mut options.sampling;
    sampling.seed = fields.seed()?;
    sampling.top_k = fields.count("top_k", 0..=u32::MAX)?.unwrap_or(sampling.top_k);
    for (name, range, value) in [
        ("temperature", 0.0..=2.0, &mut sampling.temperature),
        ("top_p", 0.0..=1.0, &mut sampling.top_p),
        ("min_p", 0.0..=1.0, &mut sampling.min_p),
        ("frequency_penalty", -2.0..=2.0, &mut sampling.frequency_penalty),
        ("presence_penalty", -2.0..=2.0, &mut sampling.presence_penalty),
        ("repetition_penalty", 0.01..=100.0, &mut sampling.repetition_penalty),
    ] {
        *value = fields.number(name, range)?.unwrap_or(*value);
    }
    Ok(options)
}

/// A template trusts its variables, so a client may set only this switch.
fn template_options(fields: &mut Fields) -> ApiResult<TemplateOptions> {
    let (field, what) = ("chat_template_kwargs", r#"{"enable_thinking": true or false}"#);
    let variables: BTreeMap<String, bool> = fields.optional(field, what)?.unwrap_or_default();
    variables.into_iter().try_fold(TemplateOptions::default(), |options, (name, value)| match name.as_str() {
        "enable_thinking" => Ok(options.with(name, value)),
        _ => Err(ApiError::invalid(field, format!("must be {what}"))),
    })
}
