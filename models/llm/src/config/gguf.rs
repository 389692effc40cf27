//! The config in a GGUF, under llama.cpp's keys.

use std::collections::BTreeMap;

use ggml_nn::Heads;
use ggml_rs::{Checkpoint, Value};

use super::rope::{FIXED_DIVISORS, LONG_DIVISORS, RopeConfig, SHORT_DIVISORS, Scaling};
use super::{Checked, Config, Depth, Keys, Named, require};

pub(crate) fn read(checkpoint: &Checkpoint, named: Named, depth: Depth) -> Checked<Config> {
    let name = checkpoint.metadata().get("general.architecture").and_then(Value::as_str);
    let architecture = named(name.ok_or("`general.architecture` is missing")?)?;
    let (prefix, size) = (architecture.name, Value::as_usize);
    let keys = Keys { checkpoint, prefix };
    keys.require_zero("pooling_type")?;
    keys.require_zero("final_logit_softcapping")?;
    let causal = keys.optional("attention.causal", Value::as_bool)?.unwrap_or(true);
    require!(causal, "`{prefix}.attention.causal` is false; only causal attention is supported");

    let (width, heads) = (keys.required("embedding_length", size)?, keys.required("attention.head_count", size)?);
    let head_dim = keys.optional("attention.key_length", size)?.unwrap_or(width / heads.max(1));
    let value_dim = keys.optional("attention.value_length", size)?.unwrap_or(head_dim);
    require!(value_dim == head_dim, "`{prefix}.attention.value_length` must equal the keys' length, {head_dim}");
    let embedding = checkpoint.tensor("token_embd.weight").ok_or("tensor `token_embd.weight` is missing")?;
    let kv = keys.optional("attention.head_count_kv", size)?.unwrap_or(heads);
    let mut config = Config {
        architecture,
        layers: keys.required("block_count", size)?,
        width,
        hidden: keys.required("feed_forward_length", size)?,
        heads: Heads { query: heads, kv, size: head_dim },
        vocab: embedding.shape.first().copied().unwrap_or(0),
        trained_context: keys.required("context_length", size)?,
        eps: keys.required("attention.layer_norm_rms_epsilon", Value::as_f64)? as f32,
        tied: !keys.has_tensor("output.weight"),
        stores_head_alone: false,
        attention_bias: false,
        mlp_bias: false,
        sliding_window: None,
        rope: RopeConfig::default(),
    };
    (architecture.read_gguf)(&keys, &mut config)?;
    config.check_sizes()?;
    config.rope = rope(&keys, &config, depth)?;
    config.rope.check(head_dim)?;
    Ok(config)
}

fn rope(keys: &Keys, config: &Config, depth: Depth) -> Checked<RopeConfig> {
    // A factor with no type means linear scaling.
    let factor = keys.optional("rope.scaling.factor", Value::as_f64)?;
    let factor = factor.or(keys.optional("rope.scale_linear", Value::as_f64)?).unwrap_or(1.0);
    let kind = keys.optional("rope.scaling.type", Value::as_str)?.unwrap_or("linear");
    let unscaled = kind == "none" || (["linear", "longrope"].contains(&kind) && [0.0, 1.0].contains(&factor));
    require!(unscaled, "RoPE scaling of type `{kind}`, by a factor of {factor}, is not supported");

    let divisors = |name: &str| {
        let Some(info) = keys.checkpoint.tensor(name) else { return Ok(None) };
        require!(
            matches!(info.shape[..], [pairs] if pairs <= config.heads.size),
            "`{name}` has shape {:?}",
            info.shape
        );
        if depth == Depth::Headers {
            return Ok(Some(vec![1.0; info.shape[0]]));
        }
        keys.checkpoint.read(name).and_then(|tensor| tensor.to_f32()).map(Some).map_err(|error| error.to_string())
    };
    let scaling = match (divisors(FIXED_DIVISORS)?, divisors(SHORT_DIVISORS)?, divisors(LONG_DIVISORS)?) {
        (None, None, None) => Scaling::None,
        (Some(divisors), None, None) => Scaling::Fixed(divisors),
        (None, Some(short), Some(long)) => {
            let switch = keys.required("rope.scaling.original_context_length", Value::as_usize)?;
            Scaling::Long { short, long, switch }
        }
        _ => return Err(format!("expected either `{FIXED_DIVISORS}`, or `{SHORT_DIVISORS}` with `{LONG_DIVISORS}`")),
    };
    Ok(RopeConfig {
        base: keys.optional("rope.freq_base", Value::as_f64)?.unwrap_or(1e4) as f32,
        dims: keys.optional("rope.dimension_count", Value::as_usize)?.unwrap_or(config.heads.size),
        pairing: config.architecture.gguf_pairing,
        gain: keys.optional("rope.scaling.attn_factor", Value::as_f64)?.unwrap_or(1.0) as f32,
        scaling,
    })
}

impl Config {
    /// The keys that llama.cpp, and [`read`], take this config from.
    pub(crate) fn to_gguf(&self) -> BTreeMap<String, Value> {
        let size = |size: usize| Value::U32(size.try_into().unwrap_or(u32::MAX));
        let mut keys = vec![
            ("block_count", size(self.layers)),
            ("context_length", size(self.trained_context)),
            ("embedding_length", size(self.width)),
            ("feed_forward_length", size(self.hidden)),
            ("vocab_size", size(self.vocab)),
            ("attention.head_count", size(self.heads.query)),
            ("attention.head_count_kv", size(self.heads.kv)),
            ("attention.key_length", size(self.heads.size)),
            ("attention.value_length", size(self.heads.size)),
            ("attention.layer_norm_rms_epsilon", Value::F32(self.eps)),
            ("rope.freq_base", Value::F32(self.rope.base)),
            ("rope.dimension_count", size(self.rope.dims)),
        ];
        keys.extend(self.sliding_window.map(|window| ("attention.sliding_window", size(window))));
        keys.extend(self.rope.switch().map(|switch| ("rope.scaling.original_context_length", size(switch))));
        keys.extend((self.rope.gain != 1.0).then_some(("rope.scaling.attn_factor", Value::F32(self.rope.gain))));
        let name = self.architecture.name;
        let keys = keys.into_iter().map(|(key, value)| (format!("{name}.{key}"), value));
        keys.chain([("general.architecture".into(), Value::String(name.into()))]).collect()
    }
}
