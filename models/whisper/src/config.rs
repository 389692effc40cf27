//! A model's sizes, from `config.json` or whisper.cpp's header.

use std::path::Path;

use ggml_common::{Error, Result};
use ggml_files::{config_path, read_json};
use ggml_nn::Heads;
use ggml_rs::{Checkpoint, Value};
use serde::Deserialize;

use crate::layout::{Layout, TRANSFORMERS, WHISPER_CPP};

/// The sizes of the vocabularies of the `.en` models, and of large-v3 and its descendants.
const ENGLISH_TOKENS: usize = 51_864;
const V3_TOKENS: usize = 51_866;

/// The encoder or the decoder.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stack {
    pub(crate) layers: usize,
    pub(crate) heads: Heads,
    pub(crate) hidden: usize,
}

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) layout: &'static Layout,
    pub(crate) mels: usize,
    pub(crate) width: usize,
    pub(crate) encoder: Stack,
    pub(crate) decoder: Stack,
    pub(crate) audio_positions: usize,
    pub(crate) text_positions: usize,
    pub(crate) tokens: usize,
    /// How many have tokens, which even a model that is not multilingual has.
    pub(crate) languages: usize,
    pub(crate) is_multilingual: bool,
    /// The layer and number of each head of cross-attention that follows the audio.
    pub(crate) alignment_heads: Vec<[usize; 2]>,
    /// The tokens that are never written, if the model lists them.
    pub(crate) suppressed: Option<Vec<u32>>,
}

/// In the names of `config.json`.
#[derive(Deserialize)]
struct Sizes {
    vocab_size: usize,
    num_mel_bins: usize,
    d_model: usize,
    encoder_layers: usize,
    encoder_attention_heads: usize,
    encoder_ffn_dim: usize,
    decoder_layers: usize,
    decoder_attention_heads: usize,
    decoder_ffn_dim: usize,
    max_source_positions: usize,
    max_target_positions: usize,
}

#[derive(Deserialize)]
struct Kind {
    model_type: Option<String>,
    activation_function: Option<String>,
    tie_word_embeddings: Option<bool>,
}

/// `generation_config.json`.
#[derive(Default, Deserialize)]
struct Generation {
    is_multilingual: Option<bool>,
    alignment_heads: Option<Vec<[usize; 2]>>,
    suppress_tokens: Option<Vec<u32>>,
}

impl Config {
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let path = checkpoint.path();
        let config = match checkpoint.metadata().get("general.architecture").and_then(Value::as_str) {
            Some("whisper.cpp") => Self::new(&WHISPER_CPP, &Sizes::in_header(checkpoint), Generation::default()),
            Some(other) => Err(not_whisper(other)),
            None => {
                let file = config_path(path);
                read_json::<Kind>(&file)?.check(path)?;
                let generation = file.with_file_name("generation_config.json");
                let generation = if generation.exists() { read_json(&generation)? } else { Generation::default() };
                Self::new(&TRANSFORMERS, &read_json(&file)?, generation)
            }
        };
        config.map_err(|problem| Error::model(path, problem))
    }

    fn new(layout: &'static Layout, sizes: &Sizes, generation: Generation) -> Result<Self, String> {
        sizes.check()?;
        let stack = |layers, heads, hidden| Stack { layers, heads: Heads::dividing(sizes.d_model, heads), hidden };
        let (layers, heads) = (sizes.decoder_layers, sizes.decoder_attention_heads);
        // OpenAI's choice for a model whose heads nobody has picked.
        let upper_half = || (layers / 2..layers).flat_map(|layer| (0..heads).map(move |head| [layer, head])).collect();
        // A distilled model may keep the list of its teacher, which has more layers.
        let fits = |listed: &Vec<[usize; 2]>| {
            (1..=layers * heads).contains(&listed.len()) && listed.iter().all(|at| at[0] < layers && at[1] < heads)
        };
        Ok(Self {
            layout,
            mels: sizes.num_mel_bins,
            width: sizes.d_model,
            encoder: stack(sizes.encoder_layers, sizes.encoder_attention_heads, sizes.encoder_ffn_dim),
            decoder: stack(layers, heads, sizes.decoder_ffn_dim),
            audio_positions: sizes.max_source_positions,
            text_positions: sizes.max_target_positions,
            tokens: sizes.vocab_size,
            languages: if sizes.vocab_size == V3_TOKENS { 100 } else { 99 },
            is_multilingual: generation.is_multilingual.unwrap_or(sizes.vocab_size != ENGLISH_TOKENS),
            alignment_heads: generation.alignment_heads.filter(fits).unwrap_or_else(upper_half),
            suppressed: generation.suppress_tokens,
        })
    }
}

impl Sizes {
    fn in_header(checkpoint: &Checkpoint) -> Self {
        let size = |name| checkpoint.metadata().get(&format!("whisper.{name}")).and_then(Value::as_usize).unwrap_or(0);
        Self {
            vocab_size: size("n_vocab"),
            num_mel_bins: size("n_mels"),
            d_model: size("n_audio_state"),
            encoder_layers: size("n_audio_layer"),
            encoder_attention_heads: size("n_audio_head"),
            encoder_ffn_dim: size("n_audio_state").saturating_mul(4),
            decoder_layers: size("n_text_layer"),
            decoder_attention_heads: size("n_text_head"),
            decoder_ffn_dim: size("n_text_state").saturating_mul(4),
            max_source_positions: size("n_audio_ctx"),
            max_target_positions: size("n_text_ctx"),
        }
    }

    /// The tensors' shapes check the rest.
    fn check(&self) -> Result<(), String> {
        let limits = [
            ("tokens", self.vocab_size, 1..=1 << 19),
            ("mel bins", self.num_mel_bins, 1..=512),
            ("channels", self.d_model, 1..=1 << 14),
            ("encoder layers", self.encoder_layers, 1..=256),
            ("decoder layers", self.decoder_layers, 1..=256),
            ("encoder heads", self.encoder_attention_heads, 1..=256),
            ("decoder heads", self.decoder_attention_heads, 1..=256),
            ("audio positions", self.max_source_positions, 50..=1 << 13),
            ("text positions", self.max_target_positions, 16..=1 << 12),
        ];
        if let Some((what, size, range)) = limits.iter().find(|(_, size, range)| !range.contains(size)) {
            return Err(format!("the model has {size} {what}, but must have {} to {}", range.start(), range.end()));
        }
        let heads = [self.encoder_attention_heads, self.decoder_attention_heads];
        match heads.iter().find(|&&heads| !self.d_model.is_multiple_of(heads)) {
            Some(heads) => Err(format!("{} channels do not divide among {heads} heads", self.d_model)),
            None => Ok(()),
        }
    }
}

impl Kind {
    fn check(&self, path: &Path) -> Result<()> {
        let problem = match (self.model_type.as_deref().unwrap_or("nameless"), self.activation_function.as_deref()) {
            ("whisper", _) if self.tie_word_embeddings == Some(false) => {
                "an untied output head is not supported".into()
            }
            ("whisper", None | Some("gelu")) => return Ok(()),
            ("whisper", Some(other)) => format!("the activation `{other:.40}` is not supported, only `gelu`"),
            (other, _) => not_whisper(other),
        };
        Err(Error::model(path, problem))
    }
}

fn not_whisper(kind: &str) -> String {
    format!("this is a `{kind:.40}` model, not Whisper in transformers' safetensors or whisper.cpp's ggml-*.bin")
}
