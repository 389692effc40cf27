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
    (&["GiB"], "gibibyte*"), (&["TiB"], "tebibyte*"), (&["Mb"], "megabit*"), (&["Gb"], "gigabit*"), (&["MP"], "megapixel*"),
    (&["dB"], "decibel*"), (&["hp"], "horsepower"), (&["bhp"], "brake horsepower"), (&["Nm", "N-m"], "newton metre*"),
    (&["lx"], "lux"), (&["lm"], "lumen*"), (&["IU"], "international unit*"), (&["AU"], "astronomical unit*"),
    (&["inHg"], "inch* of mercury"), (&["mmHg", "mm Hg"], "millimetre* of mercury"), (&["atm"], "atmosphere*"),
    (&["mbar"], "millibar*"), (&["psi"], "pound* per square inch"),
];
/// Customary units, which are often written with a dot.
#[rustfmt::skip]
const DOTTED: &[(&[&str], &str)] = &[
    (&["lb", "lbs"], "pound*"), (&["oz"], "ounce*"), (&["fl oz", "fl. oz"], "fluid ounce*"), (&["mi"], "mile*"),
    (&["yd", "yds"], "yard*"), (&["ft"], "foot"), (&["sq ft", "sq. ft", "sqft"], "square foot"),
    (&["sq in", "sq. in"], "square inch*"), (&["sq mi", "sq. mi"], "square mile*"), (&["cu ft", "cu. ft"], "cubic foot"),
    (&["gal"], "gallon*"), (&["qt"], "quart*"), (&["tsp", "Tsp"], "teaspoon*"), (&["tbsp", "Tbsp", "tbs"], "tablespoon*"),
    (&["doz"], "dozen"), (&["ac"], "acre*"), (&["pts"], "point*"), (&["sec", "secs"], "second*"), (&["min", "mins"], "minute*"),
    (&["hr", "hrs"], "hour*"), (&["wk", "wks"], "week*"), (&["mo", "mos", "mth"], "month*"), (&["yr", "yrs"], "year*"),
];
/// Metric symbols, their names, and the prefixes that they are used with. `_` is no prefix.
#[rustfmt::skip]
const METRIC: &[(&str, &str, &str)] = &[
    ("g", "gram*", "_kmμn"), ("m", "metre*", "_kcmμn"), ("l", "litre*", "_mcdμ"), ("L", "litre*", "_mcdμ"),
    ("s", "second*", "_mμn"), ("Hz", "hertz", "_kMGT"), ("W", "watt*", "_kMGTmμ"), ("Wh", "watt hour*", "_kMGTm"),
    ("V", "volt*", "_kmμ"), ("A", "amp*", "mμk"), ("Ah", "amp hour*", "_m"), ("Ω", "ohm*", "_kMm"), ("F", "farad*", "μnp"),
    ("J", "joule*", "kMG"), ("cal", "calorie*", "_k"), ("eV", "electronvolt*", "_kMGT"), ("N", "newton*", "k"),
    ("Pa", "pascal*", "_hkMG"), ("mol", "mole*", "_mμ"), ("Sv", "sievert*", "_mμ"), ("bps", "bit* per second", "kMGT"),
    ("bit", "bit*", "kMG"),
];
#[rustfmt::skip]
const PREFIXES: [(char, &str); 12] = [
    ('_', ""), ('T', "tera"), ('G', "giga"), ('M', "mega"), ('k', "kilo"), ('h', "hecto"), ('d', "deci"), ('c', "centi"),
    ('m', "milli"), ('μ', "micro"), ('n', "nano"), ('p', "pico"),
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
    Some(unit + &c.attempt(|c| per(c, accent)).unwrap_or_default())
}

/// A symbol that cannot be a word, after a word that calls for a unit: "ten km", "per kg", "measured in kWh".
pub(crate) fn without_number(c: &mut Cursor, accent: Accent) -> Option<String> {
    let (previous, symbol) = (c.previous_word().to_ascii_lowercase(), c.next_word());
    let is_symbol =
        symbol.len() > 1 && (!symbol.contains(['a', 'e', 'i', 'o', 'u']) || ["oz", "mAh"].contains(&symbol));
    let is_called_for = || match &*previous {
        "in" => !capitals::are_all(symbol) && symbol != "cc",
        "per" | "trillion" => true,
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
    let unit = c.attempt(|c| single(c, true, accent));
    let unit =
        unit.or_else(|| c.one_word_of(&["d"]).map(|_| "day").or_else(|| c.one_word_of(&COUNTED)).map(str::to_owned))?;
    Some(format!(" per {unit}"))
}

fn single(c: &mut Cursor, is_one: bool, accent: Accent) -> Option<String> {
    let name =
        c.attempt(|c| inches(c, accent)).or_else(|| named(c, true, accent)).or_else(|| named(c, false, accent))?;
    let mut name = if is_one {
        name.replace('*', "")
    } else {
        name.replace("ch*", "ches").replace('*', "s").replace("foot", "feet")
    };
    if accent == Accent::American {
        name = name.replace("tre", "ter");
    }
    let is_length = name.contains("met");
    let power = c
        .one_of(&["²", "³"])
        .or_else(|| c.attempt(|c| c.one_of(&["2", "3"]).filter(|_| is_length && !c.next_is(is_alphanumeric))));
    Some(match power {
        Some("²") if name.starts_with("second") => name + " squared",
        Some("²" | "2") => format!("square {name}"),
        Some(_) => format!("cubic {name}"),
        None => name,
    })
}

/// The name of the symbol that comes next, which is in its proper case or not.
fn named(c: &mut Cursor, is_exact: bool, accent: Accent) -> Option<String> {
    let reads = |c: &mut Cursor, symbol: &str| {
        let is_written = |written: &&str| match is_exact {
            true => *written == symbol,
            // Not the "Cal" of "5 Cal State students".
            false => {
                let is_name = symbol.len() > 2 && !symbol.contains(is_capital) && !capitals::are_all(written);
                let is_caseless =
                    CASELESS.contains(&symbol) || (symbol.len() > 2 && !["sec", "atm", "mos"].contains(&symbol));
                written.eq_ignore_ascii_case(symbol) && is_caseless && !is_name
            }
        };
        let Some(written) = c.rest().get(..symbol.len()).filter(is_written) else { return false };
        c.attempt(|c| c.one_word_of(&[written]).filter(|_| symbol.len() > 1 || symbol == "%" || stands_alone(c)))
            .is_some()
    };
    let listed = |c: &mut Cursor, table: &[(&[&str], &str)]| {
        let found = table.iter().find(|(symbols, _)| symbols.iter().any(|symbol| reads(c, symbol)));
        found.map(|(_, name)| (*name).to_owned())
    };
    let metric = |c: &mut Cursor| {
        let first = c.peek()?.to_ascii_lowercase();
        METRIC.iter().find_map(|(symbol, name, prefixes)| {
            let mut used = PREFIXES
                .iter()
                .filter(|(p, _)| (*p == '_' || p.to_ascii_lowercase() == first) && prefixes.contains(*p));
            let (_, prefix) =
                used.find(|(p, _)| if *p == '_' { reads(c, symbol) } else { reads(c, &format!("{p}{symbol}")) })?;
            Some(format!("{prefix}{}{name}", if *symbol == "Ω" && !prefix.is_empty() { " " } else { "" }))
        })
    };
    let letter = |c: &mut Cursor| {
        let (_, name, _) = LETTERS.iter().find(|(symbol, _, cues)| {
            let is_unit = |c: &mut Cursor| reads(c, symbol) && !c.after(".").next_is(is_letter) && c.is_near(cues);
            c.attempt(|c| is_unit(c).then_some(())).is_some()
        })?;
        if name.starts_with("cup") {
            skip_dot(c, EndsBefore::OrdinaryWord, accent);
        }
        Some((*name).to_owned())
    };
    listed(c, UNITS)
        .or_else(|| listed(c, DOTTED).inspect(|_| skip_dot(c, EndsBefore::OrdinaryWord, accent)))
        .or_else(|| metric(c))
        .or_else(|| letter(c))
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
