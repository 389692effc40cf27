//! Notes, warnings and progress bars, which share stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Mutex;

use ggml_models::ggml_rs::Profile;
use ggml_models::{Progress, Reporter, Stage};
use indicatif::{ProgressBar, ProgressStyle};

/// The one bar on screen. It draws nothing unless stderr is a terminal.
static BAR: Mutex<Option<(Stage, ProgressBar)>> = Mutex::new(None);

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
        _ => "generating  {wide_bar} {pos}/{len} {per_sec:1}, {eta} left",
    };
    ProgressBar::no_length().with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
}
