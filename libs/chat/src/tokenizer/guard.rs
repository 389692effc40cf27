//! Keeps messages and tools from spelling control tokens.
//!
//! The first character of such a spelling is swapped for a private-use one, its mask, which goes through the template
//! and the matching of added tokens. The masks come off before BPE, so the text is encoded like any other.

use std::collections::{BTreeSet, HashSet};

use ggml_common::{Error, Result};
use serde_json::Value;

use super::vocabulary::{Kind, Vocabulary};
use crate::dialect::{END_THINK, THINK};
use crate::{Message, Role, Tool, ToolCall};

pub(crate) struct Guard {
    controls: Spellings,
    /// What templates look for in messages: the other added tokens, and the reasoning tags.
    tags: Spellings,
    /// The characters that control tokens start with.
    openers: BTreeSet<char>,
}

/// A rendered prompt. It has masks only if a message spelled a control token.
pub(crate) struct Masked {
    pub text: String,
    pub masks: Option<Masks>,
}

/// Pairs of a character and its mask.
pub(crate) struct Masks(Vec<(char, char)>);

struct Spellings {
    texts: HashSet<Box<str>>,
    lengths: BTreeSet<usize>,
}

impl Spellings {
    fn new<'t>(texts: impl Iterator<Item = &'t str>) -> Self {
        let texts: HashSet<Box<str>> = texts.map(Box::from).collect();
        Self { lengths: texts.iter().map(|text| text.len()).collect(), texts }
    }

    fn start(&self, text: &str) -> bool {
        self.lengths.iter().any(|&length| text.get(..length).is_some_and(|head| self.texts.contains(head)))
    }
}

impl Masks {
    fn mask(&self, c: char) -> Option<char> {
        self.0.iter().find(|pair| pair.0 == c).map(|pair| pair.1)
    }

    pub(crate) fn unmask(&self, c: char) -> char {
        self.0.iter().find(|pair| pair.1 == c).map_or(c, |pair| pair.0)
    }

    pub(crate) fn unmask_text(&self, text: &str) -> String {
        text.chars().map(|c| self.unmask(c)).collect()
    }

    /// Masks each opener that `wanted` picks, given the text from there on.
    fn apply(&self, conversation: &Conversation, wanted: impl Fn(Role, &str) -> bool) -> Result<Conversation> {
        conversation.map_text(&mut |role, text| {
            let mask = |(at, c)| self.mask(c).filter(|_| wanted(role, &text[at..])).unwrap_or(c);
            text.char_indices().map(mask).collect()
        })
    }
}

/// All that a template is given and cannot trust.
#[derive(PartialEq)]
pub(crate) struct Conversation {
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
}

impl Conversation {
    /// `change` is told who wrote each text. Only a message's own content counts as the assistant's.
    fn map_text(&self, change: &mut impl FnMut(Role, &str) -> String) -> Result<Self> {
        let mut messages = Vec::new();
        for message in &self.messages {
            let content = change(message.role, &message.content);
            let other = &mut |text: &str| change(Role::Tool, text);
            let mut tool_calls = Vec::new();
            for call in &message.tool_calls {
                // Parsed first, since JSON's escapes can hide a spelling.
                let arguments = map_strings(&call.parsed_arguments()?, other).to_string();
                tool_calls.push(ToolCall::new(other(&call.id), other(&call.name), arguments));
            }
            let call_id = message.call_id.as_deref().map(&mut *other);
            messages.push(Message {
                role: message.role,
                content,
                tool_calls,
                reasoning: other(&message.reasoning),
                call_id,
            });
        }
        let other = &mut |text: &str| change(Role::Tool, text);
        let tool =
            |tool: &Tool| Tool::new(other(&tool.name), other(&tool.description), map_strings(&tool.parameters, other));
        Ok(Self { messages, tools: self.tools.iter().map(tool).collect() })
    }
}

fn map_strings(value: &Value, change: &mut impl FnMut(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_strings(item, change)).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (change(key), map_strings(value, change))).collect()
        }
        other => other.clone(),
    }
}

impl Guard {
    pub(crate) fn new(vocabulary: &Vocabulary) -> Self {
        let texts = |kind| vocabulary.tokens.iter().filter(move |token| token.kind == kind).map(|token| &*token.text);
        Self {
            controls: Spellings::new(texts(Kind::Control)),
            tags: Spellings::new(texts(Kind::Added).chain([THINK, END_THINK])),
            openers: texts(Kind::Control).filter_map(|text| text.chars().next()).collect(),
        }
    }

    /// Calls `render` so that every control token left in its result is the template's own.
    pub(crate) fn render(
        &self,
        conversation: &Conversation,
        render: impl Fn(&Conversation) -> Result<String>,
    ) -> Result<Masked> {
        let masks = self.masks_for(conversation)?;
        // The model wrote the reasoning tags in its own turns, and templates split on them.
        let is_own =
            |role, rest: &str| role == Role::Assistant && (rest.starts_with(THINK) || rest.starts_with(END_THINK));
        let spells = |role, rest: &str| self.controls.start(rest) && !is_own(role, rest);
        let whole = masks.apply(conversation, spells)?;
        let mut marked = render(&whole)?;
        let plain = masks.unmask_text(&marked);

        // A template that joins or edits messages can complete a spelling. Masking every opener finds those too,
        // provided that the template still writes the same.
        let every = masks.apply(conversation, |role, rest| spells(role, rest) || !self.tags.start(rest))?;
        if every != whole
            && let Ok(text) = render(&every)
            && masks.unmask_text(&text) == plain
        {
            marked = text;
        }

        // Masks that hide nothing come off now, so that normalisation sees the real text.
        let keep = |((at, c), mask)| if mask != c && self.controls.start(&plain[at..]) { mask } else { c };
        let text: String = plain.char_indices().zip(marked.chars()).map(keep).collect();
        Ok(Masked { masks: (text != plain).then_some(masks), text })
    }

    /// Takes the masks from the end of the private-use planes, passing over any that the messages hold.
    fn masks_for(&self, conversation: &Conversation) -> Result<Masks> {
        let private = '\u{f0000}'..='\u{10fffd}';
        let mut taken = HashSet::new();
        conversation.map_text(&mut |_, text| {
            taken.extend(text.chars().filter(|c| private.contains(c)));
            String::new()
        })?;
        let free = private.rev().filter(|c| !taken.contains(c));
        let masks: Vec<_> = self.openers.iter().copied().zip(free).collect();
        if masks.len() < self.openers.len() {
            return Err(Error::Request("the messages hold too many different private-use characters".into()));
        }
        Ok(Masks(masks))
    }
}
