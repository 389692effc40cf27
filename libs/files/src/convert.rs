//! What every kind of GGUF that we write needs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use ggml_rs::{Cancel, Checkpoint, HostTensor, TensorInfo, Value, write_gguf};

use crate::config_path;

/// A kind of GGUF that we write. Its keys start with its architecture's name.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    architecture: &'static str,
    version: u32,
}

impl Format {
    /// `version` is the latest.
    pub const fn new(architecture: &'static str, version: u32) -> Self {
        Self { architecture, version }
    }

    /// The keys that mark a file as this kind, and `own`.
    pub fn metadata<'k>(self, own: impl IntoIterator<Item = (&'k str, Value)>) -> BTreeMap<String, Value> {
        let own = own.into_iter().chain([("version", Value::U32(self.version))]);
        let mark = ("general.architecture".into(), Value::String(self.architecture.into()));
        own.map(|(key, value)| (format!("{}.{key}", self.architecture), value)).chain([mark]).collect()
    }

    /// Whether `file` is of this kind, in any version.
    pub fn is_of(self, file: &Checkpoint) -> bool {
        file.metadata().get("general.architecture").and_then(Value::as_str) == Some(self.architecture)
    }

    /// Refuses a version that this build does not know.
    pub fn check(self, file: &Checkpoint) -> Result<()> {
        let (found, known) = (self.read(file, "version", Value::as_i64)?, self.version);
        if !(1..=i64::from(known)).contains(&found) {
            let problem = format!("the file has format version {found}, and this build reads up to {known}");
            return Err(Error::model(file.path(), problem));
        }
        Ok(())
    }

    /// [`check_target`], which also spares a GGUF of another kind. A user who forgets to name the source may be naming it here.
    pub fn check_target(self, sources: &[&Checkpoint], target: &Path) -> Result<()> {
        check_target(sources, target)?;
        match Checkpoint::open(target) {
            Ok(existing) if !self.is_of(&existing) => refuse(
                target,
                &format!("it holds something other than a converted {}; remove it first", self.architecture),
            ),
            _ => Ok(()),
        }
    }

    /// What `parse` makes of one of its keys, in a file of a known version.
    pub fn get<'f, T>(self, file: &'f Checkpoint, key: &str, parse: impl FnOnce(&'f Value) -> Option<T>) -> Result<T> {
        self.check(file).and_then(|()| self.read(file, key, parse))
    }

    /// As [`Self::get`], for a string.
    pub fn text<'f>(self, file: &'f Checkpoint, key: &str) -> Result<&'f str> {
        self.get(file, key, Value::as_str)
    }

    fn read<'f, T>(self, file: &'f Checkpoint, key: &str, parse: impl FnOnce(&'f Value) -> Option<T>) -> Result<T> {
        let key = format!("{}.{key}", self.architecture);
        file.metadata()
            .get(&key)
            .and_then(parse)
            .ok_or_else(|| Error::model(file.path(), format!("`{key}` is missing or damaged")))
    }
}

/// Refuses a target that is a file of one of the sources, under any spelling or symbolic link, or that exists and is
/// neither empty nor a `.gguf`.
pub fn check_target(sources: &[&Checkpoint], target: &Path) -> Result<()> {
    let Ok(existing) = fs::canonicalize(target) else { return Ok(()) };
    if sources
        .iter()
        .flat_map(|source| files_of(source))
        .any(|file| fs::canonicalize(file).is_ok_and(|file| file == existing))
    {
        return refuse(target, "it is part of the model that is being converted");
    }
    let is_gguf = target.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"));
    match existing.metadata().is_ok_and(|file| file.is_file() && (is_gguf || file.len() == 0)) {
        true => Ok(()),
        false => refuse(target, "it exists, and only a .gguf file is ever replaced"),
    }
}

fn refuse(target: &Path, problem: &str) -> Result<()> {
    Err(Error::Request(format!("cannot write {}: {problem}", target.display())))
}

fn files_of(source: &Checkpoint) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = source.files().chain([source.path()]).map(Path::to_owned).collect();
    if !source.is_gguf() {
        // The index, the configs, the tokeniser and the template.
        let folder = Path::new(".").join(config_path(source.path()).with_file_name(""));
        let describes = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "json" || ending == "jinja");
        files.extend(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).filter(describes));
    }
    files
}

/// [`write_gguf`] for tensors that are all in memory.
pub fn write_tensors(target: &Path, metadata: &BTreeMap<String, Value>, tensors: Vec<HostTensor>) -> Result<()> {
    let infos: Vec<_> = tensors.iter().map(|one| TensorInfo::new(one.name(), one.dtype(), one.shape())).collect();
    let mut tensors = tensors.into_iter();
    let next = |_: &_| Cancel::check().and(tensors.next().ok_or(ggml_rs::Error::Cancelled));
    Ok(write_gguf(target, metadata, &infos, next)?)
}

/// Fails if the folder that `target` would be written in is missing.
pub fn check_folder_of(target: &Path) -> Result<()> {
    Path::new(".").join(target.with_file_name("")).metadata().map(drop).map_err(Error::io(target))
}
