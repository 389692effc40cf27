//! A model's vocabulary, stop ids and chat template.

mod encoder;
mod folder;
mod gguf;
mod guard;
mod limits;
mod outline;
mod pipeline;
mod pretokenizers;
mod ranks;
mod source;
mod vocabulary;
mod wordpiece;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ggml_common::{Error, Result};
use ggml_rs::{Checkpoint, Value};

use self::encoder::Encoder;
use self::guard::{Conversation, Guard, Masked};
use self::source::Source;
use self::vocabulary::Kind;
pub use self::wordpiece::WordPiece;
use crate::constraint::{Compiler, Demands, Start};
use crate::dialect::Dialect;
use crate::{AnswerFormat, Message, Prompt, TemplateOptions, ToolChoice};

struct Tables {
    source: Source,
    encoder: Encoder,
    guard: Guard,
    dialect: Dialect,
    /// Built for the first constraint.
    compiler: OnceLock<Result<Arc<Compiler>, String>>,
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

    /// GPT-2's byte-level BPE from the bytes of each token, by id, as tiktoken lists them. Errors name `origin`.
    pub fn from_ranks(origin: &Path, tokens: &[Vec<u8>]) -> Result<Self> {
        Self::new(ranks::read(origin, tokens).map_err(|problem| Error::model(origin, problem))?)
    }

    /// Reads the vocabulary and the template in a GGUF's metadata.
    pub fn from_gguf(checkpoint: &Checkpoint) -> Result<Self> {
        let path = checkpoint.path();
        Self::new(gguf::read(path, checkpoint.metadata()).map_err(|problem| Error::model(path, problem))?)
    }

    fn new(mut source: Source) -> Result<Self> {
        source.stop_ids.sort_unstable();
        source.stop_ids.dedup();
        let encoder = Encoder::bpe(&source.vocabulary).map_err(|problem| Error::model(&source.path, problem))?;
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        for token in &source.vocabulary.tokens {
            token.write_bytes(source.vocabulary.alphabet, &mut bytes);
            starts.push(bytes.len());
        }
        let guard = Guard::new(&source.vocabulary);
        let dialect = Dialect::of(source.template.as_ref().map_or("", |template| &template.source));
        Ok(Self(Arc::new(Tables { guard, dialect, compiler: OnceLock::new(), source, encoder, bytes, starts })))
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
    ///
    /// It also compiles what the options demand of the reply, and fails if that cannot be enforced.
    pub fn chat_prompt(&self, messages: &[Message], options: &TemplateOptions) -> Result<Prompt> {
        let Masked { text, masks } = self.render(messages, options)?;
        let ids = self.0.encoder.encode(&text, masks.as_ref()).map_err(|problem| self.error(problem))?;
        let dialect = self.0.dialect;
        let start = match text.trim_end() {
            text if text.ends_with(dialect.open_reasoning) => Start::InReasoning,
            text if text.ends_with(dialect.close_reasoning) => Start::AfterReasoning,
            _ => Start::BeforeReasoning,
        };
        let text = masks.map_or_else(|| text.clone(), |masks| masks.unmask_text(&text));
        let mut tools = options.offered_tools()?.to_vec();
        let is_named = matches!(options.tool_choice, ToolChoice::Named(_));
        if let ToolChoice::Named(name) = &options.tool_choice {
            tools.retain(|tool| tool.name == *name);
        }
        let demands = Demands {
            dialect,
            start,
            format: options.format.clone(),
            tools,
            must_call: is_named || options.tool_choice == ToolChoice::Required,
            allows_several_calls: options.parallel_tool_calls && !is_named,
        };
        self.demand(Prompt { text, in_reasoning: start == Start::InReasoning, is_chat: true, ..ids.into() }, demands)
    }

    /// Holds the whole continuation of a raw prompt to `format`. A chat has [`TemplateOptions::format`] instead.
    pub fn constrain(&self, prompt: Prompt, format: &AnswerFormat) -> Result<Prompt> {
        if prompt.is_chat {
            return Err(Error::Request("a chat prompt takes its format from `TemplateOptions`".into()));
        }
        let demands = Demands {
            dialect: self.0.dialect,
            start: Start::Raw,
            format: format.clone(),
            tools: Vec::new(),
            must_call: false,
            allows_several_calls: false,
        };
        self.demand(prompt, demands)
    }

    fn demand(&self, prompt: Prompt, demands: Demands) -> Result<Prompt> {
        let prompt = Prompt {
            tools: demands.tools.as_slice().into(),
            format: demands.format.clone(),
            constraint: None,
            ..prompt
        };
        if prompt.tools.is_empty() && prompt.format == AnswerFormat::Text {
            return Ok(prompt);
        }
        let compiler = self.0.compiler.get_or_init(|| Compiler::new(self).map(Arc::new));
        let compiler = compiler.as_ref().map_err(|problem| Error::Request(problem.clone()))?;
        Ok(Prompt { constraint: Some(Arc::new(compiler.compile(demands)?)), ..prompt })
    }

    /// The text of [`Tokenizer::chat_prompt`], without the cost of encoding it.
    pub fn chat_text(&self, messages: &[Message], options: &TemplateOptions) -> Result<String> {
        let Masked { text, masks } = self.render(messages, options)?;
        Ok(masks.map(|masks| masks.unmask_text(&text)).unwrap_or(text))
    }

    fn render(&self, messages: &[Message], options: &TemplateOptions) -> Result<Masked> {
        let Tables { source, guard, dialect, .. } = &*self.0;
        let template = source.template.as_ref().ok_or_else(|| {
            Error::Request(format!("{}: the model has no chat template; give it raw text", source.path.display()))
        })?;
        if messages.is_empty() {
            return Err(Error::Request("a conversation needs at least one message".into()));
        }
        let token = |(&name, &id): (&&'static str, &u32)| (name, &*source.vocabulary.tokens[id as usize].text);
        let named: Vec<_> = source.named.iter().map(token).collect();
        let conversation = Conversation { messages: messages.into(), tools: options.offered_tools()?.into() };
        guard.render(&conversation, |masked| template.render(&masked.messages, &masked.tools, dialect, &named, options))
    }

    pub(crate) fn dialect(&self) -> &Dialect {
        &self.0.dialect
    }

    pub(crate) fn added_id(&self, text: &str) -> Option<u32> {
        self.0.source.vocabulary.added_id(text)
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
