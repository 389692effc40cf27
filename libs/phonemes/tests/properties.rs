//! What holds for any text.

use std::time::Instant;

use ggml_phonemes::{Accent, Phonemized, Phonemizer, normalize};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// The part of Piper's `phoneme_id_map` that English needs.
const PIPER_SYMBOLS: &str = " !,.:;?abdefhijklmnopstuvwzæðŋɐɑɒɔəɚɛɜɡɪɹɾʃʊʌʒʔˈˌː\u{329}θᵻ";
const ACCENTS: [Accent; 2] = [Accent::British, Accent::American];

#[rustfmt::skip]
const PIECES: &[&str] = &[
    " ", " ", " ", "\n", ".", ",", ":", "/", "-", "'", "\"", "(", ")", "?", "_", "*", "$", "£", "%", "+", "=", "@", "#", "°",
    "0", "1", "7", "00", "12", "31", "555", "2024", "99999999999999999999", "½", "²", "⁴", "st", "s", "'s", "am", "p.m.",
    "a", "A", "I", "T", "v", "x", "VI", "Mc", "km", "March", "Dec", "St", "Dr", "no", "the", "NASA", "www.", "://", ".com",
    "-\n", "in", "in'", "w-w", "ooo", "Q", "p", "c", "m", "Ω", "JAN", "MR", ", TX", " Ln", "800", "code ",
    "re-", "lead", "ii", "é", "\u{301}", "ß", "π", "中", "🎉", "\u{200d}", "\u{0}", "\u{feff}", "—", "…",
];

fn random_text(rng: &mut ChaCha8Rng) -> String {
    let mut text = String::new();
    for _ in 0..rng.random_range(1..12) {
        match rng.random_range(0..20) {
            0 => text.push(rng.random()),
            1 => text.push(rng.random_range('\0'..'\u{3400}')),
            2 => text.extend((0..rng.random_range(1..6)).map(|_| rng.random_range('a'..='z'))),
            _ => text += PIECES.choose(rng).unwrap(),
        }
    }
    text
}

fn assert_piper_can_say(spoken: &Phonemized, text: &str) {
    for sentence in &spoken.sentences {
        let ipa = sentence.espeak_ipa();
        assert!(ipa.chars().all(|c| PIPER_SYMBOLS.contains(c)), "{text:?}: {ipa}");
        assert!(ipa.split(' ').all(|word| word.contains(char::is_alphabetic)), "{text:?} has a silent word: {ipa}");
        assert!(ipa.chars().count() <= 400, "{text:?}: {ipa}");
    }
}

#[test]
fn any_text_gives_piper_symbols() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for accent in ACCENTS {
        for _ in 0..3000 {
            let text = random_text(&mut rng);
            let spoken = Phonemizer::new(accent).phonemize(&text);
            assert_piper_can_say(&spoken, &text);
            if text.contains(|c: char| c.is_ascii_alphanumeric()) {
                assert!(!spoken.sentences.is_empty(), "{text:?}");
            }
        }
    }
}

#[test]
fn the_lexicons_give_piper_symbols() {
    let british = include_str!(concat!(env!("OUT_DIR"), "/british.words"));
    let american = include_str!(concat!(env!("OUT_DIR"), "/american.words"));
    for (accent, lines) in ACCENTS.into_iter().zip([british, american]) {
        let mut seen = std::collections::HashSet::new();
        for (i, (word, phonemes)) in lines.lines().filter_map(|line| line.split_once('\t')).enumerate() {
            let has_new_symbol = phonemes.chars().filter(|&c| seen.insert(c)).count() > 0;
            if has_new_symbol || i % 100 == 0 {
                assert_piper_can_say(&Phonemizer::new(accent).phonemize(word), word);
            }
        }
    }
}

#[test]
fn no_word_or_digit_is_lost_among_its_neighbours() {
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    for _ in 0..3000 {
        let (before, after) = (random_text(&mut rng), random_text(&mut rng));
        for (written, heard) in [("zebra", &["zebra"][..]), ("8", &["eigh", "august"]), ("6", &["six", "june"])] {
            let text = format!("{before}{written}{after}");
            let spoken = normalize(&text, Accent::British).to_lowercase().replace(' ', "");
            assert!(heard.iter().any(|word| spoken.contains(word)), "{text:?}: {spoken}");
        }
    }
}

#[test]
fn every_letter_or_digit_is_spoken_or_warned_about() {
    let phonemizer = Phonemizer::new(Accent::British);
    // Unicode counts these apostrophes as letters.
    let is_apostrophe = |c: &char| "ʻʼ".contains(*c);
    let all = ('\0'..'\u{3400}').chain(('\u{3400}'..=char::MAX).step_by(61));
    for c in all.filter(|c| c.is_alphanumeric() && !is_apostrophe(c)) {
        let spoken = phonemizer.phonemize(&c.to_string());
        assert!(!spoken.sentences.is_empty() || !spoken.warnings.is_empty(), "{c:?}");
    }
}

#[test]
fn a_mark_that_stands_alone_is_warned_about() {
    for mark in ["¨", "¯", "¸", "˘", "˜", "‾"] {
        let spoken = Phonemizer::new(Accent::British).phonemize(&format!("one {mark} two"));
        assert_eq!(spoken.warnings.iter().map(|warning| warning.text()).collect::<Vec<_>>(), [mark]);
    }
}

#[test]
fn time_is_linear() {
    let phonemizer = Phonemizer::new(Accent::British);
    for piece in [
        "1", "1,", "111,", "1.", "1-", "1 ", "a-", "B.", "aB", "B", "x'", ".", "\n", "中", "$", "the ", "111 ", "11,",
        "1\"", "1%-", "a [1]", "[", "w-", "ab-\n", "1 A ", "B, ", ". ", "o", "lead ", "1 Oak ", "a¹",
    ] {
        let fastest = |repeats: usize| {
            let text = piece.repeat(repeats);
            let time = |_| {
                let start = Instant::now();
                phonemizer.phonemize(&text);
                start.elapsed()
            };
            (0..3).map(time).min().unwrap().as_secs_f64()
        };
        // Linear work takes 16 times as long, and quadratic work 256 times.
        let (short, long) = (fastest(200), fastest(3200));
        assert!(long < short * 100.0 + 0.05, "{piece:?}: {short} s, then {long} s");
    }
}
