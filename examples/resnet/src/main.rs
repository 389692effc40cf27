//! Says what a picture shows: `cargo run --release -p resnet -- cat.jpg`.

#![forbid(unsafe_code)]

mod model;
mod picture;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use ggml_models::files::{config_path, locate, read_json};
use ggml_models::ggml_rs::{Checkpoint, Session};
use ggml_terminal::{DeviceArgs, progress_bars};

use crate::model::{Config, ResNet};

/// Says what a picture shows. Each line has a probability and a class.
#[derive(Parser)]
struct Args {
    /// A PNG or JPEG file
    picture: PathBuf,
    /// A folder, or a name on the Hugging Face Hub
    #[arg(short, long, default_value = "microsoft/resnet-50")]
    model: PathBuf,
    /// How many classes to print
    #[arg(long, default_value_t = 5)]
    top: usize,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    ggml_terminal::run_with(std::env::args_os(), classify)
}

fn classify(args: Args) -> Result<()> {
    let pixels = picture::read(&args.picture).with_context(|| format!("cannot read {}", args.picture.display()))?;
    let (folder, device) = (locate(&args.model, &progress_bars())?, args.device.open()?);
    let config: Config = read_json(&config_path(&folder))?;
    let model = ResNet::load(&Checkpoint::open(&folder)?.loader(&device), &config)?;

    let top = args.top.clamp(1, config.id2label.len());
    let mut session = Session::new(&device)?;
    let mut plan = session.plan((), move |g, ()| {
        let (input, x) = g.input([picture::SIDE as usize, picture::SIDE as usize, 3]);
        let (probabilities, classes) = model.forward(x).softmax().top_k(top);
        (input, [probabilities, classes.float()].map(|tensor| tensor.output()))
    })?;
    let out = plan.run(&mut session, (), |feed, &(input, _)| feed.set(input, &pixels))?;

    let [probabilities, classes] = out.io.1;
    for (probability, &class) in out.get(probabilities)?.iter().zip(out.get(classes)?) {
        let label = config.id2label.get(&(class as usize)).context("a class has no label in config.json")?;
        writeln!(io::stdout(), "{probability:.6}\t{label}")?;
    }
    Ok(())
}
