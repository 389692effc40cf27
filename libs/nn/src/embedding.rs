//! Embeddings of several tokens at one position. For a single token, a `Table` and `Graph::look_up` are the layer.

use ggml_rs::{Graph, Index, Table, Tensor};

/// PyTorch's `EmbeddingBag`, summing bags of one size: the codes of an audio frame, for example.
#[derive(Clone, Debug)]
pub struct EmbeddingBag {
    /// The tables of all codebooks, end to end.
    pub table: Table,
    /// The ids in a bag.
    pub size: usize,
}

impl EmbeddingBag {
    /// `[bags * size]` rows of the table to `[bags, width]`.
    #[track_caller]
    pub fn forward<'g>(&self, g: Graph<'g>, ids: Index<'g>) -> Tensor<'g> {
        let [bags, width] = [ids.count() / self.size.max(1), self.table.shape()[1]];
        g.look_up(&self.table, ids).reshape([bags, self.size, width]).sum(1).reshape([bags, width])
    }
}
