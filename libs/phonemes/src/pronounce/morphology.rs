//! Words built from known ones: endings, prefixes and compounds.

use super::{is_vowel, lexicon};
use crate::Accent;

/// Endings and their sounds, the four inflections first. Those left empty depend on the stem: see [`add_ending`].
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
    let lower = word.to_ascii_lowercase();
    let listed = |phonemes: Option<&str>| phonemes.map(str::to_owned);
    // "tours" is a form of "tour" before it is the town.
    listed(lexicon::find(word, accent))
        .or_else(|| ordinary(&lower, accent))
        .or_else(|| listed(lexicon::find_any_case(word, accent)))
        .or_else(|| with_ending(&lower, &ENDINGS, lexicon::find_any_case, accent))
}

/// The phonemes of a word that the lexicon has in lower case, or of an inflection of one.
pub(crate) fn ordinary(word: &str, accent: Accent) -> Option<String> {
    lexicon::find(word, accent).map(str::to_owned).or_else(|| with_ending(word, &ENDINGS[..4], lexicon::find, accent))
}

fn with_ending(
    word: &str,
    endings: &[(&str, &str)],
    find: fn(&str, Accent) -> Option<&'static str>,
    accent: Accent,
) -> Option<String> {
    endings.iter().find_map(|&(ending, _)| {
        let written =
            word.strip_suffix(ending).filter(|stem| stem.len() > 2 && !(ending == "s" && stem.ends_with('s')))?;
        stems(written, ending).iter().find_map(|stem| {
            let phonemes = stem_reading(stem, ending, accent).or_else(|| find(stem, accent))?;
            Some(join(stem, phonemes, ending, accent))
        })
    })
}

/// The reading of a heteronym that an ending selects: "lived" is from the verb, and "separately" from the adjective.
pub(crate) fn stem_reading(stem: &str, ending: &str, accent: Accent) -> Option<&'static str> {
    let labels: &[&str] = match ending {
        "ed" | "ing" | "er" | "able" | "ment" => &["VERB"],
        "est" | "ly" | "ness" => &["ADJ", "NOUN"],
        _ => &["NOUN", "ADJ"],
    };
    labels.iter().find_map(|label| lexicon::find(&format!("{stem}/{label}"), accent))
}

/// Adds an ending to a stem. Before a vowel, a British "r" is sounded and an American "t" is flapped.
fn join(stem: &str, phonemes: &str, ending: &str, accent: Accent) -> String {
    let whole = add_ending(phonemes, ending, accent);
    let added = &whole[phonemes.len()..];
    let has_silent_r = stem.trim_end_matches('e').ends_with('r') && phonemes.ends_with(['ə', 'ː']);
    let before_t = phonemes.strip_suffix('t').filter(|front| front.ends_with(|c| is_vowel(c) || c == 'ɹ'));
    match (accent, before_t) {
        _ if !added.starts_with(is_vowel) => whole,
        (Accent::British, _) if has_silent_r => format!("{phonemes}ɹ{added}"),
        (Accent::American, Some(front)) => format!("{front}ɾ{added}"),
        _ => whole,
    }
}

/// The phonemes of a known word after a prefix, with or without a hyphen.
pub(crate) fn prefixed(word: &str, accent: Accent) -> Option<String> {
    PREFIXES.iter().find_map(|(prefix, sound)| {
        let rest = word.strip_prefix(prefix)?;
        let stem = rest.strip_prefix('-').or(Some(rest).filter(|stem| stem.len() > SHORTEST_PART))?;
        let verb = lexicon::find(&format!("{stem}/VERB"), accent).map(str::to_owned);
        Some(format!("{sound}{}", verb.or_else(|| inflected(stem, accent))?))
    })
}

/// The phonemes of a known word after a prefix or another known word.
pub(crate) fn compound(word: &str, accent: Accent) -> Option<String> {
    prefixed(word, accent).or_else(|| {
        (SHORTEST_PART..=word.len().saturating_sub(SHORTEST_PART)).find_map(|split| {
            let head = lexicon::find(&word[..split], accent)?;
            Some(format!("{head}{}", inflected(&word[split..], accent)?.replace('ˈ', "ˌ")))
        })
    })
}

/// What may have been written before the ending was added, the likeliest first: "mak" was "make", "stopp" was "stop",
/// "happi" was "happy".
fn stems(written: &str, ending: &str) -> Vec<String> {
    let (front, last) = written.split_at(written.len() - 1);
    let is_vowel_letter = |c| "aeiouy".contains(c);
    let mut stems = Vec::new();
    if last == "i" && ending != "s" {
        stems.push(format!("{front}y"));
    }
    if ending != "es" || written.ends_with(['s', 'x', 'z', 'h', 'o']) {
        stems.push(written.to_owned());
    }
    if !ending.starts_with(is_vowel_letter) {
        return stems;
    }
    let is_doubled = front.ends_with(last) && !last.starts_with(is_vowel_letter);
    if is_doubled {
        stems.insert(if "flsz".contains(last) { stems.len() } else { 0 }, front.to_owned());
    }
    // "hoped" and "bathed" have lost an "e", but "bailed" and "couched" have not.
    let after_one_vowel = front.strip_suffix(is_vowel_letter).is_some_and(|front| !front.ends_with(is_vowel_letter));
    let is_soft =
        written.ends_with("th") || (last.contains(['c', 'g', 's', 'u', 'v', 'z']) && !written.ends_with("ing"));
    let has_lost_e = !is_doubled && !last.contains(['i', 'o']) && (after_one_vowel || is_soft);
    stems.insert(if has_lost_e { 0 } else { stems.len() }, format!("{written}e"));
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
