//! Abbreviations and initials, and whether their dot also ends the sentence.

use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::{capitals, citations, numbers};
use crate::Accent;
use crate::pronounce::{Class, class, is_function_word, is_ordinary, lexicon};

pub(crate) type Table = &'static [(&'static str, &'static str)];

/// Abbreviations that come before something, so their dot never ends a sentence.
#[rustfmt::skip]
const TITLES: Table = &[
    ("Mr", "Mister"), ("mr", "Mister"), ("Mrs", "Missus"), ("mrs", "Missus"), ("Ms", "Miz"), ("Dr", "Doctor"),
    ("dr", "Doctor"), ("Prof", "Professor"), ("St", "Saint"), ("Mt", "Mount"), ("Capt", "Captain"),
    ("Lt", "Lieutenant"), ("Sgt", "Sergeant"), ("Cpl", "Corporal"), ("Pvt", "Private"), ("Cmdr", "Commander"),
    ("Supt", "Superintendent"), ("Messrs", "Messrs"), ("Mme", "Madame"), ("Mlle", "Mademoiselle"), ("vs", "versus"),
    ("e.g", "for example"), ("i.e", "that is"), ("cf", "compare"), ("viz", "namely"), ("incl", "including"),
    ("excl", "excluding"),
];
/// Titles that are ordinary words or names without their dot and a name after it.
#[rustfmt::skip]
const DOTTED_TITLES: Table = &[
    ("Gen", "General"), ("Col", "Colonel"), ("Maj", "Major"), ("Adm", "Admiral"), ("Gov", "Governor"),
    ("Sen", "Senator"), ("Rep", "Representative"), ("Rev", "Reverend"), ("Fr", "Father"), ("Hon", "Honourable"),
    ("Pres", "President"), ("Det", "Detective"), ("Insp", "Inspector"), ("Ft", "Fort"), ("v", "versus"),
];
/// Abbreviations that count only before a number.
#[rustfmt::skip]
const LABELS: Table = &[
    ("no", "number"), ("nos", "numbers"), ("fig", "figure"), ("figs", "figures"), ("vol", "volume"),
    ("vols", "volumes"), ("ch", "chapter"), ("chap", "chapter"), ("p", "page"), ("pp", "pages"), ("sec", "section"),
    ("sect", "section"), ("para", "paragraph"), ("ext", "extension"), ("apt", "apartment"), ("ste", "suite"),
    ("rm", "room"), ("ca", "circa"), ("eq", "equation"), ("ref", "reference"), ("op", "opus"), ("pt", "part"),
    ("ver", "version"), ("tel", "telephone"),
];
/// Abbreviations that count only before a year.
const DATE_LABELS: Table = &[("c", "circa"), ("b", "born"), ("d", "died"), ("est", "established")];
/// Abbreviations that a name often goes on after.
#[rustfmt::skip]
const IN_NAMES: Table = &[
    ("Jr", "Junior"), ("Sr", "Senior"), ("Bros", "Brothers"), ("dept", "department"), ("govt", "government"),
    ("Univ", "University"), ("Assn", "Association"), ("Intl", "International"), ("misc", "miscellaneous"),
    ("approx", "approximately"), ("avg", "average"), ("PhDs", "PHDs"), ("Ph.D", "PHD"), ("PhD", "PHD"),
];
#[rustfmt::skip]
const OTHERS: Table = &[
    ("Inc", "Incorporated"), ("Ltd", "Limited"), ("Corp", "Corporation"), ("Esq", "Esquire"), ("Ave", "Avenue"),
    ("Blvd", "Boulevard"), ("Rd", "Road"), ("hwy", "highway"), ("appt", "appointment"), ("pkg", "package"),
    ("qty", "quantity"), ("et al", "et al"), ("ibid", "ibid"), ("Tue", "Tuesday"), ("Tues", "Tuesday"),
    ("Thu", "Thursday"), ("Thurs", "Thursday"), ("Fri", "Friday"), ("Mon", "Monday"), ("Feb", "February"),
    ("Apr", "April"), ("Aug", "August"), ("Sept", "September"), ("Oct", "October"), ("Nov", "November"),
    ("Dec", "December"),
];
/// Abbreviations that are ordinary words or letters unless their dot has a small letter after it.
#[rustfmt::skip]
const CLIPPED: Table = &[
    ("esp", "especially"), ("est", "estimated"), ("max", "maximum"), ("min", "minimum"), ("temp", "temperature"),
    ("Jan", "January"),
];
#[rustfmt::skip]
const UNDOTTED: Table = &[
    ("and/or", "and or"), ("w/o", "without"), ("w/", "with"), ("b/c", "because"), ("c/o", "care of"), ("n/a", "NA"),
    ("N/A", "NA"), ("km/h", "kilometres per hour"), ("WWI", "World War one"), ("WWII", "World War two"),
];
/// Words that a single letter is the label of, as in "plan B".
#[rustfmt::skip]
const LETTERED: [&str; 24] = [
    "plan", "vitamin", "option", "exhibit", "appendix", "annex", "section", "part", "figure", "table", "type", "grade",
    "class", "group", "team", "point", "letter", "drive", "gate", "block", "wing", "hepatitis", "series", "generation",
];

/// What must follow an abbreviation for its dot to end the sentence.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EndsBefore {
    /// A word like "The" or "Nobody": "in the U.S. It was", but "the U.S. Army".
    FunctionWord,
    /// Or any word that is no name: "at 5 p.m. Lunch was", but "at 5 p.m. Monday".
    OrdinaryWord,
    AnyCapital,
}

pub(crate) fn abbreviation(c: &mut Cursor, accent: Accent) -> Option<String> {
    if c.previous_is(is_letter) || !c.next_is(is_letter) {
        return None;
    }
    let dotted = |c: &mut Cursor, table, ends| find(c, table, accent).inspect(|_| skip_dot(c, ends, accent));
    let before = |c: &mut Cursor, table, dots: &[&str], follows: fn(Cursor) -> bool| {
        c.attempt(|c| find(c, table, accent).filter(|_| c.one_of(dots).is_some() && follows(*c)))
    };
    let is_number = |c: Cursor| c.next_is(is_digit) || numbers::roman(c.next_word()).is_some_and(|n| n > 1);
    let goes_on = |c: Cursor| c.next_is(|c| c.is_ascii_lowercase() || is_digit(c) || c == '$');
    // "He said no. 5 people left.", but "vol. 2, no. 5".
    let in_reference = c.behind().strip_suffix(", ").is_some_and(|behind| behind.ends_with(is_digit));
    let is_word = (c.rest().starts_with("no. ") && !in_reference)
        || (c.rest().starts_with("Max") && !c.previous_word().is_empty());
    if is_word {
        return None;
    }
    let is_company =
        c.one_is_next(&["Co.", "CO."]) && (c.previous_word().starts_with(is_capital) || c.behind().ends_with("& "));
    let long = find(c, TITLES, accent)
        .inspect(|_| _ = c.eat("."))
        .or_else(|| dotted(c, &[("etc", "et cetera")], EndsBefore::AnyCapital))
        .or_else(|| dotted(c, IN_NAMES, EndsBefore::FunctionWord))
        .or_else(|| dotted(c, if is_company { &[("Co", "Company")] } else { OTHERS }, EndsBefore::OrdinaryWord))
        .or_else(|| find(c, UNDOTTED, accent))
        .or_else(|| before(c, DOTTED_TITLES, &[". ", ".\n"], |c| c.next_is(is_capital) && !opens_sentence(c)))
        .or_else(|| before(c, DATE_LABELS, &[". ", "."], |mut c| c.digits_of(3..=4).is_some()))
        .or_else(|| before(c, LABELS, &[". ", "."], is_number))
        .or_else(|| before(c, CLIPPED, &[". "], goes_on))
        .or_else(|| (!c.previous_is(is_digit) && c.one_of(&["N°", "n°", "N.°", "n.°"]).is_some()).then_some("number"));
    long.map(str::to_owned)
}

/// Reads an abbreviation as it is listed, with a capital, or all in capitals.
pub(crate) fn find(c: &mut Cursor, table: Table, accent: Accent) -> Option<&'static str> {
    let start = *c;
    table.iter().find_map(|&(short, long)| {
        let written = c.rest().get(..short.len()).filter(|written| written.eq_ignore_ascii_case(short))?;
        let is_capitalised = written[1..] == short[1..] && written.starts_with(is_capital);
        let is_variant = |end| is_capitalised || (capitals::are_all(written) && is_shouted(start, end, accent));
        c.attempt(|c| c.one_word_of(&[written]).filter(|_| written == short || (short.len() > 1 && is_variant(*c))))?;
        Some(long)
    })
}

/// Whether capitals that spell an abbreviation are one, as in "MR. Lee" and "MR LEE", but not in "MR scan".
fn is_shouted(start: Cursor, end: Cursor, accent: Accent) -> bool {
    let before_name =
        end.rest().starts_with(". ") && end.after(". ").next_is(is_capital) && !opens_sentence(end.after(". "));
    match end.since(start) {
        "MS" => before_name,
        "MR" | "MRS" | "DR" if before_name => true,
        "ETC" | "VS" if end.next_is(|c| c == '.') => true,
        _ => capitals::is_shouted(start, end, accent),
    }
}

/// Skips the dot of an abbreviation, unless it also ends the sentence.
pub(crate) fn skip_dot(c: &mut Cursor, ends: EndsBefore, accent: Accent) {
    c.attempt(|c| {
        c.expect(".").filter(|_| !c.rest().starts_with(".."))?;
        let mut next = *c;
        next.take_while(|c| "\"')".contains(c));
        next.attempt(citations::mark);
        let gap = next.take_while(|c| " \n\"'(".contains(c));
        let word = { next }.take_while(is_letter);
        let is_capitalised = word.starts_with(is_capital) && !capitals::are_all(word) && !gap.contains('(');
        let is_plain = || {
            let in_name = next.after(word).next_word().starts_with(is_capital) && class(word) != Class::Past;
            !in_name && is_ordinary(word, accent) && lexicon::find(word, accent).is_none()
        };
        let is_last = next.rest().is_empty()
            || gap.contains("\n\n")
            || opens_sentence(next)
            || (is_capitalised && (ends == EndsBefore::AnyCapital || (ends == EndsBefore::OrdinaryWord && is_plain())));
        (!is_last).then_some(())
    });
}

/// The dot of a short or unknown word that a small letter follows, as in "the abbrev. form".
pub(crate) fn unlisted_dot(c: &mut Cursor, accent: Accent) -> Option<()> {
    let word = Some(c.previous_word()).filter(|_| c.previous_is(is_letter))?;
    let next = c.expect(". ").map(|_| c.next_word()).filter(|next| !next.is_empty() && !next.contains(is_capital))?;
    let opens = matches!(class(next), Class::PluralSubject | Class::SingularSubject | Class::It | Class::Article);
    let is_clipped = (word.len() < 4 && !is_function_word(word)) || !is_ordinary(word, accent);
    (is_clipped && !opens).then_some(())
}

/// Whether the next word has a capital that no name would give it.
pub(crate) fn opens_sentence(mut c: Cursor) -> bool {
    use Class::*;
    let word = c.take_while(|c| is_letter(c) || c == '\'');
    let lower = word.to_ascii_lowercase();
    let is_closed = match class(&lower) {
        Noun | Plural | Adjective | Gerund | Past | Name | Number | Causative => false,
        Possessive | Modal => !lower.ends_with("'s") && lower != "may",
        // Not "Kelly" or "Italy".
        Adverb => !lower.ends_with("ly") || (lower.len() > 6 && c.next_is(|c| c == ',')),
        _ => true,
    };
    let is_initial = word.len() == 1 && c.next_is(|c| c == '.');
    word.starts_with(is_capital)
        && !(word.len() > 1 && capitals::are_all(word))
        && !is_initial
        && (is_closed || is_function_word(word))
}

/// "U.S.", "a.k.a." and the "J." of "J. Smith".
pub(crate) fn initials(c: &mut Cursor, accent: Accent) -> Option<String> {
    if c.previous_is(|c| is_alphanumeric(c) || c == '\'') {
        return None;
    }
    let previous = c.previous_word();
    let earlier = Cursor::at_end(c.behind().trim_end_matches(' ').trim_end_matches(is_letter)).previous_word();
    // "from A to B".
    let in_pair = ["and", "or", "to"].contains(&previous) && earlier.len() == 1 && earlier != "I";
    let is_label =
        in_pair || c.previous_is(|c| "-&/".contains(c)) || LETTERED.contains(&&*previous.to_ascii_lowercase());
    let letter = |c: &mut Cursor| Some(c.take_while(is_letter)).filter(|run| run.len() == 1).map(str::to_owned);
    let mut letters = letter(c)?;
    while let Some(next) = c.attempt(|c| c.expect(".").and_then(|_| letter(c))) {
        letters += &next;
    }
    let after_initial =
        c.behind().strip_suffix(". I").is_some_and(|behind| Cursor::at_end(behind).previous_word().len() == 1);
    let before_initial = c.rest().as_bytes().get(3) == Some(&b'.');
    let is_pronoun = letters == "I" && !previous.starts_with(is_capital) && !after_initial && !before_initial;
    let is_initial = letters.starts_with(is_capital) && !is_pronoun && !is_label && c.one_is_next(&[". ", ".\n"]);
    if letters.len() == 1 && !is_initial {
        return None;
    }
    skip_dot(c, EndsBefore::FunctionWord, accent);
    Some(letters.to_ascii_uppercase())
}
