//! The weights in Piper's ONNX export, under the names that they have in PyTorch.

use std::collections::BTreeMap;
use std::path::Path;

use ggml_common::Result;
use ggml_onnx::{Graph, Spacing};
use ggml_rs::HostTensor;

/// The name given to the phoneme table, which a single speaker's export calls `sid`.
pub(crate) const EMBEDDING: &str = "enc_p.emb.weight";
/// The name given to the table of speakers, in a voice that has several.
pub(crate) const SPEAKERS: &str = "emb_g.weight";
/// The name given to the negated log scale of the duration predictor's affine flow, which the export leaves unnamed.
const NEGATED_LOGS: &str = "dp.flows.0.negated_logs";

/// By the name of the weight.
pub(crate) type Spacings = BTreeMap<String, Spacing>;

pub(crate) struct Export {
    pub(crate) tensors: Vec<HostTensor>,
    pub(crate) spacings: Spacings,
}

impl Export {
    /// Tensors that the exporter renamed are recognised by how they are used, as node names differ between versions.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let (Graph { nodes, initializers, .. }, mut weights) = ggml_onnx::open(path)?;
        let stored: BTreeMap<_, _> = initializers.iter().map(|tensor| (&tensor.name, tensor)).collect();
        let (mut renamed, mut spacings) = (BTreeMap::new(), Spacings::new());
        for node in &nodes {
            match (node.op.as_str(), &node.inputs[..]) {
                ("Gather", [table, ids]) if ids == "input" => _ = renamed.insert(table, EMBEDDING.to_owned()),
                ("Gather", [table, speaker]) if speaker == "sid" => _ = renamed.insert(table, SPEAKERS.to_owned()),
                ("Exp", [logs]) if stored.get(logs).is_some_and(|tensor| tensor.shape == [2, 1]) => {
                    renamed.insert(logs, NEGATED_LOGS.to_owned());
                }
                ("Conv" | "ConvTranspose", [_, weight, bias @ ..]) if stored.contains_key(weight) => {
                    // Folding weight norm loses the weight's name, but not the bias's.
                    let layer = bias.first().and_then(|bias| bias.strip_suffix(".bias"));
                    let name = layer.map_or(weight.clone(), |layer| format!("{layer}.weight"));
                    spacings.insert(name.clone(), node.spacing);
                    renamed.insert(weight, name);
                }
                _ => {}
            }
        }
        let tensors = initializers.iter().filter_map(|tensor| {
            let name = renamed.get(&tensor.name).unwrap_or(&tensor.name);
            weights.read(tensor, name).transpose()
        });
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, spacings })
    }
}
