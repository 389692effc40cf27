//! Finds strings in text that arrives a character at a time.

use std::collections::VecDeque;

/// Passes text on until one of its patterns is complete, and holds back what might yet become one.
#[derive(Debug)]
pub(crate) struct Matcher {
    patterns: Vec<Pattern>,
    held: VecDeque<char>,
}

/// A Knuth-Morris-Pratt automaton, which never looks at a character twice.
#[derive(Debug)]
struct Pattern {
    chars: Vec<char>,
    /// How much is still matched when a match of each length fails.
    fallback: Vec<usize>,
    matched: usize,
}

impl Pattern {
    fn new(text: &str) -> Self {
        let mut pattern = Self { chars: text.chars().collect(), fallback: vec![0, 0], matched: 0 };
        for c in text.chars().skip(1) {
            pattern.step(c);
            pattern.fallback.push(pattern.matched);
        }
        Self { matched: 0, ..pattern }
    }

    fn step(&mut self, c: char) {
        while self.matched > 0 && self.chars.get(self.matched) != Some(&c) {
            self.matched = self.fallback[self.matched];
        }
        self.matched += usize::from(self.chars[self.matched] == c);
    }
}

impl Matcher {
    /// No pattern may be empty.
    pub(crate) fn new<'p>(patterns: impl IntoIterator<Item = &'p str>) -> Self {
        Self { patterns: patterns.into_iter().map(Pattern::new).collect(), held: VecDeque::new() }
    }

    /// Appends to `out` what can no longer be part of a match. Returns whether `c` completes one, which is dropped.
    pub(crate) fn push(&mut self, c: char, out: &mut String) -> bool {
        self.held.push_back(c);
        self.patterns.iter_mut().for_each(|pattern| pattern.step(c));
        let complete = self.patterns.iter().filter(|pattern| pattern.matched == pattern.chars.len());
        let found = complete.map(|pattern| pattern.matched).max();
        let kept = found.or_else(|| self.patterns.iter().map(|pattern| pattern.matched).max()).unwrap_or(0);
        out.extend(self.held.drain(..self.held.len() - kept));
        if found.is_some() {
            self.flush(&mut String::new());
        }
        found.is_some()
    }

    /// Appends what was held back, and starts afresh.
    pub(crate) fn flush(&mut self, out: &mut String) {
        out.extend(self.held.drain(..));
        self.patterns.iter_mut().for_each(|pattern| pattern.matched = 0);
    }
}
