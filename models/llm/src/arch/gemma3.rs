//! Gemma 3: an RMSNorm both before and after each sublayer, and on each head of Q and K, with GeGLU. Five layers in six
//! see only a sliding window, with a RoPE base of their own. Values before the second norm pass the range of F16.

use ggml_common::Result;
use ggml_nn::{Attention, GatedMlp, RmsNorm};
use ggml_rs::{Pairing, Tensor, Value};

use super::llama::{self, LLAMA};
use super::qwen3::HeadNorms;
use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Config, Object, Settings, require};

pub(super) const GEMMA3: Architecture = Architecture {
    name: "gemma3",
    model_types: &["gemma3"],
    defaults: r#"{
        "vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6,
        "max_position_embeddings": 131072, "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
        "sliding_window": 4096
    }"#,
    implied: &[("attention.sliding_window_pattern", Value::U32(6)), ("rope.freq_base_swa", Value::F32(1e4))],
    gguf_pairing: Pairing::Halves,
    gains_less_one: true,
    translate: |json, settings| {
        settings.set("attention.scale", json.required::<f32>("query_pre_attn_scalar")?.sqrt().recip());
        translate(json, settings)
    },
    configure,
    ..LLAMA
};

pub(super) fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    json.require_one_of("hidden_activation", &["gelu_pytorch_tanh"])?;
    let both_ways = json.optional::<serde_json::Value>("use_bidirectional_attention")?;
    let is_causal = both_ways.is_none_or(|value| value == false || value == "vision");
    require!(is_causal, "`use_bidirectional_attention` is set; only causal attention is supported");
    settings.set("attn_logit_softcapping", json.optional::<f32>("attn_logit_softcapping")?);
    settings.set("final_logit_softcapping", json.optional::<f32>("final_logit_softcapping")?);
    let period = json.optional("sliding_window_pattern")?.unwrap_or(6);
    json.copy_window(settings, |layer| !(layer + 1).is_multiple_of(period))
}

pub(super) fn configure(config: &mut Config) -> Checked<()> {
    config.embedding_scale = (config.width as f32).sqrt();
    Ok(())
}

/// The norms around a sublayer.
#[derive(Debug)]
pub(super) struct Sandwich {
    pub before: RmsNorm,
    pub after: RmsNorm,
}

impl Sandwich {
    pub(super) fn of_attention(layer: &Layer) -> Result<Self> {
        let before = layer.norm(["input_layernorm", "attn_norm"])?;
        Ok(Self { before, after: layer.norm(["post_attention_layernorm", "post_attention_norm"])? })
    }

    pub(super) fn of_mlp(layer: &Layer) -> Result<Self> {
        let before = layer.norm(["pre_feedforward_layernorm", "ffn_norm"])?;
        Ok(Self { before, after: layer.norm(["post_feedforward_layernorm", "post_ffw_norm"])? })
    }

    /// Adds the sublayer to the residual stream.
    pub(super) fn around<'g>(&self, x: Tensor<'g>, sublayer: impl FnOnce(Tensor<'g>) -> Tensor<'g>) -> Tensor<'g> {
        self.after.forward(sublayer(self.before.forward(x))) + x
    }
}

#[derive(Debug)]
struct Gemma3Block {
    attention_norms: Sandwich,
    attention: Attention,
    head_norms: HeadNorms,
    scale: f32,
    mlp_norms: Sandwich,
    mlp: GatedMlp,
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let (config, heads) = (layer.weights.config, layer.config.heads);
    // llama.cpp's converter does not write the scale. Only the 27B model, of 62 layers, has an unusual one.
    let usual = if config.layers.len() == 62 { layer.width / heads.query } else { heads.size };
    let scale = layer.weights.settings(|settings| settings.optional("attention.scale"))?;
    let attention = llama::attention(layer, config.settings.attention_bias, config.settings.attention_bias)?;
    Ok(Box::new(Gemma3Block {
        attention_norms: Sandwich::of_attention(layer)?,
        attention: Attention { output: attention.output.wide(), ..attention },
        head_norms: HeadNorms::load(layer)?,
        scale: scale.unwrap_or((usual as f32).sqrt().recip()),
        mlp_norms: Sandwich::of_mlp(layer)?,
        mlp: llama::mlp(layer, false)?.with_gelu().wide(),
    }))
}

impl Block for Gemma3Block {
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        self.attention_norms.around(x, |x| {
            let [q, k, v] = self.attention.project(x);
            let [q, k] = self.head_norms.forward([q, k]).map(|x| context.rotate(x));
            self.attention.merge(context.attend([q, k, v], self.scale))
        })
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.mlp_norms.around(x, |x| self.mlp.forward(x))
    }
}
