//! What each format calls BERT's tensors.

use std::collections::BTreeMap;

use ggml_rs::{Checkpoint, Role};

/// The names before `.weight` and `.bias`. Those from `qkv` to `output_norm` follow `layers` and a number.
pub(crate) struct Names {
    pub words: &'static str,
    pub positions: &'static str,
    pub segments: &'static str,
    pub embedding_norm: &'static str,
    pub layers: &'static str,
    pub qkv: [&'static str; 3],
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    pub output_norm: &'static str,
    pub pooler: &'static str,
    pub classifier: &'static str,
}

/// transformers' `BertModel`.
const BARE: Names = Names {
    words: "embeddings.word_embeddings",
    positions: "embeddings.position_embeddings",
    segments: "embeddings.token_type_embeddings",
    embedding_norm: "embeddings.LayerNorm",
    layers: "encoder.layer",
    qkv: ["attention.self.query", "attention.self.key", "attention.self.value"],
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    output_norm: "output.LayerNorm",
    pooler: "pooler.dense",
    classifier: "classifier",
};

/// The same inside a model with a head, such as `BertForSequenceClassification`.
const WITH_HEAD: Names = Names {
    words: "bert.embeddings.word_embeddings",
    positions: "bert.embeddings.position_embeddings",
    segments: "bert.embeddings.token_type_embeddings",
    embedding_norm: "bert.embeddings.LayerNorm",
    layers: "bert.encoder.layer",
    pooler: "bert.pooler.dense",
    ..BARE
};

const GGUF: Names = Names {
    words: "token_embd",
    positions: "position_embd",
    segments: "token_types",
    embedding_norm: "token_embd_norm",
    layers: "blk",
    qkv: ["attn_q", "attn_k", "attn_v"],
    attention_output: "attn_output",
    attention_norm: "attn_output_norm",
    up: "ffn_up",
    down: "ffn_down",
    output_norm: "layer_output_norm",
    pooler: "cls",
    classifier: "cls.output",
};

impl Names {
    pub(crate) fn of(checkpoint: &Checkpoint) -> &'static Self {
        match checkpoint.is_gguf() {
            true => &GGUF,
            false if checkpoint.tensors().any(|info| info.name.starts_with("bert.")) => &WITH_HEAD,
            false => &BARE,
        }
    }

    /// What loading does with each tensor that a model of so many layers may have.
    pub(crate) fn roles(&self, layers: usize, has_classifier: bool) -> BTreeMap<String, Role> {
        let head = if has_classifier { Role::Weight } else { Role::Unused };
        let tables = [(self.words, Role::Table), (self.positions, Role::Weight), (self.segments, Role::Weight)];
        let mut roles = BTreeMap::from(tables.map(|(name, role)| (format!("{name}.weight"), role)));
        let mut add = |name: &str, role| roles.extend(["weight", "bias"].map(|part| (format!("{name}.{part}"), role)));
        add(self.embedding_norm, Role::Weight);
        add(self.pooler, head);
        add(self.classifier, head);
        let others = [self.attention_output, self.attention_norm, self.up, self.down, self.output_norm];
        for layer in 0..layers {
            for name in self.qkv.iter().chain(&others) {
                add(&format!("{}.{layer}.{name}", self.layers), Role::Matrix);
            }
        }
        roles
    }
}

/// Whether a tensor is one of transformers' buffers, or belongs to a head for pre-training.
pub(crate) fn is_spare(name: &str) -> bool {
    ["embeddings.position_ids", "embeddings.token_type_ids"].iter().any(|buffer| name.ends_with(buffer))
        || ["cls.predictions.", "cls.seq_relationship."].iter().any(|head| name.starts_with(head))
}
