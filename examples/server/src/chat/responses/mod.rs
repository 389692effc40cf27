//! `/v1/responses`, with no stored state: each request brings its whole conversation.

mod input;
mod output;

use ggml_models::llm::{AnswerFormat, TemplateOptions, Tool, ToolChoice};
use serde_json::{Value, json};

pub use self::output::ResponseOutput;
use super::demands::{answer_format, template_options};
use super::input::{Input, Limits};
use super::request::ChatRequest;
use crate::error::{ApiError, ApiResult};
use crate::fields::{Fields, name_in};
use crate::json::Json;

const LOGPROBS: &str = "message.output_text.logprobs";

impl ChatRequest {
    pub(super) fn read_response(&mut self, fields: &mut Fields, limits: Limits) -> ApiResult<()> {
        if let Some(name) =
            ["previous_response_id", "conversation"].into_iter().find(|name| fields.optional(name).is_some())
        {
            let problem = "needs stored state, and this server keeps none: send the whole conversation in `input`";
            return Err(ApiError::invalid(name, problem).with_code("unsupported_parameter"));
        }
        let instructions = fields.optional("instructions");
        let messages = input::messages(instructions, fields.required("input")?, limits)?;
        self.options.max_tokens = fields.count("max_output_tokens", 0..=u32::MAX)?.or(self.options.max_tokens);

        let [effort, summary] = fields.nested("reasoning", ["effort", "summary"])?;
        let [format, verbosity] = fields.nested("text", ["format", "verbosity"])?;
        let hints = [("reasoning.summary", summary), ("text.verbosity", verbosity)];
        fields.ignored.extend(hints.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| *name));
        let effort = (!effort.is_null()).then(|| name_in(effort, "reasoning.effort", "a string")).transpose()?;
        let mut template = template_options(fields, effort, "reasoning.effort")?;
        if !format.is_null() {
            template.format = answer_format(format, "text.format")?;
        }
        fields.allow("include", &[json!([])]);
        if let Some(include) = fields.optional("include") {
            let check = |_, item: Json| if item.is(LOGPROBS) { Err(ApiError::unsupported(LOGPROBS)) } else { Ok(()) };
            include.items(check).ok_or_else(|| ApiError::invalid("include", "must be a list"))??;
            fields.ignored.push("include");
        }
        fields.allow("background", &[json!(false)]);
        fields.allow("top_logprobs", &[json!(0)]);
        fields.allow("truncation", &[json!("disabled")]);
        fields.ignore(&["truncation", "max_tool_calls"]);

        self.settings = settings(&template);
        self.settings["instructions"] =
            instructions.and_then(|text| serde_json::from_str(text.source()).ok()).unwrap_or_default();
        self.settings["max_output_tokens"] = self.options.max_tokens.into();
        self.inputs.push(Input::Messages(messages, template));
        Ok(())
    }
}

/// What a response repeats of its request.
fn settings(template: &TemplateOptions) -> Value {
    let tools = template.tools.iter().map(|tool| {
        let Tool { name, description, parameters, strict, .. } = tool;
        json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": strict})
    });
    let choice = match &template.tool_choice {
        ToolChoice::Named(name) => json!({"type": "function", "name": name}),
        ToolChoice::None => "none".into(),
        ToolChoice::Required => "required".into(),
        _ => "auto".into(),
    };
    let format = match &template.format {
        AnswerFormat::Json(schema) => {
            json!({"type": "json_schema", "name": "answer", "schema": schema, "strict": true})
        }
        _ => json!({"type": "text"}),
    };
    json!({
        "tools": tools.collect::<Value>(),
        "tool_choice": choice,
        "parallel_tool_calls": template.parallel_tool_calls,
        "text": {"format": format},
    })
}
