//! Speaks text into an audio file, a pipe or the sound card.

#![forbid(unsafe_code)]

mod args;
mod dry_run;
mod output;
mod recording;
mod speak;
mod voices;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ggml_terminal::{interruptible, note, warn};

use crate::args::{Args, Command};

fn main() -> ExitCode {
    ggml_terminal::run_with(args::spell_out(std::env::args_os()), |args: Args| match &args {
        Args { command: Some(Command::Convert { target }), .. } => convert(&args, target.clone()),
        Args { list_voices: true, .. } => voices::list(&args),
        Args { self_test: true, .. } => self_test(&args),
        _ => ggml_terminal::profiled(args.profile, "time by op", || speak::speak(&args)),
    })
}

fn self_test(args: &Args) -> Result<()> {
    let device = args.device().open()?;
    let failed = writeln!(io::stdout(), "tts-cli {}", env!("CARGO_PKG_VERSION"))
        .and_then(|()| ggml_models::ggml_rs::self_test(&device, io::stdout()))
        .context("cannot print the report")?;
    ensure!(failed.is_empty(), "{} checks failed on {}", failed.len(), device.name());
    Ok(())
}

fn convert(args: &Args, output: Option<PathBuf>) -> Result<()> {
    let named_after_model = || {
        let name = args.model().file_name().unwrap_or("model".as_ref()).to_string_lossy().replace([':', '?'], "-");
        let stem =
            [".gguf", ".onnx", ".safetensors"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name);
        PathBuf::from(format!("{stem}-{}.gguf", args.isq.map_or("converted".into(), |dtype| dtype.to_string())))
    };
    let target = output.or(args.output.clone()).unwrap_or_else(named_after_model);
    let options = args.options()?;
    interruptible(|| Ok(ggml_models::convert_tts(args.model(), &target, &options)?))?.iter().for_each(warn);
    note(format_args!("wrote {}", target.display()));
    Ok(())
}
