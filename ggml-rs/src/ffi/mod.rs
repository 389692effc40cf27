//! Every call into ggml, and all of the crate's `unsafe` outside `crate::kernels`.
//!
//! ggml aborts on a bad argument, so nothing arrives here unchecked: `crate::graph` validates ops as it records them,
//! `crate::passes` fit them to the device, and [`HostTensor`](crate::HostTensor) ties a shape to its bytes.

mod backends;
mod buffer;
mod context;
mod cuda_graphs;
mod cuda_kernels;
#[cfg(all(feature = "strict-device", target_os = "linux"))]
mod emulator;
mod exit;
mod fragmentation;
mod kernel;
mod lower;
mod paired_lstm;
mod pool;
mod quantize;
mod received;
mod registry;
pub(crate) mod rpc;
mod scheduler;
mod slabs;
mod splits;
mod stopwatch;
mod storage;
#[cfg(feature = "strict-device")]
mod strict;
#[cfg(target_vendor = "apple")]
pub(crate) mod sysctl;
mod translate;
mod turns;
mod uploads;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::io::Write;

pub(crate) use backends::Backends;
use ggml_sys as sys;
pub(crate) use quantize::{convert, type_name};
pub(crate) use received::Received;
pub(crate) use registry::{RawDevice, devices};
pub(crate) use scheduler::Scheduler;
pub(crate) use slabs::{Slab, WeightSlabs};
pub(crate) use storage::Storage;
#[cfg(feature = "strict-device")]
pub(crate) use strict::RawStrict;
pub(crate) use translate::runs;

use crate::{Error, Result};

/// Whether a node of one of our graphs does work, and is not just a view.
fn computes(node: &sys::ggml_tensor) -> bool {
    !matches!(node.op, sys::GGML_OP_VIEW | sys::GGML_OP_RESHAPE)
}

/// Copies one of ggml's strings.
///
/// # Safety
/// `text` is null or ends in a zero byte.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().to_owned() }
}

/// Turns what a `ggml_try_*` function returned into a result.
///
/// # Safety
/// `exception` is such a return value, and no other `ggml_try_*` call came since.
unsafe fn caught(action: &str, exception: *const c_char) -> Result<()> {
    // SAFETY: the shim returns null or a terminated message that lasts until this thread's next call.
    if exception.is_null() { Ok(()) } else { Err(Error::backend(action, unsafe { string(exception) })) }
}

/// Calls `compute`, and makes a result of its exception, its status and what it logged.
///
/// # Safety
/// `compute` returns what a `ggml_try_*` function just did.
unsafe fn computed(action: &str, compute: impl FnOnce(&mut sys::ggml_status) -> *const c_char) -> Result<()> {
    let mut status = sys::GGML_STATUS_FAILED;
    take_logged_error();
    // SAFETY: the caller's promise.
    unsafe { caught(action, compute(&mut status))? };
    // Metal notices a failure while it waits, and then only logs it.
    let cause = match (take_logged_error(), status) {
        (None, sys::GGML_STATUS_SUCCESS) => return Ok(()),
        (None, sys::GGML_STATUS_ABORTED) => return Err(Error::Cancelled),
        (Some(logged), _) => logged,
        (None, sys::GGML_STATUS_ALLOC_FAILED) => "out of memory".into(),
        (None, _) => format!("status {status}"),
    };
    Err(Error::backend(action, cause))
}

thread_local! {
    /// ggml reports why something failed only in its log.
    static LOGGED_ERROR: Cell<Option<String>> = const { Cell::new(None) };
}

/// The last error that ggml logged on this thread since the previous call.
fn take_logged_error() -> Option<String> {
    LOGGED_ERROR.try_with(Cell::take).ok().flatten()
}

/// The error for a call that returned null or `false`.
fn refused(action: impl Into<String>) -> Error {
    Error::backend(action, take_logged_error().unwrap_or_else(|| "ggml gave no reason".into()))
}

unsafe extern "C" fn log(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: ggml passes a terminated string.
    let text = unsafe { string(text) };
    // A panic in the application's subscriber must not unwind into C.
    let _ = std::panic::catch_unwind(|| match (level, text.strip_prefix("notice: ")) {
        (_, Some(notice)) => tracing::info!(target: "ggml_notice", "{notice}"),
        (sys::GGML_LOG_LEVEL_ERROR | sys::GGML_LOG_LEVEL_WARN, _) => tracing::info!(target: "ggml", "{text}"),
        _ => tracing::debug!(target: "ggml", "{text}"),
    });
    // Metal ends with these words whatever kept it from starting.
    if level == sys::GGML_LOG_LEVEL_ERROR && !text.contains("failed to allocate context") {
        let _ = LOGGED_ERROR.try_with(|last| last.set(Some(text)));
    }
}

/// Takes the place of ggml's own report of an abort, which attaches a debugger that writes to stdout.
unsafe extern "C" fn report_abort(message: *const c_char) {
    // SAFETY: ggml passes a terminated string.
    let _ = writeln!(std::io::stderr(), "ggml aborted: {}", unsafe { string(message) });
}
