//! Numbers that name and do not count: phone numbers, card numbers, PINs.

use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::{numbers, quantities, units};
use crate::Accent;
use crate::pronounce::is_function_word;

const MAX_GROUPS: usize = 6;
const TOLL_FREE: [&str; 8] = ["800", "833", "844", "855", "866", "877", "888", "900"];

/// "555-0123", "(212) 555-0123", "+44 20 7946 0958", "978-0-306-40615-7": digit by digit, with a pause between groups.
pub(crate) fn phone(c: &mut Cursor, accent: Accent) -> Option<String> {
    let is_international = c.eat("+");
    let mut groups = Vec::new();
    let mut separators = Vec::new();
    let mut ends = Vec::new();
    while groups.len() < MAX_GROUPS {
        let Some((separator, digits)) = c.attempt(|c| {
            let between = [") ", ")-", ")", " (", "(", "-", " ", "."];
            let separator = if groups.is_empty() { c.expect("(") } else { c.one_of(&between) };
            Some((separator.unwrap_or(""), c.digits_of(1..=12)?))
        }) else {
            break;
        };
        separators.push(separator);
        groups.push(digits);
        ends.push(*c);
    }
    // What comes after a space may be another number: "555-0123 24 hours a day".
    let count = (1..=groups.len()).rev().find(|&n| {
        let can_end = separators.get(n).is_none_or(|next| next.starts_with(' '));
        let is_sum = ends[n - 1].after(" ").next_is(|c| c == '=');
        can_end && !is_sum && is_phone(&groups[..n], &separators[..n].concat(), is_international, ends[n - 1])
    })?;
    *c = ends[count - 1];
    let area = usize::from(groups[0] == "1");
    let group = |(i, &digits): (usize, &&str)| {
        let is_round_area = i == area && ["800", "900"].contains(&digits) && (count > 2 || c.next_is(|c| c == '-'));
        if is_round_area { numbers::integer(digits, accent) } else { numbers::digit_by_digit(digits) }
    };
    let mut words: Vec<String> = groups[..count].iter().enumerate().map(group).collect();
    words.extend(c.attempt(|c| {
        c.one_of(&[" ext. ", " ext.", " ext ", ", ext. ", " x", "x"])?;
        Some(format!("extension {}", numbers::digit_by_digit(c.digits_of(1..=6)?)))
    }));
    let pause = if c.after("-").next_is(is_capital) && c.eat("-") { " ," } else { "" };
    Some(format!("{}{}{pause}", if is_international { "plus " } else { "" }, words.join(" , ")))
}

fn is_phone(groups: &[&str], separators: &str, is_international: bool, end: Cursor) -> bool {
    let lengths: Vec<usize> = groups.iter().map(|group| group.len()).collect();
    let total: usize = lengths.iter().sum();
    let has_only = |separator| separators.chars().all(|c| c == separator);
    let are_amounts = groups.iter().all(|group| group.ends_with('0') || group.len() < 3)
        || groups.iter().all(|group| group.len() == 4 && (group.starts_with("19") || group.starts_with("20")));
    // "1-800-FLOWERS".
    let ends_in_letters = end.rest().strip_prefix('-').is_some_and(|rest| rest.starts_with(is_capital));
    match lengths[..] {
        [1, 3] | [1, 3, 3] if ends_in_letters => groups[0] == "1" && TOLL_FREE.contains(&groups[1]),
        [3, 3] if ends_in_letters => TOLL_FREE.contains(&groups[0]),
        _ if is_international => (8..=15).contains(&total) && separators != ".",
        // "500-1000" is a range.
        [3, 4] => !are_amounts && (separators == "-" || (separators == " " && end.is_near("tel phone fax call dial"))),
        [3, 3, 4] | [1, 3, 3, 4] => !has_only(' ') || (!are_amounts && groups.iter().all(|group| *group != "000")),
        [4, 4, 4, 4] if has_only(' ') => !are_amounts,
        [_, _, _, ..] if has_only('-') && total >= 9 && !are_amounts => true,
        _ => (10..=11).contains(&total) && groups[0].starts_with('0') && groups[0].len() > 2,
    }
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

/// A number that the words before it show to be a code: "PIN 4821", "your code is 582913", "the card ending in 8876".
pub(crate) fn announced(c: &mut Cursor, _: Accent) -> Option<String> {
    const NAMES: [&str; 10] = ["ext", "code", "passcode", "password", "pin", "otp", "zip", "id", "isbn", "extension"];
    #[rustfmt::skip]
    const NUMBERED: [&str; 12] = [
        "account", "card", "phone", "order", "tracking", "serial", "reference", "confirmation", "ticket", "invoice",
        "policy", "booking",
    ];
    let start = *c;
    let digits = c.digits_of(4..=20)?;
    let goes_on = c.rest().strip_prefix([',', '.', '-', '/', ':']).is_some_and(|rest| rest.starts_with(is_digit));
    if goes_on || c.next_is(is_alphanumeric) || quantities::is_counted(c.next_word()) {
        return None;
    }
    if !start.behind().trim_end_matches([' ', ':', '#']).ends_with(is_letter) && !start.behind().ends_with("ext. ") {
        return None;
    }
    let mut words = start.behind().rsplit(|c| !is_letter(c)).take(8).filter(|word| !["", "is"].contains(word));
    let [last, before] = [words.next()?, words.next().unwrap_or("")].map(str::to_ascii_lowercase);
    let is_code = match &*last {
        "in" | "with" => before.starts_with("end") && start.is_near("card account number phone"),
        "number" => NUMBERED.contains(&&*before),
        last => NAMES.contains(&last) || (NUMBERED.contains(&last) && start.previous_is(|c| c == '#')),
    };
    is_code.then(|| numbers::digit_by_digit(digits))
}

/// A section of a law: "401(k)", "501(c)(3)".
pub(crate) fn statute(c: &mut Cursor, accent: Accent) -> Option<String> {
    let number = numbers::label(c.digits_of(3..=3)?, accent);
    let letter = c.expect("(").map(|_| c.take_while(is_letter)).filter(|letter| letter.len() == 1 && c.eat(")"))?;
    let part = c.attempt(|c| c.expect("(").and_then(|_| c.integer(1..=2)).filter(|_| c.eat(")")));
    let part = part.map(|n| numbers::cardinal(n, accent)).unwrap_or_default();
    Some(format!("{number} {} {part}", letter.to_ascii_uppercase()))
}
