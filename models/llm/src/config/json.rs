//! `config.json`, as transformers 4 and 5 write it.

use ggml_nn::Heads;
use serde_json::Value;

use super::rope::{Llama3, RopeConfig, Scaling};
use super::{Checked, Config, Named, Object, require};

pub(crate) fn read(json: Value, named: Named) -> Checked<Config> {
    let json = Object(&json);
    let architecture = named(&json.required::<String>("model_type")?)?;
    require!(
        json.0["quantization_config"].is_null() && json.0["quantization"].is_null(),
        "weights with a `quantization_config` are not supported; use the float weights or a GGUF"
    );
    require!(json.optional("is_causal")? != Some(false), "`is_causal` is false; only causal attention is supported");

    let (width, heads): (usize, usize) = (json.required("hidden_size")?, json.required("num_attention_heads")?);
    let mut config = Config {
        architecture,
        layers: json.required("num_hidden_layers")?,
        width,
        hidden: json.required("intermediate_size")?,
        heads: Heads {
            query: heads,
            kv: json.optional("num_key_value_heads")?.unwrap_or(heads),
            size: json.optional("head_dim")?.unwrap_or(width / heads.max(1)),
        },
        vocab: json.required("vocab_size")?,
        trained_context: json.required("max_position_embeddings")?,
        eps: json.required("rms_norm_eps")?,
        tied: json.flag("tie_word_embeddings")?,
        stores_head_alone: false,
        attention_bias: false,
        mlp_bias: false,
        sliding_window: None,
        rope: RopeConfig::default(),
    };
    (architecture.read_json)(json, &mut config)?;
    config.check_sizes()?;
    config.rope = rope(json, &config)?;
    config.rope.check(config.heads.size)?;
    Ok(config)
}

fn rope(json: Object, config: &Config) -> Checked<RopeConfig> {
    let key = if json.0["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" };
    let rope = Object(&json.0[key]);
    require!(rope.0.is_null() || rope.0.is_object(), "`{key}` is not an object");
    let either = |key| Checked::Ok(rope.optional::<f64>(key)?.or(json.optional(key)?));
    let (base, share) = (either("rope_theta")?.unwrap_or(1e4), either("partial_rotary_factor")?.unwrap_or(1.0));
    let (name, long_rope) = (config.architecture.name, config.architecture.long_rope);
    require!(share == 1.0 || long_rope, "`partial_rotary_factor` is not supported for {name}");
    let plain =
        RopeConfig { base: base as f32, dims: (config.heads.size as f64 * share) as usize, ..Default::default() };
    plain.check(config.heads.size)?;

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
