//! What the command-line programs share: progress bars, warnings, signals and the device list. Only results go to
//! stdout.

#![forbid(unsafe_code)]

mod signals;

use std::fmt::{Debug, Display};
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Mutex;

use ggml_models::ggml_rs::Profile;
use ggml_models::{Device, Progress, Reporter, Stage};
use indicatif::{ProgressBar, ProgressStyle};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub use crate::signals::{catching_ctrl_c, interruptible};

/// The one bar on screen. It draws nothing unless stderr is a terminal.
static BAR: Mutex<Option<(Stage, ProgressBar)>> = Mutex::new(None);

/// Runs a program with the libraries' warnings on stderr, and turns its error into a message and a status.
///
/// Setting `GGML_LOG` shows ggml's own log too.
pub fn run(program: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    let level = if std::env::var_os("GGML_LOG").is_some() { Level::DEBUG } else { Level::WARN };
    let ours = Targets::new().with_target("ggml", level);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Log.with_filter(ours)));
    let outcome = program();
    clear_progress();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if signals::was_interrupted() => {
            note("interrupted");
            signals::INTERRUPTED_STATUS.into()
        }
        Err(error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Prints a line on stderr, above the bar.
pub fn note(line: impl Display) {
    // In one write, so that whoever reads a log as it grows never sees half a line.
    let print = || drop(io::stderr().write_all(format!("{line}\n").as_bytes()));
    match BAR.lock().as_deref() {
        Ok(Some((_, bar))) => bar.suspend(print),
        _ => print(),
    }
}

/// Prints a warning on stderr.
pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Calls `work`, and if that is `wanted` prints its time by op on stderr.
pub fn profiled<T>(wanted: bool, title: &str, work: impl FnOnce() -> T) -> T {
    if !wanted {
        return work();
    }
    let (result, profile) = Profile::record(work);
    note(format_args!("{title}\n{profile}"));
    result
}

/// Shows each stage as a bar.
pub fn progress_bars() -> Reporter {
    Reporter::new(|Progress { stage, done, total, .. }| {
        let Ok(mut shown) = BAR.lock() else { return };
        if let Some((_, bar)) = shown.take_if(|(shown, _)| *shown != stage) {
            bar.finish_and_clear();
        }
        let (_, bar) = shown.get_or_insert_with(|| (stage, new_bar(stage)));
        bar.set_length(total);
        bar.set_position(done);
    })
}

/// Takes the bar off the screen.
pub fn clear_progress() {
    if let Some((_, bar)) = BAR.lock().ok().and_then(|mut shown| shown.take()) {
        bar.finish_and_clear();
    }
}

fn new_bar(stage: Stage) -> ProgressBar {
    let template = match stage {
        Stage::Download => "downloading {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}",
        Stage::Load => "loading     {wide_bar} {bytes}/{total_bytes}",
        _ => "generating  {wide_bar} {pos}/{len} {per_sec:1}",
    };
    ProgressBar::no_length().with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
}

/// Prints every device, the one that is picked automatically first.
pub fn list_devices() -> anyhow::Result<()> {
    for device in Device::all()? {
        let memory = device.memory()?;
        let [available, total] = [memory.available, memory.total].map(|bytes| bytes >> 20);
        writeln!(io::stdout(), "{}\t{}\t{available} of {total} MiB available", device.name(), device.description())?;
    }
    Ok(())
}

/// The device called `name`, with `threads` threads, or its default for none or zero.
pub fn open_device(name: &str, threads: Option<usize>) -> anyhow::Result<Device> {
    let device = Device::named(name)?;
    let Some(asked) = threads.filter(|&threads| threads > 0) else { return Ok(device) };
    let device = device.with_threads(asked);
    if device.threads() < asked {
        warn(format_args!("using {} threads instead of {asked}, as there are no more cores", device.threads()));
    }
    Ok(device)
}

struct Log;

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let label = if *event.metadata().level() <= Level::WARN { "warning" } else { "ggml" };
        event.record(&mut |_: &Field, value: &dyn Debug| note(format_args!("{label}: {value:?}")));
    }
}
