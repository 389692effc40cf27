//! The `tokenizer.*` keys of a GGUF, in both directions.

use std::collections::BTreeMap;
use std::path::Path;

use ggml_rs::Value;

use super::limits::{MAX_MERGES, MAX_TEXT_BYTES, MAX_TOKENS, at_most};
use super::outline::{OfPipeline, Outline};
use super::pipeline::{Flags, Pipeline};
use super::pretokenizers;
use super::source::Source;
use super::vocabulary::{self, Alphabet, Kind, Token, Vocabulary};
use crate::template::Template;

pub(super) const MODEL: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";
const TOKENS: &str = "tokenizer.ggml.tokens";
const TYPES: &str = "tokenizer.ggml.token_type";
const SCORES: &str = "tokenizer.ggml.scores";
const MERGES: &str = "tokenizer.ggml.merges";
const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
const ADD_SPACE: &str = "tokenizer.ggml.add_space_prefix";
const TEMPLATE: &str = "tokenizer.chat_template";
/// Stop ids besides EOS.
const MORE_STOPS: [&str; 2] = ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
/// Our own keys, for what the standard ones leave a reader to guess.
const OUR_STOPS: &str = "tokenizer.ggml_rs.stop_ids";
const OUR_PIPELINE: &str = "tokenizer.ggml_rs.pipeline";

/// A role, its key, and the id that SentencePiece gives it by default.
const NAMED: [(&str, &str, Option<u32>); 4] = [
    ("bos_token", "tokenizer.ggml.bos_token_id", Some(1)),
    ("eos_token", "tokenizer.ggml.eos_token_id", Some(2)),
    ("unk_token", "tokenizer.ggml.unknown_token_id", Some(0)),
    ("pad_token", "tokenizer.ggml.padding_token_id", None),
];

/// Finding SentencePiece's merges takes the square of each token's length. This bounds the sum.
const MAX_CUTTING_WORK: usize = 1 << 27;

const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
const UNUSED: i64 = 5;
const BYTE: i64 = 6;

/// Typed access to keys. A key of the wrong type is an error.
pub(super) struct Keys<'m>(pub &'m BTreeMap<String, Value>);

impl<'m> Keys<'m> {
    pub(super) fn get<T>(&self, key: &str, read: impl Fn(&'m Value) -> Option<T>) -> Result<Option<T>, String> {
        self.0.get(key).map(|value| read(value).ok_or_else(|| format!("{key} has the wrong type or range"))).transpose()
    }

    fn list<T>(&self, key: &str, read: impl Fn(&'m Value) -> Option<T>) -> Result<Option<Vec<T>>, String> {
        self.get(key, |value| value.as_array()?.iter().map(&read).collect())
    }

    /// A list with an entry for each of `count` tokens.
    fn column<T>(
        &self,
        key: &str,
        count: usize,
        read: impl Fn(&'m Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>, String> {
        match self.list(key, read)? {
            Some(list) if list.len() < count => Err(format!("{key} has {} entries for {count} tokens", list.len())),
            list => Ok(list),
        }
    }
}

fn missing(key: &str) -> String {
    format!("the vocabulary is incomplete: {key} is missing or empty")
}

pub(super) fn as_id(value: &Value) -> Option<u32> {
    value.as_i64()?.try_into().ok()
}

/// What llama.cpp's converter calls an id with no text.
fn padding(id: usize) -> String {
    format!("[PAD{id}]")
}

pub(super) fn read(path: &Path, metadata: &BTreeMap<String, Value>) -> Result<Source, String> {
    let keys = Keys(metadata);
    let mut vocabulary = read_vocabulary(&keys)?;
    let is_sentencepiece = vocabulary.alphabet == Alphabet::SentencePiece;
    let our_stops = keys.list(OUR_STOPS, as_id)?;

    let mut named = BTreeMap::new();
    for (name, key, default) in NAMED {
        let Some(id) = keys.get(key, as_id)?.or(default.filter(|_| is_sentencepiece && our_stops.is_none())) else {
            continue;
        };
        // Converters have written -1 as an unsigned id. llama.cpp, too, passes over ids that are not tokens.
        if let Some(token) = vocabulary.tokens.get_mut(id as usize).filter(|token| token.kind != Kind::Unused) {
            if token.kind == Kind::Added || metadata.contains_key(key) && name != "pad_token" {
                token.kind = Kind::Control;
            }
            named.insert(name, id);
        }
    }

    let mut stop_ids = Vec::from_iter(named.get("eos_token").copied());
    for key in MORE_STOPS {
        stop_ids.extend(keys.get(key, as_id)?);
    }
    // A GGUF seldom lists all that the generation config did, so llama.cpp knows the rest by their text.
    stop_ids.extend(our_stops.unwrap_or_else(|| {
        let text_ends =
            ["<|endoftext|>", "<|end_of_text|>", "<eos>", "<\u{ff5c}end\u{2581}of\u{2581}sentence\u{ff5c}>"];
        let phi3_end = (is_sentencepiece && is_phi3(&keys)).then_some("<|assistant|>");
        vocabulary.turn_ends().chain(text_ends).chain(phi3_end).filter_map(|text| vocabulary.added_id(text)).collect()
    }));

    let pre_tokenizer = keys.get(PRE, Value::as_str)?.and_then(|name| pretokenizers::named(name).ok());
    let by_default = is_sentencepiece || pre_tokenizer.is_some_and(|known| known.add_bos);
    // Gemma 4 needs BOS, though its first files say otherwise. llama.cpp overrules them too.
    let add_bos = keys.get(ADD_BOS, Value::as_bool)?.unwrap_or(by_default) || is_gemma4(&keys);
    let template = keys.get(TEMPLATE, Value::as_str)?.and_then(|source| Template::new(path, source));
    Ok(Source { path: path.into(), vocabulary, named, add_bos, stop_ids, template })
}

fn is_phi3(keys: &Keys) -> bool {
    let names = ["general.architecture", "general.name"].into_iter().filter_map(|key| keys.0.get(key)?.as_str());
    names.map(str::to_lowercase).any(|name| name.contains("phi3") || name.contains("phi-3"))
}

/// Its tokens are spelled as SentencePiece's, but it lists merges and puts no space before the text.
fn is_gemma4(keys: &Keys) -> bool {
    keys.0.get(MODEL).and_then(Value::as_str) == Some("gemma4")
}

fn read_vocabulary(keys: &Keys) -> Result<Vocabulary, String> {
    let alphabet = match keys.get(MODEL, Value::as_str)?.ok_or_else(|| missing(MODEL))? {
        "gpt2" => Alphabet::ByteLevel,
        "llama" | "gemma4" => Alphabet::SentencePiece,
        other => {
            return Err(format!(
                "the tokeniser {other:?} is not supported; the supported ones are gpt2, llama, gemma4"
            ));
        }
    };
    let tokens = read_tokens(keys)?;
    let pipeline = match (keys.get(OUR_PIPELINE, Value::as_str)?, alphabet) {
        (Some(json), _) => OfPipeline::parse(json).map_err(|problem| format!("{OUR_PIPELINE}: {problem}"))?,
        (None, Alphabet::ByteLevel) => match keys.get(PRE, Value::as_str)? {
            // llama.cpp guesses, and warns that answers will be worse.
            None | Some("default") => {
                return Err(format!("{PRE} does not say how words are cut; use a newer GGUF of this model"));
            }
            Some(name) => Pipeline::byte_level(pretokenizers::named(name)?),
        },
        (None, Alphabet::SentencePiece) => {
            let mut pipeline =
                Pipeline::sentencepiece(keys.get(ADD_SPACE, Value::as_bool)?.unwrap_or(!is_gemma4(keys)));
            if is_phi3(keys) {
                let swallows =
                    |token: &Token| token.kind.is_added() && !["<unk>", "<s>", "<|endoftext|>"].contains(&&*token.text);
                let ids = (0..).zip(&tokens).filter(|(_, token)| swallows(token));
                pipeline.flags = ids.map(|(id, _)| (id, Flags { rstrip: true, ..Flags::default() })).collect();
            }
            pipeline
        }
    };
    let merges = if alphabet == Alphabet::ByteLevel || is_gemma4(keys) {
        let merges = keys.list(MERGES, Value::as_str)?.ok_or_else(|| missing(MERGES))?;
        let index = vocabulary::index(&tokens);
        merges.into_iter().map(|merge| vocabulary::parse_merge(&index, merge)).collect::<Result<_, _>>()?
    } else {
        let scores = keys.column(SCORES, tokens.len(), Value::as_f64)?.ok_or_else(|| missing(SCORES))?;
        merges_from_scores(&tokens, &scores)?
    };
    Ok(Vocabulary { alphabet, tokens, merges, pipeline })
}

/// The tokens by id, as the file spells them.
pub(super) fn read_tokens(keys: &Keys) -> Result<Vec<Token>, String> {
    let length = |key| keys.0.get(key).and_then(Value::as_array).map_or(0, <[Value]>::len);
    at_most(length(TOKENS), MAX_TOKENS, "tokens")?;
    at_most(length(MERGES), MAX_MERGES, "merges")?;
    let texts = keys.list(TOKENS, Value::as_str)?.filter(|texts| !texts.is_empty()).ok_or_else(|| missing(TOKENS))?;
    at_most(texts.iter().map(|text| text.len()).sum(), MAX_TEXT_BYTES, "bytes of tokens")?;
    let types = keys.column(TYPES, texts.len(), Value::as_i64)?.unwrap_or_else(|| vec![NORMAL; texts.len()]);
    let tokens = texts.into_iter().zip(types).enumerate().map(|(id, (text, code))| match code {
        _ if text.is_empty() || code == UNUSED || code != NORMAL && text == padding(id) => Token::default(),
        UNKNOWN | CONTROL | USER_DEFINED => {
            Token { text: text.into(), kind: Kind::of_added(text, code != USER_DEFINED) }
        }
        _ => Token { text: text.into(), kind: Kind::Piece },
    });
    let mut tokens: Vec<_> = tokens.collect();
    tokens.truncate(tokens.iter().rposition(|token| token.kind != Kind::Unused).ok_or_else(|| missing(TOKENS))? + 1);
    Ok(tokens)
}

/// SentencePiece joins the neighbours that make the best-scoring token, so every way to cut a token is a merge.
/// Among equal scores the longer left half comes first, which grows a run of spaces from its left as SentencePiece does.
pub(super) fn merges_from_scores(tokens: &[Token], scores: &[f64]) -> Result<Vec<[u32; 2]>, String> {
    let pieces = tokens.iter().zip(scores).filter(|(token, _)| token.kind == Kind::Piece);
    let work = pieces.clone().map(|(token, _)| token.text.len().saturating_pow(2)).fold(0, usize::saturating_add);
    at_most(work, MAX_CUTTING_WORK, "as the sum of its tokens' squared lengths")?;
    let (index, mut merges) = (vocabulary::index(tokens), Vec::new());
    for (token, &score) in pieces {
        let length = token.text.chars().count() as u32;
        for (before, (at, _)) in (0u32..).zip(token.text.char_indices()).skip(1) {
            let (left, right) = token.text.split_at(at);
            if let Some(pair) = index.get(left).and_then(|&left| Some([left, *index.get(right)?])) {
                merges.push((score, (before, length - before), pair));
                at_most(merges.len(), MAX_MERGES, "merges or more")?;
            }
        }
    }
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
    Ok(merges.into_iter().map(|(_, _, pair)| pair).collect())
}

/// Each token scores less the later its first merge comes. Those that no merge makes score least.
fn scores_from_merges(vocabulary: &Vocabulary, rows: usize) -> Vec<f32> {
    let index = vocabulary::index(&vocabulary.tokens);
    let mut scores = vec![-1e9_f32; rows];
    for (rank, halves) in vocabulary.merge_texts().enumerate() {
        if let Some(&id) = index.get(&*halves.concat()).filter(|&&id| (id as usize) < rows) {
            scores[id as usize] = scores[id as usize].max(-1.0 - rank as f32);
        }
    }
    scores
}

pub(super) fn write(source: &Source, rows: usize) -> Result<BTreeMap<String, Value>, String> {
    let Source { vocabulary, named, stop_ids, .. } = source;
    let Vocabulary { tokens, pipeline, alphabet, .. } = vocabulary;
    // Gemma 3's text-only models have no row for the token that stands for an image.
    if tokens.iter().skip(rows).any(|token| token.kind == Kind::Piece) {
        return Err(format!("the vocabulary has {} tokens, but the model has only {rows} embeddings", tokens.len()));
    }
    let mut metadata = BTreeMap::new();
    let mut set = |key: &str, value| metadata.insert(key.to_owned(), value);

    let entry = |id: usize| {
        let Some(token) = tokens.get(id).filter(|token| token.kind != Kind::Unused) else {
            return (padding(id), UNUSED);
        };
        let is_sentencepiece = *alphabet == Alphabet::SentencePiece;
        let code = match token.kind {
            Kind::Control if is_sentencepiece && &*token.text == "<unk>" => UNKNOWN,
            Kind::Control => CONTROL,
            Kind::Added => USER_DEFINED,
            _ if is_sentencepiece && token.fallback_byte().is_some() => BYTE,
            _ => NORMAL,
        };
        (token.text.to_string(), code)
    };
    let (texts, types) =
        (0..rows).map(entry).map(|(text, code)| (Value::String(text), Value::I32(code as i32))).unzip();
    set(TOKENS, Value::Array(texts));
    set(TYPES, Value::Array(types));

    if *alphabet == Alphabet::ByteLevel {
        let name = pipeline
            .name()
            .ok_or_else(|| format!("GGUF has no name for this pre-tokeniser; {}", pretokenizers::supported()))?;
        set(MODEL, Value::String("gpt2".into()));
        set(PRE, Value::String(name.into()));
        set(MERGES, Value::Array(vocabulary.merge_texts().map(|halves| Value::String(halves.join(" "))).collect()));
    } else {
        set(MODEL, Value::String("llama".into()));
        set(PRE, Value::String("default".into()));
        set(SCORES, Value::Array(scores_from_merges(vocabulary, rows).into_iter().map(Value::F32).collect()));
        set(ADD_SPACE, Value::Bool(pipeline.adds_space()));
    }

    // llama.cpp would make up an EOS if there were none.
    let eos = named.get("eos_token").or(stop_ids.first());
    for (name, key, _) in NAMED {
        if let Some(&id) = if name == "eos_token" { eos } else { named.get(name) } {
            set(key, Value::U32(id));
        }
    }
    for (key, &id) in MORE_STOPS.into_iter().zip(stop_ids.iter().rev().filter(|&id| Some(id) != eos)) {
        set(key, Value::U32(id));
    }
    set(ADD_BOS, Value::Bool(source.add_bos && named.contains_key("bos_token")));
    if let Some(template) = &source.template {
        set(TEMPLATE, Value::String(template.source.clone()));
    }
    if !stop_ids.is_empty() {
        set(OUR_STOPS, Value::Array(stop_ids.iter().copied().map(Value::U32).collect()));
    }
    set(OUR_PIPELINE, Value::String(serde_json::to_string(pipeline).map_err(|error| error.to_string())?));
    Ok(metadata)
}
