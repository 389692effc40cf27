//! HTML and XML as a stream of tags and text. No tree is built, so nesting costs nothing.

use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{Span, State, Tokenizer};

const MAX_ATTRIBUTES: usize = 64;

pub(crate) enum Token {
    Open(Tag),
    Close(String),
    Text(String),
    Comment,
}

/// Names are in lower case.
#[derive(Default)]
pub(crate) struct Tag {
    pub(crate) name: String,
    pub(crate) attributes: Vec<(String, String)>,
    /// Whether it ends in `/>`.
    pub(crate) is_empty: bool,
    /// The offset of its `<`.
    pub(crate) start: usize,
}

impl Tag {
    pub(crate) fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name == attribute).map(|(_, value)| &value[..])
    }

    /// Whether one of the words of an attribute's value is among `wanted`.
    pub(crate) fn has(&self, attribute: &str, wanted: &[&str]) -> bool {
        self.get(attribute).is_some_and(|value| value.split_whitespace().any(|word| wanted.contains(&word)))
    }
}

pub(crate) fn tokens(markup: &str) -> impl Iterator<Item = Token> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut tag = Tag::default();
    let emitter = CallbackEmitter::new(move |event: CallbackEvent<'_>, span: Span<usize>| {
        match event {
            CallbackEvent::OpenStartTag { name } => tag = Tag { name: text(name), start: span.start, ..Tag::default() },
            CallbackEvent::AttributeName { name } => {
                tag.attributes.truncate(MAX_ATTRIBUTES);
                tag.attributes.push((text(name), String::new()));
            }
            CallbackEvent::AttributeValue { value } => tag.attributes.last_mut()?.1 = text(value),
            CallbackEvent::CloseStartTag { self_closing } => {
                return Some(Token::Open(Tag { is_empty: self_closing, ..std::mem::take(&mut tag) }));
            }
            CallbackEvent::EndTag { name } => return Some(Token::Close(text(name))),
            CallbackEvent::String { value } => return Some(Token::Text(text(value))),
            // To HTML, XML's character data and its declaration are comments.
            CallbackEvent::Comment { value } if !value.starts_with(b"?") => {
                let data = value.strip_prefix(b"[CDATA[").map(|data| data.strip_suffix(b"]]").unwrap_or(data));
                return Some(data.map_or(Token::Comment, |data| Token::Text(text(data))));
            }
            _ => {}
        }
        None
    });
    let mut tokenizer = Tokenizer::new_with_emitter(markup, emitter);
    std::iter::from_fn(move || {
        let Ok(token) = tokenizer.next()?;
        // The tokeniser's own switch would take all that follows XHTML's `<script/>` for the script.
        if matches!(&token, Token::Open(tag) if !tag.is_empty && ["script", "style"].contains(&&*tag.name)) {
            tokenizer.set_state(State::RawText);
        }
        Some(token)
    })
}
