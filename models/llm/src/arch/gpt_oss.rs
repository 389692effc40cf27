//! gpt-oss: every other layer sees only a short window, and each head has a sink, a learnt score that takes weight from
//! all keys. Its experts have biases and a clamped SwiGLU, and are published in MXFP4.

use ggml_common::Result;
use ggml_nn::{Attention, RmsNorm};
use ggml_rs::{AttendOptions, Experts, Pairing, Role, Tensor, Value, Weight};

use super::llama::{self, LLAMA};
use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Object, Settings, require};
use crate::experts::{GatedExperts, Router, Sizes};
use crate::recipe::Recipe;

pub(super) const GPT_OSS: Architecture = Architecture {
    name: "gpt-oss",
    model_types: &["gpt_oss"],
    defaults: r#"{"head_dim": 64, "rope_theta": 150000, "sliding_window": 128, "attention_bias": true}"#,
    // The published models do not round YaRN's range, though their first GGUFs do not say so.
    implied: &[("attention.sliding_window_pattern", Value::U32(2)), ("rope.scaling.yarn_truncate", Value::Bool(false))],
    gguf_pairing: Pairing::Halves,
    translate,
    configure: |_| Ok(()),
    ..LLAMA
};

/// The gate is `x * sigmoid(ALPHA * x)`, which is close to GELU.
const ALPHA: f32 = 1.702;
const LIMIT: f32 = 7.0;

fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    for (key, value) in [("swiglu_alpha", ALPHA), ("swiglu_limit", LIMIT)] {
        require!(json.optional(key)?.unwrap_or(value) == value, "`{key}` must be {value}");
    }
    Sizes::translate(json, settings, ["num_experts_per_tok", "intermediate_size"])?;
    json.copy_window(settings, |layer| layer.is_multiple_of(2))
}

#[derive(Debug)]
struct GptOssBlock {
    attention_norm: RmsNorm,
    attention: Attention,
    sinks: Weight,
    mlp_norm: RmsNorm,
    router: Router,
    experts: GatedExperts,
    /// Of the gate, up and down, each with a row for every expert.
    biases: Vec<Weight>,
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let (weights, bias) = (&layer.weights, layer.weights.config.settings.attention_bias);
    let Sizes { count, hidden, .. } = weights.settings(Sizes::read)?;
    let biases = [("gate", hidden), ("up", hidden), ("down", layer.width)].map(|(part, outputs)| {
        let name = [&format!("mlp.experts.{part}_proj_bias")[..], &format!("ffn_{part}_exps.bias")];
        weights.recipe(name, Role::Weight, &[count, outputs])
    });
    let biases = weights.take(as_stored(layer, "mlp.experts.gate_up_proj_bias", biases))?;
    let experts = as_stored(layer, "mlp.experts.gate_up_proj", GatedExperts::recipes(layer, "mlp.experts")?);
    Ok(Box::new(GptOssBlock {
        attention_norm: layer.norm(["input_layernorm", "attn_norm"])?,
        attention: llama::attention(layer, bias, bias)?,
        sinks: weights.weight(["self_attn.sinks", "attn_sinks.weight"], &[layer.config.heads.query])?,
        mlp_norm: layer.norm(["post_attention_layernorm", "post_attention_norm"])?,
        router: Router::load(layer, "mlp.router", true)?,
        experts: GatedExperts::upload(weights, experts)?,
        biases: biases.into_iter().map(|bias| Weight::new(weights.device(), bias)).collect::<ggml_rs::Result<_>>()?,
    }))
}

/// In safetensors, the outputs of the gate and of up alternate in the one tensor `gate_up`. Matrices that are not in
/// MXFP4 are transposed there too.
fn as_stored(layer: &Layer, gate_up: &str, parts: [Recipe; 3]) -> Vec<Recipe> {
    let weights = &layer.weights;
    if weights.is_gguf() {
        return parts.into();
    }
    let arranged = |mut recipe: Recipe| {
        let (alternating, (name, shape)) = (recipe.results.len(), &mut recipe.sources[0]);
        let by_part = [shape[0], shape[1] / alternating, alternating, shape.get(2).copied().unwrap_or(1)];
        let stored = weights.loader.checkpoint().tensor(name).and_then(|info| info.dtype);
        let is_transposed = shape.len() == 3 && !stored.is_some_and(|dtype| dtype.is_quantized());
        if is_transposed {
            shape.swap(1, 2);
        }
        weights.arranged(recipe, move |tensor| {
            let tensor = if is_transposed { tensor.permute([0, 2, 1])? } else { tensor };
            tensor.reshape(by_part)?.permute([0, 2, 1, 3])
        })
    };
    vec![arranged(weights.joined([gate_up, ""], 1, &parts[..2])), arranged(parts[2].clone())]
}

impl Block for GptOssBlock {
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(self.attention_norm.forward(x));
        let [q, k] = [q, k].map(|x| context.rotate(x));
        let options = AttendOptions::new(self.attention.heads.scale()).sinks(x.graph().weight(&self.sinks));
        x + self.attention.merge(context.attend_with(q, Some([k, v]), options))
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let normalised = self.mlp_norm.forward(x);
        let choice = self.router.choose(normalised);
        let linear = |x: Tensor<'g>, experts: &Experts, part: usize| {
            x.linear_experts(experts, choice.experts) + choice.rows_of(x.graph().weight(&self.biases[part]))
        };
        let gate = linear(normalised, &self.experts.gate, 0).clamp(f32::MIN, LIMIT);
        let up = linear(normalised, &self.experts.up, 1).clamp(-LIMIT, LIMIT);
        x + choice.combine(linear((gate * ALPHA).swiglu((up + 1.0) * ALPHA.recip()), &self.experts.down, 2))
    }
}
