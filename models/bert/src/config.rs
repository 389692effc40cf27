//! BERT's sizes, from `config.json` or from a GGUF's keys.

use ggml_rs::{Checkpoint, Value};
use serde_json::{Value as Json, json};

use crate::names::Names;

const MAX_LAYERS: usize = 512;
/// For every other size, each of which a tensor must also have.
const MAX_SIZE: usize = 1 << 22;

#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub vocab: usize,
    pub positions: usize,
    pub segments: usize,
    pub width: usize,
    /// The width inside a feed-forward layer.
    pub hidden: usize,
    pub heads: usize,
    pub layers: usize,
    pub eps: f32,
}

impl Config {
    pub(crate) fn of_json(config: &Json) -> Result<Self, String> {
        let fixed = [
            ("model_type", json!("bert")),
            ("hidden_act", json!("gelu")),
            ("position_embedding_type", json!("absolute")),
            ("is_decoder", json!(false)),
        ];
        for (key, supported) in fixed {
            if !config[key].is_null() && config[key] != supported {
                return Err(format!("`{key}` is {:.60}, and only {supported} is supported", config[key].to_string()));
            }
        }
        let size = |key: &str, most| in_range(key, config[key].as_u64().and_then(|size| size.try_into().ok()), most);
        let eps = config.get("layer_norm_eps").map_or(Some(1e-12), Json::as_f64);
        Self {
            vocab: size("vocab_size", MAX_SIZE)?,
            positions: size("max_position_embeddings", MAX_SIZE)?,
            segments: size("type_vocab_size", MAX_SIZE)?,
            width: size("hidden_size", MAX_SIZE)?,
            hidden: size("intermediate_size", MAX_SIZE)?,
            heads: size("num_attention_heads", MAX_SIZE)?,
            layers: size("num_hidden_layers", MAX_LAYERS)?,
            eps: epsilon("layer_norm_eps", eps)?,
        }
        .checked()
    }

    pub(crate) fn of_gguf(checkpoint: &Checkpoint, names: &Names) -> Result<Self, String> {
        const EPS: &str = "bert.attention.layer_norm_epsilon";
        let keys = checkpoint.metadata();
        match keys.get("general.architecture").and_then(Value::as_str).unwrap_or_default() {
            "bert" => {}
            other => return Err(format!("`general.architecture` is \"{other:.60}\", and only \"bert\" is supported")),
        }
        if keys.get("bert.attention.causal").is_some_and(|causal| causal.as_bool() != Some(false)) {
            return Err("`bert.attention.causal` is set, and only an encoder is supported".into());
        }
        let size = |key: &str, most| in_range(key, keys.get(key).and_then(Value::as_usize), most);
        let words = format!("{}.weight", names.words);
        let vocab = checkpoint.tensor(&words).and_then(|info| info.shape.first().copied());
        Self {
            vocab: vocab.ok_or_else(|| format!("tensor `{words}` is missing"))?,
            positions: size("bert.context_length", MAX_SIZE)?,
            segments: size("tokenizer.ggml.token_type_count", MAX_SIZE)?,
            width: size("bert.embedding_length", MAX_SIZE)?,
            hidden: size("bert.feed_forward_length", MAX_SIZE)?,
            heads: size("bert.attention.head_count", MAX_SIZE)?,
            layers: size("bert.block_count", MAX_LAYERS)?,
            eps: epsilon(EPS, keys.get(EPS).and_then(Value::as_f64))?,
        }
        .checked()
    }

    fn checked(self) -> Result<Self, String> {
        match self.width.is_multiple_of(self.heads) {
            true => Ok(self),
            false => Err(format!("a width of {} does not divide among {} heads", self.width, self.heads)),
        }
    }
}

fn in_range(key: &str, size: Option<usize>, most: usize) -> Result<usize, String> {
    size.filter(|size| (1..=most).contains(size))
        .ok_or_else(|| format!("`{key}` must be a whole number from 1 to {most}"))
}

fn epsilon(key: &str, eps: Option<f64>) -> Result<f32, String> {
    let eps = eps.map(|eps| eps as f32).filter(|&eps| eps > 0.0 && eps < 1.0);
    eps.ok_or_else(|| format!("`{key}` must be a number between 0 and 1"))
}
