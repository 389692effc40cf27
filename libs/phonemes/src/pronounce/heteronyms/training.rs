//! Learns the weights from the `train` split of Google's WikipediaHomographData, and scores on its `eval` split.
//!
//! ```text
//! export GGML_HOMOGRAPHS=WikipediaHomographData/data
//! cargo test --release -p ggml-phonemes --lib -- --ignored --nocapture learn
//! ```
//!
//! `score` in place of `learn` scores the committed weights.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::*;
use crate::pronounce::is_vowel;
use crate::{Phonemizer, Sentence, espeak, normalize};

const NOTICE: &str = "\
# Written by src/pronounce/heteronyms/training.rs. Learnt from the `train` split of WikipediaHomographData (Gorman,
# Mazovetskiy and Nikolaev, 2018), which its authors' annotators labelled. Copyright Google Inc., under Apache-2.0.
";
const EPOCHS: usize = 60;
const RATE: f32 = 0.5;
const FOLDS: usize = 5;
/// The penalties on a weight's size and on its square, chosen by cross-validation.
const L1: f32 = 0.6;
const L2: f32 = 0.5;

struct Example {
    homograph: String,
    /// The name of the right reading in `wordids.tsv`.
    answer: String,
    sentence: String,
    /// The byte at which the homograph starts.
    start: usize,
}

impl Example {
    fn position(&self, words: &[Word]) -> Option<usize> {
        words.iter().position(|word| word.written.contains(&self.start))
    }
}

fn folder() -> PathBuf {
    env::var_os("GGML_HOMOGRAPHS").expect("GGML_HOMOGRAPHS names the data's folder").into()
}

fn rows(path: &Path) -> Vec<Vec<String>> {
    let field =
        |field: &str| field.strip_prefix('"').and_then(|f| f.strip_suffix('"')).unwrap_or(field).replace("\"\"", "\"");
    fs::read_to_string(path).unwrap().lines().skip(1).map(|line| line.split('\t').map(field).collect()).collect()
}

fn examples(split: &str) -> Vec<Example> {
    let mut files: Vec<_> = fs::read_dir(folder().join(split)).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let example = |row: Vec<String>| {
        let [homograph, answer, sentence, start, _] = row.try_into().unwrap();
        Example { homograph, answer, sentence, start: start.parse().unwrap() }
    };
    files.iter().flat_map(|file| rows(file)).map(example).collect()
}

/// The rows of `wordids.tsv`: a homograph, the name of a reading, a gloss and its American IPA.
struct Listed(Vec<Vec<String>>);

impl Listed {
    /// The name of the listed reading that is nearest to `phonemes`, unless two are as near.
    fn nearest(&self, homograph: &str, phonemes: &str) -> Option<&str> {
        let readings = self.0.iter().filter(|row| row[0] == homograph);
        let mut distances: Vec<_> = readings.map(|row| (distance(phonemes, &row[3]), row[1].as_str())).collect();
        distances.sort();
        (distances[0].0 < distances[1].0).then_some(distances[0].1)
    }
}

/// The sounds of either notation, each with whether it is the stressed vowel.
fn sounds(phonemes: &str) -> Vec<(char, bool)> {
    let mut plain = espeak::expand(phonemes).replace("əʊ", "oʊ").replace("eə", "ɛ").replace('ɚ', "əɹ");
    for (written, same) in [("ɐɜ", "ə"), ("ᵻ", "ɪ"), ("ɒ", "ɑ"), ("Tɾʔ", "t"), ("'", "ˈ"), ("æ", "a")] {
        plain = plain.replace(|c| written.contains(c), same);
    }
    let (mut sounds, mut is_stressed) = (Vec::new(), false);
    for sound in plain.chars().filter(|&c| c.is_alphabetic() && !"ˌː".contains(c)) {
        match sound {
            'ˈ' => is_stressed = true,
            _ => sounds.push((sound, is_syllabic(sound) && std::mem::take(&mut is_stressed))),
        }
    }
    sounds
}

fn is_syllabic(sound: char) -> bool {
    is_vowel(sound) || "eo".contains(sound)
}

/// Edit distance. Weak vowels are nearly alike, and moving the stress costs as much as changing a sound.
fn distance(a: &str, b: &str) -> usize {
    let (a, b) = (sounds(a), sounds(b));
    let gap = |(_, is_stressed): (char, bool)| 4 + 2 * usize::from(is_stressed);
    let mut row: Vec<usize> = vec![0];
    b.iter().for_each(|&sound| row.push(row[row.len() - 1] + gap(sound)));
    for x in a {
        let mut next = vec![row[0] + gap(x)];
        for (j, &y) in b.iter().enumerate() {
            let change = match (x.0, y.0) {
                (x, y) if x == y => 0,
                ('ə', 'ɪ' | 'u') | ('ɪ', 'ə') => 1,
                ('i', 'ɪ') | ('ɪ', 'i') => 2,
                (x, y) if is_syllabic(x) && is_syllabic(y) => 3,
                _ => 6,
            };
            next.push((row[j] + change + 2 * usize::from(x.1 != y.1)).min(row[j + 1] + gap(x)).min(next[j] + gap(y)));
        }
        row = next;
    }
    row[b.len()]
}

/// The readings of a homograph, even if we give it only one.
fn all_readings(word: &str) -> Vec<Reading> {
    let mut all = readings(word, Accent::American);
    if all.is_empty() {
        let phonemes = lexicon::find_any_case(word, Accent::American).unwrap().to_owned();
        all.push(Reading { part_of_speech: "NOUN", name: format!("{word}/NOUN"), phonemes, is_usual: true });
    }
    all
}

/// One reading in one example.
struct Candidate {
    /// Its score from the rules.
    prior: f32,
    /// Indices of its weights.
    keys: Vec<usize>,
    is_right: bool,
}

impl Candidate {
    fn score(&self, weights: &[f32]) -> f32 {
        self.prior + self.keys.iter().map(|&key| weights[key]).sum::<f32>()
    }
}

/// Logistic regression with L1 and L2 penalties, by proximal AdaGrad. Several candidates may be right, as the noun and
/// the verb "lead" are.
fn fit(examples: &[&Vec<Candidate>], count: usize) -> Vec<f32> {
    let (mut weights, mut squares) = (vec![0.0f32; count], vec![1.0f32; count]);
    for _ in 0..EPOCHS {
        let mut gradient = vec![0.0f32; count];
        for candidates in examples.iter().filter(|candidates| candidates.iter().any(|c| c.is_right)) {
            let odds: Vec<f32> = candidates.iter().map(|candidate| candidate.score(&weights).exp()).collect();
            let all: f32 = odds.iter().sum();
            let right: f32 = candidates.iter().zip(&odds).filter(|(c, _)| c.is_right).map(|(_, odds)| odds).sum();
            for (candidate, odds) in candidates.iter().zip(&odds) {
                let slope = odds / all - if candidate.is_right { odds / right } else { 0.0 };
                candidate.keys.iter().for_each(|&key| gradient[key] += slope);
            }
        }
        for ((weight, squares), slope) in weights.iter_mut().zip(&mut squares).zip(gradient) {
            *squares += slope * slope;
            let step = RATE / squares.sqrt();
            let moved = *weight - step * slope;
            *weight = moved.signum() * (moved.abs() - step * L1).max(0.0) / (1.0 + step * L2);
        }
    }
    weights.iter().map(|weight| (weight * 10.0).round() / 10.0).collect()
}

/// The weights in the form that [`parse`] reads.
fn table(keys: &BTreeMap<(String, String), usize>, weights: &[f32]) -> String {
    let mut owners = BTreeMap::<&str, BTreeMap<i32, String>>::new();
    for ((owner, feature), &i) in keys.iter().filter(|&(_, &i)| weights[i] != 0.0) {
        *owners.entry(owner).or_default().entry((weights[i] * 10.0).round() as i32).or_default() +=
            &format!(" {feature}");
    }
    let mut table = NOTICE.to_owned();
    for (owner, groups) in owners {
        let groups: String =
            groups.iter().rev().map(|(&tenths, all)| format!(" {}{all}", tenths as f32 / 10.0)).collect();
        writeln!(table, "{owner}:{groups}").unwrap();
    }
    table
}

#[test]
#[ignore = "needs WikipediaHomographData, and rewrites data/heteronym-weights.txt"]
fn learn() {
    let (listed, rules) = (Listed(rows(&folder().join("wordids.tsv"))), parse(&[RULES]));
    let mut keys = BTreeMap::new();
    let mut prepared = Vec::new();
    for example in examples("train") {
        let (words, _) = normalize::read(&example.sentence, Accent::American, Accent::American);
        let mut sentences = words.split_inclusive(|word| word.ends_sentence);
        let mut candidates = Vec::new();
        if let Some((words, i)) = sentences.find_map(|words| Some((words, example.position(words)?))) {
            let features = Features::of(words, i, Accent::American);
            for reading in all_readings(&example.homograph) {
                let index = |(owner, feature): (&str, &str)| {
                    let next = keys.len();
                    *keys.entry((owner.to_owned(), feature.to_owned())).or_insert(next)
                };
                candidates.push(Candidate {
                    prior: reading.score(&features, &rules),
                    keys: reading.keys(&features).map(index).collect(),
                    is_right: listed.nearest(&example.homograph, &reading.phonemes) == Some(&example.answer),
                });
            }
        }
        prepared.push(candidates);
    }

    let mut right = 0;
    for fold in 0..FOLDS {
        let (held_out, rest): (Vec<_>, Vec<_>) = prepared.iter().enumerate().partition(|(i, _)| i % FOLDS == fold);
        let weights = fit(&Vec::from_iter(rest.into_iter().map(|(_, candidates)| candidates)), keys.len());
        for (_, candidates) in held_out {
            let best = candidates.iter().max_by(|a, b| a.score(&weights).total_cmp(&b.score(&weights)));
            right += usize::from(best.is_some_and(|best| best.is_right));
        }
    }
    println!("{FOLDS}-fold cross-validation on train: {right} of {}", prepared.len());
    let weights = fit(&Vec::from_iter(&prepared), keys.len());
    fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/data/heteronym-weights.txt"), table(&keys, &weights)).unwrap();
}

#[test]
#[ignore = "needs WikipediaHomographData"]
fn score() {
    let (listed, eval) = (Listed(rows(&folder().join("wordids.tsv"))), examples("eval"));
    let misaki: fn(&Sentence) -> String = |sentence| sentence.misaki().to_owned();
    for accent in [Accent::American, Accent::British] {
        for (notation, phonemes) in [("misaki", misaki), ("espeak", Sentence::espeak_ipa)] {
            let is_right = |example: &&Example| {
                let spoken = Phonemizer::new(accent).phonemize(&example.sentence).sentences;
                let all = Vec::from_iter(spoken.iter().map(phonemes)).join(" ");
                let position = example.position(&normalize::read(&example.sentence, accent, accent).0);
                let word = position.and_then(|i| all.split(' ').nth(i));
                word.and_then(|word| listed.nearest(&example.homograph, word)) == Some(&example.answer)
            };
            let right = eval.iter().filter(is_right).count();
            println!("{accent:?}, {notation}: {right} of {}", eval.len());
            assert!(right * 100 >= eval.len() * 93);
        }
    }
}
