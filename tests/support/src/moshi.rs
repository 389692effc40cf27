//! Small Moshi and PersonaPlex folders, and what the `moshi` package says with them. See `make_moshi_case.py`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggml_rs::{DType, HostTensor, TensorInfo, write_gguf};
use serde::Deserialize;
use serde_json::json;

use crate::{fixture, read_json, seeded, write_safetensors};

/// The codec's file in a folder.
pub const MIMI: &str = "tokenizer-e351c8d8-checkpoint125.safetensors";
/// The tokeniser's file in a folder.
pub const TOKENIZER: &str = "tokenizer_spm_32k_3.model";
/// The text prompt of the case `prompted`.
pub const ROLE: &str = "You work for a café.";

/// Which weights a folder has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// Fast enough for calls of many minutes.
    Moshi,
    /// As fast. It takes [`voice`], and prompts of up to 249 frames.
    PersonaPlex,
    /// A Moshi whose rows divide into Q8_0's blocks, and whose heads suit fused attention.
    Wider,
}

/// Writes a whole model in PyTorch's layout: the weights, `config.json`, Mimi and the tokeniser.
pub fn write_folder(model: Model, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    write_safetensors(&folder.join("model.safetensors"), weights(model).values());
    write_safetensors(&folder.join(MIMI), seeded::weights(&fixture("moshi/mimi.recipe.json")).values());
    fs::copy(fixture("moshi/tokenizer.model"), folder.join(TOKENIZER)).unwrap();
    write_config(folder, 250);
}

/// Sets the frames that the model in `folder` remembers.
pub fn write_config(folder: &Path, context: usize) {
    let config = json!({"num_heads": 2, "depformer_num_heads": 2, "context": context});
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
}

/// A `.pt` voice for [`Model::PersonaPlex`].
pub fn voice() -> PathBuf {
    fixture("moshi/voice.pt")
}

/// The language model's tensors under their published names.
pub fn weights(model: Model) -> BTreeMap<String, HostTensor> {
    let recipe = if model == Model::Wider { "moshi/small.recipe.json" } else { "moshi/tiny.recipe.json" };
    let mut all = seeded::weights(&fixture(recipe));
    if model == Model::Moshi {
        for step in 8..16 {
            let parts = [format!("depformer_in.{step}."), format!("linears.{step}."), format!("gating.{step}.")];
            let embedding = format!("depformer_emb.{}.", step - 1);
            all.retain(|name, _| !parts.iter().chain([&embedding]).any(|part| name.contains(part)));
        }
        for tensor in all.values_mut().filter(|tensor| is_stacked(tensor.name())) {
            *tensor = part(tensor, 0, 2);
        }
    }
    all
}

/// Whether a tensor holds a matrix for each of the depformer's steps.
pub fn is_stacked(name: &str) -> bool {
    name.starts_with("depformer.") && name.contains("self_attn")
}

/// One of `count` equal parts of a matrix's rows.
pub fn part(matrix: &HostTensor, index: usize, count: usize) -> HostTensor {
    let bytes = matrix.bytes().chunks(matrix.bytes().len() / count).nth(index).unwrap();
    HostTensor::new(matrix.name(), matrix.dtype(), [matrix.shape()[0] / count, matrix.shape()[1]], bytes.into())
        .unwrap()
}

/// Writes a Moshi as candle's `model.q8.gguf` has it: version 2, no metadata, and every matrix in `dtype`.
pub fn write_candle(model: Model, path: &Path, dtype: DType) {
    let mut all = BTreeMap::new();
    for (name, tensor) in weights(model) {
        let tensor = if tensor.shape().len() == 2 { tensor.convert(dtype, 1).unwrap() } else { tensor };
        let mut add = |name: String, tensor: HostTensor| all.insert(name, tensor);
        let in_layer =
            |step: &str, layer: &str, rest: &str| format!("depformer.{step}.transformer.layers.{layer}.{rest}");
        match name.splitn(4, '.').collect::<Vec<_>>()[..] {
            ["depformer_in", step, _] => add(format!("depformer.{step}.linear_in.weight"), tensor),
            ["linears", step, _] => add(format!("depformer.{step}.linear_out.weight"), tensor),
            ["depformer_text_emb", _] => add("depformer.0.emb.weight".into(), tensor),
            ["depformer_emb", at, _] => add(format!("depformer.{}.emb.weight", at.parse::<u8>().unwrap() + 1), tensor),
            ["depformer", _, layer, rest] => match rest.strip_prefix("gating.").and_then(|rest| rest.split_once('.')) {
                Some((step, rest)) => add(in_layer(step, layer, &format!("gating.{rest}")), tensor),
                None => {
                    let own = |step| if is_stacked(&name) { part(&tensor, step, 8) } else { tensor.clone() };
                    all.extend((0..8).map(|step| (in_layer(&step.to_string(), layer, rest), own(step))));
                    None
                }
            },
            _ => add(name, tensor),
        };
    }
    let infos: Vec<_> =
        all.iter().map(|(name, tensor)| TensorInfo::new(name, tensor.dtype(), tensor.shape())).collect();
    write_gguf(path, &BTreeMap::new(), &infos, |info| Ok(all[&info.name].clone())).unwrap();
    let mut bytes = fs::read(path).unwrap();
    bytes[4] = 2;
    fs::write(path, bytes).unwrap();
}

/// Frames of 8 codes, as the oracle makes them.
pub fn codes(name: &str, frames: usize) -> Vec<[u32; 8]> {
    let all: Vec<_> =
        seeded::uniform(1, name, 8 * frames).iter().map(|value| ((value + 1.0) * 1024.0) as u32).collect();
    all.as_chunks().0.to_vec()
}

/// A greedy call on `codes("user", ..)`. Each list has an entry for each step, with the text and then the codes.
#[derive(Deserialize)]
pub struct Expected {
    /// For `config.json`.
    pub context: usize,
    /// The acoustic delay.
    pub delay: usize,
    /// The likeliest tokens.
    pub drawn: Vec<[u32; 9]>,
    /// Their logits.
    pub logits: Vec<[f32; 9]>,
    /// How far those lead the next largest.
    pub margins: Vec<[f32; 9]>,
    /// What came out, with the delays undone.
    pub frames: Vec<Option<[u32; 9]>>,
}

/// A short greedy call with [`Model::Moshi`], none of whose tokens is a near tie.
pub struct Spoken {
    /// The user's samples.
    pub heard: Vec<f32>,
    /// The model's, which are a frame fewer.
    pub samples: Vec<f32>,
    /// Its text.
    pub text: String,
}

/// The one such call.
pub fn spoken() -> Spoken {
    let case: serde_json::Value = read_json(&fixture("moshi/spoken.json"));
    let [seed, frames] = ["seed", "frames"].map(|key| case[key].as_u64().unwrap());
    let bytes = fs::read(fixture("moshi/spoken.f32")).unwrap();
    Spoken {
        heard: seeded::uniform(seed, "speech", 1920 * frames as usize),
        samples: bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        text: case["text"].as_str().unwrap().into(),
    }
}
