//! Keeps messages from spelling control tokens.
//!
//! The first character of such a spelling is swapped for a private-use one, its mask, which goes through the template
//! and the matching of added tokens. The masks come off before BPE, so the text is encoded like any other.

use std::collections::{BTreeSet, HashSet};

use ggml_common::{Error, Result};

use super::vocabulary::{Kind, Vocabulary};
use crate::message::{END_THINK, THINK};
use crate::{Message, Role};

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
    fn apply(&self, messages: &[Message], wanted: impl Fn(Role, &str) -> bool) -> Vec<Message> {
        let masked = |Message { role, content }: &Message| {
            let mask = |(at, c)| self.mask(c).filter(|_| wanted(*role, &content[at..])).unwrap_or(c);
            Message::new(*role, content.char_indices().map(mask).collect::<String>())
        };
        messages.iter().map(masked).collect()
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
    pub(crate) fn render(&self, messages: &[Message], render: impl Fn(&[Message]) -> Result<String>) -> Result<Masked> {
        let masks = self.masks_for(messages)?;
        // The model wrote the reasoning tags in its own turns, and templates split on them.
        let is_own =
            |role, rest: &str| role == Role::Assistant && (rest.starts_with(THINK) || rest.starts_with(END_THINK));
        let spells = |role, rest: &str| self.controls.start(rest) && !is_own(role, rest);
        let whole = masks.apply(messages, spells);
        let mut marked = render(&whole)?;
        let plain = masks.unmask_text(&marked);

        // A template that joins or edits messages can complete a spelling. Masking every opener finds those too,
        // provided that the template still writes the same.
        let every = masks.apply(messages, |role, rest| spells(role, rest) || !self.tags.start(rest));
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
    fn masks_for(&self, messages: &[Message]) -> Result<Masks> {
        let private = '\u{f0000}'..='\u{10fffd}';
        let all = messages.iter().flat_map(|message| message.content.chars());
        let taken: HashSet<char> = all.filter(|c| private.contains(c)).collect();
        let free = private.rev().filter(|c| !taken.contains(c));
        let masks: Vec<_> = self.openers.iter().copied().zip(free).collect();
        if masks.len() < self.openers.len() {
            return Err(Error::Request("the messages hold too many different private-use characters".into()));
        }
        Ok(Masks(masks))
    }
}
