//! One repository's folder in the cache, laid out as Python's `huggingface_hub` has it.
//!
//! ```text
//! .locks/models--owner--repo/HASH.lock   locked by whoever writes that blob
//! models--owner--repo/
//!     blobs/HASH                         contents, or HASH.incomplete while they arrive
//!     snapshots/COMMIT/path/to/file      a link to a blob, or a plain file where there are no symbolic links
//!     refs/REVISION                      the commit that a branch or tag was last seen at
//!     trees/COMMIT.json                  the hashes of a commit's files, which only Python's client writes
//!     .ggml-rs/                          ours alone: `history` of the refs, and which files have been verified
//! ```

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};
use std::thread;

use super::hash::{Hash, is_commit};
use super::{Error, POLL, Result};
use crate::name::{Name, Target};

#[derive(Clone)]
pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub(super) fn blob(&self, hash: &Hash) -> PathBuf {
        self.folder.join("blobs").join(hash.as_str())
    }

    pub(super) fn partial(&self, hash: &Hash) -> PathBuf {
        self.blob(hash).with_extension("incomplete")
    }

    /// A file or folder of a snapshot.
    pub(super) fn path(&self, commit: &str, file: &str) -> PathBuf {
        let mut path = self.folder.join("snapshots").join(commit);
        path.extend(file.split_terminator('/'));
        path
    }

    pub(super) fn own(&self, name: &str) -> PathBuf {
        self.folder.join(".ggml-rs").join(name)
    }

    /// Python's client calls a repository without both of these folders corrupt.
    pub(super) fn create(&self) -> Result<()> {
        ["blobs", "snapshots"].iter().try_for_each(|name| create_folder(&self.folder.join(name)))
    }

    /// The files of a snapshot, at any depth, in order.
    pub(super) fn files(&self, commit: &str) -> Vec<String> {
        files_under(&self.path(commit, ""))
    }

    /// The hash that Python's client noted for a file.
    pub(super) fn listed_hash(&self, commit: &str, file: &str) -> Option<Hash> {
        let tree = fs::read(self.folder.join(format!("trees/{commit}.json"))).ok()?;
        let tree: serde_json::Value = serde_json::from_slice(&tree).ok()?;
        let entry = &tree["files"][file];
        Hash::parse(entry["lfs_sha256"].as_str().or(entry["blob_id"].as_str())?)
    }

    /// The commit that `revision` was last seen at.
    pub(super) fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.into());
        }
        let text = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    /// The commits that `revision` is known to have been at, the latest first.
    pub(super) fn history_of(&self, revision: &str) -> Vec<String> {
        let earlier = self.history().into_iter().rev().filter(|(_, known)| known == revision);
        self.commit_of(revision).into_iter().chain(earlier.map(|(commit, _)| commit)).collect()
    }

    /// The snapshots of no known branch or tag, the latest first. Other clients leave these behind as `main` moves on.
    pub(super) fn unclaimed(&self) -> Vec<String> {
        let refs = files_under(&self.folder.join("refs"));
        let mut claimed: Vec<_> = refs.iter().filter_map(|revision| self.commit_of(revision)).collect();
        claimed.extend(self.history().into_iter().map(|(commit, _)| commit));
        let snapshots = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let mut commits: Vec<_> = snapshots.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        commits.retain(|commit| is_commit(commit) && !claimed.contains(commit));
        commits.sort_by_cached_key(|commit| Reverse(self.path(commit, "").metadata().and_then(|m| m.modified()).ok()));
        commits
    }

    /// Pairs of a commit and a revision that was at it, the earliest first.
    fn history(&self) -> Vec<(String, String)> {
        let text = fs::read_to_string(self.own("history")).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once(' ')).filter(|(commit, _)| is_commit(commit));
        pairs.map(|(commit, revision)| (commit.into(), revision.into())).collect()
    }

    /// Notes that `revision` is now at `commit`, whose snapshot must exist.
    pub(super) fn set_ref(&self, revision: &str, commit: &str, waiting: impl FnMut() -> Result<()>) -> Result<()> {
        let previous = self.commit_of(revision);
        if previous.as_deref() == Some(commit) || is_commit(revision) {
            return Ok(());
        }
        let _lock = self.lock("refs", waiting)?;
        let mut history = self.history();
        for commit in previous.into_iter().chain([commit.to_owned()]) {
            let pair = (commit, revision.to_owned());
            history.retain(|known| *known != pair);
            history.push(pair);
        }
        let lines: Vec<_> = history.iter().map(|(commit, revision)| format!("{commit} {revision}\n")).collect();
        let staging = self.own("staging");
        let reference = self.folder.join("refs").join(revision);
        replace(&self.own("history"), &staging, |staging| fs::write(staging, lines.concat()))?;
        replace(&reference, &staging, |staging| fs::write(staging, commit))
    }

    /// Takes the lock that Python's client takes, `flock` or `LockFileEx`, which ends with its process.
    pub(super) fn lock(&self, name: &str, mut waiting: impl FnMut() -> Result<()>) -> Result<File> {
        create_folder(&self.locks)?;
        let path = self.locks.join(format!("{name}.lock"));
        loop {
            // Opened for each try, since some versions of Python's `filelock` delete the file as they release it.
            let file =
                File::options().create(true).write(true).truncate(false).open(&path).map_err(Error::io(&path))?;
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => waiting()?,
                // Some cluster file systems have no locks. There the hash check catches two writers.
                Err(TryLockError::Error(cause)) if cause.kind() == io::ErrorKind::Unsupported => return Ok(file),
                Err(TryLockError::Error(cause)) => return Err(Error::Io { path, cause }),
            }
            thread::sleep(POLL);
        }
    }

    /// Puts a blob into a snapshot. The caller holds the blob's lock.
    pub(super) fn link(&self, commit: &str, file: &str, hash: &Hash, symlinks: bool) -> Result<()> {
        let up = std::iter::repeat_n("..", 1 + file.split('/').count());
        let relative = up.chain(["blobs", hash.as_str()]).collect::<PathBuf>();
        let blob = self.blob(hash);
        replace(&self.path(commit, file), &self.own(&format!("{}.staging", hash.as_str())), |staging| {
            // Windows grants symbolic links only in developer mode, and FAT has no links of either kind.
            if symlinks && symlink(&relative, staging).is_ok() {
                return Ok(());
            }
            fs::hard_link(blob.canonicalize()?, staging).or_else(|_| fs::copy(&blob, staging).map(drop))
        })
    }
}

/// The `owner/repo` that a folder of the cache is named after.
pub(super) fn repository_of(folder: &str) -> Option<String> {
    Some(folder.strip_prefix("models--")?.replacen("--", "/", 1))
}

/// What a path inside one of the snapshots under `root` holds, and the snapshot's commit.
pub(super) fn name_of(root: &Path, path: &Path) -> Option<(Name, String)> {
    let whole_path = std::path::absolute(path).ok()?;
    let parts: Vec<_> = whole_path.strip_prefix(root).ok()?.iter().map(|part| part.to_str()).collect::<Option<_>>()?;
    let [folder, "snapshots", commit, ref inside @ ..] = parts[..] else { return None };
    let target = if path.is_dir() {
        Target::Folder(inside.iter().flat_map(|part| [*part, "/"]).collect())
    } else {
        Target::File(inside.join("/"))
    };
    let name = Name { repository: repository_of(folder)?, revision: None, target };
    (name.is_valid() && is_commit(commit)).then(|| (name, commit.into()))
}

/// Has `make` write `staging`, and then moves that over `target`, so that readers see the old file or the new.
fn replace(target: &Path, staging: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    [target, staging].iter().filter_map(|path| path.parent()).try_for_each(create_folder)?;
    let _ = fs::remove_file(staging);
    make(staging).and_then(|()| fs::rename(staging, target)).map_err(Error::io(target))
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(Error::io(path))
}

/// Leaves out links whose blobs are gone.
pub(super) fn files_under(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_under(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else if entry.path().is_file() {
            files.push(name);
        }
    }
    files.sort();
    files
}
