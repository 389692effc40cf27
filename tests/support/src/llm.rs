//! Tiny language models with seeded weights, and what transformers computes with them. All share a byte-level tokeniser
//! and a ChatML template, so each can chat, in gibberish. `tests/oracles/make_llm_fixtures.py` makes the fixtures.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggml_rs::{Checkpoint, HostTensor, TensorInfo, Value};
use serde::Deserialize;

use crate::{fixture, read_json, seeded};

/// The tiny models that come in both formats. `llama3` has Llama 3's RoPE scaling and biases; `phi3-partial` rotates
/// only part of each head; `phi3-window` has a sliding window, and calls LongRoPE `yarn`.
pub const MODELS: [&str; 7] = ["llama", "llama3", "qwen2", "qwen3", "phi3", "phi3-partial", "phi3-window"];

/// One more, with no [`Gguf`]: Qwen2 with a sliding window on every layer.
pub const QWEN2_WINDOW: &str = "qwen2-window";

/// Later families, from `tests/oracles/make_llm_family_fixtures.py`. They have no [`Gguf::new`], and all but `ministral`
/// have a [`Converted`]. `qwen35`, `gemma3`, `gemma4` and `ministral3` are stored beside a vision tower.
pub const FAMILIES: [&str; 12] = [
    "qwen3-moe",
    "qwen35",
    "qwen35-moe",
    "gemma3",
    "gemma4",
    "gemma4-moe",
    "gpt-oss",
    "gpt-oss-float",
    "mistral",
    "ministral",
    "smollm3",
    "ministral3",
];

/// The user's message in [`Expected::chat`].
pub const QUESTION: &str = "Hello there";

/// The context of [`Expected::perplexity`].
pub const PERPLEXITY_CONTEXT: usize = 128;

/// Tensors by name.
pub type Tensors = BTreeMap<String, HostTensor>;

/// What transformers computes with one model, in F32.
#[derive(Deserialize)]
pub struct Expected {
    /// A random text.
    pub ids: Vec<u32>,
    /// The lengths of the starts of it that [`logits`] has a row for.
    pub lengths: Vec<usize>,
    /// Continuations that stay below LongRoPE's switch, cross it, and start past it. They run past any stop id.
    pub greedy: Vec<Greedy>,
    /// The start of the reply to [`QUESTION`], which has no stop id.
    pub chat: Greedy,
    /// That of the fixture `llm/text.txt`.
    pub perplexity: f64,
}

/// A prompt, and its most likely tokens one after another.
#[derive(Deserialize)]
pub struct Greedy {
    /// The prompt.
    pub prompt_ids: Vec<u32>,
    /// The continuation.
    pub ids: Vec<u32>,
    /// The log-probability of each of `ids`.
    pub logprobs: Vec<f32>,
    /// The first of `ids` that leads by so little that a GPU's rounding may choose another.
    pub first_tie: Option<usize>,
}

fn file(model: &str, name: &str) -> PathBuf {
    fixture("llm").join(model).join(name)
}

/// The reference's answers for one of [`MODELS`].
pub fn expected(model: &str) -> Expected {
    read_json(&file(model, "expected.json"))
}

/// The reference's logits after each of [`Expected::lengths`].
pub fn logits(model: &str) -> Vec<Vec<f32>> {
    let logits = Checkpoint::open(file(model, "logits.safetensors")).unwrap().read("logits").unwrap();
    logits.to_f32().unwrap().chunks(logits.shape()[1]).map(<[f32]>::to_vec).collect()
}

/// The weights, under transformers' names.
pub fn weights(model: &str) -> Tensors {
    seeded::weights(&file(model, "weights.json"))
}

/// Writes one of [`MODELS`] into `folder`, as transformers would.
pub fn write_folder(model: &str, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    for source in [file(model, "config.json"), fixture("llm/tokenizer.json"), fixture("llm/tokenizer_config.json")] {
        fs::write(folder.join(source.file_name().unwrap()), fs::read(&source).unwrap()).unwrap();
    }
    crate::write_safetensors(&folder.join("model.safetensors"), weights(model).values());
}

/// A GGUF's contents, to be changed and then written.
#[derive(Clone)]
pub struct Gguf {
    /// The keys and values.
    pub metadata: BTreeMap<String, Value>,
    /// The tensors.
    pub tensors: Tensors,
}

/// Each key's type, and its value or array of values.
pub(crate) type TypedMetadata = BTreeMap<String, BTreeMap<String, serde_json::Value>>;

#[derive(Deserialize)]
struct GgufLayout {
    metadata: TypedMetadata,
    /// The source of each tensor, and of each of its rows if they move.
    tensors: BTreeMap<String, (String, Option<Vec<usize>>)>,
    rope: BTreeMap<String, Vec<f32>>,
}

impl Gguf {
    /// One of [`MODELS`] in F32, as Python's `gguf` package laid it out.
    pub fn new(model: &str) -> Self {
        let (layout, weights): (GgufLayout, _) = (read_json(&file(model, "gguf.json")), weights(model));
        let moved = layout.tensors.into_iter().map(|(name, (source, order))| {
            let (shape, values) = (weights[&source].shape(), weights[&source].to_f32().unwrap());
            let rows: Vec<_> = values.chunks(values.len() / shape[0]).collect();
            let order = order.unwrap_or_else(|| (0..shape[0]).collect());
            HostTensor::from_f32(name, shape, &order.iter().flat_map(|&row| rows[row]).copied().collect::<Vec<_>>())
        });
        let rope = layout.rope.iter().map(|(name, values)| HostTensor::from_f32(name, [values.len()], values));
        let tensors = moved.chain(rope).map(Result::unwrap).map(|tensor| (tensor.name().to_owned(), tensor));
        Self { metadata: with_vocabulary(layout.metadata), tensors: tensors.collect() }
    }

    /// Reads a whole file.
    pub fn read(path: &Path) -> Self {
        let file = Checkpoint::open(path).unwrap();
        let tensors = file.tensors().map(|info| (info.name.clone(), file.read(&info.name).unwrap()));
        Self { metadata: file.metadata().clone(), tensors: tensors.collect() }
    }

    /// Writes the file.
    pub fn write(&self, path: &Path) {
        let describe = |(name, tensor): (&String, &HostTensor)| TensorInfo::new(name, tensor.dtype(), tensor.shape());
        let infos: Vec<_> = self.tensors.iter().map(describe).collect();
        ggml_rs::write_gguf(path, &self.metadata, &infos, |info| Ok(self.tensors[&info.name].clone())).unwrap();
    }
}

/// What llama.cpp's converter makes of one of [`FAMILIES`].
pub struct Converted {
    /// The keys and values.
    pub metadata: BTreeMap<String, Value>,
    /// Each tensor's shape, its type, and its [`fingerprint`].
    pub tensors: BTreeMap<String, (Vec<usize>, String, f64)>,
}

impl Converted {
    /// `None` if the converter loses part of the model.
    pub fn of(model: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Stored {
            metadata: TypedMetadata,
            tensors: BTreeMap<String, (Vec<usize>, String, f64)>,
        }
        let Stored { metadata, tensors } = (model != "ministral").then(|| read_json(&file(model, "converted.json")))?;
        Some(Self { metadata: with_vocabulary(metadata), tensors })
    }
}

/// The product of a tensor with a vector that is seeded by its name.
pub fn fingerprint(tensor: &HostTensor) -> f64 {
    let values = tensor.to_f32().unwrap();
    let products = values.iter().zip(seeded::uniform(0, tensor.name(), values.len()));
    products.map(|(&value, factor)| f64::from(value) * f64::from(factor)).sum()
}

fn with_vocabulary(metadata: TypedMetadata) -> BTreeMap<String, Value> {
    let vocabulary: TypedMetadata = read_json(&fixture("llm/tokenizer-gguf.json"));
    typed_values(metadata).chain(typed_values(vocabulary)).collect()
}

pub(crate) fn typed_values(metadata: TypedMetadata) -> impl Iterator<Item = (String, Value)> {
    metadata.into_iter().map(|(key, mut typed)| {
        let (kind, json) = typed.pop_first().unwrap();
        (key, value(&kind, &json))
    })
}

fn value(kind: &str, json: &serde_json::Value) -> Value {
    match (json.as_array(), kind) {
        (Some(items), _) => Value::Array(items.iter().map(|item| value(kind, item)).collect()),
        (None, "UINT32") => Value::U32(u32::deserialize(json).unwrap()),
        (None, "INT32") => Value::I32(i32::deserialize(json).unwrap()),
        (None, "FLOAT32") => Value::F32(f32::deserialize(json).unwrap()),
        (None, "BOOL") => Value::Bool(bool::deserialize(json).unwrap()),
        (None, "STRING") => Value::String(String::deserialize(json).unwrap()),
        (None, other) => panic!("the fixtures have no values of type {other}"),
    }
}
