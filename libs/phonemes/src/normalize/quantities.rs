//! Amounts: plain numbers, ordinals, fractions, ranges, years, measures and money.

use super::cursor::{Cursor, is_alphanumeric, is_digit, is_letter};
use super::{grouping, numbers, signs, units};
use crate::Accent;
use crate::pronounce::is_function_word;

/// A number as written: "1,234.5" is `whole` "1,234" and `decimals` "5".
#[derive(Clone, Copy)]
struct Number<'a> {
    whole: &'a str,
    decimals: &'a str,
}

impl<'a> Number<'a> {
    fn read(c: &mut Cursor<'a>) -> Option<Self> {
        let start = *c;
        let whole = grouping::whole(c);
        let decimals = c.attempt(|c| c.expect(".").and_then(|_| c.digits())).unwrap_or("");
        let is_bare_decimal = !decimals.is_empty() && !start.previous_is(|c| is_alphanumeric(c) || c == '.');
        (!whole.is_empty() || is_bare_decimal).then_some(Self { whole, decimals })
    }

    fn words(self, accent: Accent) -> String {
        let whole = numbers::integer(self.whole, accent);
        if self.decimals.is_empty() {
            whole
        } else {
            format!("{whole} point {}", numbers::digit_by_digit(self.decimals))
        }
    }

    fn is_one(self) -> bool {
        self.whole == "1" && self.decimals.is_empty()
    }

    fn year(self) -> Option<u64> {
        self.whole
            .parse()
            .ok()
            .filter(|n| (1001..2100).contains(n) && self.whole.len() == 4 && self.decimals.is_empty())
    }
}

/// Whether a number comes next, with or without a currency.
pub(crate) fn starts_amount(mut c: Cursor) -> bool {
    if currency_at(&mut c).is_some() {
        c.eat(" ");
    }
    c.eat(".");
    c.next_is(is_digit)
}

/// Whether a number before `word` is likely to count it.
pub(crate) fn is_counted(word: &str) -> bool {
    word == "people" || (word.ends_with('s') && !is_function_word(word))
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
    c.one_word_of(&["s", "'s"]).filter(|ending| is_introduced || digits.len() == 4 || *ending == "'s")?;
    let n = digits.parse().ok()?;
    Some(numbers::plural(&if n > 1000 { numbers::year(n, accent) } else { numbers::cardinal(n, accent) }))
}

/// "3/4", "2 1/2" and "24/7", with any unit.
pub(crate) fn fraction(c: &mut Cursor, accent: Accent) -> Option<String> {
    let whole = c.attempt(|c| c.integer(1..=3).filter(|_| c.one_of(&[" ", "-"]).is_some()));
    let numerator = c.integer(1..=3)?;
    c.expect("/")?;
    let denominator = c.integer(1..=3).filter(|_| !c.rest().starts_with('/'))?;
    if c.rest().strip_prefix(['.', ',']).is_some_and(|rest| rest.starts_with(is_digit)) {
        return None;
    }
    let cardinal = |n| numbers::cardinal(n, accent);
    let is_common = numbers::is_common_fraction(numerator, denominator);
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
    let is_chained = c.behind().strip_suffix('-').is_some_and(|behind| behind.ends_with(is_digit));
    let follows_year_word =
        ["in", "the", "of", "since", "by", "until"].contains(&c.previous_word().to_ascii_lowercase().as_str());
    let is_in_name = c.previous_is(is_letter);
    let first = Number::read(c)?;
    let last = c.attempt(|c| {
        let is_range = !is_chained && !signs::is_subtraction(*c);
        let dash = c.one_of(&["-", " - "]).filter(|_| is_range)?;
        let last = Number::read(c)?;
        let goes_on = c.rest().strip_prefix(['-', '/', ':']).is_some_and(|rest| rest.starts_with(is_digit));
        (!goes_on && (dash == "-" || last.whole.len() >= first.whole.len())).then_some(last)
    });
    let unit = c.attempt(|c| {
        let takes_unit = !is_in_name || c.next_is(|c| c == '′' || c == '″');
        let unit = takes_unit.then(|| units::read(c, last.is_none() && first.is_one(), accent))??;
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
    let words = |n: Number| match n.year() {
        Some(year) if are_years => numbers::year(year, accent),
        _ => n.words(accent),
    };
    let range_end = last.map(|last| format!(" to {}", words(last))).unwrap_or_default();
    Some(words(first) + &range_end + &unit.unwrap_or_default())
}

struct Currency {
    symbols: &'static [&'static str],
    /// Singular and plural.
    main: [&'static str; 2],
    hundredth: Option<[&'static str; 2]>,
}

const CENTS: Option<[&str; 2]> = Some(["cent", "cents"]);
const CURRENCIES: [Currency; 5] = [
    Currency { symbols: &["$", "US$", "USD"], main: ["dollar", "dollars"], hundredth: CENTS },
    Currency { symbols: &["£", "GBP"], main: ["pound", "pounds"], hundredth: Some(["penny", "pence"]) },
    Currency { symbols: &["€", "EUR"], main: ["euro", "euros"], hundredth: CENTS },
    Currency { symbols: &["¥", "JPY"], main: ["yen", "yen"], hundredth: None },
    Currency { symbols: &["₹", "INR"], main: ["rupee", "rupees"], hundredth: Some(["paisa", "paise"]) },
];

fn currency_at(c: &mut Cursor) -> Option<&'static Currency> {
    CURRENCIES.iter().find(|currency| c.one_word_of(currency.symbols).is_some())
}

/// "$4.50", "£3.5 million", "$5-$10", "20 €", "$9/month".
pub(crate) fn money(c: &mut Cursor, accent: Accent) -> Option<String> {
    let leading = currency_at(c);
    if leading.is_some() {
        c.eat(" ");
    }
    let sign = if leading.is_some() && c.eat("-") { "minus" } else { "" };
    let first = Number::read(c)?;
    let first_scale = c.attempt(scale);
    let last = c.attempt(|c| {
        let is_range = !signs::is_subtraction(*c);
        c.expect("-").filter(|_| is_range)?;
        // An amount in another currency is read on its own.
        if currency_at(c).is_some_and(|other| leading.is_none_or(|leading| leading.main != other.main)) {
            return None;
        }
        Some((Number::read(c)?, c.attempt(scale)))
    });
    let currency = leading.or_else(|| {
        c.eat(" ");
        currency_at(c).filter(|_| !c.next_is(is_digit))
    })?;
    let scaled = |n: Number, scale: Option<&str>| format!("{} {}", n.words(accent), scale.unwrap_or(""));
    let words = match (last, first_scale) {
        (None, None) => price(first, currency, accent),
        (None, _) => format!("{} {}", scaled(first, first_scale), currency.main[1]),
        (Some((last, None)), None) if first.decimals.len() == 2 || last.decimals.len() == 2 => {
            format!("{} to {}", price(first, currency, accent), price(last, currency, accent))
        }
        (Some((last, scale)), _) => {
            format!("{} to {} {}", scaled(first, first_scale), scaled(last, scale), currency.main[1])
        }
    };
    Some(format!("{sign} {words}{}", c.attempt(|c| units::per(c, accent)).unwrap_or_default()))
}

fn price(amount: Number, currency: &Currency, accent: Accent) -> String {
    let count = |n: Number, names: [&str; 2]| format!("{} {}", n.words(accent), names[usize::from(!n.is_one())]);
    let Some(hundredth) = currency.hundredth.filter(|_| amount.decimals.len() == 2) else {
        return count(amount, currency.main);
    };
    let main =
        count(Number { whole: if amount.whole.is_empty() { "0" } else { amount.whole }, decimals: "" }, currency.main);
    let change = Number { whole: amount.decimals.trim_start_matches('0'), decimals: "" };
    match (amount.whole, change.whole) {
        (_, "") => main,
        ("" | "0", _) => count(change, hundredth),
        _ => format!("{main} and {}", count(change, hundredth)),
    }
}

fn scale(c: &mut Cursor) -> Option<&'static str> {
    const NAMES: [&str; 6] = ["thousand", "million", "billion", "trillion", "lakh", "crore"];
    let separator = c.one_of(&[" ", "-"]);
    let written = c.take_while(is_letter).to_ascii_lowercase();
    if let Some(name) = NAMES.into_iter().find(|name| written.strip_suffix('s').unwrap_or(&written) == *name) {
        return Some(name);
    }
    // "$5 T-shirts" and "$2 M&Ms" have no scale.
    let is_scale = match written.as_str() {
        "mn" | "mil" | "mm" | "bn" | "tn" => true,
        "k" | "m" | "b" | "t" => separator.is_none() || (written != "t" && !c.next_is(|c| "-&'".contains(c))),
        _ => false,
    };
    is_scale.then(|| scale_name(&written))
}

fn scale_name(written: &str) -> &'static str {
    match written {
        "k" | "K" => "thousand",
        "m" | "M" | "mm" | "mn" | "mil" => "million",
        "b" | "B" | "bn" => "billion",
        _ => "trillion",
    }
}
