//! Voices: named, cloned and saved ones.

use std::ffi::c_char;
use std::ptr::null;

use super::arguments::{array, create, free, handle, output, required_text};
use super::cancel::{Watch, gm_cancel};
use super::status::{GM_END, GM_OK, Outcome, gm_status, guard};
use super::text::Text;
use super::tts::gm_tts;
use crate::{Voice, find_voice, list_voices, save_voice};

/// Who speaks. It suits every model of one architecture, and any threads may use it at once.
pub struct gm_voice(pub(super) Voice);

/// Finds the voice that `name` means to `tts`: a file, a saved voice, one of the model's own, for Piper another of its
/// voices, or a mix such as "af_heart:2+af_bella". It may read files and download, so do not pass names from strangers. Free it with
/// `gm_voice_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_voice_find(tts: *const gm_tts, name: *const c_char, out: *mut *mut gm_voice) -> gm_status {
    let find = || {
        // SAFETY: the header's rules for pointers.
        let (tts, name) = unsafe { (handle("tts", tts)?, required_text("name", name)?) };
        Watch::default().run(|| find_voice(&*tts.model, name)).map(gm_voice)
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, find) })
}

/// Clones the voice that says `transcript` in `count` mono samples, which lie in [-1, 1]. `cancel` may be null. Free it
/// with `gm_voice_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_voice_clone(
    tts: *const gm_tts,
    samples: *const f32,
    count: usize,
    sample_rate: u32,
    transcript: *const c_char,
    cancel: *const gm_cancel,
    out: *mut *mut gm_voice,
) -> gm_status {
    let clone = || {
        // SAFETY: the header's rules for pointers.
        let (tts, clip, transcript, watch) = unsafe {
            (
                handle("tts", tts)?,
                array("samples", samples, count)?,
                required_text("transcript", transcript)?,
                Watch::new(cancel),
            )
        };
        watch.run(|| tts.model.clone_voice(clip, sample_rate, transcript)).map(gm_voice)
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, clone) })
}

/// Keeps `voice` in the user's folder of voices if `name` has only letters, digits, `_` and `-`, and otherwise in the
/// file that it names. It replaces no file but another voice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_voice_save(voice: *const gm_voice, name: *const c_char) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (voice, name) = unsafe { (handle("voice", voice)?, required_text("name", name)?) };
        Watch::default().run(|| save_voice(&voice.0, name)).map(|_| GM_OK)
    })
}

/// Gives the name of one of the model's own or saved voices, or `GM_END` if there are not that many. The list is made
/// in the first call, and its strings last until `tts` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_tts_voice_name(tts: *const gm_tts, index: usize, out: *mut *const c_char) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { listed(tts, index, 0, out) })
}

/// As `gm_tts_voice_name`, for the voice's accent and sex, such as "British English, female". It says so if text in
/// the voice's language cannot be read, and is empty if nothing is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_tts_voice_description(
    tts: *const gm_tts,
    index: usize,
    out: *mut *const c_char,
) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { listed(tts, index, 1, out) })
}

/// # Safety
/// The pointers follow the header's rules.
unsafe fn listed(tts: *const gm_tts, index: usize, column: usize, out: *mut *const c_char) -> Outcome {
    // SAFETY: the caller's promise.
    let (out, tts) = unsafe { (output("out", out, null())?, handle("tts", tts)?) };
    let row = |name: &String| [Text::line(name), Text::line(&tts.model.voice_info(name).to_string())];
    let Some(row) = tts.voices.get_or_init(|| list_voices(&*tts.model).iter().map(row).collect()).get(index) else {
        return Ok(GM_END);
    };
    *out = row[column].as_ptr();
    Ok(GM_OK)
}

/// Frees the voice. Speeches that were started with it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_voice_free(voice: *mut gm_voice) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(voice) })
}
