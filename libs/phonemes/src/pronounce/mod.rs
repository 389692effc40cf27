//! Words to phonemes, in misaki's notation: IPA, with the capitals `A I O Q W Y` for diphthongs.

mod analogy;
mod grammar;
pub(crate) mod lexicon;
mod morphology;
mod spelling;
mod supplement;

pub(crate) use self::grammar::{Stress, is_function_word, stress};
pub(crate) use self::morphology::add_ending;
pub(crate) use self::spelling::is_vowel;
use crate::Accent;
use crate::word::{Word, split_plural};

/// Whether the lexicon has a word or its stem.
pub(crate) fn is_known(word: &str, accent: Accent) -> bool {
    morphology::inflected(word, accent).is_some() || supplement::find(word, accent).is_some()
}

/// The phonemes of `words[i]`, which is never silent.
pub(crate) fn in_context(words: &[Word], i: usize, accent: Accent) -> String {
    let word = &words[i];
    if word.is_spelled() {
        let (letters, ending) = split_plural(&word.text);
        return add_ending(&spell(letters, accent), ending.trim_start_matches('\''), accent);
    }
    let lower = |word: Option<&Word>| word.map(|word| word.text.to_ascii_lowercase()).unwrap_or_default();
    let previous = lower(words[..i].last().filter(|previous| previous.mark.is_none()));
    let next = lower(words.get(i + 1).filter(|_| word.mark.is_none()));
    let this = word.text.to_ascii_lowercase();
    let reading = grammar::reading(&previous, &this, &next);
    match reading.and_then(|tag| tagged(&this, tag, accent)) {
        Some(phonemes) => phonemes,
        // A capital that only opens the sentence does not make a name: "Polish your shoes".
        None if is_function_word(&this) || (i == 0 && lexicon::find(&this, accent).is_some()) => alone(&this, accent),
        None => alone(&word.text, accent),
    }
}

/// The reading of a lower-case word for a tag. "Records" has the readings of "record".
fn tagged(word: &str, tag: &str, accent: Accent) -> Option<String> {
    let find = |word: &str| {
        let key = format!("{word}/{tag}");
        supplement::find(&key, accent).or_else(|| lexicon::find(&key, accent).map(str::to_owned))
    };
    find(word).or_else(|| Some(morphology::add_ending(&find(word.strip_suffix('s')?)?, "s", accent)))
}

fn alone(word: &str, accent: Accent) -> String {
    if let Some(phonemes) = supplement::find(&word.to_ascii_lowercase(), accent) {
        return phonemes;
    }
    if let Some(phonemes) = lexicon::find_any_case(word, accent) {
        return phonemes.to_owned();
    }
    if let Some((stem, ending @ ("s" | "d" | "ll" | "ve" | "re"))) =
        word.rsplit_once('\'').filter(|(stem, _)| !stem.is_empty())
    {
        return morphology::add_ending(&alone(stem, accent), ending, accent);
    }
    let letters = word.replace(['\'', '-'], "").to_ascii_lowercase();
    // A name that looks like "de" + "lancey" seldom is.
    let is_name = word.starts_with(|c: char| c.is_ascii_uppercase()) && word.len() < 9;
    morphology::inflected(&letters, accent)
        .or_else(|| lexicon::find(&letters.to_ascii_uppercase(), accent).map(str::to_owned))
        .or_else(|| if is_name { None } else { morphology::compound(&letters, accent) })
        .or_else(|| Some(analogy::guess(&letters, accent)).filter(|phonemes| phonemes.contains(is_vowel)))
        .unwrap_or_else(|| spell(&letters, accent))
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
