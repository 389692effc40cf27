//! Notices damage in cached files, without hashing them at every start.
//!
//! A file that matches its hash gets a record of its size and timestamps. While those stay the same it is trusted.

use std::cell::RefCell;
use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::cache::Cache;
use super::hash::Hash;
use super::{Error, Observer, Result};

/// A failing disk changes no timestamp, so records expire.
const RECORD_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// The coarsest clock of a file system, FAT's. A file that is newer than this could change and keep its timestamps.
const CLOCK_TICK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Missing,
    Intact,
    Damaged,
    /// It is no link to a blob, and nothing here says what its hash should be.
    Unknown,
}

pub(super) struct Integrity<'a> {
    cache: Cache,
    observer: &'a dyn Observer,
    /// The stamps of the files that failed in this run, which spares hashing them again.
    failed: RefCell<Vec<String>>,
}

impl<'a> Integrity<'a> {
    pub(super) fn new(cache: Cache, observer: &'a dyn Observer) -> Self {
        Self { cache, observer, failed: RefCell::default() }
    }

    /// The state of a snapshot's file, by the hash that the Hub `stated`, or else by the one that the cache knows.
    pub(super) fn of_file(&self, commit: &str, file: &str, stated: Option<&Hash>) -> Result<State> {
        let path = self.cache.path(commit, file);
        let linked = fs::read_link(&path).ok().and_then(|blob| Hash::parse(blob.file_name()?.to_str()?));
        let record = linked.as_ref().map_or_else(|| self.file_record(commit, file), |hash| self.blob_record(hash));
        let recorded = || Hash::parse(fs::read_to_string(&record).ok()?.split(' ').next()?);
        match stated.cloned().or(linked).or_else(recorded).or_else(|| self.cache.listed_hash(commit, file)) {
            Some(hash) => self.check(&path, &hash, &record),
            None if path.is_file() => Ok(State::Unknown),
            None => Ok(State::Missing),
        }
    }

    pub(super) fn of_blob(&self, hash: &Hash) -> Result<State> {
        self.check(&self.cache.blob(hash), hash, &self.blob_record(hash))
    }

    /// Makes a verified download the blob. It is dated back a tick, so that it can be recorded at once.
    pub(super) fn admit(&self, partial: &Path, hash: &Hash) -> Result<()> {
        let earlier = SystemTime::now() - 2 * CLOCK_TICK;
        let _ = File::options().write(true).open(partial).and_then(|file| file.set_modified(earlier));
        let blob = self.cache.blob(hash);
        fs::rename(partial, &blob).map_err(Error::io(&blob))
    }

    /// Records a verified blob, and the snapshot's file that was just made from it.
    pub(super) fn record_link(&self, commit: &str, file: &str, hash: &Hash) {
        let record = |path: &Path, record: PathBuf| path.metadata().map(|now| write_record(&record, hash, &now));
        let _ = record(&self.cache.blob(hash), self.blob_record(hash));
        let path = self.cache.path(commit, file);
        if !path.is_symlink() {
            let _ = record(&path, self.file_record(commit, file));
        }
    }

    fn check(&self, path: &Path, hash: &Hash, record: &Path) -> Result<State> {
        let Some(metadata) = path.metadata().ok().filter(Metadata::is_file) else { return Ok(State::Missing) };
        let stamp = stamp(hash, &metadata);
        if fs::read_to_string(record).is_ok_and(|recorded| recorded == stamp)
            && record.metadata().is_ok_and(|record| age(&record) < RECORD_LIFE)
        {
            return Ok(State::Intact);
        }
        if self.failed.borrow().contains(&stamp) || !hash.matches(path, self.observer)? {
            self.failed.borrow_mut().push(stamp);
            return Ok(State::Damaged);
        }
        write_record(record, hash, &metadata);
        Ok(State::Intact)
    }

    fn blob_record(&self, hash: &Hash) -> PathBuf {
        self.cache.own(&format!("verified/{}", hash.as_str()))
    }

    fn file_record(&self, commit: &str, file: &str) -> PathBuf {
        self.cache.own(&format!("verified/snapshots/{commit}/{file}"))
    }
}

/// A failure, as in a read-only cache, only means that the file is hashed again next time.
fn write_record(record: &Path, hash: &Hash, file: &Metadata) {
    let text = if age(file) < CLOCK_TICK { hash.as_str().into() } else { stamp(hash, file) };
    let _ = record.parent().map(fs::create_dir_all);
    let _ = fs::write(record, text);
}

fn stamp(hash: &Hash, file: &Metadata) -> String {
    // A program can set the modification time back, but not the status change time.
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = nanoseconds(file.created());
    format!("{} {} {} {changed}", hash.as_str(), file.len(), nanoseconds(file.modified()))
}

fn nanoseconds(time: std::io::Result<SystemTime>) -> u128 {
    time.ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default().as_nanos()
}

/// How far the last write is from now, either way: a file server's clock may be ahead.
fn age(file: &Metadata) -> Duration {
    file.modified().map_or(Duration::ZERO, |time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()))
}
