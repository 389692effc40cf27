//! Normalisation over the last axis.

use ggml_rs::{Loader, Result, Tensor, Weight};

/// Root-mean-square normalisation with a learnt gain.
#[derive(Clone, Debug)]
pub struct RmsNorm {
    gain: Weight,
    eps: f32,
}

impl RmsNorm {
    /// A norm with a gain that is already loaded.
    pub fn new(gain: Weight, eps: f32) -> Self {
        Self { gain, eps }
    }

    /// Loads `weight`.
    pub fn load(loader: &Loader, width: usize, eps: f32) -> Result<Self> {
        Ok(Self::new(loader.weight("weight", [width])?, eps))
    }

    /// Normalises the last axis.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x.rms_norm(self.eps) * &self.gain
    }
}

/// PyTorch's `LayerNorm`.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    gain: Weight,
    bias: Weight,
    eps: f32,
}

impl LayerNorm {
    /// Loads `weight` and `bias`.
    pub fn load(loader: &Loader, width: usize, eps: f32) -> Result<Self> {
        Ok(Self { gain: loader.weight("weight", [width])?, bias: loader.weight("bias", [width])?, eps })
    }

    /// Loads `gamma` and `beta`, as VITS and its descendants call them.
    pub fn load_gamma_beta(loader: &Loader, width: usize, eps: f32) -> Result<Self> {
        Ok(Self { gain: loader.weight("gamma", [width])?, bias: loader.weight("beta", [width])?, eps })
    }

    /// Normalises the last axis.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x.layer_norm(self.eps) * &self.gain + &self.bias
    }
}
