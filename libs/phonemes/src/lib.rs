//! English text to phonemes, for speech models.
//!
//! Text is normalised (numbers, dates, money, units and so on become words), split into sentences and looked up in
//! a lexicon. Unknown words are pronounced by analogy with known ones. What cannot be spoken comes back as a
//! [`Warning`].
//!
//! ```
//! use ggml_phonemes::{Accent, Phonemizer};
//!
//! let spoken = Phonemizer::new(Accent::British).phonemize("Hello! It costs $5. 🎉");
//! assert_eq!(spoken.sentences[0].espeak_ipa(), "həlˈəʊ!");
//! assert_eq!(spoken.sentences[1].text(), "It costs five dollars.");
//! assert_eq!(spoken.warnings[0].text(), "🎉");
//! ```

#![forbid(unsafe_code)]

mod accent;
mod espeak;
mod given;
mod misaki;
mod normalize;
mod pronounce;
mod sentences;
mod warning;
mod word;

use std::ops::Range;

pub use accent::Accent;
pub use given::Given;
pub use sentences::{Alignment, LONGEST_SENTENCE, Notation, Sentence};
pub use warning::Warning;

/// Turns English text into phonemes.
#[derive(Clone, Debug)]
pub struct Phonemizer {
    accent: Accent,
    wording: Accent,
}

impl Phonemizer {
    /// Makes a phonemizer for one accent. This loads nothing: the lexicon is searched where it lies in the program.
    pub fn new(accent: Accent) -> Self {
        Self { accent, wording: accent }
    }

    /// Words numbers and dates, and orders day and month, as `wording` does. The phonemes keep their accent.
    #[must_use]
    pub fn with_wording(self, wording: Accent) -> Self {
        Self { wording, ..self }
    }

    /// Normalises `text`, splits it into sentences and pronounces them, in time linear in its length.
    pub fn phonemize(&self, text: &str) -> Phonemized {
        self.phonemize_with(text, &[])
    }

    /// As [`Self::phonemize`], but some parts of the text, in order, are said as the writer has given them.
    pub fn phonemize_with(&self, text: &str, given: &[(Range<usize>, Given)]) -> Phonemized {
        let (words, warnings) = given::read(text, given, self.accent, self.wording);
        Phonemized { sentences: sentences::build(text, words, self.accent), warnings }
    }
}

/// What [`Phonemizer::phonemize`] made of a text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Phonemized {
    /// The sentences, in order. There are none if the text has nothing to say.
    pub sentences: Vec<Sentence>,
    /// The parts of the text that are not spoken, in order.
    pub warnings: Vec<Warning>,
}

/// Rewrites `text` as the words a person would read aloud, with the punctuation that marks pauses.
///
/// What cannot be spoken is left out; [`Phonemizer::phonemize`] reports it.
pub fn normalize(text: &str, accent: Accent) -> String {
    normalize::join(&normalize::read(text, accent, accent).0)
}
