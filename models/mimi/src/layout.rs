//! Tensor names in each kind of file.

use ggml_rs::{Checkpoint, Pairing};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    Kyutai,
    Transformers,
}

impl Layout {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Option<Self> {
        let fits = |layout: &Self| checkpoint.tensor(&layout.codebook(0, 0)[0]).is_some();
        [Self::Kyutai, Self::Transformers].into_iter().find(fits)
    }

    pub(crate) fn pick<T>(self, kyutai: T, transformers: T) -> T {
        if self == Self::Kyutai { kyutai } else { transformers }
    }

    /// `half` is `encoder` or `decoder`. Activations count as layers.
    pub(crate) fn conv(self, half: &str, index: usize) -> String {
        self.pick(format!("{half}.model.{index}.conv.conv"), format!("{half}.layers.{index}.conv"))
    }

    pub(crate) fn residual_convs(self, half: &str, index: usize) -> [String; 2] {
        let (layers, conv) = self.pick(("model", "conv.conv"), ("layers", "conv"));
        [1, 3].map(|inner| format!("{half}.{layers}.{index}.block.{inner}.{conv}"))
    }

    pub(crate) fn transposed_conv(self, index: usize) -> String {
        self.pick(format!("decoder.model.{index}.convtr.convtr"), self.conv("decoder", index))
    }

    pub(crate) fn downsample(self) -> &'static str {
        self.pick("downsample.conv.conv.conv", "downsample.conv")
    }

    pub(crate) fn upsample(self) -> &'static str {
        self.pick("upsample.convtr.convtr.convtr", "upsample.conv")
    }

    pub(crate) fn layer(self, half: &str, index: usize) -> String {
        format!("{half}_transformer.{}.{index}", self.pick("transformer.layers", "layers"))
    }

    /// The first matrix of a transformer layer's feed-forward branch.
    pub(crate) fn mlp_up(self) -> &'static str {
        self.pick("linear1.weight", "mlp.fc1.weight")
    }

    /// The rows of queries and keys are stored in the order that suits this.
    pub(crate) fn pairing(self) -> Pairing {
        self.pick(Pairing::Neighbours, Pairing::Halves)
    }

    /// Chain 0 is the semantic one, and chain 1 the acoustic.
    pub(crate) fn chain(self, chain: usize) -> &'static str {
        let transformers =
            ["quantizer.semantic_residual_vector_quantizer", "quantizer.acoustic_residual_vector_quantizer"];
        self.pick(["quantizer.rvq_first", "quantizer.rvq_rest"], transformers)[chain]
    }

    /// Each entry's sum of vectors, and their number.
    pub(crate) fn codebook(self, chain: usize, index: usize) -> [String; 2] {
        let (layers, book, sums) =
            self.pick(("vq.layers", "_codebook", "embedding_sum"), ("layers", "codebook", "embed_sum"));
        [sums, "cluster_usage"].map(|name| format!("{}.{layers}.{index}.{book}.{name}", self.chain(chain)))
    }
}
