//! The weights in Piper's ONNX export, under the names that they have in PyTorch. The graph itself is not run.

mod wire;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use ggml_common::{Error, Result};
use ggml_rs::{DType, HostTensor};

use wire::{Field, Parsed, each_field, push_bounded};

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

/// Refuses all but an ordinary file of up to `most` bytes.
pub(crate) fn check_size(path: &Path, most: u64) -> Result<()> {
    let metadata = fs::metadata(path).map_err(Error::io(path))?;
    match metadata.len() {
        _ if !metadata.is_file() => Err(Error::model(path, "this is not a file")),
        bytes if bytes > most => Err(Error::model(path, format!("{bytes} bytes is too large: the limit is {most}"))),
        _ => Ok(()),
    }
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
    pub(crate) fn read(path: &Path) -> Result<Self> {
        check_size(path, MAX_BYTES)?;
        let (mut file, mut bytes) = (File::open(path).map_err(Error::io(path))?, Vec::new());
        file.by_ref().take(16).read_to_end(&mut bytes).map_err(Error::io(path))?;
        if !is_onnx(&bytes) {
            return Err(Error::model(path, "this is not an ONNX model"));
        }
        file.read_to_end(&mut bytes).map_err(Error::io(path))?;
        Graph::parse(&bytes).and_then(Self::from_graph).map_err(|problem| Error::model(path, problem))
    }

    /// Tensors that the exporter renamed are recognised by how they are used, as node names differ between versions.
    fn from_graph(Graph { nodes, initializers }: Graph) -> Parsed<Self> {
        let stored: BTreeMap<_, _> = initializers.iter().map(|tensor| (tensor.name, tensor)).collect();
        let (mut renamed, mut spacings) = (BTreeMap::new(), Spacings::new());
        for node in &nodes {
            match (node.op, &node.inputs[..]) {
                ("Gather", &[table, "input"]) => _ = renamed.insert(table, EMBEDDING.to_owned()),
                ("Exp", &[logs]) if stored.get(logs).is_some_and(|tensor| tensor.shape == [2, 1]) => {
                    renamed.insert(logs, NEGATED_LOGS.to_owned());
                }
                ("Conv" | "ConvTranspose", &[_, weight, ref bias @ ..]) => {
                    // Folding weight norm loses the weight's name, but not the bias's.
                    let layer = bias.first().and_then(|bias| bias.strip_suffix(".bias"));
                    let name = layer.map_or(weight.to_owned(), |layer| format!("{layer}.weight"));
                    spacings.insert(name.clone(), node.spacing);
                    renamed.insert(weight, name);
                }
                _ => {}
            }
        }
        let tensors = initializers.iter().filter_map(|tensor| {
            let name = renamed.get(tensor.name).map_or(tensor.name, String::as_str);
            tensor.dtype.map(|dtype| tensor.to_host(name, dtype))
        });
        Ok(Self { tensors: tensors.collect::<Parsed<_>>()?, spacings })
    }
}

// The field numbers below are those of onnx.proto.

#[derive(Default)]
struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    initializers: Vec<Initializer<'a>>,
}

impl<'a> Graph<'a> {
    fn parse(model: &'a [u8]) -> Parsed<Self> {
        let mut graph = Self::default();
        each_field(model, |number, field| match (number, field) {
            (7, Field::Bytes(message)) => each_field(message, |number, field| match (number, field) {
                (1, Field::Bytes(node)) => push_bounded(&mut graph.nodes, Node::parse(node)?, MAX_NODES, "nodes"),
                (5, Field::Bytes(tensor)) => {
                    push_bounded(&mut graph.initializers, Initializer::parse(tensor)?, MAX_TENSORS, "tensors")
                }
                _ => Ok(()),
            }),
            _ => Ok(()),
        })?;
        Ok(graph)
    }
}

struct Node<'a> {
    op: &'a str,
    /// The first three at most.
    inputs: Vec<&'a str>,
    spacing: Spacing,
}

impl<'a> Node<'a> {
    fn parse(message: &'a [u8]) -> Parsed<Self> {
        let mut node = Self { op: "", inputs: vec![], spacing: Spacing { stride: 1, dilation: 1, padding: (0, 0) } };
        each_field(message, |number, field| {
            match (number, field) {
                (1, Field::Bytes(input)) if node.inputs.len() < 3 => node.inputs.push(wire::name(input)?),
                (4, Field::Bytes(op)) => node.op = wire::name(op)?,
                (5, Field::Bytes(attribute)) => node.read_attribute(attribute)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(node)
    }

    fn read_attribute(&mut self, message: &[u8]) -> Parsed<()> {
        let (mut name, mut values) = (&b""[..], Vec::new());
        each_field(message, |number, field| {
            match (number, field) {
                (1, Field::Bytes(bytes)) => name = bytes,
                (8, field) => field.append_to(&mut values, 2 * MAX_AXES)?,
                _ => {}
            }
            Ok(())
        })?;
        match (name, &values[..]) {
            (b"strides", &[stride]) => self.spacing.stride = stride,
            (b"dilations", &[dilation]) => self.spacing.dilation = dilation,
            (b"pads", &[before, after]) => self.spacing.padding = (before, after),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
struct Initializer<'a> {
    name: &'a str,
    /// `None` for a type that no weight has.
    dtype: Option<DType>,
    shape: Vec<usize>,
    data: &'a [u8],
}

impl<'a> Initializer<'a> {
    fn parse(message: &'a [u8]) -> Parsed<Self> {
        let mut tensor = Self::default();
        each_field(message, |number, field| {
            match (number, field) {
                (1, field) => field.append_to(&mut tensor.shape, MAX_AXES)?,
                (2, Field::Number(1)) => tensor.dtype = Some(DType::F32),
                (2, Field::Number(10)) => tensor.dtype = Some(DType::F16),
                // Packed `float_data` has the layout of `raw_data`.
                (4 | 9, Field::Bytes(data)) => tensor.data = data,
                (8, Field::Bytes(name)) => tensor.name = wire::name(name)?,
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

    fn to_host(&self, name: &str, dtype: DType) -> Parsed<HostTensor> {
        HostTensor::new(name, dtype, &self.shape, self.data.to_vec()).map_err(|error| error.to_string())
    }
}
