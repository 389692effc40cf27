//! A tiny Kokoro with weights made from a seed, and three voices. It reads any English text, as noise.
//!
//! The ONNX file has the weights and the nodes that tell what they are, as in the published export. It is not a graph
//! that could be run. `tests/oracles/make_kokoro_fixture.py` makes the recipe.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggml_rs::{HostTensor, TensorInfo, Value, write_gguf};

use crate::piper::{field, number};
use crate::{fixture, read_json, seeded};

/// The names of the voices.
pub const VOICES: [&str; 3] = ["af_heart", "am_adam", "bf_emma"];

/// An initializer's name and shape, whether it is transposed, the GGUF's tensors that it joins, and the op, name and
/// stored inputs of its node.
type Stored = (String, Vec<usize>, bool, Vec<String>, Option<(String, String, Vec<String>)>);

/// A model that a test may change before it is written.
pub struct Tiny {
    /// By their names in TTS.cpp's GGUF.
    pub tensors: BTreeMap<String, HostTensor>,
    /// The GGUF's.
    pub metadata: BTreeMap<String, Value>,
}

impl Default for Tiny {
    fn default() -> Self {
        let metadata = [
            ("general.architecture", Value::String("kokoro".into())),
            ("kokoro.voices", Value::Array(VOICES.map(|name| Value::String(name.into())).into())),
            ("kokoro.duration_predictor.albert.attn_heads", Value::U32(12)),
        ];
        let metadata = metadata.map(|(key, value)| (key.to_owned(), value)).into();
        Self { tensors: seeded::weights(&fixture("kokoro/recipe.json")), metadata }
    }
}

impl Tiny {
    /// A voice's table.
    pub fn voice(&self, name: &str) -> &HostTensor {
        &self.tensors[&format!("kokoro.voice_tensors.{name}")]
    }

    /// Replaces each value of a tensor, given its index. `name` lacks `kokoro.`.
    pub fn change(&mut self, name: &str, value: impl Fn(usize, f32) -> f32) {
        let tensor = self.tensors.get_mut(&format!("kokoro.{name}")).unwrap();
        let values: Vec<_> = tensor.to_f32().unwrap().into_iter().enumerate().map(|(at, old)| value(at, old)).collect();
        *tensor = HostTensor::from_f32(tensor.name(), tensor.shape(), &values).unwrap();
    }

    /// Writes `tiny.gguf` into `dir`, and gives its path.
    pub fn write_gguf(&self, dir: &Path) -> PathBuf {
        let infos = self.tensors.iter().map(|(name, tensor)| TensorInfo::new(name, tensor.dtype(), tensor.shape()));
        let (path, infos) = (dir.join("tiny.gguf"), infos.collect::<Vec<_>>());
        write_gguf(&path, &self.metadata, &infos, |info| Ok(self.tensors[&info.name].clone())).unwrap();
        path
    }

    /// Writes `onnx/model.onnx` and `voices/*.bin` into `dir`, as the Hub has them, and gives the path of the first.
    pub fn write_export(&self, dir: &Path) -> PathBuf {
        for folder in ["onnx", "voices"] {
            fs::create_dir_all(dir.join(folder)).unwrap();
        }
        for name in VOICES {
            fs::write(dir.join(format!("voices/{name}.bin")), self.voice(name).bytes()).unwrap();
        }
        fs::write(dir.join("onnx/model.onnx"), self.onnx()).unwrap();
        dir.join("onnx/model.onnx")
    }

    // The field numbers are those of onnx.proto.
    fn onnx(&self) -> Vec<u8> {
        let mut graph = Vec::new();
        for (name, shape, transposed, parts, user) in read_json::<Vec<Stored>>(&fixture("kokoro/export.json")) {
            if let Some((op, node, stored)) = user {
                let inputs = stored.iter().flat_map(|input| field(1, input)).collect();
                graph.extend(field(1, [field(1, "x"), inputs, field(3, node), field(4, op)].concat()));
            }
            let whole =
                HostTensor::concat(parts.iter().map(|part| self.tensors[&format!("kokoro.{part}")].clone())).unwrap();
            let whole = if transposed { whole.permute([1, 0]).unwrap() } else { whole };
            let shape = shape.iter().flat_map(|&size| number(1, size)).collect();
            graph.extend(field(5, [shape, number(2, 1), field(8, name), field(9, whole.bytes())].concat()));
        }
        [number(1, 9), field(2, "pytorch"), field(7, graph)].concat()
    }
}
