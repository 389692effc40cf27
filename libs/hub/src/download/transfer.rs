//! One file's bytes, resumed after each cut and checked at the end.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use ureq::http::StatusCode;

use super::api::{Api, RemoteFile};
use super::retry::{Backoff, Failure};
use super::{Error, Observer, Result, Settings};

pub(super) struct Transfer<'a> {
    pub(super) api: &'a Api<'a>,
    pub(super) remote: &'a RemoteFile,
    /// Where the bytes go. What an earlier run left there is continued.
    pub(super) partial: &'a Path,
    pub(super) settings: &'a Settings,
    pub(super) observer: &'a dyn Observer,
}

impl Transfer<'_> {
    /// On success, the partial file is whole, on the disk, and has the Hub's hash.
    pub(super) fn run(&self) -> Result<()> {
        // The second round starts from nothing, in case the fault was in the bytes that were resumed.
        for is_first in [true, false] {
            self.fill()?;
            if self.remote.hash.matches(self.partial, self.observer)? {
                return Ok(());
            }
            fs::remove_file(self.partial).map_err(Error::io(self.partial))?;
            if is_first {
                tracing::warn!("{} arrived damaged; downloading it again", self.remote.name);
            }
        }
        Err(Error::Hub("what the server sends does not match the Hub's hash, so it was not kept".into()))
    }

    fn fill(&self) -> Result<()> {
        let mut file = File::options().create(true).append(true).open(self.partial).map_err(Error::io(self.partial))?;
        let mut done = file.metadata().map_err(Error::io(self.partial))?.len();
        let mut backoff = Backoff::new(self.settings.first_pause);
        while done < self.remote.size {
            let before = done;
            if let Err(failure) = self.append(&mut file, &mut done) {
                if done > before {
                    backoff.reset();
                }
                backoff.wait(failure, self.api.attempts(), self.observer)?;
            }
        }
        file.sync_all().map_err(Error::io(self.partial))
    }

    /// One request for the rest of the file.
    fn append(&self, file: &mut File, done: &mut u64) -> Result<(), Failure> {
        let size = self.remote.size;
        let response = self.api.open(self.remote, *done)?;
        let is_range = response.status == StatusCode::PARTIAL_CONTENT;
        let is_the_file = if is_range {
            response.header("content-range").is_some_and(|range| range.starts_with(&format!("bytes {done}-")))
        } else {
            response.number("content-length").is_none_or(|length| length == size)
        };
        if !is_the_file {
            return Err(Failure::transient(format!("the server sent something other than the file's {size} bytes")));
        }
        // A server that ignores `Range` starts again, and what is already here is passed over.
        let mut position = if is_range { *done } else { 0 };
        while *done < size {
            self.observer.progress(*done, size);
            let chunk = response.chunk()?;
            let chunk = chunk.ok_or_else(|| Failure::transient(format!("it ended at {position} of {size} bytes")))?;
            let offset = |at: u64| (at - position).min(chunk.len() as u64) as usize;
            let new = &chunk[offset(*done)..offset(size)];
            file.write_all(new).map_err(Error::io(self.partial))?;
            *done += new.len() as u64;
            position += chunk.len() as u64;
        }
        self.observer.progress(size, size);
        Ok(())
    }
}
