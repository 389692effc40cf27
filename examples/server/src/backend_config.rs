//! The JSON that configures Kyutai's moshi-backend, such as its `config-q8.json`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::args::Args;

const CODEBOOKS: usize = 8;

/// `instance_name`, `log_dir` and `static_dir` are ignored: the log goes to stderr, and the page is built in.
#[derive(Deserialize)]
pub struct BackendConfig {
    pub lm_model_file: String,
    pub mimi_model_file: String,
    pub text_tokenizer_file: String,
    pub addr: Option<String>,
    pub port: Option<u16>,
    pub cert_dir: Option<String>,
    pub lm_config: Option<LmConfig>,
    #[serde(default)]
    hf_repo: String,
    mimi_num_codebooks: Option<usize>,
    #[serde(default)]
    use_cpu_for_mimi: bool,
    asr_delay_in_tokens: Option<usize>,
}

#[derive(Deserialize)]
pub struct LmConfig {
    pub acoustic_delay: Option<usize>,
}

impl BackendConfig {
    /// Its paths come back expanded. If any file that no flag replaces is missing, those all name files of `hf_repo`.
    pub fn read(path: &Path, args: &Args) -> Result<Self> {
        let read = || serde_json::from_slice::<Self>(&fs::read(path)?)?.resolved(args);
        read().with_context(|| format!("cannot use {} as moshi-backend's configuration", path.display()))
    }

    fn resolved(mut self, args: &Args) -> Result<Self> {
        let codebooks = self.mimi_num_codebooks.unwrap_or(CODEBOOKS);
        ensure!(codebooks == CODEBOOKS, "`mimi_num_codebooks` must be {CODEBOOKS}, not {codebooks}");
        ensure!(
            self.asr_delay_in_tokens.is_none(),
            "`asr_delay_in_tokens` is for speech-to-text models, which are not served"
        );
        if self.use_cpu_for_mimi {
            ggml_terminal::warn("`use_cpu_for_mimi` is ignored: Mimi runs on the model's device");
        }
        let mut files = vec![&mut self.lm_model_file];
        files.extend(args.mimi.is_none().then_some(&mut self.mimi_model_file));
        files.extend(args.moshi_tokenizer.is_none().then_some(&mut self.text_tokenizer_file));
        for path in files.iter_mut().map(|file| &mut **file).chain(&mut self.cert_dir) {
            *path = expand(path);
        }
        if let Some(missing) = files.iter().find(|file| !Path::new(file).exists()) {
            ensure!(
                !self.hf_repo.is_empty(),
                "{missing} does not exist, and there is no `hf_repo` to download it from"
            );
            ggml_terminal::note(format_args!("{missing} does not exist, so the files come from {}", self.hf_repo));
            for file in files {
                let name = PathBuf::from(&file).file_name().map(|name| name.to_string_lossy().into_owned());
                *file = format!("{}/{}", self.hf_repo, name.with_context(|| format!("{file:?} names no file"))?);
            }
        }
        Ok(self)
    }
}

/// As in moshi-backend, a variable that is not set is replaced with nothing.
fn expand(text: &str) -> String {
    shellexpand::env_with_context_no_errors(text, |name| Some(env::var(name).unwrap_or_default())).into()
}
