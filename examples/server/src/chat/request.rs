//! What a client asks of a language model.

use std::collections::BTreeMap;

use ggml_models::llm::{AnswerFormat, ReplyOptions};
use ggml_models::sampling;
use serde_json::{Value, json};

use super::demands::{answer_format, template_options};
use super::input::{self, Input, Limits};
use super::messages::messages;
use crate::error::{ApiError, ApiResult};
use crate::fields::Fields;
use crate::json::Json;

pub const MAX_CHOICES: u32 = 128;
const MAX_LOGPROBS: u32 = 20;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;
const MAX_BIASES: usize = 4096;
/// Fields that say how to bill, cache, store or speed up a request, or how wordy to be.
const HINTS: [&str; 17] = [
    "user",
    "metadata",
    "safety_identifier",
    "service_tier",
    "store",
    "verbosity",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "cache_prompt",
    "id_slot",
    "keep_alive",
    "num_batch",
    "num_thread",
    "use_mlock",
    "use_mmap",
];
/// OpenAI's default for a raw completion. A chat has none.
const COMPLETION_TOKENS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Chat,
    Text,
    Response,
}

impl Kind {
    pub fn input_field(self) -> &'static str {
        match self {
            Self::Chat => "messages",
            Self::Text => "prompt",
            Self::Response => "input",
        }
    }

    pub fn format_field(self) -> &'static str {
        if self == Self::Response { "text.format" } else { "response_format" }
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
    /// That of raw completions. A chat's is among its template's options.
    pub raw_format: AnswerFormat,
    /// What `/v1/responses` repeats in its response.
    pub settings: Value,
    pub ignored: Vec<&'static str>,
}

impl ChatRequest {
    pub fn read(kind: Kind, mut fields: Fields, limits: Limits) -> ApiResult<Self> {
        let mut request = Self {
            kind,
            inputs: Vec::new(),
            choices: if kind == Kind::Response { 1 } else { fields.count("n", 1..=MAX_CHOICES)?.unwrap_or(1) },
            options: reply_options(&mut fields, kind)?,
            stream: fields.flag("stream")?.unwrap_or(false),
            streams_usage: fields.optional("stream_options").map_or(Ok(false), streams_usage)?,
            echo: false,
            raw_format: AnswerFormat::Text,
            settings: Value::Null,
            ignored: Vec::new(),
        };
        match kind {
            Kind::Chat => request.read_chat(&mut fields, limits)?,
            Kind::Text => request.read_text(&mut fields, limits)?,
            Kind::Response => request.read_response(&mut fields, limits)?,
        }
        fields.allow("store", &[json!(false)]);
        fields.ignore(&HINTS);
        Ok(Self { ignored: fields.finish()?, ..request })
    }

    fn read_chat(&mut self, fields: &mut Fields, limits: Limits) -> ApiResult<()> {
        let messages = messages(fields.required("messages")?, limits)?;
        let effort = fields.name("reasoning_effort")?;
        let mut template = template_options(fields, effort, "reasoning_effort")?;
        template.format = response_format(fields)?;
        self.inputs.push(Input::Messages(messages, template));
        self.options.sampling.logprobs =
            match (fields.flag("logprobs")?, fields.count("top_logprobs", 0..=MAX_LOGPROBS)?) {
                (Some(true), top) => Some(top.unwrap_or(0)),
                (_, None | Some(0)) => None,
                _ => return Err(ApiError::invalid("top_logprobs", "needs `logprobs` to be true")),
            };
        fields.allow("functions", &[json!([])]);
        fields.allow("function_call", &[json!("none"), json!("auto")]);
        fields.allow("modalities", &[json!(["text"])]);
        Ok(())
    }

    fn read_text(&mut self, fields: &mut Fields, limits: Limits) -> ApiResult<()> {
        self.inputs = input::prompts(fields.required("prompt")?, self.choices, limits)?;
        self.raw_format = response_format(fields)?;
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

fn response_format(fields: &mut Fields) -> ApiResult<AnswerFormat> {
    fields.optional("response_format").map_or(Ok(AnswerFormat::Text), |format| answer_format(format, "response_format"))
}

fn reply_options(fields: &mut Fields, kind: Kind) -> ApiResult<ReplyOptions> {
    let mut options = ReplyOptions::default().max_tokens((kind == Kind::Text).then_some(COMPLETION_TOKENS));
    for name in ["max_tokens", "max_completion_tokens"] {
        let is_unlimited = fields.is_unlimited(name);
        options.max_tokens = fields.count(name, 0..=u32::MAX)?.or(options.max_tokens).filter(|_| !is_unlimited);
    }
    options.logit_bias = fields.optional("logit_bias").map_or(Ok(BTreeMap::new()), logit_bias)?;
    options.ignore_stop_ids = fields.flag("ignore_eos")?.unwrap_or(false);
    options.stop_strings = fields.optional("stop").map_or(Ok(Vec::new()), stop_strings)?;
    let sampling = &mut options.sampling;
    sampling.seed = fields.seed()?;
    sampling.top_k = fields.top_k()?.unwrap_or(sampling.top_k);
    // llama.cpp's and Ollama's name for it.
    if let Some(penalty) = fields.number("repeat_penalty")? {
        sampling::check("repetition_penalty", Some(penalty))
            .map_err(|error| ApiError::refused(error).about("repeat_penalty"))?;
        sampling.repetition_penalty = penalty;
    }
    // Guidance is Dia's alone.
    for (name, value) in sampling.numbers().into_iter().filter(|(name, _)| *name != "cfg_scale") {
        *value = fields.number(name)?.unwrap_or(*value);
    }
    Ok(options)
}

/// OpenAI's object, or llama.cpp's list of pairs, in which `false` rules a token out.
fn logit_bias(biases: Json) -> ApiResult<BTreeMap<u32, f32>> {
    let wrong =
        || ApiError::invalid("logit_bias", format!("maps up to {MAX_BIASES} token ids to numbers from -100 to 100"));
    let mut all = BTreeMap::new();
    let mut add = |pair: Option<(u32, Value)>| {
        let (id, bias) = pair.filter(|_| all.len() < MAX_BIASES).ok_or_else(wrong)?;
        let number = bias.as_f64().filter(|bias| bias.abs() <= 100.0).map(|bias| bias as f32);
        all.insert(id, number.or((bias == false).then_some(f32::NEG_INFINITY)).ok_or_else(wrong)?);
        Ok(())
    };
    let outcome = biases.members(|id, bias| add(id.parse().ok().zip(bias.short())));
    outcome.or_else(|| biases.items(|_, pair| add(pair.short()))).ok_or_else(wrong)?.map(|()| all)
}

/// An empty one stops nothing.
fn stop_strings(stop: Json) -> ApiResult<Vec<String>> {
    let wrong =
        || ApiError::invalid("stop", format!("takes up to {MAX_STOPS} strings of up to {MAX_STOP_BYTES} bytes"));
    let mut strings = Vec::new();
    let mut add = |text: &str| {
        let is_usable = strings.len() < MAX_STOPS && text.len() <= MAX_STOP_BYTES;
        is_usable.then(|| strings.extend((!text.is_empty()).then(|| text.to_owned()))).ok_or_else(wrong)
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
