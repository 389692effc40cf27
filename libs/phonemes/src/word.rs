//! What normalising gives, and pronouncing takes.

use std::ops::Range;

/// A word to say, and the pause after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Word {
    /// ASCII letters, apostrophes and hyphens. A word in capitals is spelled.
    pub text: String,
    /// One of `, ; : . ! ?`.
    pub mark: Option<char>,
    pub ends_sentence: bool,
    /// Whether it was written with "é" at its end, as "résumé" is.
    pub has_acute: bool,
    /// Its bytes in the written text. The words of one reading, such as those of "$4.50", share them.
    pub written: Range<usize>,
    /// Phonemes that the writer gave, which take the place of ours.
    pub given: Option<String>,
}

impl Word {
    pub(crate) fn new(text: impl Into<String>, written: Range<usize>) -> Self {
        Self { text: text.into(), mark: None, ends_sentence: false, has_acute: false, written, given: None }
    }

    pub(crate) fn is_spelled(&self) -> bool {
        split_plural(&self.text).0.chars().all(|c| c.is_ascii_uppercase())
    }
}

/// "PDFs" and "FBI's", as a stem and its ending.
pub(crate) fn split_plural(word: &str) -> (&str, &str) {
    let stem = word.strip_suffix("'s").or_else(|| word.strip_suffix('s').filter(|stem| stem.len() > 1));
    match stem.filter(|stem| !stem.is_empty() && stem.chars().all(|c| c.is_ascii_uppercase())) {
        Some(stem) => word.split_at(stem.len()),
        None => (word, ""),
    }
}
