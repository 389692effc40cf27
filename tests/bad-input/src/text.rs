//! Reads any text aloud, and holds the result to the promises in docs/text.md.

use ggml_phonemes::{Accent, Phonemized, Phonemizer, normalize};

/// The part of Piper's `phoneme_id_map` that English needs.
const PIPER_SYMBOLS: &str = " !,.:;?abdefhijklmnopstuvwzæðŋɐɑɒɔəɚɛɜɡɪɹɾʃʊʌʒʔˈˌː\u{329}θᵻ";

/// One of these is heard for each such digit, wherever it stands. The lower digits have too many readings to count.
const DIGITS: [(char, &[&str]); 7] = [
    ('3', &["three", "thir", "march", "cubic"]),
    ('4', &["four", "fort", "quarter", "april"]),
    ('5', &["five", "fif", "may"]),
    ('6', &["six", "june"]),
    ('7', &["seven", "july"]),
    ('8', &["eigh", "august"]),
    ('9', &["nin", "september"]),
];

/// The examples in the manual's table, one at a time.
pub fn seeds() -> Vec<Vec<u8>> {
    let table = include_str!("../../../docs/text.md").lines().filter(|line| line.starts_with('|'));
    let examples = table.flat_map(|line| line.split('`').skip(1).step_by(2));
    let prose = ["\"Why?\" she asked.\n\n# The U.S. Army… It's 1½ m² 🎉 中", "Unfrobnicated zyxqwert's READ-ME"];
    examples.chain(prose).map(Vec::from).collect()
}

/// Whether `bytes` are text with something to say.
pub fn check(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let accent = [Accent::British, Accent::American][bytes.len() % 2];
    let words = normalize(&text, accent);
    assert!(words.chars().all(|c| c.is_ascii_alphabetic() || " '-,;:.!?".contains(c)), "{text:?}: {words:?}");
    assert!(!words.is_empty() || !text.contains(|c: char| c.is_ascii_alphanumeric()), "{text:?} is silent");
    check_nothing_is_lost(&text, &letters(&words));

    // Guessing at unknown words takes far longer than normalising them.
    if bytes.len().is_multiple_of(3) {
        let spoken = Phonemizer::new(accent).phonemize(&text);
        let said: String = spoken.sentences.iter().map(|sentence| letters(sentence.text())).collect();
        assert_eq!(said, letters(&words), "{text:?}");
        check_phonemes(&text, &spoken);
        check_warnings(&text, &spoken);
    }
    !words.is_empty()
}

fn letters(words: &str) -> String {
    words.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase()
}

fn check_nothing_is_lost(text: &str, heard: &str) {
    let text = &without_citation_marks(text);
    for (digit, readings) in DIGITS {
        let count: usize = readings.iter().map(|reading| heard.matches(reading).count()).sum();
        assert!(count >= text.matches(digit).count(), "{text:?} loses a {digit}: {heard}");
    }
    // Shorter words may be abbreviations, and "$2 millions" loses its last letter.
    for word in text.split(|c: char| !c.is_ascii_lowercase()).filter(|word| word.len() >= 5) {
        assert!(heard.contains(word.strip_suffix('s').unwrap_or(word)), "{text:?} loses {word:?}: {heard}");
    }
}

/// The text without whatever is in square brackets and could be a mark such as "[1]" or "[citation needed]".
fn without_citation_marks(text: &str) -> String {
    let is_mark = |inside: &str| {
        let has_note =
            inside.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '^') || inside.starts_with("note ");
        has_note || inside.ends_with(" needed") || inside.ends_with('?')
    };
    let after_mark =
        |part| str::split_once(part, ']').filter(|(inside, _)| is_mark(inside)).map_or(part, |(_, rest)| rest);
    let mut parts = text.split('[');
    Vec::from_iter(parts.next().into_iter().chain(parts.map(after_mark))).join("[")
}

fn check_phonemes(text: &str, spoken: &Phonemized) {
    for ipa in spoken.sentences.iter().map(|sentence| sentence.espeak_ipa()) {
        assert!(ipa.chars().all(|c| PIPER_SYMBOLS.contains(c)), "{text:?}: {ipa}");
        assert!(ipa.split(' ').all(|word| word.contains(char::is_alphabetic)), "{text:?} has a silent word: {ipa}");
        assert!(ipa.chars().count() <= 400, "{text:?}: {ipa}");
    }
}

/// Warnings quote the text in order, and between them hold every character that has no reading.
fn check_warnings(text: &str, spoken: &Phonemized) {
    let (mut rest, mut warned) = (text, String::new());
    for warning in spoken.warnings.iter().map(|warning| warning.text()) {
        assert!(!warning.is_empty() && !warning.contains(|c: char| c.is_ascii_alphanumeric()), "{text:?}: {warning:?}");
        rest = rest.split_once(warning).unwrap_or_else(|| panic!("{text:?} lacks {warning:?}")).1;
        warned += warning;
    }
    let unspeakable = |text: &str| text.chars().filter(has_no_reading).collect::<String>();
    assert_eq!(unspeakable(&warned), unspeakable(text), "{text:?}");
}

/// Control characters, the letters of some other scripts, emoji, and damage.
fn has_no_reading(c: &char) -> bool {
    (c.is_control() && !c.is_whitespace())
        || (c.is_alphabetic() && matches!(c, '\u{400}'..='\u{1cff}' | '\u{3040}'..='\u{d7ff}'))
        || matches!(*c, '\u{1f300}'..='\u{1f6ff}' | char::REPLACEMENT_CHARACTER)
}
