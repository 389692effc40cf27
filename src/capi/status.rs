//! Status codes, the per-thread message, and the guard that stops panics.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::text::Text;
use crate::Error;

/// How a call went: `GM_OK`, `GM_END`, or a negative `GM_ERROR_*`. Later versions may add errors.
pub type gm_status = i32;

/// Success.
pub const GM_OK: gm_status = 0;
/// There is nothing more to pull. This is not an error.
pub const GM_END: gm_status = 1;
/// A null pointer, invalid UTF-8, a value that is none of its type's constants, or an impossible `size`.
pub const GM_ERROR_ARGUMENT: gm_status = -1;
/// An option was set that this version of the library does not have.
pub const GM_ERROR_UNSUPPORTED: gm_status = -2;
/// The call came at the wrong time, such as while another was using its handle.
pub const GM_ERROR_STATE: gm_status = -3;
/// The model cannot serve this text or these options. It is unharmed.
pub const GM_ERROR_REQUEST: gm_status = -4;
/// A file could not be read.
pub const GM_ERROR_IO: gm_status = -5;
/// A file is damaged, or is not the model that it should be.
pub const GM_ERROR_MODEL: gm_status = -6;
/// A download failed.
pub const GM_ERROR_DOWNLOAD: gm_status = -7;
/// There is no such device, or it failed.
pub const GM_ERROR_DEVICE: gm_status = -8;
/// Weights or working memory do not fit on the device.
pub const GM_ERROR_MEMORY: gm_status = -9;
/// The work's `gm_cancel` was requested.
pub const GM_ERROR_CANCELLED: gm_status = -10;
/// A bug in the library. A `gm_speech`, `gm_chat` or `gm_call` that it happened in can only be freed.
pub const GM_ERROR_PANIC: gm_status = -11;
/// Any other failure.
pub const GM_ERROR_OTHER: gm_status = -12;

/// An error's code and its message.
#[derive(Clone, Debug)]
pub(super) struct Failure(pub(super) gm_status, pub(super) String);

pub(super) type Outcome<T = gm_status> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Ggml(error) => return error.into(),
            Error::Io { .. } => GM_ERROR_IO,
            Error::Model { .. } => GM_ERROR_MODEL,
            Error::Request(_) | Error::TooLong { .. } | Error::NoWords { .. } => GM_ERROR_REQUEST,
            Error::Download { .. } => GM_ERROR_DOWNLOAD,
            _ => GM_ERROR_OTHER,
        };
        Self(status, error.to_string())
    }
}

impl From<ggml_rs::Error> for Failure {
    fn from(error: ggml_rs::Error) -> Self {
        use ggml_rs::Error::*;
        let status = match error {
            Io { .. } => GM_ERROR_IO,
            Format { .. } | Tensor { .. } => GM_ERROR_MODEL,
            NoDevice { .. } | Backend { .. } => GM_ERROR_DEVICE,
            OutOfMemory { .. } => GM_ERROR_MEMORY,
            Usage(_) => GM_ERROR_REQUEST,
            Cancelled => GM_ERROR_CANCELLED,
            _ => GM_ERROR_OTHER,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static MESSAGE: RefCell<Text> = RefCell::default();
    /// Whether this thread is in the log callback.
    pub(super) static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Runs the body of a C function.
pub(super) fn guard(body: impl FnOnce() -> Outcome) -> gm_status {
    guard_anywhere(|| refuse_in_callback().and_then(|()| body()))
}

/// As [`guard`], for a body that is sound in any callback or signal handler. Success takes no lock and allocates nothing.
pub(super) fn guard_anywhere(body: impl FnOnce() -> Outcome) -> gm_status {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        #[cfg(test)]
        super::tests::panic_if_asked();
        body()
    }));
    outcome.unwrap_or_else(|payload| Err(panicked(payload))).unwrap_or_else(|Failure(status, message)| {
        // A thread that is exiting may have lost its message already.
        let _ = MESSAGE.try_with(|last| last.replace(Text::line(&message)));
        status
    })
}

/// The library may hold any lock while it logs.
fn refuse_in_callback() -> Outcome<()> {
    let refusal = || Failure(GM_ERROR_STATE, "the library cannot be called from inside its log callback".into());
    if IN_CALLBACK.get() { Err(refusal()) } else { Ok(()) }
}

fn panicked(payload: Box<dyn Any + Send>) -> Failure {
    let cause = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Failure(GM_ERROR_PANIC, format!("a bug in the library: {}", cause.unwrap_or("a panic with no message")))
}

/// Why the latest failed call on this thread failed, or "" if none has. It is never null, and lasts until the next
/// failure on this thread or the thread's end.
#[unsafe(no_mangle)]
pub extern "C" fn gm_last_error() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
