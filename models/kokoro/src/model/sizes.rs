//! The sizes that the parts share.

use ggml_common::{Error, Result};
use ggml_rs::Loader;

pub(crate) const SAMPLE_RATE: u32 = 24_000;
pub(crate) const FRAME_SAMPLES: usize = 600;

/// The widths that several parts share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) style: usize,
    /// Of the text encoder and the predictors.
    pub(crate) hidden: usize,
    /// Between the decoder and the generator.
    pub(crate) latent: usize,
}

/// The last axis of a tensor. It may be less than in Kokoro-82M, which has `most`, but no more: that bounds the memory
/// that a file can ask for.
pub(super) fn width(loader: &Loader, name: &str, most: usize, multiple: usize) -> Result<usize> {
    let problem = match loader.shape(name) {
        Some(&[.., size]) if (1..=most).contains(&size) && size.is_multiple_of(multiple) => return Ok(size),
        Some(shape) => format!("has shape {shape:?}, which must end in a multiple of {multiple} up to {most}"),
        None => "is missing".into(),
    };
    Err(Error::model(loader.checkpoint().path(), format!("tensor `{name}` {problem}")))
}
