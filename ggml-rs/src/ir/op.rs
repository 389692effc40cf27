//! What a node can do.

use std::sync::Arc;

use super::cuda::CudaKernel;
use crate::DType;
use crate::kernels::{Kernel, Packing};

/// What a node's elements are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Float(DType),
    Index,
}

impl Scalar {
    pub(crate) const F32: Self = Self::Float(DType::F32);
}

/// Any argument may be any view, until the pass `legalise` has run. A matrix, table or state comes first.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    // Recorded, and lowered as they are.
    /// The plan's input of that number.
    Input(usize),
    Constant(Words),
    Stored(Stored),
    /// A dense copy, in the node's type.
    Copy,
    Repeat,
    Concat {
        axis: usize,
    },
    Pad {
        axis: usize,
        before: usize,
        after: usize,
    },
    Unary(Unary),
    /// The first argument has the result's shape, and the second broadcasts to it.
    Binary(Binary),
    /// `activation(gate) * up`, as rows.
    Gated(Gate),
    /// Only a sum along the last axis is lowered.
    Reduce(Reduction, usize),
    /// `x @ matrixᵀ`, for a matrix that is read in place.
    Linear,
    /// `second @ firstᵀ`. The second has the whole batch.
    MatMul,
    /// `[tokens, 1 or k, inputs]` times the matrices that `[tokens, k]` picks, which are distinct for each token.
    Experts,
    /// From `[rows, width]` by `[count]`, or from `[batch, rows, width]` by `[batch, count]`.
    Gather,
    /// The state, the rows and their indices. The result is the state.
    WriteRows,
    /// Of values, positions and perhaps divisors.
    Rope(Rotation),
    /// Of `Tensor::delta_rule`'s operands, each with four axes. It gives the outputs and then the state, as rows of
    /// `heads * size`.
    DeltaRule,
    /// Our own, or the user's.
    Kernel(Kernel),

    // Recorded, and rewritten by a pass.
    /// That product, of an input that may pass the range of F16.
    Wide(Box<Op>),
    /// `x + sin²(alpha * x) * inverse`.
    Snake,
    /// The kernel and `[batch, height, width, inputs]` give `[windows, outputs]`.
    Conv(Windows),
    /// `[batch, time, channels]` and a kernel of `[channels, taps]` give `[batch, time - taps + 1, channels]`.
    Depthwise,
    /// `[batch, height, width, channels]` gives `[taps, windows, channels]`, with `fill` as the padding.
    Unfold {
        windows: Windows,
        fill: f32,
    },
    /// The recurrent matrix, the input's share of the gates as `[time, batch, 4 * size]`, and the first hidden state
    /// and cell. It gives `[time + 1, batch, size]`: each step's hidden state, and then the last cell.
    Lstm {
        reverse: bool,
    },
    /// The positions of the largest values of each row, largest first, as floats.
    TopK,
    /// On `[batch, tokens, heads, size]`.
    Attend(Attend),

    // Made by a pass.
    /// A view of all of its argument, which keeps a back end from fusing across it.
    Alias,
    /// The sum of two or more arguments of one shape.
    AddAll,
    /// A product with experts, a row for each expert, and the indices that picked both.
    AddChosen,
    /// `g * sigmoid(alpha * g) * (u + 1)`, with the gate `g` at most `limit` and `u` within it: see [`CLAMPED_GATE`].
    ClampedGate,
    /// A snake with one pair of factors for each row, in the form that CUDA and Metal fuse.
    FusedSnake,
    /// A dense `[batch, time, inputs]` and a kernel of `[outputs, taps * inputs]` give `[batch, outputs, windows]`, of
    /// at most `time - taps + 1`. It is one product, with the signal's overlapping windows as the rows of a matrix.
    SlidingProduct,
    /// As [`Self::Depthwise`], of `[batch, channels, time]`.
    DepthwiseByChannel,
    /// The recurrent matrices of two directions, and [a workspace](super::paired_lstm) that nothing else reads. The
    /// result is that workspace after every step.
    PairedLstm,
    Cuda(CudaKernel),
    Argmax,
    /// Largest first.
    Argsort,
    /// The largest of each `window` rows of `[batch, rows, width]`, after `before` rows that do not count.
    MaxPool {
        window: usize,
        before: usize,
    },
    /// The back end's fused attention, on `[batch, heads, tokens, size]`.
    FlashAttend(Attend),
    /// Of scores, and then the mask and the sinks that it names.
    AttentionSoftmax {
        scale: f32,
        has_mask: bool,
        has_sinks: bool,
    },
}

/// gpt-oss's `alpha` and `limit`, which are the only ones that CUDA's fused kernel knows.
pub(crate) const CLAMPED_GATE: [f32; 2] = [1.702, 7.0];

/// An op that keeps its operand's shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Abs,
    Cos,
    Cumsum,
    Elu,
    Exp,
    Gelu,
    GeluTanh,
    Log,
    Relu,
    Sigmoid,
    Silu,
    Sin,
    Softmax,
    Softplus,
    Sqrt,
    Square,
    Tanh,
    Affine { scale: f32, shift: f32 },
    Clamp { low: f32, high: f32 },
    LeakyRelu { slope: f32 },
    LayerNorm { eps: f32 },
    RmsNorm { eps: f32 },
}

impl Unary {
    pub(crate) fn times(scale: f32) -> Self {
        Self::Affine { scale, shift: 0.0 }
    }

    pub(crate) fn is_norm(self) -> bool {
        matches!(self, Self::LayerNorm { .. } | Self::RmsNorm { .. })
    }

    /// Whether it works along the last axis, and not on each value alone.
    pub(crate) fn is_by_rows(self) -> bool {
        self.is_norm() || matches!(self, Self::Softmax | Self::Cumsum)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gate {
    Silu,
    GeluTanh,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Max,
}

/// The bits of a constant's values, which each build uploads once.
#[derive(Clone)]
pub(crate) struct Words(pub(crate) Arc<Vec<u32>>);

/// A weight, matrix, table or state.
#[derive(Clone)]
pub(crate) struct Stored {
    /// Its place in the list of memory that goes with the program.
    pub(crate) slot: usize,
    pub(crate) name: Arc<str>,
    /// Its device's place among the session's.
    pub(crate) device: usize,
    pub(crate) packing: Option<Packing>,
    pub(crate) is_state: bool,
}

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pairing {
    /// Value `i` with value `i + dims / 2`, as in GPT-NeoX and transformers.
    Halves,
    /// Value `2i` with value `2i + 1`, as in the original RoPE.
    Neighbours,
}

/// The numbers of a [`Rope`](crate::Rope).
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rotation {
    pub(crate) dims: usize,
    pub(crate) pairing: Pairing,
    pub(crate) base: f32,
    pub(crate) position_scale: f32,
    pub(crate) gain: f32,
}

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slide {
    pub(crate) taps: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    /// Steps of padding before the input.
    pub(crate) before: usize,
    /// The places that it takes.
    pub(crate) steps: usize,
}

impl Slide {
    /// Along an axis of size one.
    pub(crate) const STILL: Self = Self { taps: 1, stride: 1, dilation: 1, before: 0, steps: 1 };

    /// Where a tap lies in an input of `size` steps, unless that is in the padding.
    pub(crate) fn source(self, step: usize, tap: usize, size: usize) -> Option<usize> {
        (step * self.stride + tap * self.dilation).checked_sub(self.before).filter(|&at| at < size)
    }
}

/// Down the height and across the width. A signal is an image of height one.
pub(crate) type Windows = [Slide; 2];

/// Its arguments are queries, keys and values, and then each of the others that it names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attend {
    pub(crate) scale: f32,
    pub(crate) soft_cap: Option<f32>,
    pub(crate) has_mask: bool,
    pub(crate) has_order: bool,
    pub(crate) has_bias: bool,
    pub(crate) has_sinks: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct AttendArgs<T> {
    pub(crate) q: T,
    pub(crate) k: T,
    pub(crate) v: T,
    /// `[batch, 1, queries, keys]` in F16. The batch and the queries may be one.
    pub(crate) mask: Option<T>,
    /// `[blocks]`, and only with a mask. Only our CPU kernel takes it.
    pub(crate) order: Option<T>,
    /// Broadcasts to `[batch, heads, queries, keys]`.
    pub(crate) bias: Option<T>,
    /// `[heads]`.
    pub(crate) sinks: Option<T>,
}

impl Attend {
    pub(crate) fn name_args<T: Copy>(self, args: &[T]) -> AttendArgs<T> {
        let mut rest = args[3..].iter().copied();
        let [mask, order, bias, sinks] =
            [self.has_mask, self.has_order, self.has_bias, self.has_sinks].map(|has| has.then(|| rest.next())?);
        AttendArgs { q: args[0], k: args[1], v: args[2], mask, order, bias, sinks }
    }
}

impl<T> AttendArgs<T> {
    pub(crate) fn into_vec(self) -> Vec<T> {
        let optional = [self.mask, self.order, self.bias, self.sinks];
        [self.q, self.k, self.v].into_iter().chain(optional.into_iter().flatten()).collect()
    }
}
