//! Spellings that imitate speech, or are typed in haste: "nooo", "goin'", "W-what", "didnt".

use super::{is_vowel, lexicon, morphology};
use crate::Accent;

/// The phonemes of a word in lower case that is a known one with a letter drawn out, or a "g" or an apostrophe dropped.
pub(crate) fn respelled(word: &str, accent: Accent) -> Option<String> {
    drawn_out(word, accent).or_else(|| dropped_g(word, accent)).or_else(|| dropped_apostrophe(word, accent))
}

fn drawn_out(word: &str, accent: Accent) -> Option<String> {
    let runs: Vec<&[u8]> = word.as_bytes().chunk_by(|a, b| a == b).collect();
    if runs.iter().all(|run| run.len() < 3) || (runs.len() == 1 && !word.starts_with(['m', 'z'])) {
        return None;
    }
    // "goood" is "good" before it is "god", but "nooo" is "no".
    [(2, 1), (1, 1), (2, 2)].into_iter().find_map(|(inside, at_end)| {
        let kept = |(i, run): (usize, &&[u8])| {
            let length = if i + 1 == runs.len() { at_end } else { inside };
            String::from_utf8_lossy(if run.len() < 3 { run } else { &run[..length] }).into_owned()
        };
        let plain: String = runs.iter().enumerate().map(kept).collect();
        lexicon::find(&plain, accent).map(str::to_owned)
    })
}

fn dropped_g(word: &str, accent: Accent) -> Option<String> {
    let stem = word.trim_end_matches('\'').strip_suffix("in").filter(|stem| stem.len() > 1)?;
    let full = morphology::inflected(&format!("{stem}ing"), accent)?;
    Some(format!("{}n", full.strip_suffix('ŋ')?))
}

fn dropped_apostrophe(word: &str, accent: Accent) -> Option<String> {
    ["t", "s", "re", "ve", "ll", "m"].iter().find_map(|ending| {
        let stem = word.strip_suffix(ending).filter(|stem| *ending == "t" || super::is_function_word(stem))?;
        lexicon::find_any_case(&format!("{stem}'{ending}"), accent).map(str::to_owned)
    })
}

/// The phonemes of "w-what" or "th-th-the": the word, with its first sound once for each false start.
pub(crate) fn stammered(word: &str, pronounce: impl Fn(&str) -> String) -> Option<String> {
    let (starts, whole) = word.rsplit_once('-')?;
    if !starts.split('-').all(|start| !start.is_empty() && whole.starts_with(start)) {
        return None;
    }
    let phonemes = pronounce(whole);
    let plain = phonemes.replace(['ˈ', 'ˌ'], "");
    let start = match plain.find(is_vowel)? {
        0 => plain.chars().take(1).collect(),
        vowel => format!("{}ə", &plain[..vowel]),
    };
    Some(start.repeat(starts.split('-').count()) + &phonemes)
}
