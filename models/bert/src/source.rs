//! A model's files, opened and checked against each other and against their task.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ggml_chat::WordPiece;
use ggml_common::{Error, Reporter, Result};
use ggml_files::{config_path, read_json};
use ggml_rs::{Checkpoint, Role};

use crate::config::Config;
use crate::modules::Modules;
use crate::names::{self, Names};
use crate::pooling::Pooling;

const POOLING_TYPE: &str = "bert.pooling_type";
/// `[CLS]`, `[SEP]` twice, and a piece of text.
const MIN_TOKENS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Embed,
    Rerank,
}

/// All that is known of a model before its weights are read.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub config: Config,
    pub pooling: Pooling,
    pub normalizes: bool,
    pub lowercases: bool,
    pub max_tokens: usize,
}

pub(crate) struct Source {
    pub checkpoint: Checkpoint,
    pub names: &'static Names,
    pub settings: Settings,
    pub tokenizer: WordPiece,
    pub roles: BTreeMap<String, Role>,
}

/// [`ggml_files::locate`]. A model that cannot do `task` is refused before its weights are downloaded.
pub(crate) fn locate(name: &Path, task: Task, progress: &Reporter) -> Result<PathBuf> {
    ggml_files::locate_if(name, progress, |path| Source::open(path, task).map(drop))
}

impl Source {
    /// It reads no tensor.
    pub(crate) fn open(path: &Path, task: Task) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let (names, wrong) = (Names::of(&checkpoint), |problem: String| Error::model(path, problem));
        let (config, modules, tokenizer) = if checkpoint.is_gguf() {
            let config = Config::of_gguf(&checkpoint, names).map_err(wrong)?;
            (config, gguf_modules(&checkpoint), WordPiece::from_gguf(&checkpoint)?)
        } else {
            let path = config_path(path);
            let config = Config::of_json(&read_json(&path)?).map_err(|problem| Error::model(&path, problem))?;
            let folder = path.parent().unwrap_or(path.as_path());
            (config, Modules::read(folder)?, WordPiece::from_folder(folder)?)
        };

        let pooling = match task {
            Task::Embed => check_embedder(&checkpoint, names, &modules),
            Task::Rerank => check_reranker(&checkpoint, names, &config),
        };
        let pooling = pooling.map_err(wrong)?;
        let roles = names.roles(config.layers, task == Task::Rerank);
        // A tensor too many means a feature that we lack.
        let is_known = |name: &str| roles.contains_key(name) || names::is_spare(name);
        if let Some(info) = checkpoint.tensors().find(|info| !is_known(&info.name)) {
            return Err(wrong(format!("tensor `{}` is no part of a BERT of {} layers", info.name, config.layers)));
        }
        if tokenizer.vocab_size() > config.vocab {
            let (tokens, rows) = (tokenizer.vocab_size(), config.vocab);
            return Err(wrong(format!("the vocabulary has {tokens} tokens, but the model has only {rows} embeddings")));
        }
        let max_tokens = modules.max_tokens.or(tokenizer.max_tokens()).unwrap_or(usize::MAX).min(config.positions);
        if max_tokens < MIN_TOKENS {
            return Err(wrong(format!("the model's length is {max_tokens} tokens, which leaves no room for a text")));
        }
        let normalizes = modules.normalizes && task == Task::Embed;
        let settings = Settings { config, pooling, normalizes, lowercases: modules.lowercases, max_tokens };
        Ok(Self { checkpoint, names, settings, tokenizer, roles })
    }
}

/// A GGUF does not say whether to normalise, and llama.cpp's server does so.
fn gguf_modules(checkpoint: &Checkpoint) -> Modules {
    let pooling = match checkpoint.metadata().get(POOLING_TYPE).and_then(|code| code.as_i64()) {
        Some(1) => Some(Pooling::Mean),
        Some(2) => Some(Pooling::Cls),
        Some(3) => Some(Pooling::Last),
        _ => None,
    };
    Modules { pooling, normalizes: true, ..Modules::default() }
}

fn weight_shape<'c>(checkpoint: &'c Checkpoint, layer: &str) -> Option<&'c [usize]> {
    checkpoint.tensor(&format!("{layer}.weight")).map(|info| &info.shape[..])
}

/// A guess at the pooling would give vectors that look right and are not.
fn check_embedder(checkpoint: &Checkpoint, names: &Names, modules: &Modules) -> Result<Pooling, String> {
    if weight_shape(checkpoint, names.classifier).is_some() {
        return Err("this model has a classifier, as a reranker does, and gives no embeddings".into());
    }
    modules.pooling.ok_or_else(|| match checkpoint.is_gguf() {
        true => format!("`{POOLING_TYPE}` must say how to pool: 1 for the mean, 2 for [CLS] or 3 for the last token"),
        false => {
            "the model does not say how to pool: it needs sentence-transformers' modules.json, with Pooling".into()
        }
    })
}

fn check_reranker(checkpoint: &Checkpoint, names: &Names, config: &Config) -> Result<Pooling, String> {
    let Names { pooler, classifier, .. } = names;
    match weight_shape(checkpoint, classifier) {
        None => Err(format!("this model is no reranker: it has no tensor `{classifier}.weight`")),
        Some(&[labels, _]) if labels != 1 => Err(format!("the classifier has {labels} labels, and a reranker has one")),
        Some(_) if checkpoint.is_gguf() && weight_shape(checkpoint, pooler).is_none() => Err(format!(
            "tensor `{pooler}.weight` is missing. It is BERT's pooler, which llama.cpp's converter drops, and without \
             which the scores are not the model's: load the safetensors instead"
        )),
        Some(_) if config.segments < 2 => Err("the model has one token type, and a pair of texts needs two".into()),
        Some(_) => Ok(Pooling::Cls),
    }
}
