//! The files in which sentence-transformers says what comes before and after the encoder.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use ggml_common::{Error, Result};
use ggml_files::{read_json, read_json_or_default};
use serde::Deserialize;
use serde_json::Value;

use crate::pooling::Pooling;

/// What a folder with none of these files gets is the default.
#[derive(Default)]
pub(crate) struct Modules {
    pub pooling: Option<Pooling>,
    pub normalizes: bool,
    pub max_tokens: Option<usize>,
    pub lowercases: bool,
}

/// An entry of `modules.json`.
#[derive(Deserialize)]
struct Module {
    r#type: String,
    path: String,
}

/// `sentence_bert_config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TransformerConfig {
    max_seq_length: Option<usize>,
    do_lower_case: bool,
}

/// `config_sentence_transformers.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelConfig {
    prompts: BTreeMap<String, Option<String>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<usize>,
}

impl Modules {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        check_model_config(&folder.join("config_sentence_transformers.json"))?;
        let TransformerConfig { max_seq_length, do_lower_case } =
            read_json_or_default(&folder.join("sentence_bert_config.json"))?;
        let mut modules = Self { max_tokens: max_seq_length, lowercases: do_lower_case, ..Self::default() };

        let path = folder.join("modules.json");
        for (index, module) in read_json_or_default::<Vec<Module>>(&path)?.iter().enumerate() {
            let class = module.r#type.strip_prefix("sentence_transformers.").and_then(|rest| rest.rsplit('.').next());
            let is_inside = Path::new(&module.path).components().all(|part| matches!(part, Component::Normal(_)));
            match (index, class) {
                (0, Some("Transformer")) if module.path.is_empty() => {}
                (1, Some("Pooling")) if is_inside => {
                    modules.pooling = Some(read_pooling(&folder.join(&module.path).join("config.json"))?);
                }
                (2, Some("Normalize")) => modules.normalizes = true,
                _ => {
                    let problem = format!(
                        "module {index}, a {:.100} in \"{:.100}\", is not supported; the modules may be a Transformer in \
                         the model's own folder, then Pooling, then Normalize",
                        module.r#type, module.path
                    );
                    return Err(Error::model(&path, problem));
                }
            }
        }
        Ok(modules)
    }
}

/// Refuses the settings that would change every vector.
fn check_model_config(path: &Path) -> Result<()> {
    let ModelConfig { prompts, default_prompt_name, truncate_dim } = read_json_or_default(path)?;
    let prompt = default_prompt_name.and_then(|name| prompts.get(&name)?.clone());
    match (prompt.filter(|prompt| !prompt.is_empty()), truncate_dim) {
        (Some(_), _) => Err(Error::model(path, "`default_prompt_name` is not supported")),
        (_, Some(_)) => Err(Error::model(path, "`truncate_dim` is not supported")),
        _ => Ok(()),
    }
}

/// Later versions name the modes in `pooling_mode`, and earlier ones have a flag for each.
fn read_pooling(path: &Path) -> Result<Pooling> {
    let config: BTreeMap<String, Value> = read_json(path)?;
    let modes: Vec<&str> = match config.get("pooling_mode") {
        Some(Value::Array(modes)) => modes.iter().map(|mode| mode.as_str().unwrap_or_default()).collect(),
        Some(mode) => vec![mode.as_str().unwrap_or_default()],
        None => {
            let set = config.iter().filter(|&(_, flag)| *flag == true);
            set.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect()
        }
    };
    match modes[..] {
        ["mean" | "mean_tokens"] => Ok(Pooling::Mean),
        ["cls" | "cls_token"] => Ok(Pooling::Cls),
        ["lasttoken"] => Ok(Pooling::Last),
        _ => {
            let modes = format!("{modes:?}");
            Err(Error::model(
                path,
                format!("the pooling {modes:.200} is not supported; it may be one of mean, cls, lasttoken"),
            ))
        }
    }
}
