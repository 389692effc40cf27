//! From the prompt to the audio.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ggml_models::{Cancel, Lexicon, Request, Speech, SpeechStats, TtsInfo, load_tts};
use ggml_terminal::{clear_progress, interruptible, note, progress_bars, warn};

use crate::args::Args;
use crate::output::Output;
use crate::recording::Recording;
use crate::{dry_run, voices};

/// Some weeks of speech.
const MAX_TEXT_BYTES: u64 = 32 << 20;
/// Most of a large EPUB is pictures.
const MAX_EPUB_BYTES: u64 = 512 << 20;

pub fn speak(args: &Args) -> Result<()> {
    // All that can be refused without a model is refused before one is downloaded or loaded.
    let request = request(args)?;
    if let Some(request) = &request {
        request.check()?;
        if args.list_chapters {
            return dry_run::list_chapters(request);
        }
        if !args.dry_run {
            Recording::check(args)?;
        }
    }
    let options = args.options()?;
    let clip = voices::prepare(args)?;
    args.ignored().for_each(|flag| warn(format_args!("{flag} has no effect here")));
    if args.play && !cfg!(feature = "play") {
        warn("--play needs a build with the `play` feature, so the audio is only saved");
    }

    let model = load_tts(args.model(), &options)?;
    let voices = voices::choose(args, &*model, clip)?;
    let Some(mut request) = request else { return Ok(()) };
    request.set_voices(voices);
    fit_to_model(&mut request, args, model.info());
    if args.dry_run {
        return dry_run::print_sentences(model.speak(&request)?);
    }
    let sample_rate = Output::rate(args, model.info().sample_rate)?;
    let recording = Recording::new(args, sample_rate)?;
    request.progress = progress_bars();
    interruptible(|| {
        let speech = model.speak(&request)?.with_sample_rate(sample_rate)?;
        // The speech has its own copy of the text.
        drop(request);
        stream(if args.vad { speech.with_vad() } else { speech }, recording, args)
    })
}

/// After a signal what was spoken is kept as a fragment, and after a failure nothing but whole chapters.
fn stream(mut speech: Speech, mut recording: Recording, args: &Args) -> Result<()> {
    let mut warned = 0;
    let ending = loop {
        speech.warnings()[warned..].iter().for_each(warn);
        warned = speech.warnings().len();
        match speech.next() {
            Some(Ok(samples)) => recording.write(&samples, speech.marks())?,
            Some(Err(error)) if Cancel::check().is_ok() || speech.stats().audio.is_zero() => return Err(error.into()),
            Some(Err(interruption)) => break Err(interruption.into()),
            None => break recording.write(&[], speech.marks()).map(Ok)?,
        }
    };
    speech.warnings()[warned..].iter().for_each(warn);
    clear_progress();
    if ending.is_ok() { recording.finish() } else { recording.keep_fragment() }?;

    match args.stats.then(|| stats_json(speech.stats())) {
        Some(stats) if args.writes_to_stdout() => note(stats),
        Some(stats) => writeln!(io::stdout(), "{stats}").context("cannot print the stats")?,
        None => {}
    }
    ending
}

/// `None` if there is only a voice to save.
fn request(args: &Args) -> Result<Option<Request>> {
    let mut request = match (&args.prompt_file, &args.prompt) {
        (Some(path), _) => {
            read_prompt(path).with_context(|| format!("cannot read the prompt from {}", path.display()))?
        }
        (None, Some(prompt)) => Request::new(prompt),
        (None, None) => return Ok(None),
    };
    request.speed = args.speed;
    request.seed = args.seed;
    request.temperature = args.temperature;
    request.top_k = args.topk;
    request.top_p = args.top_p;
    request.repetition_penalty = args.repetition_penalty;
    request.cfg_scale = args.cfg_scale;
    request.max_tokens = args.max_tokens.filter(|&limit| limit > 0);
    request.loudness = args.loudness;
    request.chapters.clone_from(&args.chapters);
    request.lexicon = args.lexicon.as_ref().map(Lexicon::open).transpose()?.unwrap_or_default();
    request.is_dry_run = args.dry_run;
    Ok(Some(request))
}

fn read_prompt(path: &Path) -> Result<Request> {
    let mut source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.by_ref().take(4).read_to_end(&mut bytes)?;
    let most = if bytes == b"PK\x03\x04" { MAX_EPUB_BYTES } else { MAX_TEXT_BYTES };
    let stated = path.metadata().map_or(0, |file| file.len());
    ensure!(
        stated <= most && (bytes.len() + source.take(most).read_to_end(&mut bytes)?) as u64 <= most,
        "it has more than {} MiB",
        most >> 20
    );
    Ok(Request::from_document(&bytes)?)
}

/// As in TTS.cpp, Dia's flags do not stop another model.
fn fit_to_model(request: &mut Request, args: &Args, model: &TtsInfo) {
    if model.draws_tokens {
        return;
    }
    for name in request.remove_unsupported(model).into_iter().chain(args.for_loading_dia()) {
        warn(format_args!("{name} has no effect on {}", model.name));
    }
}

fn stats_json(stats: SpeechStats) -> serde_json::Value {
    serde_json::json!({
        "steps": stats.steps,
        "decode_s": stats.decode.as_secs_f64(),
        "codec_s": stats.codec.as_secs_f64(),
        "audio_s": stats.audio.as_secs_f64(),
        "first_audio_s": stats.first_audio.unwrap_or_default().as_secs_f64(),
        "plan_builds": stats.plan_builds,
        "plan_growths": stats.plan_growths,
        "compute_bytes": stats.compute_bytes,
        "codec_bytes": stats.codec_bytes,
    })
}
