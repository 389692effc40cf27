//! A tiny Piper voice with weights made from a seed. It reads any English text, as noise at eight samples a frame.
//!
//! The ONNX file has the weights and the nodes that use them, named as Piper's export names them. It is not a graph
//! that could be run. `tests/oracles/make_piper_fixture.py` makes the recipe.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{fixture, seeded};

/// The voice's symbols, in the order of their ids.
pub const SYMBOLS: &str = "_^$ !\"'(),-.:;?abcdefghijklmnopqrstuvwxyzæçðŋɐɑɒɔəɚɛɜɡɪɫɬɹɾʃʊʌʒʔʲˈˌː\u{303}\u{329}θᵻ";

/// Writes the voice into `dir`, and gives the path of its `.onnx`.
pub fn write_voice(dir: &Path) -> PathBuf {
    Voice::medium().write(dir)
}

/// A voice that a test may change before it is written.
pub struct Voice {
    /// Each tensor's stated shape and its F32 bytes, by its name in PyTorch.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<u8>)>,
    /// Each vocoder convolution's stride, dilation and padding, by the name of its weight.
    pub spacings: BTreeMap<String, [usize; 3]>,
    /// The `.onnx.json`.
    pub config: Value,
}

impl Voice {
    /// With one convolution in each residual step, like Piper's medium voices.
    pub fn medium() -> Self {
        Self::with_blocks(&["convs"], false)
    }

    /// With two, like its high-quality voices.
    pub fn high() -> Self {
        Self::with_blocks(&["convs1", "convs2"], false)
    }

    /// Like a medium voice, with the speakers `zoe`, `bob` and `amy`.
    pub fn with_speakers() -> Self {
        let mut voice = Self::with_blocks(&["convs"], true);
        voice.config["num_speakers"] = json!(3);
        voice.config["speaker_id_map"] = json!({ "zoe": 0, "bob": 1, "amy": 2 });
        voice
    }

    fn with_blocks(lists: &[&str], has_speakers: bool) -> Self {
        let (mut tensors, mut spacings) = (BTreeMap::new(), BTreeMap::new());
        for (name, tensor) in seeded::weights(&fixture("piper/recipe.json")) {
            let taps = tensor.shape()[tensor.shape().len() - 1];
            let dilated = |dilation| [1, dilation, taps / 2 * dilation];
            let spacing = match name.split('.').collect::<Vec<_>>()[..] {
                ["emb_g", _] | [.., "cond" | "cond_layer", _] if !has_speakers => continue,
                ["dec", "resblocks", _, list, ..] if !lists.contains(&list) => continue,
                ["dec", "resblocks", block, "convs" | "convs1", step, "weight"] => {
                    let [block, step] = [block, step].map(|index| index.parse::<usize>().unwrap());
                    Some(dilated([[1, 2], [2, 6]][block % 2][step]))
                }
                ["dec", "ups", _, "weight"] => Some([taps / 2, 1, taps / 4]),
                ["dec", .., "weight"] => Some(dilated(1)),
                _ => None,
            };
            spacings.extend(spacing.map(|spacing| (name.clone(), spacing)));
            tensors.insert(name, (tensor.shape().to_vec(), tensor.bytes().to_vec()));
        }
        let ids: BTreeMap<_, _> = SYMBOLS.chars().zip(0..).map(|(symbol, id)| (symbol, [id])).collect();
        let config = json!({
            "audio": { "sample_rate": 22050 },
            "espeak": { "voice": "en" },
            "inference": { "noise_scale": 0.667, "length_scale": 1, "noise_w": 0.8 },
            "phoneme_type": "espeak",
            "phoneme_id_map": ids,
            "num_speakers": 1,
        });
        Self { tensors, spacings, config }
    }

    /// Writes `tiny.onnx` and `tiny.onnx.json` into `dir`, and gives the path of the first.
    pub fn write(&self, dir: &Path) -> PathBuf {
        fs::write(dir.join("tiny.onnx.json"), self.config.to_string()).unwrap();
        fs::write(dir.join("tiny.onnx"), self.onnx()).unwrap();
        dir.join("tiny.onnx")
    }

    // The field numbers are those of onnx.proto.
    fn onnx(&self) -> Vec<u8> {
        let mut graph = Vec::new();
        for (index, (name, (shape, data))) in self.tensors.iter().enumerate() {
            let mut stored = name.clone();
            if name == "enc_p.emb.weight" {
                if !self.tensors.contains_key("emb_g.weight") {
                    stored = "sid".into();
                }
                graph.extend(node("Gather", &[&stored, "input"], None));
            } else if name == "emb_g.weight" {
                graph.extend(node("Gather", &[&stored, "sid"], None));
            } else if name.ends_with("negated_logs") {
                stored = format!("onnx::Exp_{index}");
                graph.extend(node("Exp", &[&stored], None));
            } else if let Some(layer) = name.strip_suffix(".weight") {
                if layer.contains(".enc.") {
                    stored = format!("onnx::Conv_{index}");
                }
                let bias = format!("{layer}.bias");
                let inputs = &["x", &stored, &bias][..if self.tensors.contains_key(&bias) { 3 } else { 2 }];
                let op = if layer.starts_with("dec.ups") { "ConvTranspose" } else { "Conv" };
                graph.extend(node(op, inputs, self.spacings.get(name)));
            }
            let shape = shape.iter().flat_map(|&size| number(1, size)).collect();
            graph.extend(field(5, [shape, number(2, 1), field(8, stored), field(9, data)].concat()));
        }
        [number(1, 8), field(2, "pytorch"), field(7, graph)].concat()
    }
}

fn node(op: &str, inputs: &[&str], spacing: Option<&[usize; 3]>) -> Vec<u8> {
    let mut node: Vec<u8> = inputs.iter().flat_map(|input| field(1, input)).chain(field(4, op)).collect();
    if let Some(&[stride, dilation, padding]) = spacing {
        for (name, values) in [("strides", &[stride][..]), ("dilations", &[dilation]), ("pads", &[padding; 2])] {
            let values = values.iter().flat_map(|&value| number(8, value)).collect();
            node.extend(field(5, [field(1, name), values].concat()));
        }
    }
    field(1, node)
}

/// A protobuf field that holds a string or a message.
pub fn field(id: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(id << 3 | 2), &varint(bytes.as_ref().len()), bytes.as_ref()].concat()
}

pub(crate) fn number(id: usize, value: usize) -> Vec<u8> {
    [varint(id << 3), varint(value)].concat()
}

fn varint(value: usize) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}
