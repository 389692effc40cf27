//! Signs that are read as words.

use super::cursor::{Cursor, is_alphanumeric, is_digit, is_letter};

/// Words after which a currency's sign is plural.
const PLURAL_AFTER: [&str; 8] = ["in", "of", "to", "more", "hundred", "thousand", "million", "billion"];

/// A sign, read according to its neighbours.
pub(crate) fn read(c: &mut Cursor) -> Option<&'static str> {
    let behind = c.behind();
    let after_number = behind.strip_suffix(' ').unwrap_or(behind).ends_with(is_digit);
    let after_word = c.previous_is(is_alphanumeric);
    let previous = c.previous_word();
    if let Some(pair) = c.one_of(&["<=", ">=", "!=", "==", "->", "=>", "+/-", "&&"]) {
        return name(match pair {
            "<=" => '≤',
            ">=" => '≥',
            "!=" => '≠',
            "==" => '=',
            "+/-" => '±',
            "&&" => '&',
            _ => '→',
        });
    }
    let sign = c.peek()?;
    c.advance(sign.len_utf8());
    let rest = c.rest();
    let before_number = rest.strip_prefix(' ').unwrap_or(rest).starts_with(is_digit);
    match sign {
        'x' | '×' if before_number && ends_in_length(behind) => Some("by"),
        '*' | 'x' if after_number && before_number => Some("times"),
        '/' if after_number && before_number && !after_word && !are_years(behind, rest) => Some("divided by"),
        '.' if after_word && c.next_is(|c| c.is_ascii_lowercase()) => Some("dot"),
        '.' if behind.ends_with(' ') && c.next_is(|c| c.is_ascii_alphabetic()) => Some("dot"),
        '′' => Some("feet"),
        '″' => Some("inches"),
        '#' if c.next_is(is_digit) => Some("number"),
        '#' if after_word && previous.len() == 1 => Some("sharp"),
        '~' if before_number || rest.starts_with(['$', '£', '€']) => Some("about"),
        '^' if before_number || rest.starts_with('-') => Some("to the power of"),
        // "prices in $", but "the $ sign".
        '$' | '£' | '€' | '₹' | '₽' | '¢' if !after_number && !PLURAL_AFTER.contains(&previous) => {
            name(sign)?.strip_suffix('s')
        }
        _ => name(sign),
    }
}

/// Whether a text ends like `8″` or `10 ft.`.
fn ends_in_length(text: &str) -> bool {
    let text = text.trim_end_matches(' ').trim_end_matches('.');
    let number = ["′", "″", "ft", "in", "mm", "cm", "m"].iter().find_map(|unit| text.strip_suffix(unit));
    number.is_some_and(|number| number.trim_end_matches(' ').ends_with(is_digit))
}

/// Whether the numbers on both sides of a sign look like years.
fn are_years(behind: &str, rest: &str) -> bool {
    let numbers = [behind.trim_end().rsplit(|c| !is_digit(c)).next(), rest.trim_start().split(|c| !is_digit(c)).next()];
    numbers.into_iter().flatten().all(|digits| digits.parse().is_ok_and(|n: u16| (1001..2100).contains(&n)))
}

/// Whether the cursor is at a dash between two terms of an equation.
pub(crate) fn is_subtraction(mut c: Cursor) -> bool {
    let behind = c.behind().trim_end_matches(' ');
    let left = c.previous_word();
    let after_term = left.len() == 1 || behind.ends_with(|c| is_digit(c) || ")%²³π".contains(c));
    if !after_term || c.one_of(&["-", " -"]).is_none() {
        return false;
    }
    let right = c.next_word();
    let before_term =
        right.len() == 1 || c.rest().trim_start_matches(' ').starts_with(|c| is_digit(c) || "(.π√$£€¥₹".contains(c));
    // "n = 10-20" is a range, but "2 = 5-3" and "y = x-z" are not.
    let ends_equation = || {
        let other_side = behind.trim_end_matches(is_alphanumeric).trim_end_matches(' ').strip_suffix('=');
        other_side.is_some_and(|side| left.len() + right.len() > 0 || side.trim_end_matches(' ').ends_with(is_digit))
    };
    before_term && (is_equation(c.rest()) || ends_equation())
}

/// Whether `rest` goes on like "3 = 2" or "y) = z", and not like the key "5 = poor".
pub(crate) fn is_equation(rest: &str) -> bool {
    let mut c = Cursor::new(rest);
    let mut has_equals = false;
    for _ in 0..24 {
        let Some(next) = c.peek() else { break };
        let is_variable = is_letter(next) && c.next_word().len() == 1;
        if is_variable || is_digit(next) || "π√∞".contains(next) {
            if has_equals {
                return true;
            }
        } else if "=≠≈".contains(next) {
            has_equals = true;
        } else if c.rest().starts_with(". ") || !" .+-*×/÷^²³()%$£€¥₹".contains(next) {
            return false;
        }
        c.advance(next.len_utf8());
    }
    has_equals
}

/// What a sign is called on its own.
pub(crate) fn name(sign: char) -> Option<&'static str> {
    Some(match sign {
        '&' => "and",
        '+' => "plus",
        '=' => "equals",
        '@' => "at",
        '#' => "hash",
        '%' => "percent",
        '‰' => "per mille",
        '/' => "slash",
        '\\' => "backslash",
        '<' => "less than",
        '>' => "greater than",
        '~' => "tilde",
        '^' => "caret",
        '×' => "times",
        '÷' => "divided by",
        '±' => "plus or minus",
        '≤' => "less than or equal to",
        '≥' => "greater than or equal to",
        '≠' => "not equal to",
        '≈' => "approximately",
        '√' => "square root of",
        '∞' => "infinity",
        '→' => "to",
        '°' => "degrees",
        '²' => "squared",
        '³' => "cubed",
        '§' => "section",
        '¶' => "paragraph",
        '©' => "copyright",
        '®' => "registered",
        '™' => "trademark",
        '$' => "dollars",
        '£' => "pounds",
        '€' => "euros",
        '¥' => "yen",
        '₹' => "rupees",
        '₩' => "won",
        '₽' => "roubles",
        '¢' => "cents",
        'α' => "alpha",
        'β' => "beta",
        'γ' => "gamma",
        'δ' | 'Δ' => "delta",
        'ε' => "epsilon",
        'θ' => "theta",
        'λ' => "lambda",
        'μ' => "mu",
        'π' => "pi",
        'σ' | 'Σ' => "sigma",
        'τ' => "tau",
        'φ' => "phi",
        'ω' | 'Ω' => "omega",
        _ => return None,
    })
}
