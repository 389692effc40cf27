//! Written text to the words a person would read aloud.
//!
//! [`characters`] reduces the text to a known alphabet. Then, at each position, the first of [`READERS`] that
//! recognises what follows turns it into words.

mod abbreviations;
mod addresses;
mod calendar;
mod capitals;
mod characters;
mod citations;
mod codes;
mod cursor;
mod dashes;
mod grouping;
mod money;
mod numbers;
mod origins;
mod primes;
mod quantities;
mod signs;
mod streets;
mod units;
mod words;

use self::cursor::{Cursor, Reader, is_alphanumeric, is_capital, is_digit};
use crate::word::Word;
use crate::{Accent, Warning};

/// The readers that follow the wording, from the most specific to the most general.
const READERS: [Reader; 33] = [
    calendar::numeric_date,
    calendar::date_without_year,
    calendar::named_range,
    calendar::weekday,
    calendar::zone,
    calendar::day_then_month,
    calendar::month_then_day,
    calendar::duration,
    calendar::times,
    codes::phone,
    codes::short_code,
    codes::announced,
    codes::statute,
    streets::house_number,
    addresses::version,
    dashes::minus,
    money::money,
    money::pence,
    calendar::quarter,
    quantities::ordinal,
    quantities::decade,
    quantities::plural,
    quantities::fraction,
    quantities::ratio,
    quantities::dimensions,
    quantities::measure,
    |c, _| signs::read(c).map(str::to_owned),
    units::without_number,
    streets::state,
    streets::street,
    abbreviations::abbreviation,
    words::roman_numeral,
    abbreviations::initials,
];

/// The words of `text`, and the parts of it that cannot be spoken. `accent` picks the lexicon.
pub(crate) fn read(text: &str, accent: Accent, wording: Accent) -> (Vec<Word>, Vec<Warning>) {
    let (cleaned, in_text, warnings) = characters::clean(text);
    let (marked, in_cleaned) = primes::mark(&cleaned);
    let mut words: Vec<Word> = Vec::new();
    // Where the words just read began.
    let mut previous = None;
    // The first word of the sentence.
    let mut first = 0;
    let mut c = Cursor::new(&marked);
    while let Some(next) = c.peek() {
        let range = previous.take().and_then(|left| c.attempt(|c| dashes::range(c, left, wording)));
        if range.is_none() && (c.eat(" ") || c.attempt(markup).is_some()) {
            continue;
        }
        if range.is_none() && !words.is_empty() && c.attempt(citations::mark).is_some() {
            continue;
        }
        let start = c;
        let spoken = range
            .or_else(|| c.attempt(|c| addresses::internet(c, accent)))
            .or_else(|| c.attempt(|c| words::broken(c, accent)))
            .or_else(|| READERS.iter().find_map(|reader| c.attempt(|c| reader(c, wording))))
            .or_else(|| c.attempt(|c| words::word(c, accent)));
        let Some(spoken) = spoken else {
            let has_capitals = words.get(first).is_some_and(|word| text[word.written.clone()].starts_with(is_capital));
            if !has_capitals || c.attempt(|c| abbreviations::unlisted_dot(c, accent)).is_none() {
                punctuation(next, &mut c, words.last_mut());
            }
            continue;
        };
        previous = Some(start);
        if words.last().is_some_and(|last| last.ends_sentence) {
            first = words.len();
        }
        // The possessive of something expanded: "2024's".
        let can_own = c.previous_is(|c| is_alphanumeric(c) || c == '.');
        let possessive = can_own.then(|| c.one_word_of(&["'s"])).flatten();
        let written = in_text.trace(in_cleaned.trace(start.behind().len()..c.behind().len(), &cleaned), text);
        let has_acute = text[written.clone()].trim_end_matches('s').ends_with(['é', 'É', '\u{301}']);
        for text in spoken.split_whitespace() {
            match words.last_mut() {
                Some(last) if text == "," => last.mark = Some(','),
                _ => words.push(Word { has_acute, ..Word::new(text, written.clone()) }),
            }
        }
        if let (Some(last), Some(possessive)) = (words.last_mut(), possessive) {
            last.text += possessive;
        }
    }
    (words, warnings)
}

/// Markdown's heading and quotation marks, and rules drawn with "=".
fn markup(c: &mut Cursor) -> Option<()> {
    if c.rest().starts_with("===") {
        c.take_while(|c| c == '=');
        return Some(());
    }
    let starts_line = c.behind().is_empty() || c.previous_is(|c| c == '\n');
    (starts_line && !c.take_while(|c| c == '#' || c == '>').is_empty() && c.eat(" ")).then_some(())
}

/// Consumes the punctuation that starts with `first`, and records its pause on the word before it.
fn punctuation(first: char, c: &mut Cursor, last: Option<&mut Word>) {
    let after_word = c.previous_is(is_alphanumeric);
    let start = *c;
    c.take_while(|c| c == first);
    while first == '.' && c.attempt(|c| c.expect(" .").filter(|_| !c.next_is(is_alphanumeric))).is_some() {}
    let run = c.since(start);
    let (mark, ends_sentence) = match first {
        '.' if run.len() > 1 => {
            let goes_on = c.rest().trim_start().starts_with(|c: char| c.is_ascii_lowercase() || is_digit(c));
            if goes_on { (Some(','), false) } else { (Some('.'), true) }
        }
        // The dot of "2nd ed., revised".
        '.' if c.next_is(|c| ",;:".contains(c)) => (None, false),
        '.' | '!' | '?' => {
            // The sentence goes on after the quotation in: "Why?" she asked.
            let after_quote = c.rest().strip_prefix(['"', '\'', ')']).and_then(|rest| rest.strip_prefix(' '));
            (Some(first), !after_quote.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_lowercase())))
        }
        ',' | ';' | ':' => (Some(first), false),
        '-' if run.len() == 1 && (after_word || c.next_is(is_alphanumeric)) => (None, false),
        '-' | '(' | ')' | '[' | ']' | '{' | '}' | '|' => (Some(','), false),
        '\n' => (None, run.len() > 1 || c.rest().starts_with("- ") || c.rest().starts_with("* ")),
        _ => (None, false),
    };
    let Some(last) = last.filter(|last| !last.ends_sentence) else { return };
    last.ends_sentence = ends_sentence;
    if mark.is_some() && matches!(last.mark, None | Some(',')) {
        last.mark = mark;
    }
}

/// Words as text, with the letters of a spelled word apart.
pub(crate) fn join<'a>(words: impl IntoIterator<Item = &'a Word>) -> String {
    let mut text = String::new();
    for word in words {
        let is_spelled = word.is_spelled();
        for (i, letter) in word.text.char_indices() {
            if !text.is_empty() && (i == 0 || (is_spelled && is_capital(letter))) {
                text.push(' ');
            }
            text.push(letter);
        }
        text.extend(word.mark);
    }
    text
}
