//! The parts of a tokeniser's JSON that could be large, as sizes. Each is checked before the JSON is parsed in earnest.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::limits::{MAX_ADDED_TOKENS, MAX_MERGES, MAX_TOKENS, Size};

pub(crate) const SUPPORTED: &str =
    "the supported tokenisers are byte-level BPE, and SentencePiece BPE with byte fallback";

pub(crate) trait Outline: DeserializeOwned {
    fn check(&self) -> Result<(), String>;

    /// Parses `json`, if its outline passes.
    fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
        // The parser quotes an unexpected string whole.
        let damaged = |error: serde_json::Error| format!("unexpected or damaged JSON: {:.200}", error.to_string());
        // It would also take a list for an object, by position, and an outline has other positions.
        if !json.trim_start().starts_with('{') {
            return Err("unexpected or damaged JSON: it is not an object".into());
        }
        serde_json::from_str::<Self>(json).map_err(damaged)?.check()?;
        serde_json::from_str(json).map_err(damaged)
    }
}

/// `tokenizer.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OfFile {
    added_tokens: Size,
    normalizer: Size,
    pre_tokenizer: Size,
    post_processor: Size,
    model: OfModel,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OfModel {
    // First, as in the model itself, in case it is written as a list.
    vocab: Size,
    merges: Size,
    r#type: Option<String>,
}

impl Outline for OfFile {
    fn check(&self) -> Result<(), String> {
        self.check_as("BPE", SUPPORTED)
    }
}

/// An encoder's `tokenizer.json`.
#[derive(Deserialize)]
pub(crate) struct OfWordPieceFile(OfFile);

impl Outline for OfWordPieceFile {
    fn check(&self) -> Result<(), String> {
        self.0.check_as("WordPiece", "only WordPiece is supported for BERT")
    }
}

impl OfFile {
    fn check_as(&self, wanted: &str, supported: &str) -> Result<(), String> {
        let OfModel { r#type, vocab, merges } = &self.model;
        if let Some(kind) = r#type.as_ref().filter(|&kind| kind != wanted) {
            return Err(format!("the tokeniser is {kind:.40}; {supported}"));
        }
        vocab.check_list(MAX_TOKENS, "tokens")?;
        merges.check_list(MAX_MERGES, "merges")?;
        self.added_tokens.check_list(MAX_ADDED_TOKENS, "added tokens")?;
        [self.normalizer, self.pre_tokenizer, self.post_processor].into_iter().try_for_each(Size::check_setting)
    }
}

/// `tokenizer_config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OfConfig {
    added_tokens_decoder: Size,
    chat_template: Size,
    bos_token: Size,
    eos_token: Size,
    unk_token: Size,
    pad_token: Size,
}

impl Outline for OfConfig {
    fn check(&self) -> Result<(), String> {
        self.added_tokens_decoder.check_list(MAX_ADDED_TOKENS, "added tokens")?;
        let Self { chat_template, bos_token, eos_token, unk_token, pad_token, .. } = *self;
        [chat_template, bos_token, eos_token, unk_token, pad_token].into_iter().try_for_each(Size::check_setting)
    }
}

/// A [`Pipeline`](super::pipeline::Pipeline) in a GGUF.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OfPipeline {
    normalizer: Size,
    pre_tokenizer: Size,
    flags: Size,
}

impl Outline for OfPipeline {
    fn check(&self) -> Result<(), String> {
        self.flags.check_list(MAX_ADDED_TOKENS, "added tokens")?;
        [self.normalizer, self.pre_tokenizer].into_iter().try_for_each(Size::check_setting)
    }
}
