//! English text to phonemes.

#![forbid(unsafe_code)]

use std::fmt;

/// The variety of English to speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accent {
    /// What espeak-ng calls `en` or `en-gb`.
    British,
    /// What espeak-ng calls `en-us`.
    American,
}

/// Turns English text into phonemes.
#[derive(Debug)]
pub struct Phonemizer {
    accent: Accent,
}

impl Phonemizer {
    /// Makes a phonemizer for one accent.
    pub fn new(accent: Accent) -> Self {
        Self { accent }
    }

    /// Normalises `text`, splits it into sentences and pronounces them.
    pub fn phonemize(&self, text: &str) -> Phonemized {
        Phonemized { sentences: Vec::new(), warnings: vec![Warning { text: normalize(text, self.accent) }] }
    }
}

/// What [`Phonemizer::phonemize`] made of a text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Phonemized {
    /// The sentences, in order.
    pub sentences: Vec<Sentence>,
    /// The parts of the text that are not spoken, in order.
    pub warnings: Vec<Warning>,
}

/// A sentence, or a piece of a long one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sentence {
    text: String,
    ipa: String,
}

impl Sentence {
    /// The normalised words.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The phonemes, as espeak-ng would hand them to Piper.
    pub fn espeak_ipa(&self) -> String {
        self.ipa.clone()
    }
}

/// A run of characters that could not be spoken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    text: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot speak {:?}", self.text)
    }
}

/// Rewrites `text` as the words a person would read aloud.
pub fn normalize(text: &str, _accent: Accent) -> String {
    text.to_owned()
}
