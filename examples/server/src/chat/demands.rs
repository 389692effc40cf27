//! The fields that offer tools and constrain the answer. Chat completions nest what responses keep flat, and each route
//! takes both shapes.

use ggml_models::llm::{AnswerFormat, MAX_SCHEMA_BYTES, TemplateOptions, Tool, ToolChoice};

use crate::error::{ApiError, ApiResult};
use crate::fields::{Fields, name_in};
use crate::json::Json;

pub fn template_options(fields: &mut Fields, effort: Option<String>, effort_field: &str) -> ApiResult<TemplateOptions> {
    let mut options = TemplateOptions::default();
    if let Some(effort) = effort {
        options =
            options.with_reasoning_effort(&effort).map_err(|error| ApiError::refused(error).about(effort_field))?;
    }
    if let Some(variables) = fields.optional("chat_template_kwargs") {
        set_variables(variables, &mut options)?;
    }
    offer_tools(&mut options, fields.optional("tools"), fields.optional("tool_choice"))?;
    options.parallel_tool_calls = fields.flag("parallel_tool_calls")?.unwrap_or(true);
    Ok(options)
}

pub fn offer_tools(options: &mut TemplateOptions, tools: Option<Json>, choice: Option<Json>) -> ApiResult<()> {
    let refused = |field| move |error| ApiError::refused(error).about(field);
    if let Some(tools) = tools {
        options.tools = Tool::parse_list(limited(tools, "tools")?.source()).map_err(refused("tools"))?;
        options.offered_tools().map_err(refused("tools"))?;
    }
    options.tool_choice = choice.map_or(Ok(ToolChoice::Auto), tool_choice)?;
    options.offered_tools().map(drop).map_err(refused("tool_choice"))
}

/// A template trusts its variables, so a client may set only this switch.
fn set_variables(variables: Json, options: &mut TemplateOptions) -> ApiResult<()> {
    let wrong = || ApiError::invalid("chat_template_kwargs", r#"must be {"enable_thinking": true or false}"#);
    let outcome = variables.members(|name, value| {
        let value: bool = value.short().filter(|_| name == "enable_thinking").ok_or_else(wrong)?;
        options.variables.insert(name.into(), value.into());
        Ok(())
    });
    outcome.ok_or_else(wrong)?
}

fn tool_choice(choice: Json) -> ApiResult<ToolChoice> {
    const CHOICES: &str = r#"auto, none, required, or of type "function" with a name"#;
    let [kind, name, function] = choice.pick(["type", "name", "function"])?;
    if kind.is("function") {
        let [name] = if function.is_null() { [name] } else { function.pick(["name"])? };
        return name_in(name, "tool_choice", CHOICES).map(ToolChoice::Named);
    }
    match name_in(choice, "tool_choice", CHOICES)?.as_str().into() {
        ToolChoice::Named(_) => Err(ApiError::invalid("tool_choice", format_args!("must be {CHOICES}"))),
        choice => Ok(choice),
    }
}

pub fn answer_format(format: Json, field: &str) -> ApiResult<AnswerFormat> {
    let keys = ["type", "schema", "json_schema", "regex", "grammar"];
    let [kind, schema, nested, regex, grammar] = limited(format, field)?.pick(keys)?;
    let [schema] = if nested.is_null() { [schema] } else { nested.pick(["schema"])? };
    let lacks = |what: &str| ApiError::invalid(field, format_args!("of this type needs {what}"));
    let text = |value: Json, what| value.text(|text| Ok(text.to_owned())).ok_or_else(|| lacks(what))?;
    match kind.short::<String>().as_deref() {
        Some("text") => Ok(AnswerFormat::Text),
        Some("json_object") if schema.is_null() => Ok(AnswerFormat::json_object()),
        Some("json_schema") if schema.is_null() => Err(lacks("a `schema`")),
        // llama.cpp's clients put a schema beside `json_object`.
        Some("json_object" | "json_schema") => {
            AnswerFormat::parse_schema(schema.source()).map_err(|error| ApiError::refused(error).about(field))
        }
        Some("regex") => text(regex, "a string in `regex`").map(AnswerFormat::Regex),
        Some("grammar") => text(grammar, "a string in `grammar`").map(AnswerFormat::Grammar),
        _ => Err(ApiError::invalid(field, "must have the `type` text, json_object, json_schema, regex or grammar")),
    }
}

/// A schema is read into a tree, which is far larger than its text.
fn limited<'b>(value: Json<'b>, field: &str) -> ApiResult<Json<'b>> {
    match value.source().len() {
        ..=MAX_SCHEMA_BYTES => Ok(value),
        bytes => Err(ApiError::invalid(field, format!("has {bytes} bytes, and the limit is {MAX_SCHEMA_BYTES}"))),
    }
}
