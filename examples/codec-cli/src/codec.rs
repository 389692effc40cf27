//! Either codec behind one interface, and the flags that name and place it.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ggml_models::dac::Dac;
use ggml_models::ggml_rs::Checkpoint;
use ggml_models::mimi::Mimi;
use ggml_models::{Stage, locate};
use ggml_terminal::DeviceArgs;

use crate::codes::Codes;

/// Frames between two reports of progress.
const PIECE: usize = 64;

#[derive(clap::Args)]
pub struct ModelArgs {
    /// DAC or Mimi: a safetensors file or its folder, a GGUF of Dia, or a Hugging Face id such as kyutai/mimi
    #[arg(short, long, alias = "model-id")]
    pub model: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

impl ModelArgs {
    /// The codec with its first `codebooks`, or with all.
    pub fn load(&self, codebooks: Option<usize>) -> Result<Codec> {
        let options = self.device.load_options(None)?;
        let path = locate(&self.model, &options.progress)?;
        let checkpoint = Checkpoint::open(&path)?;
        if Dac::recognizes(&checkpoint) {
            return Ok(Codec::Dac(Dac::load_first(path, codebooks, &options)?));
        }
        if !Mimi::recognizes(&checkpoint) {
            bail!("{} is neither DAC nor Mimi: it has the codebooks of neither", path.display());
        }
        let mimi = Mimi::load(path, &options)?;
        let (all, codebooks) = (mimi.codebooks(), codebooks.unwrap_or(mimi.codebooks()));
        ensure!((1..=all).contains(&codebooks), "this codec takes from 1 to {all} codebooks, not {codebooks}");
        Ok(Codec::Mimi { mimi, codebooks })
    }
}

pub enum Codec {
    Dac(Dac),
    Mimi { mimi: Mimi, codebooks: usize },
}

impl Codec {
    pub fn sample_rate(&self) -> u32 {
        match self {
            Self::Dac(dac) => dac.sample_rate(),
            Self::Mimi { mimi, .. } => mimi.sample_rate(),
        }
    }

    pub fn codebook_size(&self) -> usize {
        match self {
            Self::Dac(dac) => dac.codebook_size(),
            Self::Mimi { mimi, .. } => mimi.codebook_size(),
        }
    }

    pub fn encode(&self, audio: &[f32]) -> Result<Codes> {
        match *self {
            Self::Dac(ref dac) => {
                ensure!(dac.has_encoder(), "the model has only DAC's decoder; name one such as descript/dac_44khz");
                ggml_terminal::clear_progress();
                Ok(Codes { values: dac.encode(audio)?, codebooks: dac.codebooks() })
            }
            Self::Mimi { ref mimi, codebooks } => {
                let (mut encoder, mut values) = (mimi.encoder(codebooks)?, Vec::new());
                for piece in with_progress(audio, mimi.hop()) {
                    values.extend(encoder.push(piece)?);
                }
                values.extend(encoder.finish()?);
                Ok(Codes { values, codebooks })
            }
        }
    }

    /// Hands the audio to `write` as it is made.
    pub fn decode(&self, codes: &Codes, mut write: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
        let mut pieces = with_progress(&codes.values, codes.codebooks).peekable();
        match *self {
            Self::Dac(ref dac) => {
                let (mut decoder, mut track) = (dac.decoder()?, dac.track());
                while let Some(piece) = pieces.next() {
                    let mut audio = Vec::new();
                    track.push(piece)?;
                    if pieces.peek().is_none() {
                        track.end()?;
                    }
                    decoder.decode(&mut track, &mut audio)?;
                    let is_finite = audio.iter().all(|sample| sample.is_finite());
                    ensure!(is_finite, "the codec gave values that are not finite: its weights may be damaged");
                    write(&audio)?;
                }
                Ok(())
            }
            Self::Mimi { ref mimi, codebooks } => {
                let mut decoder = mimi.decoder(codebooks)?;
                pieces.try_for_each(|piece| write(&decoder.push(piece)?))
            }
        }
    }
}

/// `values` in pieces, with a bar that counts frames of `frame` values.
fn with_progress<T>(values: &[T], frame: usize) -> impl Iterator<Item = &[T]> {
    let (bar, total) = (ggml_terminal::progress_bars(), values.len().div_ceil(frame) as u64);
    let mut done = 0;
    values.chunks(PIECE * frame).inspect(move |_| {
        bar.report(Stage::Generate, done, total);
        done += PIECE as u64;
    })
}
