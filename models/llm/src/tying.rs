//! Whether the head is the embedding. As in transformers, the stored tensors overrule a config that ties them.

use ggml_rs::{Checkpoint, HostTensor, Result};

use crate::config::{Config, Depth};
use crate::decoder::{EMBEDDING, HEAD};

/// Unties a stored head that differs from the embedding, and lets one that is stored alone serve as both.
pub(crate) fn resolve(checkpoint: &Checkpoint, config: &mut Config, depth: Depth) -> Result<()> {
    let [embedding_name, head_name] = [EMBEDDING, HEAD].map(|[name, _]| format!("{name}.weight"));
    let Some(head) = checkpoint.tensor(&head_name).filter(|_| config.tied && !checkpoint.is_gguf()) else {
        return Ok(());
    };
    match checkpoint.tensor(&embedding_name) {
        None => config.stores_head_alone = true,
        Some(_) if depth == Depth::Headers => {}
        Some(embedding) => {
            let shape = [config.vocab, config.width];
            let fits = embedding.shape == shape && head.shape == shape;
            config.tied = fits && same_values(&checkpoint.read(&embedding_name)?, &checkpoint.read(&head_name)?)?;
        }
    }
    Ok(())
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
