//! Runs of letters: plain, hyphenated, broken across lines, stammered, elided, and Roman numerals.

use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::{abbreviations, capitals, numbers};
use crate::Accent;
use crate::pronounce::{Class, class, is_function_word, is_known, is_ordinary, lexicon};

/// Words before a Roman numeral that is read as a cardinal.
#[rustfmt::skip]
const NUMBERED: [&str; 24] = [
    "war", "chapter", "part", "volume", "act", "scene", "book", "canto", "phase", "type", "section", "stage", "article",
    "title", "class", "level", "grade", "table", "episode", "bowl", "schedule", "division", "mark", "vatican",
];
/// Names that one letter after them numbers.
#[rustfmt::skip]
const MONARCHS: [&str; 14] = [
    "Henry", "Edward", "George", "Charles", "James", "William", "Richard", "Elizabeth", "Mary", "Louis", "Philip",
    "Napoleon", "Pius", "Leo",
];
/// Words that follow their own first letter without a stammer, as in "t-test".
const LETTERED: [&str; 11] =
    ["pod", "test", "table", "shape", "clamp", "corp", "class", "series", "type", "ball", "boy"];

/// "World War II", "Henry VIII", "(iv)".
pub(crate) fn roman_numeral(c: &mut Cursor, accent: Accent) -> Option<String> {
    if !c.next_is(|c| "IVXLivx".contains(c)) || c.previous_is(|c| is_alphanumeric(c) || c == '\'') {
        return None;
    }
    let (start, previous) = (*c, c.previous_word());
    let numeral = c.take_while(is_letter);
    let n = numbers::roman(&numeral.to_ascii_uppercase())?;
    let is_possessive = { *c }.one_word_of(&["'s"]).is_some();
    if (c.next_is(|c| "'-".contains(c) || is_digit(c)) && !is_possessive) || numeral == "L" {
        return None;
    }
    let is_name = previous.starts_with(is_capital) && !is_function_word(previous);
    let is_numbered = NUMBERED.iter().any(|word| word.eq_ignore_ascii_case(previous));
    if !capitals::are_all(numeral) {
        let is_item = c.next_is(|c| c == ')') && start.previous_is(|c| "( \n".contains(c)) && numeral != "x";
        let is_unmistakable = numeral.ends_with("ii") || (is_numbered && numeral.len() > 1);
        let is_in_word = start.behind().strip_suffix('(').is_some_and(|behind| behind.ends_with(is_letter));
        return (!numeral.contains(is_capital) && (is_unmistakable || (is_item && !is_in_word)))
            .then(|| numbers::cardinal(n, accent));
    }
    if is_numbered && (is_name || numeral != "I") && (previous != "Mark" || numeral.len() > 1) {
        return Some(numbers::cardinal(n, accent));
    }
    // "Henry V" is a king, but "Henry V. Smith" is not, nor is "I told Charles I would".
    let is_initial = c.after(". ").next_is(is_capital) && !abbreviations::opens_sentence(c.after(". "));
    let title = Cursor::at_end(start.behind().trim_end_matches(' ').trim_end_matches(is_letter)).previous_word();
    let is_titled = ["King", "Queen", "Pope", "Emperor"].contains(&title);
    let is_pronoun = numeral == "I" && !is_possessive && !is_titled && !["", "of", "and"].contains(&c.next_word());
    // "Rocky II" is a film.
    let is_person = |word: &str| {
        word.starts_with(is_capital) && (!is_ordinary(word, accent) || lexicon::find(word, accent).is_some())
    };
    let is_regnal = match numeral.len() {
        1 => MONARCHS.contains(&previous) && !is_initial && !is_pronoun,
        _ => is_name && (is_titled || is_person(previous) || is_person(title)),
    };
    if is_regnal && n < 40 {
        return Some(format!("the {}", numbers::ordinal(n, accent)));
    }
    let is_unmistakable = numeral.ends_with("II") || (numeral.len() > 2 && numeral.starts_with('X') && n != 30);
    let after_label = start
        .behind()
        .strip_suffix(". ")
        .is_some_and(|behind| ["Vol", "vol", "Ch", "ch"].contains(&Cursor::at_end(behind).previous_word()));
    (is_unmistakable || after_label || (is_name && numeral.len() > 1 && n < 40)).then(|| numbers::cardinal(n, accent))
}

/// A word that is broken at the end of a line. "one-sided" keeps its two words.
pub(crate) fn broken(c: &mut Cursor, accent: Accent) -> Option<String> {
    let head = Some(c.take_while(is_letter)).filter(|head| !head.is_empty())?;
    // The last is what is left when the lines have been joined.
    let is_line_end = c.one_of(&["-\n", "- \n", "- "])?.ends_with('\n');
    let tail = with_apostrophes(c)?;
    let whole = format!("{head}{tail}");
    if tail.starts_with(is_capital) && !capitals::are_all(&whole) {
        return None;
    }
    let is_word = |part: &str| is_known(part.split('\'').next().unwrap_or(part), accent);
    // "pre- and post-war".
    let are_words = (is_word(head) && is_word(tail)) || ["and", "or", "to"].contains(&tail);
    let is_one = if is_line_end { is_word(&whole) || !are_words } else { is_word(&whole) && !are_words };
    is_one.then(|| capitals::name(&whole, accent))
}

fn with_apostrophes<'a>(c: &mut Cursor<'a>) -> Option<&'a str> {
    let start = *c;
    Some(c.take_while(is_letter)).filter(|letters| !letters.is_empty())?;
    while c.attempt(|c| c.expect("'").filter(|_| !c.take_while(is_letter).is_empty())).is_some() {}
    Some(c.since(start))
}

/// Two words that the lexicon has as one, or a word with a prefix that sounds otherwise alone.
fn hyphenated(c: &mut Cursor, accent: Accent) -> Option<String> {
    let start = *c;
    let (head, _, tail) = (c.take_while(is_letter), c.expect("-")?, c.take_while(is_letter));
    let is_plain = !head.is_empty() && !capitals::are_all(tail);
    let is_prefixed =
        || ["re", "de", "Re", "De"].contains(&head) && !tail.contains(is_capital) && is_known(tail, accent);
    (is_plain && (lexicon::find_any_case(c.since(start), accent).is_some() || is_prefixed()))
        .then(|| c.since(start).to_owned())
}

/// "W-what", "th-th-the".
fn stammered(c: &mut Cursor) -> Option<String> {
    const MOST_STARTS: usize = 4;
    let start = *c;
    let is_sound =
        |letters: &&str| letters.len() == 1 || (letters.len() == 2 && !letters.contains(['a', 'e', 'i', 'o', 'u']));
    let false_start =
        |c: &mut Cursor| Some(c.take_while(is_letter)).filter(is_sound).filter(|_| c.eat("-")).map(str::to_lowercase);
    let starts: Vec<String> = std::iter::from_fn(|| c.attempt(false_start)).take(MOST_STARTS).collect();
    let word = with_apostrophes(c).filter(|_| !starts.is_empty())?.to_ascii_lowercase();
    let is_label = class(&start.previous_word().to_ascii_lowercase()) == Class::Article && start.next_is(is_capital);
    let is_label = starts.len() == 1 && (is_label || LETTERED.iter().any(|noun| word.starts_with(noun)));
    let is_stammer = starts.iter().all(|start| word.len() > start.len() && word.starts_with(start));
    let written = c.since(start);
    let has_vowel = word.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    (is_stammer && has_vowel && !is_label)
        .then(|| if capitals::are_all(written) { written.to_lowercase() } else { written.to_owned() })
}

/// Small words with an apostrophe for what is left out.
fn elided(c: &mut Cursor) -> Option<&'static str> {
    #[rustfmt::skip]
    const FORMS: [(&str, &str); 8] = [
        ("'em", "'em"), ("'n'", "'n'"), ("th'", "the"), ("Th'", "The"), ("t'", "to"), ("o'", "of"), ("ol'", "ol'"),
        ("Ol'", "Ol'"),
    ];
    if c.previous_is(|c| is_alphanumeric(c) || c == '\'') {
        return None;
    }
    // "th'other" has no space, and "o'clock" is one word.
    let reads =
        |c: &mut Cursor, form: &str| if form.ends_with("h'") { c.eat(form) } else { c.one_word_of(&[form]).is_some() };
    FORMS.iter().find(|(form, _)| reads(c, form)).map(|(_, spoken)| *spoken)
}

/// Whether an apostrophe at the cursor may close a quotation.
fn may_close_quotation(c: Cursor) -> bool {
    const REACH: usize = 200;
    let mut behind = c.behind().char_indices().rev().take(REACH);
    behind.any(|(i, mark)| mark == '\'' && !c.behind()[..i].ends_with(is_letter))
}

/// Any word. This reads any letters that no other reader takes.
pub(crate) fn word(c: &mut Cursor, accent: Accent) -> Option<String> {
    let start = *c;
    let special = c.attempt(|c| hyphenated(c, accent)).or_else(|| c.attempt(stammered));
    if let Some(special) = special.or_else(|| elided(c).map(str::to_owned)) {
        return Some(special);
    }
    let word = with_apostrophes(c)?;
    let lacks_g = word.len() > 3 && word.ends_with("in") && c.rest().starts_with('\'') && !may_close_quotation(*c);
    if lacks_g && is_known(&format!("{word}g"), accent) {
        return Some(format!("{word}{}", c.advance(1)));
    }
    let is_shouted = capitals::are_all(word) && capitals::is_shouted(start, *c, accent);
    if word == "A" {
        // The article opens a sentence or a quotation; elsewhere this is the letter, as in "plan A".
        let opens = !start.behind().trim_end_matches(' ').ends_with(|c| is_alphanumeric(c) || "&-/,".contains(c));
        let is_subject = ["is", "was", "and", "or"].contains(&c.next_word());
        let is_article = (opens || is_shouted) && c.next_is(char::is_whitespace) && !is_subject;
        return Some(if is_article { "a" } else { "A" }.to_owned());
    }
    if word == "a" && (start.previous_is(is_digit) || c.next_is(|c| is_digit(c) || c == ')')) {
        return Some("A".to_owned());
    }
    let shouted = (is_shouted || (word == "AM" && start.previous_word() == "I"))
        .then(|| capitals::shouted(word, start.previous_word(), accent));
    Some(shouted.flatten().unwrap_or_else(|| capitals::name(word, accent)))
}
