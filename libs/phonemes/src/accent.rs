//! The varieties of English.

/// The variety of English to speak. It also decides the wording, unless
/// [`Phonemizer::with_wording`](crate::Phonemizer::with_wording) does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accent {
    /// What espeak-ng calls `en` or `en-gb`.
    British,
    /// What espeak-ng calls `en-us`.
    American,
}
