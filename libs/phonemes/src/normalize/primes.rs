//! Tells the marks for feet and inches from quotation marks.

use super::cursor::{is_alphanumeric, is_digit, is_letter};
use super::origins::Origins;

/// How far ahead to look for the end of a quotation. The bound keeps the time linear.
const LOOKAHEAD: usize = 200;

/// Cleaned text with `′` and `″` for each quotation mark that follows a digit and closes no quotation.
pub(crate) fn mark(text: &str) -> (String, Origins) {
    let mut marked = String::with_capacity(text.len());
    let mut origins = Origins::default();
    let (mut in_single, mut in_double) = (false, false);
    for (i, c) in text.char_indices() {
        origins.advance(&marked, i);
        let (behind, rest) = (&text[..i], &text[i + c.len_utf8()..]);
        let after_digit = behind.ends_with(is_digit);
        let opens = !behind.ends_with(is_alphanumeric) && rest.starts_with(|c: char| !" \n.,;:)".contains(c));
        match c {
            '"' if after_digit && (!in_double || closes_later(rest)) => marked.push('″'),
            '\'' if marked.ends_with('′') => {
                marked.pop();
                marked.push('″');
            }
            '\'' if opens && is_short_year(rest) => marked.push(c),
            '\'' if after_digit && is_foot(rest, in_single) => marked.push('′'),
            _ => {
                match c {
                    '"' => in_double = opens,
                    '\'' if opens || !rest.starts_with(is_letter) => in_single = opens,
                    '\n' if rest.starts_with('\n') => (in_single, in_double) = (false, false),
                    _ => {}
                }
                marked.push(c);
            }
        }
    }
    origins.advance(&marked, text.len());
    (marked, origins)
}

/// Whether the next double quotation mark can only close a quotation, as in: "a 12" pizza".
fn closes_later(rest: &str) -> bool {
    let next = rest.char_indices().take(LOOKAHEAD).find(|&(_, c)| c == '"' || c == '\n');
    next.is_some_and(|(i, c)| {
        c == '"'
            && !rest[..i].ends_with(|c| is_digit(c) || " (".contains(c))
            && !rest[i + 1..].starts_with(is_alphanumeric)
    })
}

/// Whether `rest` follows the apostrophe of "'90s" or "'05".
fn is_short_year(rest: &str) -> bool {
    rest.bytes().take_while(u8::is_ascii_digit).count() == 2 && !rest[2..].starts_with('\'')
}

/// Not the apostrophe of "1990's" or "1'000".
fn is_foot(rest: &str, in_quotation: bool) -> bool {
    match rest.bytes().take_while(u8::is_ascii_digit).count() {
        0 => !in_quotation && !rest.strip_prefix('x').unwrap_or(rest).starts_with(is_letter),
        digits => digits < 3,
    }
}
