//! Dates and clock times.

use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::{numbers, units};
use crate::Accent;
use crate::pronounce::is_function_word;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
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
pub(crate) fn named_range(c: &mut Cursor, _: Accent) -> Option<String> {
    let mut names = vec![day_or_month_name(c)?];
    let next = |c: &mut Cursor| c.one_of(&["-", ".-", " - ", ". - "]).and_then(|_| day_or_month_name(c));
    names.extend(std::iter::from_fn(|| c.attempt(next)).take(MONTHS.len()));
    if !c.behind().ends_with(names[names.len() - 1]) {
        super::words::skip_abbreviation_dot(c);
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
    c.one_of(&[" of ", " "])?;
    let month = month(c)?;
    if !c.behind().ends_with(month) {
        super::words::skip_abbreviation_dot(c);
    }
    Some(format!("{article} {days} of {month}"))
}

/// "March 15", "Jan. 3rd", "Sept 2020".
pub(crate) fn month_then_day(c: &mut Cursor, accent: Accent) -> Option<String> {
    let month = month(c)?;
    if !c.behind().ends_with(month) {
        c.eat(".");
    }
    c.expect(" ")?;
    match c.attempt(|c| days(c, accent)) {
        Some(days) => Some(format!("{month} {days}")),
        None => c.next_is(is_digit).then(|| month.to_owned()),
    }
}

/// "the", unless the text has it already.
fn article(c: &Cursor) -> &'static str {
    if c.previous_word().eq_ignore_ascii_case("the") { "" } else { "the" }
}

fn month(c: &mut Cursor) -> Option<&'static str> {
    let word = c.take_while(is_letter);
    MONTHS.into_iter().find(|month| word == *month || word == &month[..3] || (word == "Sept" && *month == "September"))
}

/// A day of the month, or a range of them.
fn days(c: &mut Cursor, accent: Accent) -> Option<String> {
    let day = |c: &mut Cursor| {
        let day = c.integer(1..=2).filter(|day| (1..=31).contains(day))?;
        c.one_word_of(&["st", "nd", "rd", "th"]);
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
    let half = c.attempt(half_of_day);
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

fn half_of_day(c: &mut Cursor) -> Option<&'static str> {
    c.eat(" ");
    let written = c.one_word_of(&["am", "pm", "AM", "PM", "a.m", "p.m", "A.M", "P.M"])?;
    if written.contains('.') {
        super::words::skip_abbreviation_dot(c);
    }
    Some(if written.starts_with(['a', 'A']) { "AM" } else { "PM" })
}
