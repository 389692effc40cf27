//! Where to cut a text that is too long to take at once.

use ggml_text::floor_char_boundary;

/// No tag or link that matters is longer.
const LONGEST_MARKUP: usize = 200;

/// The length of the first part of `text`, which is all of it or else over half of `most` bytes and no more than that.
/// It ends a sentence if it can, else a line, a clause or a word.
pub(crate) fn first_part(text: &str, most: usize) -> usize {
    if text.len() <= most {
        return text.len();
    }
    let end = floor_char_boundary(text, most);
    let spaces = (most / 2..end).filter(|&at| matches!(text.as_bytes()[at], b' ' | b'\n'));
    spaces.max_by_key(|&at| fitness(&text[..at], &text[at..])).map_or(end, |at| at + 1)
}

fn fitness(before: &str, after: &str) -> u8 {
    let said = before.trim_end_matches(['"', '\'', '”', '’', ')']);
    let opens = after[1..].starts_with(|c: char| c.is_uppercase() || "\"“‘[".contains(c));
    let near = &before.as_bytes()[before.len().saturating_sub(LONGEST_MARKUP)..];
    match said.strip_suffix(['.', '!', '?']) {
        _ if matches!(near.iter().rfind(|byte| b"<>[]".contains(byte)), Some(b'<' | b'[')) => 0,
        // A long word in lower case is no abbreviation.
        Some(rest) if opens && rest.bytes().rev().take(7).take_while(u8::is_ascii_lowercase).count() > 4 => 6,
        Some(rest) if opens && rest.trim_end_matches(|c: char| c.is_ascii_lowercase()).ends_with(' ') => 5,
        Some(_) if opens => 4,
        _ if after.starts_with('\n') && !before.ends_with('-') => 3,
        _ if said.ends_with([',', ';', ':']) => 2,
        _ => 1,
    }
}
