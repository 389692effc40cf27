//! Plays a WAV file to Moshi or PersonaPlex, and writes what it says.

#![forbid(unsafe_code)]

mod args;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use ggml_audio::{AudioFile, Format, read_clip};
use ggml_models::moshi::{Call, FRAME_SAMPLES, Moshi, SAMPLE_RATE, Voice};
use ggml_models::{Cancel, Stage};
use ggml_signal::Resampler;
use ggml_terminal::{clear_progress, interruptible, note, progress_bars};

use crate::args::Args;

const MAX_INPUT_SECONDS: f64 = 2.0 * 3600.0;

fn main() -> ExitCode {
    ggml_terminal::run_with(std::env::args_os(), |args: Args| {
        ggml_terminal::profiled(args.profile, "time by op", || talk(&args))
    })
}

fn talk(args: &Args) -> Result<()> {
    // All that can be refused without a model is refused before one is downloaded or loaded.
    let mut options = args.call_options()?;
    let heard = read_input(args)?;
    let mut recording = None;
    match args.voice_prompt.as_deref() {
        Some(path) if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("pt")) => {
            options.voice_prompt = Some(Voice::load(path)?);
        }
        Some(path) => recording = Some(read_clip(path, Voice::MAX_CLIP_SECONDS as f64)?),
        None => {}
    }
    let inputs: Vec<&Path> =
        [&args.input, &args.model].into_iter().chain(&args.voice_prompt).map(AsRef::as_ref).collect();
    let path = args.output.path();
    let output = AudioFile::create_sparing(path, Format::from_path(path)?, SAMPLE_RATE, &inputs)?;

    let model = Moshi::load(&args.model, &args.model_options()?)?;
    if let Some(clip) = recording {
        options.voice_prompt = Some(model.clone_voice(&clip.samples, clip.sample_rate)?);
    }
    let call = model.call(&options)?;
    interruptible(|| converse(call, &heard, output, path))
}

/// After a signal what was said is kept as a fragment, and after a failure nothing.
fn converse(mut call: Call, heard: &[f32], mut output: AudioFile, path: &Path) -> Result<()> {
    let progress = progress_bars();
    let frames = heard.len() / FRAME_SAMPLES;
    let started = Instant::now();
    let mut transcript = String::new();
    let mut done = 0;
    let ending = heard.chunks(FRAME_SAMPLES).try_for_each(|frame| {
        let mut reply = call.push(frame)?;
        // Silence stands for the first frames, so that the two files stay in step.
        reply.samples.resize(FRAME_SAMPLES, 0.0);
        output.write(&reply.samples)?;
        transcript += &reply.text;
        done += 1;
        progress.report(Stage::Generate, done, frames as u64);
        Ok(())
    });
    let saved = match ending {
        Ok(()) => output.finish().map(|()| Some(path.to_owned()))?,
        Err(_) if Cancel::check().is_err() => output.keep_fragment()?,
        Err(_) => None,
    };
    let Some(saved) = saved else { return ending };
    clear_progress();
    let seconds = done as f64 * FRAME_SAMPLES as f64 / f64::from(SAMPLE_RATE);
    let each = started.elapsed().as_secs_f64() / done as f64;
    note(format_args!("wrote {seconds:.2} s to {}, at {:.1} ms for each 80 ms", saved.display(), 1e3 * each));
    writeln!(io::stdout(), "{}", transcript.trim()).context("cannot print the transcript")?;
    ending
}

/// The recording and the silence after it, at the model's rate and in whole frames.
fn read_input(args: &Args) -> Result<Vec<f32>> {
    let clip = read_clip(&args.input, MAX_INPUT_SECONDS)?;
    let mut resampler = Resampler::new(clip.sample_rate, SAMPLE_RATE)?;
    let mut samples = resampler.push(&clip.samples);
    samples.extend(resampler.finish());
    let length = samples.len() + (args.tail * f64::from(SAMPLE_RATE)) as usize;
    samples.resize(length.max(1).next_multiple_of(FRAME_SAMPLES), 0.0);
    Ok(samples)
}
