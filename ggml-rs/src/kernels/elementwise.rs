//! Functions that ggml computes one value at a time.

use super::simd::{Lanes, Simd};
use super::{Isa, Worker, math, with_simd};

/// Values in one task.
const PIECE: usize = 1 << 13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Elu,
    Gelu,
    GeluTanh,
    Sigmoid,
    Tanh,
}

impl Function {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Elu => "elu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu_tanh",
            Self::Sigmoid => "sigmoid",
            Self::Tanh => "tanh",
        }
    }

    /// Computes one thread's share of a result as long as `x`.
    pub(crate) fn run(self, isa: Isa, x: &[f32], worker: &mut Worker) {
        with_simd!(isa, |s| self.run_with(s, x, worker))
    }

    fn run_with<S: Simd>(self, s: S, x: &[f32], worker: &mut Worker) {
        for task in worker.tasks(x.len().div_ceil(PIECE)) {
            let piece = task * PIECE..x.len().min((task + 1) * PIECE);
            // SAFETY: the piece is this task's.
            let (x, out) = (&x[piece.clone()], unsafe { worker.result(piece) });
            s.enter(
                #[inline(always)]
                || {
                    for (x, out) in x.chunks(S::LANES).zip(out.chunks_mut(S::LANES)) {
                        s.store_some(self.of(s, s.load_some(x)), out);
                    }
                },
            );
        }
    }

    #[inline(always)]
    fn of<S: Lanes>(self, s: S, x: S::Floats) -> S::Floats {
        match self {
            Self::Elu => math::elu(s, x),
            Self::Gelu => math::gelu(s, x),
            Self::GeluTanh => math::gelu_tanh(s, x),
            Self::Sigmoid => math::times_sigmoid(s, s.splat(1.0), x),
            Self::Tanh => math::tanh(s, x),
        }
    }
}
