//! Finds a model's three files: the language model, Mimi and the tokeniser.

use std::path::{Path, PathBuf};

use ggml_common::{Error, Result};
use ggml_files::{config_path, locate};

use crate::MoshiOptions;
use crate::config::Settings;

const WEIGHTS: [&str; 2] = ["model.safetensors", "model.q8.gguf"];
const MIMI: &str = "tokenizer-e351c8d8-checkpoint125.safetensors";
const TOKENIZER: &str = "tokenizer_spm_32k_3.model";
const VOICES: &str = "voices.tgz";

pub(crate) struct Files {
    pub(crate) weights: PathBuf,
    pub(crate) mimi: PathBuf,
    pub(crate) tokenizer: PathBuf,
    /// Where PersonaPlex's voices would be. In the Hub's cache, they may have yet to be fetched.
    pub(crate) voices: Option<PathBuf>,
    pub(crate) settings: Settings,
}

impl Files {
    /// Files that the options do not name lie beside the weights, on disk or on the Hub.
    pub(crate) fn find(name: &Path, options: &MoshiOptions) -> Result<Self> {
        let find = |name: &Path| locate(name, &options.load.progress);
        // A mistake in these shows before gigabytes are downloaded.
        let [mimi, tokenizer] = [&options.mimi, &options.tokenizer].map(|given| given.as_deref().map(find).transpose());
        let (mimi, tokenizer, found) = (mimi?, tokenizer?, find(name)?);
        // `find` checks a file in the Hub's cache, and fetches one that is missing there from the same commit.
        let config = config_path(&found);
        let config = if config.exists() { find(&config)? } else { config };
        let settings = Settings::read(&config)?;
        let plain = |stated: &Option<String>| match stated {
            Some(file) if Path::new(file).file_name() != Some(file.as_ref()) => {
                Err(Error::model(&config, format!("{file:?} is not the name of a file in this folder")))
            }
            _ => Ok(stated.clone()),
        };
        let companion = |stated, usual: &str, what: &str| {
            let file = plain(stated)?.unwrap_or(usual.into());
            let beside = config.with_file_name(&file);
            if name.exists() && !beside.exists() {
                return Err(Error::model(name, format!("{file} is not beside the weights: give {what}'s path")));
            }
            find(&beside)
        };
        let candidates = plain(&settings.moshi_name)?.into_iter().chain(WEIGHTS.map(String::from));
        let weights = match candidates.map(|file| found.join(file)).find(|path| path.exists()) {
            Some(weights) => find(&weights)?,
            None if found.is_dir() => {
                return Err(Error::model(
                    &found,
                    format!("there is no {}: name the weights' file", WEIGHTS.join(" or ")),
                ));
            }
            None => found,
        };
        Ok(Self {
            weights,
            mimi: mimi.map_or_else(|| companion(&settings.mimi_name, MIMI, "Mimi"), Ok)?,
            tokenizer: tokenizer.map_or_else(|| companion(&settings.tokenizer_name, TOKENIZER, "the tokeniser"), Ok)?,
            voices: Some(config.with_file_name(VOICES)).filter(|beside| beside.exists() || !name.exists()),
            settings,
        })
    }
}
