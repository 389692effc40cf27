//! Parts of a transformer block.

use ggml_rs::{Loader, Matrix, Result, Tensor, Weight};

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

/// The SwiGLU feed-forward layer: `down(silu(gate(x)) * up(x))`.
#[derive(Clone, Debug)]
pub struct GatedMlp {
    gate_up: Matrix,
    down: Matrix,
}

impl GatedMlp {
    /// `gate_up` holds the gate's rows and then the others, so that one product gives both.
    pub fn new(gate_up: Matrix, down: Matrix) -> Self {
        Self { gate_up, down }
    }

    /// The two that it was made from.
    pub fn matrices(&self) -> [&Matrix; 2] {
        [&self.gate_up, &self.down]
    }

    /// `[.., width]` to `[.., width]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [_, hidden] = self.down.shape();
        let [gate, up] = x.linear(&self.gate_up).split(-1, [hidden, hidden]);
        gate.swiglu(up).linear(&self.down)
    }
}
