//! Which tensors a model has, and what each format calls them. Loading and converting both follow this list.

use std::collections::BTreeSet;

use ggml_common::{Error, Result};
use ggml_rs::Checkpoint;

use crate::config::Config;

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const FINAL_NORM: &str = "model.norm.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

/// Parts of transformers' names, and llama.cpp's for them.
const GGUF_NAMES: [(&str, &str); 17] = [
    ("model.embed_tokens.", "token_embd."),
    ("model.norm.", "output_norm."),
    ("lm_head.", "output."),
    ("model.layers.", "blk."),
    (".input_layernorm.", ".attn_norm."),
    (".self_attn.q_proj.", ".attn_q."),
    (".self_attn.k_proj.", ".attn_k."),
    (".self_attn.v_proj.", ".attn_v."),
    (".self_attn.qkv_proj.", ".attn_qkv."),
    (".self_attn.q_norm.", ".attn_q_norm."),
    (".self_attn.k_norm.", ".attn_k_norm."),
    (".self_attn.o_proj.", ".attn_output."),
    (".post_attention_layernorm.", ".ffn_norm."),
    (".mlp.gate_proj.", ".ffn_gate."),
    (".mlp.up_proj.", ".ffn_up."),
    (".mlp.gate_up_proj.", ".ffn_up."),
    (".mlp.down_proj.", ".ffn_down."),
];

pub(crate) fn gguf_name(name: &str) -> String {
    GGUF_NAMES.iter().fold(name.to_owned(), |name, (theirs, ggufs)| name.replace(theirs, ggufs))
}

/// What `checkpoint` calls the tensor that transformers calls `name`.
pub(crate) fn stored_name(checkpoint: &Checkpoint, name: &str) -> String {
    if checkpoint.is_gguf() { gguf_name(name) } else { name.to_owned() }
}

/// One stored linear layer.
pub(crate) struct Linear {
    pub name: &'static str,
    /// `[outputs, inputs]`.
    pub shape: [usize; 2],
    pub bias: bool,
}

pub(crate) fn linear(name: &'static str, shape: [usize; 2]) -> Linear {
    Linear { name, shape, bias: false }
}

impl Linear {
    pub(crate) fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }
}

/// What a block stores beside its two norms.
pub(crate) struct BlockLayout {
    /// Layers whose outputs, side by side, are Q, K and V.
    pub qkv: Vec<Linear>,
    /// Whether each head of Q and K is normalised.
    pub qk_norm: bool,
    pub out: Linear,
    /// Layers whose outputs, side by side, are SwiGLU's gate and what it gates.
    pub gate_up: Vec<Linear>,
    pub down: Linear,
}

/// Every tensor's name in transformers, and its shape.
pub(crate) fn tensors(config: &Config) -> Vec<(String, Vec<usize>)> {
    let Config { vocab, width, head_dim, .. } = *config;
    let block = (config.architecture.block)(config);
    let mut tensors = vec![(config.embedding.to_owned(), vec![vocab, width]), (FINAL_NORM.to_owned(), vec![width])];
    tensors.extend((!config.tied).then(|| (HEAD.to_owned(), vec![vocab, width])));
    for layer in 0..config.layers {
        let mut add = |part: &str, kind: &str, shape: &[usize]| {
            tensors.push((format!("model.layers.{layer}.{part}.{kind}"), shape.to_vec()));
        };
        add("input_layernorm", "weight", &[width]);
        add("post_attention_layernorm", "weight", &[width]);
        if block.qk_norm {
            add("self_attn.q_norm", "weight", &[head_dim]);
            add("self_attn.k_norm", "weight", &[head_dim]);
        }
        for linear in block.qkv.iter().chain([&block.out]).chain(&block.gate_up).chain([&block.down]) {
            add(linear.name, "weight", &linear.shape);
            if linear.bias {
                add(linear.name, "bias", &linear.shape[..1]);
            }
        }
    }
    tensors
}

/// Holds the checkpoint's names and shapes to the config. A tensor too many means a feature that we lack.
pub(crate) fn check(checkpoint: &Checkpoint, config: &Config) -> Result<()> {
    let wrong = |problem| Err(Error::model(checkpoint.path(), problem));
    let mut known: BTreeSet<String> = config.rope.divisors().iter().map(|(name, _)| (*name).to_owned()).collect();
    for (name, shape) in tensors(config) {
        let name = stored_name(checkpoint, &name);
        match checkpoint.tensor(&name) {
            None => return wrong(format!("tensor `{name}` is missing")),
            Some(info) if info.shape != shape => {
                return wrong(format!("tensor `{name}` has shape {:?}, but the config gives {shape:?}", info.shape));
            }
            Some(_) => known.insert(name),
        };
    }
    // Some exports also hold a copy of a tied head, or frequencies that follow from the config.
    let redundant = |name: &str| name == HEAD || name.ends_with(".rotary_emb.inv_freq");
    match checkpoint.tensors().find(|info| !known.contains(&info.name) && !redundant(&info.name)) {
        Some(info) => wrong(format!("tensor `{}` is no part of this {} model", info.name, config.architecture.name)),
        None => Ok(()),
    }
}
