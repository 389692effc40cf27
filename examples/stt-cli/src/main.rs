//! Transcribes or translates a recording with Whisper.

#![forbid(unsafe_code)]

mod args;
mod printer;

use std::process::ExitCode;

use anyhow::{Context, Result};
use ggml_audio::stream_clip;
use ggml_models::load_stt;
use ggml_models::whisper::Transcriber;
use ggml_terminal::{clear_progress, note};

use crate::args::Args;
use crate::printer::Printer;

fn main() -> ExitCode {
    ggml_terminal::run_with(std::env::args_os(), |args: Args| {
        ggml_terminal::profiled(args.profile, "time by op", || transcribe(&args))
    })
}

fn transcribe(args: &Args) -> Result<()> {
    args.options().check()?;
    let mut printer = Printer::new(args.format);
    let mut transcriber = None;
    // The model is loaded for the first samples, so a file that is no audio costs no download.
    stream_clip(&args.file, |samples, sample_rate| {
        let transcriber = match &mut transcriber {
            Some(started) => started,
            None => transcriber.insert(start(args, sample_rate)?),
        };
        printer.add(transcriber.push(samples)?)
    })??;
    let rest = transcriber.context("the recording is empty")?.finish()?;
    if rest.language.is_none() {
        note("no speech was found");
    }
    printer.finish(rest)
}

fn start(args: &Args, sample_rate: u32) -> Result<Transcriber> {
    let whisper = load_stt(&args.model, &args.device.load_options(args.isq)?)?;
    clear_progress();
    Ok(whisper.transcriber(sample_rate, &args.options())?)
}
