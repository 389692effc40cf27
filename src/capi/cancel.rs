//! Cancelling from another thread.

use ggml_rs::Cancel;

use super::arguments::{create, free, handle};
use super::status::{Failure, GM_OK, Outcome, gm_status, guard, guard_anywhere};

/// A flag that ends the loads, speech, replies and other work whose options name it. It is never lowered, so make one for each
/// piece of work. Any threads may use it at once.
pub struct gm_cancel(Cancel);

/// The flag in a call's options, which outlives its handle.
#[derive(Default)]
pub(super) struct Watch(Cancel);

impl Watch {
    /// # Safety
    /// `cancel` is null or a live handle.
    pub(super) unsafe fn new(cancel: *const gm_cancel) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { cancel.as_ref() }.map(|cancel| cancel.0.clone()).unwrap_or_default())
    }

    pub(super) fn check(&self) -> Outcome<()> {
        if self.0.is_requested() { Err(ggml_rs::Error::Cancelled.into()) } else { Ok(()) }
    }

    /// Runs `work` until the flag is raised. Whatever error that causes is reported as the cancellation.
    pub(super) fn run<T>(&self, work: impl FnOnce() -> crate::Result<T>) -> Outcome<T> {
        self.check()?;
        self.0.watch(work).or_else(|error| self.check().and(Err(Failure::from(error))))
    }
}

/// Makes a flag, to be freed with `gm_cancel_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_cancel_new(out: *mut *mut gm_cancel) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, || Ok(gm_cancel(Cancel::default()))) })
}

/// Raises the flag and returns at once. Work that is running or comes later gives `GM_ERROR_CANCELLED`. With a
/// `cancel` that is not null, this may be called from a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_cancel_request(cancel: *const gm_cancel) -> gm_status {
    guard_anywhere(|| {
        // SAFETY: the header's rules for pointers.
        unsafe { handle("cancel", cancel) }?.0.request();
        Ok(GM_OK)
    })
}

/// Frees the handle. This cancels nothing, and work that names it goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_cancel_free(cancel: *mut gm_cancel) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(cancel) })
}
