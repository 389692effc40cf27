//! How a speech model is recognised, loaded and converted.

use std::fmt::Debug;
use std::path::Path;

use ggml_common::{Error, LoadOptions, Result};

use crate::Tts;

/// One architecture of speech model. `is_from_hub` says that `path` was named by a Hub id, so more may be downloaded.
pub trait SpeechFamily: Debug + Send + Sync {
    /// Its name, for messages.
    fn name(&self) -> &str;

    /// The Hub id that a short name, such as `dia`, stands for.
    fn hub_id(&self, _short_name: &str) -> Option<String> {
        None
    }

    /// Whether a file or folder is meant to be of this family. No weight is read.
    fn recognizes(&self, path: &Path) -> bool;

    /// Loads a model that it recognises.
    fn load(&self, path: &Path, is_from_hub: bool, options: &LoadOptions) -> Result<Box<dyn Tts>>;

    /// Checks such a model and writes it to one GGUF. The result has what the user should know.
    fn convert(&self, path: &Path, _is_from_hub: bool, _target: &Path, _options: &LoadOptions) -> Result<Vec<String>> {
        Err(Error::model(path, format!("{} cannot be converted", self.name())))
    }
}
