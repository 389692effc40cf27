//! misaki's lexicons and our supplement, as sorted lines that the build script wrote. They are searched in place.

use crate::Accent;

static BRITISH: &str = include_str!(concat!(env!("OUT_DIR"), "/british.words"));
static AMERICAN: &str = include_str!(concat!(env!("OUT_DIR"), "/american.words"));

/// The entries in order, from the first whose key is not before `start`.
fn entries_from(start: &str, accent: Accent) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    let table = match accent {
        Accent::British => BRITISH,
        Accent::American => AMERICAN,
    };
    let bytes = table.as_bytes();
    let (mut low, mut high) = (0, bytes.len());
    while low < high {
        let middle = (low + high) / 2;
        let line = bytes[..middle].iter().rposition(|&b| b == b'\n').map_or(0, |newline| newline + 1);
        // The tab after a key sorts before any letter.
        if &bytes[line..] < start.as_bytes() {
            low = bytes[middle..].iter().position(|&b| b == b'\n').map_or(high, |newline| middle + newline + 1);
        } else {
            high = line;
        }
    }
    table[low..].lines().filter_map(|line| line.split_once('\t'))
}

/// The phonemes of exactly this spelling. A key like `record/VERB` gives one reading of a heteronym.
pub(crate) fn find(word: &str, accent: Accent) -> Option<&'static str> {
    entries_from(word, accent).next().filter(|(key, _)| *key == word).map(|(_, phonemes)| phonemes)
}

/// The label and phonemes of each reading of a heteronym. Other words have none.
pub(crate) fn readings(word: &str, accent: Accent) -> Vec<(&'static str, &'static str)> {
    let prefix = format!("{word}/");
    let labelled =
        entries_from(&prefix, accent).map_while(|(key, phonemes)| Some((key.strip_prefix(&prefix)?, phonemes)));
    // `None` labels the stressed form of a small word.
    labelled.filter(|(label, _)| *label != "None").collect()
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
