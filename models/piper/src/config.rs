//! A voice's `.onnx.json`, and the way from text to its phoneme ids.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ggml_common::{Error, Result};
use ggml_phonemes::{Accent, Phonemizer};
use ggml_speech::VoiceInfo;
use serde::Deserialize;

use crate::gguf::Files;
use crate::{Controls, Noise};

/// The most ids or replacements for one phoneme. Published voices have one.
const MAX_EXPANSION: usize = 4;
/// The most symbols in a vowel cluster.
const MAX_CLUSTER: usize = 6;

const START: &str = "^";
const PAD: &str = "_";
const END: &str = "$";

#[derive(Debug, Deserialize)]
pub(crate) struct Config {
    pub(crate) audio: Audio,
    #[serde(default)]
    espeak: Espeak,
    language: Option<Language>,
    #[serde(default)]
    inference: Inference,
    phoneme_type: Option<String>,
    #[serde(default)]
    phoneme_map: BTreeMap<String, Vec<String>>,
    phoneme_id_map: BTreeMap<String, Vec<u32>>,
    /// Runs of symbols that the voice takes as one phoneme.
    vowel_clusters: Option<BTreeSet<Vec<String>>>,
    #[serde(default)]
    num_speakers: usize,
    default_speaker_id: Option<usize>,
    #[serde(default)]
    pub(crate) speaker_id_map: BTreeMap<String, usize>,
}

pub(crate) struct PhonemeIds {
    /// `^ _ p _ p _ … $`.
    pub(crate) ids: Vec<u32>,
    /// Where each symbol is in `ids`, with its pad.
    pub(crate) spans: Vec<Range<usize>>,
    pub(crate) missing: Vec<char>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Audio {
    pub(crate) sample_rate: u32,
}

#[derive(Debug, Default, Deserialize)]
struct Espeak {
    voice: String,
}

#[derive(Debug, Deserialize)]
struct Language {
    code: Option<String>,
    region: Option<String>,
    name_english: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(default)]
struct Inference {
    noise_scale: f32,
    noise_w: f32,
    length_scale: f32,
}

impl Default for Inference {
    fn default() -> Self {
        Self { noise_scale: 0.667, noise_w: 0.8, length_scale: 1.0 }
    }
}

impl Config {
    /// Reads the settings of a model that knows `symbols` ids, and has so many `speakers`.
    pub(crate) fn read(files: &Files, symbols: usize, speakers: usize) -> Result<Self> {
        let (mut config, path) = files.settings::<Self>()?;
        // As in Piper, it means nothing to a voice with one speaker.
        config.default_speaker_id.take_if(|_| speakers == 1);
        config.check(symbols, speakers).map_err(|problem| Error::model(&path, problem))?;
        if speakers > 1 && config.speaker_id_map.is_empty() {
            config.speaker_id_map = (0..speakers).map(|id| (id.to_string(), id)).collect();
        }
        Ok(config)
    }

    fn check(&self, symbols: usize, speakers: usize) -> Result<(), String> {
        if self.num_speakers > speakers {
            return Err(format!("num_speakers is {}, but the model has {speakers}", self.num_speakers));
        }
        if let Some((name, id)) = self.speaker_id_map.iter().find(|&(_, &id)| id >= speakers) {
            return Err(format!("the speaker {name:?} has id {id}, but the model's ids are below {speakers}"));
        }
        if let Some(id) = self.default_speaker_id.filter(|&id| id >= speakers) {
            return Err(format!("default_speaker_id is {id}, but the model's ids are below {speakers}"));
        }
        if !(1_000..=192_000).contains(&self.audio.sample_rate) {
            return Err(format!("the sample rate {} is not between 1000 and 192000", self.audio.sample_rate));
        }
        if let Some(mark) = [START, PAD, END].into_iter().find(|&mark| !self.phoneme_id_map.contains_key(mark)) {
            return Err(format!("phoneme_id_map lacks {mark:?}"));
        }
        for (phoneme, ids) in &self.phoneme_id_map {
            if !(1..=MAX_EXPANSION).contains(&ids.len()) {
                return Err(format!("{phoneme:?} has {} ids, not 1 to {MAX_EXPANSION}", ids.len()));
            }
            if let Some(id) = ids.iter().find(|&&id| id as usize >= symbols) {
                return Err(format!("{phoneme:?} has id {id}, but the model knows only {symbols} ids"));
            }
        }
        if let Some((phoneme, _)) = self.phoneme_map.iter().find(|(_, others)| others.len() > MAX_EXPANSION) {
            return Err(format!("phoneme_map replaces {phoneme:?} with more than {MAX_EXPANSION} phonemes"));
        }
        self.controls().check().map_err(|error| error.to_string())
    }

    pub(crate) fn controls(&self) -> Controls {
        let Inference { noise_scale, noise_w, length_scale } = self.inference;
        Controls {
            noise_scale,
            noise_w,
            length_scale,
            speaker: self.default_speaker_id.unwrap_or(0),
            noise: Noise::Fresh,
        }
    }

    pub(crate) fn phonemizer(&self) -> Result<Phonemizer> {
        let accent = self.accent()?;
        Ok(Phonemizer::new(accent).with_wording(self.wording().unwrap_or(accent)))
    }

    pub(crate) fn phoneme_ids(&self, phonemes: &str) -> PhonemeIds {
        let (map, symbols) = (&self.phoneme_id_map, phonemes.chars().collect::<Vec<_>>());
        let (mut ids, mut spans, mut missing) = ([&map[START][..], &map[PAD]].concat(), Vec::new(), Vec::new());
        while let rest @ [symbol, ..] = &symbols[spans.len()..] {
            let (length, start) = (self.cluster_length(rest), ids.len());
            let itself = [String::from_iter(&rest[..length])];
            for phoneme in self.phoneme_map.get(&itself[0]).map_or(&itself[..], Vec::as_slice) {
                match map.get(phoneme) {
                    Some(found) => ids.extend(found.iter().chain(&map[PAD])),
                    None => missing.push(*symbol),
                }
            }
            spans.extend(std::iter::repeat_n(start..ids.len(), length));
        }
        ids.extend(&map[END]);
        PhonemeIds { ids, spans, missing }
    }

    /// How many of the first symbols are one phoneme: the longest vowel cluster that has an id, or else one.
    fn cluster_length(&self, symbols: &[char]) -> usize {
        let Some(clusters) = &self.vowel_clusters else { return 1 };
        let is_cluster = |symbols: &[char]| {
            clusters.contains(&symbols.iter().map(char::to_string).collect::<Vec<_>>())
                && self.phoneme_id_map.contains_key(&String::from_iter(symbols))
        };
        (2..=MAX_CLUSTER.min(symbols.len())).rfind(|&length| is_cluster(&symbols[..length])).unwrap_or(1)
    }

    /// The accent of its speakers, or their language if that is not English.
    pub(crate) fn voice_info(&self) -> VoiceInfo {
        let language = self.language.as_ref().and_then(|language| language.name_english.as_deref());
        match self.accent().map(|accent| self.wording().unwrap_or(accent)) {
            Ok(Accent::American) => VoiceInfo::new("American English", None),
            Ok(_) => VoiceInfo::new("British English", None),
            Err(_) => VoiceInfo::new(language.unwrap_or(&self.espeak.voice), None),
        }
    }

    /// How the speaker's country words numbers and dates, if the file names it.
    fn wording(&self) -> Option<Accent> {
        let Language { code, region, .. } = self.language.as_ref()?;
        let in_code = || code.as_deref()?.split(['_', '-']).nth(1);
        let region = region.as_deref().filter(|region| !region.is_empty()).or_else(in_code)?;
        Some(if region.eq_ignore_ascii_case("US") { Accent::American } else { Accent::British })
    }

    /// The accent that the voice was trained on. Many `en_US` voices declare `en`, which is British.
    fn accent(&self) -> Result<Accent> {
        if let Some(kind) = self.phoneme_type.as_ref().filter(|&kind| kind != "espeak") {
            return Err(Error::Request(format!(
                "this voice takes {kind:?} symbols, but text is read only as espeak's"
            )));
        }
        let voice = &self.espeak.voice;
        match voice.to_ascii_lowercase().split(['-', '+']).collect::<Vec<_>>()[..] {
            ["en", "us", ..] => Ok(Accent::American),
            ["en", ..] => Ok(Accent::British),
            _ => Err(Error::Request(format!("this voice's language is {voice:?}, but only English text can be read"))),
        }
    }
}
