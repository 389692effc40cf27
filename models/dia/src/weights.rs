//! Reads Dia's tensors from any layout. The model sees only transformers' shapes.

use ggml_nn::{Attention, GatedMlp, Heads, RmsNorm, concat_rows};
use ggml_rs::{Device, HostTensor, Loader, Matrix, Result, Weight};

use crate::config::Stack;
use crate::layout::Layout;

#[derive(Clone, Copy)]
pub(crate) enum AttentionKind {
    Encoder,
    Decoder,
    Cross,
}

/// The tensors under one stack or layer, whatever the layout, each in the type that it is to have.
#[derive(Clone)]
pub(crate) struct Weights<'c> {
    loader: Loader<'c>,
    /// Transformers keeps the output head outside the `model.` prefix.
    root: Loader<'c>,
    layout: Layout,
    sizes: Stack,
}

impl<'c> Weights<'c> {
    /// `name` is `encoder` or `decoder`.
    pub(crate) fn of_stack(root: &Loader<'c>, layout: Layout, name: &str, sizes: Stack) -> Self {
        let loader = match layout {
            Layout::Transformers => root.at("model").at(name),
            Layout::Nari => root.at(name),
            Layout::TtsCpp => root.at("dia").at(name),
        };
        Self { loader, root: root.clone(), layout, sizes }
    }

    pub(crate) fn layers(&self) -> impl Iterator<Item = Self> {
        (0..self.sizes.layers).map(|index| Self { loader: self.loader.at("layers").at(index), ..self.clone() })
    }

    pub(crate) fn norm(&self, name: &str) -> Result<RmsNorm> {
        Ok(RmsNorm::new(Weight::new(self.device(), self.gain(name)?)?, self.sizes.eps))
    }

    pub(crate) fn self_attention(&self, kind: AttentionKind) -> Result<Attention> {
        let Stack { heads, width, .. } = self.sizes;
        let qkv = self.matrix(['q', 'k', 'v'].map(|part| self.input(kind, part, heads, width)))?;
        Ok(Attention::new(qkv, self.matrix([self.output(kind, heads)])?, heads))
    }

    pub(crate) fn mlp(&self) -> Result<GatedMlp> {
        Ok(GatedMlp::new(self.matrix([self.gate_up()])?, self.matrix([self.down()])?))
    }

    /// Uploads the rows of `parts` as one matrix.
    pub(crate) fn matrix(&self, parts: impl IntoIterator<Item = Result<HostTensor>>) -> Result<Matrix> {
        Matrix::new(self.device(), concat_rows(parts)?)
    }

    pub(crate) fn device(&self) -> &Device {
        self.loader.device()
    }

    pub(crate) fn gain(&self, norm: &str) -> Result<HostTensor> {
        self.loader.read(&self.named(norm), [self.sizes.width])
    }

    pub(crate) fn text_embedding(&self) -> Result<HostTensor> {
        self.loader
            .finer()
            .convert(self.loader.read(&self.named("embedding"), [self.sizes.vocabulary, self.sizes.width])?)
    }

    /// Row `channel * vocabulary + code`.
    pub(crate) fn code_embeddings(&self, channels: usize) -> Result<HostTensor> {
        let Stack { vocabulary, width, .. } = self.sizes;
        self.loader.finer().convert(match self.layout {
            Layout::Transformers => self.loader.read("embeddings.embed.weight", [channels * vocabulary, width])?,
            _ => self.by_channel("embeddings", channels)?,
        })
    }

    /// Output `channel * vocabulary + code`.
    pub(crate) fn head(&self, channels: usize) -> Result<HostTensor> {
        let Stack { vocabulary, width, .. } = self.sizes;
        self.loader.finer().convert(match self.layout {
            Layout::Transformers => self.root.read("logits_dense.weight", [channels * vocabulary, width])?,
            Layout::Nari => self.stored("logits_dense", &[channels, vocabulary], &[width])?,
            Layout::TtsCpp => self.by_channel("heads", channels)?,
        })
    }

    /// The projection `q`, `k` or `v`.
    pub(crate) fn input(&self, attention: AttentionKind, part: char, heads: Heads, width: usize) -> Result<HostTensor> {
        let count = if part == 'q' { heads.query } else { heads.kv };
        self.linear(&self.projection(attention, part), &[count, heads.size], &[width])
    }

    pub(crate) fn output(&self, attention: AttentionKind, heads: Heads) -> Result<HostTensor> {
        self.linear(&self.projection(attention, 'o'), &[self.sizes.width], &[heads.query, heads.size])
    }

    pub(crate) fn gate_up(&self) -> Result<HostTensor> {
        let Stack { width, hidden, .. } = self.sizes;
        match self.layout {
            Layout::Transformers => self.linear("mlp.gate_up_proj", &[2, hidden], &[width]),
            Layout::Nari => self.linear("mlp.wi_fused", &[2, hidden], &[width]),
            Layout::TtsCpp => concat_rows(["gate", "up"].map(|name| self.linear(name, &[hidden], &[width]))),
        }
    }

    pub(crate) fn down(&self) -> Result<HostTensor> {
        let name = match self.layout {
            Layout::Transformers => "mlp.down_proj",
            Layout::Nari => "mlp.wo",
            Layout::TtsCpp => "wo",
        };
        self.linear(name, &[self.sizes.width], &[self.sizes.hidden])
    }

    fn named(&self, name: &str) -> String {
        if self.layout == Layout::TtsCpp { name.into() } else { format!("{name}.weight") }
    }

    fn projection(&self, attention: AttentionKind, part: char) -> String {
        let prefix = match (self.layout, attention) {
            (Layout::TtsCpp, AttentionKind::Encoder) => "",
            (Layout::TtsCpp, AttentionKind::Decoder) => "self_",
            (Layout::TtsCpp, AttentionKind::Cross) => "cross_",
            (_, AttentionKind::Encoder | AttentionKind::Decoder) => "self_attention.",
            (_, AttentionKind::Cross) => "cross_attention.",
        };
        format!("{prefix}{part}_proj")
    }

    fn linear(&self, name: &str, outputs: &[usize], inputs: &[usize]) -> Result<HostTensor> {
        self.loader.convert(self.stored(name, outputs, inputs)?)
    }

    /// A matrix as `[outputs, inputs]`, given the axes that nari-labs divides each side into.
    fn stored(&self, name: &str, outputs: &[usize], inputs: &[usize]) -> Result<HostTensor> {
        let (name, rows, columns) = (self.named(name), outputs.iter().product(), inputs.iter().product());
        match self.layout {
            Layout::Nari => {
                self.loader.read(&name, [inputs, outputs].concat())?.reshape([columns, rows])?.permute([1, 0])
            }
            _ => self.loader.read(&name, [rows, columns]),
        }
    }

    fn by_channel(&self, name: &str, channels: usize) -> Result<HostTensor> {
        let shape = [self.sizes.vocabulary, self.sizes.width];
        let read = |channel| self.loader.read(&self.named(&format!("{name}.{channel}")), shape);
        concat_rows((0..channels).map(read))
    }
}
