//! Prices, and other amounts of money.

use super::cursor::{Cursor, is_alphanumeric, is_digit, is_letter};
use super::quantities::{Number, is_attributive, scale_name};
use super::{numbers, signs, units};
use crate::Accent;

struct Currency {
    symbols: &'static [&'static str],
    /// Singular and plural.
    main: [&'static str; 2],
    hundredth: Option<[&'static str; 2]>,
}

const CENTS: Option<[&str; 2]> = Some(["cent", "cents"]);
const CURRENCIES: [Currency; 13] = [
    Currency { symbols: &["$", "USD"], main: ["dollar", "dollars"], hundredth: CENTS },
    Currency { symbols: &["US$"], main: ["US dollar", "US dollars"], hundredth: CENTS },
    Currency { symbols: &["A$", "AU$", "AUD"], main: ["Australian dollar", "Australian dollars"], hundredth: CENTS },
    Currency { symbols: &["C$", "CA$", "CAD"], main: ["Canadian dollar", "Canadian dollars"], hundredth: CENTS },
    Currency { symbols: &["HK$", "HKD"], main: ["Hong Kong dollar", "Hong Kong dollars"], hundredth: CENTS },
    Currency { symbols: &["CHF"], main: ["Swiss franc", "Swiss francs"], hundredth: None },
    Currency { symbols: &["CNY", "RMB"], main: ["yuan", "yuan"], hundredth: None },
    Currency { symbols: &["₩", "KRW"], main: ["won", "won"], hundredth: None },
    Currency { symbols: &["₽"], main: ["rouble", "roubles"], hundredth: None },
    Currency { symbols: &["£", "GBP"], main: ["pound", "pounds"], hundredth: Some(["penny", "pence"]) },
    Currency { symbols: &["€", "EUR"], main: ["euro", "euros"], hundredth: CENTS },
    Currency { symbols: &["¥", "JPY"], main: ["yen", "yen"], hundredth: None },
    Currency { symbols: &["₹", "INR", "Rs.", "Rs"], main: ["rupee", "rupees"], hundredth: Some(["paisa", "paise"]) },
];

fn currency_at(c: &mut Cursor) -> Option<&'static Currency> {
    CURRENCIES.iter().find(|currency| c.one_word_of(currency.symbols).is_some())
}

/// Whether a number comes next, with or without a currency.
pub(crate) fn starts_amount(mut c: Cursor) -> bool {
    if currency_at(&mut c).is_some() {
        c.eat(" ");
    }
    c.after(".").next_is(is_digit)
}

/// "$4.50", "£3.5 million", "$5-$10", "20 €", "$9/month".
pub(crate) fn money(c: &mut Cursor, accent: Accent) -> Option<String> {
    let start = *c;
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
    // "a $5 bill".
    let plural = usize::from(!is_attributive(start, *c));
    let price = |amount| price(amount, currency, plural, accent);
    let words = match (last, first_scale) {
        (None, None) => price(first),
        (None, _) => format!("{} {}", scaled(first, first_scale), currency.main[plural]),
        (Some((last, None)), None) if first.decimals.len() == 2 || last.decimals.len() == 2 => {
            format!("{} to {}", price(first), price(last))
        }
        (Some((last, scale)), _) => {
            format!("{} to {} {}", scaled(first, first_scale), scaled(last, scale), currency.main[plural])
        }
    };
    Some(format!("{sign} {words}{}", c.attempt(|c| units::per(c, accent)).unwrap_or_default()))
}

/// "50p", which "720p" is not.
pub(crate) fn pence(c: &mut Cursor, accent: Accent) -> Option<String> {
    let n = (!c.previous_is(|c| is_letter(c) || c == '.')).then(|| c.integer(1..=2))??;
    c.one_word_of(&["p"]).filter(|_| !c.after(".").next_is(is_alphanumeric))?;
    Some(format!("{} {}", numbers::cardinal(n, accent), if n == 1 { "penny" } else { "pence" }))
}

fn price(amount: Number, currency: &Currency, plural: usize, accent: Accent) -> String {
    let count =
        |n: Number, names: [&str; 2]| format!("{} {}", n.words(accent), names[if n.is_one() { 0 } else { plural }]);
    let cents = format!("{:0<2}", amount.decimals.trim_end_matches('0'));
    // "€2.500" may be two and a half thousand.
    let may_be_thousands = currency.main[0] == "euro" && amount.decimals.len() == 3;
    let Some(hundredth) = currency.hundredth.filter(|_| cents.len() == 2 && !may_be_thousands) else {
        return count(amount, currency.main);
    };
    let main =
        count(Number { whole: if amount.whole.is_empty() { "0" } else { amount.whole }, decimals: "" }, currency.main);
    let change = Number { whole: cents.trim_start_matches('0'), decimals: "" };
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
