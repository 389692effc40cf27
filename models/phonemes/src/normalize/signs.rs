//! Signs that are read as words.

use super::cursor::{Cursor, is_alphanumeric, is_digit};

/// A sign, read according to its neighbours.
pub fn read(c: &mut Cursor) -> Option<&'static str> {
    let behind = c.behind();
    let after_number = behind.strip_suffix(' ').unwrap_or(behind).ends_with(is_digit);
    let after_word = c.previous_is(is_alphanumeric);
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
        '*' | 'x' if after_number && before_number => Some("times"),
        '/' if after_number && before_number && !after_word => Some("divided by"),
        '-' if after_number && before_number && rest.starts_with(' ') && is_equation(rest) => Some("minus"),
        '.' if after_word && c.next_is(|c| c.is_ascii_lowercase()) => Some("dot"),
        '.' if behind.ends_with(' ') && c.next_is(|c| c.is_ascii_alphabetic()) => Some("dot"),
        '#' if c.next_is(is_digit) => Some("number"),
        '#' if after_word => Some("sharp"),
        '~' if before_number || rest.starts_with(['$', '£', '€']) => Some("about"),
        '^' if before_number || rest.starts_with('-') => Some("to the power of"),
        _ => name(sign),
    }
}

/// Whether `rest` goes on like "3 = 2".
pub fn is_equation(rest: &str) -> bool {
    rest.chars().take(24).find(|c| !c.is_ascii_digit() && !" .+-*×".contains(*c)) == Some('=')
}

/// What a sign is called on its own.
pub fn name(sign: char) -> Option<&'static str> {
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
