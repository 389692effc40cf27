//! Reads the weights in an ONNX file, and enough of its nodes to tell what each weight is for. No graph is run.

#![forbid(unsafe_code)]

mod wire;

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use ggml_rs::{DType, HostTensor};

use wire::{Field, Parsed, Reader, Span, push_bounded};

// Kokoro has 326 MB and 554 tensors, and Piper's voices have up to 7,000 nodes.
const MAX_BYTES: u64 = 512 << 20;
const MAX_TENSORS: usize = 16_384;
const MAX_NODES: usize = 131_072;
const MAX_AXES: usize = 8;

/// Whether a file that starts with these bytes looks like an ONNX model. Sixteen bytes are enough.
pub fn is_onnx(start_of_file: &[u8]) -> bool {
    // ONNX has no magic number. A model starts with its format's version, then another of its fields.
    // A safetensors file starts with its header's length, which can look the same.
    matches!(start_of_file, [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
        && start_of_file.get(4..9) != Some(b"\0\0\0\0{")
}

/// `path` if it is an ONNX file, or the `.onnx` files in it if it is a folder.
pub fn models_at(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        let mut start = [0; 16];
        let is_model = File::open(path).and_then(|mut file| file.read(&mut start)).is_ok() && is_onnx(&start);
        return Vec::from_iter(is_model.then(|| path.to_owned()));
    }
    let is_model = |name: &str| name.ends_with(".onnx") && !name.starts_with('.');
    let files = path.read_dir().into_iter().flatten().flatten();
    files.filter(|file| is_model(&file.file_name().to_string_lossy())).map(|file| file.path()).collect()
}

/// An ordinary file that starts as ONNX does, and its length.
fn open_file(path: &Path) -> Result<(File, u64)> {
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
#[non_exhaustive]
pub struct Spacing {
    /// Steps of input for each step of output, or the reverse if the convolution is transposed.
    pub stride: usize,
    /// Steps between neighbouring taps.
    pub dilation: usize,
    /// Steps before and after.
    pub padding: (usize, usize),
}

impl Spacing {
    /// For a convolution that is described elsewhere.
    pub fn new(stride: usize, dilation: usize, padding: (usize, usize)) -> Self {
        Self { stride, dilation, padding }
    }
}

/// A model's graph, without the values of its weights.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Graph {
    /// In the order of the file.
    pub nodes: Vec<Node>,
    /// The stored tensors.
    pub initializers: Vec<Initializer>,
}

/// The open file of a [`Graph`].
pub struct Weights {
    path: PathBuf,
    reader: Reader,
}

/// Reads the graph in a file. No weight is read until the whole file has passed the limits.
pub fn open(path: &Path) -> Result<(Graph, Weights)> {
    let (file, length) = open_file(path)?;
    let (mut reader, mut nodes) = (Reader::new(file), Vec::new());
    let add = |reader: &mut Reader, node| push_bounded(&mut nodes, Node::parse(reader, node)?, MAX_NODES, "nodes");
    let initializers = parse_graph(&mut reader, 0..length, add).map_err(|problem| Error::model(path, problem))?;
    Ok((Graph { nodes, initializers }, Weights { path: path.to_owned(), reader }))
}

/// The stored tensors of a file. It passes over the nodes, which take most of [`open`]'s time.
pub fn initializers(path: &Path) -> Result<Vec<Initializer>> {
    let (file, length) = open_file(path)?;
    let tensors = parse_graph(&mut Reader::new(file), 0..length, |_, _| Ok(()));
    tensors.map_err(|problem| Error::model(path, problem))
}

impl Weights {
    /// Reads `tensor` and calls it `name`. `None` if it is empty, or neither F32 nor F16.
    pub fn read(&mut self, tensor: &Initializer, name: &str) -> Result<Option<HostTensor>> {
        let Some(dtype) = tensor.dtype else { return Ok(None) };
        let bytes = self.reader.bytes(tensor.data.clone()).map_err(|problem| Error::model(&self.path, problem))?;
        let tensor = HostTensor::new(name, dtype, &tensor.shape, bytes);
        tensor.map(Some).map_err(|error| Error::model(&self.path, error.to_string()))
    }
}

// The field numbers below are those of onnx.proto.

/// Gives the stored tensors, and leaves each node to `on_node`.
fn parse_graph(
    reader: &mut Reader,
    model: Span,
    mut on_node: impl FnMut(&mut Reader, Span) -> Parsed<()>,
) -> Parsed<Vec<Initializer>> {
    let mut initializers = Vec::new();
    reader.each_field(model, |reader, number, field| match (number, field) {
        (7, Field::Bytes(graph)) => reader.each_field(graph, |reader, number, field| match (number, field) {
            (1, Field::Bytes(node)) => on_node(reader, node),
            (5, Field::Bytes(tensor)) => {
                push_bounded(&mut initializers, Initializer::parse(reader, tensor)?, MAX_TENSORS, "tensors")
            }
            _ => Ok(()),
        }),
        _ => Ok(()),
    })?;
    Ok(initializers)
}

/// One op of a graph.
#[derive(Debug)]
#[non_exhaustive]
pub struct Node {
    /// Its kind, such as `Conv`.
    pub op: String,
    /// PyTorch's exporter writes the path of the module here.
    pub name: String,
    /// The first four at most.
    pub inputs: Vec<String>,
    /// For a convolution over one axis.
    pub spacing: Spacing,
}

impl Node {
    fn parse(reader: &mut Reader, message: Span) -> Parsed<Self> {
        let spacing = Spacing { stride: 1, dilation: 1, padding: (0, 0) };
        let mut node = Self { op: String::new(), name: String::new(), inputs: Vec::new(), spacing };
        reader.each_field(message, |reader, number, field| {
            match (number, field) {
                (1, Field::Bytes(input)) if node.inputs.len() < 4 => node.inputs.push(reader.name(input)?),
                (3, Field::Bytes(name)) => node.name = reader.name(name)?,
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

/// A stored tensor, which [`Weights::read`] reads.
#[derive(Debug, Default)]
pub struct Initializer {
    /// What nodes call it.
    pub name: String,
    /// As the file states it, unchecked.
    pub shape: Vec<usize>,
    /// `None` for a type that no weight has.
    dtype: Option<DType>,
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
}
