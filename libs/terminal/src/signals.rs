//! Ctrl-C, SIGTERM and SIGHUP while a program writes a file, and Ctrl-C in a chat.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Once};
use std::thread;
use std::time::Duration;

use ggml_models::Cancel;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// What shells report for a program that Ctrl-C ended.
pub const INTERRUPTED_STATUS: u8 = 130;

/// How often signals are counted. Those that come together, as `timeout` sends them, count once.
const POLL: Duration = Duration::from_millis(20);
/// How long the work may still take after a second signal, so that an impatient Ctrl-C does not cost the fragment.
const GRACE: Duration = Duration::from_secs(2);

/// Raised by any of the signals, for good.
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// Raised by SIGINT and SIGTERM, until it is counted. SIGHUP does not count, since a closing terminal sends it twice.
static UNCOUNTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// Raised between calls of [`interruptible`], when signals end the program as usual.
static IDLE: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Calls `work`, which Ctrl-C, SIGTERM or SIGHUP then [cancels](Cancel), so that it can leave its files in order.
///
/// If it is stuck, a second Ctrl-C or SIGTERM removes the partial files and ends the program. Calls must not overlap.
pub fn interruptible<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    static HANDLERS: Once = Once::new();
    let mut installed = Ok(());
    HANDLERS.call_once(|| installed = install_handlers());
    installed?;

    IDLE.store(false, SeqCst);
    let outcome = thread::scope(|scope| {
        let (_working, ended) = mpsc::channel();
        // If no thread can start, the first signal still cancels the work.
        let _ = thread::Builder::new().spawn_scoped(scope, move || exit_on_second_signal(&ended));
        Cancel::from(INTERRUPTED.clone()).watch(work)
    });
    IDLE.store(true, SeqCst);
    outcome
}

/// Calls `work` with a flag that Ctrl-C raises. Unlike after [`interruptible`], the program may go on and call this again.
///
/// From the first call on, SIGINT no longer ends the program. Other signals still do.
pub fn catching_ctrl_c<T>(work: impl FnOnce(&Cancel) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let pressed = Arc::<AtomicBool>::default();
    let handler = flag::register(SIGINT, pressed.clone())?;
    let outcome = work(&pressed.into());
    low_level::unregister(handler);
    outcome
}

pub fn was_interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

fn install_handlers() -> io::Result<()> {
    for signal in [SIGINT, SIGTERM].into_iter().chain(fatal_hangup()) {
        flag::register(signal, INTERRUPTED.clone())?;
        flag::register_conditional_default(signal, IDLE.clone())?;
    }
    [SIGINT, SIGTERM].into_iter().try_for_each(|signal| flag::register(signal, UNCOUNTED.clone()).map(drop))
}

/// SIGHUP, unless it is ignored, as under `nohup`.
///
/// Neither signal-hook nor nix can read a signal's disposition in safe code. A child inherits it, so one tries it out.
#[cfg(unix)]
fn fatal_hangup() -> Option<c_int> {
    use std::os::unix::process::ExitStatusExt;

    let status = std::process::Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).env_clear().status().ok()?;
    status.signal().filter(|&signal| signal == signal_hook::consts::SIGHUP)
}

#[cfg(not(unix))]
fn fatal_hangup() -> Option<c_int> {
    None
}

/// A signal handler could not remove files, so this runs on a thread until `ended` disconnects.
fn exit_on_second_signal(ended: &Receiver<()>) {
    let works_after = |wait| ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
    let mut count = 0;
    while count < 2 && works_after(POLL) {
        count += u8::from(UNCOUNTED.swap(false, SeqCst));
    }
    if works_after(GRACE) {
        ggml_partial::remove_all_and(|| low_level::exit(INTERRUPTED_STATUS.into()));
    }
}
