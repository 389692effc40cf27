//! Numbers as words.

use crate::Accent;

#[rustfmt::skip]
const SMALL: [&str; 20] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
];
const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
const SCALES: [(u128, &str); 7] = [
    (1_000_000_000_000_000_000, "quintillion"),
    (1_000_000_000_000_000, "quadrillion"),
    (1_000_000_000_000, "trillion"),
    (1_000_000_000, "billion"),
    (1_000_000, "million"),
    (1_000, "thousand"),
    (100, "hundred"),
];

pub(crate) fn cardinal(n: u64, accent: Accent) -> String {
    large(n.into(), accent)
}

fn large(n: u128, accent: Accent) -> String {
    let (head, rest) = match SCALES.iter().find(|(scale, _)| n >= *scale) {
        Some((scale, name)) => (format!("{} {name}", large(n / scale, accent)), n % scale),
        None if n < 20 => return SMALL[n as usize].to_owned(),
        None => (TENS[n as usize / 10 - 2].to_owned(), n % 10),
    };
    match rest {
        0 => head,
        1..100 if n > 100 && accent == Accent::British => format!("{head} and {}", large(rest, accent)),
        _ => format!("{head} {}", large(rest, accent)),
    }
}

pub(crate) fn ordinal(n: u64, accent: Accent) -> String {
    const ENDINGS: [(&str, &str); 8] = [
        ("one", "first"),
        ("two", "second"),
        ("three", "third"),
        ("five", "fifth"),
        ("eight", "eighth"),
        ("nine", "ninth"),
        ("twelve", "twelfth"),
        ("y", "ieth"),
    ];
    let words = cardinal(n, accent);
    let irregular = ENDINGS.iter().find_map(|(from, to)| Some(format!("{}{to}", words.strip_suffix(from)?)));
    irregular.unwrap_or(words + "th")
}

/// A year: "nineteen oh five", "two thousand and one", "twenty twenty four".
pub(crate) fn year(n: u64, accent: Accent) -> String {
    if n % 1000 < 10 {
        return cardinal(n, accent);
    }
    let end = if n.is_multiple_of(100) { "hundred".to_owned() } else { two_digits(n % 100, accent) };
    format!("{} {end}", cardinal(n / 100, accent))
}

/// A number that names a house or the like: "seven oh eight", "twelve eleven".
pub(crate) fn label(digits: &str, accent: Accent) -> String {
    match digits.parse() {
        Ok(n @ 100..10_000) if !digits.starts_with('0') => year(n, accent),
        Ok(..100) => integer(digits, accent),
        _ => digit_by_digit(digits),
    }
}

/// The end of a year or a clock time: "oh five", "forty five".
pub(crate) fn two_digits(n: u64, accent: Accent) -> String {
    match n {
        0 => "oh oh".to_owned(),
        1..10 => format!("oh {}", cardinal(n, accent)),
        _ => cardinal(n, accent),
    }
}

/// Each digit of `digits` by its name.
pub(crate) fn digit_by_digit(digits: &str) -> String {
    digits.chars().filter_map(|c| Some(SMALL[c.to_digit(10)? as usize])).collect::<Vec<_>>().join(" ")
}

/// Digits with or without separators: a cardinal, unless a leading zero or their length makes them look like a code.
pub(crate) fn integer(written: &str, accent: Accent) -> String {
    let digits = written.replace([',', ' '], "");
    let longest = match written.contains([',', ' ']) {
        true => 21,
        false if written.ends_with("000") => 15,
        false => 9,
    };
    let is_code = digits.starts_with('0') || digits.len() > longest;
    match digits.parse() {
        Ok(n) if !is_code => large(n, accent),
        _ => digit_by_digit(&digits),
    }
}

/// Number words in the plural: "nineteen eighties".
pub(crate) fn plural(words: &str) -> String {
    match words.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if words.ends_with('x') => format!("{words}es"),
        None => format!("{words}s"),
    }
}

pub(crate) fn fraction(numerator: u64, denominator: u64, accent: Accent) -> String {
    let part = match (denominator, numerator) {
        (2, 1) => "half".to_owned(),
        (2, _) => "halves".to_owned(),
        (4, 1) => "quarter".to_owned(),
        (4, _) => "quarters".to_owned(),
        (100, _) => format!("hundredth{}", if numerator == 1 { "" } else { "s" }),
        (_, 1) => ordinal(denominator, accent),
        _ => ordinal(denominator, accent) + "s",
    };
    format!("{} {part}", cardinal(numerator, accent))
}

/// The value of a Roman numeral up to 89.
pub(crate) fn roman(numeral: &str) -> Option<u64> {
    const TENS: [&str; 9] = ["", "X", "XX", "XXX", "XL", "L", "LX", "LXX", "LXXX"];
    const UNITS: [&str; 10] = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"];
    let value = |(tens, written): (usize, &&str)| {
        let rest = numeral.strip_prefix(written)?;
        Some((tens * 10 + UNITS.iter().position(|units| *units == rest)?) as u64)
    };
    TENS.iter().enumerate().find_map(value).filter(|&n| n > 0)
}

pub(crate) fn is_common_fraction(numerator: u64, denominator: u64) -> bool {
    (1..denominator).contains(&numerator) && matches!(denominator, 2..=10 | 12 | 16 | 32 | 64 | 100)
}
