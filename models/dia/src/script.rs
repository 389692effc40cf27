//! Cutting a text into the pieces that Dia speaks one at a time.

use ggml_document::Gap;
use ggml_text::floor_char_boundary;
use unicode_segmentation::UnicodeSegmentation;

use crate::text::{TAGS, first_tag, join, last_tag};

/// Abbreviations that rarely end a sentence.
const TITLES: [&str; 12] = ["Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "Jr", "Sr", "vs", "e.g", "i.e"];

/// Where a piece may end, the worst place first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Boundary {
    Character,
    Space,
    Clause,
    Sentence,
    Passage,
    Turn,
}

/// What is left to say.
pub(crate) struct Script {
    text: String,
    /// Where passages start, and the gaps before them. A change of speaker needs none.
    gaps: Vec<(usize, Gap)>,
    /// The tag of whoever speaks first.
    speaker: &'static str,
}

impl Script {
    /// `speaker` has the words before the first tag.
    pub(crate) fn new(speaker: &'static str) -> Self {
        Self { text: String::new(), gaps: Vec::new(), speaker }
    }

    /// Adds a passage that is not empty, after its speaker's `tag` if it has one.
    pub(crate) fn push(&mut self, tag: Option<&str>, text: &str, gap: Gap) {
        if tag.is_none() && gap > Gap::Sentence && !self.text.is_empty() {
            // Dia sees no line ends, so a heading or an item needs a stop.
            self.text.extend(self.text.ends_with(char::is_alphanumeric).then_some('.'));
            self.text.push('\n');
            self.gaps.push((self.text.len(), gap));
        }
        self.text = join([&self.text[..]].into_iter().chain(tag).chain([text]));
        self.advance(0);
    }

    pub(crate) fn rest(&self) -> &str {
        &self.text
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.text.len()
    }

    /// The next piece, with its speaker's tag and then at most `most` bytes, or one character if that has more.
    pub(crate) fn peek(&self, most: usize) -> String {
        let words: Vec<_> = self.text[..cut(&self.text, most)].split_whitespace().collect();
        format!("{} {}", self.speaker, words.join(" "))
    }

    /// As [`Self::peek`], and moves on. It also gives the gap that the piece ends at.
    pub(crate) fn take(&mut self, most: usize) -> (String, Gap) {
        let piece = self.peek(most);
        self.speaker = last_tag(&piece).unwrap_or(self.speaker);
        (piece, self.advance(cut(&self.text, most)))
    }

    /// Goes past `bytes`, and then past spaces and tags.
    fn advance(&mut self, bytes: usize) -> Gap {
        let mut rest = self.text[bytes..].trim_start();
        while let Some(tag) = TAGS.into_iter().find(|tag| rest.starts_with(tag)) {
            (self.speaker, rest) = (tag, rest[tag.len()..].trim_start());
        }
        let spoken = self.text.len() - rest.len();
        self.text.drain(..spoken);
        let gap = self.gaps.iter().find(|(at, _)| *at == spoken).map_or(Gap::Sentence, |&(_, gap)| gap);
        self.gaps.retain(|(at, _)| *at > spoken);
        self.gaps.iter_mut().for_each(|(at, _)| *at -= spoken);
        gap
    }
}

/// Where the first piece of `text` ends: at the last of the best boundaries that leave neither side very short.
fn cut(text: &str, most: usize) -> usize {
    if text.len() <= most {
        return text.len();
    }
    let (least, most) = (most / 3, most.min(text.len() - most / 4));
    // The window keeps the time linear, whatever one character's length.
    let window = &text[..floor_char_boundary(text, most + 16)];
    let places = window.grapheme_indices(true).map(|(at, _)| at).filter(|at| (1..=most).contains(at));
    let ranked = places.filter_map(|at| {
        let kind = boundary(&text[..at], &text[at..])?;
        Some((kind > Boundary::Character, at >= least, kind, at))
    });
    ranked.max().map_or_else(|| floor_char_boundary(text, most.max(4)), |(.., at)| at)
}

/// `None` inside a tag, and between a tag and its words.
fn boundary(before: &str, after: &str) -> Option<Boundary> {
    let splits = |tag: &&str| (1..tag.len()).any(|at| before.ends_with(&tag[..at]) && after.starts_with(&tag[at..]));
    if TAGS.iter().any(|tag| splits(tag) || before.trim_end().ends_with(tag)) {
        return None;
    }
    if first_tag(after.get(..TAGS[0].len()).unwrap_or_default()).is_some() {
        return Some(Boundary::Turn);
    }
    let said = before.trim_end_matches(['"', '\'', ')', ']', '»', '」', '』']);
    let word = said.rsplit(char::is_whitespace).next().unwrap_or_default().trim_end_matches('.');
    let is_title = TITLES.contains(&word) || (word.len() == 1 && word != "I" && word.starts_with(char::is_uppercase));
    let (has_space, closes) = (after.starts_with(char::is_whitespace), after.starts_with(['」', '』', '"', ')']));
    Some(match said.chars().next_back() {
        _ if after.starts_with('\n') => Boundary::Passage,
        Some('.') if is_title && has_space => Boundary::Space,
        Some('.' | '!' | '?' | '।' | '؟') if has_space => Boundary::Sentence,
        Some('。' | '！' | '？') if !closes => Boundary::Sentence,
        Some(',' | ';' | ':' | '–' | '،') if has_space => Boundary::Clause,
        Some('，' | '、' | '；' | '—') if !closes => Boundary::Clause,
        _ if has_space => Boundary::Space,
        _ => Boundary::Character,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(text: &str, most: usize) -> Vec<String> {
        let mut script = Script::new(TAGS[0]);
        script.push(None, &crate::text::tidy(text), Gap::Sentence);
        std::iter::from_fn(|| (script.bytes_left() > 0).then(|| script.take(most).0)).collect()
    }

    #[test]
    fn turns_come_before_sentences_clauses_and_spaces() {
        let first = |text| pieces(text, 40).swap_remove(0);
        assert_eq!(
            first("One two three four. [S2] Five six. Seven, eight nine ten eleven."),
            "[S1] One two three four."
        );
        assert_eq!(
            first("One two three \"four.\" Five six, seven eight nine ten eleven."),
            "[S1] One two three \"four.\""
        );
        assert_eq!(first("One two three four, said Dr. Five to J. Six and seven more."), "[S1] One two three four,");
        assert_eq!(
            first("One two three four five six seven eight nine ten eleven"),
            "[S1] One two three four five six seven eight"
        );
        assert_eq!(first("Chapter the First\n\nIt was late, and dark, and cold outside."), "[S1] Chapter the First");
    }

    #[test]
    fn the_speaker_is_carried_and_no_piece_is_tiny() {
        let text = "[s2] Hi. [S1] It was late. It was dark and cold. Nobody came to the door at all. [S2][S2] Oh dear, that is sad.";
        let expected = [
            "[S2] Hi. [S1] It was late.",
            "[S1] It was dark and cold.",
            "[S1] Nobody came to the door at all.",
            "[S2] Oh dear, that is sad.",
        ];
        assert_eq!(pieces(text, 40), expected);
    }

    #[test]
    fn nothing_is_lost_and_no_character_or_tag_is_cut() {
        let letters = |text: &str| text.replace("[S1]", "").replace("[S2]", "").replace(' ', "");
        for unit in ["é", "e\u{301}", "👩‍👩‍👧", "🇫🇷", "好。", "ab[S2]c", " [S1] a"] {
            for most in 20..45 {
                let (text, unit) = (unit.repeat(40), letters(unit));
                let pieces = pieces(&text, most);
                assert_eq!(letters(&pieces.concat()), letters(&text));
                for piece in pieces.iter().map(|piece| &piece[5..]) {
                    let is_whole = unit.is_ascii() || letters(piece).replace(&unit, "").is_empty();
                    assert!(is_whole && piece.len() <= most && !letters(piece).is_empty(), "{piece:?} of {most}");
                    assert!(!letters(piece).contains(['[', ']']) && !piece.ends_with(']'), "{piece:?} of {most}");
                }
            }
        }
    }

    #[test]
    fn one_endless_character_is_cut_between_its_marks() {
        let text = format!("a{}", "\u{301}".repeat(500));
        assert_eq!(pieces(&text, 50).concat().replace("[S1] ", ""), text);
    }
}
