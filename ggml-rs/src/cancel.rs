//! Ending long work from another thread.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::threads::with_pushed;
use crate::{Error, Result};

thread_local! {
    /// One for each call of [`Cancel::watch`] that this thread is in.
    static WATCHED: RefCell<Vec<Cancel>> = const { RefCell::new(Vec::new()) };
}

/// A flag that any thread may raise to end the work that watches it. Clones share it, and it is never lowered.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

/// Shares a flag that something else raises, such as a signal handler.
impl From<Arc<AtomicBool>> for Cancel {
    fn from(flag: Arc<AtomicBool>) -> Self {
        Self(flag)
    }
}

impl Cancel {
    /// Raises the flag, and returns at once.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the flag is raised.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Calls `work`. Once the flag is raised, its loads and runs on this thread fail with [`Error::Cancelled`].
    ///
    /// Loading ends at the next tensor, the CPU at the next op, and a GPU at the next run. As after any failed run, the
    /// states that a graph was writing must be cleared.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        with_pushed(&WATCHED, self.clone(), work)
    }

    /// `work` for a new thread, which then watches what this one does.
    pub(crate) fn carried<T>(work: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
        let watched = WATCHED.try_with(|watched| watched.borrow().clone()).unwrap_or_default();
        move || {
            WATCHED.set(watched);
            work()
        }
    }

    /// Fails if a flag that this thread watches is raised. It is for long work that neither loads nor runs.
    pub fn check() -> Result<()> {
        match WATCHED.try_with(|watched| watched.borrow().iter().any(Self::is_requested)) {
            Ok(true) => Err(Error::Cancelled),
            _ => Ok(()),
        }
    }
}
