//! `config.json`, as transformers 4 and 5 write it, translated to llama.cpp's keys.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Architecture, Checked, MOST_LAYERS, Settings, require, rope};

/// A JSON object whose errors name the key.
#[derive(Clone, Copy)]
pub(crate) struct Object<'j>(pub(super) &'j Value);

impl Object<'_> {
    /// Whether the key has a value other than null.
    pub(crate) fn has(self, key: &str) -> bool {
        !self.0[key].is_null()
    }

    /// The object under `key`, which is empty if there is none.
    pub(crate) fn at(self, key: &str) -> Checked<Self> {
        require!(!self.has(key) || self.0[key].is_object(), "`{key}` is not an object");
        Ok(Self(&self.0[key]))
    }

    pub(crate) fn optional<T: DeserializeOwned>(self, key: &str) -> Checked<Option<T>> {
        serde::Deserialize::deserialize(&self.0[key]).map_err(|error| format!("`{key}`: {error}"))
    }

    pub(crate) fn required<T: DeserializeOwned>(self, key: &str) -> Checked<T> {
        self.optional(key)?.ok_or_else(|| format!("`{key}` is missing"))
    }

    pub(crate) fn flag(self, key: &str) -> Checked<bool> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    /// Copies required sizes, each from its key here to llama.cpp's.
    pub(crate) fn copy_sizes(self, settings: &mut Settings, keys: &[(&str, &str)]) -> Checked<()> {
        keys.iter().try_for_each(|(ours, theirs)| self.required::<usize>(ours).map(|size| settings.set(theirs, size)))
    }

    /// Refuses a text setting that is none of `supported`.
    pub(crate) fn require_one_of(self, key: &str, supported: &[&str]) -> Checked<()> {
        let other = self.optional::<String>(key)?.filter(|name| !supported.contains(&&**name));
        other.map_or(Ok(()), |name| Err(format!("`{key}` is {name}; only {} is supported", supported[0])))
    }

    /// Which entries of `layer_types` are that `kind` and not full attention.
    pub(crate) fn layer_types(self, kind: &str) -> Checked<Option<Vec<bool>>> {
        let is_of_kind = |found: &String| {
            require!(found == kind || found == "full_attention", "`layer_types` has {found}, which is not supported");
            Ok(found == kind)
        };
        self.optional::<Vec<String>>("layer_types")?.map(|kinds| kinds.iter().map(is_of_kind).collect()).transpose()
    }

    /// Which layers are of that `kind`: by `layer_types`, or else by the family's `rule`.
    pub(crate) fn layers_of_kind(self, kind: &str, rule: impl Fn(usize) -> bool) -> Checked<Vec<bool>> {
        let layers = self.required("num_hidden_layers")?;
        let kinds = self.layer_types(kind)?.unwrap_or_else(|| (0..layers).map(rule).collect());
        require!(kinds.len() == layers, "`layer_types` has {} entries for {layers} layers", kinds.len());
        Ok(kinds)
    }

    /// Gives `sliding_window` to the layers that `layer_types`, or else `rule`, picks.
    pub(crate) fn copy_window(self, settings: &mut Settings, rule: impl Fn(usize) -> bool) -> Checked<()> {
        let pattern = self.layers_of_kind("sliding_attention", rule)?;
        if let Some(window) = self.optional::<usize>("sliding_window")? {
            require!(window > 0, "the sliding window is 0");
            settings.set("attention.sliding_window", window);
            settings.set("attention.sliding_window_pattern", pattern);
        }
        Ok(())
    }
}

/// Of a model with a vision or audio tower, only the text model's settings are read.
pub(crate) fn translate(whole: &Value, of_type: fn(&str) -> Checked<&'static Architecture>) -> Checked<Settings> {
    let mut text = if whole["text_config"].is_object() { &whole["text_config"] } else { whole }.clone();
    let whole = Object(whole);
    let model_type: String = Object(&text).optional("model_type")?.map_or_else(|| whole.required("model_type"), Ok)?;
    let architecture = of_type(model_type.trim_end_matches("_text"))?;
    let defaults: serde_json::Map<_, _> = serde_json::from_str(architecture.defaults).expect("they are a JSON object");
    for (key, value) in defaults {
        if text.get(&key).is_none() {
            text[key] = value;
        }
    }
    let json = Object(&text);
    let method = whole.at("quantization_config")?.optional::<String>("quant_method")?;
    require!(
        method.as_deref() == Some("mxfp4") || !(whole.has("quantization_config") || whole.has("quantization")),
        "weights with a `quantization_config` other than MXFP4 are not supported; use the float weights or a GGUF"
    );
    require!(json.optional("is_causal")? != Some(false), "`is_causal` is false; only causal attention is supported");
    let layers: usize = json.required("num_hidden_layers")?;
    require!(layers <= MOST_LAYERS, "the number of layers is {layers}, which is not between 1 and {MOST_LAYERS}");

    let mut settings = Settings::new(architecture);
    let (width, heads): (usize, usize) = (json.required("hidden_size")?, json.required("num_attention_heads")?);
    let head_size = json.optional("head_dim")?.unwrap_or(width / heads.max(1));
    settings.vocab = json.required("vocab_size")?;
    settings.tied = json.flag("tie_word_embeddings")? || whole.flag("tie_word_embeddings")?;
    (settings.attention_bias, settings.mlp_bias) = (json.flag("attention_bias")?, json.flag("mlp_bias")?);
    settings.set("block_count", layers);
    settings.set("context_length", json.required::<usize>("max_position_embeddings")?);
    settings.set("embedding_length", width);
    settings.set("feed_forward_length", json.optional::<usize>("intermediate_size")?);
    settings.set("vocab_size", settings.vocab);
    settings.set("attention.head_count", heads);
    settings.set("attention.head_count_kv", json.optional("num_key_value_heads")?.unwrap_or(heads));
    settings.set("attention.key_length", head_size);
    settings.set("attention.layer_norm_rms_epsilon", json.required::<f32>("rms_norm_eps")?);
    (architecture.translate)(json, &mut settings)?;
    settings.set("attention.value_length", settings.required::<usize>("attention.key_length")?);
    rope::translate(json, &mut settings)?;
    Ok(settings)
}
