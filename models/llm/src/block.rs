//! What a family's block implements, and what it is given to load and to run.

use std::fmt::Debug;

use ggml_common::Result;
use ggml_nn::{CacheWindow, RmsNorm};
use ggml_rs::{AttendOptions, Index, Rope, Tensor};

use crate::cache::LayerCache;
use crate::config::LayerConfig;
use crate::weights::{Name, Weights};

/// One layer of a decoder. Each half takes `[tokens, width]` and gives the same, with its residual added.
pub(crate) trait Block: Debug + Send + Sync {
    /// The half in which tokens see each other.
    fn mix<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g>;

    /// The half that takes each token by itself. The last layer's gets only those whose logits are wanted.
    fn feed_forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g>;

    /// Ends the layer, given its own embedding of each token if the model has one.
    fn finish<'g>(&self, x: Tensor<'g>, _own_embedding: Option<Tensor<'g>>) -> Tensor<'g> {
        x
    }
}

/// What a block is loaded from.
pub(crate) struct Layer<'a> {
    pub index: usize,
    /// The model's.
    pub width: usize,
    pub config: LayerConfig,
    /// The tensors under this layer's name.
    pub weights: Weights<'a>,
}

impl Layer<'_> {
    /// A norm of the model's width.
    pub(crate) fn norm(&self, name: Name) -> Result<RmsNorm> {
        self.weights.norm(name, self.width)
    }
}

/// The tokens of one run, which may belong to several sequences.
pub(crate) struct Batch<'g> {
    pub ids: Index<'g>,
    /// Those of short sequences, which come first, and of those past LongRoPE's switch.
    pub positions: [Option<Index<'g>>; 2],
    /// `[tokens, 1, 1]`, where queries grow with their position.
    pub query_scales: Option<Tensor<'g>>,
    /// For global layers and for local ones, if the model has such.
    pub views: [Option<CacheView<'g>>; 2],
    /// For recurrent layers: all tokens, in order.
    pub runs: Vec<Run<'g>>,
    /// The tokens whose logits are wanted. Without any, only what fills the cache is computed.
    pub wanted: Option<Index<'g>>,
    /// Those tokens alone, for the layers that borrow a cache: as they write none, no other token matters to them.
    pub only_wanted: Option<Box<Batch<'g>>>,
}

/// The cache row of each token, and what attention reads.
#[derive(Clone)]
pub(crate) struct CacheView<'g> {
    pub rows: Index<'g>,
    pub window: CacheWindow<'g>,
}

/// Sequences that each have the same number of tokens in the batch.
pub(crate) struct Run<'g> {
    /// The row of each one's state.
    pub states: Index<'g>,
    pub tokens: usize,
}

/// A batch, and one layer's memory of the tokens before it.
pub(crate) struct Context<'g, 'a> {
    pub batch: &'a Batch<'g>,
    pub cache: &'a LayerCache,
    pub view: Option<&'a CacheView<'g>>,
    /// For short sequences, and for those past LongRoPE's switch.
    pub ropes: &'a [Rope; 2],
}

impl<'g> Context<'g, '_> {
    /// Applies the layer's RoPE to `[tokens, heads, head_dim]`.
    pub(crate) fn rotate(&self, x: Tensor<'g>) -> Tensor<'g> {
        let mut end = 0;
        let runs = self.batch.positions.iter().zip(self.ropes).filter_map(|(&positions, rope)| {
            let positions = positions?;
            let start = end;
            end += positions.count();
            Some(x.narrow(0, start..end).rope(positions, rope))
        });
        runs.reduce(|earlier, later| earlier.concat(later, 0)).unwrap_or(x)
    }

    /// Adds the keys and values to the cache, and attends to it. All are `[tokens, heads, head_dim]`.
    pub(crate) fn attend(&self, [q, k, v]: [Tensor<'g>; 3], scale: f32) -> Tensor<'g> {
        self.attend_with(q, Some([k, v]), AttendOptions::new(scale))
    }

    /// A layer that reads another's cache has no `new` keys and values.
    pub(crate) fn attend_with(
        &self,
        q: Tensor<'g>,
        new: Option<[Tensor<'g>; 2]>,
        options: AttendOptions<'g>,
    ) -> Tensor<'g> {
        let (LayerCache::Keys(cache), Some(view)) = (self.cache, self.view) else {
            unreachable!("a family attends only in layers that it has not made recurrent");
        };
        view.window.attend_with(
            q,
            new.map_or_else(|| cache.read(q.graph()), |new| cache.write(view.rows, new)),
            options,
        )
    }

    /// Has `step` take each run of the `[tokens, ..]` inputs as `[sequences, tokens, ..]`, with the two parts of the
    /// sequences' states as `[sequences, width]`. It gives its outputs and the new states, and this gives all outputs.
    pub(crate) fn recur<const N: usize>(
        &self,
        inputs: [Tensor<'g>; N],
        step: impl Fn([Tensor<'g>; N], [Tensor<'g>; 2]) -> (Tensor<'g>, [Tensor<'g>; 2]),
    ) -> Tensor<'g> {
        let (g, states, mut end) = (inputs[0].graph(), self.cache.states(), 0);
        let outputs = self.batch.runs.iter().map(|run| {
            let (start, sequences) = (end, run.states.count());
            end += sequences * run.tokens;
            let own = inputs.map(|x| x.narrow(0, start..end).reshape([sequences, run.tokens, x.dim(-1)]));
            let (output, after) = step(own, states.each_ref().map(|state| g.state(state).gather(run.states)));
            for (state, after) in states.iter().zip(after) {
                let _ = g.write_rows(state, run.states, after.reshape([sequences, state.shape()[1]]));
            }
            output.reshape([end - start, output.dim(-1)])
        });
        outputs.reduce(|earlier, later| earlier.concat(later, 0)).expect("a batch has tokens")
    }
}
