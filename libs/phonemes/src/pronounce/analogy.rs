//! Pronounces an unknown word by analogy: each letter sounds as it does in the known words that share most of its
//! surroundings.

use std::sync::LazyLock;

use super::spelling::{STRESS_MARKS, is_vowel, sounds_of};
use crate::Accent;

macro_rules! examples {
    ($accent:literal) => {
        LazyLock::new(|| {
            Examples::new(
                include_bytes!(concat!(env!("OUT_DIR"), "/", $accent, ".letters")),
                include_bytes!(concat!(env!("OUT_DIR"), "/", $accent, ".sounds")),
            )
        })
    };
}
static BRITISH: LazyLock<Examples> = examples!("british");
static AMERICAN: LazyLock<Examples> = examples!("american");

/// The letters and the space between words.
const ALPHABET: usize = 27;
/// How many times more an example counts for each further letter it shares.
const GAIN: f64 = 4.0;
/// Shared letters on one side count up to this many.
const REACH: usize = 6;
/// How much a vote for the main stress counts for each syllable before it. Most unknown words are names.
const LATE_STRESS: f64 = 0.4;
/// How much an example with the main stress counts for a letter that does not have it.
const RIVAL: f64 = 0.2;

/// Phonemes for a word of lower-case ASCII letters. Empty if every letter comes out silent.
pub(crate) fn guess(word: &str, accent: Accent) -> String {
    match accent {
        Accent::British => BRITISH.guess(word),
        Accent::American => AMERICAN.guess(word),
    }
}

struct Examples<'a> {
    /// Words with a space on both sides.
    letters: &'a [u8],
    /// The sound of each letter, coded as [`sounds_of`] describes.
    sounds: &'a [u8],
    /// Positions in `letters`, ordered by [`context`].
    positions: Vec<u32>,
    /// Where each context starts in `positions`.
    starts: Vec<u32>,
}

/// A number for the letter at `i`, the next and the previous, in that order of significance.
fn context(letters: &[u8], i: usize) -> usize {
    let code = |letter: u8| usize::from(letter.saturating_sub(b'a' - 1));
    (code(letters[i]) * ALPHABET + code(letters[i + 1])) * ALPHABET + code(letters[i - 1])
}

impl<'a> Examples<'a> {
    fn new(letters: &'a [u8], sounds: &'a [u8]) -> Self {
        let inner = 1..letters.len() - 1;
        let mut starts = vec![0u32; ALPHABET.pow(3) + 1];
        for i in inner.clone() {
            starts[context(letters, i) + 1] += 1;
        }
        for i in 1..starts.len() {
            starts[i] += starts[i - 1];
        }
        let mut next = starts.clone();
        let mut positions = vec![0; inner.len()];
        for i in inner {
            let slot = &mut next[context(letters, i)];
            positions[*slot as usize] = i as u32;
            *slot += 1;
        }
        Self { letters, sounds, positions, starts }
    }

    /// Positions with the same context, or else the same letter and next letter, or else the same letter.
    fn similar(&self, context: usize) -> &[u32] {
        let with_span = |span| {
            let first = context / span * span;
            &self.positions[self.starts[first] as usize..self.starts[first + span] as usize]
        };
        [1, ALPHABET, ALPHABET * ALPHABET].into_iter().map(with_span).find(|found| !found.is_empty()).unwrap_or(&[])
    }

    /// The share of the vote for each sound and stress level of the letter at `i`.
    fn votes(&self, word: &[u8], i: usize) -> Vec<[f64; 3]> {
        let mut votes = vec![[0.0; 3]; sounds_of(word[i]).len()];
        let mut total = 0.0;
        for &position in self.similar(context(word, i)) {
            let at = position as usize;
            let left = (1..=i.min(at).min(REACH)).take_while(|k| word[i - k] == self.letters[at - k]).count();
            let right = (1..(word.len() - i).min(REACH + 1))
                .take_while(|k| Some(&word[i + k]) == self.letters.get(at + k))
                .count();
            let weight = GAIN.powi((left + right + left.min(right)) as i32);
            let code = usize::from(self.sounds[at]);
            votes[code / 3][code % 3] += weight;
            total += weight;
        }
        votes.iter().map(|levels| levels.map(|weight| weight / f64::max(total, 1.0))).collect()
    }

    fn guess(&self, word: &str) -> String {
        let word = format!(" {word} ").into_bytes();
        let votes: Vec<_> = (1..word.len() - 1).map(|i| (sounds_of(word[i]), self.votes(&word, i))).collect();
        // The letters vote apart, so the stress is settled first: on one vowel, and early if in doubt.
        let mut syllable = 0;
        let claims = votes.iter().enumerate().map(|(i, (sounds, shares))| {
            let claim = shares.iter().map(|levels| levels[2]).sum::<f64>() * LATE_STRESS.powi(syllable);
            let vowels = sounds.iter().zip(shares).filter(|(sound, _)| sound.contains(is_vowel));
            syllable += i32::from(vowels.flat_map(|(_, levels)| levels).sum::<f64>() > 0.5);
            (i, claim)
        });
        let primary = claims.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, claim)| *claim > 0.0).map(|(i, _)| i);
        let mut phonemes = String::new();
        for (i, (sounds, shares)) in votes.into_iter().enumerate() {
            let share = |(sound, [none, secondary, main]): &(&&str, [f64; 3])| match Some(i) == primary {
                true if sound.is_empty() || sound.contains(['ə', 'ɪ', 'ᵻ']) => main + secondary,
                true => main + secondary + none,
                false => none + secondary + main * RIVAL,
            };
            let best = sounds.iter().zip(shares).max_by(|a, b| share(a).total_cmp(&share(b)));
            let Some((sound, [none, secondary, rival])) = best else { continue };
            let level = if Some(i) == primary { 2 } else { usize::from(secondary + rival > none) };
            match sound.find(is_vowel) {
                Some(vowel) => phonemes.extend([&sound[..vowel], STRESS_MARKS[level], &sound[vowel..]]),
                None if phonemes.ends_with(sound) => {}
                None if *sound == "z" && phonemes.ends_with(['p', 't', 'k', 'f']) => phonemes += "s",
                None => phonemes += sound,
            }
        }
        phonemes.replace("ˈə", "ˈʌ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_held_out_of_the_examples_are_mostly_right() {
        for (accent, all) in [(Accent::British, &BRITISH), (Accent::American, &AMERICAN)] {
            let words = all.letters.split_inclusive(|&b| b == b' ');
            let (mut letters, mut sounds, mut held_out, mut offset) = (Vec::new(), Vec::new(), Vec::new(), 0);
            for (i, word) in words.enumerate() {
                if i % 100 == 99 {
                    held_out.push(str::from_utf8(word).unwrap().trim());
                } else {
                    letters.extend(word);
                    sounds.extend(&all.sounds[offset..offset + word.len()]);
                }
                offset += word.len();
            }
            let examples = Examples::new(&letters, &sounds);
            let unstressed = |phonemes: &str| phonemes.replace(['ˈ', 'ˌ'], "");
            let is_right = |word: &&&str| {
                unstressed(&examples.guess(word))
                    == unstressed(super::super::lexicon::find_any_case(word, accent).unwrap())
            };
            let right = held_out.iter().filter(is_right).count();
            println!("{accent:?}: {right} of {}", held_out.len());
            assert!(right * 2 > held_out.len(), "{accent:?}: {right} of {}", held_out.len());
        }
    }
}
