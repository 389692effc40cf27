//! Rerankers.

use std::ffi::c_char;

use super::arguments::{create, free, handle, output_array, required_text, texts};
use super::cancel::{Watch, gm_cancel};
use super::load::{gm_load_options, read_load_options};
use super::sized::{self, Answer, Growable};
use super::status::{GM_OK, gm_status, guard};
use crate::bert::Reranker;
use crate::load_reranker;

/// A loaded cross-encoder. Any threads may use it at once.
pub struct gm_reranker(Reranker);

/// Facts about a reranker.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_reranker_info {
    /// The caller sets this to `sizeof(gm_reranker_info)`.
    pub size: usize,
    /// The most tokens in the query and one document together.
    pub max_tokens: usize,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_reranker_info {}

/// How documents are scored.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_rerank_options {
    /// `sizeof(gm_rerank_options)`.
    pub size: usize,
    /// Ends the work.
    pub cancel: *const gm_cancel,
}

// SAFETY: every field is one word, and any bits of it are a valid value.
unsafe impl Growable for gm_rerank_options {}

/// Loads the reranker that `name` holds: a GGUF, a safetensors folder, or an id on the Hugging Face Hub. `options` may
/// be null. Free it with `gm_reranker_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_reranker_load(
    name: *const c_char,
    options: *const gm_load_options,
    out: *mut *mut gm_reranker,
) -> gm_status {
    let load = || {
        // SAFETY: the header's rules for pointers.
        let (name, (options, watch)) = unsafe { (required_text("name", name)?, read_load_options(options)?) };
        Ok(gm_reranker(watch.run(|| load_reranker(name, &options.load))?))
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, load) })
}

/// Fills `out` with facts about `reranker`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_reranker_describe(reranker: *const gm_reranker, out: *mut gm_reranker_info) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, reranker) = unsafe { (Answer::new(out)?, handle("reranker", reranker)?) };
        out.give(gm_reranker_info { size: 0, max_tokens: reranker.0.max_tokens() })
    })
}

/// Writes to `scores`, which has room for `count` floats, the model's logit for each of `count` documents. A higher one
/// answers `query` better. `options` may be null. A pair that is too long for the model gives `GM_ERROR_REQUEST`, and is
/// never cut.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_rerank(
    reranker: *const gm_reranker,
    query: *const c_char,
    documents: *const *const c_char,
    count: usize,
    options: *const gm_rerank_options,
    scores: *mut f32,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (scores, reranker, query, documents, watch) = unsafe {
            (
                output_array("scores", scores, count)?,
                handle("reranker", reranker)?,
                required_text("query", query)?,
                texts("documents", documents, count)?,
                Watch::new(sized::read(options)?.cancel),
            )
        };
        scores.copy_from_slice(&watch.run(|| reranker.0.score(query, &documents))?);
        Ok(GM_OK)
    })
}

/// Frees the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_reranker_free(reranker: *mut gm_reranker) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(reranker) })
}
