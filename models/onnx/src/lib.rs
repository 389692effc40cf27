//! The weights in Piper's ONNX export, under the names that they have in PyTorch. The graph itself is not run.

mod wire;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;

use ggml_common::{Error, Result};
use ggml_rs::{DType, HostTensor};

use wire::{Field, Parsed, Reader, Span, push_bounded};

// The largest published voices have 114 MB, about 500 tensors and 7,000 nodes.
const MAX_BYTES: u64 = 512 << 20;
const MAX_TENSORS: usize = 16_384;
const MAX_NODES: usize = 131_072;
const MAX_AXES: usize = 8;

/// The name given to the phoneme table, which the export calls `sid`.
pub(crate) const EMBEDDING: &str = "enc_p.emb.weight";
/// The name given to the negated log scale of the duration predictor's affine flow, which the export leaves unnamed.
const NEGATED_LOGS: &str = "dp.flows.0.negated_logs";

/// Whether a file that starts with these bytes looks like an ONNX model. Sixteen bytes are enough.
pub fn is_onnx(start_of_file: &[u8]) -> bool {
    // ONNX has no magic number. A model starts with its format's version, then another of its fields.
    matches!(start_of_file, [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}

/// An ordinary file that starts as ONNX does, and its length.
fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = fs::metadata(path).map_err(Error::io(path))?;
    let length = metadata.len();
    if !metadata.is_file() {
        return Err(Error::model(path, "this is not a file"));
    }
    if length > MAX_BYTES {
        return Err(Error::model(path, format!("{length} bytes is too large: the limit is {MAX_BYTES}")));
    }
    let (mut file, mut start) = (File::open(path).map_err(Error::io(path))?, Vec::new());
    file.by_ref().take(16).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(Error::io(path))?;
    if is_onnx(&start) { Ok((file, length)) } else { Err(Error::model(path, "this is not an ONNX model")) }
}

/// What a convolution's weight does not say about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spacing {
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) padding: (usize, usize),
}

/// By the name of the weight.
pub(crate) type Spacings = BTreeMap<String, Spacing>;

pub(crate) struct Export {
    pub(crate) tensors: Vec<HostTensor>,
    pub(crate) spacings: Spacings,
}

impl Export {
    /// No weight is read until the whole file has passed the limits.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let (file, length) = open(path)?;
        let mut reader = Reader::new(file);
        let export = Graph::parse(&mut reader, 0..length).and_then(|graph| Self::from_graph(graph, &mut reader));
        export.map_err(|problem| Error::model(path, problem))
    }

    /// Tensors that the exporter renamed are recognised by how they are used, as node names differ between versions.
    fn from_graph(Graph { nodes, initializers }: Graph, reader: &mut Reader) -> Parsed<Self> {
        let stored: BTreeMap<_, _> = initializers.iter().map(|tensor| (&tensor.name, tensor)).collect();
        let (mut renamed, mut spacings) = (BTreeMap::new(), Spacings::new());
        for node in &nodes {
            match (node.op.as_str(), &node.inputs[..]) {
                ("Gather", [table, ids]) if ids == "input" => _ = renamed.insert(table, EMBEDDING.to_owned()),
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
            tensor.dtype.map(|dtype| tensor.to_host(name, dtype, reader))
        });
        Ok(Self { tensors: tensors.collect::<Parsed<_>>()?, spacings })
    }
}

// The field numbers below are those of onnx.proto.

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    initializers: Vec<Initializer>,
}

impl Graph {
    fn parse(reader: &mut Reader, model: Span) -> Parsed<Self> {
        let Self { mut nodes, mut initializers } = Self::default();
        reader.each_field(model, |reader, number, field| match (number, field) {
            (7, Field::Bytes(graph)) => reader.each_field(graph, |reader, number, field| match (number, field) {
                (1, Field::Bytes(node)) => push_bounded(&mut nodes, Node::parse(reader, node)?, MAX_NODES, "nodes"),
                (5, Field::Bytes(tensor)) => {
                    push_bounded(&mut initializers, Initializer::parse(reader, tensor)?, MAX_TENSORS, "tensors")
                }
                _ => Ok(()),
            }),
            _ => Ok(()),
        })?;
        Ok(Self { nodes, initializers })
    }
}

struct Node {
    op: String,
    /// The first three at most.
    inputs: Vec<String>,
    spacing: Spacing,
}

impl Node {
    fn parse(reader: &mut Reader, message: Span) -> Parsed<Self> {
        let spacing = Spacing { stride: 1, dilation: 1, padding: (0, 0) };
        let mut node = Self { op: String::new(), inputs: Vec::new(), spacing };
        reader.each_field(message, |reader, number, field| {
            match (number, field) {
                (1, Field::Bytes(input)) if node.inputs.len() < 3 => node.inputs.push(reader.name(input)?),
                (4, Field::Bytes(op)) => node.op = reader.name(op)?,
                (5, Field::Bytes(attribute)) => node.read_attribute(reader, attribute)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(node)
    }

    fn read_attribute(&mut self, reader: &mut Reader, message: Span) -> Parsed<()> {
        let (mut name, mut values) = (String::new(), Vec::new());
        reader.each_field(message, |reader, number, field| {
            match (number, field) {
                (1, Field::Bytes(text)) => name = reader.name(text)?,
                (8, field) => reader.append(field, &mut values, 2 * MAX_AXES)?,
                _ => {}
            }
            Ok(())
        })?;
        match (name.as_str(), &values[..]) {
            ("strides", &[stride]) => self.spacing.stride = stride,
            ("dilations", &[dilation]) => self.spacing.dilation = dilation,
            ("pads", &[before, after]) => self.spacing.padding = (before, after),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
struct Initializer {
    name: String,
    /// `None` for a type that no weight has.
    dtype: Option<DType>,
    shape: Vec<usize>,
    data: Span,
}

impl Initializer {
    fn parse(reader: &mut Reader, message: Span) -> Parsed<Self> {
        let mut tensor = Self::default();
        reader.each_field(message, |reader, number, field| {
            match (number, field) {
                (1, field) => reader.append(field, &mut tensor.shape, MAX_AXES)?,
                (2, Field::Number(1)) => tensor.dtype = Some(DType::F32),
                (2, Field::Number(10)) => tensor.dtype = Some(DType::F16),
                (2, Field::Number(_)) => tensor.dtype = None,
                // Packed `float_data` has the layout of `raw_data`.
                (4 | 9, Field::Bytes(data)) => tensor.data = data,
                (8, Field::Bytes(name)) => tensor.name = reader.name(name)?,
                (14, Field::Number(1)) => return Err("weights in separate files are not supported".into()),
                _ => {}
            }
            Ok(())
        })?;
        if tensor.shape.contains(&0) {
            tensor.dtype = None;
        }
        Ok(tensor)
    }

    fn to_host(&self, name: &str, dtype: DType, reader: &mut Reader) -> Parsed<HostTensor> {
        HostTensor::new(name, dtype, &self.shape, reader.bytes(self.data.clone())?).map_err(|error| error.to_string())
    }
}
