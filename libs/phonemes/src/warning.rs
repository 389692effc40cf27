//! What cannot be spoken.

use std::fmt;
use std::ops::Range;

/// A run of characters that could not be spoken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    text: String,
}

impl Warning {
    pub(crate) fn new(text: &str, written: Range<usize>) -> Self {
        Self { text: text[written].to_owned() }
    }

    /// The characters, as they were in the text.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 60;
        match self.text.char_indices().nth(SHOWN) {
            None => write!(f, "cannot speak {:?}", self.text),
            Some((cut, _)) => {
                let (shown, hidden) = self.text.split_at(cut);
                write!(f, "cannot speak {shown:?} and {} more characters", hidden.chars().count())
            }
        }
    }
}
