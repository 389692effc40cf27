//! Groups words into sentences that are short enough to synthesise in one pass.

use crate::normalize;
use crate::word::Word;
use crate::{Accent, espeak, misaki, pronounce};

/// The most IPA characters in a sentence, counting stress marks, spaces and punctuation.
const LONGEST_SENTENCE: usize = 400;
/// The most letters pronounced as one word. The longest letter name, W's, has 10 IPA characters, so a word always
/// fits in a sentence.
const LONGEST_WORD: usize = 36;

/// A sentence, or a piece of a long one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sentence {
    text: String,
    ipa: String,
    misaki: String,
}

impl Sentence {
    /// The normalised words.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The phonemes, as espeak-ng would hand them to Piper: at most 400 characters, each a symbol of Piper's.
    pub fn espeak_ipa(&self) -> String {
        self.ipa.clone()
    }

    /// The phonemes, as misaki would hand them to Kokoro: IPA, with a capital for each diphthong and for the flap.
    pub fn misaki(&self) -> &str {
        &self.misaki
    }
}

pub(crate) fn build(words: Vec<Word>, accent: Accent) -> Vec<Sentence> {
    let words: Vec<Word> = words.into_iter().flat_map(split_long_word).collect();
    let mut sentences = Vec::new();
    for words in words.split_inclusive(|word| word.ends_sentence) {
        let mut phonemes: Vec<String> = (0..words.len()).map(|i| pronounce::in_context(words, i, accent)).collect();
        for (phonemes, word) in phonemes.iter_mut().zip(words) {
            word.given.iter().for_each(|given| phonemes.clone_from(given));
        }
        let mut ipa = espeak::transcribe(words, &phonemes, accent);
        ipa.iter_mut().zip(words).for_each(|(ipa, word)| ipa.extend(word.mark));
        let mut start = 0;
        while start < words.len() {
            let end = start + fitting(&words[start..], &ipa[start..]);
            let misaki: Vec<_> = (start..end).map(|i| misaki::transcribe(words, &phonemes, i, accent)).collect();
            sentences.push(Sentence {
                text: normalize::join(&words[start..end]),
                ipa: ipa[start..end].join(" "),
                misaki: misaki.join(" "),
            });
            start = end;
        }
    }
    sentences
}

/// How many words to take: all if they fit, else up to the last clause end that fits, else as many as fit.
fn fitting(words: &[Word], ipa: &[String]) -> usize {
    let mut length = 0;
    let overflows = |word: &String| {
        length += word.chars().count() + 1;
        length > LONGEST_SENTENCE + 1
    };
    let Some(count) = ipa.iter().position(overflows) else { return words.len() };
    words[..count].iter().rposition(|word| word.mark.is_some()).map_or(count.max(1), |last| last + 1)
}

fn split_long_word(word: Word) -> Vec<Word> {
    if word.text.len() <= LONGEST_WORD {
        return vec![word];
    }
    let letters: Vec<char> = word.text.chars().filter(char::is_ascii_alphabetic).collect();
    let piece = |letters: &[char]| Word::new(String::from_iter(letters), word.written.clone());
    let mut pieces: Vec<Word> = letters.chunks(LONGEST_WORD).map(piece).collect();
    if let Some(last) = pieces.last_mut() {
        (last.mark, last.ends_sentence) = (word.mark, word.ends_sentence);
    }
    pieces
}
