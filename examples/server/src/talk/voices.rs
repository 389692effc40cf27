//! The voice prompts that calls may name. All are read at the start, so a name is only ever compared with this list.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggml_audio::read_clip;
use ggml_models::moshi::{Batch, CallOptions, Moshi, Voice};

use crate::files::read_each;

const MAX_IN_MESSAGE: usize = 60;

/// By file name. Of two with one name, the first counts.
#[derive(Clone)]
pub struct VoicePrompts(Vec<(String, Voice)>);

impl VoicePrompts {
    /// With no paths, they are the model's published voices, as in NVIDIA's server. Calls can do without those.
    pub fn gather(moshi: &Moshi, paths: &[PathBuf]) -> Result<Self> {
        if paths.is_empty() {
            let warn = |error: &_| tracing::warn!("the model's voices are left out: {error}");
            return Ok(Self(moshi.published_voices().inspect_err(warn).unwrap_or_default()));
        }
        ensure!(moshi.takes_prompts(), "Moshi takes no voice prompts; PersonaPlex does");
        let mut all = Self(Vec::new());
        for path in paths {
            let voices = read_each(path, |file| read(moshi, file))?;
            ensure!(!voices.is_empty(), "{} holds no voice prompt", path.display());
            for (file, voice) in voices {
                let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
                if all.names().all(|known| known != name) {
                    all.0.push((name, voice));
                }
            }
        }
        Ok(all)
    }

    /// Fails for a voice that no call could use.
    pub fn check(&self, batch: &mut Batch) -> Result<()> {
        self.0.iter().try_for_each(|(name, voice)| {
            let mut options = CallOptions::default();
            options.voice_prompt = Some(voice.clone());
            batch.open(&options).map(|call| batch.close(call)).with_context(|| format!("cannot offer the voice {name}"))
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// The name may lack its extension.
    pub fn find(&self, asked: &str) -> Option<Voice> {
        let by_stem = || self.names().position(|name| name.rsplit_once('.').is_some_and(|(stem, _)| stem == asked));
        self.names().position(|name| name == asked).or_else(by_stem).map(|at| self.0[at].1.clone())
    }

    pub fn choices(&self) -> String {
        match self.names().take(MAX_IN_MESSAGE).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => "empty, as this server was given no --voice-prompts".into(),
            names => format!("one of {names}"),
        }
    }
}

fn read(moshi: &Moshi, file: &Path) -> Result<Voice> {
    if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("pt")) {
        return Ok(Voice::load(file)?);
    }
    let clip = read_clip(file, Voice::MAX_CLIP_SECONDS as f64)?;
    moshi.clone_voice(&clip.samples, clip.sample_rate).with_context(|| file.display().to_string())
}
