//! Tells lines that stand alone from those that were only wrapped.

use crate::outline::Kind;

/// In characters: the longest line that is short, and the longest that wrapping would leave.
const SHORT: usize = 50;
const WRAPPED: usize = 120;
/// A line of a list that has neither marks nor capitals has no more words.
const ITEM_WORDS: usize = 3;

/// No line that stands alone ends in one of these.
#[rustfmt::skip]
const LEADING_WORDS: &[&str] = &[
    "a", "an", "the", "and", "or", "but", "of", "to", "in", "on", "at", "by", "for", "from", "with", "as", "that", "than",
    "is", "was", "are", "were", "my", "his", "their", "said", "if", "when",
];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve", "thirteen",
    "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty", "thirty", "forty", "fifty", "the",
];

/// The parts of a block, each with its own kind. A newline is left only where a word may be broken.
pub(crate) fn split(kind: Kind, text: &str) -> Vec<(Kind, String)> {
    if let Kind::Heading(_) = kind {
        return vec![(kind, join_heading(text))];
    }
    let lines: Vec<_> = text.split('\n').collect();
    let layout = Layout::of(&lines);
    let mut parts = vec![(kind, lines[0].to_owned())];
    let names_chapter = kind == Kind::Paragraph && is_chapter_title(lines[0]);
    for (index, pair) in lines.windows(2).enumerate() {
        let (last, part) = (parts.len() - 1, pair[1].to_owned());
        let is_title = index == 0 && names_chapter && !starts_in_lower_case(pair[1]);
        match layout.ending(pair[0], pair[1]).or(is_title.then_some(Kind::Line)) {
            Some(ending) => {
                parts[last].0 = ending;
                parts.push((kind, part));
            }
            None if breaks_word(pair[0]) => parts[last].1.extend(["\n", &part]),
            None => parts[last].1.extend([" ", &part]),
        }
    }
    if let [.., (before, _), (last, _)] = &mut parts[..] {
        *last = *before;
    }
    if names_chapter && parts[0].1.len() == lines[0].len() {
        parts[0].0 = Kind::Heading(2);
    }
    parts
}

/// A heading's lines as one, such as "Chapter 1: The Storm".
pub(crate) fn join_heading(text: &str) -> String {
    let numbers =
        text.split_once('\n').filter(|(first, _)| first.ends_with(char::is_alphanumeric) && is_chapter_title(first));
    text.replacen('\n', if numbers.is_some() { ": " } else { " " }, 1).replace('\n', " ")
}

/// The length of the "2." or "IV." that an item or a heading starts with, and how to say it. Its dot would end a
/// sentence.
pub(crate) fn label(kind: Kind, text: &str) -> Option<(usize, String)> {
    let first = text.split(' ').next()?;
    let name = first.strip_suffix(['.', ')', ':']).filter(|_| first.len() < text.len());
    let arabic = |name: &str| name.parse().ok().filter(|_| !name.starts_with('+') && !first.ends_with(':'));
    let number = match kind {
        Kind::Paragraph => None,
        Kind::Heading(_) => name.and_then(arabic).or(roman(name.unwrap_or(text.trim_end_matches('.')))),
        _ => name.and_then(arabic),
    };
    Some((first.len(), format!("{}{}", number?, if name.is_some() { "," } else { "" })))
}

/// Up to LXXXIX.
fn roman(numeral: &str) -> Option<u32> {
    const TENS: [&str; 9] = ["", "X", "XX", "XXX", "XL", "L", "LX", "LXX", "LXXX"];
    const UNITS: [&str; 10] = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"];
    (1..90).find(|&number| numeral.strip_prefix(TENS[number as usize / 10]) == Some(UNITS[number as usize % 10]))
}

struct Layout {
    /// The width that the lines show signs of being wrapped to.
    wrap: Option<usize>,
    /// Whether a line is too long to have been wrapped.
    is_unwrapped: bool,
    is_list: bool,
}

impl Layout {
    fn of(lines: &[&str]) -> Self {
        let runs_on = |pair: &&[&str]| starts_in_lower_case(pair[1]) && !pair[0].ends_with(':');
        let is_item = |line: &&str| line.split(' ').count() <= ITEM_WORDS && is_bare(line);
        let items = &lines[usize::from(lines[0].ends_with(':'))..];
        Self {
            wrap: lines.windows(2).filter(runs_on).map(|pair| width(pair[0])).max(),
            is_unwrapped: lines.iter().any(|line| width(line) > WRAPPED),
            is_list: lines.len() > 2 && items.iter().all(is_item),
        }
    }

    /// What `line` ends, unless it goes on in `next`.
    fn ending(&self, line: &str, next: &str) -> Option<Kind> {
        let next_word = next.split(' ').next().unwrap_or_default();
        let had_room = match self.wrap {
            Some(wrap) => 4 * (width(line) + width(next_word)) < 3 * wrap,
            None => width(line) <= SHORT || self.is_unwrapped,
        };
        let ends_sentence = line.trim_end_matches(['"', '\'', '”', '’', ')']).ends_with(['.', '!', '?']);
        let is_item = next.starts_with(['•', '|']) || next.starts_with("- ");
        match next {
            _ if self.is_list || is_item => Some(Kind::Line),
            _ if starts_in_lower_case(next) => None,
            _ if ends_sentence => (self.is_unwrapped && self.wrap.is_none()).then_some(Kind::Paragraph),
            _ => (had_room && is_bare(line)).then_some(Kind::Line),
        }
    }
}

fn width(line: &str) -> usize {
    line.chars().count()
}

fn starts_in_lower_case(line: &str) -> bool {
    line.trim_start_matches(['(', '"', '“', '\'', '‘']).starts_with(char::is_lowercase)
}

fn breaks_word(line: &str) -> bool {
    line.strip_suffix(['-', '‐']).is_some_and(|word| word.ends_with(char::is_alphanumeric))
}

/// Whether nothing at the end of a line ends its sentence, or calls for more.
fn is_bare(line: &str) -> bool {
    !line.ends_with(['.', '!', '?', ',', ';', '-', '‐', '–', '—'])
        && !LEADING_WORDS.contains(&line.rsplit(' ').next().unwrap_or_default())
}

/// "Chapter One", "PART II. The Sea" and "Epilogue", but not "Chapter 3 shows why."
fn is_chapter_title(line: &str) -> bool {
    let mut words = line.split([' ', '.', ':', '-', '—']).filter(|word| !word.is_empty());
    let (first, second) = (words.next().unwrap_or_default(), words.next());
    let is = |names: &[&str], word: &str| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || "IVXLC".contains(c)) || is(NUMBERS, word);
    let is_named = match second {
        Some(second) if is(&["chapter", "part", "book"], first) => {
            let has_title = words.next().map(|word| !starts_in_lower_case(word) && !line.ends_with(','));
            is_number(second) && has_title.unwrap_or(true)
        }
        _ => is(&["prologue", "epilogue", "preface", "foreword", "afterword"], first) && second.is_none(),
    };
    is_named && first.starts_with(char::is_uppercase) && width(line) <= 80
}
