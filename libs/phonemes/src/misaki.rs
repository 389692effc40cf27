//! Phonemes in a sentence as misaki writes them, which is what Kokoro was trained on.

use crate::Accent;
use crate::pronounce::{is_vowel, lexicon};
use crate::word::Word;

/// The phonemes of `words[i]` and its punctuation, given each word's own phonemes.
pub(crate) fn transcribe(words: &[Word], phonemes: &[String], i: usize, accent: Accent) -> String {
    let word = &words[i];
    let is_letters = word.is_spelled() && word.text != "I";
    let spelling = if is_letters { word.text.clone() } else { word.text.to_ascii_lowercase() };
    // `None` before a pause.
    let next = phonemes.get(i + 1).filter(|_| word.mark.is_none());
    let before_vowel = next.map(|next| next.trim_start_matches(['ˈ', 'ˌ']).starts_with(is_vowel));
    let spoken = match (spelling.as_str(), before_vowel) {
        ("a", None) => "ˈA",
        ("a", _) => "ɐ",
        ("am", Some(_)) => "ɐm",
        ("an", _) => "ɐn",
        ("i", _) => "ˌI",
        ("in", None) => "ˈɪn",
        ("the", Some(true)) => "ði",
        ("the", _) => "ðə",
        ("to", Some(true)) => "tʊ",
        ("to", Some(false)) => "tə",
        // The lexicon has a stressed form of some small words, for when no word follows.
        (_, None) => lexicon::find(&format!("{spelling}/None"), accent).unwrap_or(&phonemes[i]),
        _ => &phonemes[i],
    };
    let symbol = |phoneme| match phoneme {
        'ɾ' => 'T',
        'ʔ' => 't',
        other => other,
    };
    spoken.chars().map(symbol).chain(word.mark).collect()
}
