//! Conversations, and the prompts made from them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ggml_common::{Error, Result};

use crate::{AnswerFormat, ReplyConstraint, Tool, ToolCall, ToolChoice};

const MAX_TOOLS: usize = 512;

/// Who wrote a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Instructions for the whole conversation.
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// The result of a tool that the model called.
    Tool,
}

impl Role {
    /// The name that templates know it by, such as `"user"`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who wrote it.
    pub role: Role,
    /// What they wrote. Where it spells a control token, it stays text.
    pub content: String,
    /// The calls that an assistant's turn ends with.
    pub tool_calls: Vec<ToolCall>,
    /// The reasoning that led to those calls, which some templates show until the model has answered.
    pub reasoning: String,
    /// The id of the call whose result this is.
    pub call_id: Option<String>,
}

impl Message {
    /// A message in any role.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), tool_calls: Vec::new(), reasoning: String::new(), call_id: None }
    }

    /// A [`Role::System`] message.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content)
    }

    /// A [`Role::User`] message.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    /// A [`Role::Assistant`] message.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content)
    }

    /// The result of the call with this id.
    pub fn tool_result(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { call_id: Some(call_id.into()), ..Self::new(Role::Tool, content) }
    }
}

/// What a chat prompt is made from besides the messages, and what it demands of the reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TemplateOptions {
    /// Whether the prompt ends by opening the assistant's turn. True by default.
    pub add_generation_prompt: bool,
    /// Further variables, such as Qwen3's `enable_thinking`. They are trusted as the template is.
    pub variables: BTreeMap<String, serde_json::Value>,
    /// What the model may call.
    pub tools: Vec<Tool>,
    /// Whether it does.
    pub tool_choice: ToolChoice,
    /// Whether one reply may have several calls, if the model's format can. True by default.
    pub parallel_tool_calls: bool,
    /// What the answer must be. The model is not told, so the messages should ask for it too.
    pub format: AnswerFormat,
}

impl Default for TemplateOptions {
    fn default() -> Self {
        Self {
            add_generation_prompt: true,
            variables: BTreeMap::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            format: AnswerFormat::Text,
        }
    }
}

impl TemplateOptions {
    /// Sets a variable.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Sets `enable_thinking` and `reasoning_effort` from one of OpenAI's levels: `none`, `minimal`, `low`, `medium`,
    /// `high`, `xhigh` or `max`. Templates know only `low` to `high`, and some read neither variable.
    pub fn with_reasoning_effort(self, effort: &str) -> Result<Self> {
        let (thinks, level) = match effort {
            "none" | "minimal" => (false, "low"),
            "low" | "medium" | "high" => (true, effort),
            "xhigh" | "max" => (true, "high"),
            _ => {
                let levels = "none, minimal, low, medium, high, xhigh or max";
                return Err(Error::Request(format!("the reasoning effort must be {levels}, not `{effort:.40}`")));
            }
        };
        Ok(self.with("enable_thinking", thinks).with("reasoning_effort", level))
    }

    /// The tools that the model is shown. It fails if one is malformed, or the choice cannot be met.
    pub fn offered_tools(&self) -> Result<&[Tool]> {
        let refuse = |problem: String| Err(Error::Request(problem));
        if self.tools.len() > MAX_TOOLS {
            return refuse(format!("there are {} tools, and the limit is {MAX_TOOLS}", self.tools.len()));
        }
        let mut names = HashSet::new();
        for tool in &self.tools {
            tool.check()?;
            if !names.insert(&tool.name) {
                return refuse(format!("two tools are called `{}`", tool.name));
            }
        }
        match &self.tool_choice {
            ToolChoice::None => Ok(&[]),
            ToolChoice::Required if names.is_empty() => {
                refuse("a tool call is required, but there are no tools".into())
            }
            ToolChoice::Named(name) if !names.contains(name) => {
                refuse(format!("the chosen tool `{name:.140}` is not among the tools"))
            }
            _ => Ok(&self.tools),
        }
    }
}

/// What a model continues. [`Tokenizer`](crate::Tokenizer) makes it from messages or raw text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prompt {
    /// The tokens.
    pub ids: Vec<u32>,
    /// The text that they were made from.
    pub text: String,
    /// Whether the prompt leaves `<think>` or its like open, so that the reply starts with reasoning.
    pub in_reasoning: bool,
    /// Whether a template made it. Only then is reasoning taken out of the reply.
    pub is_chat: bool,
    /// Those that the reply may call.
    pub(crate) tools: Arc<[Tool]>,
    pub(crate) format: AnswerFormat,
    pub(crate) constraint: Option<Arc<ReplyConstraint>>,
}

impl Prompt {
    /// What holds one reply to the prompt's format and tools, if it has any.
    pub fn constraint(&self) -> Option<ReplyConstraint> {
        self.constraint.as_deref().cloned()
    }
}

/// Compiled constraints are not compared.
impl PartialEq for Prompt {
    fn eq(&self, other: &Self) -> bool {
        (&self.ids, &self.text, self.in_reasoning, self.is_chat, &self.tools, &self.format)
            == (&other.ids, &other.text, other.in_reasoning, other.is_chat, &other.tools, &other.format)
    }
}

impl Eq for Prompt {}

/// A raw prompt that is already tokenised. Its `text` is empty.
impl From<Vec<u32>> for Prompt {
    fn from(ids: Vec<u32>) -> Self {
        Self {
            ids,
            text: String::new(),
            in_reasoning: false,
            is_chat: false,
            tools: Arc::default(),
            format: AnswerFormat::Text,
            constraint: None,
        }
    }
}
