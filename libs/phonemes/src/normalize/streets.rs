//! Postal addresses: house numbers, kinds of street, American states and their ZIP codes.

use super::abbreviations::{self, EndsBefore, Table};
use super::cursor::{Cursor, is_alphanumeric, is_capital, is_digit, is_letter};
use super::{capitals, numbers, quantities};
use crate::Accent;
use crate::pronounce::is_function_word;

#[rustfmt::skip]
const STREETS: Table = &[
    ("st", "Street"), ("dr", "Drive"), ("ave", "Avenue"), ("rd", "Road"), ("blvd", "Boulevard"), ("ln", "Lane"),
    ("ct", "Court"), ("Pl", "Place"), ("Sq", "Square"), ("Cir", "Circle"), ("hwy", "Highway"),
    ("pkwy", "Parkway"), ("fwy", "Freeway"), ("expy", "Expressway"),
];
#[rustfmt::skip]
const DIRECTIONS: Table = &[
    ("N", "North"), ("S", "South"), ("E", "East"), ("W", "West"), ("NE", "Northeast"), ("NW", "Northwest"),
    ("SE", "Southeast"), ("SW", "Southwest"),
];
/// Each state's postal code, its name, and the abbreviation that newspapers use, where that is no word.
const STATES: &str = "\
    AL Alabama Ala,AK Alaska,AZ Arizona Ariz,AR Arkansas,CA California Calif,CO Colorado Colo,CT Connecticut Conn,\
    DE Delaware,DC DC,FL Florida Fla,GA Georgia Ga,HI Hawaii,ID Idaho,IL Illinois Ill,IN Indiana Ind,IA Iowa,\
    KS Kansas Kan,KY Kentucky Ky,LA Louisiana La,ME Maine,MD Maryland Md,MA Massachusetts Mass,MI Michigan Mich,\
    MN Minnesota Minn,MS Mississippi,MO Missouri,MT Montana Mont,NE Nebraska Neb,NV Nevada Nev,NH New-Hampshire,\
    NJ New-Jersey,NM New-Mexico,NY New-York,NC North-Carolina,ND North-Dakota,OH Ohio,OK Oklahoma Okla,OR Oregon Ore,\
    PA Pennsylvania,RI Rhode-Island,SC South-Carolina,SD South-Dakota,TN Tennessee Tenn,TX Texas,UT Utah,VT Vermont Vt,\
    VA Virginia Va,WA Washington Wash,WV West-Virginia,WI Wisconsin Wis,WY Wyoming Wyo";
/// Codes that are also words, degrees or the like, and so need a ZIP code after them.
const AMBIGUOUS: [&str; 17] =
    ["AL", "AR", "CO", "CT", "DE", "HI", "ID", "IN", "LA", "MA", "MD", "ME", "MS", "OH", "OK", "OR", "PA"];

/// The "708 N" of "708 N 1st St".
pub(crate) fn house_number(c: &mut Cursor, accent: Accent) -> Option<String> {
    let digits = c.digits_of(1..=5).filter(|digits| !digits.starts_with('0'))?;
    let letter = c.one_word_of(&["A", "B", "C", "D"]).unwrap_or("");
    let direction =
        c.attempt(|c| direction(c, accent).filter(|_| c.after(".").next_is(|c| c == ' ')).inspect(|_| _ = c.eat(".")));
    let mut ahead = *c;
    let mut word = || ahead.expect(" ").map(|_| ahead.take_while(is_alphanumeric));
    let is_name = |word: &str| (word.starts_with(is_capital) && !is_function_word(word)) || is_ordinal(word);
    let is_kind = |word: &str| STREETS.iter().any(|(short, long)| short.eq_ignore_ascii_case(word) || *long == word);
    word().filter(|first| is_name(first) && !is_kind(first))?;
    let kind = std::iter::from_fn(&mut word).take(3).find(|word| is_kind(word) || !is_name(word));
    kind.filter(|kind| is_kind(kind) && !quantities::is_counted(ahead.next_word()))?;
    Some(format!("{} {letter} {}", numbers::label(digits, accent), direction.unwrap_or("")))
}

fn direction(c: &mut Cursor, accent: Accent) -> Option<&'static str> {
    c.expect(" ").and_then(|_| abbreviations::find(c, DIRECTIONS, accent))
}

/// The "St" of "Elm St", which is not that of "St John".
pub(crate) fn street(c: &mut Cursor, accent: Accent) -> Option<String> {
    if c.previous_is(is_alphanumeric) || !c.next_is(is_letter) {
        return None;
    }
    let start = *c;
    let long = abbreviations::find(c, STREETS, accent)?;
    let behind = start.behind().strip_suffix(' ').unwrap_or("");
    let previous = &behind[behind.trim_end_matches(is_alphanumeric).len()..];
    let after_name = (previous.starts_with(is_capital) && !is_function_word(previous)) || is_ordinal(previous);
    let next = c.after(".").after(" ");
    let is_title = ["Street", "Drive"].contains(&long)
        && next.next_is(is_capital)
        && !is_function_word(next.next_word())
        && !abbreviations::opens_sentence(next);
    let is_street = !is_title && (after_name || start.rest().starts_with("St"));
    is_street.then(|| {
        abbreviations::skip_dot(c, EndsBefore::OrdinaryWord, accent);
        let quarter = c.attempt(|c| direction(c, accent).filter(|_| c.previous_word().len() == 2));
        format!("{long} {}", quarter.unwrap_or(""))
    })
}

fn is_ordinal(word: &str) -> bool {
    ["st", "nd", "rd", "th"].iter().any(|suffix| word.strip_suffix(suffix).is_some_and(|n| n.ends_with(is_digit)))
}

/// The state of "Austin, TX 78701" or "Miami, Fla.".
pub(crate) fn state(c: &mut Cursor, accent: Accent) -> Option<String> {
    // Newspapers write a politician's party in between: "Murphy, D-Conn.".
    let before_comma = [", ", ", D-", ", R-"].iter().find_map(|comma| c.behind().strip_suffix(comma));
    let town = Cursor::at_end(before_comma.filter(|_| c.next_is(is_capital))?).previous_word();
    let written = c.take_while(is_letter);
    let mut states = STATES.split(',').map(|state| state.split(' ').collect::<Vec<_>>());
    let state = states.find(|forms| forms[0] == written || forms.get(2) == Some(&written))?;
    let zip = c.attempt(|c| {
        let first = c.one_of(&[" ", ", "]).and_then(|_| c.digits_of(5..=5))?;
        let second = c.attempt(|c| c.expect("-").and_then(|_| c.digits_of(4..=4))).unwrap_or("");
        Some([first, second].map(numbers::digit_by_digit).join(" , "))
    });
    let after_town = town.starts_with(is_capital) && !capitals::are_all(town) && !is_function_word(town);
    let is_certain = if written == state[0] { !AMBIGUOUS.contains(&written) } else { c.next_is(|c| c == '.') };
    if zip.is_none() && !(after_town && is_certain && !c.next_is(|c| is_digit(c) || c == '-')) {
        return None;
    }
    if written != state[0] {
        abbreviations::skip_dot(c, EndsBefore::OrdinaryWord, accent);
    }
    Some(format!("{} {}", state[1].replace('-', " "), zip.unwrap_or_default().trim_end_matches(" , ")))
}
