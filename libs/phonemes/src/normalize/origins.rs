//! Where each part of a rewritten text was written, so that a word can be traced to its place.

use std::ops::Range;

/// For each byte of a rewritten text, and for its end, an offset in the text that it was made from.
#[derive(Default)]
pub(crate) struct Origins(Vec<usize>);

impl Origins {
    /// What `rewritten` gains from now on comes from the offset `source`. The last call gives the source's length.
    pub(crate) fn advance(&mut self, rewritten: &str, source: usize) {
        self.0.resize(rewritten.len(), self.0.last().copied().unwrap_or(0));
        self.0.push(source);
    }

    /// The part of `source` that a part of the rewritten text, which is not empty, comes from.
    pub(crate) fn trace(&self, part: Range<usize>, source: &str) -> Range<usize> {
        let last = self.0[part.end - 1];
        let after_last = last + source[last..].chars().next().map_or(0, char::len_utf8);
        self.0[part.start]..self.0[part.end].max(after_last)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Accent, normalize};

    #[test]
    fn each_word_is_traced_to_where_it_was_written() {
        let text = "\u{feff}“Café”  🎉 costs $4.50,\r\n№ 5 isn’t 2024's";
        let (words, _) = normalize::read(text, Accent::American, Accent::American);
        let mut written: Vec<_> = words.iter().map(|word| &text[word.written.clone()]).collect();
        written.dedup();
        assert_eq!(written, ["Café", "costs", "$4.50", "№", "5", "isn’t", "2024's"]);
    }
}
