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
    match name.to_str().and_then(Name::parse) {
        Some(on_hub) => fetch(name, &on_hub, progress),
        None => Err(not_found(name, absent)),
    }
}

fn not_found(name: &Path, absent: io::Error) -> Error {
    let text = name.to_str().unwrap_or_default();
    let hint = if text.contains("://") {
        "a URL must be that of a model or file on huggingface.co".into()
    } else if !text.contains('/') && Name::parse(&format!("owner/{text}")).is_some() {
        format!("a model on the Hugging Face Hub is named with its owner, as in OWNER/{text}")
    } else {
        return Error::io(name)(absent);
    };
    Error::io(name)(io::Error::new(absent.kind(), format!("{absent}; {hint}")))
}

/// As [`locate`], but weights are downloaded only if `check` accepts the model as [`inspect`] shows it.
pub fn locate_if(name: &Path, progress: &Reporter, check: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    #[cfg(feature = "hub")]
    match preview(name, progress) {
        Some(Ok(preview)) if preview.temporary_folder().is_some() => read_preview(name, &preview, check)?,
        // Trouble with the temporary folder is no reason to refuse a model.
        None | Some(Ok(_) | Err(ggml_hub::Error::Io { .. })) => {}
        Some(Err(error)) => return Err(convert(name, error)),
    }
    #[cfg(not(feature = "hub"))]
    drop(check);
    locate(name, progress)
}

/// Has `read` look at the model that `name` means, without downloading its weights. It may read the settings, the
/// tokeniser and the weight files' headers, but no tensor. With its result come the bytes that are left to download.
pub fn inspect<T>(name: &Path, progress: &Reporter, read: impl FnOnce(&Path) -> Result<T>) -> Result<(T, u64)> {
    #[cfg(feature = "hub")]
    if let Some(preview) = preview(name, progress) {
        let preview = preview.map_err(|error| convert(name, error))?;
        return Ok((read_preview(name, &preview, read)?, preview.missing_bytes));
    }
    #[cfg(not(feature = "hub"))]
    locate(name, progress)?;
    name.metadata().map_err(|absent| not_found(name, absent))?;
    Ok((read(name)?, 0))
}

/// The folder of the Hugging Face cache, and the models in it.
#[cfg(feature = "hub")]
pub fn downloads() -> Result<(PathBuf, Vec<ggml_hub::CachedRepository>)> {
    let settings = ggml_hub::Settings::from_env();
    match ggml_hub::inventory(&settings) {
        Ok(repositories) => Ok((settings.cache, repositories)),
        Err(ggml_hub::Error::Io { path, cause }) => Err(Error::io(&path)(cause)),
        Err(other) => Err(convert(&settings.cache, other)),
    }
}

/// `None` unless `name` means a model on the Hub.
#[cfg(feature = "hub")]
fn preview(name: &Path, progress: &Reporter) -> Option<Result<ggml_hub::Preview, ggml_hub::Error>> {
    let on_hub = Name::parse(name.to_str()?).filter(|_| !name.exists())?;
    Some(ggml_hub::preview(&on_hub, &ggml_hub::Settings::from_env(), &Observer(progress)))
}

/// An error names the model, and not the temporary folder that stood in for it.
#[cfg(feature = "hub")]
fn read_preview<T>(name: &Path, preview: &ggml_hub::Preview, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    read(&preview.path).map_err(|error| match preview.temporary_folder() {
        Some(folder) if !matches!(error, Error::Ggml(ggml_rs::Error::Cancelled)) => {
            let [inside, whole] = [&folder.join(""), folder].map(|path| path.display().to_string());
            let problem = error.to_string().replace(&inside, "").replace(&whole, "");
            Error::model(name, problem.trim_start_matches(": "))
        }
        _ => error,
    })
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
