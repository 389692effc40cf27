//! misaki's lexicons, as sorted lines that the build script wrote. They are searched in place.

use std::cmp::Ordering;

use crate::Accent;

static BRITISH: &str = include_str!(concat!(env!("OUT_DIR"), "/british.words"));
static AMERICAN: &str = include_str!(concat!(env!("OUT_DIR"), "/american.words"));

/// The phonemes of exactly this spelling. A key like `record/VERB` gives another reading.
pub(crate) fn find(word: &str, accent: Accent) -> Option<&'static str> {
    let mut lines = match accent {
        Accent::British => BRITISH,
        Accent::American => AMERICAN,
    };
    while !lines.is_empty() {
        let first_half = &lines.as_bytes()[..lines.len() / 2];
        let start = first_half.iter().rposition(|&b| b == b'\n').map_or(0, |newline| newline + 1);
        let (line, later) = lines[start..].split_once('\n')?;
        let (key, phonemes) = line.split_once('\t')?;
        match word.cmp(key) {
            Ordering::Less => lines = &lines[..start],
            Ordering::Equal => return Some(phonemes),
            Ordering::Greater => lines = later,
        }
    }
    None
}

/// The phonemes of a word as written, else in lower case, else as a name.
pub(crate) fn find_any_case(word: &str, accent: Accent) -> Option<&'static str> {
    find(word, accent).or_else(|| {
        let mut other = word.to_ascii_lowercase();
        find(&other, accent).or_else(|| {
            other.get_mut(..1)?.make_ascii_uppercase();
            find(&other, accent)
        })
    })
}
