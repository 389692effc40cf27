//! One conversation with Moshi: samples in, and samples and text out.

use std::ffi::c_char;
use std::sync::Mutex;

use super::arguments::{array, create, exclusive, free, handle, invalid, optional_text};
use super::cancel::{Watch, gm_cancel};
use super::moshi::gm_moshi;
use super::sized::{self, Answer, Growable, gm_maybe_float, gm_maybe_uint};
use super::status::{gm_status, guard};
use super::text::Text;
use crate::moshi::{Call, CallOptions, Voice};

/// One conversation and its working memory. Only one function may use it at a time, from any thread.
pub struct gm_call(Mutex<Conversation>);

struct Conversation {
    call: Call,
    watch: Watch,
    /// What C was last given.
    samples: Vec<f32>,
    text: Text,
}

/// How the model speaks. Prompts are for PersonaPlex, and give `GM_ERROR_REQUEST` with Moshi.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_call_options {
    /// `sizeof(gm_call_options)`.
    pub size: usize,
    /// Ends the call.
    pub cancel: *const gm_cancel,
    /// The model's role, or null.
    pub text_prompt: *const c_char,
    /// The path of one of PersonaPlex's `.pt` voices, or null. No code in it runs.
    pub voice_file: *const c_char,
    /// In place of `voice_file`, a mono recording of 0.4 to 60 s, or null.
    pub voice_samples: *const f32,
    /// The number of `voice_samples`.
    pub voice_sample_count: usize,
    /// Their rate in Hz.
    pub voice_sample_rate: u64,
    /// The model's by default, or 0.7. Zero takes the likeliest token.
    pub text_temperature: gm_maybe_float,
    /// The model's by default, or 25. Zero is all.
    pub text_topk: gm_maybe_uint,
    /// The same two seeds give the same replies on the same device and build.
    pub text_seed: gm_maybe_uint,
    /// The model's by default, or 0.8. Zero takes the likeliest code.
    pub audio_temperature: gm_maybe_float,
    /// The model's by default, or 250. Zero is all.
    pub audio_topk: gm_maybe_uint,
    /// See `text_seed`.
    pub audio_seed: gm_maybe_uint,
    /// Above 0, makes the model speak less.
    pub pad_mult: gm_maybe_float,
    /// Above 1, makes recent text tokens less likely.
    pub repetition_penalty: gm_maybe_float,
    /// How many text tokens are recent: 64 by default.
    pub repetition_penalty_context: gm_maybe_uint,
}

// SAFETY: six words, then numbers in multiples of 64 bits.
unsafe impl Growable for gm_call_options {}

/// What the model said. It lasts until the next `gm_call_push` on its call, or until that is freed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_call_reply {
    /// The caller sets this to `sizeof(gm_call_reply)`.
    pub size: usize,
    /// Whole UTF-8 characters, and a zero byte. It is often empty.
    pub text: *const c_char,
    /// The bytes of `text`, without the zero byte.
    pub text_length: usize,
    /// Mono audio: a frame for each frame heard, except that Moshi gives none for the first.
    pub samples: *const f32,
    /// The number of `samples`.
    pub sample_count: usize,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_call_reply {}

/// Starts a call: reserves all its memory and computes its prompts. `options` may be null. Free it with `gm_call_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_call_new(
    moshi: *const gm_moshi,
    options: *const gm_call_options,
    out: *mut *mut gm_call,
) -> gm_status {
    let start = || {
        // SAFETY: the header's rules for pointers.
        let (model, given) = unsafe { (&handle("moshi", moshi)?.model, sized::read(options)?) };
        // SAFETY: the same rules, for the pointers in the options.
        let (text, file, clip, watch) = unsafe {
            let clip = array("voice_samples", given.voice_samples, given.voice_sample_count)?;
            let file = optional_text("voice_file", given.voice_file)?;
            (optional_text("text_prompt", given.text_prompt)?, file, clip, Watch::new(given.cancel))
        };
        let (mut options, rate) = (sampling(&given), given.voice_sample_rate.try_into().unwrap_or(u32::MAX));
        options.text_prompt = text.unwrap_or_default().into();
        options.voice_prompt = match (file, given.voice_samples.is_null()) {
            (Some(_), false) => return Err(invalid("voice_file", "and `voice_samples` are both set")),
            (None, false) => Some(watch.run(|| model.clone_voice(clip, rate))?),
            (file, true) => file.map(Voice::load).transpose()?,
        };
        let call = watch.run(|| model.call(&options))?;
        Ok(gm_call(Mutex::new(Conversation { call, watch, samples: Vec::new(), text: Text::default() })))
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, start) })
}

fn sampling(given: &gm_call_options) -> CallOptions {
    let mut options = CallOptions::default();
    options.text_temperature = given.text_temperature.get().unwrap_or(options.text_temperature);
    options.text_topk = given.text_topk.count().unwrap_or(options.text_topk);
    options.text_seed = given.text_seed.get();
    options.audio_temperature = given.audio_temperature.get().unwrap_or(options.audio_temperature);
    options.audio_topk = given.audio_topk.count().unwrap_or(options.audio_topk);
    options.audio_seed = given.audio_seed.get();
    options.pad_mult = given.pad_mult.get().unwrap_or(options.pad_mult);
    options.repetition_penalty = given.repetition_penalty.get().unwrap_or(options.repetition_penalty);
    options.repetition_penalty_context =
        given.repetition_penalty_context.count().unwrap_or(options.repetition_penalty_context);
    options
}

/// Takes any number of the user's next mono samples, and fills `out` with what the model says during the frames that
/// they complete. It speaks only while it listens, so push silence to hear the rest of an answer. A wrong argument, or a
/// sample that is not finite, changes nothing; any other failure ends the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_call_push(
    call: *mut gm_call,
    samples: *const f32,
    count: usize,
    out: *mut gm_call_reply,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, call, heard) =
            unsafe { (Answer::new(out)?, handle("call", call)?, array("samples", samples, count)?) };
        let Conversation { call, watch, samples, text } = &mut *exclusive("call", &call.0)?;
        // `heard` may be the last reply's samples, which are replaced only once it has been read.
        let reply = watch.run(|| call.push(heard))?;
        *samples = reply.samples;
        text.set(&reply.text);
        let (text_length, sample_count) = (text.len(), samples.len());
        out.give(gm_call_reply { size: 0, text: text.as_ptr(), text_length, samples: samples.as_ptr(), sample_count })
    })
}

/// Frees the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_call_free(call: *mut gm_call) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(call) })
}
