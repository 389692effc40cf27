//! Options and helpers for loading any model.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ggml_rs::{Checkpoint, DType, Device, Loader};
use serde::de::DeserializeOwned;

use crate::{Error, Reporter, Result, Stage};

/// Settings have a few kilobytes. Once parsed, JSON can take 130 times its size.
const MAX_JSON_BYTES: u64 = 1 << 20;

/// Where a model goes, and in what type.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// `None` is [`Device::best`].
    pub device: Option<Device>,
    /// The type to convert matrices to: see [`Loader::quantize`]. Codecs and vocoders stay F32.
    pub quantize: Option<DType>,
    /// Told about downloads and loading.
    pub progress: Reporter,
}

impl LoadOptions {
    /// Sets the device.
    #[must_use]
    pub fn on(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Sets the type to quantise to.
    #[must_use]
    pub fn quantized(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { quantize: dtype.into(), ..self }
    }

    /// The chosen device, or the best one.
    pub fn resolve_device(&self) -> Result<Device> {
        Ok(self.device.clone().map_or_else(Device::best, Ok)?)
    }

    /// Calls `load` with a loader that follows these options.
    pub fn with_loader<T>(&self, checkpoint: &Checkpoint, load: impl FnOnce(&Loader) -> Result<T>) -> Result<T> {
        let report = |done, total| self.progress.report(Stage::Load, done, total);
        load(&checkpoint.loader(&self.resolve_device()?).quantize(self.quantize).on_progress(&report))
    }
}

/// The `config.json` of the model at `path`, which is its folder or a file in it.
pub fn config_path(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("config.json") } else { path.with_file_name("config.json") }
}

/// Reads a model's JSON settings, of up to 1 MiB, which may start with a byte-order mark.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    // Opening a pipe could block for ever.
    if !fs::metadata(path).map_err(Error::io(path))?.is_file() {
        return Err(Error::model(path, "this is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_JSON_BYTES + 1).read_to_end(&mut bytes)).map_err(Error::io(path))?;
    parse_json(path, &bytes)
}

/// As [`read_json`], for settings inside the file at `path`.
pub fn parse_json<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    if bytes.len() as u64 > MAX_JSON_BYTES {
        return Err(Error::model(path, format!("the file is too large: the limit is {MAX_JSON_BYTES} bytes")));
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(json).map_err(|error| Error::model(path, format!("unexpected or damaged JSON: {error}")))
}
