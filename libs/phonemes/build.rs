//! Turns misaki's JSON lexicons into tables that are searched in place, so that nothing is parsed at start-up.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{env, fs, io};

use misaki_rs::data;
use misaki_rs::lexicon::PhonemeEntry;

#[path = "src/pronounce/spelling.rs"]
mod spelling;

type Entries = HashMap<String, PhonemeEntry>;
type Words = BTreeMap<String, String>;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/pronounce/spelling.rs");
    println!("cargo::rerun-if-changed=data/supplement.txt");
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    write_tables(&Path::new(&out).join("british"), data::load_gb_gold(), data::load_gb_silver(), british)?;
    write_tables(&Path::new(&out).join("american"), data::load_us_gold(), data::load_us_silver(), american)
}

/// Writes `.words`, sorted lines of `word\tphonemes`, and the aligned examples, `.letters` and `.sounds`.
fn write_tables(stem: &Path, gold: Entries, silver: Entries, accent: fn(&str) -> String) -> io::Result<()> {
    let mut words = flatten(gold);
    supplement(&mut words, accent);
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
    let silver = flatten(silver);
    let kept: Vec<_> = silver.iter().filter(|(word, _)| !is_better_derived(word, &words, &silver)).collect();
    for (word, phonemes) in kept {
        words.entry(word.clone()).or_insert(phonemes.clone());
    }
    let lines: String = words.iter().flat_map(|(word, phonemes)| [word, "\t", phonemes, "\n"]).collect();
    fs::write(stem.with_extension("words"), lines)?;
    fs::write(stem.with_extension("letters"), letters)?;
    fs::write(stem.with_extension("sounds"), sounds)
}

/// Whether to leave a word of the silver lexicon to the rules. It copies names in lower case, so that its "dives" is
/// the rich man of the parable, and its "-ing" forms often differ from their stems, as "residing" does with an "s".
fn is_better_derived(word: &str, gold: &Words, silver: &Words) -> bool {
    let has_one_stem = |written: &str| {
        let stems = [written.to_owned(), format!("{written}e")];
        let known: Vec<_> =
            stems.iter().filter(|stem| gold.contains_key(*stem) || silver.contains_key(*stem)).collect();
        written.len() > 2 && matches!(known[..], [stem] if gold.contains_key(stem))
    };
    (word.len() > 2 && gold.contains_key(&capitalised(word))) || word.strip_suffix("ing").is_some_and(has_one_stem)
}

/// One entry for each word, and one more for each reading of a heteronym: `record`, `record/NOUN` and `record/VERB`.
fn flatten(entries: Entries) -> Words {
    let mut flat = Vec::new();
    for (word, entry) in entries {
        match entry {
            PhonemeEntry::Simple(phonemes) => flat.push((word, phonemes)),
            // A capitalised word with readings ("US", "WHO") is an ordinary word or spelled: the normaliser decides.
            PhonemeEntry::Tagged(_) if word == word.to_uppercase() => {}
            PhonemeEntry::Tagged(readings) => {
                for (tag, phonemes) in &readings {
                    let Some(phonemes) = phonemes else { continue };
                    if tag == "DEFAULT" {
                        flat.push((word.clone(), phonemes.clone()));
                    }
                    let label = label(&word, tag, |tag| readings.contains_key(tag));
                    flat.extend(label.map(|label| (format!("{word}/{label}"), phonemes.clone())));
                }
            }
        }
    }
    flat.into_iter().map(|(word, phonemes)| (word, phonemes.replace('ᵊ', "ə"))).collect()
}

/// The part of speech of one of misaki's readings. Its default reading has the one that the others leave.
fn label<'a>(word: &str, tag: &'a str, has: impl Fn(&str) -> bool) -> Option<&'a str> {
    let verb = if word.ends_with("ed") { "PAST" } else { "VERB" };
    Some(match tag {
        "DEFAULT" if has("VERB") && (has("NOUN") || verb == "PAST") => "ADJ",
        "DEFAULT" if has("VERB") => "NOUN",
        "DEFAULT" if has("NOUN") || has("VBD") => verb,
        "DEFAULT" if has("ADJ") && (word.ends_with("ate") || verb == "PAST") => verb,
        "DEFAULT" if has("ADJ") => "NOUN",
        "VERB" => verb,
        "VBD" if verb == "VERB" => "PAST",
        "NOUN" | "ADJ" | "None" => tag,
        _ => return None,
    })
}

/// Adds our own entries, whose notation the file describes.
fn supplement(words: &mut Words, accent: fn(&str) -> String) {
    let original = words.clone();
    let lines = include_str!("data/supplement.txt").lines().filter(|line| !line.starts_with('#'));
    for entry in lines.flat_map(str::split_whitespace) {
        let (key, written) = entry.split_once('=').expect(entry);
        let word = key.split_once('/').map_or(key, |(word, _)| word);
        let phonemes = match written.strip_prefix('/') {
            Some("") => original.get(word).expect(entry).clone(),
            Some(label) => original.get(&format!("{word}/{label}")).expect(entry).clone(),
            None => accent(written),
        };
        if phonemes.is_empty() {
            continue;
        }
        if key == word {
            let readings: Vec<_> =
                words.range(format!("{word}/")..format!("{word}0")).map(|(k, _)| k.clone()).collect();
            for replaced in readings.into_iter().chain([capitalised(word), word.to_lowercase()]) {
                words.remove(&replaced);
            }
        }
        words.insert(key.to_owned(), phonemes);
    }
}

fn british(written: &str) -> String {
    let phonemes = written.split_once('|').map_or(written, |(british, _)| british);
    let before_vowel =
        |i: usize| phonemes[i..].chars().nth(1).is_some_and(|c| spelling::is_vowel(c) || "ˈˌ".contains(c));
    phonemes.char_indices().filter(|&(i, c)| c != 'ɹ' || before_vowel(i)).map(|(_, c)| c).collect()
}

fn american(written: &str) -> String {
    let phonemes = written.split_once('|').map_or(written, |(_, american)| american).replace("ɪəɹ", "ɪɹ");
    phonemes.replace('a', "æ").replace('ɒ', "ɑ").replace('Q', "O").replace('ː', "")
}

fn capitalised(word: &str) -> String {
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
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
