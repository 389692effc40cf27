//! Words built from known ones: endings, prefixes and compounds.

use super::lexicon;
use crate::Accent;

/// Endings and their sounds. Those left empty depend on the stem: see [`add_ending`].
#[rustfmt::skip]
const ENDINGS: [(&str, &str); 15] = [
    ("s", ""), ("es", ""), ("ed", ""), ("ing", "ɪŋ"), ("er", ""), ("est", "ɪst"), ("ly", "li"), ("ness", "nəs"),
    ("less", "ləs"), ("ful", "fəl"), ("ment", "mənt"), ("able", "əbəl"), ("ish", "ɪʃ"), ("ism", "ɪzəm"), ("ist", "ɪst"),
];
#[rustfmt::skip]
const PREFIXES: [(&str, &str); 7] =
    [("un", "ʌn"), ("re", "ɹˌiː"), ("pre", "pɹˌiː"), ("de", "dˌiː"), ("dis", "dɪs"), ("mis", "mˌɪs"), ("sub", "sˌʌb")];
/// Shorter stems turn up inside unrelated words by chance.
const SHORTEST_PART: usize = 4;

/// The phonemes of a word in the lexicon, or of one with a regular ending.
pub(crate) fn inflected(word: &str, accent: Accent) -> Option<String> {
    if let Some(phonemes) = lexicon::find_any_case(word, accent) {
        return Some(phonemes.to_owned());
    }
    ENDINGS.iter().find_map(|&(ending, _)| {
        let stem =
            word.strip_suffix(ending).filter(|stem| stem.len() > 2 && !(ending == "s" && stem.ends_with('s')))?;
        let stem = stems(stem, ending).iter().find_map(|stem| lexicon::find_any_case(stem, accent))?;
        Some(add_ending(stem, ending, accent))
    })
}

/// The phonemes of a known word after a prefix or another known word.
pub(crate) fn compound(word: &str, accent: Accent) -> Option<String> {
    let prefixed = PREFIXES.iter().find_map(|(prefix, sound)| {
        let stem = word.strip_prefix(prefix).filter(|stem| stem.len() > SHORTEST_PART)?;
        Some(format!("{sound}{}", inflected(stem, accent)?))
    });
    prefixed.or_else(|| {
        (SHORTEST_PART..=word.len().saturating_sub(SHORTEST_PART)).find_map(|split| {
            let head = lexicon::find(&word[..split], accent)?;
            Some(format!("{head}{}", inflected(&word[split..], accent)?.replace('ˈ', "ˌ")))
        })
    })
}

/// What may have been written before the ending was added: "mak" was "make", "stopp" was "stop", "happi" was "happy".
fn stems(written: &str, ending: &str) -> Vec<String> {
    let (front, last) = written.split_at(written.len() - 1);
    let mut stems = Vec::new();
    if last == "i" && ending != "s" {
        stems.push(format!("{front}y"));
    }
    let starts_with_vowel = ending.starts_with(['a', 'e', 'i']);
    if starts_with_vowel {
        stems.push(format!("{written}e"));
    }
    if ending != "es" || written.ends_with(['s', 'x', 'z', 'h', 'o']) {
        stems.push(written.to_owned());
    }
    if starts_with_vowel && front.ends_with(last) {
        stems.push(front.to_owned());
    }
    stems
}

/// Adds the sound of one of [`ENDINGS`], or of what follows an apostrophe.
pub(crate) fn add_ending(stem: &str, ending: &str, accent: Accent) -> String {
    let is_british = accent == Accent::British;
    let is_voiceless = stem.ends_with(['p', 't', 'k', 'f', 'θ', 's', 'ʃ', 'ʧ']);
    let weak_vowel = if is_british { "ɪ" } else { "ᵻ" };
    let (vowel, consonants) = match ending {
        "s" | "es" if stem.ends_with(['s', 'z', 'ʃ', 'ʒ', 'ʧ', 'ʤ']) => (weak_vowel, "z"),
        "s" | "es" => ("", if is_voiceless { "s" } else { "z" }),
        "ed" | "d" if stem.ends_with(['t', 'd']) => (weak_vowel, "d"),
        "ed" | "d" => ("", if is_voiceless { "t" } else { "d" }),
        "er" | "re" => ("ə", if is_british { "" } else { "ɹ" }),
        "ll" => ("ə", "l"),
        "ve" => ("ə", "v"),
        "ly" if stem.ends_with('l') => ("i", ""),
        _ => ("", ENDINGS.iter().find(|(written, _)| *written == ending).map_or("", |(_, sound)| sound)),
    };
    format!("{stem}{vowel}{consonants}")
}
