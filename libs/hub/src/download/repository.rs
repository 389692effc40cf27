//! Decides between the cache and the Hub, and brings a model's files into one snapshot.

use std::path::PathBuf;

use super::api::{Api, RemoteFile, RetryPolicy};
use super::cache::Cache;
use super::choose::{choose, is_companion, is_whole, rank, without_listing};
use super::integrity::{Integrity, State};
use super::preview::{Preview, StandIns};
use super::transfer::Transfer;
use super::{Error, Observer, Result, Settings};
use crate::name::{MAIN, Name, Target};

pub(super) struct Repository<'a> {
    name: &'a Name,
    revision: &'a str,
    api: Api<'a>,
    cache: Cache,
    integrity: Integrity<'a>,
    settings: &'a Settings,
    observer: &'a dyn Observer,
}

/// A model's files at one commit, the main one first.
struct Snapshot {
    commit: String,
    files: Vec<String>,
}

impl<'a> Repository<'a> {
    pub(super) fn new(name: &'a Name, settings: &'a Settings, observer: &'a dyn Observer) -> Self {
        let cache = Cache::new(&settings.cache, &name.repository);
        Self {
            name,
            revision: name.revision.as_deref().unwrap_or(MAIN),
            api: Api::new(&name.repository, settings, observer),
            integrity: Integrity::new(cache.clone(), observer),
            cache,
            settings,
            observer,
        }
    }

    pub(super) fn fetch(&self) -> Result<PathBuf> {
        let Some(cached) = self.cached() else { return self.update(RetryPolicy::Backoff) };
        let is_current = self.cache.commit_of(self.revision).as_ref() == Some(&cached.commit);
        if is_current && without_listing(&self.name.target).is_some() && !self.is_damaged(&cached)? {
            return self.complete(&cached);
        }
        self.update(RetryPolicy::Once).or_else(|cause| self.fall_back(&cached, cause))
    }

    pub(super) fn preview(&self) -> Result<Preview> {
        // Another client may have fetched safetensors without their config or tokeniser.
        let is_usable = |cached: &Snapshot| !cached.files[0].ends_with(".safetensors") || rank(&cached.files) == 0;
        if let Some(Snapshot { commit, files }) = self.cached().filter(is_usable) {
            let path = self.cache.path(&commit, self.main(&files));
            return Ok(Preview { path, missing_bytes: 0, stand_ins: None });
        }
        let Snapshot { commit, files } = self.latest(RetryPolicy::Backoff)?;
        let (stand_ins, mut missing_bytes) = (StandIns::new()?, 0);
        for file in &files {
            if is_companion(file) {
                self.ensure(&commit, file)?;
                stand_ins.copy(file, &self.cache.path(&commit, file))?;
                continue;
            }
            let remote = self.api.describe(&commit, file, RetryPolicy::Backoff).map_err(in_file(file))?;
            stand_ins.write_sparse(file, &self.api.header(&remote).map_err(in_file(file))?, remote.size)?;
            let here =
                self.cache.blob(&remote.hash).metadata().or_else(|_| self.cache.partial(&remote.hash).metadata());
            missing_bytes = remote.size.saturating_sub(here.map_or(0, |file| file.len())).saturating_add(missing_bytes);
        }
        Ok(Preview { path: stand_ins.path(self.main(&files)), missing_bytes, stand_ins: Some(stand_ins) })
    }

    /// Checks the target in the snapshot of `commit`. The result is the path of another copy, if that must serve instead.
    pub(super) fn verify(&self, commit: &str) -> Result<Option<PathBuf>> {
        let present = self.cache.files(commit);
        let mut files = choose(&present, &self.name.target).unwrap_or_default();
        files.retain(|file| present.contains(file));
        if let Target::File(file) = &self.name.target
            && !present.contains(file)
        {
            let cached = self.cached();
            let policy = if cached.is_some() { RetryPolicy::Once } else { RetryPolicy::Backoff };
            let fetched = self.api.describe(commit, file, policy).and_then(|remote| self.install(commit, &remote));
            return match (fetched.map_err(in_file(file)), cached) {
                (Err(cause), Some(cached)) => self.fall_back(&cached, cause).map(Some),
                (fetched, _) => fetched.map(|()| None),
            };
        }
        files.iter().try_for_each(|file| self.ensure(commit, file)).map(|()| None)
    }

    /// The best copy of the model that has all its files.
    fn cached(&self) -> Option<Snapshot> {
        let whole = |commit: String| {
            let present = self.cache.files(&commit);
            let files = choose(&present, &self.name.target).ok()?;
            is_whole(&files, &present, &self.name.target).then_some(Snapshot { commit, files })
        };
        let mut commits = self.cache.history_of(self.revision);
        if self.revision == MAIN {
            commits.extend(self.cache.unclaimed());
        }
        commits.into_iter().filter_map(whole).min_by_key(|snapshot| rank(&snapshot.files))
    }

    fn is_damaged(&self, snapshot: &Snapshot) -> Result<bool> {
        let state = |file: &String| self.integrity.of_file(&snapshot.commit, file, None);
        Ok(snapshot.files.iter().map(state).collect::<Result<Vec<_>>>()?.contains(&State::Damaged))
    }

    /// Fetches what the revision holds now. The ref moves only once all of that is here.
    fn update(&self, policy: RetryPolicy) -> Result<PathBuf> {
        let snapshot = self.latest(policy)?;
        let path = self.complete(&snapshot)?;
        self.cache.set_ref(self.revision, &snapshot.commit, || self.observer.check())?;
        Ok(path)
    }

    fn latest(&self, policy: RetryPolicy) -> Result<Snapshot> {
        Ok(match without_listing(&self.name.target) {
            Some(files) => {
                let main = self.api.describe(self.revision, &files[0], policy)?;
                Snapshot { commit: main.commit, files }
            }
            None => {
                let listing = self.api.list(self.name.revision.as_deref(), policy)?;
                let files = choose(&listing.files, &self.name.target).map_err(Error::NoMatch)?;
                Snapshot { commit: listing.commit, files }
            }
        })
    }

    fn fall_back(&self, cached: &Snapshot, cause: Error) -> Result<PathBuf> {
        if matches!(cause, Error::Cancelled | Error::Damaged { .. } | Error::NoMatch(_)) {
            return Err(cause);
        }
        let path = self.complete(cached)?;
        let copy = format!("{}@{}/{}", self.name.repository, cached.commit, cached.files[0]);
        if !matches!(cause, Error::Offline) {
            tracing::warn!("using the cached {copy}, since the update failed: {cause}");
        } else if !self.cache.history_of(self.revision).contains(&cached.commit) {
            tracing::warn!("using the cached {copy}, which may not be the latest");
        }
        Ok(path)
    }

    /// Makes every file intact, and gives the model's path. The main file comes last, so it never stands alone.
    fn complete(&self, Snapshot { commit, files }: &Snapshot) -> Result<PathBuf> {
        files.iter().rev().try_for_each(|file| self.ensure(commit, file))?;
        Ok(self.cache.path(commit, self.main(files)))
    }

    /// The file or folder that stands for a model of these files.
    fn main<'f>(&'f self, files: &'f [String]) -> &'f str {
        match &self.name.target {
            Target::Folder(folder) if files[0].ends_with(".safetensors") => folder,
            _ => &files[0],
        }
    }

    fn ensure(&self, commit: &str, file: &str) -> Result<()> {
        let path = self.cache.path(commit, file);
        let mut state = self.integrity.of_file(commit, file, None)?;
        if state == State::Unknown {
            match self.api.describe(commit, file, RetryPolicy::Once) {
                Ok(remote) => state = self.integrity.of_file(commit, file, Some(&remote.hash))?,
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(_) => tracing::warn!("{} cannot be checked, as no hash is known for it", path.display()),
            }
        }
        let download = || self.install(commit, &self.api.describe(commit, file, RetryPolicy::Backoff)?);
        let remedy = match state {
            State::Intact | State::Unknown => return Ok(()),
            State::Missing => return download().map_err(in_file(file)),
            State::Damaged if self.settings.offline => "run once without HF_HUB_OFFLINE to fetch it again".into(),
            State::Damaged => {
                tracing::warn!("the cached {} is damaged; fetching it again", path.display());
                match download() {
                    done @ (Ok(()) | Err(Error::Cancelled)) => return done,
                    Err(cause) => format!("run again when it can be fetched, which just failed: {cause}"),
                }
            }
        };
        Err(Error::Damaged { path, remedy })
    }

    /// Puts a file into the snapshot of `commit`. It is downloaded unless its blob is here, or another process brings it.
    fn install(&self, commit: &str, remote: &RemoteFile) -> Result<()> {
        let RemoteFile { name, hash, size, .. } = remote;
        let partial = self.cache.partial(hash);
        let mut has_said = false;
        let _lock = self.cache.lock(hash.as_str(), || {
            if !std::mem::replace(&mut has_said, true) {
                tracing::warn!("waiting for another download of {name}");
            }
            if let Ok(theirs) = partial.metadata() {
                self.observer.progress(theirs.len().min(*size), *size);
            }
            self.observer.check()
        })?;
        if self.integrity.of_file(commit, name, Some(hash))? == State::Intact {
            return Ok(());
        }
        if self.integrity.of_blob(hash)? != State::Intact {
            self.cache.create()?;
            Transfer { api: &self.api, remote, partial: &partial, settings: self.settings, observer: self.observer }
                .run()?;
            self.integrity.admit(&partial, hash)?;
        }
        self.cache.link(commit, name, hash, self.settings.symlinks)?;
        self.integrity.record_link(commit, name, hash);
        Ok(())
    }
}

/// For `map_err`, to say which file the Hub failed to give.
fn in_file(file: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Hub(cause) => Error::Hub(format!("{file}: {cause}")),
        other => other,
    }
}
