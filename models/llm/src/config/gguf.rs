//! The config in a GGUF, under llama.cpp's keys.

use std::collections::BTreeMap;

use ggml_rs::{Checkpoint, Value};

use super::{Checked, Config, require};
use crate::arch;
use crate::layout::EMBEDDING;
use crate::rope::{FIXED_DIVISORS, LONG_DIVISORS, RopeConfig, SHORT_DIVISORS, Scaling};

/// Settings that change the computation unless they are zero, and that are not implemented.
const UNSUPPORTED: [&str; 7] = [
    "expert_count",
    "pooling_type",
    "attention.max_alibi_bias",
    "attention.clamp_kqv",
    "attention.scale",
    "attn_logit_softcapping",
    "final_logit_softcapping",
];

/// The keys under one architecture's name.
struct Keys<'c> {
    checkpoint: &'c Checkpoint,
    prefix: &'static str,
}

impl<'c> Keys<'c> {
    fn optional<T>(&self, key: &str, read: fn(&'c Value) -> Option<T>) -> Checked<Option<T>> {
        let key = format!("{}.{key}", self.prefix);
        let value = self.checkpoint.metadata().get(&key);
        value.map(|value| read(value).ok_or_else(|| format!("`{key}` has a value of the wrong type"))).transpose()
    }

    fn required<T>(&self, key: &str, read: fn(&'c Value) -> Option<T>) -> Checked<T> {
        self.optional(key, read)?.ok_or_else(|| format!("`{}.{key}` is missing", self.prefix))
    }
}

pub(super) fn read(checkpoint: &Checkpoint) -> Checked<Config> {
    let name = checkpoint.metadata().get("general.architecture").and_then(Value::as_str);
    let architecture = arch::named(name.ok_or("`general.architecture` is missing")?)?;
    let (prefix, size) = (architecture.name, Value::as_usize);
    let keys = Keys { checkpoint, prefix };
    for key in UNSUPPORTED {
        require!(keys.optional(key, Value::as_f64)?.unwrap_or(0.0) == 0.0, "`{prefix}.{key}` is not supported");
    }
    let causal = keys.optional("attention.causal", Value::as_bool)?.unwrap_or(true);
    require!(causal, "`{prefix}.attention.causal` is false; only causal attention is supported");
    let pattern = format!("{prefix}.attention.sliding_window_pattern");
    require!(!checkpoint.metadata().contains_key(&pattern), "`{pattern}` is not supported");

    let (width, heads) = (keys.required("embedding_length", size)?, keys.required("attention.head_count", size)?);
    let head_dim = keys.optional("attention.key_length", size)?.unwrap_or(width / heads.max(1));
    let value_dim = keys.optional("attention.value_length", size)?.unwrap_or(head_dim);
    require!(value_dim == head_dim, "`{prefix}.attention.value_length` must equal the keys' length, {head_dim}");
    let embedding = checkpoint.tensor("token_embd.weight").ok_or("tensor `token_embd.weight` is missing")?;
    let has = |name| checkpoint.tensor(name).is_some();
    let mut config = Config {
        architecture,
        layers: keys.required("block_count", size)?,
        width,
        hidden: keys.required("feed_forward_length", size)?,
        heads,
        kv_heads: keys.optional("attention.head_count_kv", size)?.unwrap_or(heads),
        head_dim,
        vocab: embedding.shape.first().copied().unwrap_or(0),
        trained_context: keys.required("context_length", size)?,
        eps: keys.required("attention.layer_norm_rms_epsilon", Value::as_f64)? as f32,
        tied: !has("output.weight"),
        embedding: EMBEDDING,
        attention_bias: has("blk.0.attn_output.bias"),
        mlp_bias: has("blk.0.ffn_down.bias"),
        sliding_window: keys.optional("attention.sliding_window", size)?.filter(|&window| window > 0),
        rope: RopeConfig::default(),
    };
    config.check_sizes()?;
    config.rope = rope(&keys, &config)?;
    config.rope.check(head_dim)?;
    Ok(config)
}

fn rope(keys: &Keys, config: &Config) -> Checked<RopeConfig> {
    // A factor with no type means linear scaling.
    let factor = keys.optional("rope.scaling.factor", Value::as_f64)?;
    let factor = factor.or(keys.optional("rope.scale_linear", Value::as_f64)?).unwrap_or(1.0);
    let kind = keys.optional("rope.scaling.type", Value::as_str)?.unwrap_or("linear");
    let unscaled = kind == "none" || (["linear", "longrope"].contains(&kind) && [0.0, 1.0].contains(&factor));
    require!(unscaled, "RoPE scaling of type `{kind}`, by a factor of {factor}, is not supported");

    let divisors = |name: &str| {
        let Some(info) = keys.checkpoint.tensor(name) else { return Ok(None) };
        require!(matches!(info.shape[..], [pairs] if pairs <= config.head_dim), "`{name}` has shape {:?}", info.shape);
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
        dims: keys.optional("rope.dimension_count", Value::as_usize)?.unwrap_or(config.head_dim),
        pairing: config.architecture.gguf_pairing,
        gain: keys.optional("rope.scaling.attn_factor", Value::as_f64)?.unwrap_or(1.0) as f32,
        scaling,
    })
}

impl Config {
    /// The keys that llama.cpp, and [`Config::read`], take this config from.
    pub(crate) fn to_gguf(&self) -> BTreeMap<String, Value> {
        let size = |size: usize| Value::U32(size.try_into().unwrap_or(u32::MAX));
        let mut keys = vec![
            ("block_count", size(self.layers)),
            ("context_length", size(self.trained_context)),
            ("embedding_length", size(self.width)),
            ("feed_forward_length", size(self.hidden)),
            ("vocab_size", size(self.vocab)),
            ("attention.head_count", size(self.heads)),
            ("attention.head_count_kv", size(self.kv_heads)),
            ("attention.key_length", size(self.head_dim)),
            ("attention.value_length", size(self.head_dim)),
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
