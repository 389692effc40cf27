//! Conversations, and the prompts made from them.

use std::collections::BTreeMap;

/// The tags around an assistant's reasoning.
pub(crate) const THINK: &str = "<think>";
pub(crate) const END_THINK: &str = "</think>";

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
}

impl Message {
    /// A message in any role.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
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
}

/// What a chat template is given besides the messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TemplateOptions {
    /// Whether the prompt ends by opening the assistant's turn. True by default.
    pub add_generation_prompt: bool,
    /// Further variables, such as Qwen3's `enable_thinking`. They are trusted as the template is.
    pub variables: BTreeMap<String, serde_json::Value>,
}

impl Default for TemplateOptions {
    fn default() -> Self {
        Self { add_generation_prompt: true, variables: BTreeMap::new() }
    }
}

impl TemplateOptions {
    /// Sets a variable.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }
}

/// What a model continues. [`Tokenizer`](crate::Tokenizer) makes it from messages or raw text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// The tokens.
    pub ids: Vec<u32>,
    /// The text that they were made from.
    pub text: String,
    /// Whether the prompt leaves `<think>` open, so that the reply starts with reasoning.
    pub in_reasoning: bool,
    /// Whether a template made it. Only then is reasoning taken out of the reply.
    pub is_chat: bool,
}

/// A raw prompt that is already tokenised. Its `text` is empty.
impl From<Vec<u32>> for Prompt {
    fn from(ids: Vec<u32>) -> Self {
        Self { ids, text: String::new(), in_reasoning: false, is_chat: false }
    }
}
