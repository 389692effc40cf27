//! What each format calls the tensors.

/// The names that differ between the formats.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) encoder: &'static str,
    pub(crate) decoder: &'static str,
    pub(crate) positions: &'static str,
    pub(crate) embedding: &'static str,
    pub(crate) layers: &'static str,
    pub(crate) encoder_norm: &'static str,
    pub(crate) decoder_norm: &'static str,
    /// Each of these two is a norm and the layer after it.
    pub(crate) attention: [&'static str; 2],
    pub(crate) cross_attention: [&'static str; 2],
    /// Of the query, key, value and output.
    pub(crate) projections: [&'static str; 4],
    /// A norm and two layers.
    pub(crate) mlp: [&'static str; 3],
}

pub(crate) const TRANSFORMERS: Layout = Layout {
    encoder: "model.encoder",
    decoder: "model.decoder",
    positions: "embed_positions.weight",
    embedding: "embed_tokens.weight",
    layers: "layers",
    encoder_norm: "layer_norm",
    decoder_norm: "layer_norm",
    attention: ["self_attn_layer_norm", "self_attn"],
    cross_attention: ["encoder_attn_layer_norm", "encoder_attn"],
    projections: ["q_proj", "k_proj", "v_proj", "out_proj"],
    mlp: ["final_layer_norm", "fc1", "fc2"],
};

/// OpenAI's own names, which whisper.cpp keeps.
pub(crate) const WHISPER_CPP: Layout = Layout {
    encoder: "encoder",
    decoder: "decoder",
    positions: "positional_embedding",
    embedding: "token_embedding.weight",
    layers: "blocks",
    encoder_norm: "ln_post",
    decoder_norm: "ln",
    attention: ["attn_ln", "attn"],
    cross_attention: ["cross_attn_ln", "cross_attn"],
    projections: ["query", "key", "value", "out"],
    mlp: ["mlp_ln", "mlp.0", "mlp.2"],
};
