//! Chooses among the readings of a word like "record", "bass" or "Polish", with a log-linear model of its context.
//!
//! A reading's label is its part of speech, and then any sense: `VERB`, `NOUN.fish`. Its score is the sum of the
//! weights that its part of speech and the reading itself give to each of the [`features`].

mod features;
#[cfg(test)]
mod training;

use std::collections::HashMap;
use std::sync::LazyLock;

use self::features::Features;
use super::{add_ending, lexicon};
use crate::Accent;
use crate::word::Word;

const RULES: &str = include_str!("../../../data/heteronym-rules.txt");
const LEARNT: &str = include_str!("../../../data/heteronym-weights.txt");

/// By owner, which is a part of speech or a reading, and by feature.
type Weights<'a> = HashMap<(&'a str, &'a str), f32>;

struct Reading {
    part_of_speech: &'static str,
    /// The word without any "-s", and the label: `record/VERB`.
    name: String,
    phonemes: String,
    /// Whether it sounds as the lexicon's default does.
    is_usual: bool,
}

impl Reading {
    /// The keys of the weights that make up its score.
    fn keys<'a>(&'a self, features: &'a Features) -> impl Iterator<Item = (&'a str, &'a str)> {
        let shared = features.grammar.iter().map(|feature| (self.part_of_speech, feature.as_str()));
        let own = features.grammar.iter().chain(&features.topic).map(|feature| (self.name.as_str(), feature.as_str()));
        shared.chain(own).chain(self.is_usual.then_some(("ANY", "usual")))
    }

    fn score(&self, features: &Features, weights: &Weights) -> f32 {
        self.keys(features).filter_map(|key| weights.get(&key)).sum()
    }
}

/// The phonemes of `words[i]`, if it is a heteronym.
pub(crate) fn choose(words: &[Word], i: usize, accent: Accent) -> Option<String> {
    static WEIGHTS: LazyLock<Weights> = LazyLock::new(|| parse(&[RULES, LEARNT]));
    let readings = readings(&words[i].text.to_ascii_lowercase(), accent);
    if readings.is_empty() {
        return None;
    }
    let features = Features::of(words, i, accent);
    let scored = readings.into_iter().map(|reading| (reading.score(&features, &WEIGHTS), reading.phonemes));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, phonemes)| phonemes)
}

/// The readings of a word in lower case. "Exports" has those of "export" that can take its ending.
fn readings(word: &str, accent: Accent) -> Vec<Reading> {
    let stem = without_s(word).unwrap_or(word);
    let (mut listed, mut readings, mut ending) = (word, lexicon::readings(word, accent), "");
    if readings.is_empty() && stem != word {
        (listed, readings, ending) = (stem, lexicon::readings(stem, accent), "s");
        readings.retain(|(label, _)| label.starts_with("NOUN") || label.starts_with("VERB"));
    }
    let reading = |(label, phonemes): (&'static str, &str)| Reading {
        part_of_speech: label.split_once('.').map_or(label, |(part, _)| part),
        name: format!("{stem}/{label}"),
        phonemes: add_ending(phonemes, ending, accent),
        is_usual: lexicon::find(listed, accent) == Some(phonemes),
    };
    readings.into_iter().map(reading).collect()
}

fn without_s(word: &str) -> Option<&str> {
    let after_sibilant = ["sses", "shes", "ches", "xes"].iter().any(|ending| word.ends_with(ending));
    word.strip_suffix(if after_sibilant { "es" } else { "s" }).filter(|_| !word.ends_with("ss"))
}

/// Adds up tables in which each line has owners, a colon, and then weights, each followed by the features that have it.
/// An indented line goes on from the one before.
fn parse<'a>(tables: &[&'a str]) -> Weights<'a> {
    let mut weights = Weights::new();
    let (mut owners, mut weight) = ("", 0.0);
    for mut line in tables.iter().flat_map(|table| table.lines()).filter(|line| !line.starts_with('#')) {
        if let Some(parts) = line.split_once(':') {
            (owners, line) = parts;
        }
        for token in line.split_ascii_whitespace() {
            match token.parse() {
                Ok(number) => weight = number,
                Err(_) => owners.split(' ').for_each(|owner| *weights.entry((owner, token)).or_default() += weight),
            }
        }
    }
    weights
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_weight_belongs_to_a_reading() {
        for accent in [Accent::British, Accent::American] {
            let owners: std::collections::BTreeSet<_> = parse(&[RULES, LEARNT]).into_keys().map(|key| key.0).collect();
            let is_unused = |owner: &&str| {
                let Some((stem, _)) = owner.split_once('/') else { return false };
                let forms = ["", "s", "es"].iter().flat_map(|ending| readings(&format!("{stem}{ending}"), accent));
                forms.map(|reading| reading.name).all(|name| name != *owner)
            };
            assert_eq!(owners.into_iter().filter(is_unused).collect::<Vec<_>>(), [""; 0]);
        }
    }
}
