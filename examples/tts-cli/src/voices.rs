//! `--voice`, `--audio-prompt`, `--save-voice` and `--list-voices`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ggml_audio::{Clip, read_clip};
use ggml_models::dia::Dia;
use ggml_models::{PIPER_VOICES, Tts, Voice, find_voice, list_voices, load_tts, saved_voices, voice_target};
use ggml_terminal::{interruptible, note};

use crate::args::Args;

/// Refuses what needs no model to be refused, and reads the audio prompt.
pub fn prepare(args: &Args) -> Result<Option<Clip>> {
    args.save_voice.as_ref().map(voice_target).transpose()?;
    if let (None, Some(name)) = (&args.model, args.voice_of_model()) {
        let is_saved = saved_voices().iter().any(|(saved, _)| saved == name) || Path::new(name).is_file();
        let known = PIPER_VOICES.join(", ");
        ensure!(is_saved, "there is no voice called {name:?}: name its model with --model, or try {known}");
    }
    let Some(path) = &args.audio_prompt else { return Ok(None) };
    if args.audio_prompt_text.as_ref().is_none_or(|text| text.trim().is_empty()) {
        bail!("--audio-prompt needs its transcript in --audio-prompt-text");
    }
    let clip = read_clip(path, Dia::MAX_CLIP_SECONDS as f64)?;
    ensure!(args.model.is_some(), "the default Piper voice cannot take --audio-prompt: add --model dia");
    Ok(Some(clip))
}

/// The voice that was asked for, which is saved if that was too.
pub fn choose(args: &Args, model: &dyn Tts, clip: Option<Clip>) -> Result<Option<Voice>> {
    let voice = match (clip.zip(args.audio_prompt.as_ref()), args.voice_of_model()) {
        (Some((clip, path)), _) => {
            let transcript = args.audio_prompt_text.as_deref().unwrap_or_default();
            let cloned = model.clone_voice(&clip.samples, clip.sample_rate, transcript);
            Some(cloned.with_context(|| format!("cannot clone the voice in {}", path.display()))?)
        }
        (None, name) => name.map(|name| find_voice(model, name)).transpose()?,
    };
    if let Some(name) = &args.save_voice {
        let voice = voice.as_ref().context("--save-voice has nothing to save: a Piper voice is a model of its own")?;
        let path = interruptible(|| Ok(ggml_models::save_voice(voice, name)?))?;
        note(format_args!("saved the voice to {}", path.display()));
    }
    Ok(voice)
}

/// One name a line. With no model, the saved voices have their model after a tab.
pub fn list(args: &Args) -> Result<()> {
    let lines: Vec<_> = match &args.model {
        Some(name) => list_voices(&*load_tts(name, &args.options()?)?),
        None => {
            let saved = saved_voices().into_iter().map(|(name, voice)| format!("{name}\t{}", voice.model()));
            PIPER_VOICES.iter().map(ToString::to_string).chain(saved).collect()
        }
    };
    if lines.is_empty() {
        note("this model has no named voices, and none was saved for it");
    }
    lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}")).context("cannot print the voices")
}
