//! Small layers, and the limits on sizes that keep a damaged file from asking for huge buffers.

use ggml_common::{Error, Result};
use ggml_nn::{Conv1d, LayerNorm};
use ggml_rs::{Graph, Loader, Tensor, Weight};

const MAX_AXIS: usize = 4096;
const MAX_LAYERS: usize = 16;
/// The most inputs that one output of a convolution may read.
const MAX_FAN_IN: usize = 16_384;
/// The most steps that a stack of convolutions may look to either side.
pub(super) const MAX_REACH: usize = 256;

pub(super) fn refuse(loader: &Loader, problem: impl Into<String>) -> Error {
    Error::model(loader.checkpoint().path(), problem)
}

/// Refuses the file because of a tensor, which is named in full.
pub(super) fn refuse_tensor(loader: &Loader, name: &str, problem: &str) -> Error {
    let shape = loader.shape(name).unwrap_or_default();
    match loader.read(name, shape) {
        Ok(tensor) => refuse(loader, format!("tensor `{}` of shape {shape:?} {problem}", tensor.name())),
        Err(missing) => missing.into(),
    }
}

/// The stored shape of a tensor that must have `N` axes.
pub(super) fn sizes<const N: usize>(loader: &Loader, name: &str) -> Result<[usize; N]> {
    let shape = loader.shape(name).filter(|shape| shape.iter().all(|&size| size <= MAX_AXIS));
    let wrong = || refuse_tensor(loader, name, &format!("must have {N} axes of at most {MAX_AXIS}"));
    shape.and_then(|shape| shape.try_into().ok()).ok_or_else(wrong)
}

/// How many layers in a row have the tensor that `name` gives. The first must, so this is at least one.
pub(super) fn count(loader: &Loader, name: impl Fn(usize) -> String) -> Result<usize> {
    let beyond = || refuse_tensor(loader, &name(MAX_LAYERS), &format!("is beyond the limit of {MAX_LAYERS} layers"));
    (1..=MAX_LAYERS).find(|&layer| loader.shape(&name(layer)).is_none()).ok_or_else(beyond)
}

/// A convolution that keeps the length, with as many taps as its weight has.
pub(super) fn conv(loader: &Loader, inputs: usize, outputs: usize) -> Result<Conv1d> {
    dilated_conv(loader, [inputs, outputs], 1, true)
}

pub(super) fn dilated_conv(loader: &Loader, channels: [usize; 2], dilation: usize, biased: bool) -> Result<Conv1d> {
    let ([inputs, outputs], [_, _, taps]) = (channels, sizes(loader, "weight")?);
    let reach = (taps / 2).saturating_mul(dilation);
    if taps.is_multiple_of(2) || taps * inputs > MAX_FAN_IN || dilation == 0 || reach > MAX_REACH {
        return Err(refuse_tensor(loader, "weight", &format!("with dilation {dilation} is not a kernel of VITS")));
    }
    let load = if biased { Conv1d::load } else { Conv1d::load_unbiased };
    Ok(load(loader, [outputs, inputs, taps], Conv1d::same(taps, dilation))?)
}

/// What the speaker adds to a layer's output. It is nothing in a voice that has only one.
#[derive(Debug)]
pub(super) struct SpeakerBias(Option<Conv1d>);

impl SpeakerBias {
    /// `speaker` is the width of a speaker's embedding.
    pub(super) fn load(loader: &Loader, speaker: Option<usize>, outputs: usize) -> Result<Self> {
        Ok(Self(speaker.map(|width| Conv1d::load(loader, [outputs, width, 1], Conv1d::same(1, 1))).transpose()?))
    }

    /// `[1, outputs]`.
    pub(super) fn forward<'g>(&self, g: Graph<'g>, speaker: Option<&Weight>) -> Option<Tensor<'g>> {
        Some(self.0.as_ref()?.forward(g.weight(speaker?)))
    }
}

pub(super) fn norm(loader: &Loader, width: usize) -> Result<LayerNorm> {
    Ok(LayerNorm::load_gamma_beta(loader, width, 1e-5)?)
}
