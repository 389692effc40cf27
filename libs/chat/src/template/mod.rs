//! Renders chat templates as transformers does, within limits.

mod conversation;
mod engine;
mod json;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{error, fmt};

use ggml_common::{Error, Result};
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value};

use crate::dialect::Dialect;
use crate::{Message, TemplateOptions, Tool, isolated};

/// Published templates are well under a tenth of this.
const MAX_SOURCE_BYTES: usize = 256 << 10;
/// One unit of fuel pays for an instruction, or for 64 bytes of data.
const BASE_FUEL: usize = 300_000;
const FUEL_PER_MESSAGE: usize = 2_000;
/// Gemma 4's template looks back over all the messages from each one.
const FUEL_PER_PAIR_OF_MESSAGES: usize = 8;
const MAX_PAIRED_MESSAGES: usize = 2_048;
const FUEL_PER_BYTE: usize = 1;
/// Templates walk over schemas and arguments, and copy the text for each level.
const FUEL_PER_BYTE_OF_JSON: usize = 32;
const BASE_OUTPUT_BYTES: usize = 1 << 20;
const OUTPUT_BYTES_PER_MESSAGE: usize = 1 << 10;
const OUTPUT_BYTES_PER_BYTE: usize = 8;
/// For work that fuel does not see.
const DEADLINE: Duration = Duration::from_secs(20);

/// It is compiled when it is used, so a model with a broken template still takes raw text.
pub(crate) struct Template {
    path: PathBuf,
    pub source: String,
}

/// The template's own objection to a conversation.
#[derive(Debug)]
struct Raised(String);

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Raised {}

impl Template {
    /// A blank source is no template.
    pub(crate) fn new(path: &Path, source: &str) -> Option<Self> {
        let source = source.trim_start_matches('\u{feff}');
        (!source.trim().is_empty()).then(|| Self { path: path.into(), source: source.into() })
    }

    /// `tokens` are variables such as `bos_token`, with their text.
    pub(crate) fn render(
        &self,
        messages: &[Message],
        tools: &[Tool],
        dialect: &Dialect,
        tokens: &[(&str, &str)],
        options: &TemplateOptions,
    ) -> Result<String> {
        if self.source.len() > MAX_SOURCE_BYTES {
            return Err(self.error(format!("has {} bytes, and the limit is {MAX_SOURCE_BYTES}", self.source.len())));
        }
        let conversation = conversation::variables(messages, tools, dialect)?;
        let bytes: usize =
            conversation.iter().chain(options.variables.values()).map(|value| value.to_string().len()).sum();
        let arguments = messages.iter().flat_map(|message| &message.tool_calls).map(|call| call.arguments.len());
        let json_bytes = conversation[1].to_string().len() + arguments.sum::<usize>();
        let fuel = BASE_FUEL
            + FUEL_PER_MESSAGE * messages.len()
            + FUEL_PER_PAIR_OF_MESSAGES * messages.len().min(MAX_PAIRED_MESSAGES).pow(2)
            + FUEL_PER_BYTE * bytes
            + FUEL_PER_BYTE_OF_JSON * json_bytes;
        let limit = BASE_OUTPUT_BYTES + OUTPUT_BYTES_PER_MESSAGE * messages.len() + OUTPUT_BYTES_PER_BYTE * bytes;
        let (source, context) = (prepare(&self.source), context(&conversation, tokens, options));
        let text =
            isolated::run("the chat template", DEADLINE, move || engine::run(environment(fuel), &source, context))?
                .map_err(|problem| self.error(problem))?
                .map_err(|error| self.explain(&error))?;
        if text.len() > limit {
            return Err(self.error(format!("was stopped: it wrote {} bytes, and the limit is {limit}", text.len())));
        }
        Ok(text)
    }

    fn explain(&self, error: &minijinja::Error) -> Error {
        for cause in std::iter::successors(Some(error as &dyn error::Error), |cause| cause.source()) {
            if let Some(Raised(reason)) = cause.downcast_ref() {
                return Error::Request(format!("the chat template refuses this conversation: {reason}"));
            }
            let Some(cause) = cause.downcast_ref::<minijinja::Error>() else { continue };
            if cause.kind() == ErrorKind::OutOfFuel {
                return self.error("was stopped: it loops without end, or builds too much text");
            } else if cause.detail().is_some_and(|detail| detail.contains("recursion")) {
                return self.error("was stopped: it recurses too deeply");
            }
        }
        self.error(format!("failed: {error}"))
    }

    fn error(&self, problem: impl fmt::Display) -> Error {
        Error::model(&self.path, format!("the chat template {problem}"))
    }
}

fn environment(fuel: usize) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(fuel as u64));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_filter("tojson", json::tojson);
    environment.add_function("raise_exception", |reason: String| -> Result<Value, _> {
        Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Raised(reason)))
    });
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(|error| engine::invalid(error.to_string()))
    });
    environment
}

fn context([messages, tools]: &[serde_json::Value; 2], tokens: &[(&str, &str)], options: &TemplateOptions) -> Value {
    let defaults = [("tools", Value::from(Serde(tools))), ("documents", Value::from(()))];
    let tokens = tokens.iter().map(|&(name, text)| (name, Value::from(text)));
    let variables = options.variables.iter().map(|(name, value)| (name.as_str(), Value::from(Serde(value))));
    let conversation = [
        ("messages", Value::from(Serde(messages))),
        ("add_generation_prompt", Value::from(options.add_generation_prompt)),
    ];
    Value::from_pairs(defaults.into_iter().chain(tokens).chain(variables).chain(conversation))
}

/// Makes line endings `\n`, as Jinja does, and turns transformers' `generation` blocks, which only mark text for
/// training, into blocks that the engine knows.
fn prepare(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let parts = source.split("{%").enumerate().map(|(index, part)| {
        let tag = part.split_once("%}").filter(|_| index > 0).map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation" | "endgeneration") => part.replacen("generation", "with", 1),
            _ => part.into(),
        }
    });
    parts.collect::<Vec<_>>().join("{%")
}
