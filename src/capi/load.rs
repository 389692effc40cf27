//! The options for loading any model.

use std::ffi::{c_char, c_void};

use super::arguments::{invalid, optional_text};
use super::cancel::{Watch, gm_cancel};
use super::device::gm_device;
use super::progress::{UserData, gm_progress_callback, reporter};
use super::sized::{self, Growable};
use super::status::Outcome;
use crate::{Quantization, TtsOptions};

/// How to load a model. None of it is used after the load returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_load_options {
    /// `sizeof(gm_load_options)`.
    pub size: usize,
    /// Null is the best device for the model.
    pub device: *const gm_device,
    /// CPU threads for each piece of work. Zero is one for each free physical core; there are never more than cores.
    pub threads: usize,
    /// The type to convert matrices to, such as "Q8_0", "Q4_K" or "F16". Null keeps the file's. Codecs stay F32.
    /// "Q4_K_M" and "Q5_K_M" are llama.cpp's mixtures in a language model, and Q4_K and Q5_K in any other.
    pub quantize: *const c_char,
    /// For a model whose audio codec is a separate file, as Dia's is: its path or Hub id. Null is the usual one.
    pub codec: *const c_char,
    /// Ends the load.
    pub cancel: *const gm_cancel,
    /// Told about downloads and loading.
    pub progress: gm_progress_callback,
    /// Passed to `progress`.
    pub progress_data: *mut c_void,
}

// SAFETY: every field is one word, and any bits of it are a valid value.
unsafe impl Growable for gm_load_options {}

/// Checks a load's options. Language models take only the `load` part.
///
/// # Safety
/// `options` follows the header's rules, and the result is dropped before the C function returns.
pub(super) unsafe fn read_load_options(options: *const gm_load_options) -> Outcome<(TtsOptions, Watch)> {
    let mut wanted = TtsOptions::default();
    // SAFETY: the caller's promise.
    let watch = unsafe {
        let options = sized::read(options)?;
        let asked = optional_text("quantize", options.quantize)?.map(str::parse::<Quantization>).transpose();
        let asked = asked.map_err(|error| invalid("quantize", format_args!("is unknown: {error}")))?;
        wanted.load = wanted.load.quantized_as(asked);
        wanted.dac = optional_text("codec", options.codec)?.map(Into::into);
        wanted.load.device = options.device.as_ref().map(|device| device.device.clone());
        wanted.load.progress = reporter(options.progress, UserData(options.progress_data));
        wanted.load.threads = Some(options.threads).filter(|&threads| threads > 0);
        Watch::new(options.cancel)
    };
    Ok((wanted, watch))
}
