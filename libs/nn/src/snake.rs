//! The periodic activation of neural vocoders.

use ggml_rs::{HostTensor, Loader, Result, Tensor, Weight};

/// `x + sin²(alpha x) / (alpha + eps)`, with an `alpha` for each channel.
#[derive(Clone, Debug)]
pub struct Snake {
    alpha: Weight,
    inverse: Weight,
}

impl Snake {
    /// Loads `alpha` from the tensor `name`.
    pub fn load(loader: &Loader, name: &str, channels: usize, eps: f32) -> Result<Self> {
        let alpha = loader.read(name, [channels])?;
        let inverse: Vec<f32> = alpha.to_f32()?.iter().map(|alpha| (alpha + eps).recip()).collect();
        let inverse = HostTensor::from_f32(alpha.name(), [channels], &inverse)?;
        Ok(Self { alpha: Weight::new(loader.device(), alpha)?, inverse: Weight::new(loader.device(), inverse)? })
    }

    /// `[.., channels]` to the same.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x.snake(&self.alpha, &self.inverse)
    }
}
