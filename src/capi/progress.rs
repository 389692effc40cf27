//! The progress callback.

use std::ffi::c_void;

use crate::{Progress, Reporter, Stage};

/// What a progress report is about: one of `GM_STAGE_*`. Later versions may add stages.
pub type gm_stage = i32;

/// Fetching a file, in bytes.
pub const GM_STAGE_DOWNLOAD: gm_stage = 1;
/// Reading weights, in bytes.
pub const GM_STAGE_LOAD: gm_stage = 2;
/// Generating, in the model's own steps. It may end before the total.
pub const GM_STAGE_GENERATE: gm_stage = 3;

/// Told how far a stage has come. It runs on the thread of the call that is doing the work, and may cancel it.
pub type gm_progress_callback = Option<unsafe extern "C" fn(data: *mut c_void, stage: gm_stage, done: u64, total: u64)>;

/// The pointer that a callback is given back.
#[derive(Clone, Copy)]
pub(super) struct UserData(pub(super) *mut c_void);

// SAFETY: it is never read here, and the header says which threads each callback runs on.
unsafe impl Send for UserData {}
// SAFETY: as for `Send`.
unsafe impl Sync for UserData {}

/// # Safety
/// `callback` may be called with `data` for as long as the reporter lives.
pub(super) unsafe fn reporter(callback: gm_progress_callback, data: UserData) -> Reporter {
    let Some(callback) = callback else { return Reporter::default() };
    Reporter::new(move |Progress { stage, done, total, .. }| {
        let data = &data;
        let stage = match stage {
            Stage::Download => GM_STAGE_DOWNLOAD,
            Stage::Load => GM_STAGE_LOAD,
            Stage::Generate => GM_STAGE_GENERATE,
            _ => return,
        };
        // SAFETY: the caller's promise.
        unsafe { callback(data.0, stage, done, total) }
    })
}
