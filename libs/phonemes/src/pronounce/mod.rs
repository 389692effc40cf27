//! Words to phonemes, in misaki's notation: IPA, with the capitals `A I O Q W Y` for diphthongs.

mod analogy;
mod grammar;
mod heteronyms;
mod informal;
pub(crate) mod lexicon;
mod morphology;
mod spelling;

pub(crate) use self::grammar::{Class, Stress, class, is_function_word, stress};
pub(crate) use self::morphology::add_ending;
pub(crate) use self::spelling::is_vowel;
use crate::Accent;
use crate::word::{Word, split_plural};

/// Whether the lexicon has a word, its stem or its usual spelling.
pub(crate) fn is_known(word: &str, accent: Accent) -> bool {
    morphology::inflected(word, accent).or_else(|| informal::respelled(&word.to_ascii_lowercase(), accent)).is_some()
}

/// Whether the lexicon has a word or its stem in lower case.
pub(crate) fn is_ordinary(word: &str, accent: Accent) -> bool {
    morphology::ordinary(&word.to_ascii_lowercase(), accent).is_some()
}

/// The phonemes of `words[i]`, which is never silent.
pub(crate) fn in_context(words: &[Word], i: usize, accent: Accent) -> String {
    let word = &words[i];
    if word.is_spelled() {
        let (letters, ending) = split_plural(&word.text);
        return add_ending(&spell(letters, accent), ending.trim_start_matches('\''), accent);
    }
    let lower = word.text.to_ascii_lowercase();
    // A capital that only opens the sentence does not make a name: "Tangier sauces sell".
    let is_common = is_function_word(&lower) || (i == 0 && lexicon::find(&lower, accent).is_some());
    let chosen = heteronyms::choose(words, i, accent);
    let phonemes = chosen.unwrap_or_else(|| alone(if is_common { &lower } else { &word.text }, accent));
    // The "é" of "touché" is not silent.
    let ends_silent = word.has_acute && lower.ends_with('e') && !phonemes.ends_with(|c| is_vowel(c) || c == 'ː');
    if ends_silent { phonemes + "A" } else { phonemes }
}

fn alone(word: &str, accent: Accent) -> String {
    let lower = word.to_ascii_lowercase();
    if let Some((stem, ending @ ("s" | "d" | "ll" | "ve" | "re"))) = word.rsplit_once('\'')
        && !stem.is_empty()
        && lexicon::find_any_case(word, accent).is_none()
    {
        let reading = morphology::stem_reading(&lower[..stem.len()], ending, accent);
        return add_ending(&reading.map_or_else(|| alone(stem, accent), str::to_owned), ending, accent);
    }
    let letters = lower.replace(['\'', '-'], "");
    // A name that looks like "de" + "lancey" seldom is.
    let is_name = word.starts_with(|c: char| c.is_ascii_uppercase()) && word.len() < 9;
    morphology::inflected(word, accent)
        .or_else(|| informal::stammered(&lower, |word| alone(word, accent)))
        .or_else(|| morphology::prefixed(&lower, accent).filter(|_| word.contains('-')))
        .or_else(|| informal::respelled(&lower, accent))
        .or_else(|| morphology::inflected(&letters, accent))
        .or_else(|| lexicon::find(&letters.to_ascii_uppercase(), accent).map(str::to_owned))
        .or_else(|| gaelic(word, accent))
        .or_else(|| if is_name { None } else { morphology::compound(&letters, accent) })
        .or_else(|| Some(analogy::guess(&letters, accent)).filter(|phonemes| phonemes.contains(is_vowel)))
        .unwrap_or_else(|| spell(&letters, accent))
}

/// "McDonald" and "O'Connor" are stressed on the name that follows.
fn gaelic(word: &str, accent: Accent) -> Option<String> {
    let o = if accent == Accent::British { "Q" } else { "O" };
    let (prefix, name) =
        [("Mc", "mək"), ("O'", o)].iter().find_map(|(w, sound)| Some((*sound, word.strip_prefix(w)?)))?;
    (name.len() > 2).then(|| format!("{prefix}{}", alone(name, accent)).replacen("kk", "k", 1))
}

/// The names of the letters, with the main stress on the last.
fn spell(letters: &str, accent: Accent) -> String {
    let mut phonemes = String::new();
    for letter in letters.chars() {
        phonemes = phonemes.replace('ˈ', "ˌ");
        phonemes += match letter.to_ascii_uppercase() {
            'Z' if accent == Accent::British => "zˈɛd",
            letter => lexicon::find(&letter.to_string(), accent).unwrap_or(""),
        };
    }
    phonemes
}
