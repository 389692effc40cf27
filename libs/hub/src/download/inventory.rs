//! What the cache holds, whichever client fetched it.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::cache::{files_under, repository_of};
use super::choose::is_companion;
use super::{Error, Result, Settings};

/// What has been downloaded from one repository of models.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CachedRepository {
    /// `owner/repo`.
    pub id: String,
    /// Of all its revisions. A file that several share counts once.
    pub bytes: u64,
    /// The part of `bytes` that is in downloads which have not finished.
    pub unfinished_bytes: u64,
    /// The paths and sizes of its files, but for settings and tokenisers in JSON or Jinja.
    pub files: Vec<(String, u64)>,
}

/// The repositories in the cache, by name. Nothing is hashed, and the network is not used.
pub fn inventory(settings: &Settings) -> Result<Vec<CachedRepository>> {
    let entries = match fs::read_dir(&settings.cache) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::io(&settings.cache))?,
    };
    let measured = |entry: fs::DirEntry| Some(measure(repository_of(entry.file_name().to_str()?)?, &entry.path()));
    let mut all: Vec<_> = entries.flatten().filter_map(measured).filter(|repository| repository.bytes > 0).collect();
    all.sort_by_key(|repository| repository.id.to_lowercase());
    Ok(all)
}

fn measure(id: String, folder: &Path) -> CachedRepository {
    let sized = |inner: &str| -> Vec<(String, u64)> {
        let folder = folder.join(inner);
        let with_size = |file: String| folder.join(&file).metadata().ok().map(|found| (file, found.len()));
        files_under(&folder).into_iter().filter_map(with_size).collect()
    };
    let blobs = sized("blobs");
    let without_commit = |(file, size): (String, u64)| Some((file.split_once('/')?.1.to_owned(), size));
    let files: BTreeSet<_> = sized("snapshots").into_iter().filter_map(without_commit).collect();
    // Where there are no symbolic links, Python's client keeps no blob. A size tells a link or a copy of one apart.
    let blob_sizes: BTreeSet<_> = blobs.iter().map(|(_, size)| size).collect();
    let without_blob = files.iter().filter(|(_, size)| !blob_sizes.contains(size));
    CachedRepository {
        id,
        bytes: blobs.iter().chain(without_blob).map(|(_, size)| size).sum(),
        unfinished_bytes: blobs.iter().filter(|(name, _)| name.ends_with(".incomplete")).map(|(_, size)| size).sum(),
        files: files.into_iter().filter(|(file, _)| !is_companion(file)).collect(),
    }
}
