//! A model's sizes and settings, the same from either format. Whatever we cannot honour is refused here, by name.

pub(crate) mod json;
mod rope;
mod settings;

use ggml_nn::Heads;
use ggml_rs::{Pairing, Value};

pub(crate) use json::Object;
pub(crate) use rope::ORIGINAL_CONTEXT;
use rope::RopeConfig;
pub(crate) use settings::Settings;

/// The outcome of a check that does not know which file it is about.
pub(crate) type Checked<T> = std::result::Result<T, String>;

/// Returns a formatted problem from a function that gives [`Checked`], unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($problem)+));
        }
    };
}
pub(crate) use require;

/// This and the other limits are far above any real model, and keep all arithmetic on sizes from overflowing.
const MOST_LAYERS: usize = 1 << 9;

/// How one family's settings are stored.
#[derive(Debug)]
pub(crate) struct Architecture {
    /// `general.architecture` in a GGUF.
    pub name: &'static str,
    /// `model_type` in `config.json`, without any `_text`.
    pub model_types: &'static [&'static str],
    /// What transformers takes for keys that `config.json` leaves out, as a JSON object.
    pub defaults: &'static str,
    /// What holds for keys that a GGUF leaves out.
    pub implied: &'static [(&'static str, Value)],
    /// How RoPE pairs the rows of Q and K in a GGUF. In safetensors it is always by halves.
    pub gguf_pairing: Pairing,
    /// Whether `partial_rotary_factor` is part of it.
    pub partial_rope: bool,
    /// Whether safetensors hold each norm's gain less one.
    pub gains_less_one: bool,
    /// Adds the family's own keys of `config.json` to the common ones.
    pub translate: fn(Object, &mut Settings) -> Checked<()>,
    /// Applies those of them that matter outside its block, and refuses any that it does not implement.
    pub configure: fn(&mut Config) -> Checked<()>,
}

/// How much of a model's weight files can be read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// No tensor, as before a download. A config that is read so gives sizes, and must not be run.
    Headers,
    Tensors,
}

/// What a layer knows of earlier tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Memory {
    /// The keys and values of all.
    Global,
    /// Those within the sliding window.
    Local,
    /// A state of fixed size.
    Recurrent,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerConfig {
    pub memory: Memory,
    pub heads: Heads,
    /// The width inside the feed-forward layer.
    pub hidden: usize,
    /// The earlier layer whose keys and values it reads, if it makes none.
    pub borrows_from: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub settings: Settings,
    pub layers: Vec<LayerConfig>,
    pub width: usize,
    pub trained_context: usize,
    pub eps: f32,
    /// How many tokens each one sees in a [`Memory::Local`] layer, itself included.
    pub sliding_window: Option<usize>,
    /// Of global layers, and of local ones.
    pub ropes: [RopeConfig; 2],
    /// The values in each of the two parts of a recurrent layer's state.
    pub state_widths: [usize; 2],
    pub embedding_scale: f32,
    /// The width of each layer's own embedding of the token, or zero.
    pub per_layer_width: usize,
    /// Queries grow by this much times the log of how many such stretches of tokens have begun.
    pub query_growth: Option<(f32, usize)>,
    /// Turns each logit into `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
}

impl Config {
    pub(crate) fn new(settings: Settings) -> Checked<Self> {
        let settings = settings.with_implied();
        let name = settings.architecture.name;
        settings.require_zero(&[
            "pooling_type",
            "attention.max_alibi_bias",
            "attention.clamp_kqv",
            "attn_logit_softcapping",
        ])?;
        let is_causal = settings.optional("attention.causal")?.unwrap_or(true);
        require!(is_causal, "`{name}.attention.causal` is false; only causal attention is supported");

        // Layers that predict further tokens follow the model's own, and are not used.
        let stored = within("number of layers", settings.required("block_count")?, MOST_LAYERS)?;
        let count = stored.saturating_sub(settings.optional("nextn_predict_layers")?.unwrap_or(0));
        within("number of layers", count, MOST_LAYERS)?;
        within("vocabulary size", settings.vocab, 1 << 22)?;
        let width = within("hidden size", settings.required("embedding_length")?, 1 << 17)?;
        let window = settings.optional("attention.sliding_window")?.filter(|&window| window > 0);
        let layer = |index| LayerConfig::new(&settings, index, width, window.is_some());
        let layers = (0..count).map(layer).collect::<Checked<Vec<_>>>()?;
        let head_size = |memory| layers.iter().find(|layer| layer.memory == memory).map(|layer| layer.heads.size);
        let global = head_size(Memory::Global).map(|size| RopeConfig::read(&settings, size)).transpose()?;
        let local = head_size(Memory::Local).map(|size| RopeConfig::read_local(&settings, size)).transpose()?;
        let either = global.clone().or(local.clone()).expect("there is a layer");

        let eps: f32 = settings.required("attention.layer_norm_rms_epsilon")?;
        require!(eps.is_finite() && eps >= 0.0, "the RMSNorm epsilon is {eps}");
        let logit_cap = settings.optional("final_logit_softcapping")?.filter(|&cap: &f32| cap != 0.0);
        require!(logit_cap.is_none_or(|cap| cap.is_normal() && cap > 0.0), "the cap on logits must be positive");
        let mut config = Self {
            width,
            trained_context: within("context length", settings.required("context_length")?, 1 << 30)?,
            eps,
            sliding_window: window.filter(|_| local.is_some()),
            ropes: [either.clone(), local.unwrap_or(either)],
            state_widths: [0; 2],
            embedding_scale: 1.0,
            per_layer_width: 0,
            query_growth: None,
            logit_cap,
            layers,
            settings,
        };
        (config.settings.architecture.configure)(&mut config)?;
        Ok(config)
    }

    pub(crate) fn has(&self, memory: Memory) -> bool {
        self.layers.iter().any(|layer| layer.memory == memory)
    }
}

impl LayerConfig {
    fn new(settings: &Settings, index: usize, width: usize, has_window: bool) -> Checked<Self> {
        let name = settings.architecture.name;
        let is_local = has_window && settings.in_pattern("attention.sliding_window_pattern", index)?.unwrap_or(true);
        let required = |key| settings.of_layer(key, index)?.ok_or_else(|| format!("`{name}.{key}` is missing"));
        let query = within("number of attention heads", required("attention.head_count")?, 1 << 10)?;
        let kv = settings.of_layer("attention.head_count_kv", index)?.unwrap_or(query);
        within("number of key-value heads", kv, query)?;
        require!(query.is_multiple_of(kv), "{query} attention heads cannot share {kv} key-value heads");

        let length = |key: &str| {
            let local = settings.optional(&format!("{key}_swa"))?.filter(|_| is_local);
            Checked::Ok(local.or(settings.optional::<usize>(key)?))
        };
        let size = within("head size", length("attention.key_length")?.unwrap_or(width / query), 1 << 10)?;
        require!(size.is_multiple_of(2), "the head size is {size}, but RoPE needs an even one");
        let values = length("attention.value_length")?.unwrap_or(size);
        require!(values == size, "`{name}.attention.value_length` must equal the keys' length, {size}");
        let hidden = required("feed_forward_length").or_else(|e| required("expert_feed_forward_length").or(Err(e)))?;
        Ok(Self {
            memory: if is_local { Memory::Local } else { Memory::Global },
            heads: Heads { query, kv, size },
            hidden: within("feed-forward size", hidden, 1 << 20)?,
            borrows_from: None,
        })
    }
}

fn within(what: &str, size: usize, most: usize) -> Checked<usize> {
    require!((1..=most).contains(&size), "the {what} is {size}, which is not between 1 and {most}");
    Ok(size)
}
