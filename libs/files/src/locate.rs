//! From the name that a user gives to files on disk.

use std::io;
use std::path::{Path, PathBuf};

use ggml_common::{Error, Reporter, Result};
use ggml_hub::Name;

/// The file or folder that `name` means: itself if it exists, or else a model from the Hugging Face Hub, through the
/// standard cache. That is `owner/repo`, `owner/repo:Q4_K_M`, `owner/repo/path/to/file`, any of those with `@revision`,
/// or a Hub URL.
///
/// Downloading needs the `hub` feature. With it, files from the cache are checked against their hashes, and fetched again
/// if they are damaged. That includes a `name` that is a path into the cache.
pub fn locate(name: &Path, progress: &Reporter) -> Result<PathBuf> {
    #[cfg(feature = "hub")]
    if let Some(cached) = ggml_hub::verify(name, &ggml_hub::Settings::from_env(), &Observer(progress)) {
        return cached.map_err(|error| convert(name, error));
    }
    let Err(absent) = name.metadata() else { return Ok(name.to_owned()) };
    let text = name.to_str().unwrap_or_default();
    if let Some(on_hub) = Name::parse(text) {
        return fetch(name, &on_hub, progress);
    }
    let hint = if text.contains("://") {
        "a URL must be that of a model or file on huggingface.co".into()
    } else if !text.contains('/') && Name::parse(&format!("owner/{text}")).is_some() {
        format!("a model on the Hugging Face Hub is named with its owner, as in OWNER/{text}")
    } else {
        return Err(Error::io(name)(absent));
    };
    Err(Error::io(name)(io::Error::new(absent.kind(), format!("{absent}; {hint}"))))
}

fn download_error(name: &Path, cause: String) -> Error {
    let absent = if name.exists() { "" } else { " (no such file or folder exists here)" };
    Error::download(format!("{}{absent} from the Hugging Face Hub", name.display()), cause)
}

#[cfg(not(feature = "hub"))]
fn fetch(given: &Path, _: &Name, _: &Reporter) -> Result<PathBuf> {
    Err(download_error(given, "this build lacks the `hub` feature".into()))
}

#[cfg(feature = "hub")]
fn fetch(given: &Path, name: &Name, progress: &Reporter) -> Result<PathBuf> {
    ggml_hub::fetch(name, &ggml_hub::Settings::from_env(), &Observer(progress)).map_err(|error| convert(given, error))
}

#[cfg(feature = "hub")]
fn convert(given: &Path, error: ggml_hub::Error) -> Error {
    match error {
        ggml_hub::Error::Cancelled => ggml_rs::Error::Cancelled.into(),
        ggml_hub::Error::Damaged { .. } => Error::download(given.display().to_string(), error.to_string()),
        other => download_error(given, other.to_string()),
    }
}

#[cfg(feature = "hub")]
struct Observer<'r>(&'r Reporter);

#[cfg(feature = "hub")]
impl ggml_hub::Observer for Observer<'_> {
    fn progress(&self, done: u64, total: u64) {
        self.0.report(ggml_common::Stage::Download, done, total);
    }

    fn is_cancelled(&self) -> bool {
        ggml_rs::Cancel::check().is_err()
    }
}
