//! Words that the writer has said how to pronounce.

use std::ops::Range;

use crate::pronounce::add_ending;
use crate::word::Word;
use crate::{Accent, Warning, espeak, normalize};

/// Stands in the text for a word whose phonemes are given. No rule of the normaliser reads it, or splits it.
const STAND_IN: &str = "zyzzo";
/// Longer phonemes are said as several words, so that each fits in a sentence.
const LONGEST_WORD: usize = 100;
/// IPA, and misaki's one symbol for each.
#[rustfmt::skip]
const SYMBOLS: [(&str, &str); 9] = [
    ("eɪ", "A"), ("aɪ", "I"), ("oʊ", "O"), ("əʊ", "Q"), ("aʊ", "W"), ("ɔɪ", "Y"), ("dʒ", "ʤ"), ("tʃ", "ʧ"), ("ɾ", "T"),
];

/// How to say a part of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given<'a> {
    /// As this text would be.
    Respelling(&'a str),
    /// In IPA or in misaki's notation.
    Phonemes(&'a str),
}

/// A part of the written text, and what it became.
struct Edit<'a> {
    written: Range<usize>,
    edited: Range<usize>,
    given: Given<'a>,
}

/// As [`normalize::read`]. Spans that are out of order or of bounds are ignored.
pub(crate) fn read(
    text: &str,
    given: &[(Range<usize>, Given)],
    accent: Accent,
    wording: Accent,
) -> (Vec<Word>, Vec<Warning>) {
    let (mut edited, mut edits, mut at) = (String::new(), Vec::new(), 0);
    for (span, given) in given {
        let (Some(before), Some(written)) = (text.get(at..span.start), text.get(span.clone())) else { continue };
        edited += before;
        let start = edited.len();
        edited.extend(edited.ends_with(char::is_alphanumeric).then_some(' '));
        edited += &match given {
            Given::Respelling(respelling) => without_stress_capitals(respelling),
            Given::Phonemes(_) if written.starts_with(char::is_uppercase) => STAND_IN.replacen('z', "Z", 1),
            Given::Phonemes(_) => STAND_IN.into(),
        };
        at = span.end;
        // With a full stop right after it, the "X" of "engine X" would be an initial.
        let ends_sentence = text[at..].strip_prefix('.').is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
        edited.extend((ends_sentence || text[at..].starts_with(char::is_alphanumeric)).then_some(' '));
        edits.push(Edit { written: span.clone(), edited: start..edited.len(), given: *given });
    }
    edited += &text[at..];

    let (words, warnings) = normalize::read(&edited, accent, wording);
    let edit_before = |at: usize| edits[..edits.partition_point(|edit| edit.edited.start <= at)].last();
    let trace = |at: usize, inside: fn(&Range<usize>) -> usize| match edit_before(at) {
        Some(edit) if at < edit.edited.end => inside(&edit.written),
        Some(edit) => edit.written.end + at - edit.edited.end,
        None => at,
    };
    let mut traced = Vec::new();
    for mut word in words {
        let Range { start, end } = word.written;
        let near = &edits[edits.partition_point(|edit| edit.edited.end <= start)..];
        let phonemes = near.iter().take_while(|edit| edit.edited.start < end).find_map(|edit| match edit.given {
            Given::Phonemes(phonemes) => {
                Some((phonemes, word.text.to_ascii_lowercase().strip_prefix(STAND_IN)?.to_owned()))
            }
            Given::Respelling(_) => None,
        });
        let last = trace(end - 1, |written| written.end.max(1) - 1) + 1;
        word.written = trace(start, |written| written.start)..last;
        match phonemes {
            Some((phonemes, ending)) => traced.extend(with_phonemes(word, phonemes, &ending, accent)),
            None => traced.push(word),
        }
    }
    (traced, warnings)
}

/// "koh-KOH-roh" has a stressed syllable, and no initials.
fn without_stress_capitals(respelling: &str) -> String {
    let has_syllables = respelling.contains('-') && respelling.contains(char::is_lowercase);
    let plain = |part: &str| {
        let is_syllable = has_syllables && part.len() > 2 && part.contains(['A', 'E', 'I', 'O', 'U', 'Y']);
        if is_syllable { part.to_lowercase() } else { part.to_owned() }
    };
    respelling.split_inclusive(['-', ' ']).map(plain).collect()
}

/// A word for each run of `phonemes`. `ending` is what the stand-in had after it, such as "'s".
fn with_phonemes(word: Word, phonemes: &str, ending: &str, accent: Accent) -> Vec<Word> {
    // Ties and the dots between syllables are no symbols of a voice's.
    let is_joint = |c| matches!(c, '\u{200d}' | '\u{35c}' | '\u{361}' | '.');
    let mut phonemes = phonemes.replace(is_joint, "").replace('g', "ɡ").replace('\'', "ˈ");
    if !ending.is_empty() {
        phonemes = add_ending(&misaki(&phonemes), ending.trim_start_matches('\''), accent);
    }
    let mut words = Vec::new();
    for run in phonemes.split_whitespace().map(|run| run.chars().collect::<Vec<_>>()) {
        let part = |symbols: &[char]| Word {
            given: Some(symbols.iter().collect()),
            ..Word::new(STAND_IN, word.written.clone())
        };
        words.extend(run.chunks(LONGEST_WORD).map(part));
    }
    let Some(last) = words.last_mut() else { return vec![Word { given: Some(String::new()), ..word }] };
    (last.mark, last.ends_sentence) = (word.mark, word.ends_sentence);
    words
}

/// Given phonemes as espeak-ng writes them.
pub(crate) fn ipa(phonemes: &str) -> String {
    espeak::expand(phonemes).replace('T', "ɾ").replace('ᵊ', "ə")
}

/// Given phonemes as misaki writes them.
pub(crate) fn misaki(phonemes: &str) -> String {
    SYMBOLS.iter().fold(phonemes.replace('ɚ', "əɹ").replace('ɝ', "ɜɹ"), |phonemes, (ipa, symbol)| {
        phonemes.replace(ipa, symbol)
    })
}
