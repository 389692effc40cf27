//! A model's vocabulary, stop ids and chat template.

mod encoder;
mod folder;
mod gguf;
mod guard;
mod limits;
mod outline;
mod pipeline;
mod pretokenizers;
mod source;
mod vocabulary;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ggml_common::{Error, Result};
use ggml_rs::{Checkpoint, Value};

use self::encoder::Encoder;
use self::guard::{Guard, Masked};
use self::source::Source;
use self::vocabulary::Kind;
use crate::message::THINK;
use crate::{Message, Prompt, TemplateOptions};

struct Tables {
    source: Source,
    encoder: Encoder,
    guard: Guard,
    /// The text of every token, end to end.
    bytes: Vec<u8>,
    /// Where each token starts in `bytes`, and then where the last one ends.
    starts: Vec<usize>,
}

/// Turns text and conversations into a model's ids, and back. Clones share their tables.
#[derive(Clone)]
pub struct Tokenizer(Arc<Tables>);

impl Tokenizer {
    /// Reads a model folder as transformers writes it. Only `tokenizer.json` is required.
    pub fn from_folder(folder: impl AsRef<Path>) -> Result<Self> {
        Self::new(folder::read(folder.as_ref())?)
    }

    /// Reads the vocabulary and the template in a GGUF's metadata.
    pub fn from_gguf(checkpoint: &Checkpoint) -> Result<Self> {
        let path = checkpoint.path();
        Self::new(gguf::read(path, checkpoint.metadata()).map_err(|problem| Error::model(path, problem))?)
    }

    fn new(mut source: Source) -> Result<Self> {
        source.vocabulary.check_limits().map_err(|problem| Error::model(&source.path, problem))?;
        source.stop_ids.sort_unstable();
        source.stop_ids.dedup();
        let encoder = Encoder::new(&source.vocabulary).map_err(|problem| Error::model(&source.path, problem))?;
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        for token in &source.vocabulary.tokens {
            token.write_bytes(source.vocabulary.alphabet, &mut bytes);
            starts.push(bytes.len());
        }
        Ok(Self(Arc::new(Tables { guard: Guard::new(&source.vocabulary), source, encoder, bytes, starts })))
    }

    /// The `tokenizer.*` keys of a GGUF, with the vocabulary padded to the `rows` of the model's embedding.
    ///
    /// GGUF cannot say that a token swallows whitespace. llama.cpp assumes it if `general.name` contains `phi3`.
    pub fn gguf_metadata(&self, rows: usize) -> Result<BTreeMap<String, Value>> {
        gguf::write(&self.0.source, rows).map_err(|problem| self.error(problem))
    }

    /// One more than the largest id that has text. A model may have more logits than this.
    pub fn vocab_size(&self) -> usize {
        self.0.source.vocabulary.tokens.len()
    }

    /// The ids that end a reply, in ascending order.
    pub fn stop_ids(&self) -> &[u32] {
        &self.0.source.stop_ids
    }

    /// The id that [`Tokenizer::encode`] puts first, if the model wants one.
    pub fn added_bos(&self) -> Option<u32> {
        self.0.source.named.get("bos_token").copied().filter(|_| self.0.source.add_bos)
    }

    /// Whether the model has a chat template.
    pub fn has_template(&self) -> bool {
        self.0.source.template.is_some()
    }

    /// Encodes raw text, after BOS if the model wants it. Control tokens in the text are recognised.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.0.encoder.encode(text, None).map_err(|problem| self.error(problem))?;
        Ok(self.added_bos().into_iter().chain(ids).collect())
    }

    /// The text of `ids`, control tokens included. Ids past the vocabulary have none, and broken UTF-8 becomes U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.token_bytes(id)).copied().collect();
        let text = bytes.strip_prefix(b" ").filter(|_| self.adds_space()).unwrap_or(&bytes);
        String::from_utf8_lossy(text).into_owned()
    }

    /// What one id adds to a text, which may be part of a character.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        match self.0.starts.get(id as usize..) {
            Some(&[start, end, ..]) => &self.0.bytes[start..end],
            _ => &[],
        }
    }

    /// A prompt of raw text, encoded as by [`Tokenizer::encode`].
    pub fn raw_prompt(&self, text: &str) -> Result<Prompt> {
        Ok(Prompt { text: text.into(), ..self.encode(text)?.into() })
    }

    /// Renders a conversation with the model's template. Only the template can write control tokens, BOS among them.
    pub fn chat_prompt(&self, messages: &[Message], options: &TemplateOptions) -> Result<Prompt> {
        let Masked { text, masks } = self.render(messages, options)?;
        let ids = self.0.encoder.encode(&text, masks.as_ref()).map_err(|problem| self.error(problem))?;
        let in_reasoning = text.trim_end().ends_with(THINK);
        let text = masks.map_or_else(|| text.clone(), |masks| masks.unmask_text(&text));
        Ok(Prompt { ids, text, in_reasoning, is_chat: true })
    }

    /// The text of [`Tokenizer::chat_prompt`], without the cost of encoding it.
    pub fn chat_text(&self, messages: &[Message], options: &TemplateOptions) -> Result<String> {
        let Masked { text, masks } = self.render(messages, options)?;
        Ok(masks.map(|masks| masks.unmask_text(&text)).unwrap_or(text))
    }

    fn render(&self, messages: &[Message], options: &TemplateOptions) -> Result<Masked> {
        let Tables { source, guard, .. } = &*self.0;
        let template = source.template.as_ref().ok_or_else(|| {
            Error::Request(format!("{}: the model has no chat template; give it raw text", source.path.display()))
        })?;
        if messages.is_empty() {
            return Err(Error::Request("a conversation needs at least one message".into()));
        }
        let token = |(&name, &id): (&&'static str, &u32)| (name, &*source.vocabulary.tokens[id as usize].text);
        let named: Vec<_> = source.named.iter().map(token).collect();
        guard.render(messages, |messages| template.render(messages, &named, options))
    }

    /// Whether encoding puts a space before the text, which decoding takes off again.
    pub(crate) fn adds_space(&self) -> bool {
        self.0.encoder.adds_space
    }

    pub(crate) fn is_control(&self, id: u32) -> bool {
        self.0.source.vocabulary.tokens.get(id as usize).is_some_and(|token| token.kind == Kind::Control)
    }

    fn error(&self, problem: String) -> Error {
        Error::model(&self.0.source.path, problem)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("path", &self.0.source.path)
            .field("vocab_size", &self.vocab_size())
            .field("stop_ids", &self.stop_ids())
            .finish_non_exhaustive()
    }
}
