//! The voices that requests may name. All are read at the start, so no request reaches a file or the network.

use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow};
use ggml_models::{Request, Tts, Voice, piper, saved_voices, split_cast, split_mix};

use crate::error::{ApiError, ApiResult, shortened};
use crate::files::read_each;
use crate::options::SpeechOptions;

pub const DEFAULT: &str = "default";
const KOKORO_DEFAULT: &str = "af_heart";
const MAX_IN_MIX: usize = 8;
const MAX_SPEAKERS: usize = 9;
const MAX_IN_MESSAGE: usize = 60;
const PARALLEL_DOWNLOADS: usize = 8;

/// OpenAI's names, and the voice of Kokoro's that stands in for each. Without that voice, each is the default.
const OPENAI: [(&str, &str); 13] = [
    ("alloy", "af_alloy"),
    ("ash", "am_adam"),
    ("ballad", "bm_lewis"),
    ("cedar", "am_michael"),
    ("coral", "af_sarah"),
    ("echo", "am_echo"),
    ("fable", "bm_fable"),
    ("marin", "af_heart"),
    ("nova", "af_nova"),
    ("onyx", "am_onyx"),
    ("sage", "af_kore"),
    ("shimmer", "af_bella"),
    ("verse", "am_puck"),
];

pub struct Voices {
    /// Of two with one name, the first counts.
    named: Vec<(String, Voice)>,
    /// `None` for a model that speaks without being given a voice.
    default: Option<Voice>,
}

impl Voices {
    pub fn gather(tts: &dyn Tts, options: &SpeechOptions) -> Result<Self> {
        let mut voices = Self { named: Vec::new(), default: None };
        for path in &options.voices {
            match path.to_str().filter(|name| piper::hub_id(name).is_some() && !path.exists()) {
                Some(name) => voices.add([(name.into(), tts.voice(name)?)]),
                None => voices.add(read_files(tts, path)?),
            }
        }
        let own = tts.voice_names();
        voices.add(fetch(tts, own.iter().filter(|name| voices.named(name).is_none()).collect()));
        voices.add(saved_voices().into_iter().filter(|(_, voice)| voice.check_for(tts.info()).is_ok()));

        // A model's own choice among its voices might be a download.
        let needs_voice = !own.is_empty() || (!tts.info().draws_tokens && tts.speak(&Request::new("Hello.")).is_err());
        voices.default = voices.named(DEFAULT).cloned();
        if needs_voice && voices.default.is_none() {
            let names = [KOKORO_DEFAULT].into_iter().chain(own.iter().map(String::as_str));
            let first = names.chain(voices.own_names()).find_map(|name| voices.named(name)).cloned();
            let advice = || format!("{} has no voice: give it some with --voices", tts.info().name);
            voices.default = Some(first.with_context(advice)?);
        }
        if let Some(name) = &options.default_voice {
            if piper::hub_id(name).is_some() && voices.named(name).is_none() {
                voices.add([(name.clone(), tts.voice(name)?)]);
            }
            voices.default = voices.find(tts, name).map_err(|error| anyhow!(error.message))?;
        }
        Ok(voices)
    }

    pub fn names(&self) -> Vec<&str> {
        [DEFAULT].into_iter().chain(self.own_names().filter(|&name| name != DEFAULT)).collect()
    }

    /// What the default voice is otherwise called.
    pub fn default_name(&self) -> Option<&str> {
        self.default.as_ref().map(Voice::name)
    }

    /// The voices for `[S1]`, `[S2]` and so on, in `a,b`. Only the first may be the model's own choice.
    pub fn cast(&self, tts: &dyn Tts, names: &str) -> ApiResult<(Option<Voice>, Vec<Voice>)> {
        let names = if self.named(names).is_some() { vec![names] } else { split_cast(names) };
        if names.len() > MAX_SPEAKERS {
            return Err(ApiError::invalid("voice", format!("names more than {MAX_SPEAKERS} speakers")));
        }
        let unnamed = || ApiError::invalid("voice", "may have the default voice only as its first");
        let others = names[1..].iter().map(|name| self.find(tts, name)?.ok_or_else(unnamed));
        Ok((self.find(tts, names[0])?, others.collect::<ApiResult<_>>()?))
    }

    /// One voice, or a mix such as `af_heart:2+af_bella`.
    fn find(&self, tts: &dyn Tts, name: &str) -> ApiResult<Option<Voice>> {
        let Some(parts) = split_mix(name).filter(|_| self.named(name).is_none()) else { return self.find_one(name) };
        if parts.len() > MAX_IN_MIX {
            return Err(ApiError::invalid("voice", format!("mixes more than {MAX_IN_MIX} voices")));
        }
        let unnamed = || ApiError::invalid("voice", format!("is a mix, and {} has no voices to mix", tts.info().name));
        let parts = parts.into_iter().map(|(name, weight)| Ok((self.find_one(name)?.ok_or_else(unnamed)?, weight)));
        let mix = tts.mix_voices(&parts.collect::<ApiResult<Vec<_>>>()?);
        mix.map(|mix| Some(mix.with_name(&shortened(name)))).map_err(|error| ApiError::refused(error).about("voice"))
    }

    fn find_one(&self, name: &str) -> ApiResult<Option<Voice>> {
        let stand_in = OPENAI.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| self.named(ours));
        match (self.named(name), stand_in) {
            _ if name == DEFAULT || name.is_empty() => Ok(self.default.clone()),
            (Some(voice), _) | (None, Some(Some(voice))) => Ok(Some(voice.clone())),
            (None, Some(None)) => Ok(self.default.clone()),
            (None, None) => {
                let known = self.names().into_iter().take(MAX_IN_MESSAGE).collect::<Vec<_>>().join(", ");
                Err(ApiError::invalid("voice", format!("{:?} is unknown: try {known}", shortened(name))))
            }
        }
    }

    fn own_names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().map(|(name, _)| name.as_str())
    }

    fn named(&self, name: &str) -> Option<&Voice> {
        self.named.iter().find(|(known, _)| known == name).map(|(_, voice)| voice)
    }

    fn add(&mut self, voices: impl IntoIterator<Item = (String, Voice)>) {
        for (name, voice) in voices {
            if self.named(&name).is_none() {
                let voice = voice.with_name(&name);
                self.named.push((name, voice));
            }
        }
    }
}

fn read_files(tts: &dyn Tts, path: &Path) -> Result<impl Iterator<Item = (String, Voice)>> {
    let voices = read_each(path, |file| {
        let voice = tts.open_voice(file)?;
        voice.check_for(tts.info()).with_context(|| file.display().to_string())?;
        Ok(voice)
    })?;
    Ok(voices.into_iter().map(|(file, voice)| (file.file_stem().unwrap_or_default().to_string_lossy().into(), voice)))
}

/// The model's own voices, less those that cannot be had.
fn fetch(tts: &dyn Tts, names: Vec<&String>) -> Vec<(String, Voice)> {
    let outcomes: Vec<_> = thread::scope(|scope| {
        let shares = names.chunks(names.len().div_ceil(PARALLEL_DOWNLOADS).max(1));
        let fetch = |share: &[&String]| share.iter().map(|&name| (name.clone(), tts.voice(name))).collect::<Vec<_>>();
        let spawn = |share| thread::Builder::new().spawn_scoped(scope, move || fetch(share)).map_err(|_| share);
        let threads: Vec<_> = shares.map(spawn).collect();
        // A share whose thread cannot start is fetched on this one.
        threads.into_iter().flat_map(|thread| thread.map_or_else(fetch, |own| own.join().unwrap_or_default())).collect()
    });
    let failures: Vec<_> = outcomes.iter().filter_map(|(name, voice)| Some((name, voice.as_ref().err()?))).collect();
    if let Some((name, error)) = failures.first() {
        tracing::warn!("{} of {}'s voices are left out, such as {name}: {error}", failures.len(), tts.info().name);
    }
    outcomes.into_iter().filter_map(|(name, voice)| Some((name, voice.ok()?))).collect()
}
