//! The three ways that Dia's tensors are named and shaped.

use ggml_common::Error;
use ggml_rs::{Checkpoint, Role};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    Transformers,
    /// Inputs come first, and heads have an axis of their own.
    Nari,
    /// Transformers' matrices, split up, under shorter names.
    TtsCpp,
}

impl Layout {
    pub(crate) fn of(checkpoint: &Checkpoint) -> ggml_common::Result<Self> {
        let marks = [
            (Self::Transformers, "model.decoder.embeddings.embed.weight"),
            (Self::Nari, "decoder.embeddings.0.weight"),
            (Self::TtsCpp, "dia.decoder.embeddings.0"),
        ];
        let found = marks.into_iter().find(|(_, name)| checkpoint.tensor(name).is_some());
        found.map(|(layout, _)| layout).ok_or_else(|| Error::model(checkpoint.path(), "these are not Dia's weights"))
    }

    /// In any layout. The codec in a GGUF loads by itself.
    pub(crate) fn role(name: &str) -> Role {
        match name {
            _ if name.starts_with("audio_encoder.") => Role::Unused,
            _ if ["embedding", "logits_dense", ".heads."].iter().any(|part| name.contains(part)) => Role::Table,
            _ => Role::Matrix,
        }
    }
}
