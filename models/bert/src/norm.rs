//! LayerNorm, in one pass over memory on a CPU.

use ggml_rs::{Graph, Loader, Result, Tensor, Weight};

/// Independent sums, which the compiler keeps in vectors.
const LANES: usize = 16;

/// ggml takes three ops, and its threads take turns of one row in the first, which moves each row between cores' caches.
pub(crate) struct LayerNorm {
    gain: Weight,
    bias: Weight,
    eps: f32,
    is_on_host: bool,
}

impl LayerNorm {
    pub(crate) fn load(loader: &Loader, width: usize, eps: f32) -> Result<Self> {
        let (gain, bias) = (loader.weight("weight", [width])?, loader.weight("bias", [width])?);
        Ok(Self { gain, bias, eps, is_on_host: loader.device().capabilities().uses_host_threads })
    }

    /// Normalises each row of `[tokens, width]`.
    pub(crate) fn forward<'g>(&self, g: Graph<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let eps = self.eps;
        if !self.is_on_host {
            return x.layer_norm(eps) * &self.gain + &self.bias;
        }
        let operands = [x, g.weight(&self.gain), g.weight(&self.bias)];
        g.custom("layer_norm", operands, x.shape(), move |[x, gain, bias], row, out| {
            let x = &x[row * out.len()..][..out.len()];
            let mean = mean_of(x, |value| value);
            let scale = (mean_of(x, |value| (value - mean) * (value - mean)) + eps).sqrt().recip();
            for (out, (value, (gain, bias))) in out.iter_mut().zip(x.iter().zip(gain.iter().zip(bias))) {
                *out = (value - mean) * scale * gain + bias;
            }
        })
    }
}

fn mean_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for vector in vectors {
        sums.iter_mut().zip(vector).for_each(|(sum, &value)| *sum += term(value));
    }
    sums.into_iter().chain(rest.iter().map(|&value| term(value))).sum::<f32>() / values.len() as f32
}
