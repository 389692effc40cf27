//! A model's vocabulary, stop ids and chat template.
#![allow(unused_variables)]

use std::collections::BTreeMap;
use std::path::Path;

use ggml_common::Result;
use ggml_rs::{Checkpoint, Value};

use crate::{Message, Prompt, TemplateOptions};

/// Turns text and conversations into a model's ids, and back. Clones share their tables.
#[derive(Clone, Debug)]
pub struct Tokenizer(());

impl Tokenizer {
    /// The files that [`Tokenizer::from_folder`] reads. Only the first is required.
    pub const FILES: &[&str] =
        &["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json", "config.json"];

    /// Reads a model folder as transformers writes it.
    pub fn from_folder(folder: impl AsRef<Path>) -> Result<Self> {
        todo!()
    }

    /// Reads the vocabulary and the template in a GGUF's metadata.
    pub fn from_gguf(checkpoint: &Checkpoint) -> Result<Self> {
        todo!()
    }

    /// The `tokenizer.*` keys of a GGUF, with the vocabulary padded to the `rows` of the model's embedding.
    pub fn gguf_metadata(&self, rows: usize) -> Result<BTreeMap<String, Value>> {
        todo!()
    }

    /// One more than the largest id. A model may have more logits than this.
    pub fn vocab_size(&self) -> usize {
        todo!()
    }

    /// The ids that end a reply, in ascending order.
    pub fn stop_ids(&self) -> &[u32] {
        todo!()
    }

    /// The id that [`Tokenizer::encode`] puts first, if the model wants one.
    pub fn added_bos(&self) -> Option<u32> {
        todo!()
    }

    /// Whether the model has a chat template.
    pub fn has_template(&self) -> bool {
        todo!()
    }

    /// Encodes raw text, after BOS if the model wants it. Control tokens in the text are recognised.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        todo!()
    }

    /// The text of `ids`, control tokens included. Ids past the vocabulary have none, and broken UTF-8 becomes U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        todo!()
    }

    /// What one id adds to a text, which may be part of a character.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        todo!()
    }

    /// A prompt of raw text, encoded as by [`Tokenizer::encode`].
    pub fn raw_prompt(&self, text: &str) -> Result<Prompt> {
        todo!()
    }

    /// Renders a conversation with the model's template.
    pub fn chat_prompt(&self, messages: &[Message], options: &TemplateOptions) -> Result<Prompt> {
        todo!()
    }
}
