//! Marks that refer to a note or a source, which a reader passes over.

use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use crate::pronounce::{Class, class, is_function_word};

/// Words after which numbers in brackets are part of the sentence.
#[rustfmt::skip]
const BEFORE_DATA: [&str; 20] = [
    "see", "ref", "refs", "reference", "references", "list", "array", "arr", "vector", "interval", "range", "set",
    "index", "shape", "return", "returns", "gives", "press", "option", "args",
];
/// Words after which a raised 2 or 3 is a power.
#[rustfmt::skip]
const SQUARED: [&str; 19] = [
    "sin", "cos", "tan", "log", "sec", "second", "rad", "radius", "in", "inch", "foot", "feet", "yard", "mile", "metre",
    "meter", "pixel", "unit", "chi",
];
/// The most marks read as one, which keeps the time linear.
const LONGEST_RUN: usize = 16;

/// "[1]", "[2, 5-7]", "[^note]" or "[citation needed]" after a word, and any more that follow it.
pub(crate) fn mark(c: &mut Cursor) -> Option<()> {
    if !c.rest().starts_with('[') {
        return None;
    }
    let is_tight = !c.previous_is(char::is_whitespace);
    let (behind, previous) = (c.behind().trim_end_matches(' '), c.previous_word().to_ascii_lowercase());
    let is_object = {
        use Class::*;
        matches!(class(&previous), Preposition | Of | To | Conjunction | Be | Article) && !is_tight
    };
    let follows_prose = behind.ends_with(|c| is_alphanumeric(c) || ".,;!?\"')]%".contains(c))
        && !(is_object || previous.len() == 1 || BEFORE_DATA.contains(&&*previous));
    (follows_prose || c.rest().starts_with("[^")).then(|| bracket(c, is_tight))??;
    for _ in 0..LONGEST_RUN {
        c.attempt(|c| c.one_of(&[", ", ",", "-", " ", ""]).and_then(|gap| bracket(c, gap.is_empty())));
    }
    Some(())
}

fn bracket(c: &mut Cursor, is_tight: bool) -> Option<()> {
    c.expect("[")?;
    let inside = c.take_while(|c| is_alphanumeric(c) || " ,-^?_".contains(c));
    c.expect("]").filter(|_| !c.next_is(|c| is_alphanumeric(c) || c == '('))?;
    let numbers: Option<Vec<u16>> =
        inside.trim_start_matches("note ").split([',', '-']).map(|number| number.trim().parse().ok()).collect();
    let is_mark = match numbers {
        Some(numbers) => numbers.is_sorted_by(|a, b| a < b) && numbers.iter().all(|n| (1..1000).contains(n)),
        None if inside.starts_with('^') => inside.len() > 1 && !inside.contains(' '),
        None if inside.ends_with(" needed") => true,
        None => {
            is_tight && !inside.contains(is_capital) && (inside.len() == 1 || inside == "edit" || inside.ends_with('?'))
        }
    };
    is_mark.then_some(())
}

/// Whether the raised digits that `rest` starts with are a note's number and not a power, given the text before them.
pub(crate) fn is_raised_mark(behind: &str, rest: &str) -> bool {
    let word = behind[behind.trim_end_matches(is_letter).len()..].to_ascii_lowercase();
    let root = word.trim_start_matches("kilo").trim_start_matches("centi").trim_start_matches("milli");
    let is_unit = SQUARED.iter().any(|unit| root.strip_prefix(unit).is_some_and(|end| ["", "s", "es"].contains(&end)));
    let after_word = (word.len() > 2 || (word.len() == 2 && is_function_word(&word))) && !is_unit;
    let is_one = rest.strip_prefix('¹').is_some_and(|rest| !rest.starts_with(char::is_numeric));
    let after_mark = behind.trim_end_matches(')').strip_suffix(['.', ',', ';', ':', '!', '?', '"', '\'']);
    !rest.starts_with('⁻')
        && (after_word
            || after_mark.is_some_and(|before| !before.is_empty())
            || (is_one && behind.ends_with(|c| is_digit(c) || c == ')')))
}
