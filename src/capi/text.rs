//! Strings for C.

use std::ffi::c_char;

/// A string with a zero byte after it. It stays where it is when the `Text` moves.
#[derive(Debug)]
pub(super) struct Text(String);

impl Text {
    /// For a string that C gets with no length, and that must not seem to end early.
    pub(super) fn line(text: &str) -> Self {
        Self(text.replace('\0', "\u{fffd}") + "\0")
    }

    pub(super) fn push(&mut self, text: &str) {
        self.0.insert_str(self.len(), text);
    }

    pub(super) fn set(&mut self, text: &str) {
        self.0.replace_range(..self.len(), text);
    }

    pub(super) fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len() - 1
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::line("")
    }
}
