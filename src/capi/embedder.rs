//! Embedding models.

use std::ffi::c_char;

use super::arguments::{create, free, handle, invalid, output_array, required_text, texts};
use super::cancel::{Watch, gm_cancel};
use super::load::{gm_load_options, read_load_options};
use super::sized::{self, Answer, Growable};
use super::status::{GM_OK, gm_status, guard};
use super::text::Text;
use crate::bert::{EmbedOptions, Embedder};
use crate::load_embedder;

/// A loaded embedding model. Any threads may use it at once.
pub struct gm_embedder {
    model: Embedder,
    pooling: Text,
}

/// Facts about an embedding model. The string lasts as long as its handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_embedder_info {
    /// The caller sets this to `sizeof(gm_embedder_info)`.
    pub size: usize,
    /// "mean", "cls" or "last".
    pub pooling: *const c_char,
    /// The floats in a whole vector.
    pub dimensions: usize,
    /// The most tokens in a text.
    pub max_tokens: usize,
    /// 1 if vectors have unit length, and otherwise 0.
    pub normalizes: usize,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_embedder_info {}

/// How texts are embedded.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_embed_options {
    /// `sizeof(gm_embed_options)`.
    pub size: usize,
    /// Ends the work.
    pub cancel: *const gm_cancel,
    /// Keeps only this many floats of each vector, before any normalisation. Zero keeps all.
    pub dimensions: usize,
}

// SAFETY: every field is one word, and any bits of it are a valid value.
unsafe impl Growable for gm_embed_options {}

/// Loads the embedding model that `name` holds: a GGUF, a sentence-transformers folder, or an id on the Hugging Face Hub.
/// `options` may be null. Free it with `gm_embedder_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_embedder_load(
    name: *const c_char,
    options: *const gm_load_options,
    out: *mut *mut gm_embedder,
) -> gm_status {
    let load = || {
        // SAFETY: the header's rules for pointers.
        let (name, (options, watch)) = unsafe { (required_text("name", name)?, read_load_options(options)?) };
        let model = watch.run(|| load_embedder(name, &options.load))?;
        Ok(gm_embedder { pooling: Text::line(model.pooling().name()), model })
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, load) })
}

/// Fills `out` with facts about `embedder`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_embedder_describe(embedder: *const gm_embedder, out: *mut gm_embedder_info) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, gm_embedder { model, pooling }) = unsafe { (Answer::new(out)?, handle("embedder", embedder)?) };
        out.give(gm_embedder_info {
            size: 0,
            pooling: pooling.as_ptr(),
            dimensions: model.dimensions(),
            max_tokens: model.max_tokens(),
            normalizes: model.normalizes().into(),
        })
    })
}

/// Writes a vector for each of `count` texts, one after another, to `vectors`, which has room for `capacity` floats.
/// `options` may be null. A text that is too long for the model gives `GM_ERROR_REQUEST`, and is never cut.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_embed(
    embedder: *const gm_embedder,
    inputs: *const *const c_char,
    count: usize,
    options: *const gm_embed_options,
    vectors: *mut f32,
    capacity: usize,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (vectors, model, inputs, options) = unsafe {
            let vectors = output_array("vectors", vectors, capacity)?;
            (vectors, &handle("embedder", embedder)?.model, texts("inputs", inputs, count)?, sized::read(options)?)
        };
        // SAFETY: the same rules, for the pointer in the options.
        let watch = unsafe { Watch::new(options.cancel) };
        let dimensions = if options.dimensions == 0 { model.dimensions() } else { options.dimensions };
        let request = watch.run(|| model.request(inputs, &EmbedOptions::default().dimensions(dimensions)))?;
        if capacity / dimensions < count {
            return Err(invalid("capacity", format_args!("is {capacity}, for {count} vectors of {dimensions} floats")));
        }
        for (room, vector) in vectors.chunks_exact_mut(dimensions).zip(watch.run(|| model.run(&request))?) {
            room.copy_from_slice(&vector);
        }
        Ok(GM_OK)
    })
}

/// Frees the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_embedder_free(embedder: *mut gm_embedder) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(embedder) })
}
