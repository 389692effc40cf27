//! Multi-head self-attention.

use ggml_rs::{Index, Matrix, Rope, Tensor};

use crate::linear::Linear;

/// The heads of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// How many heads the queries have.
    pub query: usize,
    /// How many the keys have, and the values. It is fewer in grouped-query attention.
    pub kv: usize,
    /// The values in one head.
    pub size: usize,
}

impl Heads {
    /// Divides `width` among `count` heads, each with keys and values of its own.
    pub fn dividing(width: usize, count: usize) -> Self {
        Self { query: count, kv: count, size: width / count.max(1) }
    }

    /// The widths of all heads of Q, K and V.
    pub fn widths(self) -> [usize; 3] {
        [self.query, self.kv, self.kv].map(|count| count.saturating_mul(self.size))
    }

    /// The usual scale of the scores, `1 / sqrt(size)`.
    pub fn scale(self) -> f32 {
        (self.size as f32).sqrt().recip()
    }
}

/// The projections around self-attention. The model attends between them, with `Tensor::attend` or through a
/// [`CacheWindow`](crate::CacheWindow).
#[derive(Clone, Debug)]
pub struct Attention {
    /// Gives Q, K and V side by side.
    pub qkv: Linear,
    /// Mixes the heads.
    pub output: Linear,
    /// How `qkv` divides.
    pub heads: Heads,
}

impl Attention {
    /// An attention layer with parts that are already loaded.
    pub fn new(qkv: impl Into<Linear>, output: impl Into<Linear>, heads: Heads) -> Self {
        Self { qkv: qkv.into(), output: output.into(), heads }
    }

    /// The matrices that it multiplies by.
    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.qkv.matrices().chain(self.output.matrices())
    }

    /// `[.., tokens, width]` to queries, keys and values, each `[.., tokens, heads, head_size]`.
    #[track_caller]
    pub fn project<'g>(&self, x: Tensor<'g>) -> [Tensor<'g>; 3] {
        let [q, k, v] = self.qkv.forward_split(x, self.heads.widths());
        [q.split_last(self.heads.size), k.split_last(self.heads.size), v.split_last(self.heads.size)]
    }

    /// As [`Self::project`], with queries and keys rotated together by one op.
    #[track_caller]
    pub fn project_rotated<'g>(&self, x: Tensor<'g>, positions: Index<'g>, rope: &Rope) -> [Tensor<'g>; 3] {
        let Heads { query, kv, size } = self.heads;
        let [qk, v] = self.qkv.forward(x).split_last(size).split(-2, [query.saturating_add(kv), kv]);
        let [q, k] = qk.rope(positions, rope).split(-2, [query, kv]);
        [q, k, v]
    }

    /// The attended `[.., tokens, heads, head_size]` to `[.., tokens, width]`.
    #[track_caller]
    pub fn merge<'g>(&self, attended: Tensor<'g>) -> Tensor<'g> {
        self.output.forward(attended.merge_last())
    }
}
