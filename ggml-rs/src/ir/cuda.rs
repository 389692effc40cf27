//! Our own CUDA kernels. `ggml-sys/cuda/backend.cu` has their arguments' shapes, and their limits.

use super::op::Rotation;
use crate::DType;
use crate::kernels::Before;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CudaKernel {
    Product(CudaProduct),
    Attention(CudaAttention),
    /// As `Op::Lstm`.
    Lstm {
        reverse: bool,
    },
}

/// A few rows times a matrix in ggml's layout. Its arguments are the matrix, the input, and then each one named here, all
/// as rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CudaProduct {
    pub(crate) dtype: DType,
    pub(crate) before: Before,
    pub(crate) has_bias: bool,
    pub(crate) has_residual: bool,
}

/// A few queries over an F16 cache. Its arguments are the queries, the whole states of keys and of values, and then
/// those named here.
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
}

/// Sequence `s` sees `length` rows from `first + s * stride`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CacheRows {
    pub(crate) first: usize,
    pub(crate) stride: usize,
    pub(crate) length: usize,
}
