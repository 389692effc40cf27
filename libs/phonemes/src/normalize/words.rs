//! Runs of letters: abbreviations, initials, acronyms, capitals and CamelCase.

use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::numbers;
use crate::Accent;
use crate::pronounce::{is_function_word, is_known, lexicon};
use crate::word::split_plural;

/// Abbreviations that come before a name, so their dot never ends a sentence.
#[rustfmt::skip]
const TITLES: &[(&str, &str)] = &[
    ("Mr", "Mister"), ("Mrs", "Missus"), ("Ms", "Miz"), ("Dr", "Doctor"), ("Prof", "Professor"), ("St", "Saint"),
    ("Mt", "Mount"), ("Capt", "Captain"), ("Lt", "Lieutenant"), ("Sgt", "Sergeant"), ("vs", "versus"),
    ("e.g", "for example"), ("E.g", "For example"), ("i.e", "that is"), ("I.e", "That is"), ("cf", "compare"),
];
/// Titles that are ordinary words or names without their dot.
#[rustfmt::skip]
const DOTTED_TITLES: &[(&str, &str)] = &[
    ("Gen", "General"), ("Col", "Colonel"), ("Gov", "Governor"), ("Sen", "Senator"), ("Rep", "Representative"),
    ("Rev", "Reverend"), ("Hon", "Honourable"), ("Pres", "President"), ("Ft", "Fort"),
];
/// Abbreviations that count only before a number.
#[rustfmt::skip]
const LABELS: &[(&str, &str)] = &[
    ("no", "number"), ("nos", "numbers"), ("fig", "figure"), ("vol", "volume"), ("ch", "chapter"), ("p", "page"),
    ("pp", "pages"), ("sec", "section"), ("ext", "extension"), ("apt", "apartment"), ("ca", "circa"), ("eq", "equation"),
];
#[rustfmt::skip]
const ABBREVIATIONS: &[(&str, &str)] = &[
    ("etc", "et cetera"), ("approx", "approximately"), ("Jr", "Junior"), ("Sr", "Senior"), ("Inc", "Incorporated"),
    ("Ltd", "Limited"), ("Corp", "Corporation"), ("Bros", "Brothers"), ("Dept", "Department"), ("dept", "department"),
    ("govt", "government"), ("misc", "miscellaneous"), ("Ave", "Avenue"), ("Blvd", "Boulevard"), ("Rd", "Road"),
    ("Ph.D", "PHD"), ("PhD", "PHD"), ("et al", "et al"), ("and/or", "and or"), ("w/o", "without"), ("N/A", "NA"),
    ("km/h", "kilometres per hour"), ("Tue", "Tuesday"), ("Tues", "Tuesday"), ("Thu", "Thursday"),
    ("Thurs", "Thursday"), ("Fri", "Friday"), ("Mon", "Monday"), ("Feb", "February"), ("Apr", "April"),
    ("Aug", "August"), ("Sept", "September"), ("Oct", "October"), ("Nov", "November"), ("Dec", "December"),
];
/// Words before a Roman numeral that is read as a cardinal.
const NUMBERED: [&str; 11] =
    ["war", "chapter", "part", "volume", "act", "scene", "book", "phase", "type", "section", "stage"];

pub(crate) fn abbreviation(c: &mut Cursor, _: Accent) -> Option<String> {
    if c.previous_is(is_letter) || !c.next_is(is_letter) {
        return None;
    }
    let find = |c: &mut Cursor, table: &[(&str, &'static str)]| {
        table.iter().find(|(short, _)| c.one_word_of(&[short]).is_some()).map(|(_, long)| *long)
    };
    let street = |c: &mut Cursor| {
        let previous = c.previous_word();
        let after_name = (previous.starts_with(is_capital) && !is_function_word(previous))
            || c.behind().trim_end_matches(is_letter).strip_suffix(' ').is_some_and(ends_with_ordinal);
        let long = find(c, &[("St", "Street"), ("Dr", "Drive")])?;
        let mut after = *c;
        after.eat(".");
        let before_name = after.next_word().starts_with(is_capital) && !is_function_word(after.next_word());
        (!before_name && (after_name || long == "Street")).then_some(long)
    };
    if let Some(long) = c.attempt(street).or_else(|| find(c, ABBREVIATIONS)) {
        skip_abbreviation_dot(c);
        return Some(long.to_owned());
    }
    if let Some(long) = find(c, TITLES) {
        c.eat(".");
        return Some(long.to_owned());
    }
    if let Some(long) = find(c, DOTTED_TITLES) {
        return (c.eat(". ") && c.next_is(is_capital)).then(|| long.to_owned());
    }
    if !c.previous_is(is_digit) && c.one_of(&["N°", "n°", "N.°", "n.°"]).is_some() {
        return Some("number".to_owned());
    }
    let word = c.take_while(is_letter);
    let (_, long) = LABELS.iter().find(|(short, _)| short.eq_ignore_ascii_case(word))?;
    // "He said no. 5 people left."
    let dots: &[&str] = if word == "no" { &["."] } else { &[". ", "."] };
    c.one_of(dots).filter(|_| c.next_is(is_digit)).map(|_| (*long).to_owned())
}

fn ends_with_ordinal(text: &str) -> bool {
    ["st", "nd", "rd", "th"].iter().any(|suffix| text.strip_suffix(suffix).is_some_and(|text| text.ends_with(is_digit)))
}

/// Skips the dot of an abbreviation, unless it also ends the sentence: "the U.S. Army", but "in the U.S. It was".
pub(crate) fn skip_abbreviation_dot(c: &mut Cursor) {
    c.attempt(|c| {
        c.expect(".")?;
        let rest = c.rest().trim_start_matches([' ', '\n', '"', ')']);
        let next = Cursor::new(rest).next_word();
        let starts_sentence = next.starts_with(is_capital) && is_function_word(next);
        (!rest.is_empty() && !starts_sentence && !c.rest().starts_with("\n\n")).then_some(())
    });
}

/// "U.S.", "a.k.a." and the "J." of "J. Smith".
pub(crate) fn initials(c: &mut Cursor, _: Accent) -> Option<String> {
    if c.previous_is(|c| is_alphanumeric(c) || c == '\'') {
        return None;
    }
    let after_name = c.previous_word().starts_with(is_capital);
    let letter = |c: &mut Cursor| Some(c.take_while(is_letter)).filter(|run| run.len() == 1).map(str::to_owned);
    let mut letters = letter(c)?;
    while let Some(next) = c.attempt(|c| c.expect(".").and_then(|_| letter(c))) {
        letters += &next;
    }
    let is_initial = letters.starts_with(is_capital) && (letters != "I" || after_name) && c.rest().starts_with(". ");
    if letters.len() == 1 && !is_initial {
        return None;
    }
    // In "J. A. Smith", the "A" does not start a sentence.
    if c.rest().as_bytes().get(3) == Some(&b'.') {
        c.eat(".");
    }
    skip_abbreviation_dot(c);
    Some(letters.to_ascii_uppercase())
}

/// "World War II", "Henry VIII".
pub(crate) fn roman_numeral(c: &mut Cursor, accent: Accent) -> Option<String> {
    if !c.next_is(|c| "IVX".contains(c)) || !c.previous_is(|c| c == ' ') {
        return None;
    }
    let previous = c.previous_word();
    let numeral = c.take_while(is_letter);
    let n = numbers::roman(numeral).filter(|_| !c.next_is(|c| c == '\'' || c == '-'))?;
    let is_name = previous.starts_with(is_capital) && !is_function_word(previous);
    if NUMBERED.iter().any(|word| word.eq_ignore_ascii_case(previous)) && (is_name || numeral != "I") {
        Some(numbers::cardinal(n, accent))
    } else {
        (is_name && numeral.len() > 1).then(|| format!("the {}", numbers::ordinal(n, accent)))
    }
}

/// Any word. This reads any letters that no other reader takes.
pub(crate) fn word(c: &mut Cursor, accent: Accent) -> Option<String> {
    let start = *c;
    let is_hyphenated = |c: &mut Cursor| {
        let (head, _, tail) = (c.take_while(is_letter), c.expect("-")?, c.take_while(is_letter));
        let whole = &c.behind()[start.behind().len()..];
        let is_plain = !head.is_empty() && tail.contains(|c: char| c.is_ascii_lowercase());
        (is_plain && lexicon::find_any_case(whole, accent).is_some()).then(|| whole.to_owned())
    };
    if let Some(whole) = c.attempt(is_hyphenated) {
        return Some(whole);
    }
    Some(c.take_while(is_letter)).filter(|letters| !letters.is_empty())?;
    while c.attempt(|c| c.expect("'").filter(|_| !c.take_while(is_letter).is_empty())).is_some() {}
    let word = &c.behind()[start.behind().len()..];

    let is_shouted = [start.previous_word(), c.next_word()]
        .iter()
        .any(|near| near.len() > 1 && near.chars().all(is_capital) && is_known(&near.to_ascii_lowercase(), accent));
    if word == "A" {
        // The article opens a sentence or a quotation; elsewhere this is the letter, as in "plan A".
        let opens = !start.behind().trim_end_matches(' ').ends_with(|c| is_alphanumeric(c) || "&-/,".contains(c));
        let is_article = (opens || is_shouted) && c.next_is(char::is_whitespace);
        return Some(if is_article { "a" } else { "A" }.to_owned());
    }
    if word == "a" && (start.previous_is(is_digit) || c.next_is(is_digit)) {
        return Some("A".to_owned());
    }
    let lower = word.to_ascii_lowercase();
    if is_shouted && word.len() > 1 && word == word.to_ascii_uppercase() && is_known(&lower, accent) {
        return Some(lower);
    }
    Some(name(word, accent))
}

/// A word on its own, split at changes of case. In the result, a word in capitals is to be spelled.
pub(crate) fn name(word: &str, accent: Accent) -> String {
    let is_mixed = word[1..].contains(is_capital) && word.contains(|c: char| c.is_ascii_lowercase());
    let is_gaelic = word.starts_with("Mc") || word.as_bytes().get(1) == Some(&b'\'');
    if !is_mixed || is_gaelic || lexicon::find(word, accent).is_some() {
        return spelled_or_spoken(word, accent);
    }
    let letters = word.as_bytes();
    let mut parts = Vec::new();
    let mut start = 0;
    for i in 1..letters.len() {
        // "HTMLParser" splits before the "P"; "PDFs" does not split.
        let starts_word = letters.get(i + 1).is_some_and(u8::is_ascii_lowercase) && &letters[i + 1..] != b"s";
        if letters[i].is_ascii_uppercase()
            && letters[i - 1] != b'\''
            && (letters[i - 1].is_ascii_lowercase() || starts_word)
        {
            parts.push(spelled_or_spoken(&word[start..i], accent));
            start = i;
        }
    }
    parts.push(spelled_or_spoken(&word[start..], accent));
    parts.join(" ")
}

fn spelled_or_spoken(word: &str, accent: Accent) -> String {
    /// Read letter by letter although they spell a word.
    const INITIALISMS: [&str; 21] = [
        "us", "it", "who", "am", "id", "ai", "ad", "la", "os", "ide", "eta", "ira", "led", "sat", "ups", "sos", "er",
        "pa", "ma", "un", "io",
    ];
    let (stem, suffix) = split_plural(word);
    let lower = stem.to_ascii_lowercase();
    let spelled = || stem.to_ascii_uppercase() + suffix;
    if !stem.chars().all(is_letter) {
        return if word.contains(|c: char| c.is_ascii_lowercase()) {
            word.to_owned()
        } else {
            word.to_ascii_lowercase()
        };
    }
    let has_vowel = lower.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    if !stem.chars().all(is_capital) {
        let is_letters = match lower.as_str() {
            "a" => false,
            "io" | "ai" | "uk" | "eu" | "api" | "url" | "usb" | "edu" | "www" => true,
            _ => lower.len() == 1 || (!has_vowel && !is_known(&lower, accent) && !is_known(word, accent)),
        };
        return if is_letters { spelled() } else { word.to_owned() };
    }
    let is_word = match stem.len() {
        1 => false,
        _ if INITIALISMS.contains(&lower.as_str()) => false,
        2 => is_function_word(&lower) || ["ok", "go", "hi", "oh"].contains(&lower.as_str()),
        _ if !has_vowel => false,
        3 => lexicon::find(&lower, accent).is_some(),
        _ => is_known(&lower, accent) || lexicon::find(stem, accent).is_some() || is_pronounceable(&lower),
    };
    if is_word { lower + suffix } else { spelled() }
}

/// Whether an unknown word in capitals alternates vowels and consonants enough to be said as a word.
fn is_pronounceable(lower: &str) -> bool {
    let shape: String = lower.chars().map(|c| if "aeiouy".contains(c) { 'v' } else { 'c' }).collect();
    match shape.len() {
        ..=4 => ["cvcv", "cvvc", "vcvc"].contains(&shape.as_str()),
        _ => !shape.contains("cccc") && !shape.contains("vvv") && !shape.starts_with("ccc"),
    }
}
