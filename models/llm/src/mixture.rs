//! llama.cpp's Q4_K_M and Q5_K_M. The rules go by GGUF's names, so a new family needs none of its own.

use std::collections::BTreeMap;

use ggml_common::Quantization;
use ggml_rs::{DType, Role};

use crate::source::Source;

/// The types, by their names in the checkpoint, of the tensors that a mixture treats specially. It is for
/// [`Loader::mix`](ggml_rs::Loader::mix), and empty unless `asked` is a mixture.
pub(crate) fn types(source: &Source, asked: Option<Quantization>) -> BTreeMap<String, DType> {
    let Some(mixture @ (Quantization::Q4_K_M | Quantization::Q5_K_M)) = asked else { return BTreeMap::new() };
    let (config, main) = (&source.config, mixture.dtype());
    // The 70B models share each value head among eight queries, so more bits there cost little.
    let is_70b = config.layers.len() == 80 && config.layers[0].heads.kv < config.layers[0].heads.query;
    // GGUF's names, and their types in the layers that get more bits and in the others.
    let rules: [(&[&str], [DType; 2]); 7] = [
        (&["token_embd", "per_layer_token_embd"], [if config.settings.tied { DType::Q6_K } else { main }; 2]),
        (&["output"], [DType::Q6_K; 2]),
        (&["per_layer_model_proj"], [DType::BF16; 2]),
        (&["attn_v", "attn_qkv"], [DType::Q6_K, if is_70b { DType::Q5_K } else { main }]),
        (&["ffn_down"], [DType::Q6_K, main]),
        (&["ffn_down_exps"], [DType::Q6_K, main]),
        (&["ffn_down_shexp"], [DType::Q6_K, main]),
    ];
    let mut types = BTreeMap::new();
    for (kinds, [more, fewer]) in rules {
        let is_of_kind = |name: &str| {
            name.strip_suffix(".weight")
                .and_then(|layer| layer.rsplit('.').next())
                .is_some_and(|kind| kinds.contains(&kind))
        };
        let matrices = source.recipes.iter().filter(|recipe| recipe.role != Role::Weight);
        let matching: Vec<_> = matrices.filter(|recipe| is_of_kind(&recipe.results[0].0)).collect();
        for (index, recipe) in matching.iter().enumerate() {
            let dtype = if gets_more_bits(index, matching.len()) { more } else { fewer };
            types.extend(recipe.sources.iter().map(|(name, _)| (name.clone(), dtype)));
        }
    }
    types
}

/// The first and the last eighth of the layers, and every third between them.
fn gets_more_bits(layer: usize, layers: usize) -> bool {
    let middle = layers / 8..7 * layers / 8;
    !middle.contains(&layer) || (layer - middle.start) % 3 == 2
}
