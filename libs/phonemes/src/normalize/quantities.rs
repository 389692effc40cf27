//! Amounts: plain numbers, ordinals, fractions, ranges, years and measures.

use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::{grouping, numbers, signs, units};
use crate::Accent;
use crate::pronounce::{Class, class, is_function_word};

/// A number as written: "1,234.5" is `whole` "1,234" and `decimals` "5".
#[derive(Clone, Copy)]
pub(crate) struct Number<'a> {
    pub whole: &'a str,
    pub decimals: &'a str,
}

impl<'a> Number<'a> {
    pub(crate) fn read(c: &mut Cursor<'a>) -> Option<Self> {
        let start = *c;
        let whole = grouping::whole(c);
        let decimals = c.attempt(|c| c.expect(".").and_then(|_| c.digits())).unwrap_or("");
        let is_bare_decimal = !decimals.is_empty() && !start.previous_is(|c| is_alphanumeric(c) || c == '.');
        (!whole.is_empty() || is_bare_decimal).then_some(Self { whole, decimals })
    }

    pub(crate) fn words(self, accent: Accent) -> String {
        let whole = numbers::integer(self.whole, accent);
        if self.decimals.is_empty() {
            whole
        } else {
            format!("{whole} point {}", numbers::digit_by_digit(self.decimals))
        }
    }

    pub(crate) fn is_one(self) -> bool {
        self.whole == "1" && self.decimals.is_empty()
    }

    fn year(self) -> Option<u64> {
        self.whole
            .parse()
            .ok()
            .filter(|n| (1001..2100).contains(n) && self.whole.len() == 4 && self.decimals.is_empty())
    }
}

/// Whether a number before `word` is likely to count it.
pub(crate) fn is_counted(word: &str) -> bool {
    word == "people" || (word.ends_with('s') && !is_function_word(word))
}

/// Whether the amount between `start` and `end` describes a noun, which keeps its unit singular: "a 5 km run".
pub(crate) fn is_attributive(start: Cursor, end: Cursor) -> bool {
    use Class::*;
    let (previous, next) = (start.previous_word(), end.next_word().to_ascii_lowercase());
    let after_determiner = matches!(class(&previous.to_ascii_lowercase()), Article | Possessive | SingularDeterminer);
    let before_noun = !next.is_empty() && matches!(class(&next), Noun | Adjective);
    ["a", "an", "An"].contains(&previous) || (after_determiner && before_noun)
}

pub(crate) fn ordinal(c: &mut Cursor, accent: Accent) -> Option<String> {
    let number = Number::read(c).filter(|n| n.decimals.is_empty() && n.whole.len() < 16)?;
    c.one_word_of(&["st", "nd", "rd", "th", "ST", "ND", "RD", "TH"])?;
    Some(numbers::ordinal(number.whole.replace([',', ' '], "").parse().ok()?, accent))
}

/// "1980s", "'90s", "20's".
pub(crate) fn decade(c: &mut Cursor, accent: Accent) -> Option<String> {
    // Without one of these before it, "30s" is seconds.
    let is_introduced = c.previous_is(|c| c == '\'' || c == '-')
        || ["the", "his", "her", "my", "your", "our", "their", "early", "mid", "late", "and", "or", "low", "high"]
            .contains(&c.previous_word().to_ascii_lowercase().as_str());
    let digits = c.digits_of(2..=4).filter(|digits| digits.ends_with('0') && !digits.starts_with('0'))?;
    let endings: &[&str] =
        if digits.len() == 4 && digits.starts_with("19") { &["s", "'s", " s"] } else { &["s", "'s"] };
    c.one_word_of(endings).filter(|ending| is_introduced || digits.len() == 4 || *ending == "'s")?;
    let n = digits.parse().ok()?;
    Some(numbers::plural(&if n > 1000 { numbers::year(n, accent) } else { numbers::cardinal(n, accent) }))
}

/// The end of "MP3s" and "F-16s", which are not seconds.
pub(crate) fn plural(c: &mut Cursor, accent: Accent) -> Option<String> {
    let joined = Cursor::at_end(c.behind().strip_suffix('-').unwrap_or(c.behind()));
    let is_model = joined.previous_is(is_capital) || (c.previous_is(|c| c == '-') && joined.previous_word().len() == 1);
    let digits = c.digits_of(1..=3).filter(|_| is_model && c.one_word_of(&["s"]).is_some())?;
    Some(numbers::plural(&numbers::integer(digits, accent)))
}

/// "3/4", "2 1/2" and "24/7", with any unit.
pub(crate) fn fraction(c: &mut Cursor, accent: Accent) -> Option<String> {
    if c.behind().strip_suffix('/').is_some_and(|behind| behind.ends_with(is_digit)) {
        return None;
    }
    let whole = c.attempt(|c| c.integer(1..=3).filter(|_| c.one_of(&[" ", "-"]).is_some()));
    let is_spaced = whole.is_some() && c.previous_is(|c| c == ' ');
    let numerator = c.integer(1..=3)?;
    c.expect("/")?;
    let denominator = c.integer(1..=3).filter(|_| !c.rest().starts_with('/'))?;
    if c.rest().strip_prefix(['.', ',']).is_some_and(|rest| rest.starts_with(is_digit)) {
        return None;
    }
    let cardinal = |n| numbers::cardinal(n, accent);
    let has_suffix = c.one_word_of(&["th", "ths", "rd", "rds", "nd", "nds", "TH", "RD"]).is_some();
    let is_improper = is_spaced && numerator < 10 && (2..numerator).contains(&denominator);
    let is_common =
        numbers::is_common_fraction(numerator, denominator) || is_improper || (has_suffix && denominator > 1);
    let mut words = match (whole, numerator, denominator) {
        (None, 24, 7) | (None, 50, 50) | (None, 9, 11) => format!("{} {}", cardinal(numerator), cardinal(denominator)),
        (None, ..) if !is_common => format!("{} over {}", cardinal(numerator), cardinal(denominator)),
        (None, ..) => numbers::fraction(numerator, denominator, accent),
        (Some(_), ..) if !is_common => return None,
        (Some(whole), ..) => {
            let part = numbers::fraction(numerator, denominator, accent).replace("one e", "an e").replace("one ", "a ");
            format!("{} and {part}", cardinal(whole))
        }
    };
    if has_suffix {
        words = words.replace("quarter", "fourth");
    }
    if let Some(unit) = c.attempt(|c| units::read(c, whole.is_none() && is_common, accent)) {
        words = format!("{words} {unit}");
    }
    Some(words)
}

/// "16:9".
pub(crate) fn ratio(c: &mut Cursor, accent: Accent) -> Option<String> {
    let left = c.digits_of(1..=3)?;
    c.expect(":")?;
    let right = c.digits_of(1..=3)?;
    Some(format!("{} to {}", numbers::integer(left, accent), numbers::integer(right, accent)))
}

/// "1920x1080", "4x4".
pub(crate) fn dimensions(c: &mut Cursor, accent: Accent) -> Option<String> {
    let width = c.digits_of(1..=4).filter(|width| *width != "0")?;
    c.expect("x").filter(|_| c.next_is(is_digit) && !signs::is_equation(c.rest()))?;
    let width = Number { whole: width, decimals: "" };
    Some(format!("{} by", width.year().map_or_else(|| width.words(accent), |n| numbers::year(n, accent))))
}

/// A number or a range, with any unit. This reads any digits that no other reader takes.
pub(crate) fn measure(c: &mut Cursor, accent: Accent) -> Option<String> {
    let start = *c;
    // The hyphens of "1-2-3" and "B-1-5" join the parts of a code.
    let joined = c.behind().strip_suffix('-').map(Cursor::at_end);
    let is_chained =
        joined.is_some_and(|c| c.previous_is(is_digit) || (c.previous_is(is_letter) && c.previous_word().len() < 3));
    let follows_year_word =
        ["in", "the", "of", "since", "by", "until"].contains(&c.previous_word().to_ascii_lowercase().as_str());
    let is_dimension = c.behind().strip_suffix('x').is_some_and(|behind| behind.ends_with(is_digit));
    let is_in_name = c.previous_is(is_letter) && !is_dimension;
    // "x86-64".
    let is_architecture = is_in_name && c.previous_word() == "x";
    let first = Number::read(c)?;
    let last = c.attempt(|c| {
        let is_range = !is_chained && !is_architecture && !signs::is_subtraction(*c);
        let dash = c.one_of(&["-", " - "]).filter(|_| is_range)?;
        let last = Number::read(c)?;
        let goes_on = c.rest().strip_prefix(['-', '/', ':']).is_some_and(|rest| rest.starts_with(is_digit));
        let in_code = c.rest().strip_prefix('-').and_then(|rest| rest.get(..3)).is_some_and(|part| part.contains('-'));
        (!goes_on && !in_code && (dash == "-" || last.whole.len() >= first.whole.len())).then_some(last)
    });
    let unit = c.attempt(|c| {
        let takes_unit = !is_in_name || c.next_is(|c| c == '′' || c == '″');
        let mut end = *c;
        takes_unit.then(|| units::read(&mut end, false, accent))??;
        let unit = units::read(c, (last.is_none() && first.is_one()) || is_attributive(start, end), accent)?;
        Some(format!(" {unit}"))
    });
    let unit = unit.or_else(|| {
        let suffixes: &[&str] =
            if first.decimals.is_empty() { &["k", "M", "bn", "x"] } else { &["k", "K", "M", "B", "bn", "x"] };
        let suffix = c.one_word_of(suffixes).filter(|_| !is_in_name)?;
        Some(format!(" {}", if suffix == "x" { "times" } else { scale_name(suffix) }))
    });
    let is_count = !follows_year_word && is_counted(c.next_word());
    let are_years = !is_count
        && unit.is_none()
        && first.year().is_some()
        && last.is_none_or(|n| n.year().is_some() || n.whole.len() == 2);
    let has_era = c.after(" ").one_word_of(&["AD", "BC", "BCE", "CE", "A.D", "B.C"]).is_some();
    // The digits of "ab9453" and "X/204817" count nothing.
    let is_code = |n: Number| {
        let shortest = if is_in_name { 4 } else { 6 };
        let is_amount = n.whole.contains(',') || n.whole.ends_with("00") || !n.decimals.is_empty();
        (is_in_name || start.previous_is(|c| c == '/')) && n.whole.len() >= shortest && !is_amount
    };
    let words = |n: Number| match n.year() {
        Some(year) if are_years => numbers::year(year, accent),
        _ if has_era && n.whole.len() == 3 && n.decimals.is_empty() => numbers::label(n.whole, accent),
        _ if is_code(n) => numbers::digit_by_digit(n.whole),
        _ => n.words(accent),
    };
    let range_end = last.map(|last| format!(" to {}", words(last))).unwrap_or_default();
    Some(words(first) + &range_end + &unit.unwrap_or_default())
}

pub(crate) fn scale_name(written: &str) -> &'static str {
    match written {
        "k" | "K" => "thousand",
        "m" | "M" | "mm" | "mn" | "mil" => "million",
        "b" | "B" | "bn" => "billion",
        _ => "trillion",
    }
}
