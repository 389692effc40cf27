//! A BPE vocabulary, in the one form that both sources are read into.

use std::collections::HashMap;

use super::limits::{MAX_ADDED_BYTES, MAX_ADDED_TOKENS, at_most, check_pipeline};
use super::pipeline::{Pipeline, SPACE};

/// Tokens that end a turn in the model families that have them.
const TURN_ENDS: [&str; 7] =
    ["<|im_end|>", "<|end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>", "<|tool_response>"];
/// Those of gpt-oss's Harmony format, where `<|end|>` only closes one message of a turn.
const HARMONY_TURN_ENDS: [&str; 2] = ["<|return|>", "<|call|>"];

pub(crate) struct Vocabulary {
    pub alphabet: Alphabet,
    /// By id.
    pub tokens: Vec<Token>,
    /// Pairs of ids, in the order in which they merge.
    pub merges: Vec<[u32; 2]>,
    pub pipeline: Pipeline,
}

/// How tokens spell their bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alphabet {
    /// GPT-2's: a printable character for each byte.
    ByteLevel,
    /// The text itself, with [`SPACE`] for a space, and `<0xNN>` for the bytes of other characters.
    SentencePiece,
}

#[derive(Clone, Default)]
pub(crate) struct Token {
    pub text: Box<str>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An id with no text.
    #[default]
    Unused,
    /// Made by BPE.
    Piece,
    /// Matched whole before BPE, in anyone's text.
    Added,
    /// Matched whole before BPE, but not in messages.
    Control,
}

impl Kind {
    /// The kind of an added token. Like llama.cpp, this knows that some markers lack the `special` flag, as R1's do.
    pub(crate) fn of_added(text: &str, special: bool) -> Self {
        let between = |(open, close)| text.starts_with(open) && text.ends_with(close);
        let is_marker = [("<|", ">"), ("<", "|>"), ("<\u{ff5c}", "\u{ff5c}>")].into_iter().any(between);
        if special || is_marker || ["<s>", "</s>"].contains(&text) { Self::Control } else { Self::Added }
    }

    pub(crate) fn is_added(self) -> bool {
        matches!(self, Self::Added | Self::Control)
    }

    /// Whether anyone's text may give such a token.
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Piece | Self::Added)
    }
}

impl Token {
    /// The byte that a SentencePiece token such as `<0x0A>` stands for.
    pub(crate) fn fallback_byte(&self) -> Option<u8> {
        let digits = self.text.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
        u8::from_str_radix(digits, 16).ok()
    }

    /// Appends the bytes that this token stands for.
    pub(crate) fn write_bytes(&self, alphabet: Alphabet, out: &mut Vec<u8>) {
        match (self.kind, alphabet) {
            (Kind::Piece, Alphabet::ByteLevel) if self.text.chars().all(|c| byte_of(c).is_some()) => {
                out.extend(self.text.chars().filter_map(byte_of));
            }
            (Kind::Piece | Kind::Added, Alphabet::SentencePiece) => match self.fallback_byte() {
                Some(byte) => out.push(byte),
                None => out.extend(self.text.replace(SPACE, " ").bytes()),
            },
            _ => out.extend(self.text.bytes()),
        }
    }
}

/// GPT-2 writes the printable bytes as themselves, and numbers the others from U+0100.
pub(super) fn byte_of(c: char) -> Option<u8> {
    let byte = match u32::from(c) {
        code @ (33..=126 | 161..=172 | 174..=255) => code,
        code @ 256..=288 => code - 256,
        code @ 289..=322 => code - 289 + 127,
        323 => 173,
        _ => return None,
    };
    Some(byte as u8)
}

/// The start of a token's text, for an error.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(100).collect::<String>())
}

/// The id of each token's text.
pub(crate) fn index(tokens: &[Token]) -> HashMap<&str, u32> {
    (0..).zip(tokens).filter(|(_, token)| token.kind != Kind::Unused).map(|(id, token)| (&*token.text, id)).collect()
}

/// The ids of a merge, whose halves and result must all be tokens.
pub(crate) fn merge_ids(index: &HashMap<&str, u32>, left: &str, right: &str) -> Result<[u32; 2], String> {
    let id = |text: &str| {
        index.get(text).copied().ok_or_else(|| {
            let [left, right, text] = [left, right, text].map(quoted);
            format!("the merge of {left} and {right} needs the token {text}, which is missing")
        })
    };
    id(&[left, right].concat())?;
    Ok([id(left)?, id(right)?])
}

/// The ids of a merge that is written as its halves with a space between.
pub(crate) fn parse_merge(index: &HashMap<&str, u32>, merge: &str) -> Result<[u32; 2], String> {
    let (left, right) =
        merge.split_once(' ').ok_or_else(|| format!("the merge {} is not two tokens", quoted(merge)))?;
    merge_ids(index, left, right)
}

/// The limits that are the same for both sources, and that guard the building of the encoder.
pub(crate) fn check_limits(tokens: &[Token], pipeline: &Pipeline) -> Result<(), String> {
    let added = tokens.iter().filter(|token| token.kind.is_added());
    at_most(added.clone().count(), MAX_ADDED_TOKENS, "added tokens")?;
    at_most(added.map(|token| token.text.len()).sum(), MAX_ADDED_BYTES, "bytes of added tokens")?;
    check_pipeline(pipeline)
}

impl Vocabulary {
    /// The id of the added or control token with this text.
    pub(crate) fn added_id(&self, text: &str) -> Option<u32> {
        self.tokens.iter().position(|token| token.kind.is_added() && *token.text == *text).map(|id| id as u32)
    }

    /// The texts that end a turn, if they are tokens.
    pub(crate) fn turn_ends(&self) -> impl Iterator<Item = &'static str> {
        let is_harmony = HARMONY_TURN_ENDS.iter().all(|end| self.added_id(end).is_some());
        let ends: &[&str] = if is_harmony { &HARMONY_TURN_ENDS } else { &TURN_ENDS };
        ends.iter().copied()
    }

    /// The halves of each merge, in order.
    pub(crate) fn merge_texts(&self) -> impl Iterator<Item = [&str; 2]> {
        self.merges.iter().map(|pair| pair.map(|id| &*self.tokens[id as usize].text))
    }
}
