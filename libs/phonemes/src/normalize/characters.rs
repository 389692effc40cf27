//! Reduces any text to ASCII and the signs we can read, and reports what is left out.

use std::ops::Range;

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::origins::Origins;
use super::{citations, signs};
use crate::Warning;

/// The combining slash that strikes a sign out, as in "≮".
const NEGATION: char = '\u{338}';

/// The text as printable ASCII, line feeds and known signs, with single spaces; and one warning per run left out.
pub(crate) fn clean(text: &str) -> (String, Origins, Vec<Warning>) {
    let mut cleaned = String::with_capacity(text.len());
    let mut origins = Origins::default();
    let mut runs: Vec<Range<usize>> = Vec::new();
    // A run stays open across spaces and punctuation, so a foreign phrase is one warning.
    let mut run_is_open = false;
    let mut previous = ' ';
    let mut in_note_mark = false;
    for (start, c) in text.char_indices() {
        origins.advance(&cleaned, start);
        let end = start + c.len_utf8();
        let next = text[end..].chars().next().unwrap_or(' ');
        in_note_mark = match is_superscript(c) {
            true => in_note_mark || (!is_superscript(previous) && citations::is_raised_mark(&cleaned, &text[start..])),
            false => "†‡".contains(c) && !previous.is_whitespace(),
        };
        if in_note_mark {
            continue;
        }
        // A soft hyphen shows at the end of a line.
        let c = if c == '\u{ad}' && "\r\n".contains(next) { '-' } else { c };
        if is_invisible(c) || (is_combining_mark(c) && !c.is_alphabetic()) {
            if let Some(run) = runs.last_mut().filter(|run| run.end == start) {
                run.end = end;
            }
            continue;
        }
        let c = match (c, next) {
            ('\r', next) if next != '\n' => '\n',
            ('=', NEGATION) => '≠',
            _ => c,
        };
        let length = cleaned.len();
        if next == NEGATION && c != '≠' {
            negate(c, &mut cleaned);
        }
        let in_greek_word = is_greek(c) && (is_greek(previous) || is_greek(next));
        // Raised digits in front of a word, as in "¹⁴C", are no power.
        let is_prefix = previous.is_whitespace();
        if is_superscript(c) && !is_superscript(previous) && !is_prefix && (is_superscript(next) || !"²³".contains(c))
        {
            cleaned.push('^');
        }
        let is_prime = "′″".contains(c) && previous.is_numeric();
        if is_prime || ("²³".contains(c) && !is_prefix && !is_superscript(previous) && !is_superscript(next)) {
            cleaned.push(c);
        } else if is_group_separator(c, &cleaned, &text[end..]) {
            cleaned.push(',');
        } else if in_greek_word || !fold(c, &mut cleaned) {
            push(&mut cleaned, ' ');
            match runs.last_mut() {
                Some(run) if run_is_open => run.end = end,
                _ => runs.push(start..end),
            }
            run_is_open = true;
        } else if cleaned[length..].contains(|c: char| c.is_ascii_alphanumeric()) {
            run_is_open = false;
        }
        previous = c;
    }
    origins.advance(&cleaned, text.len());
    (cleaned, origins, runs.into_iter().map(|run| Warning::new(text, run)).collect())
}

/// Appends the plain form of `c`, if it has one.
fn fold(c: char, cleaned: &mut String) -> bool {
    if c == ' ' || c == '\n' || c.is_ascii_graphic() || signs::name(c).is_some() {
        push(cleaned, c);
    } else if let Some(plain) = replacement(c) {
        plain.chars().for_each(|c| push(cleaned, c));
    } else if c.is_whitespace() {
        push(cleaned, ' ');
    } else {
        let (mut parts, mut folded) = (Vec::new(), String::new());
        decompose_compatible(c, |part| parts.push(part));
        if let [sign, NEGATION] = parts[..] {
            negate(sign, &mut folded);
        }
        parts.retain(|&part| !is_combining_mark(part));
        if parts == [c] || !parts.iter().all(|&part| fold(part, &mut folded)) {
            return false;
        }
        // Marks that stand alone, such as "¨", leave only a space.
        if folded.trim().is_empty() {
            return false;
        }
        if parts.contains(&'⁄') {
            // "1½" is "1 1/2", not "11/2".
            push(cleaned, ' ');
        }
        folded.chars().for_each(|c| push(cleaned, c));
    }
    true
}

/// Appends the word that a slash through `sign` stands for.
fn negate(sign: char, cleaned: &mut String) {
    if signs::name(sign).is_some() {
        " not ".chars().for_each(|c| push(cleaned, c));
    }
}

fn push(cleaned: &mut String, c: char) {
    if c != ' ' || !cleaned.ends_with([' ', '\n']) {
        cleaned.push(c);
    }
}

/// Plain forms that Unicode's decompositions do not give.
fn replacement(c: char) -> Option<&'static str> {
    Some(match c {
        'ß' => "ss",
        'ẞ' => "SS",
        'æ' => "ae",
        'Æ' => "Ae",
        'œ' => "oe",
        'Œ' => "Oe",
        'ø' => "o",
        'Ø' => "O",
        'ł' => "l",
        'Ł' => "L",
        'đ' => "d",
        'Đ' | 'Ð' => "D",
        'ð' | 'þ' => "th",
        'Þ' => "Th",
        'ħ' => "h",
        'Ħ' => "H",
        'ı' => "i",
        'ŋ' => "ng",
        '‘' | '’' | '‚' | '‛' | 'ʼ' | 'ʻ' | '´' | '′' => "'",
        '“' | '”' | '„' | '‟' | '«' | '»' | '‹' | '›' | '″' | '「' | '」' | '¿' | '¡' => "\"",
        '‐' | '‑' | '‒' | '–' | '−' => "-",
        '—' | '―' => "--",
        '•' | '◦' | '‣' | '▪' | '●' | '·' => " - ",
        '⁄' | '∕' => "/",
        '。' => ". ",
        '、' => ", ",
        'º' => "°",
        'µ' => "μ",
        '№' => " number ",
        '\r' => "",
        '\u{2028}' | '\u{85}' => "\n",
        '\u{2029}' | '\u{c}' => "\n\n",
        _ => return None,
    })
}

/// Byte order marks, soft hyphens, joiners, direction marks and emoji tags: nothing a reader would see.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
        || matches!(c, '\u{e0020}'..='\u{e007f}')
}

/// A thin or no-break space between the thousands of a number.
fn is_group_separator(c: char, behind: &str, rest: &str) -> bool {
    matches!(c, '\u{a0}' | '\u{2007}' | '\u{2009}' | '\u{202f}')
        && (1..=3).contains(&behind.bytes().rev().take_while(u8::is_ascii_digit).count())
        && rest.bytes().take_while(u8::is_ascii_digit).count() == 3
}

fn is_greek(c: char) -> bool {
    matches!(c, '\u{370}'..='\u{3ff}' | '\u{1f00}'..='\u{1fff}')
}

fn is_superscript(c: char) -> bool {
    matches!(c, '⁰' | '¹' | '²' | '³' | '⁴'..='⁹' | '⁻')
}
