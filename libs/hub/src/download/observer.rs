//! Progress and cancelling.

use std::time::Duration;

use super::{Error, Result};

/// How often a wait asks whether it is cancelled.
pub(super) const POLL: Duration = Duration::from_millis(20);

/// Follows a download, on the thread that asked for it.
pub trait Observer {
    /// `done` of one file's `total` bytes have arrived.
    fn progress(&self, done: u64, total: u64);

    /// Whether to stop. It is asked many times a second, while waiting too.
    fn is_cancelled(&self) -> bool;
}

impl dyn Observer + '_ {
    pub(super) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
