//! Whisper cases from `tests/oracles/make_whisper_case.py`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggml_rs::{DType, HostTensor};
use serde::Deserialize;
use serde_json::Value;

use crate::{fixture, read_json, read_wav, seeded, write_safetensors};

/// A request, and what transformers makes of it greedily.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs, reason = "they are named as in `TranscribeOptions` and `Recognition`")]
pub struct Case {
    /// A file beside `expected.json`.
    pub clip: String,
    pub language: Option<String>,
    pub translate: bool,
    pub prompt: String,
    /// The language that was given or detected.
    pub detected: String,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// In seconds.
    pub token_ends: Vec<f64>,
    pub no_speech: f32,
    pub text: String,
}

/// An `expected.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Expected {
    /// Where a full-size model is.
    pub model: PathBuf,
    /// With the model as it is.
    pub cases: Vec<Case>,
    /// With the small model told that it is not multilingual.
    pub english_only: Vec<Case>,
    /// Codes and names, in the order of their tokens.
    pub languages: Vec<(String, String)>,
}

/// That of the small model, which hears 2 s at a time.
pub fn expected() -> Expected {
    read_json(&fixture("whisper/expected.json"))
}

/// 1.45 s of speech at 16 kHz.
pub fn clip() -> Vec<f32> {
    read_wav(&fixture("whisper/clip.wav")).1
}

/// Makes the small model in `folder`, as transformers saves it.
pub fn write_folder(folder: &Path) {
    write_changed_folder(folder, |_, value| value);
}

/// As [`write_folder`], with what `change` makes of each weight, given its tensor's name.
pub fn write_changed_folder(folder: &Path, change: impl Fn(&str, f32) -> f32) {
    fs::create_dir_all(folder).unwrap();
    for name in ["config.json", "generation_config.json", "tokenizer.json"] {
        fs::copy(fixture("whisper").join(name), folder.join(name)).unwrap();
    }
    let changed = |(name, tensor): (String, HostTensor)| {
        let values: Vec<_> = tensor.to_f32().unwrap().into_iter().map(|value| change(&name, value)).collect();
        HostTensor::from_f32(name, tensor.shape(), &values).unwrap()
    };
    let weights: Vec<_> = seeded::weights(&fixture("whisper/recipe.json")).into_iter().map(changed).collect();
    write_safetensors(&folder.join("model.safetensors"), &weights);
}

/// The small model as one of whisper.cpp's files, with matrices in F32, F16 or Q8_0. Its mel filters are zeros.
pub fn whisper_cpp_file(dtype: DType) -> Vec<u8> {
    let type_id =
        |dtype| [(DType::F32, 0), (DType::F16, 1), (DType::Q8_0, 8)].iter().find(|it| it.0 == dtype).unwrap().1;
    let words = |words: &[usize]| words.iter().flat_map(|&word| (word as u32).to_le_bytes()).collect::<Vec<_>>();
    let config: Value = read_json(&fixture("whisper/config.json"));
    let sizes = "vocab_size max_source_positions d_model encoder_attention_heads encoder_layers max_target_positions \
        d_model decoder_attention_heads decoder_layers num_mel_bins";
    let sizes: Vec<_> = sizes.split(' ').map(|key| config[key].as_u64().unwrap() as usize).collect();
    let file_type = if dtype == DType::Q8_0 { 2007 } else { type_id(dtype) };
    let mut file = [b"lmgg".to_vec(), words(&sizes), words(&[file_type, 80, 201]), vec![0; 80 * 201 * 4]].concat();

    // GPT-2 spells printable bytes as themselves, and numbers the others from U+0100.
    let unprintable: Vec<u8> = (0..=32).chain(127..=160).chain([173]).collect();
    let byte = |letter: char| u8::try_from(letter).unwrap_or_else(|_| unprintable[letter as usize - 256]);
    let tokenizer: Value = read_json(&fixture("whisper/tokenizer.json"));
    let tokens = tokenizer["model"]["vocab"].as_object().unwrap().iter();
    let tokens: BTreeMap<_, Vec<u8>> =
        tokens.map(|(text, id)| (id.as_u64(), text.chars().map(byte).collect())).collect();
    file.extend(words(&[tokens.len()]));
    file.extend(tokens.into_values().flat_map(|token| [words(&[token.len()]), token].concat()));

    let names: BTreeMap<String, String> = read_json(&fixture("whisper/whisper-cpp-names.json"));
    for (name, tensor) in seeded::weights(&fixture("whisper/recipe.json")) {
        let name = &names[&name];
        let is_matrix = tensor.shape().len() == 2 && !name.contains("positional");
        let tensor = if is_matrix { tensor.convert(dtype, 1).unwrap() } else { tensor };
        let shape: Vec<_> = tensor.shape().iter().rev().copied().collect();
        file.extend(words(&[shape.len(), name.len(), type_id(tensor.dtype())]));
        file.extend([&words(&shape), name.as_bytes(), tensor.bytes()].concat());
    }
    file
}
