//! What a family's block implements, and what it is given to load and to run.

use std::fmt::Debug;

use ggml_nn::{CacheWindow, KvCache};
use ggml_rs::{Index, Rope, Tensor};

use crate::config::Config;
use crate::weights::Weights;

/// One layer of a decoder. Each half takes `[tokens, width]` and gives the same, with its residual added.
pub(crate) trait Block: Debug + Send + Sync {
    /// How many tokens each one sees, itself included. `None` is all before it.
    fn sliding_window(&self) -> Option<usize>;

    /// The half in which tokens see each other.
    fn attend<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g>;

    /// The half that takes each token by itself. The last layer's gets only those whose logits are wanted.
    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g>;
}

/// What a block is loaded from.
pub(crate) struct Layer<'a> {
    #[expect(dead_code, reason = "every family so far has layers that are all alike")]
    pub index: usize,
    pub config: &'a Config,
    /// The tensors under this layer's name.
    pub weights: Weights<'a>,
    /// The config's RoPE, for short sequences and for those past LongRoPE's switch.
    pub ropes: &'a [Rope; 2],
}

/// The tokens of one run, which may belong to several sequences.
pub(crate) struct Batch<'g> {
    pub ids: Index<'g>,
    /// Those of short sequences, which come first, and of those past LongRoPE's switch.
    pub positions: [Option<Index<'g>>; 2],
    /// The cache row of each token.
    pub rows: Index<'g>,
    /// What attention reads of the cache, under each of the decoder's sliding windows.
    pub windows: Vec<CacheWindow<'g>>,
    /// The tokens whose logits are wanted. Without any, only what fills the cache is computed.
    pub wanted: Option<Index<'g>>,
}

/// A batch, and one layer's cache of the tokens before it.
pub(crate) struct Context<'g, 'a> {
    pub batch: &'a Batch<'g>,
    pub cache: &'a KvCache,
    pub window: &'a CacheWindow<'g>,
}

impl<'g> Context<'g, '_> {
    /// Applies RoPE to `[tokens, heads, head_dim]`.
    pub(crate) fn rotate(&self, x: Tensor<'g>, ropes: &[Rope; 2]) -> Tensor<'g> {
        let mut end = 0;
        let runs = self.batch.positions.iter().zip(ropes).filter_map(|(&positions, rope)| {
            let positions = positions?;
            let start = end;
            end += positions.count();
            Some(x.narrow(0, start..end).rope(positions, rope))
        });
        runs.reduce(|earlier, later| earlier.concat(later, 0)).unwrap_or(x)
    }

    /// Adds the keys and values to the cache, and attends to it. All are `[tokens, heads, head_dim]`.
    pub(crate) fn attend(&self, [q, k, v]: [Tensor<'g>; 3], scale: f32) -> Tensor<'g> {
        self.window.attend(q, self.cache.write(self.batch.rows, [k, v]), scale)
    }
}
