//! Sizes and rules, from any of the places that state them.

use std::path::Path;

use ggml_common::{Error, Result};
use ggml_dac::Dac;
use ggml_files::{Format, config_path, parse_json, read_json};
use ggml_nn::Heads;
use ggml_rs::{Checkpoint, Value};
use ggml_sampling::SamplingOptions;
use serde_json::{Value as Json, json};

use crate::layout::Layout;

/// One of Dia's two published checkpoints. Their tensors have the same shapes, but they run by different rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// `nari-labs/Dia-1.6B`, and TTS.cpp's GGUFs.
    April,
    /// `nari-labs/Dia-1.6B-0626`.
    June,
}

/// Where the releases differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rules {
    /// Whether cross-attention rotates its queries and keys, as April's does.
    pub cross_rope: bool,
    /// April draws from the guided logits. June draws from the conditional ones, among the guided top-k.
    pub sampling: Release,
}

impl Rules {
    /// The rules that `release` was published with.
    pub fn of(release: Release) -> Self {
        Self { cross_rope: release == Release::April, sampling: release }
    }
}

/// The encoder's sizes or the decoder's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stack {
    pub(crate) layers: usize,
    pub(crate) width: usize,
    pub(crate) hidden: usize,
    pub(crate) heads: Heads,
    /// For the decoder, in each channel.
    pub(crate) vocabulary: usize,
    pub(crate) positions: usize,
    pub(crate) eps: f32,
    pub(crate) rope_base: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) rules: Rules,
    /// For the options that a request leaves open.
    pub(crate) defaults: SamplingOptions,
    pub(crate) encoder: Stack,
    pub(crate) decoder: Stack,
    pub(crate) cross: Heads,
    /// The rows by which each channel trails the first.
    pub(crate) delays: Vec<usize>,
    /// Also the number of real codes, which come before it.
    pub(crate) eos: u32,
    pub(crate) pad: u32,
    pub(crate) bos: u32,
}

pub(crate) const FORMAT: Format = Format::new("dia-dac", 1);
pub(crate) const RELEASES: [(Release, &str); 2] = [(Release::April, "april"), (Release::June, "june")];

const DELAYS: [usize; 9] = [0, 8, 9, 10, 11, 12, 13, 14, 15];
const EPS: f32 = 1e-5;
const ROPE_BASE: f32 = 10_000.0;

/// No size is larger, so that no product of three overflows.
const MAX_SIZE: usize = 1 << 17;
const MAX_CHANNELS: usize = 64;

/// A result whose error does not yet name the file.
type Parsed<T> = std::result::Result<T, String>;

impl Config {
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let mut defaults = SamplingOptions::read(checkpoint)?;
        if Layout::of(checkpoint)? == Layout::TtsCpp {
            // TTS.cpp keeps these in its program, not in its files.
            defaults = defaults.or(&SamplingOptions::new(1.0, 50, 1.0));
        }
        Ok(Self { defaults, ..Self::read_architecture(checkpoint)? })
    }

    fn read_architecture(checkpoint: &Checkpoint) -> Result<Self> {
        let named =
            |path: &Path, parsed: Parsed<Self>| parsed.and_then(Self::checked).map_err(|why| Error::model(path, why));
        if FORMAT.is_of(checkpoint) {
            return named(checkpoint.path(), Ok(stored_config(checkpoint)?));
        }
        if checkpoint.is_gguf() {
            return named(checkpoint.path(), Self::from_gguf(checkpoint));
        }
        let path = config_path(checkpoint.path());
        let json: Json = read_json(&path)?;
        named(
            &path,
            if json.get("encoder_config").is_some() { Self::from_june(&json) } else { Self::from_april(&json) },
        )
    }

    /// As published, and as transformers 5 saves it: with the RoPE base and the token ids moved.
    pub(crate) fn from_june(json: &Json) -> Parsed<Self> {
        let heads = |prefix: &str| -> Parsed<Heads> {
            let size = |key: &str| size(json, &format!("{prefix}{key}"));
            Ok(Heads { query: size("num_attention_heads")?, kv: size("num_key_value_heads")?, size: size("head_dim")? })
        };
        let stack = |name: &str| -> Parsed<Stack> {
            let size = |key: &str| size(json, &format!("{name}.{key}"));
            let number = |key: &str| number(json, &format!("{name}.{key}"));
            let rope = ["rope_parameters", "rope_scaling"].map(|key| &json[name][key]["rope_type"]);
            if let Some(kind) = rope.iter().find(|kind| !kind.is_null() && **kind != "default") {
                return Err(format!("the RoPE type {kind} is not supported"));
            }
            Ok(Stack {
                layers: size("num_hidden_layers")?,
                width: size("hidden_size")?,
                hidden: size("intermediate_size")?,
                heads: heads(&format!("{name}."))?,
                vocabulary: size("vocab_size")?,
                positions: size("max_position_embeddings")?,
                eps: number("norm_eps").unwrap_or(EPS),
                rope_base: number("rope_parameters.rope_theta").or(number("rope_theta")).unwrap_or(ROPE_BASE),
            })
        };
        let id =
            |key: &str| size(json, key).or_else(|_| size(json, &format!("decoder_config.{key}"))).map(|id| id as u32);
        Ok(Self {
            rules: Rules::of(Release::June),
            defaults: SamplingOptions::default(),
            encoder: stack("encoder_config")?,
            decoder: stack("decoder_config")?,
            cross: heads("decoder_config.cross_")?,
            delays: delays(json, "delay_pattern")?,
            eos: id("eos_token_id")?,
            pad: id("pad_token_id")?,
            bos: id("bos_token_id")?,
        })
    }

    /// What [`Self::from_june`] reads.
    pub(crate) fn to_json(&self) -> Json {
        let stack = |stack: Stack| {
            json!({
                "num_hidden_layers": stack.layers, "hidden_size": stack.width, "intermediate_size": stack.hidden,
                "num_attention_heads": stack.heads.query, "num_key_value_heads": stack.heads.kv,
                "head_dim": stack.heads.size, "vocab_size": stack.vocabulary,
                "max_position_embeddings": stack.positions, "norm_eps": stack.eps, "rope_theta": stack.rope_base,
            })
        };
        let (mut decoder, Heads { query, kv, size }) = (stack(self.decoder), self.cross);
        for (key, size) in [("num_attention_heads", query), ("num_key_value_heads", kv), ("head_dim", size)] {
            decoder[format!("cross_{key}")] = size.into();
        }
        json!({
            "encoder_config": stack(self.encoder), "decoder_config": decoder, "delay_pattern": self.delays,
            "eos_token_id": self.eos, "pad_token_id": self.pad, "bos_token_id": self.bos,
        })
    }

    fn from_april(json: &Json) -> Parsed<Self> {
        if at(json, "model.encoder").is_null() {
            return Err("this is not Dia's config: it has neither `encoder_config` nor `model.encoder`".into());
        }
        let heads = |stack: &str, [query, kv, head]: [&str; 3]| -> Parsed<Heads> {
            let size = |key: &str| size(json, &format!("model.{stack}.{key}"));
            Ok(Heads { query: size(query)?, kv: size(kv)?, size: size(head)? })
        };
        let stack = |name: &str, head_keys: [&str; 3], vocabulary: &str, positions: &str| -> Parsed<Stack> {
            Ok(Stack {
                layers: size(json, &format!("model.{name}.n_layer"))?,
                width: size(json, &format!("model.{name}.n_embd"))?,
                hidden: size(json, &format!("model.{name}.n_hidden"))?,
                heads: heads(name, head_keys)?,
                vocabulary: size(json, vocabulary)?,
                positions: size(json, positions)?,
                eps: number(json, "model.normalization_layer_epsilon").unwrap_or(EPS),
                rope_base: number(json, "model.rope_max_timescale").unwrap_or(ROPE_BASE),
            })
        };
        let id = |name: &str| size(json, &format!("data.audio_{name}_value")).map(|id| id as u32);
        let decoder_heads = ["gqa_query_heads", "kv_heads", "gqa_head_dim"];
        Ok(Self {
            rules: Rules::of(Release::April),
            defaults: SamplingOptions::default(),
            encoder: stack("encoder", ["n_head", "n_head", "head_dim"], "model.src_vocab_size", "data.text_length")?,
            decoder: stack("decoder", decoder_heads, "model.tgt_vocab_size", "data.audio_length")?,
            cross: heads("decoder", ["cross_query_heads", "cross_query_heads", "cross_head_dim"])?,
            delays: delays(json, "data.delay_pattern")?,
            eos: id("eos")?,
            pad: id("pad")?,
            bos: id("bos")?,
        })
    }

    /// TTS.cpp omits some sizes and mislabels the head counts, so those come from the tensors' shapes.
    fn from_gguf(checkpoint: &Checkpoint) -> Parsed<Self> {
        let key = |key: &str| in_range(key, checkpoint.metadata().get(key).and_then(Value::as_usize));
        let axis = |name: &str, axis: usize| {
            in_range(name, checkpoint.tensor(name).and_then(|info| info.shape.get(axis).copied()))
        };
        let size = key("dia.attn_head_size")?;
        let heads = |prefix: &str| -> Parsed<Heads> {
            let count = |name: &str| axis(&format!("{prefix}{name}"), 0).map(|rows| rows / size);
            Ok(Heads { query: count("q_proj")?, kv: count("k_proj")?, size })
        };
        let stack = |name: &str, attention: &str, table: &str, positions: &str| -> Parsed<Stack> {
            Ok(Stack {
                layers: key(&format!("dia.{name}.layers"))?,
                width: axis(table, 1)?,
                hidden: axis(&format!("dia.{name}.layers.0.gate"), 0)?,
                heads: heads(&format!("dia.{name}.layers.0.{attention}"))?,
                vocabulary: axis(table, 0)?,
                positions: key(positions)?,
                eps: EPS,
                rope_base: ROPE_BASE,
            })
        };
        let channels = key("dia.decoder.output_heads")?;
        if channels != DELAYS.len() {
            return Err(format!("the file has {channels} channels, and delays are known only for {}", DELAYS.len()));
        }
        let id = |name: &str| key(&format!("dia.{name}_token_id")).map(|id| id as u32);
        Ok(Self {
            rules: Rules::of(Release::April),
            defaults: SamplingOptions::default(),
            encoder: stack("encoder", "", "dia.encoder.embedding", "dia.encoder.max_context_length")?,
            decoder: stack("decoder", "self_", "dia.decoder.embeddings.0", "dia.decoder.max_generation_size")?,
            cross: heads("dia.decoder.layers.0.cross_")?,
            delays: DELAYS.to_vec(),
            eos: id("eos")?,
            pad: id("pad")?,
            bos: id("bos")?,
        })
    }

    fn checked(self) -> Parsed<Self> {
        for Heads { query, kv, size } in [self.encoder.heads, self.decoder.heads, self.cross] {
            if kv == 0 || query == 0 || query % kv != 0 || size % 2 != 0 {
                return Err(format!("{query} query heads and {kv} key heads of size {size} do not fit together"));
            }
        }
        if self.encoder.vocabulary < 256 {
            return Err(format!("the text vocabulary has {} ids, too few for bytes", self.encoder.vocabulary));
        }
        if [self.eos, self.pad, self.bos].iter().any(|&id| id < self.eos || id as usize >= self.decoder.vocabulary) {
            return Err("the end, padding and start ids must follow the codes, inside the vocabulary".into());
        }
        if self.delays.first() != Some(&0) || self.max_delay() >= self.decoder.positions.saturating_sub(1) {
            return Err(format!("the delays {:?} must start with 0 and fit the decoder's positions", self.delays));
        }
        Ok(self)
    }

    /// `path` is the model's.
    pub(crate) fn check_codec(&self, dac: &Dac, path: &Path) -> Result<()> {
        let [needed, given] = [(self.delays.len(), self.eos as usize), (dac.codebooks(), dac.codebook_size())]
            .map(|(count, size)| format!("{count} codebooks of {size}"));
        if needed != given {
            return Err(Error::model(path, format!("the model needs a codec with {needed}, but this one has {given}")));
        }
        Ok(())
    }

    /// The fewest tokens that give a frame: its own row, the delay, and the end.
    pub(crate) fn fewest_tokens(&self) -> usize {
        self.max_delay() + 2
    }

    pub(crate) fn max_delay(&self) -> usize {
        self.delays.iter().copied().max().unwrap_or(0)
    }
}

fn stored_config(file: &Checkpoint) -> Result<Config> {
    let json = parse_json(file.path(), FORMAT.text(file, "config")?.as_bytes())?;
    let release = |value: &Value| RELEASES.into_iter().find(|&(_, name)| value.as_str() == Some(name));
    let rules = Rules {
        cross_rope: FORMAT.get(file, "cross_rope", Value::as_bool)?,
        sampling: FORMAT.get(file, "sampling", release)?.0,
    };
    Ok(Config { rules, ..Config::from_june(&json).map_err(|problem| Error::model(file.path(), problem))? })
}

fn at<'j>(json: &'j Json, path: &str) -> &'j Json {
    path.split('.').fold(json, |json, key| &json[key])
}

fn in_range(name: &str, size: Option<usize>) -> Parsed<usize> {
    size.filter(|size| (1..=MAX_SIZE).contains(size))
        .ok_or_else(|| format!("`{name}` is missing, or its size is not from 1 to {MAX_SIZE}"))
}

fn size(json: &Json, path: &str) -> Parsed<usize> {
    in_range(path, at(json, path).as_u64().and_then(|size| size.try_into().ok()))
}

fn number(json: &Json, path: &str) -> Option<f32> {
    at(json, path).as_f64().map(|number| number as f32)
}

fn delays(json: &Json, path: &str) -> Parsed<Vec<usize>> {
    let delay = |delay: &Json| delay.as_u64()?.try_into().ok();
    let delays = at(json, path).as_array().filter(|delays| delays.len() <= MAX_CHANNELS);
    let delays = delays.and_then(|delays| delays.iter().map(delay).collect());
    delays.ok_or_else(|| format!("`{path}` is missing, or not a list of up to {MAX_CHANNELS} delays"))
}
