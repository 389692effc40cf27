//! Stand-ins for weight files: each has the real one's header and length, and a hole for the rest.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Error, Result};

/// A model whose headers, settings and tokeniser can be read. The values of its tensors may all be zero.
#[derive(Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The file or folder, as [`fetch`](super::fetch) would give it. It lasts as long as this value.
    pub path: PathBuf,
    /// What is left to download.
    pub missing_bytes: u64,
    pub(super) stand_ins: Option<StandIns>,
}

impl Preview {
    /// The temporary folder that stands for the repository, or `None` if the model is in the cache.
    pub fn temporary_folder(&self) -> Option<&Path> {
        self.stand_ins.as_ref().map(|stand_ins| stand_ins.0.path())
    }
}

#[derive(Debug)]
pub(super) struct StandIns(TempDir);

impl StandIns {
    pub(super) fn new() -> Result<Self> {
        TempDir::with_prefix("ggml-rs-").map(Self).map_err(Error::io(&std::env::temp_dir()))
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        let mut path = self.0.path().to_owned();
        path.extend(file.split_terminator('/'));
        path
    }

    pub(super) fn copy(&self, file: &str, source: &Path) -> Result<()> {
        self.add(file, |path| fs::copy(source, path).map(drop))
    }

    pub(super) fn write_sparse(&self, file: &str, header: &[u8], size: u64) -> Result<()> {
        self.add(file, |path| {
            let mut file = File::create(path)?;
            file.write_all(header)?;
            file.set_len(size)
        })
    }

    fn add(&self, file: &str, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let path = self.path(file);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| write(&path)).map_err(Error::io(&path))
    }
}
