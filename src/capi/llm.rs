//! Language models.

use std::ffi::c_char;

use super::arguments::{create, free, handle, required_text};
use super::load::{gm_load_options, read_load_options};
use super::sized::{Answer, Growable};
use super::status::{gm_status, guard};
use super::text::Text;
use crate::llm::Llm;
use crate::load_llm;

/// A loaded language model. Any threads may use it at once.
pub struct gm_llm {
    pub(super) model: Llm,
    architecture: Text,
}

/// Facts about a language model. The string lasts as long as its handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_llm_info {
    /// The caller sets this to `sizeof(gm_llm_info)`.
    pub size: usize,
    /// Such as "llama" or "qwen3".
    pub architecture: *const c_char,
    /// The longest context that the model was made for, in tokens.
    pub trained_context: usize,
    /// The context of a chat that asks for none.
    pub default_context: usize,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_llm_info {}

/// Loads the language model that `name` holds: a GGUF, a safetensors folder, or an id on the Hugging Face Hub.
/// `options` may be null. Free it with `gm_llm_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_llm_load(
    name: *const c_char,
    options: *const gm_load_options,
    out: *mut *mut gm_llm,
) -> gm_status {
    let load = || {
        // SAFETY: the header's rules for pointers.
        let (name, (options, watch)) = unsafe { (required_text("name", name)?, read_load_options(options)?) };
        let model = watch.run(|| load_llm(name, &options.load))?;
        Ok(gm_llm { architecture: Text::line(model.architecture()), model })
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, load) })
}

/// Fills `out` with facts about `llm`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_llm_describe(llm: *const gm_llm, out: *mut gm_llm_info) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, llm) = unsafe { (Answer::new(out)?, handle("llm", llm)?) };
        out.give(gm_llm_info {
            size: 0,
            architecture: llm.architecture.as_ptr(),
            trained_context: llm.model.trained_context(),
            default_context: llm.model.default_context(),
        })
    })
}

/// Frees the handle. The weights stay until its last `gm_chat` is freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_llm_free(llm: *mut gm_llm) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(llm) })
}
