//! What SentencePiece does to a text before it cuts it.

use super::SPACE;
use super::proto::Normalizer;

/// Bounds the work for each character, whatever the file says.
const MAX_RULE_BYTES: usize = 64;

impl Normalizer {
    /// `verbatim` gives the length of a user-defined piece at the start of a text, which no rule changes.
    pub(super) fn normalize(&self, mut text: &str, verbatim: impl Fn(&str) -> Option<usize>) -> String {
        let (mut out, squeezes) = (String::from(if self.adds_space() { " " } else { "" }), self.squeezes_spaces());
        let mut follows_space = true;
        while let Some(first) = text.chars().next() {
            let kept = |length: usize| (length, &text[..length]);
            let (length, part) = verbatim(text).map(kept).or_else(|| self.rule(text)).unwrap_or(kept(first.len_utf8()));
            let part = if squeezes && follows_space { part.trim_start_matches(' ') } else { part };
            follows_space = if part.is_empty() { follows_space } else { part.ends_with(' ') };
            out.push_str(part);
            text = &text[length..];
        }
        let space = if self.escapes_spaces() { SPACE } else { " " };
        let out = out.replace(' ', space);
        if squeezes { out.trim_end_matches(space).into() } else { out }
    }

    /// The longest start of `text` that has a rule, and its replacement. The trie is a double array: each unit has a
    /// label, a flag for a leaf, and the offset of its children.
    fn rule(&self, text: &str) -> Option<(usize, &str)> {
        let (size, rest) = self.rules.split_first_chunk()?;
        let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        let unit = |at: usize| trie.as_chunks().0.get(at).map(|&bytes| u32::from_le_bytes(bytes));
        let children = |unit: u32| ((unit >> 10) << if unit & 0x200 == 0 { 0 } else { 8 }) as usize;
        let (mut at, mut longest) = (children(unit(0)?), None);
        for (length, byte) in (1..=MAX_RULE_BYTES).zip(text.bytes()) {
            at ^= usize::from(byte);
            let Some(node) = unit(at).filter(|node| node & 0x8000_00ff == u32::from(byte)) else { break };
            at ^= children(node);
            if node & 0x100 != 0 && text.is_char_boundary(length) {
                longest = Some((length, unit(at)? & 0x7fff_ffff));
            }
        }
        let (length, start) = longest?;
        let replacement = replacements.get(start as usize..)?;
        let end = replacement.iter().take(MAX_RULE_BYTES).position(|&byte| byte == 0)?;
        Some((length, str::from_utf8(&replacement[..end]).ok()?))
    }
}
