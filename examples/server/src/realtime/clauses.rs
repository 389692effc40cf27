//! Where to cut a reply that is still being written, so that its speech can begin.

use ggml_models::phonemes::{Accent, Phonemizer};

/// A piece that has no better end is cut at a space after this many bytes: fewer for the first, which the user waits for.
const LONGEST_FIRST: usize = 100;
const LONGEST: usize = 400;
const FENCE: &str = "```";

/// The length of the next piece of `text`, with the space after it. The first piece is a clause, and later ones are
/// sentences, which sound better. None ends within Markdown's code, emphasis or links.
pub fn next_piece(text: &str, is_first: bool) -> Option<usize> {
    let (mut end, mut line_start) = (0, 0);
    let (mut is_fenced, mut marks, mut brackets) = (false, 0, 0);
    let mut words = text.split_inclusive(char::is_whitespace).peekable();
    while let (Some(word), Some(next)) = (words.next(), words.peek()) {
        end += word.len();
        is_fenced ^= word.matches(FENCE).count() % 2 == 1;
        if !is_fenced && !word.contains(FENCE) {
            marks += word.matches("**").count() + word.matches('`').count();
            brackets += word.matches('[').count() as isize - word.matches(']').count() as isize;
        }
        let line = text[line_start..end].trim();
        line_start = if word.ends_with('\n') { end } else { line_start };
        if is_fenced || next.trim().is_empty() || text[..end].trim().is_empty() {
            continue;
        }
        let is_item_number = line.strip_suffix('.').is_some_and(|start| start.parse::<u32>().is_ok());
        let is_natural = match line.trim_end_matches(['"', '\'', '”', '’', ')', '*']).chars().next_back() {
            _ if word.ends_with('\n') => true,
            Some(',' | ';' | ':' | '—') => is_first,
            Some('.' | '!' | '?' | '…') => !is_item_number && ends_sentence(line, next),
            _ => false,
        };
        let is_plain = marks % 2 == 0 && brackets <= 0;
        if end > LONGEST || (is_plain && (is_natural || (is_first && end > LONGEST_FIRST))) {
            return Some(end);
        }
    }
    None
}

/// As the text will be read aloud, which knows of abbreviations and initials. The next word may be unfinished, so one
/// with a capital is taken for a name.
fn ends_sentence(line: &str, next: &str) -> bool {
    let last_word = line.rsplit(' ').next().unwrap_or_default();
    let next = if next.starts_with(char::is_lowercase) || next.starts_with(char::is_numeric) { next } else { "Smith" };
    Phonemizer::new(Accent::American).phonemize(&format!("{last_word} {next}")).sentences.len() > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cuts `text` as it comes, a character at a time.
    fn pieces(text: &str) -> Vec<&str> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for (end, _) in text.char_indices() {
            if let Some(length) = next_piece(&text[start..end], pieces.is_empty()) {
                pieces.push(&text[start..start + length]);
                start += length;
            }
        }
        [pieces, vec![&text[start..]]].concat()
    }

    #[test]
    fn the_first_piece_is_a_clause_and_the_others_are_sentences() {
        let cases: [&[&str]; 6] = [
            &["Sure, ", "it is 3.5 km, or so. ", "Is it far? ", "\"No!\" ", "Go on."],
            &["Dr. Smith met J. R. Tolkien at 10:30 for $1,000. ", "Mr. Li left."],
            &["\nSteps:\n\n", "1. Boil it.\n", "2. Serve."],
            &["**Yes, it is. Really** so, ", "see [this. That](x). ", "Bye"],
            &["Run:\n", "```sh\nls, then. Go\n\ncd *\n```\n", "Done."],
            &["你好，世界。"],
        ];
        for case in cases {
            assert_eq!(pieces(&case.concat()), case);
        }
    }

    #[test]
    fn a_text_with_no_stops_is_cut_at_spaces() {
        let lengths = |text: &str| pieces(text).into_iter().map(str::len).collect::<Vec<_>>();
        assert_eq!(lengths(&"word ".repeat(120)), [105, 405, 90]);
        assert_eq!(lengths(&format!("[{}", "word ".repeat(120))), [401, 200]);
    }
}
