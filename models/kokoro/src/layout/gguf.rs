//! TTS.cpp's GGUF. It renames the weights, and cuts those of LSTMs by gate and those of adaptive norms in two.

use std::collections::BTreeMap;

use ggml_common::{Error, Result};
use ggml_rs::{Checkpoint, HostTensor, Value};

use super::contents::Contents;

/// The F32 file has about 350 MB with all its voices.
const MAX_VALUES: usize = 128 << 20;
const VOICES: &str = "kokoro.voice_tensors.";
const ALBERT_LAYER: &str = "bert.encoder.albert_layer_groups.0.albert_layers.0";

/// The settings that no weight's shape shows. The export has none, so the model is built for these.
const SETTINGS: [(&str, usize); 6] = [
    ("kokoro.duration_predictor.albert.attn_heads", 12),
    ("kokoro.duration_predictor.albert.recurrence", 12),
    ("kokoro.decoder.generator.n_fft", 20),
    ("kokoro.decoder.generator.hop", 5),
    ("kokoro.decoder.generator.up_convs.0.stride", 10),
    ("kokoro.decoder.generator.up_convs.1.stride", 6),
];

pub(super) fn recognizes(file: &Checkpoint) -> bool {
    file.metadata().get("general.architecture").and_then(Value::as_str) == Some("kokoro")
}

pub(super) fn read(file: &Checkpoint) -> Result<Contents> {
    let path = file.files().next().unwrap_or(file.path());
    for (key, usual) in SETTINGS {
        if let Some(found) = file.metadata().get(key).filter(|found| found.as_usize() != Some(usual)) {
            let found = found.as_f64().map_or("not a number".into(), |number| number.to_string());
            return Err(Error::model(path, format!("`{key}` is {found}, but Kokoro has {usual}")));
        }
    }
    let counts = file.tensors().map(|info| info.shape.iter().fold(1usize, |count, &size| count.saturating_mul(size)));
    if counts.fold(0, usize::saturating_add) > MAX_VALUES {
        return Err(Error::model(path, format!("the tensors have more than {MAX_VALUES} values")));
    }

    let (mut parts, mut voices) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
    for info in file.tensors() {
        if let Some(voice) = info.name.strip_prefix(VOICES) {
            voices.push((voice.to_owned(), file.read(&info.name)?));
        } else if let Some((name, place)) = info.name.strip_prefix("kokoro.").and_then(rename) {
            parts.entry(name).or_default().insert(place, &info.name);
        }
    }
    let join = |(name, parts): (String, BTreeMap<usize, &String>)| {
        let parts: Vec<_> = parts.values().map(|part| file.read(part)).collect::<Result<_, _>>()?;
        let whole = HostTensor::concat(parts).map_err(|error| Error::model(path, error.to_string()))?;
        Ok(HostTensor::new(name, whole.dtype(), whole.shape(), whole.bytes().to_vec())?)
    };
    let tensors: Vec<_> = parts.into_iter().map(join).collect::<Result<_>>()?;
    Ok(Contents { weights: Checkpoint::from_tensors(path, tensors)?, voices })
}

/// A tensor's name in PyTorch, and its place among the parts of that.
type Renamed = Option<(String, usize)>;

fn rename(name: &str) -> Renamed {
    let under = |module: &str, part: Renamed| part.map(|(name, place)| (format!("{module}.{name}"), place));
    match name.split('.').collect::<Vec<_>>()[..] {
        ["albert", "layer", "0", leaf] => under(ALBERT_LAYER, albert_layer(leaf)),
        ["albert", leaf] => under("bert", albert(leaf)),

        ["text_encoder", "embedding_weight"] => whole("text_encoder.embedding.weight"),
        ["text_encoder", "layers", layer, leaf @ ("weight" | "bias")] => {
            whole(format!("text_encoder.cnn.{layer}.0.{leaf}"))
        }
        ["text_encoder", "layers", layer, leaf] => whole(format!("text_encoder.cnn.{layer}.1.{leaf}")),
        ["text_encoder", "lstm", "0", list, index] => under("text_encoder.lstm", lstm(list, index)),

        ["duration_predictor", "layers", layer, "lstm", "0", list, index] => {
            under(&format!("predictor.text_encoder.lstms.{layer}"), lstm(list, index))
        }
        ["duration_predictor", "layers", layer, leaf] => {
            under(&format!("predictor.text_encoder.lstms.{layer}"), norm(leaf))
        }
        ["duration_predictor", "duration_lstm", "0", list, index] => under("predictor.lstm", lstm(list, index)),
        ["duration_predictor", "shared_lstm", "0", list, index] => under("predictor.shared", lstm(list, index)),
        ["duration_predictor", "f0_blocks", index, leaf] => under(&format!("predictor.F0.{index}"), block(leaf)),
        ["duration_predictor", "n_blocks", index, leaf] => under(&format!("predictor.N.{index}"), block(leaf)),
        ["duration_predictor", leaf] => layer(
            leaf,
            &[
                ("encode", "bert_encoder"),
                ("duration_proj", "predictor.duration_proj.linear_layer"),
                ("f0_proj", "predictor.F0_proj"),
                ("n_proj", "predictor.N_proj"),
            ],
        ),

        ["decoder", "encoder_block", leaf] => under("decoder.encode", block(leaf)),
        ["decoder", "decoder_blocks", index, leaf] => under(&format!("decoder.decode.{index}"), block(leaf)),
        ["decoder", "generator", ref rest @ ..] => under(
            "decoder.generator",
            match *rest {
                ["ups", index, leaf] => whole(format!("ups.{index}.{leaf}")),
                ["resblocks", index, step, leaf] => under(&format!("resblocks.{index}"), snake_step(step, leaf)),
                ["noise_blocks", index, "resblock", step, leaf] => {
                    under(&format!("noise_res.{index}"), snake_step(step, leaf))
                }
                ["noise_blocks", index, leaf] => layer(leaf, &[("conv", &format!("noise_convs.{index}"))]),
                [leaf] => layer(leaf, &[("m_source", "m_source.l_linear"), ("conv_post", "conv_post")]),
                _ => None,
            },
        ),
        ["decoder", leaf] => {
            under("decoder", layer(leaf, &[("f0_conv", "F0_conv"), ("n_conv", "N_conv"), ("asr_conv", "asr_res.0")]))
        }
        _ => None,
    }
}

fn whole(name: impl Into<String>) -> Renamed {
    Some((name.into(), 0))
}

/// The weight or the bias of one of `layers`, which pairs each name in the file with PyTorch's.
fn layer(leaf: &str, layers: &[(&str, &str)]) -> Renamed {
    layers.iter().find_map(|(stored, module)| match leaf.strip_prefix(stored)? {
        "" | "_weight" | "_kernel" => whole(format!("{module}.weight")),
        "_bias" => whole(format!("{module}.bias")),
        _ => None,
    })
}

fn albert(leaf: &str) -> Renamed {
    layer(
        leaf,
        &[
            ("token_embd", "embeddings.word_embeddings"),
            ("position_embd", "embeddings.position_embeddings"),
            ("token_type_embd", "embeddings.token_type_embeddings"),
            ("norm", "embeddings.LayerNorm"),
            ("embd", "encoder.embedding_hidden_mapping_in"),
        ],
    )
}

fn albert_layer(leaf: &str) -> Renamed {
    layer(
        leaf,
        &[
            ("q", "attention.query"),
            ("k", "attention.key"),
            ("v", "attention.value"),
            ("o", "attention.dense"),
            // Each norm is named after what follows it.
            ("ffn_norm", "attention.LayerNorm"),
            ("attn_norm", "full_layer_layer_norm"),
            ("ffn", "ffn"),
            ("ffn_out", "ffn_output"),
        ],
    )
}

/// Each gate has two tensors in a list: one for the input, then one for the state.
fn lstm(list: &str, index: &str) -> Renamed {
    let (list, way) = list.strip_prefix("reverse_").map_or((list, ""), |list| (list, "_reverse"));
    let (_, kind) = [("weights", "weight"), ("biases", "bias")].into_iter().find(|&(known, _)| known == list)?;
    let index: usize = index.parse().ok()?;
    Some((format!("{kind}_{}_l0{way}", ["ih", "hh"][index % 2]), index / 2))
}

/// `gamma_weight` and the like.
fn norm(leaf: &str) -> Renamed {
    let (half, kind) = leaf.split_once('_')?;
    Some((format!("fc.{kind}"), ["gamma", "beta"].iter().position(|&known| known == half)?))
}

/// `conv1_weight`, `norm2_beta_bias` and the like.
fn block(leaf: &str) -> Renamed {
    let (module, rest) = leaf.split_once('_')?;
    let (name, place) = if module.starts_with("norm") { norm(rest) } else { whole(rest) }?;
    Some((format!("{module}.{name}"), place))
}

/// `alpha1`, `convs2_weight`, `gamma1_bias` and the like.
fn snake_step(step: &str, leaf: &str) -> Renamed {
    let Some((module, kind)) = leaf.split_once('_') else { return whole(format!("{leaf}.{step}")) };
    match (module.strip_prefix("gamma"), module.strip_prefix("beta")) {
        (Some(which), _) => Some((format!("adain{which}.{step}.fc.{kind}"), 0)),
        (_, Some(which)) => Some((format!("adain{which}.{step}.fc.{kind}"), 1)),
        _ => whole(format!("{module}.{step}.{kind}")),
    }
}
