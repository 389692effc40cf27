//! Where a number with separators ends: "1,234", "1,00,000" and "10 000" are one each, but "101 102" is two.

use super::cursor::{Cursor, is_digit, is_letter};

/// Words that come before one amount, and not before a label or a list.
const ESTIMATES: [&str; 8] = ["about", "around", "approximately", "roughly", "nearly", "almost", "over", "than"];
const MAX_GROUPS: usize = 6;

/// The digits before any decimal point, with their separators.
pub(crate) fn whole<'a>(c: &mut Cursor<'a>) -> &'a str {
    let start = *c;
    let first = c.take_while(is_digit);
    let digits_before = |behind: &str| behind.bytes().rev().take_while(u8::is_ascii_digit).count();
    let in_list = start.behind().strip_suffix(',').is_some_and(|behind| (1..3).contains(&digits_before(behind)));
    let can_go_on = (1..=3).contains(&first.len())
        && c.attempt(|c| indian(c, start, first)).or_else(|| c.attempt(|c| spaced(c, start, first))).is_none();
    if can_go_on && (!in_list || c.rest().starts_with(",0")) {
        while group(c, ",", 3).is_some() {}
    }
    c.since(start)
}

fn group<'a>(c: &mut Cursor<'a>, separator: &str, length: usize) -> Option<&'a str> {
    c.attempt(|c| c.expect(separator).and_then(|_| c.digits_of(length..=length)))
}

fn groups<'a>(c: &mut Cursor<'a>, separator: &str, length: usize) -> Vec<&'a str> {
    std::iter::from_fn(|| group(c, separator, length)).take(MAX_GROUPS).collect()
}

/// Whether no other number is one `separator` away from the text between `start` and `end`.
fn is_alone(start: Cursor, end: Cursor, separator: char) -> bool {
    !start.previous_is(is_letter)
        && !start.behind().strip_suffix(separator).is_some_and(|behind| behind.ends_with(is_digit))
        && !end.rest().strip_prefix(separator).is_some_and(|rest| rest.starts_with(is_digit))
}

/// The rest of "1,00,000" or "12,34,567", but not of the list "25,50,100".
fn indian(c: &mut Cursor, start: Cursor, first: &str) -> Option<()> {
    let pairs = groups(c, ",", 2);
    let last = group(c, ",", 3).filter(|_| first.len() < 3 && !pairs.is_empty() && is_alone(start, *c, ','))?;
    let is_rupees = ["₹", "INR", "Rs", "Rs."].iter().any(|sign| start.behind().trim_end_matches(' ').ends_with(sign));
    let has_padding = last.starts_with('0') || pairs.iter().any(|pair| pair.starts_with('0'));
    (is_rupees || has_padding || !last.ends_with('0')).then_some(())
}

/// The rest of "10 000". A space also parts numbers, so something must show that this is one.
fn spaced(c: &mut Cursor, start: Cursor, first: &str) -> Option<()> {
    let rest = groups(c, " ", 3);
    if rest.is_empty() || first.starts_with('0') || !is_alone(start, *c, ' ') {
        return None;
    }
    let is_one = rest.contains(&"000")
        || (first.len() < 3 && rest.iter().any(|group| group.starts_with('0')))
        || (first.len() == 1 && rest.len() > 1)
        || ESTIMATES.iter().any(|word| word.eq_ignore_ascii_case(start.previous_word()));
    is_one.then_some(())
}
