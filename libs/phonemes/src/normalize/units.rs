//! Units of measure, as they are read after a number.

use super::cursor::{Cursor, is_alphanumeric, is_digit, is_letter};
use crate::Accent;
use crate::pronounce::is_function_word;

/// Symbols and names. The plural's "s" goes where the `*` is.
#[rustfmt::skip]
const UNITS: &[(&[&str], &str)] = &[
    (&["%"], "percent"), (&["¢"], "cent*"),
    (&["°C", "° C"], "degree* Celsius"), (&["°F", "° F"], "degree* Fahrenheit"), (&["°"], "degree*"),
    (&["kg", "kgs", "Kg"], "kilogram*"), (&["g"], "gram*"), (&["mg"], "milligram*"), (&["μg", "mcg"], "microgram*"),
    (&["lb", "lbs"], "pound*"), (&["oz"], "ounce*"), (&["fl oz"], "fluid ounce*"),
    (&["km"], "kilometre*"), (&["m"], "metre*"), (&["cm"], "centimetre*"), (&["mm"], "millimetre*"),
    (&["μm"], "micrometre*"), (&["nm"], "nanometre*"), (&["mi"], "mile*"), (&["yd"], "yard*"), (&["ft"], "foot"),
    (&["sq ft"], "square foot"), (&["sq km"], "square kilometre*"), (&["sq mi"], "square mile*"), (&["ha"], "hectare*"),
    (&["l", "L"], "litre*"), (&["ml", "mL"], "millilitre*"), (&["dl", "dL"], "decilitre*"), (&["gal"], "gallon*"),
    (&["tsp"], "teaspoon*"), (&["tbsp"], "tablespoon*"),
    (&["h", "hr", "hrs"], "hour*"), (&["min", "mins"], "minute*"), (&["s", "sec", "secs"], "second*"),
    (&["ms"], "millisecond*"), (&["μs"], "microsecond*"), (&["ns"], "nanosecond*"), (&["yr", "yrs"], "year*"),
    (&["mph"], "mile* per hour"), (&["kph"], "kilometre* per hour"), (&["mpg"], "mile* per gallon"),
    (&["rpm"], "revolution* per minute"), (&["fps"], "frame* per second"), (&["bpm"], "beat* per minute"),
    (&["kB", "KB", "kb"], "kilobyte*"), (&["MB", "mb"], "megabyte*"), (&["GB", "gb"], "gigabyte*"),
    (&["TB"], "terabyte*"), (&["KiB"], "kibibyte*"), (&["MiB"], "mebibyte*"), (&["GiB"], "gibibyte*"),
    (&["Mb"], "megabit*"), (&["Gb"], "gigabit*"), (&["kbps"], "kilobit* per second"),
    (&["Mbps"], "megabit* per second"), (&["Gbps"], "gigabit* per second"), (&["px"], "pixel*"),
    (&["Hz"], "hertz"), (&["kHz"], "kilohertz"), (&["MHz"], "megahertz"), (&["GHz"], "gigahertz"), (&["dB"], "decibel*"),
    (&["W"], "watt*"), (&["kW"], "kilowatt*"), (&["MW"], "megawatt*"), (&["GW"], "gigawatt*"),
    (&["kWh"], "kilowatt hour*"), (&["V"], "volt*"), (&["kV"], "kilovolt*"), (&["mV"], "millivolt*"),
    (&["mA"], "milliamp*"), (&["mAh"], "milliamp hour*"), (&["Ω"], "ohm*"), (&["hp"], "horsepower"),
    (&["kJ"], "kilojoule*"), (&["cal"], "calorie*"), (&["kcal"], "kilocalorie*"),
    (&["kPa"], "kilopascal*"), (&["hPa"], "hectopascal*"), (&["psi"], "pound* per square inch"),
];

/// A unit after a number, and what it is divided by: "km/h", "m²".
pub(crate) fn read(c: &mut Cursor, is_one: bool, accent: Accent) -> Option<String> {
    if let Some(name) = c.attempt(|c| prime(c, is_one)) {
        return Some(name.to_owned());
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

/// Feet and inches, or the minutes and seconds of an angle.
fn prime(c: &mut Cursor, is_one: bool) -> Option<&'static str> {
    const AFTER_LENGTH: [&str; 14] = [
        "x", "long", "wide", "tall", "high", "deep", "thick", "apart", "away", "across", "each", "last", "today",
        "square",
    ];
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
    c.expect("/")?;
    let unit = c.attempt(|c| single(c, true, accent)).or_else(|| {
        let period = c.one_word_of(&["second", "minute", "hour", "day", "night", "week", "month", "mo", "year"])?;
        Some(if period == "mo" { "month" } else { period }.to_owned())
    })?;
    Some(format!(" per {unit}"))
}

fn single(c: &mut Cursor, is_one: bool, accent: Accent) -> Option<String> {
    let name = UNITS.iter().find_map(|(symbols, name)| {
        c.attempt(|c| c.one_word_of(symbols).filter(|symbol| symbol.len() > 1 || *symbol == "%" || stands_alone(c)))?;
        Some(*name)
    })?;
    let mut name = if is_one { name.replace('*', "") } else { name.replace('*', "s").replace("foot", "feet") };
    if accent == Accent::American {
        name = name.replace("tre", "ter");
    }
    Some(match c.one_of(&["²", "³"]) {
        Some("²") if name.starts_with("second") => name + " squared",
        Some("²") => format!("square {name}"),
        Some(_) => format!("cubic {name}"),
        None => name,
    })
}

/// Whether the letter just read is not the start of "V8" or "L-shaped".
fn stands_alone(c: &Cursor) -> bool {
    let joined_to_word = c.rest().strip_prefix(['-', '\'']).is_some_and(|rest| rest.starts_with(is_letter));
    let is_duration = c.previous_is(|c| c == 'h') && c.next_is(is_digit);
    is_duration || !(c.next_is(is_alphanumeric) || joined_to_word)
}
