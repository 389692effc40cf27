//! The log callback, as a `tracing` subscriber.

use std::ffi::{c_char, c_void};
use std::fmt::{Debug, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use super::arguments::invalid;
use super::progress::UserData;
use super::status::{Failure, GM_ERROR_STATE, GM_OK, IN_CALLBACK, gm_status, guard};
use super::text::Text;

/// How much a log message matters: one of `GM_LOG_*`.
pub type gm_log_level = i32;

/// A failure. Those that fail a call come as its status instead.
pub const GM_LOG_ERROR: gm_log_level = 1;
/// Something that the user should know, such as an option that had to be changed.
pub const GM_LOG_WARN: gm_log_level = 2;
/// Something that may explain a failure or a slow run, such as a back end's own complaint.
pub const GM_LOG_INFO: gm_log_level = 3;
/// Detail for a bug report.
pub const GM_LOG_DEBUG: gm_log_level = 4;

/// Given each message, which lasts until it returns. It may run on any thread, but never on two at once, and must not
/// wait for a thread that is in the library. Inside it, all calls but `gm_cancel_request` give `GM_ERROR_STATE`.
pub type gm_log_callback = Option<unsafe extern "C" fn(data: *mut c_void, level: gm_log_level, message: *const c_char)>;

struct Sink {
    level: gm_log_level,
    callback: gm_log_callback,
    data: UserData,
}

/// Locked while the callback runs.
static SINK: Mutex<Sink> = Mutex::new(Sink { level: 0, callback: None, data: UserData(std::ptr::null_mut()) });

/// Sends messages from `GM_LOG_ERROR` to `level` to `callback`, for the whole process. Null, as at the start, logs
/// nothing. Once this returns, the previous callback is not running and will not run again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_log_set(level: gm_log_level, callback: gm_log_callback, data: *mut c_void) -> gm_status {
    static SUBSCRIBED: OnceLock<bool> = OnceLock::new();
    guard(|| {
        if callback.is_some() && !(GM_LOG_ERROR..=GM_LOG_DEBUG).contains(&level) {
            return Err(invalid("level", format_args!("is {level}, which is no GM_LOG_* constant")));
        }
        if !SUBSCRIBED.get_or_init(|| tracing::subscriber::set_global_default(Forward).is_ok()) {
            return Err(Failure(GM_ERROR_STATE, "Rust code in this program already takes the log".into()));
        }
        *SINK.lock().unwrap_or_else(PoisonError::into_inner) = Sink { level, callback, data: UserData(data) };
        Ok(GM_OK)
    })
}

struct Forward;

impl Subscriber for Forward {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("ggml")
    }

    fn event(&self, event: &Event<'_>) {
        if IN_CALLBACK.get() {
            return;
        }
        let level = match *event.metadata().level() {
            Level::ERROR => GM_LOG_ERROR,
            Level::WARN => GM_LOG_WARN,
            Level::INFO => GM_LOG_INFO,
            _ => GM_LOG_DEBUG,
        };
        let sink = SINK.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(callback) = sink.callback.filter(|_| level <= sink.level) else { return };
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let message = Text::line(&message);
        IN_CALLBACK.set(true);
        // SAFETY: the callback and its data are valid until they are replaced, which waits for the lock.
        unsafe { callback(sink.data.0, level, message.as_ptr()) };
        IN_CALLBACK.set(false);
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
