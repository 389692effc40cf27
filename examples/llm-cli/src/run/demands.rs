//! The flags that constrain the answer and offer tools.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ggml_models::llm::{AnswerFormat, TemplateOptions, Tool};

use crate::input::read_file;

/// The library's own limits are lower, and give their own errors.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Formats and tools")]
pub struct DemandArgs {
    /// Answer in JSON that is valid for this JSON Schema: a file, or the schema itself
    #[arg(long, value_name = "FILE", group = "format")]
    schema: Option<PathBuf>,
    /// Answer with text that matches this regular expression
    #[arg(long, value_name = "PATTERN", group = "format", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Answer with text that this Lark grammar derives
    #[arg(long, value_name = "FILE", group = "format")]
    grammar: Option<PathBuf>,
    /// Offer this JSON list of tools, as in OpenAI's API: a file, or the list itself. Calls are printed, and the next
    /// turns are their results
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    tools: Option<PathBuf>,
    /// auto, none, required, or a tool's name. It does not bind the reply to a result
    #[arg(long, value_name = "CHOICE", default_value = "auto", requires = "tools")]
    tool_choice: String,
    /// Allow at most one call in a reply
    #[arg(long, requires = "tools")]
    no_parallel_tool_calls: bool,
    /// none, low, medium or high, for a model whose template takes it
    #[arg(long, value_name = "LEVEL", conflicts_with = "raw")]
    reasoning_effort: Option<String>,
}

impl DemandArgs {
    pub fn template_options(&self) -> Result<TemplateOptions> {
        let mut options = TemplateOptions::default();
        if let Some(effort) = &self.reasoning_effort {
            options = options.with_reasoning_effort(effort)?;
        }
        if let Some(schema) = &self.schema {
            options.format = AnswerFormat::parse_schema(&json_text(schema)?).context("--schema")?;
        } else if let Some(pattern) = &self.regex {
            options.format = AnswerFormat::Regex(pattern.clone());
        } else if let Some(grammar) = &self.grammar {
            options.format = AnswerFormat::Grammar(read_file(grammar, MAX_FILE_BYTES)?);
        }
        if let Some(tools) = &self.tools {
            options.tools = Tool::parse_list(&json_text(tools)?).context("--tools")?;
        }
        options.tool_choice = self.tool_choice.as_str().into();
        options.parallel_tool_calls = !self.no_parallel_tool_calls;
        options.offered_tools()?;
        Ok(options)
    }
}

fn json_text(argument: &Path) -> Result<String> {
    match argument.to_str().filter(|text| text.trim_start().starts_with(['{', '[']) && !argument.exists()) {
        Some(text) => Ok(text.into()),
        None => read_file(argument, MAX_FILE_BYTES),
    }
}
