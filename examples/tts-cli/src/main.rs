//! Speaks text into a WAV file.

#![forbid(unsafe_code)]

mod args;
mod output;
mod vad;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ggml_models::{Device, Request, SpeechStats, TtsInfo, TtsOptions, load_tts};
use ggml_terminal::{clear_progress, note, progress_bars, warn};

use crate::args::Args;
use crate::output::Output;

fn main() -> ExitCode {
    let args = Args::from_env();
    ggml_terminal::run(|| match args {
        Args { list_devices: true, .. } => ggml_terminal::list_devices(),
        Args { self_test: true, .. } => self_test(&args),
        _ => ggml_terminal::profiled(args.profile, "time by op", || speak(&args)),
    })
}

fn self_test(args: &Args) -> Result<()> {
    let device = device(args)?;
    let failed = writeln!(io::stdout(), "tts-cli {}", env!("CARGO_PKG_VERSION"))
        .and_then(|()| ggml_models::ggml_rs::self_test(&device, io::stdout()))
        .context("cannot print the report")?;
    ensure!(failed.is_empty(), "{} checks failed on {}", failed.len(), device.name());
    Ok(())
}

fn speak(args: &Args) -> Result<()> {
    // All that can be refused without a model is refused before one is downloaded or loaded.
    let mut request = request(args)?;
    request.check()?;
    let options = options(args)?;
    let inputs = [Some(args.model_path.as_path()), args.dac_path.as_deref(), args.prompt_file.as_deref()];
    let output = Output::check(&args.save_path, &inputs.into_iter().flatten().collect::<Vec<_>>())?;
    args.ignored().for_each(|flag| warn(format_args!("{flag} has no effect here")));

    let model = load_tts(&args.model_path, &options)?;
    fit_to_model(&mut request, args, model.info());
    let mut speech = model.speak(&request)?;
    let (mut samples, mut warned) = (Vec::new(), 0);
    loop {
        speech.warnings()[warned..].iter().for_each(warn);
        warned = speech.warnings().len();
        let Some(chunk) = speech.next() else { break };
        samples.extend(chunk?);
    }
    speech.warnings()[warned..].iter().for_each(warn);
    clear_progress();

    let sample_rate = model.info().sample_rate;
    if args.vad {
        samples.truncate(vad::speech_length(&samples, sample_rate));
    }
    output.save(&samples, sample_rate)?;
    let seconds = samples.len() as f64 / f64::from(sample_rate);
    note(format_args!("wrote {seconds:.2} s to {}", args.save_path.display()));
    if args.stats {
        writeln!(io::stdout(), "{}", stats_json(speech.stats(), seconds)).context("cannot print the stats")?;
    }
    Ok(())
}

fn request(args: &Args) -> Result<Request> {
    let mut request = Request::new(match &args.prompt_file {
        Some(path) => read_prompt(path).with_context(|| format!("cannot read the prompt from {}", path.display()))?,
        None => args.prompt.clone().unwrap_or_default(),
    });
    request.seed = args.seed;
    request.temperature = Some(args.temperature);
    request.top_k = args.topk;
    request.top_p = args.top_p;
    request.repetition_penalty = args.repetition_penalty;
    request.cfg_scale = args.cfg_scale;
    request.max_tokens = args.max_tokens.filter(|&limit| limit > 0);
    request.progress = progress_bars();
    Ok(request)
}

/// A byte-order mark and the last line's ending belong to the file, not to the prompt.
fn read_prompt(path: &Path) -> io::Result<String> {
    let text = if path == Path::new("-") { io::read_to_string(io::stdin())? } else { std::fs::read_to_string(path)? };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim_end_matches('\n').to_owned())
}

fn device(args: &Args) -> Result<Device> {
    ggml_terminal::open_device(if args.use_metal { "Metal" } else { &args.device }, args.n_threads)
}

fn options(args: &Args) -> Result<TtsOptions> {
    let mut options = TtsOptions::default();
    let members = device(args)?.members();
    if members.len() > 1 {
        ggml_terminal::warn(format_args!("speech runs on one device, so only {} is used", members[0].name()));
    }
    options.load.device = members.into_iter().next();
    options.load.quantize = args.isq;
    options.load.progress = progress_bars();
    options.dac.clone_from(&args.dac_path);
    options.dia_cross_rope = args.cross_rope;
    options.dia_sampling = args.sampling_rule.map(Into::into);
    Ok(options)
}

/// A TTS.cpp command line keeps its meaning: its defaults apply, and another model's flags do not stop it.
fn fit_to_model(request: &mut Request, args: &Args, model: &TtsInfo) {
    if model.draws_tokens {
        request.top_k.get_or_insert(50);
        request.top_p.get_or_insert(1.0);
        return;
    }
    for name in request.remove_unsupported(model).into_iter().chain(args.for_loading_dia()) {
        warn(format_args!("{name} has no effect on {}", model.name));
    }
}

fn stats_json(stats: SpeechStats, saved_seconds: f64) -> serde_json::Value {
    serde_json::json!({
        "steps": stats.steps,
        "decode_s": stats.decode.as_secs_f64(),
        "codec_s": stats.codec.as_secs_f64(),
        "audio_s": saved_seconds,
        "first_audio_s": stats.first_audio.unwrap_or_default().as_secs_f64(),
        "plan_builds": stats.plan_builds,
        "plan_growths": stats.plan_growths,
        "compute_bytes": stats.compute_bytes,
        "codec_bytes": stats.codec_bytes,
    })
}
