//! Things read piece by piece: URLs, e-mail addresses, phone numbers and version numbers.

use super::cursor::{Cursor, is_alphanumeric, is_digit, is_letter};
use super::{numbers, quantities, signs, units, words};
use crate::Accent;
use crate::pronounce::is_function_word;

/// How far ahead to look for the end of a host name. The bound keeps the time linear.
const LONGEST_HOST: usize = 128;
const COMMON_DOMAINS: [&str; 14] =
    ["com", "org", "net", "edu", "gov", "io", "ai", "dev", "app", "info", "co", "uk", "de", "rs"];

/// A URL or an e-mail address.
pub(crate) fn internet(c: &mut Cursor, accent: Accent) -> Option<String> {
    if c.previous_is(|c| is_alphanumeric(c) || ".-_+@".contains(c)) || !c.next_is(is_alphanumeric) {
        return None;
    }
    let length = c.rest().bytes().take(LONGEST_HOST).take_while(|b| b.is_ascii_alphanumeric() || b".-_+@".contains(b));
    let host = c.rest()[..length.count()].trim_end_matches('.');
    let is_address = c.rest()[host.len()..].starts_with("://")
        || host.starts_with("www.")
        || host.rsplit_once('.').is_some_and(|(name, end)| name.contains('@') || COMMON_DOMAINS.contains(&end));
    if !is_address {
        return None;
    }
    let whole = { *c }.take_while(|c| is_alphanumeric(c) || ".-_+@:/?=&#%~".contains(c));
    let mut address = Cursor::new(c.advance(whole.trim_end_matches(['.', ':', '?', '-', '_']).len()));
    let mut pieces = Vec::new();
    while let Some(next) = address.peek() {
        pieces.push(if is_letter(next) {
            words::name(address.take_while(is_letter), accent)
        } else if let Some(digits) = address.digits() {
            if digits.len() > 2 { numbers::digit_by_digit(digits) } else { numbers::integer(digits, accent) }
        } else {
            address.advance(1);
            match next {
                '.' => "dot",
                '-' => "dash",
                '_' => "underscore",
                ':' => "colon",
                '?' => "question mark",
                _ => signs::name(next)?,
            }
            .to_owned()
        });
    }
    Some(pieces.join(" "))
}

/// "555-0123", "(212) 555-0123", "+44 20 7946 0958": digit by digit, with a pause between groups.
pub(crate) fn phone(c: &mut Cursor, _: Accent) -> Option<String> {
    const MAX_GROUPS: usize = 6;
    let is_international = c.eat("+");
    let mut groups = Vec::new();
    let mut separators = String::new();
    while groups.len() < MAX_GROUPS {
        let Some((separator, digits)) = c.attempt(|c| {
            let separator = if groups.is_empty() { c.expect("(") } else { c.one_of(&[") ", ")", " (", "-", " ", "."]) };
            Some((separator.unwrap_or(""), c.digits_of(1..=12)?))
        }) else {
            break;
        };
        separators += separator;
        groups.push(digits);
    }
    let lengths: Vec<usize> = groups.iter().map(|group| group.len()).collect();
    let total: usize = lengths.iter().sum();
    let is_phone = match lengths[..] {
        _ if is_international => (8..=15).contains(&total) && separators != ".",
        // "500-1000" is a range.
        [3, 4] => separators == "-" && !(groups[0].ends_with('0') && groups[1].ends_with('0')),
        [3, 3, 4] | [1, 3, 3, 4] => !separators.trim().is_empty(),
        _ => (10..=11).contains(&total) && groups[0].starts_with('0') && groups[0].len() > 2,
    };
    let groups: Vec<String> = groups.into_iter().map(numbers::digit_by_digit).collect();
    (is_phone && !c.rest().trim_start_matches(' ').starts_with('='))
        .then(|| format!("{}{}", if is_international { "plus " } else { "" }, groups.join(" , ")))
}

/// A short phone number, known by the words around it: "call 911", "a 999 call", "text 60123".
pub(crate) fn short_code(c: &mut Cursor, accent: Accent) -> Option<String> {
    const SERVICES: [&str; 11] = ["911", "999", "112", "111", "101", "211", "311", "411", "511", "811", "988"];
    const VERBS: [&str; 6] = ["call", "dial", "text", "ring", "rang", "phon"];
    const ENDINGS: [&str; 8] = ["", "e", "es", "s", "ed", "ing", "led", "ling"];
    let start = *c;
    let digits = c.digits_of(3..=6)?;
    let goes_on = c.rest().strip_prefix([',', '.', '-', '/', ':', ' ']).is_some_and(|rest| rest.starts_with(is_digit));
    if goes_on || c.next_is(is_letter) || units::read(&mut { *c }, false, accent).is_some() {
        return None;
    }
    let (previous, next) = (start.previous_word().to_ascii_lowercase(), c.next_word());
    let is_code = if SERVICES.contains(&digits) {
        let after_verb = VERBS.iter().any(|verb| previous.strip_prefix(verb).is_some_and(|end| ENDINGS.contains(&end)));
        (after_verb && !quantities::is_counted(next)) || ["call", "operator", "dispatcher", "emergency"].contains(&next)
    } else {
        ["call", "dial", "text"].contains(&previous.as_str())
            && (next.is_empty() || (is_function_word(next) && next != "of"))
    };
    is_code.then(|| numbers::digit_by_digit(digits))
}

/// "v2.1", "1.2.3", "192.168.0.1".
pub(crate) fn version(c: &mut Cursor, accent: Accent) -> Option<String> {
    let is_named = c.previous_word().eq_ignore_ascii_case("version");
    let has_prefix = !c.previous_is(is_alphanumeric) && c.eat("v");
    let mut parts = vec![c.digits()?];
    while c.rest().strip_prefix('.').is_some_and(|rest| rest.starts_with(is_digit)) {
        c.advance(1);
        parts.extend(c.digits());
    }
    if parts.len() < 3 && !has_prefix && !is_named {
        return None;
    }
    let parts: Vec<String> = parts.into_iter().map(|part| numbers::integer(part, accent)).collect();
    Some(format!("{}{}", if has_prefix && !is_named { "version " } else { "" }, parts.join(" point ")))
}
