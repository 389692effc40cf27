//! The sampling that a model's files ask for.

use std::path::Path;

use ggml_common::{Error, Result};
use ggml_files::{config_path, read_json};
use ggml_rs::{Checkpoint, Value};
use serde_json::{Map, Value as Json};

use crate::options::{SamplingOptions, Unset, check_as};

/// What a format calls top-k, and the first five of [`SamplingOptions::numbers`].
struct Keys(&'static str, [&'static str; 5]);

const TRANSFORMERS: Keys = Keys("top_k", ["temperature", "top_p", "min_p", "repetition_penalty", "guidance_scale"]);

/// llama.cpp's, but for the last: it has no guidance.
const GGUF: Keys = Keys(
    "general.sampling.top_k",
    [
        "general.sampling.temp",
        "general.sampling.top_p",
        "general.sampling.min_p",
        "general.sampling.penalty_repeat",
        "general.sampling.cfg_scale",
    ],
);

/// How many recent tokens llama.cpp penalises.
const PENALTY_WINDOW: &str = "general.sampling.penalty_last_n";

impl SamplingOptions {
    /// What a model's files ask for, with the rest unset.
    ///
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
        let top_k = self.top_k.if_set().map(|count| (GGUF.0.into(), Value::I32(count.try_into().unwrap_or(i32::MAX))));
        let values = self.clone().numbers().map(|(_, value)| value.if_set());
        GGUF.1.into_iter().zip(values).filter_map(|(key, value)| Some((key.into(), Value::F32(value?)))).chain(top_k)
    }

    fn from_gguf(checkpoint: &Checkpoint) -> Result<Self> {
        let number = |key: &str| checkpoint.metadata().get(key).map(|value| value.as_f64().unwrap_or(f64::NAN));
        let mut sampling = Self::from_numbers(checkpoint.path(), &GGUF, number)?;
        if number(PENALTY_WINDOW) == Some(0.0) {
            sampling.repetition_penalty = 1.0;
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
            Some(Some(true)) => sampling = sampling.or(&Self::new(1.0, 50, 1.0)),
            Some(Some(false)) => sampling.temperature = 0.0,
            Some(None) => return Err(Error::model(path, "`do_sample` must be true or false")),
            // transformers would be greedy, but most such files hold only token ids. llama.cpp ignores the key too.
            None => {}
        }
        // In transformers a scale of 1 turns guidance off.
        sampling.cfg_scale = if sampling.cfg_scale == 1.0 { 0.0 } else { sampling.cfg_scale };
        Ok(sampling)
    }

    /// `number` gives a key's value, which is NaN if it is not a number.
    fn from_numbers(path: &Path, keys: &Keys, number: impl Fn(&str) -> Option<f64>) -> Result<Self> {
        // As in llama.cpp, a negative temperature is greedy, and a negative top-k or a top-p above 1 keeps all.
        let mut sampling = Self::default();
        for ((name, value), key) in sampling.numbers().into_iter().zip(keys.1) {
            *value = match (name, number(key)) {
                (_, None) => continue,
                ("temperature", Some(..0.0)) => 0.0,
                ("top_p", Some(1.0..)) => 1.0,
                (_, Some(stated)) => stated as f32,
            };
            check_as(key, name, *value).map_err(|problem| Error::model(path, problem))?;
        }
        match number(keys.0) {
            Some(count) if count.fract() != 0.0 => {
                Err(Error::model(path, format!("`{}` must be a whole number", keys.0)))
            }
            count => Ok(Self { top_k: count.map_or(Unset::UNSET, |count| count as usize), ..sampling }),
        }
    }
}
