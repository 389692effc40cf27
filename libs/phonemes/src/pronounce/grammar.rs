//! What a word's neighbours say about it: whether it is stressed, and which of its readings is meant.

#[rustfmt::skip]
const UNSTRESSED: &[&str] = &[
    "a", "an", "the", "and", "or", "if", "as", "than", "that", "this", "these", "those", "when", "what",
    "at", "by", "for", "from", "in", "of", "to", "with", "through", "there",
    "i", "you", "he", "she", "it", "we", "they", "my", "your", "his", "her", "its", "their",
    "am", "is", "are", "was", "were", "be", "has", "have", "had", "will", "would", "can", "could",
];
#[rustfmt::skip]
const HALF_STRESSED: &[&str] = &[
    "but", "so", "not", "while", "where", "which", "who", "whose", "how", "why", "some", "any",
    "on", "into", "onto", "up", "upon", "over", "under", "about", "before", "between",
    "me", "him", "us", "them", "our", "been", "being", "having", "shall", "should", "might",
];
/// Function words that keep their stress.
const STRESSED: &[&str] = &["then", "however", "after", "do", "did", "please", "no", "yes", "now", "here"];
const DETERMINERS: &[&str] =
    &["a", "an", "the", "my", "your", "his", "her", "its", "our", "their", "this", "no", "any", "some", "every"];
#[rustfmt::skip]
const BEFORE_VERB: &[&str] = &[
    "to", "i", "you", "we", "they", "he", "she", "who", "will", "would", "can", "could", "shall", "should", "may",
    "might", "must", "please", "let's", "do", "did", "does", "cannot", "never",
];
const BEFORE_PAST: &[&str] =
    &["have", "has", "had", "was", "were", "is", "are", "be", "been", "he", "she", "already", "well"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stress {
    None,
    Half,
    Full,
}

/// How much stress a lower-case word takes inside a clause. "We're" is like "we".
pub(crate) fn stress(word: &str) -> Stress {
    let stem = word.split_once('\'').filter(|(_, ending)| *ending != "t").map_or(word, |(stem, _)| stem);
    if UNSTRESSED.contains(&stem) {
        Stress::None
    } else if HALF_STRESSED.contains(&stem) {
        Stress::Half
    } else {
        Stress::Full
    }
}

/// Whether a word is an article, pronoun, preposition or the like, and so not a name.
pub(crate) fn is_function_word(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    stress(&word) != Stress::Full || STRESSED.contains(&word.as_str())
}

/// The lexicon's tag for the likely reading of `word`, if not the usual one. All three words are in lower case.
pub(crate) fn reading(previous: &str, word: &str, next: &str) -> Option<&'static str> {
    let has_object = DETERMINERS.contains(&next) || ["it", "me", "him", "us", "them"].contains(&next);
    match word {
        "used" if next == "to" && !["is", "are", "be", "was", "were"].contains(&previous) => Some("VBD"),
        "used" => None,
        "lives" if previous.ends_with('s') => None,
        "read" if BEFORE_PAST.contains(&previous) || previous.ends_with("'ve") => Some("VBD"),
        "close" | "minute" if DETERMINERS.contains(&previous) => None,
        _ if DETERMINERS.contains(&previous) || ["of", "in", "for"].contains(&previous) => Some("NOUN"),
        _ if BEFORE_VERB.contains(&previous) || previous.ends_with("n't") || previous.ends_with("'ll") => Some("VERB"),
        "live" | "lives" if ["in", "with", "near", "here", "there"].contains(&next) => Some("VERB"),
        _ if has_object => Some("VERB"),
        _ => None,
    }
}
