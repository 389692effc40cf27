//! A model's small files, such as its JSON settings.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use serde::de::DeserializeOwned;

/// Settings have a few kilobytes. Once parsed, JSON can take 130 times its size.
const MAX_JSON_BYTES: u64 = 1 << 20;

/// The `config.json` of the model at `path`, which is its folder or a file in it.
pub fn config_path(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("config.json") } else { path.with_file_name("config.json") }
}

/// Reads a model's JSON settings, of up to 1 MiB, which may start with a byte-order mark.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_json(path, &read_bounded(path, MAX_JSON_BYTES)?)
}

/// As [`read_json`], for a file that a model need not have.
pub fn read_json_or_default<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    if is_there(path) { read_json(path) } else { Ok(T::default()) }
}

/// Whether a model has a file. A dangling link counts, so that a broken download is reported instead of passed over.
pub fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// As [`read_json`], for settings inside the file at `path`.
pub fn parse_json<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    if bytes.len() as u64 > MAX_JSON_BYTES {
        return Err(Error::model(path, format!("the file is too large: the limit is {MAX_JSON_BYTES} bytes")));
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(json).map_err(|error| Error::model(path, format!("unexpected or damaged JSON: {error}")))
}

/// All of a file that may have `most` bytes.
pub fn read_bounded(path: &Path, most: u64) -> Result<Vec<u8>> {
    // Opening a pipe could block for ever.
    if !fs::metadata(path).map_err(Error::io(path))?.is_file() {
        return Err(Error::model(path, "this is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)).map_err(Error::io(path))?;
    if bytes.len() as u64 > most {
        return Err(Error::model(path, format!("the file is too large: the limit is {most} bytes")));
    }
    Ok(bytes)
}
