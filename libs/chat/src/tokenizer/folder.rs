//! Reads the tokeniser files of a model folder.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ggml_common::{Error, Result};
use ggml_files::{is_there, read_json_or_default};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::limits::{MAX_CONFIG_BYTES, MAX_FILE_BYTES, MAX_TOKENS, read_text};
use super::outline::{OfConfig, OfFile, Outline, SUPPORTED};
use super::pipeline::{self, Flags, Pipeline, SPACE};
use super::source::Source;
use super::vocabulary::{self, Alphabet, Kind, Token, Vocabulary, quoted};
use crate::template::Template;

/// A template has a lower limit of its own, but a model whose template passes that one still takes raw text.
const MAX_TEMPLATE_FILE_BYTES: usize = 1 << 20;

/// `tokenizer.json`. Its truncation and padding are not read.
#[derive(Deserialize)]
pub(super) struct File<Model> {
    #[serde(default)]
    pub added_tokens: Vec<Added>,
    #[serde(default)]
    pub normalizer: Value,
    #[serde(default)]
    pub pre_tokenizer: Value,
    #[serde(default)]
    pub post_processor: Value,
    pub model: Model,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: HashMap<Box<str>, u32>,
    merges: Vec<Merge>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

/// Both halves in one allocation, as there are so many.
#[derive(Deserialize)]
#[serde(from = "WrittenMerge")]
struct Merge {
    text: Box<str>,
    /// Where the second half starts, unless a space marks it.
    cut: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge is neither a string nor a pair of them")]
enum WrittenMerge {
    Joined(Box<str>),
    Pair([Box<str>; 2]),
}

impl From<WrittenMerge> for Merge {
    fn from(written: WrittenMerge) -> Self {
        match written {
            WrittenMerge::Joined(text) => Self { text, cut: None },
            WrittenMerge::Pair(halves) => Self { text: halves.concat().into(), cut: Some(halves[0].len() as u32) },
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Added {
    id: Option<u32>,
    content: Box<str>,
    #[serde(default)]
    special: bool,
    #[serde(flatten)]
    flags: Flags,
}

/// `tokenizer_config.json`.
#[derive(Default, Deserialize)]
struct TokenizerConfig {
    added_tokens_decoder: Option<BTreeMap<u32, Added>>,
    add_bos_token: Option<bool>,
    add_prefix_space: Option<bool>,
    legacy: Option<bool>,
    tokenizer_class: Option<String>,
    chat_template: Option<Templates>,
    bos_token: Option<Named>,
    eos_token: Option<Named>,
    unk_token: Option<Named>,
    pad_token: Option<Named>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a token is neither a string nor an object with `content`")]
enum Named {
    Text(String),
    Object { content: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`chat_template` is neither a string nor a list of named templates")]
enum Templates {
    One(String),
    Several(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

/// `config.json` and `generation_config.json`.
#[derive(Default, Deserialize)]
struct ModelConfig {
    model_type: Option<String>,
    eos_token_id: Option<Ids>,
}

/// Some files write -1 for no id.
#[derive(Deserialize)]
#[serde(untagged, expecting = "`eos_token_id` is neither an id nor a list of ids")]
enum Ids {
    One(i64),
    Several(Vec<i64>),
}

pub(super) fn read(folder: &Path) -> Result<Source> {
    let (path, config_path) = (folder.join("tokenizer.json"), folder.join("tokenizer_config.json"));
    let mut file: File<Bpe> = read_large::<OfFile, _>(&path, MAX_FILE_BYTES)?;
    let mut config: TokenizerConfig = read_config(&config_path)?;
    let generation: ModelConfig = read_json_or_default(&folder.join("generation_config.json"))?;
    let model: ModelConfig = read_json_or_default(&folder.join("config.json"))?;

    let added_bos = added_bos(&file.post_processor);
    let listed = config.added_tokens_decoder.take().unwrap_or_default();
    file.added_tokens.extend(listed.into_iter().map(|(id, added)| Added { id: Some(id), ..added }));
    let mut vocabulary = vocabulary_of(file).map_err(|problem| Error::model(&path, problem))?;
    if model.model_type.as_deref() != Some("phi3") {
        follow_llama_class(&mut vocabulary, &config);
    }

    let mut named = BTreeMap::new();
    let TokenizerConfig { bos_token, eos_token, unk_token, pad_token, .. } = config;
    for (name, token) in
        [("bos_token", bos_token), ("eos_token", eos_token), ("unk_token", unk_token), ("pad_token", pad_token)]
    {
        let Some(Named::Text(text) | Named::Object { content: text }) = token else { continue };
        if let Some(id) = vocabulary.tokens.iter().position(|token| *token.text == text && !text.is_empty()) {
            // Some models pad with an ordinary token, which text still needs.
            if name != "pad_token" || vocabulary.tokens[id].kind.is_added() {
                vocabulary.tokens[id].kind = Kind::Control;
            }
            named.insert(name, id as u32);
        }
    }
    if let Some(Some(id)) = added_bos {
        if id as usize >= vocabulary.tokens.len() {
            return Err(Error::model(&path, format!("the post-processor adds the id {id}, which is not a token")));
        }
        named.insert("bos_token", id);
    }
    let add_bos = added_bos.map_or(config.add_bos_token == Some(true), |id| id.is_some());

    let template = read_template(folder, &config_path, config.chat_template)?;
    let declared = [generation.eos_token_id, model.eos_token_id].into_iter().flatten().flat_map(|ids| match ids {
        Ids::One(id) => vec![id],
        Ids::Several(ids) => ids,
    });
    let is_used = |end: &&str| template.as_ref().is_some_and(|template| template.source.contains(end));
    let turn_ends = vocabulary.turn_ends().filter(is_used).filter_map(|end| vocabulary.added_id(end));
    let stop_ids =
        declared.filter_map(|id| id.try_into().ok()).chain(named.get("eos_token").copied()).chain(turn_ends).collect();
    Ok(Source { path, vocabulary, named, add_bos, stop_ids, template })
}

/// `tokenizer_config.json`, which need not be there.
pub(super) fn read_config<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    if is_there(path) { read_large::<OfConfig, _>(path, MAX_CONFIG_BYTES) } else { Ok(T::default()) }
}

pub(super) fn read_large<O: Outline, T: DeserializeOwned>(path: &Path, most_bytes: usize) -> Result<T> {
    O::parse(&read_text(path, most_bytes)?).map_err(|problem| Error::model(path, problem))
}

/// What the post-processor puts before a text, or `None` if it has no template to say so.
fn added_bos(post_processor: &Value) -> Option<Option<u32>> {
    let template = pipeline::steps(post_processor).into_iter().find(|step| step["type"] == "TemplateProcessing")?;
    let name = template["single"][0]["SpecialToken"]["id"].as_str();
    Some(name.and_then(|name| template["special_tokens"][name]["ids"][0].as_u64()?.try_into().ok()))
}

fn vocabulary_of(file: File<Bpe>) -> Result<Vocabulary, String> {
    let File { added_tokens, normalizer, pre_tokenizer, model, .. } = file;
    let mut pipeline =
        Pipeline { normalizer, pre_tokenizer, ignore_merges: model.ignore_merges, flags: BTreeMap::new() };
    let has_affixes =
        [model.continuing_subword_prefix, model.end_of_word_suffix].iter().flatten().any(|affix| !affix.is_empty());
    let alphabet = match (has_affixes, pipeline.has("ByteLevel"), model.byte_fallback) {
        (false, true, _) => Alphabet::ByteLevel,
        (false, false, true) => Alphabet::SentencePiece,
        _ => return Err(format!("the tokeniser is another kind of BPE; {SUPPORTED}")),
    };

    let tokens = tokens_by_id(model.vocab, added_tokens, &mut pipeline)?;
    let index = vocabulary::index(&tokens);
    let merges = model.merges.into_iter().map(|Merge { text, cut }| match cut.map(|cut| text.split_at(cut as usize)) {
        Some((left, right)) => vocabulary::merge_ids(&index, left, right),
        None => vocabulary::parse_merge(&index, &text),
    });
    let merges = merges.collect::<Result<_, _>>()?;
    Ok(Vocabulary { alphabet, tokens, merges, pipeline })
}

/// It also gives `pipeline` the flags of the added tokens.
pub(super) fn tokens_by_id(
    vocab: HashMap<Box<str>, u32>,
    added_tokens: Vec<Added>,
    pipeline: &mut Pipeline,
) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::<Token>::new();
    let mut place = |id: u32, token: Token| {
        let id = id as usize;
        if id >= MAX_TOKENS {
            return Err(format!("the token {} has the id {id}; the limit is {MAX_TOKENS} ids", quoted(&token.text)));
        }
        tokens.resize(tokens.len().max(id + 1), Token::default());
        if tokens[id].kind == Kind::Piece && token.kind == Kind::Piece {
            let (first, second) = (quoted(&tokens[id].text), quoted(&token.text));
            return Err(format!("the tokens {first} and {second} both have the id {id}"));
        }
        tokens[id] = token;
        Ok(())
    };
    for (text, id) in vocab {
        place(id, Token { text, kind: Kind::Piece })?;
    }
    for Added { id, content, special, flags } in added_tokens {
        let id = id.ok_or_else(|| format!("the added token {} has no id", quoted(&content)))?;
        place(id, Token { kind: Kind::of_added(&content, special), text: content })?;
        pipeline.flags.insert(id, flags);
    }
    pipeline.flags.retain(|_, flags| *flags != Flags::default());
    if tokens.is_empty() {
        return Err("the vocabulary is empty".into());
    }
    Ok(tokens)
}

/// transformers' `LlamaTokenizer` treats spaces as its own options say, whatever `tokenizer.json` does.
fn follow_llama_class(vocabulary: &mut Vocabulary, config: &TokenizerConfig) {
    let is_llama = matches!(config.tokenizer_class.as_deref(), Some("LlamaTokenizer" | "LlamaTokenizerFast"));
    if is_llama && vocabulary.alphabet == Alphabet::SentencePiece {
        let scheme = match (config.add_prefix_space, config.legacy) {
            (Some(false), _) => "never",
            (_, Some(true)) => "always",
            _ => "first",
        };
        vocabulary.pipeline.normalizer = Value::Null;
        vocabulary.pipeline.pre_tokenizer =
            json!({"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": false});
    }
}

/// `chat_template.jinja` comes before the template in the config.
fn read_template(folder: &Path, config_path: &Path, in_config: Option<Templates>) -> Result<Option<Template>> {
    let path = folder.join("chat_template.jinja");
    if is_there(&path) {
        return Ok(Template::new(&path, &read_text(&path, MAX_TEMPLATE_FILE_BYTES)?));
    }
    let source = in_config.and_then(|templates| match templates {
        Templates::One(source) => Some(source),
        Templates::Several(all) => all.into_iter().find(|named| named.name == "default").map(|named| named.template),
    });
    Ok(source.and_then(|source| Template::new(config_path, &source)))
}
