//! llama.cpp's Q4_K_M and Q5_K_M. The rules go by GGUF's names, so a new family needs none of its own.

use std::collections::BTreeMap;

use ggml_common::{Quantization, Result};
use ggml_rs::{Checkpoint, DType};

use crate::config::Config;
use crate::decoder::{EMBEDDING, HEAD};
use crate::layout;

/// The types, by their names in the checkpoint, of the tensors that a mixture treats specially. It is for
/// [`Loader::mix`](ggml_rs::Loader::mix), and empty unless `asked` is a mixture.
pub(crate) fn types(
    checkpoint: &Checkpoint,
    config: &Config,
    asked: Option<Quantization>,
) -> Result<BTreeMap<String, DType>> {
    let Some(mixture @ (Quantization::Q4_K_M | Quantization::Q5_K_M)) = asked else { return Ok(BTreeMap::new()) };
    let (tensors, main) = (layout::tensors(checkpoint, config)?, mixture.dtype());
    // The 70B models share each value head among eight queries, so more bits there cost little.
    let is_70b = config.layers == 80 && config.heads.kv < config.heads.query;
    // GGUF's names, and their types in the layers that get more bits and in the others.
    let rules: [(&[&str], [DType; 2]); 4] = [
        (&[EMBEDDING[1]], [if config.tied { DType::Q6_K } else { main }; 2]),
        (&[HEAD[1]], [DType::Q6_K; 2]),
        (&["attn_v", "attn_qkv"], [DType::Q6_K, if is_70b { DType::Q5_K } else { main }]),
        (&["ffn_down"], [DType::Q6_K, main]),
    ];
    let mut types = BTreeMap::new();
    for (kinds, [more, fewer]) in rules {
        let is_of_kind = |name: &str| {
            name.strip_suffix(".weight")
                .and_then(|layer| layer.rsplit('.').next())
                .is_some_and(|kind| kinds.contains(&kind))
        };
        let matching: Vec<_> = tensors.iter().filter(|tensor| is_of_kind(&tensor.gguf_name)).collect();
        for (index, tensor) in matching.iter().enumerate() {
            types.insert(tensor.name.clone(), if gets_more_bits(index, matching.len()) { more } else { fewer });
        }
    }
    Ok(types)
}

/// The first and the last eighth of the layers, and every third between them.
fn gets_more_bits(layer: usize, layers: usize) -> bool {
    let middle = layers / 8..7 * layers / 8;
    !middle.contains(&layer) || (layer - middle.start) % 3 == 2
}
