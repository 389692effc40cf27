//! Turns audio into the codes of DAC or Mimi, and back. See docs/codec-cli.md.

#![forbid(unsafe_code)]

mod codec;
mod codes;
mod file;
mod json;
mod npy;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use ggml_audio::{AudioFile, Format, read_clip};
use ggml_models::Cancel;
use ggml_signal::Resampler;
use ggml_terminal::{OutputArgs, interruptible, note};

use crate::codec::ModelArgs;
use crate::file::{CodesFile, read_codes};

/// A clip is held in memory.
const MAX_SECONDS: f64 = 7200.0;

/// Turns audio into the codes of DAC or Mimi, and back.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Save the codes of a clip in a .json or .npy file
    Encode {
        #[command(flatten)]
        model: ModelArgs,
        /// Codes in a frame [default: all that the model has]
        #[arg(long, value_name = "N")]
        codebooks: Option<usize>,
        /// A WAV, FLAC, MP3, Ogg, M4A, WebM or AIFF file, at any rate
        audio: PathBuf,
        #[command(flatten)]
        codes: OutputArgs,
    },
    /// Save the audio of some codes, in the format of the file's extension
    Decode {
        #[command(flatten)]
        model: ModelArgs,
        /// A JSON list of frames, each a list of codes, or a .npy array of frames by codebooks
        codes: PathBuf,
        #[command(flatten)]
        audio: OutputArgs,
    },
    /// List the devices, best first
    Devices,
}

fn main() -> ExitCode {
    ggml_terminal::run_with(std::env::args_os(), |command| match command {
        Command::Encode { model, codebooks, audio, codes } => encode(&model, codebooks, &audio, codes.path()),
        Command::Decode { model, codes, audio } => decode(&model, &codes, audio.path()),
        Command::Devices => ggml_terminal::list_devices(),
    })
}

fn encode(model: &ModelArgs, codebooks: Option<usize>, source: &Path, target: &Path) -> Result<()> {
    let file = CodesFile::create(target, &[source, &model.model])?;
    let clip = read_clip(source, MAX_SECONDS)?;
    let codec = model.load(codebooks)?;
    let mut resampler = Resampler::new(clip.sample_rate, codec.sample_rate())?;
    let mut audio = resampler.push(&clip.samples);
    audio.extend(resampler.finish());
    drop(clip);
    interruptible(|| file.finish(&codec.encode(&audio).with_context(|| format!("cannot encode {}", source.display()))?))
}

fn decode(model: &ModelArgs, source: &Path, target: &Path) -> Result<()> {
    let (format, codes) = (Format::from_path(target)?, read_codes(source)?);
    let failure = || format!("cannot decode {}", source.display());
    let codec = model.load(Some(codes.codebooks)).with_context(failure)?;
    codes.check_below(codec.codebook_size()).with_context(failure)?;

    let rate = format.nearest_rate(codec.sample_rate());
    let mut resampler = Resampler::new(codec.sample_rate(), rate)?;
    let mut file = AudioFile::create_sparing(target, format, rate, &[source, &model.model])?;
    interruptible(|| {
        let ending = codec.decode(&codes, |audio| Ok(file.write(&resampler.push(audio))?));
        if ending.is_ok() {
            file.write(&resampler.finish())?;
            file.finish()?;
        } else if Cancel::check().is_err()
            && let Some(fragment) = file.keep_fragment()?
        {
            note(format_args!("wrote the audio so far to {}", fragment.display()));
        }
        ending
    })
}
