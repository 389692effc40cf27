//! Dashes that are words: the "minus" of a sum or a negative number, and the "to" of a range.

use super::cursor::{Cursor, Reader, is_alphanumeric, is_capital, is_digit, is_letter};
use super::signs::is_subtraction;
use super::{calendar, money, quantities};
use crate::Accent;

/// The minus of "-5", "-₹5", "1e-5", "n-1" and "5-3=2", which is not the hyphen of "COVID-19".
pub(crate) fn minus(c: &mut Cursor, _: Accent) -> Option<String> {
    let before = *c;
    c.expect("-").filter(|_| !c.next_is(|c| c == '-' || c == '>') && !before.previous_is(|c| c == '-'))?;
    let is_free = !before.previous_is(|c| is_alphanumeric(c) || "%)°′″²³.".contains(c));
    let is_negated = money::starts_amount(*c)
        || c.next_is(|c| "π√∞".contains(c))
        || (before.behind().trim_end_matches(' ').ends_with(['=', '^']) && !c.next_is(char::is_whitespace));
    let is_exponent = before.behind().strip_suffix(['e', 'E']).is_some_and(|behind| behind.ends_with(is_digit));
    let is_variable = before.previous_is(is_letter) && ["i", "k", "n", "x", "y"].contains(&before.previous_word());
    let is_minus = (is_free && is_negated) || ((is_exponent || is_variable) && c.next_is(is_digit));
    (is_minus || is_subtraction(before)).then(|| "minus".to_owned())
}

/// What can stand at one end of a range.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Date,
    Time,
    /// Money, a fraction, an ordinal, a decade or a number with a unit.
    Amount,
    Year,
    Number,
    Present,
    Letter(char),
}

/// The dash between two things that were each read whole: "5kg-10kg", "May 1st - June 2nd". The first starts at `left`.
pub(crate) fn range(c: &mut Cursor, left: Cursor, accent: Accent) -> Option<String> {
    use End::*;
    // "6ft-2" is a height.
    let after_feet = c.behind().ends_with("ft") || c.previous_is(|c| c == '′');
    if left.previous_is(is_letter) || is_subtraction(*c) {
        return None;
    }
    let is_tight = c.one_of(&[" - ", "-"])? == "-";
    let is_range = match (end(left, accent)?, end(*c, accent)?) {
        (Date | Year, Date | Present) | (Time, Time) => true,
        (Amount, Amount) => !after_feet || !c.rest().trim_start_matches(is_digit).starts_with('″'),
        (Amount, Number | Year) => is_tight && !after_feet,
        (Time, Number | Date) | (Number, Time) => is_tight,
        (Number | Year, Amount) => is_tight && !c.next_is(is_digit),
        (Letter(first), Letter(last)) => {
            is_tight && first < last && !left.previous_is(|c| c == '-') && !c.rest()[1..].starts_with('-')
        }
        _ => false,
    };
    is_range.then(|| "to".to_owned())
}

fn end(mut c: Cursor, accent: Accent) -> Option<End> {
    let start = c;
    let reads = |readers: &[Reader]| readers.iter().any(|reader| reader(&mut { start }, accent).is_some());
    if reads(&[calendar::numeric_date, calendar::day_then_month, calendar::month_then_day]) {
        return Some(End::Date);
    }
    if reads(&[calendar::times]) || c.one_word_of(&["noon", "midday", "midnight"]).is_some() {
        return Some(End::Time);
    }
    if reads(&[money::money, quantities::ordinal, quantities::decade, quantities::fraction]) {
        return Some(End::Amount);
    }
    if c.attempt(|c| quantities::measure(c, accent)).is_some() {
        let is_year = { start }.integer(4..=4).is_some_and(|n| (1001..2100).contains(&n));
        return Some(match c.previous_is(is_digit) {
            false => End::Amount,
            true if is_year => End::Year,
            true => End::Number,
        });
    }
    if c.one_word_of(&["present", "Present"]).is_some() {
        return Some(End::Present);
    }
    if calendar::day_or_month_name(&mut c).is_some() {
        // Not the month of "2024-Mar-15", nor a word in "the Sun - May I".
        let is_tight = start.previous_is(|c| c == '-') != c.next_is(|c| c == '-');
        return is_tight.then_some(End::Date);
    }
    start.peek().filter(|&letter| is_capital(letter) && start.next_word().len() == 1).map(End::Letter)
}
