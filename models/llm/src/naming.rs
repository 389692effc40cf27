//! Where safetensors keep the text model, and whether its head is its embedding.

use ggml_rs::{Checkpoint, HostTensor, Result};

use crate::config::{Depth, Settings};

/// The start of the names of the model's tensors, and the name of its head: alone, and beside a vision tower.
const LAYOUTS: [[&str; 2]; 3] =
    [["model.", "lm_head"], ["model.language_model.", "lm_head"], ["language_model.model.", "language_model.lm_head"]];

#[derive(Clone, Debug)]
pub(crate) struct Naming {
    pub prefix: &'static str,
    pub embedding: String,
    pub head: String,
}

impl Naming {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Self {
        let found =
            LAYOUTS.into_iter().find(|[prefix, _]| checkpoint.tensor(&format!("{prefix}norm.weight")).is_some());
        let [prefix, head] = found.unwrap_or(LAYOUTS[0]);
        Self { prefix, embedding: format!("{prefix}embed_tokens.weight"), head: format!("{head}.weight") }
    }

    /// Whether the tensor belongs to a vision or audio tower.
    pub(crate) fn is_of_a_tower(&self, name: &str) -> bool {
        self.prefix != LAYOUTS[0][0] && !name.starts_with(self.prefix) && name != self.head
    }

    /// As in transformers, the stored tensors overrule a config that ties the head: one that differs from the
    /// embedding is untied, and one that is stored alone serves as both.
    pub(crate) fn resolve_tying(
        &mut self,
        checkpoint: &Checkpoint,
        settings: &mut Settings,
        depth: Depth,
    ) -> Result<()> {
        let Some(head) = checkpoint.tensor(&self.head).filter(|_| settings.tied && !checkpoint.is_gguf()) else {
            return Ok(());
        };
        match checkpoint.tensor(&self.embedding) {
            None => self.embedding = self.head.clone(),
            Some(_) if depth == Depth::Headers => {}
            Some(embedding) => {
                let fits = embedding.shape.len() == 2 && head.shape == embedding.shape;
                settings.tied = fits && same_values(&checkpoint.read(&self.embedding)?, &checkpoint.read(&self.head)?)?;
            }
        }
        Ok(())
    }
}

/// Compares matrices of one shape. Widening a row at a time keeps peak memory at the two stored tensors.
fn same_values(first: &HostTensor, second: &HostTensor) -> Result<bool> {
    if first.dtype() == second.dtype() && first.bytes() == second.bytes() {
        return Ok(true);
    }
    let (rows, width) = (first.shape()[0], first.shape()[1]);
    let row = |tensor: &HostTensor, index: usize| {
        let size = tensor.bytes().len() / rows;
        let bytes = tensor.bytes()[index * size..][..size].to_vec();
        HostTensor::new(tensor.name(), tensor.dtype(), [width], bytes)?.to_f32()
    };
    for index in 0..rows {
        if row(first, index)? != row(second, index)? {
            return Ok(false);
        }
    }
    Ok(true)
}
