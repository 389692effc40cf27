//! Dia and DAC cases from `tests/oracles/make_dia_case.py`, and the same weights in the other layouts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggml_rs::{Checkpoint, DType, HostTensor, TensorInfo, Value};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::{fixture, read_json, read_wav, seeded, write_safetensors};

const CHANNELS: usize = 9;

/// The contents of `expected.json`.
#[derive(Deserialize)]
#[allow(missing_docs, reason = "the script describes them")]
pub struct Expected {
    pub prompt: String,
    pub settings: Settings,
    pub text_ids: Vec<u32>,
    pub codes: Vec<Vec<u32>>,
    pub first_step_channel0_logits: BTreeMap<String, Vec<f32>>,
    pub clip: Option<Clip>,
}

/// An audio prompt, which is the start of another case's waveform.
#[derive(Deserialize)]
#[allow(missing_docs, reason = "the script describes them")]
pub struct Clip {
    pub transcript: String,
    pub samples: usize,
    pub codes: Vec<Vec<u32>>,
}

impl Clip {
    /// At 44.1 kHz.
    pub fn audio(&self) -> Vec<f32> {
        read_wav(&fixture("dia/june-long/expected.wav")).1[..self.samples].to_vec()
    }
}

/// How the case was generated.
#[derive(Deserialize)]
#[allow(missing_docs, reason = "the script describes them")]
pub struct Settings {
    pub max_tokens: usize,
    pub cross_attention_rope: bool,
}

/// A model and codec in transformers' layout, with what transformers makes of them.
pub struct Case {
    /// The model's folder.
    pub dia: PathBuf,
    /// The codec's folder.
    pub dac: PathBuf,
    /// The request, codes and logits.
    pub expected: Expected,
    /// The waveform.
    pub audio: Vec<f32>,
}

impl Case {
    /// A case that the script wrote whole.
    pub fn open(folder: &Path) -> Self {
        Self::with_expected(folder, folder)
    }

    /// Makes the weights of a committed case in `folder`.
    pub fn write(name: &str, folder: &Path) -> Self {
        let expected = fixture("dia").join(name);
        for model in ["dia", "dac"] {
            let mut weights = seeded::weights(&fixture(&format!("dia/{model}.recipe.json")));
            if let Some(head) = weights.get_mut("logits_dense.weight") {
                *head = patched(head, &Checkpoint::open(expected.join("head.safetensors")).unwrap());
            }
            let folder = folder.join(model);
            fs::create_dir_all(&folder).unwrap();
            fs::copy(fixture(&format!("dia/{model}.config.json")), folder.join("config.json")).unwrap();
            write_safetensors(&folder.join("model.safetensors"), weights.values());
        }
        Self::with_expected(folder, &expected)
    }

    fn with_expected(weights: &Path, expected: &Path) -> Self {
        let (dia, dac) = (weights.join("dia"), weights.join("dac"));
        Self {
            dia,
            dac,
            expected: read_json(&expected.join("expected.json")),
            audio: read_wav(&expected.join("expected.wav")).1,
        }
    }

    /// Writes the model as nari-labs published it in April.
    pub fn write_nari(&self, folder: &Path) {
        let (source, config) = (Checkpoint::open(&self.dia).unwrap(), read_json::<Json>(&self.dia.join("config.json")));
        let (encoder, decoder) = (&config["encoder_config"], &config["decoder_config"]);
        let head = decoder["head_dim"].as_u64().unwrap() as usize;
        let mut tensors = Vec::new();
        for TensorInfo { name, shape, .. } in source.tensors() {
            let tensor = source.read(name).unwrap();
            let name = name.strip_prefix("model.").unwrap_or(name);
            let transposed =
                |name: &str, shape: &[usize]| renamed(&tensor.clone().permute([1, 0]).unwrap(), name, shape);
            match (name.rsplit('.').nth(1).unwrap(), &shape[..]) {
                ("embed", _) => {
                    tensors.extend(
                        (0..CHANNELS).map(|c| part(&tensor, &format!("decoder.embeddings.{c}.weight"), c, CHANNELS)),
                    );
                }
                ("logits_dense", &[out, width]) => {
                    tensors.push(transposed("decoder.logits_dense.weight", &[width, CHANNELS, out / CHANNELS]));
                }
                ("q_proj" | "k_proj" | "v_proj", &[out, width]) => {
                    tensors.push(transposed(name, &[width, out / head, head]))
                }
                ("o_proj", &[width, inner]) => tensors.push(transposed(name, &[inner / head, head, width])),
                ("gate_up_proj", &[out, width]) => {
                    tensors.push(transposed(&name.replace("gate_up_proj", "wi_fused"), &[width, 2, out / 2]));
                }
                ("down_proj", &[width, inner]) => {
                    tensors.push(transposed(&name.replace("down_proj", "wo"), &[inner, width]))
                }
                _ => tensors.push(renamed(&tensor, name, shape)),
            }
        }
        let stack = |from: &Json, mut own: Json| {
            for (april, june) in
                [("n_layer", "num_hidden_layers"), ("n_embd", "hidden_size"), ("n_hidden", "intermediate_size")]
            {
                own[april] = from[june].clone();
            }
            own
        };
        let config = json!({
            "model": {
                "encoder": stack(encoder, json!({"n_head": encoder["num_attention_heads"], "head_dim": head})),
                "decoder": stack(decoder, json!({
                    "gqa_query_heads": decoder["num_attention_heads"], "kv_heads": decoder["num_key_value_heads"],
                    "gqa_head_dim": head, "cross_query_heads": decoder["cross_num_attention_heads"], "cross_head_dim": head,
                })),
                "src_vocab_size": 256, "tgt_vocab_size": 1028,
                "normalization_layer_epsilon": 1e-5, "rope_max_timescale": 10000,
            },
            "data": {
                "text_length": 1024, "audio_length": 3072, "channels": CHANNELS, "delay_pattern": config["delay_pattern"],
                "audio_eos_value": 1024, "audio_pad_value": 1025, "audio_bos_value": 1026,
            },
        });
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("config.json"), config.to_string()).unwrap();
        write_safetensors(&folder.join("model.safetensors"), &tensors);
    }

    /// See [`write_gguf`].
    pub fn write_gguf(&self, path: &Path, dtype: DType, codec_dtype: DType) {
        write_gguf(&self.dia, &self.dac, path, dtype, codec_dtype);
    }
}

/// Writes a model and its codec as TTS.cpp converts and quantises them: all but norms and heads in `dtype`.
pub fn write_gguf(dia_folder: &Path, dac_folder: &Path, path: &Path, dtype: DType, codec_dtype: DType) {
    let (dia, dac) = (Checkpoint::open(dia_folder).unwrap(), Checkpoint::open(dac_folder).unwrap());
    let mut sources = BTreeMap::new();
    let mut infos = Vec::new();
    for (checkpoint, info) in dia.tensors().map(|info| (&dia, info)).chain(dac.tensors().map(|info| (&dac, info))) {
        let names = gguf_names(&info.name);
        for (index, name) in names.iter().enumerate() {
            let dtype = match name {
                _ if ["norm", "heads", "alpha"].iter().any(|kept| name.contains(kept)) => DType::F32,
                _ if name.starts_with("dia.") => dtype,
                _ => codec_dtype,
            };
            let mut shape = info.shape.clone();
            shape[0] /= names.len();
            let leading_ones = shape.iter().take_while(|&&size| size == 1).count().min(shape.len() - 1);
            infos.push(TensorInfo::new(name, dtype, &shape[leading_ones..]));
            sources.insert(name.clone(), (checkpoint, &info.name, index, names.len()));
        }
    }
    let produce = |info: &TensorInfo| {
        let (checkpoint, name, index, count) = sources[&info.name];
        part(&checkpoint.read(name)?, &info.name, index, count).reshape(&info.shape)?.convert(info.dtype.unwrap(), 2)
    };
    ggml_rs::write_gguf(path, &gguf_metadata(dia_folder), &infos, produce).unwrap();
}

fn gguf_metadata(dia_folder: &Path) -> BTreeMap<String, Value> {
    let config: Json = read_json(&dia_folder.join("config.json"));
    let size = |stack: &str, key: &str| config[format!("{stack}_config")][key].as_u64().unwrap() as u32;
    let numbers = [
        ("attn_head_size", size("decoder", "head_dim")),
        ("eos_token_id", 1024),
        ("pad_token_id", 1025),
        ("bos_token_id", 1026),
        ("encoder.max_context_length", 1024),
        ("encoder.layers", size("encoder", "num_hidden_layers")),
        ("decoder.layers", size("decoder", "num_hidden_layers")),
        ("decoder.output_heads", CHANNELS as u32),
        ("decoder.max_generation_size", 3072),
    ];
    let numbers = numbers.into_iter().map(|(key, value)| (format!("dia.{key}"), Value::U32(value)));
    numbers.chain([("general.architecture".into(), Value::String("dia".into()))]).collect()
}

/// The GGUF tensors that one of transformers' is cut into: none for what the file leaves out.
fn gguf_names(name: &str) -> Vec<String> {
    let next = |index: &str| index.parse::<usize>().unwrap() + 1;
    let by_channel = |stem: &str| (0..CHANNELS).map(|channel| format!("dia.decoder.{stem}.{channel}")).collect();
    let one = match name.split('.').collect::<Vec<_>>()[..] {
        ["logits_dense", _] => return by_channel("heads"),
        ["model", _, "embeddings", ..] => return by_channel("embeddings"),
        ["model", stack, "layers", i, "mlp", "gate_up_proj", _] => {
            return ["gate", "up"].map(|half| format!("dia.{stack}.layers.{i}.{half}")).into();
        }
        ["model", stack, "layers", i, "mlp", "down_proj", _] => format!("dia.{stack}.layers.{i}.wo"),
        ["model", "encoder", "layers", i, "self_attention", part, _] => format!("dia.encoder.layers.{i}.{part}"),
        ["model", "decoder", "layers", i, kind, part, _] => {
            format!("dia.decoder.layers.{i}.{}{part}", kind.strip_suffix("attention").unwrap())
        }
        ["model", ref rest @ .., "weight"] => format!("dia.{}", rest.join(".")),
        ["encoder", ..] | [.., "in_proj", _] => return Vec::new(),
        ["quantizer", ref rest @ ..] => format!("audio_encoder.{}", rest.join(".")),
        ["decoder", "conv1", kind] => format!("audio_encoder.initial.{kind}"),
        ["decoder", _, kind] => format!("audio_encoder.final.{kind}"),
        ["decoder", "block", b, _, kind] => format!("audio_encoder.decoder_block.{}.final.{kind}", next(b)),
        ["decoder", "block", b, unit, layer, kind] => {
            let unit = unit.strip_prefix("res_unit").unwrap().parse::<usize>().unwrap() - 1;
            let half = if layer.ends_with('1') { "initial" } else { "final" };
            format!("audio_encoder.decoder_block.{}.residual_unit.{unit}.res.{half}.{kind}", next(b))
        }
        _ => panic!("unknown tensor {name}"),
    };
    vec![one]
}

fn renamed(tensor: &HostTensor, name: &str, shape: &[usize]) -> HostTensor {
    HostTensor::new(name, tensor.dtype(), shape, tensor.bytes().to_vec()).unwrap()
}

/// One of `count` equal parts along the first axis.
fn part(tensor: &HostTensor, name: &str, index: usize, count: usize) -> HostTensor {
    let shape = [&[tensor.shape()[0] / count], &tensor.shape()[1..]].concat();
    let bytes = tensor.bytes().chunks(tensor.bytes().len() / count).nth(index).unwrap();
    HostTensor::new(name, tensor.dtype(), shape, bytes.to_vec()).unwrap()
}

/// The head with the rows that the script nudged.
fn patched(head: &HostTensor, patch: &Checkpoint) -> HostTensor {
    let (mut values, width) = (head.to_f32().unwrap(), head.shape()[1]);
    let [rows, nudged] = ["rows", head.name()].map(|name| patch.read(name).unwrap().to_f32().unwrap());
    for (&row, nudged) in rows.iter().zip(nudged.chunks(width)) {
        values[row as usize * width..][..width].copy_from_slice(nudged);
    }
    HostTensor::from_f32(head.name(), head.shape(), &values).unwrap()
}
