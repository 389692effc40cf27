//! Reads what a flag names as a file or a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A file must be sound. In a folder, which is read in order of name, those that are not are passed over with a warning.
pub fn read_each<T>(path: &Path, read: impl Fn(&Path) -> Result<T>) -> Result<Vec<(PathBuf, T)>> {
    let read = |file: PathBuf| read(&file).map(|content| (file, content));
    if !path.is_dir() {
        return Ok(vec![read(path.into())?]);
    }
    let entries = path.read_dir().with_context(|| path.display().to_string())?;
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(|file| file.is_file()).collect();
    files.sort();
    Ok(files.into_iter().filter_map(|file| read(file).inspect_err(|error| tracing::warn!("{error:#}")).ok()).collect())
}
