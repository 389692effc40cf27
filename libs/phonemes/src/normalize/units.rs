//! Units of measure, as they are read after a number.

use super::abbreviations::{EndsBefore, skip_dot};
use super::capitals;
use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use crate::Accent;
use crate::pronounce::{Class, class, is_function_word};

/// Symbols and names. The plural's "s" goes where the `*` is.
#[rustfmt::skip]
const UNITS: &[(&[&str], &str)] = &[
    (&["%"], "percent"), (&["¢"], "cent*"), (&["ppm"], "part* per million"), (&["ppb"], "part* per billion"),
    (&["°C", "° C", "degrees C"], "degree* Celsius"), (&["°F", "° F", "degrees F"], "degree* Fahrenheit"),
    (&["°N", "° N"], "degree* north"), (&["°S", "° S"], "degree* south"), (&["°E", "° E"], "degree* east"),
    (&["°W", "° W"], "degree* west"), (&["°"], "degree*"), (&["kgs"], "kilogram*"), (&["mcg"], "microgram*"),
    (&["kms"], "kilometre*"), (&["sq km"], "square kilometre*"), (&["sq m"], "square metre*"), (&["ha"], "hectare*"),
    (&["cc"], "cubic centimetre*"), (&["h"], "hour*"), (&["nmi"], "nautical mile*"), (&["kn", "kts"], "knot*"),
    (&["mph"], "mile* per hour"), (&["kph", "kmh"], "kilometre* per hour"), (&["mpg"], "mile* per gallon"),
    (&["rpm"], "revolution* per minute"), (&["fps"], "frame* per second"), (&["bpm"], "beat* per minute"),
    (&["wpm"], "word* per minute"), (&["dpi"], "dot* per inch"), (&["ppi"], "pixel* per inch"), (&["px"], "pixel*"),
    (&["kB", "KB", "kb"], "kilobyte*"), (&["MB", "mb"], "megabyte*"), (&["GB", "gb"], "gigabyte*"),
    (&["TB"], "terabyte*"), (&["PB"], "petabyte*"), (&["KiB"], "kibibyte*"), (&["MiB"], "mebibyte*"),
    (&["GiB"], "gibibyte*"), (&["TiB"], "tebibyte*"), (&["Mb"], "megabit*"), (&["Gb"], "gigabit*"),
    (&["MP"], "megapixel*"), (&["dB"], "decibel*"), (&["hp"], "horsepower"), (&["bhp"], "brake horsepower"),
    (&["Nm", "N-m"], "newton metre*"), (&["lx"], "lux"), (&["lm"], "lumen*"), (&["IU"], "international unit*"),
    (&["AU"], "astronomical unit*"), (&["inHg"], "inch* of mercury"), (&["mmHg", "mm Hg"], "millimetre* of mercury"),
    (&["atm"], "atmosphere*"), (&["mbar"], "millibar*"), (&["psi"], "pound* per square inch"),
];
/// Customary units, which are often written with a dot.
#[rustfmt::skip]
const DOTTED: &[(&[&str], &str)] = &[
    (&["lb", "lbs"], "pound*"), (&["oz"], "ounce*"), (&["fl oz", "fl. oz"], "fluid ounce*"), (&["mi"], "mile*"),
    (&["yd", "yds"], "yard*"), (&["ft"], "foot"), (&["sq ft", "sq. ft", "sqft"], "square foot"),
    (&["sq in", "sq. in"], "square inch*"), (&["sq mi", "sq. mi"], "square mile*"),
    (&["cu ft", "cu. ft"], "cubic foot"), (&["gal"], "gallon*"), (&["qt"], "quart*"), (&["tsp", "Tsp"], "teaspoon*"),
    (&["tbsp", "Tbsp", "tbs"], "tablespoon*"), (&["doz"], "dozen"), (&["ac"], "acre*"), (&["pts"], "point*"), (&["pcs"], "piece*"),
    (&["sec", "secs"], "second*"), (&["min", "mins"], "minute*"), (&["hr", "hrs"], "hour*"), (&["wk", "wks"], "week*"),
    (&["mo", "mos", "mth"], "month*"), (&["yr", "yrs"], "year*"),
];
/// Metric symbols, their names, and the prefixes that they are used with. `_` is no prefix.
#[rustfmt::skip]
const METRIC: &[(&str, &str, &str)] = &[
    ("g", "gram*", "_kmμn"), ("m", "metre*", "_kcmμn"), ("l", "litre*", "_mcdμ"), ("L", "litre*", "_mcdμ"),
    ("s", "second*", "_mμn"), ("Hz", "hertz", "_kMGT"), ("W", "watt*", "_kMGTmμ"), ("Wh", "watt hour*", "_kMGTm"),
    ("V", "volt*", "_kmμ"), ("A", "amp*", "mμk"), ("Ah", "amp hour*", "_m"), ("Ω", "ohm*", "_kMm"),
    ("F", "farad*", "μnp"), ("J", "joule*", "kMG"), ("cal", "calorie*", "_k"), ("eV", "electronvolt*", "_kMGT"),
    ("N", "newton*", "k"), ("Pa", "pascal*", "_hkMG"), ("mol", "mole*", "_mμ"), ("Sv", "sievert*", "_mμ"),
    ("bps", "bit* per second", "kMGT"), ("bit", "bit*", "kMG"),
];
#[rustfmt::skip]
const PREFIXES: [(char, &str); 12] = [
    ('_', ""), ('T', "tera"), ('G', "giga"), ('M', "mega"), ('k', "kilo"), ('h', "hecto"), ('d', "deci"),
    ('c', "centi"), ('m', "milli"), ('μ', "micro"), ('n', "nano"), ('p', "pico"),
];
const HEAT: &str = "temperature oven bake preheat heat roast fever boil melt freez cool warm";
/// Letters that are units only near a word that starts in one of these ways, unlike those of "seat 2A" and "4K".
const LETTERS: [(&str, &str, &str); 9] = [
    ("c", "cup*", "mix stir add flour sugar milk water butter rice"),
    ("A", "ampere*", "amp current draw fuse volt watt charg circuit breaker supply battery rated socket motor"),
    ("C", "degree* Celsius", HEAT),
    ("F", "degree* Fahrenheit", HEAT),
    ("K", "kelvin", HEAT),
    ("N", "newton*", "force thrust load tension"),
    ("J", "joule*", "energy heat"),
    ("T", "tesla", "magnet mri"),
    ("t", "tonne*", "weigh load capacity cargo emi"),
];
/// Short symbols that mean the same in any case. The longer ones all do.
const CASELESS: [&str; 11] = ["kg", "mg", "km", "cm", "ml", "lb", "oz", "ft", "kW", "Hz", "TB"];
#[rustfmt::skip]
const AFTER_LENGTH: [&str; 14] = [
    "x", "long", "wide", "tall", "high", "deep", "thick", "apart", "away", "across", "square", "each", "last", "today",
];

/// A unit after a number, and what it is divided by: "km/h", "m²".
pub(crate) fn read(c: &mut Cursor, is_one: bool, accent: Accent) -> Option<String> {
    if let Some(name) = c.attempt(|c| prime(c, is_one)) {
        return Some(name.to_owned());
    }
    if c.after("/").next_word().len() > 1
        && let Some(rate) = c.attempt(|c| per(c, accent))
    {
        return Some(rate);
    }
    // "a 5-km run" keeps the singular.
    let is_adjective = c.one_of(&[" ", "-"]) == Some("-");
    let symbol_start = *c;
    let unit = single(c, is_one || is_adjective, accent)?;
    if is_adjective && symbol_start.next_word().len() < 2 {
        return None;
    }
    Some(unit + &String::from_iter(std::iter::from_fn(|| c.attempt(|c| per(c, accent))).take(2)))
}

/// A symbol that cannot be a word, after a word that calls for a unit: "ten km", "per kg", "measured in kWh".
pub(crate) fn without_number(c: &mut Cursor, accent: Accent) -> Option<String> {
    let (previous, symbol) = (c.previous_word().to_ascii_lowercase(), c.next_word());
    let is_symbol =
        symbol.len() > 1 && (!symbol.contains(['a', 'e', 'i', 'o', 'u']) || ["oz", "mAh"].contains(&symbol));
    let is_called_for = || match &*previous {
        "per" => true,
        // "one MP", "in GB".
        _ if capitals::are_all(symbol) => false,
        "in" | "trillion" => symbol != "cc",
        _ => class(&previous) == Class::Number,
    };
    (c.previous_is(|c| c == ' ') && is_symbol && is_called_for())
        .then(|| read(c, previous == "per" || previous == "one", accent))?
}

/// Feet and inches, or the minutes and seconds of an angle.
fn prime(c: &mut Cursor, is_one: bool) -> Option<&'static str> {
    let is_angle = c.behind().chars().rev().take(12).find(|&c| !is_digit(c) && !" .′".contains(c)) == Some('°');
    let names = match (c.one_of(&["′", "″"])?, is_angle) {
        ("′", true) => ["minute", "minutes"],
        (_, true) => ["second", "seconds"],
        ("′", false) => ["foot", "feet"],
        (_, false) => ["inch", "inches"],
    };
    let next = c.next_word();
    let is_before_noun = !is_angle && !next.is_empty() && !is_function_word(next) && !AFTER_LENGTH.contains(&next);
    Some(names[usize::from(!is_one && !is_before_noun)])
}

/// "/h" or "/month", with a space in front.
pub(crate) fn per(c: &mut Cursor, accent: Accent) -> Option<String> {
    #[rustfmt::skip]
    const COUNTED: [&str; 16] = [
        "second", "minute", "hour", "day", "night", "week", "month", "year", "person", "head", "user", "share", "mile",
        "gallon", "litre", "liter",
    ];
    c.expect("/")?;
    if let Some(unit) = c.attempt(|c| c.one_of(&["100 ", "100"]).and_then(|_| single(c, false, accent))) {
        return Some(format!(" per one hundred {unit}"));
    }
    let unit = c.attempt(|c| single(c, true, accent));
    let unit =
        unit.or_else(|| c.one_word_of(&["d"]).map(|_| "day").or_else(|| c.one_word_of(&COUNTED)).map(str::to_owned))?;
    Some(format!(" per {unit}"))
}

fn single(c: &mut Cursor, is_one: bool, accent: Accent) -> Option<String> {
    let named = |c: &mut Cursor, is_exact| {
        listed(c, UNITS, is_exact)
            .or_else(|| listed(c, DOTTED, is_exact).inspect(|_| skip_dot(c, EndsBefore::OrdinaryWord, accent)))
            .or_else(|| metric(c, is_exact))
    };
    let name = c.attempt(|c| inches(c, accent)).or_else(|| named(c, true)).or_else(|| named(c, false));
    let name = name.or_else(|| letter(c, accent))?;
    let plural = || name.replace("ch*", "ches").replace('*', "s").replace("foot", "feet");
    let mut name = if is_one { name.replace('*', "") } else { plural() };
    let is_length = name.contains("metre");
    if accent == Accent::American {
        name = name.replace("tre", "ter");
    }
    let plain_power = |c: &mut Cursor<'_>| {
        c.one_of(&["2", "3"]).filter(|_| is_length && !c.next_is(is_alphanumeric)).map(|digit| digit == "2")
    };
    let is_square = c.one_of(&["²", "³"]).map(|power| power == "²").or_else(|| c.attempt(plain_power));
    Some(match is_square {
        Some(true) if name.starts_with("second") => name + " squared",
        Some(true) => format!("square {name}"),
        Some(false) => format!("cubic {name}"),
        None => name,
    })
}

/// Reads `symbol`, in its proper case or in another that means the same.
fn eat_symbol(c: &mut Cursor, symbol: &str, is_exact: bool) -> bool {
    let is_variant = |written: &str| {
        // "5 Cal State students".
        let is_name = symbol.len() > 2 && !symbol.contains(is_capital) && !capitals::are_all(written);
        let is_caseless = CASELESS.contains(&symbol) || (symbol.len() > 2 && !["sec", "atm", "mos"].contains(&symbol));
        is_caseless && !is_name && written.eq_ignore_ascii_case(symbol)
    };
    let written =
        c.rest().get(..symbol.len()).filter(|&written| if is_exact { written == symbol } else { is_variant(written) });
    c.attempt(|c| c.one_word_of(&[written?]).filter(|_| symbol.len() > 1 || symbol == "%" || stands_alone(c))).is_some()
}

fn listed(c: &mut Cursor, table: &[(&[&str], &str)], is_exact: bool) -> Option<String> {
    let (_, name) = table.iter().find(|(symbols, _)| symbols.iter().any(|symbol| eat_symbol(c, symbol, is_exact)))?;
    Some((*name).to_owned())
}

fn metric(c: &mut Cursor, is_exact: bool) -> Option<String> {
    let first = c.peek()?;
    let fitting = PREFIXES.iter().filter(|(letter, _)| *letter == '_' || letter.eq_ignore_ascii_case(&first));
    let mut units = fitting
        .flat_map(|prefix| METRIC.iter().filter(|unit| unit.2.contains(prefix.0)).map(move |unit| (prefix, unit)));
    let ((_, prefix), (symbol, name, _)) = units.find(|((letter, _), (symbol, ..))| {
        eat_symbol(c, format!("{letter}{symbol}").trim_start_matches('_'), is_exact)
    })?;
    Some(format!("{prefix}{}{name}", if *symbol == "Ω" { " " } else { "" }))
}

fn letter(c: &mut Cursor, accent: Accent) -> Option<String> {
    // No label has decimals, but "1.5K" and "1.5T" are amounts.
    let is_reading = c.next_is(|c| "ACF".contains(c)) && c.behind().trim_end_matches(is_digit).ends_with('.');
    LETTERS.iter().find_map(|&(symbol, name, cues)| {
        // Not the "A" of "2 A.M.".
        c.attempt(|c| {
            (eat_symbol(c, symbol, true) && !c.after(".").next_is(is_letter) && (is_reading || c.is_near(cues)))
                .then_some(())
        })?;
        if symbol == "c" {
            skip_dot(c, EndsBefore::OrdinaryWord, accent);
        }
        Some(name.to_owned())
    })
}

/// The "in" of "12in", "6 in. wide" and "5 ft 3 in", which is not that of "5 in all".
fn inches(c: &mut Cursor, accent: Accent) -> Option<String> {
    let is_tight = c.previous_is(is_digit);
    let after_feet = c.behind().trim_end_matches(|c| is_digit(c) || " .".contains(c)).ends_with("ft");
    c.one_word_of(&["in"]).filter(|_| !c.next_is(|c| c == '-' || is_digit(c)))?;
    let next = c.after(".").next_word();
    let has_dot = c.rest().starts_with(". ") && !c.after(". ").next_is(is_capital);
    // "6 in wide", but "6 in high school".
    let then = c.after(" ").after(next).next_word();
    let is_length = AFTER_LENGTH.contains(&next)
        && (then.is_empty() || is_function_word(then))
        && !["each", "last", "today"].contains(&next);
    (is_tight || after_feet || has_dot || is_length || c.one_is_next(&["²", ")"])).then(|| {
        skip_dot(c, EndsBefore::OrdinaryWord, accent);
        "inch*".to_owned()
    })
}

/// Whether the letter just read is not the start of "V8" or "L-shaped".
fn stands_alone(c: &Cursor) -> bool {
    let joined_to_word = c.rest().strip_prefix(['-', '\'']).is_some_and(|rest| rest.starts_with(is_letter));
    let is_duration = c.previous_is(|c| c == 'h') && c.next_is(is_digit);
    let is_power = c.previous_is(|c| c == 'm') && { *c }.digits_of(1..=1).is_some_and(|digit| "23".contains(digit));
    is_duration || is_power || !(c.next_is(is_alphanumeric) || joined_to_word)
}
