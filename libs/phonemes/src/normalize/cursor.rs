//! A position in cleaned text. Readers work on a copy, which is kept only if they succeed.

use crate::Accent;

/// Returns words separated by spaces, with a lone comma for a pause.
pub(crate) type Reader = fn(&mut Cursor, Accent) -> Option<String>;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    pub(crate) fn at_end(text: &'a str) -> Self {
        Self { text, position: text.len() }
    }

    pub(crate) fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    pub(crate) fn behind(&self) -> &'a str {
        &self.text[..self.position]
    }

    /// The text between `start` and here.
    pub(crate) fn since(&self, start: Self) -> &'a str {
        &self.text[start.position..self.position]
    }

    pub(crate) fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub(crate) fn next_is(&self, test: impl Fn(char) -> bool) -> bool {
        self.rest().starts_with(test)
    }

    pub(crate) fn previous_is(&self, test: impl Fn(char) -> bool) -> bool {
        self.behind().ends_with(test)
    }

    /// The word before the cursor and one optional space, or nothing.
    pub(crate) fn previous_word(&self) -> &'a str {
        let behind = self.behind().strip_suffix(' ').unwrap_or(self.behind());
        &behind[behind.trim_end_matches(is_letter).len()..]
    }

    /// The word after the cursor and one optional space, or nothing.
    pub(crate) fn next_word(mut self) -> &'a str {
        self.eat(" ");
        self.take_while(is_letter)
    }

    /// The position after `prefix`, if that comes next.
    pub(crate) fn after(mut self, prefix: &str) -> Self {
        self.eat(prefix);
        self
    }

    pub(crate) fn one_is_next(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.rest().starts_with(prefix))
    }

    /// Whether a word nearby in the sentence starts with one of `cues`, which are in lower case with spaces between.
    pub(crate) fn is_near(&self, cues: &str) -> bool {
        const REACH: usize = 80;
        let start = self.behind().char_indices().rev().take(REACH).last().map_or(self.position, |(i, _)| i);
        let before = self.text[start..self.position].rsplit(". ").next().unwrap_or("");
        let after: String = self.rest().chars().take(REACH).collect();
        let around = format!("{before} {}", after.split(". ").next().unwrap_or("")).to_ascii_lowercase();
        around.split(|c| !is_letter(c)).any(|word| cues.split(' ').any(|cue| word.starts_with(cue)))
    }

    /// Runs `reader`, and moves only if it succeeds.
    pub(crate) fn attempt<T>(&mut self, reader: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut copy = *self;
        let read = reader(&mut copy)?;
        *self = copy;
        Some(read)
    }

    pub(crate) fn advance(&mut self, bytes: usize) -> &'a str {
        let taken = &self.rest()[..bytes];
        self.position += bytes;
        taken
    }

    pub(crate) fn eat(&mut self, prefix: &str) -> bool {
        self.expect(prefix).is_some()
    }

    pub(crate) fn expect(&mut self, prefix: &str) -> Option<&'a str> {
        self.rest().starts_with(prefix).then(|| self.advance(prefix.len()))
    }

    pub(crate) fn one_of(&mut self, prefixes: &[&str]) -> Option<&'a str> {
        prefixes.iter().find_map(|prefix| self.expect(prefix))
    }

    /// Like [`Self::one_of`], but no letter may follow.
    pub(crate) fn one_word_of(&mut self, words: &[&str]) -> Option<&'a str> {
        words.iter().find_map(|word| self.attempt(|c| c.expect(word).filter(|_| !c.next_is(is_letter))))
    }

    pub(crate) fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest().find(|c| !test(c)).unwrap_or(self.rest().len()))
    }

    /// A whole run of digits.
    pub(crate) fn digits(&mut self) -> Option<&'a str> {
        Some(self.take_while(is_digit)).filter(|digits| !digits.is_empty())
    }

    /// A whole run of digits whose length is in `length`.
    pub(crate) fn digits_of(&mut self, length: std::ops::RangeInclusive<usize>) -> Option<&'a str> {
        self.attempt(|c| c.digits().filter(|digits| length.contains(&digits.len())))
    }

    /// The value of a whole run of digits whose length is in `length`.
    pub(crate) fn integer(&mut self, length: std::ops::RangeInclusive<usize>) -> Option<u64> {
        self.digits_of(length)?.parse().ok()
    }
}

pub(crate) fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

pub(crate) fn is_letter(c: char) -> bool {
    c.is_ascii_alphabetic()
}

pub(crate) fn is_alphanumeric(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

pub(crate) fn is_capital(c: char) -> bool {
    c.is_ascii_uppercase()
}
