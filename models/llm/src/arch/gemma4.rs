//! Gemma 4: Gemma 3's block with normalised values, unscaled scores, and larger heads in its global layers, where the
//! keys may serve as values too. In the small models, the last layers read the caches of earlier ones, and each layer
//! has an embedding of its own. In the mixture, experts run beside the dense feed-forward layer.

use std::collections::BTreeMap;

use ggml_common::Result;
use ggml_nn::{GatedMlp, Heads, Linear, RmsNorm};
use ggml_rs::{AttendOptions, Tensor, Value, Weight};

use super::gemma3::{self, GEMMA3, Sandwich};
use super::llama::{self, K, OUTPUT, V};
use super::qwen3::{K_NORM, Q_NORM};
use crate::block::{Block, Context, Layer};
use crate::config::{Architecture, Checked, Config, Memory, Object, Settings, require};
use crate::experts::{Choice, GatedExperts, Router, Sizes};

pub(super) const GEMMA4: Architecture = Architecture {
    name: "gemma4",
    model_types: &["gemma4", "gemma4_unified"],
    defaults: r#"{"head_dim": 256, "global_head_dim": 512, "tie_word_embeddings": true, "num_kv_shared_layers": 0}"#,
    implied: &[("rope.freq_base_swa", Value::F32(1e4))],
    gains_less_one: false,
    translate,
    configure,
    ..GEMMA3
};

const BORROWERS: &str = "attention.shared_kv_layers";
const PER_LAYER_WIDTH: &str = "embedding_length_per_layer_input";

fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    require!(json.has("layer_types") && json.has("rope_parameters"), "`layer_types` or `rope_parameters` is missing");
    gemma3::translate(json, settings)?;
    json.copy_sizes(settings, &[("num_kv_shared_layers", BORROWERS)])?;
    settings.set(PER_LAYER_WIDTH, json.optional::<usize>("hidden_size_per_layer_input")?.unwrap_or(0));
    if json.flag("enable_moe_block")? {
        Sizes::translate(json, settings, ["top_k_experts", "moe_intermediate_size"])?;
    }
    let is_local: Vec<bool> = settings.required("attention.sliding_window_pattern")?;
    if json.flag("use_double_wide_mlp")? {
        let (hidden, borrowers): (usize, usize) = (json.required("intermediate_size")?, settings.required(BORROWERS)?);
        let width = |layer| if is_local.len() - layer <= borrowers { hidden.saturating_mul(2) } else { hidden };
        settings.set("feed_forward_length", (0..is_local.len()).map(width).collect::<Vec<_>>());
    }

    // Newer configs list the heads of each global layer. Its tensors are checked, should they differ.
    let listed = json.optional::<BTreeMap<String, BTreeMap<String, usize>>>("per_layer_config")?;
    let listed = |key| listed.iter().flatten().find_map(|(_, layer)| layer.get(key).copied());
    let keys_are_values = json.flag("attention_k_eq_v")?;
    let global_kv = json.optional("num_global_key_value_heads")?.filter(|_| keys_are_values);
    if let Some(global) = listed("num_key_value_heads").or(global_kv) {
        let local = settings.required("attention.head_count_kv")?;
        let counts = is_local.iter().map(|&is_local| if is_local { local } else { global });
        settings.set("attention.head_count_kv", counts.collect::<Vec<_>>());
    }
    let local_keys = ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"];
    json.copy_sizes(settings, &local_keys.map(|key| ("head_dim", key)))?;
    settings.set("attention.key_length", listed("head_dim").unwrap_or(json.required("global_head_dim")?));
    Ok(())
}

/// A layer that borrows reads the last cache of its own kind.
fn configure(config: &mut Config) -> Checked<()> {
    let owners = config.layers.len().saturating_sub(config.settings.optional(BORROWERS)?.unwrap_or(0));
    let (owners, borrowers) = config.layers.split_at_mut(owners);
    for layer in borrowers {
        layer.borrows_from =
            owners.iter().rposition(|owner| (owner.memory, owner.heads) == (layer.memory, layer.heads));
        require!(layer.borrows_from.is_some(), "a layer that shares keys and values has no earlier one of its kind");
    }
    if config.settings.optional::<usize>(PER_LAYER_WIDTH)?.unwrap_or(0) > 0 {
        config.per_layer_width = config.settings.size(PER_LAYER_WIDTH, 1 << 12)?;
    }
    gemma3::configure(config)
}

#[derive(Debug)]
struct Gemma4Block {
    attention_norms: Sandwich,
    attention: Gemma4Attention,
    mlp_norms: Sandwich,
    mlp: GatedMlp,
    mixture: Option<Mixture>,
    own_embedding: Option<OwnEmbedding>,
    scale: Weight,
}

pub(super) fn load(layer: &Layer) -> Result<Box<dyn Block>> {
    let experts: usize = layer.weights.settings(|settings| settings.optional("expert_count"))?.unwrap_or(0);
    Ok(Box::new(Gemma4Block {
        attention_norms: Sandwich::of_attention(layer)?,
        attention: Gemma4Attention::load(layer)?,
        mlp_norms: Sandwich::of_mlp(layer)?,
        mlp: llama::mlp(layer, false)?.with_gelu().wide(),
        mixture: (experts > 0).then(|| Mixture::load(layer)).transpose()?,
        own_embedding: (layer.weights.config.per_layer_width > 0).then(|| OwnEmbedding::load(layer)).transpose()?,
        scale: layer.weights.weight(["layer_scalar", "layer_output_scale.weight"], &[1])?,
    }))
}

impl Block for Gemma4Block {
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        self.attention_norms.around(x, |x| self.attention.forward(x, context))
    }

    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.mlp_norms.around(x, |normalised| {
            let dense = self.mlp.forward(normalised);
            self.mixture.as_ref().map_or(dense, |mixture| mixture.forward(x, dense))
        })
    }

    fn finish<'g>(&self, x: Tensor<'g>, embedding: Option<Tensor<'g>>) -> Tensor<'g> {
        let Some((own, embedding)) = self.own_embedding.as_ref().zip(embedding) else { return x * &self.scale };
        (own.norm.forward(own.projection.forward(own.gate.forward(x).geglu(embedding))) + x) * &self.scale
    }
}

#[derive(Debug)]
struct Gemma4Attention {
    /// Gives Q, and K and V if the layer has them.
    projection: Linear,
    q_norm: RmsNorm,
    k_norm: Option<RmsNorm>,
    has_values: bool,
    output: Linear,
    heads: Heads,
    eps: f32,
}

impl Gemma4Attention {
    fn load(layer: &Layer) -> Result<Self> {
        let (weights, heads, bias) = (&layer.weights, layer.config.heads, layer.weights.config.settings.attention_bias);
        let has_keys = layer.config.borrows_from.is_none();
        let stores_values = ["attn_v.weight", "attn_qkv.weight"]
            .iter()
            .any(|name| weights.stored(["self_attn.v_proj.weight", name]).is_some());
        let has_values = has_keys && (layer.config.memory == Memory::Local || stores_values);
        if !has_keys {
            [K, K_NORM, V].into_iter().for_each(|name| weights.pass_over(name));
        }
        let [q, k, v] = heads.widths();
        let widths = &[q, k, v][..1 + usize::from(has_keys) + usize::from(has_values)];
        Ok(Self {
            projection: llama::qkv(layer, widths, bias)?,
            q_norm: weights.norm(Q_NORM, heads.size)?,
            k_norm: has_keys.then(|| weights.norm(K_NORM, heads.size)).transpose()?,
            has_values,
            output: weights.linear(&[(OUTPUT, layer.width)], q, bias)?.wide(),
            heads,
            eps: weights.config.eps,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let widths @ [q, k, _] = self.heads.widths();
        let [q, k, v] = match (&self.k_norm, self.has_values) {
            (None, _) => [self.projection.forward(x); 3],
            (_, true) => self.projection.forward_split(x, widths),
            (_, false) => {
                let [q, k] = self.projection.forward_split(x, [q, k]);
                [q, k, k]
            }
        }
        .map(|x| x.split_last(self.heads.size));
        let q = context.rotate(self.q_norm.forward(q));
        let new = self.k_norm.as_ref().map(|k_norm| [context.rotate(k_norm.forward(k)), v.rms_norm(self.eps)]);
        self.output.forward(context.attend_with(q, new, AttendOptions::new(1.0)).merge_last())
    }
}

/// The layer's own embedding of the token, gated by the residual stream.
#[derive(Debug)]
struct OwnEmbedding {
    gate: Linear,
    projection: Linear,
    norm: RmsNorm,
}

impl OwnEmbedding {
    fn load(layer: &Layer) -> Result<Self> {
        let narrow = layer.weights.config.per_layer_width;
        Ok(Self {
            gate: layer.weights.linear(&[(["per_layer_input_gate", "inp_gate"], narrow)], layer.width, false)?.wide(),
            projection: layer.weights.linear(&[(["per_layer_projection", "proj"], layer.width)], narrow, false)?.wide(),
            norm: layer.norm(["post_per_layer_input_norm", "post_norm"])?,
        })
    }
}

#[derive(Debug)]
struct Mixture {
    router_norm: RmsNorm,
    router: Router,
    expert_scales: Weight,
    experts: GatedExperts,
    expert_norms: Sandwich,
    dense_norm: RmsNorm,
}

impl Mixture {
    fn load(layer: &Layer) -> Result<Self> {
        let (weights, count) = (&layer.weights, layer.weights.settings(Sizes::read)?.count);
        let gain = weights.weight(["router.scale", "ffn_gate_inp.scale"], &[layer.width])?;
        Ok(Self {
            router_norm: RmsNorm::new(gain, weights.config.eps),
            router: Router::load(layer, "router.proj", false)?,
            expert_scales: weights.weight(["router.per_expert_scale", "ffn_down_exps.scale"], &[count])?,
            experts: GatedExperts::load(layer, "experts")?,
            expert_norms: Sandwich {
                before: layer.norm(["pre_feedforward_layernorm_2", "pre_ffw_norm_2"])?,
                after: layer.norm(["post_feedforward_layernorm_2", "post_ffw_norm_2"])?,
            },
            dense_norm: layer.norm(["post_feedforward_layernorm_1", "post_ffw_norm_1"])?,
        })
    }

    /// Adds what the experts make of the residual stream `x` to what the dense layer did.
    fn forward<'g>(&self, x: Tensor<'g>, dense: Tensor<'g>) -> Tensor<'g> {
        let choice = self.router.choose(self.router_norm.forward(x) * (x.dim(-1) as f32).sqrt().recip());
        let scales = choice.rows_of(x.graph().weight(&self.expert_scales).unsqueeze(-1)).merge_last();
        let choice = Choice { weights: choice.weights * scales, ..choice };
        let [gate, up] = self.experts.gate_and_up(self.expert_norms.before.forward(x), choice);
        let routed = choice.combine(gate.geglu(up).linear_experts_wide(&self.experts.down, choice.experts));
        self.expert_norms.after.forward(routed) + self.dense_norm.forward(dense)
    }
}
