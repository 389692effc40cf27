//! The two ways that the depformer's tensors are named. The temporal transformer's are the same in both.

use ggml_common::Error;
use ggml_rs::{Checkpoint, HostTensor, Loader, Matrix, Result, Role};

use crate::frame::CODEBOOKS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// By layer, with each step's part inside it.
    PyTorch,
    /// By step, each a whole transformer.
    Candle,
}

impl Layout {
    pub(crate) fn of(checkpoint: &Checkpoint) -> ggml_common::Result<Self> {
        let found = [Self::PyTorch, Self::Candle].into_iter().find(|it| checkpoint.tensor(&it.head(0)).is_some());
        found.ok_or_else(|| {
            Error::model(
                checkpoint.path(),
                "these are not Moshi's weights, in the `moshi` package's layout or candle's",
            )
        })
    }

    /// In either layout. PersonaPlex's unused steps count too, as they are smaller than one call's cache.
    pub(crate) fn role(name: &str) -> Role {
        let is_table = ["emb.", "linears.", "text_linear.", "linear_out.weight"].iter().any(|part| name.contains(part));
        if is_table && !name.contains("gating") { Role::Table } else { Role::Matrix }
    }

    /// The projection of the temporal transformer's output.
    pub(crate) fn input(self, step: usize) -> String {
        match self {
            Self::PyTorch => format!("depformer_in.{step}.weight"),
            Self::Candle => format!("depformer.{step}.linear_in.weight"),
        }
    }

    /// The embedding of the token that was drawn before this step.
    pub(crate) fn embedding(self, step: usize) -> String {
        match (self, step) {
            (Self::PyTorch, 0) => "depformer_text_emb.weight".into(),
            (Self::PyTorch, _) => format!("depformer_emb.{}.weight", step - 1),
            (Self::Candle, _) => format!("depformer.{step}.emb.weight"),
        }
    }

    pub(crate) fn head(self, step: usize) -> String {
        match self {
            Self::PyTorch => format!("linears.{step}.weight"),
            Self::Candle => format!("depformer.{step}.linear_out.weight"),
        }
    }

    pub(crate) fn layer(self, step: usize, layer: usize) -> String {
        match self {
            Self::PyTorch => format!("depformer.layers.{layer}"),
            Self::Candle => format!("depformer.{step}.transformer.layers.{layer}"),
        }
    }

    pub(crate) fn gating(self, step: usize, layer: usize) -> String {
        match self {
            Self::PyTorch => format!("{}.gating.{step}", self.layer(step, layer)),
            Self::Candle => format!("{}.gating", self.layer(step, layer)),
        }
    }

    /// One attention matrix of a depformer layer, for each step. PersonaPlex's further steps predict the user's codes,
    /// which real ones replace, so they are left out.
    pub(crate) fn by_step(self, root: &Loader, layer: usize, part: Projection, width: usize) -> Result<Vec<Matrix>> {
        let (steps, scope) = (0..CODEBOOKS, |step| root.at(self.layer(step, layer)).at("self_attn"));
        let (first, shape @ [rows, _]) = (scope(0), [part.factor * width, width]);
        match (self, first.shape(part.published_name)) {
            (Self::Candle, _) => steps.map(|step| part.load(&scope(step), 0, width)).collect(),
            (Self::PyTorch, None) => steps.map(|step| part.load(&first, step, width)).collect(),
            (Self::PyTorch, Some(stored)) => {
                let stacked = if stored.first() == Some(&(2 * CODEBOOKS * rows)) { 2 * CODEBOOKS } else { CODEBOOKS };
                let all = first.read(part.published_name, [stacked * rows, width])?;
                let parts = all.bytes().chunks(all.bytes().len() / stacked).take(CODEBOOKS);
                let upload =
                    |bytes: &[u8]| root.upload_matrix(HostTensor::new(all.name(), all.dtype(), shape, bytes.into())?);
                parts.map(upload).collect()
            }
        }
    }
}

/// One of attention's two matrices.
#[derive(Clone, Copy)]
pub(crate) struct Projection {
    published_name: &'static str,
    /// The list in which the `moshi` package now saves one for each step.
    list: &'static str,
    /// The outputs for each input.
    factor: usize,
}

impl Projection {
    pub(crate) const QKV: Self = Self { published_name: "in_proj_weight", list: "in_projs", factor: 3 };
    pub(crate) const OUTPUT: Self = Self { published_name: "out_proj.weight", list: "out_projs", factor: 1 };

    pub(crate) fn load(self, attention: &Loader, step: usize, width: usize) -> Result<Matrix> {
        let listed = format!("{}.{step}.weight", self.list);
        let name = if attention.shape(&listed).is_some() { &listed } else { self.published_name };
        attention.matrix(name, [self.factor * width, width])
    }
}
