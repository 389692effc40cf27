//! From the name that a user gives to files on disk.

use std::path::{Path, PathBuf};

use crate::{Error, Reporter, Result};

const FILE_ENDINGS: [&str; 8] = [".gguf", ".safetensors", ".onnx", ".json", ".bin", ".pth", ".pt", ".model"];

/// A repository on the Hugging Face Hub, or one file in it.
#[derive(Debug, PartialEq)]
pub(crate) struct HubId<'n> {
    pub(crate) owner: &'n str,
    pub(crate) repo: &'n str,
    pub(crate) file: Option<&'n str>,
}

impl<'n> HubId<'n> {
    /// `None` for what can only be a mistyped path, which is then never sent to the Hub.
    fn parse(name: &'n str) -> Option<Self> {
        let plain = |part: &str| {
            part.starts_with(|c: char| c.is_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let is_file = |part: &str| FILE_ENDINGS.iter().any(|ending| part.to_ascii_lowercase().ends_with(ending));
        let mut parts = name.splitn(3, '/');
        let (owner, repo, file) = (parts.next()?, parts.next()?, parts.next());
        (name.split('/').all(plain) && !is_file(repo) && file.is_none_or(is_file)).then_some(Self { owner, repo, file })
    }
}

/// The file or folder that `name` means: itself if it exists, or else `owner/repo` or `owner/repo/path/to/file` from the
/// Hugging Face Hub, through the standard cache. Downloading needs the `hub` feature.
pub fn locate(name: &Path, progress: &Reporter) -> Result<PathBuf> {
    let Err(absent) = name.metadata() else { return Ok(name.to_owned()) };
    match name.to_str().and_then(HubId::parse) {
        Some(id) => fetch(&id, progress).map_err(|cause| Error::Download {
            what: format!("{} (no such file or folder exists here) from the Hugging Face Hub", name.display()),
            cause,
        }),
        None => Err(Error::io(name)(absent)),
    }
}

#[cfg(feature = "hub")]
use crate::hub::fetch;

#[cfg(not(feature = "hub"))]
fn fetch(_: &HubId, _: &Reporter) -> Result<PathBuf, String> {
    Err("this build lacks the `hub` feature".into())
}

#[cfg(test)]
mod tests {
    use super::HubId;

    #[test]
    fn hub_ids_name_a_repository_or_one_of_its_files() {
        let id = |file| Some(HubId { owner: "nari-labs", repo: "Dia-1.6B", file });
        assert_eq!(HubId::parse("nari-labs/Dia-1.6B"), id(None));
        assert_eq!(HubId::parse("nari-labs/Dia-1.6B/a/b.onnx"), id(Some("a/b.onnx")));
    }

    #[test]
    fn paths_are_not_hub_ids() {
        for path in
            ["x.gguf", "models/x.GGUF", "/a/b", "./a", "../a", "~/a", "a/b/", "a/b/c", "a/b/../c.gguf", "C:/a", "a b/c"]
        {
            assert_eq!(HubId::parse(path), None, "{path}");
        }
    }
}
