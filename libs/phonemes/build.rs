//! Turns misaki's JSON lexicons into tables that are searched in place, so that nothing is parsed at start-up.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{env, fs, io};

use misaki_rs::data;
use misaki_rs::lexicon::PhonemeEntry;

#[path = "src/pronounce/spelling.rs"]
mod spelling;

type Entries = HashMap<String, PhonemeEntry>;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/pronounce/spelling.rs");
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    write_tables(&Path::new(&out).join("british"), data::load_gb_gold(), data::load_gb_silver())?;
    write_tables(&Path::new(&out).join("american"), data::load_us_gold(), data::load_us_silver())
}

/// Writes `.words`, sorted lines of `word\tphonemes`, and the aligned examples, `.letters` and `.sounds`.
fn write_tables(stem: &Path, gold: Entries, silver: Entries) -> io::Result<()> {
    let mut words = flatten(gold);
    let (mut letters, mut sounds) = (vec![b' '], vec![0]);
    for (word, phonemes) in &words {
        if word.len() > 2 && word.bytes().skip(1).all(|b| b.is_ascii_lowercase()) && !word.starts_with('\'') {
            let word = word.to_ascii_lowercase();
            if align(word.as_bytes(), phonemes, &mut sounds) {
                letters.extend(word.bytes().chain([b' ']));
                sounds.push(0);
            }
        }
    }
    for (word, phonemes) in flatten(silver) {
        words.entry(word).or_insert(phonemes);
    }
    let lines: String = words.iter().flat_map(|(word, phonemes)| [word, "\t", phonemes, "\n"]).collect();
    fs::write(stem.with_extension("words"), lines)?;
    fs::write(stem.with_extension("letters"), letters)?;
    fs::write(stem.with_extension("sounds"), sounds)
}

/// One entry per reading: `record` and `record/VERB`.
fn flatten(entries: Entries) -> BTreeMap<String, String> {
    let mut flat = Vec::new();
    for (word, entry) in entries {
        match entry {
            PhonemeEntry::Simple(phonemes) => flat.push((word, phonemes)),
            // A capitalised word with readings ("US", "WHO") is an ordinary word or spelled: the normaliser decides.
            PhonemeEntry::Tagged(_) if word == word.to_uppercase() => {}
            PhonemeEntry::Tagged(readings) => flat.extend(readings.into_iter().filter_map(|(tag, phonemes)| {
                Some((if tag == "DEFAULT" { word.clone() } else { format!("{word}/{tag}") }, phonemes?))
            })),
        }
    }
    flat.into_iter().map(|(word, phonemes)| (word, phonemes.replace('ᵊ', "ə"))).collect()
}

/// Appends one byte per letter to `aligned`, if the letters can spell the phonemes.
fn align(letters: &[u8], phonemes: &str, aligned: &mut Vec<u8>) -> bool {
    let Some((&letter, later_letters)) = letters.split_first() else { return phonemes.is_empty() };
    for (index, sound) in spelling::sounds_of(letter).iter().enumerate() {
        if let Some((stress, later_phonemes)) = strip_sound(phonemes, sound) {
            aligned.push(index as u8 * 3 + stress);
            if align(later_letters, later_phonemes, aligned) {
                return true;
            }
            aligned.pop();
        }
    }
    false
}

/// If `phonemes` starts with `sound`, its stress level and what follows it.
fn strip_sound<'a>(mut phonemes: &'a str, sound: &str) -> Option<(u8, &'a str)> {
    let mut stress = 0;
    for phoneme in sound.chars() {
        if spelling::is_vowel(phoneme) {
            for level in [1, 2] {
                if let Some(rest) = phonemes.strip_prefix(spelling::STRESS_MARKS[level]) {
                    (stress, phonemes) = (level as u8, rest);
                }
            }
        }
        phonemes = phonemes.strip_prefix(phoneme)?;
    }
    Some((stress, phonemes))
}
