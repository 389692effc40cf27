//! Mimi cases from `tests/oracles/make_mimi_case.py`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use ggml_rs::{Checkpoint, HostTensor};
use serde::Deserialize;

use crate::{fixture, read_json, rounds_operands, seeded, snr_db, write_safetensors};

#[derive(Deserialize)]
struct Expected {
    samples: usize,
    step: usize,
    few: usize,
    codes: Vec<Vec<u32>>,
    semantic: usize,
    near_ties: BTreeSet<(usize, usize, u32)>,
}

/// One codec in both layouts, with what transformers makes of a clip.
pub struct Case {
    /// transformers' folder.
    pub transformers: PathBuf,
    /// Kyutai's file.
    pub kyutai: PathBuf,
    /// The input, which ends within a frame.
    pub clip: Vec<f32>,
    /// Its frames, from every codebook.
    pub codes: Vec<Vec<u32>>,
    /// A smaller number of codebooks whose audio is known too.
    pub few: usize,
    /// One sample in every `step` of what all codebooks give, and of what the first few do.
    audio: [Vec<f32>; 2],
    step: usize,
    /// The codebooks of the first chain.
    semantic: usize,
    /// The frame, codebook and code of each entry that is nearly as close as the reference's choice.
    near_ties: BTreeSet<(usize, usize, u32)>,
}

impl Case {
    /// A case that the script wrote whole.
    pub fn open(folder: &Path) -> Self {
        Self::with_expected(folder, folder)
    }

    /// Makes the weights of a committed case in `folder`. `small` has the published rate, frame, window and codebook
    /// size, and 8 codebooks. `odd` has nothing as published.
    pub fn write(name: &str, folder: &Path) -> Self {
        let source = fixture("mimi").join(name);
        let (case, weights) = (Self::with_expected(folder, &source), seeded::weights(&source.join("recipe.json")));
        fs::create_dir_all(&case.transformers).unwrap();
        fs::copy(source.join("config.json"), case.transformers.join("config.json")).unwrap();
        write_safetensors(&case.transformers.join("model.safetensors"), weights.values());

        let heads =
            read_json::<serde_json::Value>(&source.join("config.json"))["num_attention_heads"].as_u64().unwrap();
        let interleaved = |rows: HostTensor| {
            let (heads, width) = (heads as usize, rows.shape()[0]);
            rows.reshape([heads, 2, width / heads / 2, width])?.permute([0, 2, 1, 3])?.reshape([width, width])
        };
        let stored = |name: &str| {
            let [q, k, v] = ["q_proj", "k_proj", "v_proj"].map(|part| weights[&name.replace("q_proj", part)].clone());
            if name.contains("q_proj") { HostTensor::concat([interleaved(q)?, interleaved(k)?, v]) } else { Ok(q) }
        };
        let names: BTreeMap<String, String> = read_json(&source.join("kyutai-names.json"));
        let renamed: Vec<_> = names.iter().map(|(name, kyutai)| stored(name).unwrap().renamed(kyutai)).collect();
        write_safetensors(&case.kyutai, &renamed);
        case
    }

    fn with_expected(folder: &Path, source: &Path) -> Self {
        let Expected { samples, step, few, codes, semantic, near_ties } = read_json(&source.join("expected.json"));
        let signals = Checkpoint::open(source.join("expected.safetensors")).unwrap();
        let read = |name| signals.read(name).and_then(|signal| signal.to_f32());
        Self {
            transformers: folder.join("transformers"),
            kyutai: folder.join("kyutai.safetensors"),
            clip: read("clip").unwrap_or_else(|_| seeded_clip(samples)),
            audio: ["audio", "audio_of_few"].map(|name| read(name).unwrap()),
            codes,
            few,
            step,
            semantic,
            near_ties,
        }
    }

    /// The first `codebooks` codes of every frame, in turn.
    pub fn first_codes(&self, codebooks: usize) -> Vec<u32> {
        self.codes.iter().flat_map(|frame| &frame[..codebooks]).copied().collect()
    }

    /// Asserts that `codes` are those of the clip's first frames. A GPU may pick a code that nearly ties in the reference,
    /// and the rest of that chain then quantises another residual.
    #[track_caller]
    pub fn assert_codes(&self, codes: &[u32], codebooks: usize) {
        for (frame, codes) in codes.chunks(codebooks).enumerate() {
            let semantic = self.semantic.min(codes.len());
            for mut chain in [0..semantic, semantic..codes.len()] {
                if let Some(book) = chain.find(|&book| codes[book] != self.codes[frame][book]) {
                    let (ours, theirs) = (codes[book], self.codes[frame][book]);
                    let is_allowed = rounds_operands() && self.near_ties.contains(&(frame, book, ours));
                    assert!(is_allowed, "code {book} of frame {frame} is {ours}, not {theirs}");
                }
            }
        }
    }

    /// The samples of a decoding that the case knows.
    pub fn thinned(&self, audio: &[f32]) -> Vec<f32> {
        audio.iter().step_by(self.step).copied().collect()
    }

    /// What [`Self::thinned`] should give, for all the codebooks or for [`Self::few`].
    pub fn audio(&self, codebooks: usize) -> &[f32] {
        &self.audio[[self.codes[0].len(), self.few].iter().position(|&known| known == codebooks).unwrap()]
    }

    /// How close the start of a decoding is, in decibels, in the worst of its ten parts.
    #[track_caller]
    pub fn audio_db(&self, audio: &[f32], codebooks: usize) -> f64 {
        let audio = self.thinned(audio);
        let part = audio.len().div_ceil(10);
        let parts = audio.chunks(part).zip(self.audio(codebooks)[..audio.len()].chunks(part));
        parts.map(|(actual, expected)| snr_db(actual, expected)).min_by(f64::total_cmp).unwrap()
    }
}

fn seeded_clip(samples: usize) -> Vec<f32> {
    let levels = seeded::uniform(0, "levels", samples.div_ceil(1000));
    seeded::uniform(0, "clip", samples).iter().enumerate().map(|(at, noise)| noise * levels[at / 1000]).collect()
}
