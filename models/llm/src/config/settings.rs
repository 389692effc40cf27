//! A model's settings under llama.cpp's keys. A GGUF has them so, and `config.json` is translated.

use std::collections::BTreeMap;

use ggml_rs::{Checkpoint, Pairing, Value};

use super::rope::DIVISORS;
use super::{Architecture, Checked, Depth, require};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub architecture: &'static Architecture,
    /// Without the architecture's name before them.
    keys: BTreeMap<String, Value>,
    /// The rest is what a GGUF says by its tensors. These are RoPE's, by name.
    pub divisors: BTreeMap<&'static str, Vec<f32>>,
    /// How RoPE pairs the rows of Q and K.
    pub pairing: Pairing,
    /// Rows of the embedding, which may outnumber the tokeniser's tokens.
    pub vocab: usize,
    /// Whether the embedding is also the output head.
    pub tied: bool,
    pub attention_bias: bool,
    pub mlp_bias: bool,
}

impl Settings {
    pub(super) fn new(architecture: &'static Architecture) -> Self {
        Self {
            architecture,
            keys: BTreeMap::new(),
            divisors: BTreeMap::new(),
            pairing: Pairing::Halves,
            vocab: 0,
            tied: false,
            attention_bias: false,
            mlp_bias: false,
        }
    }

    pub(crate) fn of_gguf(checkpoint: &Checkpoint, architecture: &'static Architecture, depth: Depth) -> Checked<Self> {
        let own = |(key, value): (&String, &Value)| {
            Some((key.strip_prefix(architecture.name)?.strip_prefix('.')?.to_owned(), value.clone()))
        };
        let mut divisors = BTreeMap::new();
        for (name, info) in DIVISORS.into_iter().filter_map(|name| Some((name, checkpoint.tensor(name)?))) {
            require!(matches!(info.shape[..], [..=1024]), "`{name}` has shape {:?}", info.shape);
            let values = match depth {
                Depth::Headers => Ok(vec![1.0; info.shape[0]]),
                Depth::Tensors => checkpoint.read(name).and_then(|tensor| tensor.to_f32()),
            };
            divisors.insert(name, values.map_err(|error| error.to_string())?);
        }
        let embedding = checkpoint.tensor("token_embd.weight").ok_or("tensor `token_embd.weight` is missing")?;
        let has = |ending: &str| checkpoint.tensors().any(|info| info.name.ends_with(ending));
        Ok(Self {
            architecture,
            keys: checkpoint.metadata().iter().filter_map(own).collect(),
            divisors,
            pairing: architecture.gguf_pairing,
            vocab: embedding.shape.first().copied().unwrap_or(0),
            tied: checkpoint.tensor("output.weight").is_none(),
            attention_bias: has(".attn_output.bias"),
            mlp_bias: has(".ffn_down.bias"),
        })
    }

    /// The keys as a GGUF has them.
    pub(crate) fn to_gguf(&self) -> BTreeMap<String, Value> {
        let name = self.architecture.name;
        let keys = self.keys.iter().map(|(key, value)| (format!("{name}.{key}"), value.clone()));
        keys.chain([("general.architecture".into(), Value::String(name.into()))]).collect()
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Setting) {
        self.keys.extend(value.into_value().map(|value| (key.to_owned(), value)));
    }

    pub(crate) fn optional<T: Setting>(&self, key: &str) -> Checked<Option<T>> {
        let wrong = || format!("`{}.{key}` has a value of the wrong type", self.architecture.name);
        self.keys.get(key).map(|value| T::from_value(value).ok_or_else(wrong)).transpose()
    }

    pub(crate) fn required<T: Setting>(&self, key: &str) -> Checked<T> {
        self.optional(key)?.ok_or_else(|| format!("`{}.{key}` is missing", self.architecture.name))
    }

    /// A size from 1 to `most`.
    pub(crate) fn size(&self, key: &str, most: usize) -> Checked<usize> {
        let (size, name) = (self.required(key)?, self.architecture.name);
        require!((1..=most).contains(&size), "`{name}.{key}` is {size}, which is not between 1 and {most}");
        Ok(size)
    }

    /// One value for all layers, or this layer's in a list.
    pub(crate) fn of_layer<T: Setting>(&self, key: &str, layer: usize) -> Checked<Option<T>> {
        let Some(values) = self.keys.get(key).and_then(Value::as_array) else { return self.optional(key) };
        let missing = || format!("`{}.{key}` has no usable value for layer {layer}", self.architecture.name);
        values.get(layer).and_then(T::from_value).ok_or_else(missing).map(Some)
    }

    /// Whether a pattern has the layer. It is a list of flags, or a period whose last layer is left out.
    pub(crate) fn in_pattern(&self, key: &str, layer: usize) -> Checked<Option<bool>> {
        if self.keys.get(key).and_then(Value::as_array).is_some() {
            return self.of_layer(key, layer);
        }
        Ok(self.optional(key)?.map(|period| !(layer + 1).is_multiple_of(period)))
    }

    /// Refuses settings that are not implemented, unless they are zero or absent.
    pub(crate) fn require_zero(&self, keys: &[&str]) -> Checked<()> {
        for key in keys {
            require!(self.optional(key)?.unwrap_or(0.0) == 0.0, "`{}.{key}` is not supported", self.architecture.name);
        }
        Ok(())
    }

    /// Adds what the family's files may leave unsaid.
    pub(super) fn with_implied(mut self) -> Self {
        for (key, value) in self.architecture.implied {
            self.keys.entry((*key).to_owned()).or_insert_with(|| value.clone());
        }
        self
    }
}

/// A type of setting, and the type that llama.cpp expects it in.
pub(crate) trait Setting: Sized {
    fn from_value(value: &Value) -> Option<Self>;
    fn into_value(self) -> Option<Value>;
}

macro_rules! setting {
    ($type:ty, $from:expr, $into:expr) => {
        impl Setting for $type {
            fn from_value(value: &Value) -> Option<Self> {
                $from(value)
            }

            fn into_value(self) -> Option<Value> {
                Some($into(self))
            }
        }
    };
}

setting!(usize, Value::as_usize, |size| Value::U32(u32::try_from(size).unwrap_or(u32::MAX)));
setting!(i32, |value: &Value| value.as_i64()?.try_into().ok(), Value::I32);
setting!(f32, |value: &Value| value.as_f64().map(|number| number as f32), Value::F32);
setting!(bool, |value: &Value| value.as_bool().or(value.as_i64().map(|number| number != 0)), Value::Bool);
setting!(String, |value: &Value| value.as_str().map(String::from), Value::String);

impl<T: Setting> Setting for Vec<T> {
    fn from_value(value: &Value) -> Option<Self> {
        value.as_array()?.iter().map(T::from_value).collect()
    }

    fn into_value(self) -> Option<Value> {
        self.into_iter().map(T::into_value).collect::<Option<_>>().map(Value::Array)
    }
}

/// Setting `None` sets nothing.
impl<T: Setting> Setting for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        T::from_value(value).map(Some)
    }

    fn into_value(self) -> Option<Value> {
        self?.into_value()
    }
}
