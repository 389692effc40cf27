//! Models that listen and speak at once.

use std::ffi::c_char;

use super::arguments::{create, free, handle, optional_text, required_text};
use super::load::{gm_load_options, read_load_options};
use super::sized::{self, Answer, Growable, gm_maybe_uint};
use super::status::{gm_status, guard};
use super::text::Text;
use crate::moshi::{FRAME_SAMPLES, Moshi, MoshiOptions, SAMPLE_RATE};

/// A loaded Moshi or PersonaPlex. Any threads may use it at once.
pub struct gm_moshi {
    pub(super) model: Moshi,
    name: Text,
}

/// What loading Moshi takes beside a `gm_load_options`, whose `codec` is Mimi.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_moshi_options {
    /// `sizeof(gm_moshi_options)`.
    pub size: usize,
    /// The SentencePiece model's path or Hub id. Null is the file that comes with the model.
    pub tokenizer: *const c_char,
    /// The frames by which each speaker's other codebooks lag the first, up to 4. The default is the model's, or 1.
    pub acoustic_delay: gm_maybe_uint,
}

// SAFETY: two words, then numbers of 64 bits.
unsafe impl Growable for gm_moshi_options {}

/// Facts about a Moshi. The string lasts as long as its handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_moshi_info {
    /// The caller sets this to `sizeof(gm_moshi_info)`.
    pub size: usize,
    /// "Moshi" or "PersonaPlex".
    pub name: *const c_char,
    /// Samples a second, in and out.
    pub sample_rate: usize,
    /// The samples that the model takes and gives at a time.
    pub frame_samples: usize,
    /// 1 if calls take text and voice prompts, or 0.
    pub takes_prompts: usize,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_moshi_info {}

/// Loads the Moshi or PersonaPlex that `name` holds: a safetensors file, a GGUF, their folder, or an id on the Hugging
/// Face Hub. `options` and `more` may be null. Free it with `gm_moshi_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_moshi_load(
    name: *const c_char,
    options: *const gm_load_options,
    more: *const gm_moshi_options,
    out: *mut *mut gm_moshi,
) -> gm_status {
    let load = || {
        // SAFETY: the header's rules for pointers.
        let (name, (options, watch), more) =
            unsafe { (required_text("name", name)?, read_load_options(options)?, sized::read(more)?) };
        let mut wanted = MoshiOptions::from(options.load);
        // SAFETY: the same rules.
        wanted.tokenizer = unsafe { optional_text("tokenizer", more.tokenizer) }?.map(Into::into);
        (wanted.mimi, wanted.acoustic_delay) = (options.dac, more.acoustic_delay.count());
        let model = watch.run(|| Moshi::load(name, &wanted))?;
        Ok(gm_moshi { name: Text::line(if model.takes_prompts() { "PersonaPlex" } else { "Moshi" }), model })
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, load) })
}

/// Fills `out` with facts about `moshi`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_moshi_describe(moshi: *const gm_moshi, out: *mut gm_moshi_info) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, moshi) = unsafe { (Answer::new(out)?, handle("moshi", moshi)?) };
        out.give(gm_moshi_info {
            size: 0,
            name: moshi.name.as_ptr(),
            sample_rate: SAMPLE_RATE as usize,
            frame_samples: FRAME_SAMPLES,
            takes_prompts: moshi.model.takes_prompts().into(),
        })
    })
}

/// Frees the handle. The weights stay until its last `gm_call` is freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_moshi_free(moshi: *mut gm_moshi) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(moshi) })
}
