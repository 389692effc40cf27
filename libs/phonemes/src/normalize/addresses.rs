//! Things read piece by piece: URLs, e-mail and IP addresses, and version numbers.

use super::cursor::{Cursor, is_alphanumeric, is_digit, is_letter};
use super::{capitals, numbers, signs};
use crate::Accent;

/// How far ahead to look for the end of a host name. The bound keeps the time linear.
const LONGEST_HOST: usize = 128;
const COMMON_DOMAINS: [&str; 14] =
    ["com", "org", "net", "edu", "gov", "io", "ai", "dev", "app", "info", "co", "uk", "de", "rs"];

/// A URL or an e-mail address.
pub(crate) fn internet(c: &mut Cursor, accent: Accent) -> Option<String> {
    if c.previous_is(|c| is_alphanumeric(c) || ".-_+@&".contains(c)) || !c.next_is(is_alphanumeric) {
        return None;
    }
    let length = c.rest().bytes().take(LONGEST_HOST).take_while(|b| b.is_ascii_alphanumeric() || b".-_+@&".contains(b));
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
            capitals::name(address.take_while(is_letter), accent)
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
                '&' => "ampersand",
                _ => signs::name(next)?,
            }
            .to_owned()
        });
    }
    Some(pieces.join(" "))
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
    if parts.len() == 4 && parts.iter().all(|part| part.len() < 4) && !has_prefix && !is_named {
        return Some(Vec::from_iter(parts.into_iter().map(numbers::digit_by_digit)).join(" dot "));
    }
    let parts: Vec<String> = parts.into_iter().map(|part| numbers::integer(part, accent)).collect();
    Some(format!("{}{}", if has_prefix && !is_named { "version " } else { "" }, parts.join(" point ")))
}
