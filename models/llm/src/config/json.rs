//! `config.json`, as transformers 4 and 5 write it.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Checked, Config, require};
use crate::arch::{self, Window};
use crate::layout::EMBEDDING;
use crate::rope::{Llama3, RopeConfig, Scaling};

/// A JSON object whose errors name the key.
#[derive(Clone, Copy)]
struct Object<'j>(&'j Value);

impl Object<'_> {
    fn optional<T: DeserializeOwned>(self, key: &str) -> Checked<Option<T>> {
        serde::Deserialize::deserialize(&self.0[key]).map_err(|error| format!("`{key}`: {error}"))
    }

    fn required<T: DeserializeOwned>(self, key: &str) -> Checked<T> {
        self.optional(key)?.ok_or_else(|| format!("`{key}` is missing"))
    }

    fn flag(self, key: &str) -> Checked<bool> {
        Ok(self.optional(key)?.unwrap_or(false))
    }
}

pub(super) fn read(json: Value) -> Checked<Config> {
    let json = Object(&json);
    let architecture = arch::named(&json.required::<String>("model_type")?)?;
    if let Some(activation) = json.optional::<String>("hidden_act")? {
        require!(["silu", "swish"].contains(&&*activation), "`hidden_act` is {activation}; only silu is supported");
    }
    require!(
        json.0["quantization_config"].is_null() && json.0["quantization"].is_null(),
        "weights with a `quantization_config` are not supported; use the float weights or a GGUF"
    );
    require!(json.optional("is_causal")? != Some(false), "`is_causal` is false; only causal attention is supported");

    let (width, heads): (usize, usize) = (json.required("hidden_size")?, json.required("num_attention_heads")?);
    let layers = json.required("num_hidden_layers")?;
    let mut config = Config {
        architecture,
        layers,
        width,
        hidden: json.required("intermediate_size")?,
        heads,
        kv_heads: json.optional("num_key_value_heads")?.unwrap_or(heads),
        head_dim: json.optional("head_dim")?.unwrap_or(width / heads.max(1)),
        vocab: json.required("vocab_size")?,
        trained_context: json.required("max_position_embeddings")?,
        eps: json.required("rms_norm_eps")?,
        tied: json.flag("tie_word_embeddings")?,
        embedding: EMBEDDING,
        attention_bias: json.flag("attention_bias")?,
        mlp_bias: json.flag("mlp_bias")?,
        sliding_window: sliding_window(json, architecture.window, layers)?,
        rope: RopeConfig::default(),
    };
    config.check_sizes()?;
    config.rope = rope(json, &config)?;
    config.rope.check(config.head_dim)?;
    Ok(config)
}

fn sliding_window(json: Object, rule: Window, layers: usize) -> Checked<Option<usize>> {
    let kinds = json.optional::<Vec<String>>("layer_types")?;
    if let Some(kind) = kinds.iter().flatten().find(|kind| !["full_attention", "sliding_attention"].contains(&&***kind))
    {
        return Err(format!("`layer_types` has {kind}, which is not supported"));
    }
    let window = match rule {
        Window::Never => return Ok(None),
        Window::EveryLayer => return json.optional("sliding_window"),
        Window::ByLayer if !json.flag("use_sliding_window")? => return Ok(None),
        Window::ByLayer if json.0.get("sliding_window").is_none() => Some(4096),
        Window::ByLayer => json.optional("sliding_window")?,
    };
    let (key, sliding) = match kinds {
        Some(kinds) => ("layer_types", kinds.iter().filter(|kind| *kind == "sliding_attention").count()),
        None => ("max_window_layers", layers.saturating_sub(json.optional("max_window_layers")?.unwrap_or(28))),
    };
    let window = window.filter(|_| sliding > 0);
    require!(
        window.is_none() || sliding == layers,
        "`{key}` gives {sliding} of {layers} layers a sliding window; only one on every layer is supported"
    );
    Ok(window)
}

fn rope(json: Object, config: &Config) -> Checked<RopeConfig> {
    let key = if json.0["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" };
    let rope = Object(&json.0[key]);
    require!(rope.0.is_null() || rope.0.is_object(), "`{key}` is not an object");
    let either = |key| Checked::Ok(rope.optional::<f64>(key)?.or(json.optional(key)?));
    let (base, share) = (either("rope_theta")?.unwrap_or(1e4), either("partial_rotary_factor")?.unwrap_or(1.0));
    let (name, long_rope) = (config.architecture.name, config.architecture.long_rope);
    require!(share == 1.0 || long_rope, "`partial_rotary_factor` is not supported for {name}");
    let plain = RopeConfig { base: base as f32, dims: (config.head_dim as f64 * share) as usize, ..Default::default() };
    plain.check(config.head_dim)?;

    const ORIGINAL: &str = "original_max_position_embeddings";
    let original = || json.optional::<usize>(ORIGINAL)?.map_or_else(|| rope.required(ORIGINAL), Ok);
    let kind = rope.optional::<String>("rope_type")?.or(rope.optional("type")?);
    require!(kind.is_some() || rope.0["factor"].is_null(), "`{key}` has a `factor` but no `rope_type`");
    match kind.as_deref().unwrap_or("default") {
        "default" => Ok(plain),
        "llama3" => {
            let llama3 = Llama3 {
                factor: rope.required("factor")?,
                low: rope.required("low_freq_factor")?,
                high: rope.required("high_freq_factor")?,
                original: original()?,
            };
            Ok(RopeConfig { scaling: Scaling::Fixed(llama3.divisors(base, plain.dims)), ..plain })
        }
        // Phi-3's first configs called LongRoPE `su` or `yarn`. YaRN itself has no lists of factors.
        kind @ ("longrope" | "su" | "yarn") if long_rope && (kind != "yarn" || !rope.0["short_factor"].is_null()) => {
            let switch = original()?;
            let stretch = rope.optional("factor")?.unwrap_or(config.trained_context as f64 / switch as f64);
            let gain = (1.0 + stretch.max(1.0).ln() / (switch as f64).ln()).sqrt() as f32;
            let (short, long) = (rope.required("short_factor")?, rope.required("long_factor")?);
            let gain = rope.optional("attention_factor")?.unwrap_or(gain);
            Ok(RopeConfig { scaling: Scaling::Long { short, long, switch }, gain, ..plain })
        }
        other => Err(format!(
            "the RoPE type `{other}` is not supported for {name}; these are: default, llama3, and longrope for phi3"
        )),
    }
}
