//! BERT's tokeniser, from a folder or a GGUF.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use ggml_rs::Checkpoint;
use serde::Deserialize;
use serde_json::{Value, json};

use super::encoder::Encoder;
use super::folder::{self, File};
use super::gguf::{self, Keys, as_id};
use super::limits::{MAX_FILE_BYTES, at_most};
use super::outline::OfWordPieceFile;
use super::pipeline::{self, Flags, Pipeline, SPACE};
use super::vocabulary::{self, Kind, Token, quoted};

/// What a piece starts with if it continues a word.
const CONTINUATION: &str = "##";
/// A longer word is the unknown token. A GGUF has no key for this.
const USUAL_WORD_CHARS: usize = 100;
/// Cutting a word can take the cube of its length.
const MAX_WORD_CHARS: usize = 256;

/// Turns text into the ids of an encoder such as BERT. Text cannot spell a control token: `[SEP]` is punctuation and a word.
pub struct WordPiece {
    path: PathBuf,
    encoder: Encoder,
    vocab_size: usize,
    cls: u32,
    sep: u32,
    max_tokens: Option<usize>,
}

/// What either format says.
struct Source {
    tokens: Vec<Token>,
    pipeline: Pipeline,
    cls: u32,
    sep: u32,
    unknown: u32,
    max_word_chars: usize,
    max_tokens: Option<usize>,
}

#[derive(Deserialize)]
struct Model {
    vocab: HashMap<Box<str>, u32>,
    unk_token: String,
    continuing_subword_prefix: String,
    max_input_chars_per_word: usize,
}

/// `tokenizer_config.json`.
#[derive(Default, Deserialize)]
struct TokenizerConfig {
    tokenizer_class: Option<String>,
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
    tokenize_chinese_chars: Option<bool>,
    /// It is 10³⁰ for no limit.
    model_max_length: Option<f64>,
}

impl WordPiece {
    /// Reads a model folder as transformers writes it. Only `tokenizer.json` is required.
    pub fn from_folder(folder: impl AsRef<Path>) -> Result<Self> {
        let path = folder.as_ref().join("tokenizer.json");
        let file = folder::read_large::<OfWordPieceFile, _>(&path, MAX_FILE_BYTES)?;
        let config = folder::read_config(&folder.as_ref().join("tokenizer_config.json"))?;
        let source = Source::of_folder(file, &config);
        source.and_then(|source| Self::new(&path, source)).map_err(|problem| Error::model(&path, problem))
    }

    /// Reads the vocabulary in a GGUF's metadata.
    pub fn from_gguf(checkpoint: &Checkpoint) -> Result<Self> {
        let (path, source) = (checkpoint.path(), Source::of_gguf(&Keys(checkpoint.metadata())));
        source.and_then(|source| Self::new(path, source)).map_err(|problem| Error::model(path, problem))
    }

    fn new(path: &Path, source: Source) -> Result<Self, String> {
        let Source { mut tokens, pipeline, cls, sep, unknown, max_word_chars, max_tokens } = source;
        at_most(max_word_chars, MAX_WORD_CHARS, "as `max_input_chars_per_word`")?;
        for (name, id) in [("[CLS]", cls), ("[SEP]", sep), ("[UNK]", unknown)] {
            let token = tokens.get_mut(id as usize).filter(|token| token.kind != Kind::Unused);
            token.ok_or_else(|| format!("the id of {name} is {id}, which is not a token"))?.kind = Kind::Control;
        }
        let encoder = Encoder::wordpiece(&tokens, &pipeline, unknown, max_word_chars)?;
        Ok(Self { path: path.into(), encoder, vocab_size: tokens.len(), cls, sep, max_tokens })
    }

    /// The pieces of `text`, without [`WordPiece::cls`] and [`WordPiece::sep`], and however many they are.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encoder.encode(text, None).map_err(|problem| Error::model(&self.path, problem))
    }

    /// The id that starts a sequence.
    pub fn cls(&self) -> u32 {
        self.cls
    }

    /// The id that ends each text of a sequence.
    pub fn sep(&self) -> u32 {
        self.sep
    }

    /// One more than the largest id.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// `model_max_length`, if the files have it.
    pub fn max_tokens(&self) -> Option<usize> {
        self.max_tokens
    }
}

impl fmt::Debug for WordPiece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WordPiece")
            .field("path", &self.path)
            .field("vocab_size", &self.vocab_size)
            .finish_non_exhaustive()
    }
}

impl Source {
    fn of_folder(file: File<Model>, config: &TokenizerConfig) -> Result<Self, String> {
        let File { added_tokens, normalizer, pre_tokenizer, post_processor, model } = file;
        if model.continuing_subword_prefix != CONTINUATION {
            let prefix = quoted(&model.continuing_subword_prefix);
            return Err(format!("`continuing_subword_prefix` is {prefix}, and only {CONTINUATION:?} is supported"));
        }
        // transformers' `BertTokenizer` follows its own options, whatever `tokenizer.json` does.
        let mut pipeline = match config.tokenizer_class.as_deref() {
            Some("BertTokenizer" | "BertTokenizerFast") => {
                let mut pipeline = bert_pipeline(config.do_lower_case, config.strip_accents);
                pipeline.normalizer["handle_chinese_chars"] = config.tokenize_chinese_chars.unwrap_or(true).into();
                pipeline
            }
            None | Some("PreTrainedTokenizerFast" | "TokenizersBackend") => {
                Pipeline { normalizer, pre_tokenizer, ..Pipeline::default() }
            }
            Some(other) => return Err(format!("the `tokenizer_class` {} is not supported", quoted(other))),
        };
        let tokens = folder::tokens_by_id(model.vocab, added_tokens, &mut pipeline)?;
        let unknown = vocabulary::index(&tokens).get(&*model.unk_token).copied();
        let unknown = unknown.ok_or_else(|| format!("the `unk_token` {} is not a token", quoted(&model.unk_token)))?;
        let [cls, sep] = cls_and_sep(&post_processor)
            .ok_or("the `post_processor` is not BERT's, which writes `[CLS] A [SEP]` and then `B [SEP]`")?;
        let max_tokens = config.model_max_length.map(|length| length as usize);
        Ok(Self { tokens, pipeline, cls, sep, unknown, max_word_chars: model.max_input_chars_per_word, max_tokens })
    }

    /// The defaults are llama.cpp's.
    fn of_gguf(keys: &Keys) -> Result<Self, String> {
        match keys.get(gguf::MODEL, ggml_rs::Value::as_str)?.unwrap_or_default() {
            "bert" => {}
            other => return Err(format!("the tokeniser is {}; only WordPiece is supported for BERT", quoted(other))),
        }
        let flag = |name| keys.get(&format!("tokenizer.ggml.normalizer.{name}"), ggml_rs::Value::as_bool);
        let id = |name| keys.get(&format!("tokenizer.ggml.{name}_token_id"), as_id);
        let mut pipeline = bert_pipeline(flag("lowercase")?, flag("strip_accents")?);
        let mut tokens = gguf::read_tokens(keys)?;
        for (id, token) in (0..).zip(&mut tokens).filter(|(_, token)| token.kind.is_text()) {
            // A GGUF marks the pieces that start a word, and not those that continue one.
            token.text = token
                .text
                .strip_prefix(SPACE)
                .map_or_else(|| format!("{CONTINUATION}{}", token.text).into(), Box::from);
            if token.kind == Kind::Added {
                pipeline.flags.insert(id, Flags { normalized: true, ..Flags::default() });
            }
        }
        Ok(Self {
            tokens,
            pipeline,
            cls: id("cls")?.or(id("bos")?).unwrap_or(101),
            sep: id("seperator")?.unwrap_or(102),
            unknown: id("unknown")?.unwrap_or(100),
            max_word_chars: USUAL_WORD_CHARS,
            max_tokens: None,
        })
    }
}

/// Text is lowercased by default, and loses its accents by default if it is.
fn bert_pipeline(lowercase: Option<bool>, strip_accents: Option<bool>) -> Pipeline {
    let normalizer = json!({
        "type": "BertNormalizer",
        "clean_text": true,
        "handle_chinese_chars": true,
        "strip_accents": strip_accents,
        "lowercase": lowercase.unwrap_or(true),
    });
    Pipeline { normalizer, pre_tokenizer: json!({"type": "BertPreTokenizer"}), ..Pipeline::default() }
}

/// The ids around a text, if the post-processor lays out one text and a pair as BERT's does.
fn cls_and_sep(post_processor: &Value) -> Option<[u32; 2]> {
    let [step] = pipeline::steps(post_processor)[..] else { return None };
    let id = |id: &Value| u32::try_from(id.as_u64()?).ok();
    if step["type"] == "BertProcessing" {
        return Some([id(&step["cls"][1])?, id(&step["sep"][1])?]);
    }
    let [cls, sep] = [0, 2].map(|at| step["single"][at]["SpecialToken"]["id"].as_str());
    let (cls, sep) = (cls?, sep?);
    let special = |name, segment| json!({"SpecialToken": {"id": name, "type_id": segment}});
    let text = |name, segment| json!({"Sequence": {"id": name, "type_id": segment}});
    let pair = [special(cls, 0), text("A", 0), special(sep, 0), text("B", 1), special(sep, 1)];
    if *step["single"].as_array()? != pair[..3] || *step["pair"].as_array()? != pair {
        return None;
    }
    Some([id(&step["special_tokens"][cls]["ids"][0])?, id(&step["special_tokens"][sep]["ids"][0])?])
}
