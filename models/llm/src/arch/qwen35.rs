//! Qwen3.5 and 3.6: three layers in four are Gated DeltaNets. The fourth is Qwen3's attention with a sigmoid gate on its
//! output, and RoPE on a quarter of each head. The mixtures of experts add a shared one, behind a gate of its own.

use ggml_common::Result;
use ggml_nn::{GatedMlp, Heads, Linear, RmsNorm};
use ggml_rs::{Role, Tensor, Value, Weight};

use super::delta_net::{self, DeltaNet};
use super::llama::{self, FeedForward, OUTPUT};
use super::qwen2::QWEN2;
use super::qwen3::{HeadNorms, Mixture};
use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Config, Memory, Object, Settings};
use crate::experts::Sizes;

pub(super) const QWEN35: Architecture = Architecture {
    name: "qwen35",
    model_types: &["qwen3_5"],
    defaults: r#"{"head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4}"#,
    implied: &[(INTERVAL, Value::U32(4))],
    partial_rope: true,
    gains_less_one: true,
    translate,
    configure,
    ..QWEN2
};

pub(super) const QWEN35_MOE: Architecture = Architecture {
    name: "qwen35moe",
    model_types: &["qwen3_5_moe"],
    translate: |json, settings| {
        Sizes::translate(json, settings, ["num_experts_per_tok", "moe_intermediate_size"])?;
        json.copy_sizes(settings, &[("shared_expert_intermediate_size", SHARED_HIDDEN)]).and(translate(json, settings))
    },
    ..QWEN35
};

const INTERVAL: &str = "full_attention_interval";
const RECURRENT: &str = "attention.recurrent_layers";
const SHARED_HIDDEN: &str = "expert_shared_feed_forward_length";

fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    json.require_one_of("hidden_act", &["silu", "swish"])?;
    let interval: usize = json.required(INTERVAL)?;
    settings.set(INTERVAL, interval);
    settings.set(RECURRENT, json.layers_of_kind("linear_attention", |layer| !(layer + 1).is_multiple_of(interval))?);
    // These divide RoPE among time, height and width, which are all one position in a text. llama.cpp needs four.
    let mut sections: Vec<i32> = json.at("rope_parameters")?.optional("mrope_section")?.unwrap_or(vec![11, 11, 10]);
    sections.resize(4, 0);
    settings.set("rope.dimension_sections", sections);
    delta_net::Sizes::translate(json, settings)
}

fn configure(config: &mut Config) -> Checked<()> {
    config.state_widths = delta_net::Sizes::read(&config.settings)?.state_widths();
    for (index, layer) in config.layers.iter_mut().enumerate() {
        let listed = config.settings.of_layer(RECURRENT, index)?;
        if listed.or(config.settings.in_pattern(INTERVAL, index)?) == Some(true) {
            layer.memory = Memory::Recurrent;
        }
    }
    Ok(())
}

#[derive(Debug)]
struct Qwen35Block<F> {
    mixer_norm: RmsNorm,
    mixer: Mixer,
    mlp_norm: RmsNorm,
    mlp: F,
}

#[derive(Debug)]
enum Mixer {
    DeltaNet(DeltaNet),
    Attention(GatedAttention),
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    block(layer, llama::mlp(layer, false)?)
}

pub(super) fn load_with_experts(layer: &Layer) -> Result<Box<dyn Block>> {
    block(layer, SharedMixture::load(layer)?)
}

fn block(layer: &Layer, mlp: impl FeedForward + 'static) -> Result<Box<dyn Block>> {
    Ok(Box::new(Qwen35Block {
        mixer_norm: layer.norm(["input_layernorm", "attn_norm"])?,
        mixer: match layer.config.memory {
            Memory::Recurrent => Mixer::DeltaNet(DeltaNet::load(layer)?),
            _ => Mixer::Attention(GatedAttention::load(layer)?),
        },
        mlp_norm: layer.norm(["post_attention_layernorm", "post_attention_norm"])?,
        mlp,
    }))
}

impl<F: FeedForward> Block for Qwen35Block<F> {
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        x + match &self.mixer {
            Mixer::DeltaNet(delta_net) => delta_net.forward(self.mixer_norm.forward(x), context),
            Mixer::Attention(attention) => attention.forward(self.mixer_norm.forward(x), context),
        }
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x + self.mlp.forward(self.mlp_norm.forward(x))
    }
}

#[derive(Debug)]
struct GatedAttention {
    /// Each head of Q is followed by its gate.
    qkv: Linear,
    head_norms: HeadNorms,
    output: Linear,
    heads: Heads,
}

impl GatedAttention {
    fn load(layer: &Layer) -> Result<Self> {
        let (heads, bias) = (layer.config.heads, layer.weights.config.settings.attention_bias);
        let [q, k, v] = heads.widths();
        Ok(Self {
            qkv: llama::qkv(layer, &[2 * q, k, v], bias)?,
            head_norms: HeadNorms::load(layer)?,
            output: layer.weights.linear(&[(OUTPUT, layer.width)], q, bias)?,
            heads,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let ([q, k, v], size) = (self.heads.widths(), self.heads.size);
        let [gated, k, v] = self.qkv.forward_split(x, [2 * q, k, v]);
        let [q, gate] = gated.split_last(2 * size).split(-1, [size, size]);
        let [q, k] = self.head_norms.forward([q, k.split_last(size)]).map(|x| context.rotate(x));
        let attended = context.attend([q, k, v.split_last(size)], self.heads.scale());
        self.output.forward((attended * gate.sigmoid()).merge_last())
    }
}

#[derive(Debug)]
struct SharedMixture {
    routed: Mixture,
    shared: GatedMlp,
    shared_gate: Weight,
}

impl SharedMixture {
    fn load(layer: &Layer) -> Result<Self> {
        let (weights, width) = (&layer.weights, layer.width);
        let hidden = weights.settings(|settings| settings.size(SHARED_HIDDEN, 1 << 20))?;
        let gate = weights.matrix(["mlp.shared_expert.gate_proj", "ffn_gate_shexp"], [hidden, width]);
        let up = weights.matrix(["mlp.shared_expert.up_proj", "ffn_up_shexp"], [hidden, width]);
        let down = weights.matrix(["mlp.shared_expert.down_proj", "ffn_down_shexp"], [width, hidden]);
        let shared_gate = ["mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"];
        Ok(Self {
            routed: Mixture::load(layer)?,
            shared: GatedMlp::new(weights.fused([gate, up])?, weights.fused([down])?),
            shared_gate: weights.upload(weights.recipe(shared_gate, Role::Weight, &[1, width]))?,
        })
    }
}

impl FeedForward for SharedMixture {
    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.routed.forward(x) + self.shared.forward(x) * (x * &self.shared_gate).sum(-1).sigmoid()
    }
}
