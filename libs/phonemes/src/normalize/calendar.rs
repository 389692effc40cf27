//! Dates and clock times.

use super::abbreviations::{EndsBefore, skip_dot};
use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::{numbers, units};
use crate::Accent;
use crate::pronounce::is_function_word;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
/// Months that are other words in lower case.
const VERBS: [&str; 3] = ["may", "march", "mar"];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// "2024-03-15", "15/3/2024", "3/15/24", "15.03.2024". The wording settles which of two small numbers is the day.
pub(crate) fn numeric_date(c: &mut Cursor, accent: Accent) -> Option<String> {
    let article = article(c);
    let first = c.digits_of(1..=4)?;
    let separator = c.one_of(&["-", "/", "."])?;
    let second = c.integer(1..=2)?;
    c.expect(separator)?;
    let third = c.digits_of(1..=4)?;
    if c.rest().strip_prefix(separator).is_some_and(|rest| rest.starts_with(is_digit)) {
        return None;
    }
    let (a, b): (u64, u64) = (first.parse().ok()?, third.parse().ok()?);
    let year = match (first.len(), third.len()) {
        (4, 1..=2) => numbers::year(a, accent),
        (1..=2, 4) => numbers::year(b, accent),
        (1..=2, 2) if separator == "/" => numbers::two_digits(b, accent),
        _ => return None,
    };
    let (month, day) = if first.len() == 4 { (second, b) } else { month_and_day(a, second, accent) };
    let date = date(month, day, article, accent)?;
    let time = c.attempt(|c| {
        c.expect("T")?;
        let time = time(c, accent)?;
        let zone = c.expect("Z").map(|_| String::new()).or_else(|| c.attempt(|c| offset(c, accent)));
        Some(format!(" at {time}{}", zone.map(|offset| format!(" UTC {offset}")).unwrap_or_default()))
    });
    let pause = if accent == Accent::American { "," } else { "" };
    Some(format!("{date} {pause} {year}{}", time.unwrap_or_default()))
}

/// "on 12/25", "from 12/25-12/31". Only the words around it tell it from a fraction.
pub(crate) fn date_without_year(c: &mut Cursor, accent: Accent) -> Option<String> {
    let pair = |c: &mut Cursor| {
        let (a, _, b) = (c.integer(1..=2)?, c.expect("/")?, c.integer(1..=2)?);
        let goes_on = c.rest().strip_prefix(['/', '.', ',']).is_some_and(|rest| rest.starts_with(is_digit));
        let has_unit = units::read(&mut { *c }, false, accent).is_some();
        (!goes_on && !has_unit && !c.next_is(is_letter) && ![(24, 7), (9, 11)].contains(&(a, b))).then_some((a, b))
    };
    let words = |(a, b)| {
        let (month, day) = month_and_day(a, b, accent);
        date(month, day, "the", accent)
    };
    let start = *c;
    let first = pair(c)?;
    let last = c.attempt(|c| c.one_of(&["-", " - ", " to "]).and_then(|_| words(pair(c)?)));
    let previous = start.behind().trim_end_matches([' ', ',']).rsplit(|c| !is_letter(c)).next()?;
    let follows = |cues: &[&str]| cues.iter().any(|cue| cue.eq_ignore_ascii_case(previous));
    let is_announced = follows(&["on", "due", "dated", "until", "till", "since"]) || follows(&WEEKDAYS);
    let next = c.next_word();
    let is_date = if numbers::is_common_fraction(first.0, first.1) {
        is_announced && (next.is_empty() || (is_function_word(next) && !["of", "a", "an", "the"].contains(&next)))
    } else {
        is_announced || follows(&["by", "from", "before", "after", "through", "starting", "ending"])
    };
    let first = words(first).filter(|_| is_date)?;
    Some(last.map_or(first.clone(), |last| format!("{first} to {last}")))
}

fn month_and_day(a: u64, b: u64, accent: Accent) -> (u64, u64) {
    if a > 12 || (b <= 12 && accent == Accent::British) { (b, a) } else { (a, b) }
}

fn date(month: u64, day: u64, article: &str, accent: Accent) -> Option<String> {
    let month = MONTHS.get((month as usize).checked_sub(1)?)?;
    let day = (1..=31).contains(&day).then(|| numbers::ordinal(day, accent))?;
    Some(match accent {
        Accent::British => format!("{article} {day} of {month}"),
        Accent::American => format!("{month} {day}"),
    })
}

/// "Mon-Fri", "Jan - Mar", and the list "Mon-Wed-Fri".
pub(crate) fn named_range(c: &mut Cursor, accent: Accent) -> Option<String> {
    let mut names = vec![day_or_month_name(c)?];
    let next = |c: &mut Cursor| c.one_of(&["-", ".-", " - ", ". - "]).and_then(|_| day_or_month_name(c));
    names.extend(std::iter::from_fn(|| c.attempt(next)).take(MONTHS.len()));
    if c.previous_word().len() < names[names.len() - 1].len() {
        skip_dot(c, EndsBefore::OrdinaryWord, accent);
    }
    let are_alike = names.iter().all(|name| MONTHS.contains(name) == MONTHS.contains(&names[0]));
    (names.len() > 1 && are_alike).then(|| names.join(if names.len() == 2 { " to " } else { " , " }))
}

/// A weekday or a month, whole or shortened. Only a weekday may be in lower case.
pub(crate) fn day_or_month_name(c: &mut Cursor) -> Option<&'static str> {
    let word = c.take_while(is_letter);
    let is_short = word.len() == 3 || ["Tues", "Thur", "Thurs", "Sept"].iter().any(|s| s.eq_ignore_ascii_case(word));
    let months = if word.starts_with(is_capital) { &MONTHS[..] } else { &[] };
    WEEKDAYS.iter().chain(months).copied().find(|name| {
        let written = if is_short { name.get(..word.len()) } else { Some(*name) };
        written.is_some_and(|written| written.eq_ignore_ascii_case(word))
    })
}

/// "2Q22", "4Q2023".
pub(crate) fn quarter(c: &mut Cursor, accent: Accent) -> Option<String> {
    let (article, is_free) = (article(c), !c.previous_is(is_alphanumeric));
    let quarter = c.integer(1..=1).filter(|n| is_free && (1..=4).contains(n) && c.eat("Q"))?;
    let year = c.integer(2..=2).map(|n| numbers::two_digits(n, accent));
    let year = year.or_else(|| c.integer(4..=4).map(|n| numbers::year(n, accent))).filter(|_| !c.next_is(is_letter))?;
    Some(format!("{article} {} quarter of {year}", numbers::ordinal(quarter, accent)))
}

/// "UTC-5", "GMT+05:30".
pub(crate) fn zone(c: &mut Cursor, accent: Accent) -> Option<String> {
    let name = c.one_of(&["UTC", "GMT", "utc", "gmt"])?.to_ascii_uppercase();
    Some(format!("{name} {}", offset(c, accent)?))
}

fn offset(c: &mut Cursor, accent: Accent) -> Option<String> {
    let sign = if c.one_of(&["+", "-"])? == "+" { "plus" } else { "minus" };
    let (hours, minutes) = match c.integer(4..=4) {
        Some(both) => (both / 100, both % 100),
        None => (c.integer(1..=2)?, c.attempt(|c| c.expect(":").and_then(|_| c.integer(2..=2))).unwrap_or(0)),
    };
    let minutes = if minutes == 0 { String::new() } else { numbers::two_digits(minutes, accent) };
    Some(format!("{sign} {} {minutes}", numbers::cardinal(hours, accent)))
}

/// "15 March", "1st of Jan". A year after it is left to the number reader.
pub(crate) fn day_then_month(c: &mut Cursor, accent: Accent) -> Option<String> {
    let article = article(c);
    let days = days(c, accent)?;
    c.one_of(&[" of ", " OF ", " ", "-"])?;
    let (month, written) = month(c)?;
    if VERBS.contains(&written) && !is_year_next(*c) {
        return None;
    }
    if written.len() < month.len() {
        skip_dot(c, EndsBefore::OrdinaryWord, accent);
    }
    Some(format!("{article} {days} of {month}"))
}

/// "March 15", "Jan. 3rd", "Sept 2020".
pub(crate) fn month_then_day(c: &mut Cursor, accent: Accent) -> Option<String> {
    let (month, written) = month(c)?;
    let has_dot = written.len() < month.len() && c.eat(".");
    let gap = c.one_of(&[" ", "\n", "-"]).or(has_dot.then_some(""))?;
    let days = c.attempt(|c| days(c, accent));
    if VERBS.contains(&written) && !(days.is_some() && (c.previous_is(is_letter) || is_year_next(*c))) {
        return None;
    }
    match days {
        Some(days) => Some(format!("{month} {days}")),
        None => (c.next_is(is_digit) && gap != "\n").then(|| month.to_owned()),
    }
}

/// The "Sat." of "Sat. 3 May", which is a word unless a date follows.
pub(crate) fn weekday(c: &mut Cursor, accent: Accent) -> Option<String> {
    let day = c.next_is(is_capital).then(|| day_or_month_name(c))?.filter(|name| WEEKDAYS.contains(name))?;
    if c.previous_word().len() < day.len() {
        c.eat(".");
    }
    let readers = [numeric_date, day_then_month, month_then_day];
    readers.iter().find_map(|reader| reader(&mut c.after(",").after(" "), accent)).map(|_| day.to_owned())
}

fn is_year_next(c: Cursor) -> bool {
    c.after(",").after(" ").after("-").integer(4..=4).is_some_and(|year| (1001..2100).contains(&year))
}

/// "the", unless the text has it already.
fn article(c: &Cursor) -> &'static str {
    if c.previous_word().eq_ignore_ascii_case("the") { "" } else { "the" }
}

/// A month's name, and how it is written: whole or shortened, in any case.
fn month<'a>(c: &mut Cursor<'a>) -> Option<(&'static str, &'a str)> {
    let word = c.take_while(is_letter);
    let short = if word.eq_ignore_ascii_case("sept") { "sep" } else { word };
    let month =
        MONTHS.into_iter().find(|month| month.eq_ignore_ascii_case(word) || month[..3].eq_ignore_ascii_case(short))?;
    Some((month, word))
}

/// A day of the month, or a range of them.
fn days(c: &mut Cursor, accent: Accent) -> Option<String> {
    let day = |c: &mut Cursor| {
        let day = c.integer(1..=2).filter(|day| (1..=31).contains(day))?;
        c.one_word_of(&["st", "nd", "rd", "th", "ST", "ND", "RD", "TH"]);
        let goes_on = c.rest().strip_prefix([':', '.', ',', '/']).is_some_and(|rest| rest.starts_with(is_digit));
        let has_unit = units::read(&mut { *c }, false, accent).is_some();
        (!goes_on && !has_unit && !c.next_is(is_alphanumeric)).then(|| numbers::ordinal(day, accent))
    };
    let first = day(c)?;
    Some(match c.attempt(|c| c.expect("-").and_then(|_| day(c))) {
        Some(last) => format!("{first} to {last}"),
        None => first,
    })
}

/// "2:03:59", unless what is around it makes it a time of day.
pub(crate) fn duration(c: &mut Cursor, accent: Accent) -> Option<String> {
    let start = *c;
    let part = |c: &mut Cursor| c.expect(":").and_then(|_| c.integer(2..=2)).filter(|n| *n < 60);
    let parts = [(c.integer(1..=3)?, "hour"), (part(c)?, "minute"), (part(c)?, "second")];
    let cues = ["at", "by", "from", "to", "until", "since", "before"];
    let is_clock = cues.iter().any(|cue| cue.eq_ignore_ascii_case(start.previous_word()))
        || start.behind().trim_end_matches([' ', ',', '-']).ends_with(is_digit)
        || half_of_day(&mut { *c }, accent).is_some()
        || c.next_word().starts_with(is_capital);
    if (is_clock && parts[0].0 <= 24) || c.one_is_next(&[":", "-"]) {
        return None;
    }
    let words = |(n, unit)| format!("{} {unit}{}", numbers::cardinal(n, accent), if n == 1 { "" } else { "s" });
    let said: Vec<String> = parts.into_iter().filter(|(n, _)| *n > 0).map(words).collect();
    Some(match &said[..] {
        [] => words(parts[2]),
        [only] => only.clone(),
        [first @ .., last] => format!("{} and {last}", first.join(" ")),
    })
}

/// A clock time or a range of them: "7:45", "9am-5pm", "9-11 a.m.".
pub(crate) fn times(c: &mut Cursor, accent: Accent) -> Option<String> {
    let clock = c.attempt(|c| time(c, accent));
    let is_whole = clock.is_some();
    let first =
        clock.or_else(|| c.integer(1..=2).filter(|hour| *hour <= 12).map(|hour| numbers::cardinal(hour, accent)))?;
    match c.attempt(|c| c.one_of(&["-", " - "]).and_then(|_| time(c, accent))) {
        Some(last) => Some(format!("{first} to {last}")),
        None => is_whole.then_some(first),
    }
}

fn time(c: &mut Cursor, accent: Accent) -> Option<String> {
    let hour = c.integer(1..=2).filter(|hour| *hour <= 24)?;
    let sixtieths = |c: &mut Cursor, separator| {
        c.attempt(|c| c.expect(separator).and_then(|_| c.integer(2..=2)).filter(|n| *n < 60))
    };
    let with_colon = sixtieths(c, ":");
    let minutes = with_colon.or_else(|| sixtieths(c, "."));
    let seconds = with_colon.and_then(|_| sixtieths(c, ":"));
    let half = c.attempt(|c| half_of_day(c, accent));
    if with_colon.is_none() && (half.is_none() || hour > 12) {
        return None;
    }
    let minutes = match minutes.unwrap_or(0) {
        0 if half.is_some() => String::new(),
        0 if (1..=12).contains(&hour) => "o'clock".to_owned(),
        0 => "hundred".to_owned(),
        minutes => numbers::two_digits(minutes, accent),
    };
    let seconds = match seconds.unwrap_or(0) {
        0 => String::new(),
        1 => "and one second".to_owned(),
        seconds => format!("and {} seconds", numbers::cardinal(seconds, accent)),
    };
    Some(format!("{} {minutes} {seconds} {}", numbers::cardinal(hour, accent), half.unwrap_or("")))
}

fn half_of_day(c: &mut Cursor, accent: Accent) -> Option<&'static str> {
    c.eat(" ");
    let written = c.one_word_of(&["am", "pm", "AM", "PM", "a.m", "p.m", "A.M", "P.M"])?;
    if written.contains('.') {
        let in_zone = c.after(". ").one_word_of(&["Eastern", "Central", "Mountain", "Pacific"]).is_some();
        skip_dot(c, if in_zone { EndsBefore::FunctionWord } else { EndsBefore::OrdinaryWord }, accent);
    }
    Some(if written.starts_with(['a', 'A']) { "AM" } else { "PM" })
}
