//! onnx-community's export. It leaves most weights unnamed, so each is named after the node that uses it.

use std::collections::BTreeMap;
use std::path::Path;

use ggml_common::{Error, Result};
use ggml_onnx::{Initializer, Node};
use ggml_rs::HostTensor;

const QUANTIZED_OPS: [&str; 4] = ["ConvInteger", "DequantizeLinear", "MatMulInteger", "MatMulNBits"];

/// How a stored tensor differs from PyTorch's.
enum Form {
    Same,
    Transposed,
    /// `[directions, 4 * hidden, inputs]`.
    LstmWeight(&'static str),
    /// `[directions, 8 * hidden]`: those of the input, then those of the state.
    LstmBiases,
}

pub(super) fn recognizes(tensors: &[Initializer]) -> bool {
    tensors.iter().any(|tensor| tensor.name.starts_with("decoder.decoder.generator."))
}

pub(super) fn read(path: &Path) -> Result<Vec<HostTensor>> {
    let (graph, mut weights) = ggml_onnx::open(path)?;
    if !recognizes(&graph.initializers) {
        return Err(Error::model(path, "this ONNX model is not Kokoro: it lacks the generator's weights"));
    }
    if graph.nodes.iter().any(|node| QUANTIZED_OPS.contains(&node.op.as_str())) {
        return Err(Error::model(path, "quantised ONNX exports are not supported: use onnx/model.onnx"));
    }
    let mut uses = BTreeMap::new();
    for (stored, name, form) in graph.nodes.iter().flat_map(weights_of) {
        // ALBERT repeats its layer, and only the first pass has the module's own name.
        uses.entry(stored).or_insert((name, form));
    }
    let mut tensors = Vec::new();
    for stored in &graph.initializers {
        let own_name = || stored.name.strip_prefix("encoder.").or(stored.name.strip_prefix("decoder."));
        let Some((name, form)) = uses.remove(&stored.name).or_else(|| Some((own_name()?.to_owned(), Form::Same)))
        else {
            continue;
        };
        let Some(tensor) = weights.read(stored, &name)? else { continue };
        match (form, tensor.shape()) {
            (Form::Same, _) => tensors.push(tensor),
            (Form::Transposed, [_, _]) => tensors.push(tensor.permute([1, 0])?),
            (Form::LstmWeight(kind), &[2, rows, inputs]) if rows.is_multiple_of(4) => {
                tensors.extend(split_lstm(&tensor, &[kind], &[rows, inputs])?);
            }
            (Form::LstmBiases, &[2, rows]) if rows.is_multiple_of(8) => {
                tensors.extend(split_lstm(&tensor, &["bias_ih", "bias_hh"], &[rows / 2])?);
            }
            (_, shape) => {
                return Err(Error::model(path, format!("the weight of `{name}` cannot have shape {shape:?}")));
            }
        }
    }
    Ok(tensors)
}

/// The inputs of `node` that may be weights, each with its name in PyTorch.
fn weights_of(node: &Node) -> Vec<(&String, String, Form)> {
    match (node.op.as_str(), &node.inputs[..]) {
        ("Conv" | "ConvTranspose", [_, weight, bias @ ..]) => {
            let layer = bias.first().and_then(|bias| Some(bias.strip_suffix(".bias")?.split_once('.')?.1));
            vec![(weight, format!("{}.weight", layer.map_or_else(|| module(node), String::from)), Form::Same)]
        }
        ("MatMul", [_, weight]) => vec![(weight, format!("{}.weight", module(node)), Form::Transposed)],
        ("LSTM", [_, input, state, biases]) => vec![
            (input, module(node), Form::LstmWeight("weight_ih")),
            (state, module(node), Form::LstmWeight("weight_hh")),
            (biases, module(node), Form::LstmBiases),
        ],
        _ => Vec::new(),
    }
}

/// `/encoder/bert_encoder/MatMul` is in `bert_encoder`. The paths of some of the predictor's modules leave it out.
fn module(node: &Node) -> String {
    let parts: Vec<_> = node.name.split('/').collect();
    let path = parts.get(2..parts.len() - 1).unwrap_or_default().join(".");
    if ["F0.", "N.", "shared"].iter().any(|start| path.starts_with(start)) { format!("predictor.{path}") } else { path }
}

/// One tensor of `shape` for each direction and each of `kinds`. ONNX orders the gates i, o, f, g, and PyTorch i, f, g, o.
fn split_lstm(stored: &HostTensor, kinds: &[&str], shape: &[usize]) -> Result<Vec<HostTensor>> {
    let names = ["", "_reverse"].into_iter().flat_map(|way| kinds.iter().map(move |kind| format!("{kind}_l0{way}")));
    let parts = stored.bytes().chunks(stored.bytes().len() / (2 * kinds.len()));
    let reorder = |(name, part): (String, &[u8])| {
        let gates: Vec<_> = part.chunks(part.len() / 4).collect();
        let bytes = [0, 2, 3, 1].map(|gate| gates[gate]).concat();
        Ok(HostTensor::new(format!("{}.{name}", stored.name()), stored.dtype(), shape, bytes)?)
    };
    names.zip(parts).map(reorder).collect()
}
