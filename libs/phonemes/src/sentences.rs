//! Groups words into sentences that are short enough to synthesise in one pass.

use std::ops::Range;

use crate::word::Word;
use crate::{Accent, espeak, given, misaki, normalize, pronounce};

/// The most IPA characters in a sentence, counting stress marks, spaces and punctuation.
pub const LONGEST_SENTENCE: usize = 400;
/// The most letters pronounced as one word. The longest letter name, W's, has 10 IPA characters, so a word always
/// fits in a sentence.
const LONGEST_WORD: usize = 36;

/// A way to write phonemes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notation {
    /// That of [`Sentence::espeak_ipa`].
    Espeak,
    /// That of [`Sentence::misaki`].
    Misaki,
}

/// A written word, or anything else that is read as a whole, such as "$4.50".
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alignment {
    /// Its bytes in the text.
    pub written: Range<usize>,
    /// Its characters in the phonemes, without the punctuation after it.
    pub symbols: Range<usize>,
}

/// A sentence, or a piece of a long one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sentence {
    text: String,
    ipa: String,
    misaki: String,
    written: Range<usize>,
    /// Where each word of the phonemes was written.
    words: Vec<Range<usize>>,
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

    /// Its bytes in the text, with the quotation marks and all else that is not said around it.
    pub fn written(&self) -> Range<usize> {
        self.written.clone()
    }

    /// The phonemes, and which of them each written word has.
    pub fn aligned(&self, notation: Notation) -> (&str, Vec<Alignment>) {
        let phonemes = if notation == Notation::Espeak { &self.ipa } else { &self.misaki };
        let (mut aligned, mut at) = (Vec::<Alignment>::new(), 0);
        for (word, written) in phonemes.split(' ').zip(&self.words) {
            let end = at + word.trim_end_matches([',', ';', ':', '.', '!', '?']).chars().count();
            match aligned.last_mut().filter(|last| written.start < last.written.end) {
                Some(last) => (last.written.end, last.symbols.end) = (last.written.end.max(written.end), end),
                None => aligned.push(Alignment { written: written.clone(), symbols: at..end }),
            }
            at += word.chars().count() + 1;
        }
        (phonemes, aligned)
    }
}

/// `words` were read from `text`.
pub(crate) fn build(text: &str, words: Vec<Word>, accent: Accent) -> Vec<Sentence> {
    let words: Vec<Word> = words.into_iter().flat_map(split_long_word).collect();
    let mut sentences = Vec::new();
    for words in words.split_inclusive(|word| word.ends_sentence) {
        let given = |i: usize| words[i].given.as_deref();
        let own = |i| given(i).map_or_else(|| pronounce::in_context(words, i, accent), given::misaki);
        let phonemes: Vec<String> = (0..words.len()).map(own).collect();
        let marked = |i: usize, phonemes: String| phonemes + &String::from_iter(words[i].mark);
        let ipa = espeak::transcribe(words, &phonemes, accent).into_iter().enumerate();
        let ipa: Vec<_> = ipa.map(|(i, ours)| marked(i, given(i).map_or(ours, given::ipa))).collect();
        let misaki = |i| match given(i) {
            Some(_) => marked(i, phonemes[i].clone()),
            None => misaki::transcribe(words, &phonemes, i, accent),
        };
        let mut start = 0;
        while start < words.len() {
            let end = start + fitting(&words[start..], &ipa[start..]);
            let spans = (start..end).flat_map(|i| ipa[i].split(' ').map(move |_| words[i].written.clone()));
            sentences.push(Sentence {
                text: join(text, &words[start..end]),
                ipa: ipa[start..end].join(" "),
                misaki: (start..end).map(misaki).collect::<Vec<_>>().join(" "),
                written: words[start].written.start..words[end - 1].written.end,
                words: spans.collect(),
            });
            start = end;
        }
    }
    widen(text, &mut sentences);
    sentences
}

/// The words as they are said. One whose phonemes were given stays as it was written.
fn join(text: &str, words: &[Word]) -> String {
    let readings = words.chunk_by(|word, next| word.given.is_some() && word.written == next.written);
    let said = |words: &[Word]| match (&words[0], &words[words.len() - 1]) {
        (Word { given: Some(_), written, .. }, last) => text[written.clone()].chars().chain(last.mark).collect(),
        _ => normalize::join(words),
    };
    readings.map(said).collect::<Vec<_>>().join(" ")
}

/// Shares out what lies between the sentences' words: up to its last space, it belongs to the earlier one.
fn widen(text: &str, sentences: &mut [Sentence]) {
    let mut start = text.len() - text.trim_start().len();
    for index in 0..sentences.len() {
        let own = sentences[index].written();
        let next = sentences.get(index + 1).map(|next| next.written.start);
        let between = text.get(own.end..next.unwrap_or(text.len())).unwrap_or_default();
        let kept = next.and(between.rfind([' ', '\n'])).unwrap_or(between.len());
        sentences[index].written = start.min(own.start)..own.end + between[..kept].trim_end().len();
        start = own.end + between.len() - between[kept..].trim_start().len();
    }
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
