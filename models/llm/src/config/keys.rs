//! Reading one setting from either format, with errors that name its key.

use ggml_rs::{Checkpoint, Value};
use serde::de::DeserializeOwned;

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

/// The keys under one architecture's name.
pub(crate) struct Keys<'c> {
    pub(super) checkpoint: &'c Checkpoint,
    pub(super) prefix: &'static str,
}

impl<'c> Keys<'c> {
    pub(crate) fn optional<T>(&self, key: &str, read: fn(&'c Value) -> Option<T>) -> Checked<Option<T>> {
        let key = format!("{}.{key}", self.prefix);
        let value = self.checkpoint.metadata().get(&key);
        value.map(|value| read(value).ok_or_else(|| format!("`{key}` has a value of the wrong type"))).transpose()
    }

    pub(crate) fn required<T>(&self, key: &str, read: fn(&'c Value) -> Option<T>) -> Checked<T> {
        self.optional(key, read)?.ok_or_else(|| format!("`{}.{key}` is missing", self.prefix))
    }

    /// Refuses a setting that is not implemented, unless it is zero or absent.
    pub(crate) fn require_zero(&self, key: &str) -> Checked<()> {
        require!(self.optional(key, Value::as_f64)?.unwrap_or(0.0) == 0.0, "`{}.{key}` is not supported", self.prefix);
        Ok(())
    }

    pub(crate) fn has_tensor(&self, name: &str) -> bool {
        self.checkpoint.tensor(name).is_some()
    }
}

/// A JSON object whose errors name the key.
#[derive(Clone, Copy)]
pub(crate) struct Object<'j>(pub(super) &'j serde_json::Value);

impl Object<'_> {
    /// Whether the key is there, even as null.
    pub(crate) fn has(self, key: &str) -> bool {
        self.0.get(key).is_some()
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
}
