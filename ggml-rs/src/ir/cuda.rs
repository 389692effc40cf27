//! Our own CUDA kernels. `ggml-sys/cuda/backend.cu` has their arguments' shapes, and their limits.

use super::op::{Gate, Rotation, Slide};
use crate::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CudaKernel {
    Product(CudaProduct),
    Attention(CudaAttention),
    /// As `Op::Lstm`.
    Lstm {
        reverse: bool,
    },
    Convolution(CudaConvolution),
    Channels(CudaChannels),
    /// As `Op::TopK`.
    TopK,
}

/// Its arguments are an F32 kernel, `[time, channels]`, and then each one named here, as rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CudaConvolution {
    pub(crate) slide: Slide,
    pub(crate) has_bias: bool,
    pub(crate) has_residual: bool,
    /// Of the sum. It takes alpha and its inverse.
    pub(crate) has_snake: bool,
}

/// Steps that treat each channel by itself, in this order. Its arguments are `[time, channels]`, and then a row for each
/// factor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CudaChannels {
    /// Of a norm over time.
    pub(crate) eps: Option<f32>,
    pub(crate) has_scale: bool,
    pub(crate) has_shift: bool,
    /// Of a leaky ReLU, which excludes a snake.
    pub(crate) slope: Option<f32>,
    pub(crate) has_snake: bool,
}

/// A few rows times a matrix in ggml's layout. Its arguments are the matrix, the input, and then each one named here, all
/// as rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CudaProduct {
    pub(crate) dtype: DType,
    /// Of an RMS norm before it, which takes a gain.
    pub(crate) eps: Option<f32>,
    pub(crate) has_bias: bool,
    pub(crate) has_residual: bool,
    /// Whether each row of the result goes on with as many other values. They take rows, and a bias for those.
    pub(crate) has_neighbour: bool,
    /// Of the first half of the outputs, which then multiplies the second. Nothing is added to those.
    pub(crate) gate: Option<Gate>,
}

impl CudaProduct {
    pub(crate) fn new(dtype: DType, eps: Option<f32>) -> Self {
        Self { dtype, eps, has_bias: false, has_residual: false, has_neighbour: false, gate: None }
    }
}

/// A few queries over an F16 cache. Its arguments are the queries, all rows of keys and of values, then
/// those named here, and last any sinks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CudaAttention {
    pub(crate) scale: f32,
    /// In each sequence.
    pub(crate) queries: usize,
    pub(crate) window: CacheRows,
    pub(crate) has_mask: bool,
    /// Whether it first writes a row of both states for each query. That takes the keys, the values and their rows.
    pub(crate) appends: bool,
    /// Of the queries. It takes the positions, and perhaps divisors.
    pub(crate) rope: Option<Rotation>,
    pub(crate) has_divisors: bool,
    pub(crate) rotates_new_keys: bool,
    /// Whether an earlier op writes either state. If not, they are read before those ops have ended.
    pub(crate) follows_write: bool,
}

/// Sequence `s` sees `length` rows from `first + s * stride`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CacheRows {
    pub(crate) first: usize,
    pub(crate) stride: usize,
    pub(crate) length: usize,
}
