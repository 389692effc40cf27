//! `--voice`, `--audio-prompt`, `--save-voice` and `--list-voices`.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ggml_audio::{Clip, read_clip};
use ggml_models::dia::Dia;
use ggml_models::whisper::TranscribeOptions;
use ggml_models::{
    DEFAULT_STT, PIPER_VOICES, Tts, Voice, find_voices, list_voices, load_stt, load_tts, model_for_voice, piper,
    published_voices, saved_voices, split_cast, voice_target,
};
use ggml_terminal::{interruptible, note};

use crate::args::Args;

/// Refuses what needs no model to be refused, and reads the audio prompt.
pub fn prepare(args: &Args) -> Result<Option<Clip>> {
    args.save_voice.as_ref().map(voice_target).transpose()?;
    let names = args.voice_of_model().filter(|names| args.model.is_none() && !Path::new(names).is_file());
    if let Some(name) = names.filter(|names| model_for_voice(names).is_none()).map(|names| split_cast(names)[0]) {
        ensure!(
            !piper::voice_info(name).is_foreign,
            "{name} is not an English voice, and only English text can be read"
        );
        let is_saved = saved_voices().iter().any(|(saved, _)| saved == name) || Path::new(name).is_file();
        let known = PIPER_VOICES.join(", ");
        ensure!(
            is_saved,
            "there is no voice called {name:?}: see --list-voices, name its model with --model, or try {known}"
        );
    }
    let Some(path) = &args.audio_prompt else { return Ok(None) };
    let is_blank = args.audio_prompt_text.as_ref().is_some_and(|text| text.trim().is_empty());
    ensure!(!is_blank, "--audio-prompt-text is blank: leave it out to have the clip transcribed");
    let clip = read_clip(path, Dia::MAX_CLIP_SECONDS as f64)?;
    ensure!(args.model.is_some(), "the default Piper voice cannot take --audio-prompt: add --model dia");
    Ok(Some(clip))
}

/// The voices that were asked for. One alone is saved if that was too.
pub fn choose(args: &Args, model: &dyn Tts, clip: Option<Clip>) -> Result<Vec<Voice>> {
    let voices = match (clip.zip(args.audio_prompt.as_ref()), args.voice_of_model()) {
        (Some((clip, path)), _) => {
            let transcript = args.audio_prompt_text.clone().map_or_else(|| transcribe(args, &clip), Ok);
            let cloned = transcript.and_then(|words| Ok(model.clone_voice(&clip.samples, clip.sample_rate, &words)?));
            vec![cloned.with_context(|| format!("cannot clone the voice in {}", path.display()))?]
        }
        (None, names) => names.map_or(Ok(Vec::new()), |names| find_voices(model, names))?,
    };
    if let Some(name) = &args.save_voice {
        ensure!(voices.len() < 2, "--save-voice saves one voice, and --voice names {}", voices.len());
        let voice = voices.first().context("--save-voice has nothing to save: a Piper voice is a model of its own")?;
        let path = interruptible(|| Ok(ggml_models::save_voice(voice, name)?))?;
        note(format_args!("saved the voice to {}", path.display()));
    }
    Ok(voices)
}

fn transcribe(args: &Args, clip: &Clip) -> Result<String> {
    let loading = args.options()?.load.quantized(None);
    let whisper = load_stt(args.stt.as_deref().unwrap_or(DEFAULT_STT.as_ref()), &loading);
    let whisper = whisper.context("without --audio-prompt-text, Whisper must transcribe it")?;
    let words = whisper.transcribe(&clip.samples, clip.sample_rate, &TranscribeOptions::default())?.text();
    ensure!(!words.is_empty(), "no speech was found in it: give its words in --audio-prompt-text");
    note(format_args!("heard {words:?}; if that is wrong, give the words in --audio-prompt-text"));
    Ok(words)
}

/// One name a line, and after a tab what is known of it. With no model, that is a saved voice's model.
pub fn list(args: &Args) -> Result<()> {
    let line = |name: &str, about: &dyn Display| format!("{name}\t{about}").trim_end().to_owned();
    let lines: Vec<_> = match &args.model {
        Some(name) => {
            let model = load_tts(name, &args.options()?)?;
            list_voices(&*model).iter().map(|name| line(name, &model.voice_info(name))).collect()
        }
        None => {
            let saved = saved_voices().into_iter().map(|(name, voice)| line(&name, &voice.model()));
            published_voices().iter().map(|(name, info)| line(name, info)).chain(saved).collect()
        }
    };
    if lines.is_empty() {
        note("this model has no named voices, and none was saved for it");
    }
    lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}")).context("cannot print the voices")
}
