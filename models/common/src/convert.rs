//! What every model's conversion to GGUF needs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggml_rs::{Cancel, Checkpoint, HostTensor, TensorInfo, Value, write_gguf};

use crate::{Error, Result, config_path};

/// Refuses a target that is one of the source's files, under any spelling or symbolic link.
pub fn check_target(source: &Checkpoint, target: &Path) -> Result<()> {
    let Ok(existing) = fs::canonicalize(target) else { return Ok(()) };
    let mut files: Vec<PathBuf> = source.files().chain([source.path()]).map(Path::to_owned).collect();
    if !source.is_gguf() {
        // The index, the configs, the tokeniser and the template.
        let folder = Path::new(".").join(config_path(source.path()).with_file_name(""));
        let describes = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "json" || ending == "jinja");
        files.extend(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).filter(describes));
    }
    if files.iter().any(|file| fs::canonicalize(file).is_ok_and(|file| file == existing)) {
        let target = target.display();
        return Err(Error::Request(format!("cannot write {target}: it is part of the model that is being converted")));
    }
    Ok(())
}

/// [`write_gguf`] for tensors that are all in memory.
pub fn write_tensors(target: &Path, metadata: &BTreeMap<String, Value>, tensors: Vec<HostTensor>) -> Result<()> {
    let infos: Vec<_> = tensors.iter().map(|one| TensorInfo::new(one.name(), one.dtype(), one.shape())).collect();
    let mut tensors = tensors.into_iter();
    let next = |_: &_| Cancel::check().and(tensors.next().ok_or(ggml_rs::Error::Cancelled));
    Ok(write_gguf(target, metadata, &infos, next)?)
}
