//! Speech models.

use std::ffi::c_char;
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use super::arguments::{create, free, handle, required_text};
use super::load::{gm_load_options, read_load_options};
use super::sized::{Answer, Growable};
use super::status::{GM_OK, gm_status, guard};
use super::text::Text;
use crate::{DEFAULT_VOICE, Reporter, Tts, Voice, convert_tts, find_voices, load_tts, model_for_voice};

/// A loaded speech model. Any threads may use it at once.
pub struct gm_tts {
    pub(super) model: Box<dyn Tts>,
    /// The voices that it was loaded by, which a speech has unless it names others.
    pub(super) cast: Vec<Voice>,
    name: Text,
    /// Each voice's name and description.
    pub(super) voices: OnceLock<Vec<[Text; 2]>>,
}

impl gm_tts {
    pub(super) fn new(model: Box<dyn Tts>) -> Self {
        Self { name: Text::line(&model.info().name), model, cast: Vec::new(), voices: OnceLock::new() }
    }
}

/// Facts about a speech model. The string lasts as long as its handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_tts_info {
    /// The caller sets this to `sizeof(gm_tts_info)`.
    pub size: usize,
    /// The architecture, such as "Piper" or "Dia".
    pub name: *const c_char,
    /// Samples a second. Audio is mono.
    pub sample_rate: u32,
    /// 1 if the model takes the token options of `gm_speech_options`, or else 0.
    pub draws_tokens: u32,
    /// 1 if the model takes the `speed` of `gm_speech_options`, or else 0.
    pub takes_speed: u64,
}

// SAFETY: two words, a pair of 32-bit integers, and one of 64.
unsafe impl Growable for gm_tts_info {}

/// The Hub id of a small English voice, for `gm_tts_load`. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn gm_default_voice() -> *const c_char {
    static NAME: LazyLock<Text> = LazyLock::new(|| Text::line(DEFAULT_VOICE));
    NAME.as_ptr()
}

/// Loads the speech model that `name` holds: a file, a folder, an id on the Hugging Face Hub, "dia", "kokoro", or a voice
/// such as "en_US-john-medium" or "bf_emma", which is then the default. `options` may be null. Free it with `gm_tts_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_tts_load(
    name: *const c_char,
    options: *const gm_load_options,
    out: *mut *mut gm_tts,
) -> gm_status {
    let load = || {
        // SAFETY: the header's rules for pointers.
        let (name, (mut options, watch)) = unsafe { (required_text("name", name)?, read_load_options(options)?) };
        // A model keeps its reporter for the voices that it downloads later, but C's callback ends with this call.
        let callback = Arc::new(options.load.progress.clone());
        let borrowed = Arc::downgrade(&callback);
        options.load.progress = Reporter::new(move |it| {
            borrowed.upgrade().into_iter().for_each(|to| to.report(it.stage, it.done, it.total))
        });
        let of_voice = model_for_voice(name).filter(|&model| model != name && !Path::new(name).exists());
        watch.run(|| {
            let model = load_tts(of_voice.unwrap_or(name), &options)?;
            let cast = if of_voice.is_some() { find_voices(&*model, name)? } else { Vec::new() };
            Ok(gm_tts { cast, ..gm_tts::new(model) })
        })
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, load) })
}

/// Writes the model that `gm_tts_load` would load to one GGUF, which speaks alike with no options and starts sooner.
/// `target` appears only once it is whole. Warnings go to the log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_tts_convert(
    name: *const c_char,
    target: *const c_char,
    options: *const gm_load_options,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (name, target, (options, watch)) =
            unsafe { (required_text("name", name)?, required_text("target", target)?, read_load_options(options)?) };
        watch.run(|| convert_tts(name, target, &options))?.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(GM_OK)
    })
}

/// Fills `out` with facts about `tts`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_tts_describe(tts: *const gm_tts, out: *mut gm_tts_info) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, tts) = unsafe { (Answer::new(out)?, handle("tts", tts)?) };
        let (name, info) = (tts.name.as_ptr(), tts.model.info());
        out.give(gm_tts_info {
            size: 0,
            name,
            sample_rate: info.sample_rate,
            draws_tokens: info.draws_tokens.into(),
            takes_speed: info.takes_speed.into(),
        })
    })
}

/// Frees the handle. The weights stay until its last `gm_speech` is freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_tts_free(tts: *mut gm_tts) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(tts) })
}
