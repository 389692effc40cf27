//! Runs code that recurses over untrusted input, or that may not end.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ggml_common::{Error, Result};

/// Little of it is ever touched.
const STACK_BYTES: usize = 64 << 20;

/// Runs `work` on a thread with a large stack. The inner error says that it panicked or passed the `deadline`, after
/// which nothing can end the thread.
pub(crate) fn run<T: Send + 'static>(
    what: &'static str,
    deadline: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Result<T, String>> {
    let (sender, receiver) = mpsc::channel();
    let thread = thread::Builder::new().name(what.into()).stack_size(STACK_BYTES);
    thread.spawn(move || drop(sender.send(work()))).map_err(|cause| Error::NoThread { what, cause })?;
    Ok(receiver.recv_timeout(deadline).map_err(|error| match error {
        RecvTimeoutError::Timeout => format!("was abandoned after {deadline:?}"),
        RecvTimeoutError::Disconnected => "crashed the engine".into(),
    }))
}
