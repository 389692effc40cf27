//! Which failures are tried again, and after how long.

use std::thread;
use std::time::{Duration, Instant};

use super::{Error, Observer, POLL, Result};

/// The Hub counts requests in windows of five minutes, so it has no cause to ask for a much longer wait.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Why one attempt failed.
pub(super) enum Failure {
    Final(Error),
    /// Another attempt may succeed, after `wait` if the server asked for that.
    Transient {
        cause: String,
        wait: Option<Duration>,
    },
}

impl Failure {
    pub(super) fn transient(cause: impl Into<String>) -> Self {
        Self::Transient { cause: cause.into(), wait: None }
    }

    pub(super) fn fatal(cause: impl Into<String>) -> Self {
        Self::Final(Error::Hub(cause.into()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// Exponential backoff over a run of failures.
pub(super) struct Backoff {
    first_pause: Duration,
    failures: u32,
}

impl Backoff {
    pub(super) fn new(first_pause: Duration) -> Self {
        Self { first_pause, failures: 0 }
    }

    /// Begins a new run, because the last attempt made progress.
    pub(super) fn reset(&mut self) {
        self.failures = 0;
    }

    /// Waits until the next attempt is due, or gives the error if there is to be none.
    pub(super) fn wait(&mut self, failure: Failure, attempts: u32, observer: &dyn Observer) -> Result<()> {
        let (cause, wait) = match failure {
            Failure::Final(error) => return Err(error),
            Failure::Transient { cause, wait } => (cause, wait.unwrap_or_default()),
        };
        if wait > LONGEST_WAIT {
            return Err(Error::Hub(format!("{cause}, and asks to try again in {} s", wait.as_secs())));
        }
        let pause = wait.max(self.first_pause * (1 << self.failures));
        self.failures += 1;
        if self.failures >= attempts {
            return Err(Error::Hub(cause));
        }
        tracing::warn!("{cause}; trying again in {:.1} s", pause.as_secs_f32());
        let started = Instant::now();
        while let Some(left) = pause.checked_sub(started.elapsed()) {
            observer.check()?;
            thread::sleep(left.min(POLL));
        }
        Ok(())
    }
}
