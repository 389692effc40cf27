//! The sampling that a model's files ask for, and how an option is left to them.

use std::path::Path;

use ggml_common::{Error, Result};
use ggml_files::{config_path, read_json};
use ggml_rs::{Checkpoint, Value};
use serde_json::{Map, Value as Json};

/// The type of an option that holds a plain number, or [`UNSET`](Self::UNSET) to leave the choice to the model.
pub trait Unset: Copy + PartialEq {
    /// A value that no one would choose.
    const UNSET: Self;

    /// `None` if it is unset.
    fn if_set(self) -> Option<Self> {
        (self != Self::UNSET).then_some(self)
    }
}

impl Unset for f32 {
    const UNSET: Self = Self::MIN;
}

impl Unset for usize {
    // Not the maximum, which callers pass to mean no limit.
    const UNSET: Self = Self::MAX - 1;
}

/// The sampling that a model's files ask for. `None` is an option that they leave open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ModelSampling {
    /// Zero is greedy.
    pub temperature: Option<f32>,
    /// Zero keeps all.
    pub top_k: Option<usize>,
    /// One keeps all.
    pub top_p: Option<f32>,
    /// Zero keeps all.
    pub min_p: Option<f32>,
    /// One is off.
    pub repetition_penalty: Option<f32>,
    /// Dia's classifier-free guidance. Zero is none.
    pub cfg_scale: Option<f32>,
}

/// What one format calls each option.
struct Keys {
    temperature: &'static str,
    top_k: &'static str,
    top_p: &'static str,
    min_p: &'static str,
    repetition_penalty: &'static str,
    cfg_scale: &'static str,
}

const TRANSFORMERS: Keys = Keys {
    temperature: "temperature",
    top_k: "top_k",
    top_p: "top_p",
    min_p: "min_p",
    repetition_penalty: "repetition_penalty",
    cfg_scale: "guidance_scale",
};

/// llama.cpp's, but for the last: it has no guidance.
const GGUF: Keys = Keys {
    temperature: "general.sampling.temp",
    top_k: "general.sampling.top_k",
    top_p: "general.sampling.top_p",
    min_p: "general.sampling.min_p",
    repetition_penalty: "general.sampling.penalty_repeat",
    cfg_scale: "general.sampling.cfg_scale",
};

/// How many recent tokens llama.cpp penalises.
const PENALTY_WINDOW: &str = "general.sampling.penalty_last_n";

impl ModelSampling {
    /// From a GGUF's `general.sampling.*`, or the `generation_config.json` beside safetensors, if there is one.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        if checkpoint.is_gguf() {
            return Self::from_gguf(checkpoint);
        }
        let path = config_path(checkpoint.path()).with_file_name("generation_config.json");
        if path.exists() { Self::from_generation_config(&path) } else { Ok(Self::default()) }
    }

    /// The keys of a GGUF that asks for the same, in the types that llama.cpp's converter writes.
    pub fn gguf_metadata(&self) -> impl Iterator<Item = (String, Value)> + use<> {
        let values = [
            (GGUF.temperature, self.temperature.map(Value::F32)),
            (GGUF.top_k, self.top_k.map(|count| Value::I32(count.try_into().unwrap_or(i32::MAX)))),
            (GGUF.top_p, self.top_p.map(Value::F32)),
            (GGUF.min_p, self.min_p.map(Value::F32)),
            (GGUF.repetition_penalty, self.repetition_penalty.map(Value::F32)),
            (GGUF.cfg_scale, self.cfg_scale.map(Value::F32)),
        ];
        values.into_iter().filter_map(|(key, value)| Some((key.into(), value?)))
    }

    fn from_gguf(checkpoint: &Checkpoint) -> Result<Self> {
        let number = |key: &str| checkpoint.metadata().get(key).map(|value| value.as_f64().unwrap_or(f64::NAN));
        let mut sampling = Self::from_numbers(checkpoint.path(), &GGUF, number)?;
        if number(PENALTY_WINDOW) == Some(0.0) {
            sampling.repetition_penalty = Some(1.0);
        }
        Ok(sampling)
    }

    fn from_generation_config(path: &Path) -> Result<Self> {
        let json: Map<String, Json> = read_json(path)?;
        let stated = |key: &str| json.get(key).filter(|value| !value.is_null());
        let number = |key: &str| stated(key).map(|value| value.as_f64().unwrap_or(f64::NAN));
        let mut sampling = Self::from_numbers(path, &TRANSFORMERS, number)?;
        match stated("do_sample").map(Json::as_bool) {
            // transformers leaves a value out of the file if it equals its own default.
            Some(Some(true)) => {
                sampling.temperature.get_or_insert(1.0);
                sampling.top_k.get_or_insert(50);
                sampling.top_p.get_or_insert(1.0);
            }
            Some(Some(false)) => sampling.temperature = Some(0.0),
            Some(None) => return Err(Error::model(path, "`do_sample` must be true or false")),
            // transformers would be greedy, but most such files hold only token ids. llama.cpp ignores the key too.
            None => {}
        }
        // In transformers a scale of 1 turns guidance off.
        sampling.cfg_scale = sampling.cfg_scale.map(|scale| if scale == 1.0 { 0.0 } else { scale });
        Ok(sampling)
    }

    /// `number` gives a key's value, which is NaN if it is not a number.
    fn from_numbers(path: &Path, keys: &Keys, number: impl Fn(&str) -> Option<f64>) -> Result<Self> {
        let read = |key: &str, rule: &str, is_valid: fn(f32) -> bool| match number(key).map(|value| value as f32) {
            Some(value) if !(value.is_finite() && is_valid(value)) => {
                Err(Error::model(path, format!("`{key}` must be {rule}")))
            }
            value => Ok(value),
        };
        // As in llama.cpp, a negative temperature is greedy, and a negative top-k or a top-p above 1 keeps all.
        Ok(Self {
            temperature: read(keys.temperature, "a number", |_| true)?.map(|value| value.max(0.0)),
            top_k: read(keys.top_k, "a whole number", |k| k.fract() == 0.0)?.map(|k| k as usize),
            top_p: read(keys.top_p, "a number from 0 to 1", |p| p >= 0.0)?.map(|p| p.min(1.0)),
            min_p: read(keys.min_p, "a number from 0 to 1", |p| (0.0..=1.0).contains(&p))?,
            repetition_penalty: read(keys.repetition_penalty, "a number above 0", |penalty| penalty > 0.0)?,
            cfg_scale: read(keys.cfg_scale, "a number from 0 to 1000", |scale| (0.0..=1000.0).contains(&scale))?,
        })
    }
}
