//! What the command-line programs share: flags, progress bars, warnings and signals. Only results go to stdout.

#![forbid(unsafe_code)]

mod flags;
mod signals;
mod stderr;

use std::ffi::OsString;
use std::fmt::Debug;
use std::process::ExitCode;

use clap::{Arg, ArgAction, Parser};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub use crate::flags::{DEVICE_HEADING, DeviceArgs, OutputArgs, list_devices};
pub use crate::signals::{catching_ctrl_c, interruptible};
pub use crate::stderr::{clear_progress, note, profiled, progress_bars, warn};

/// The log target on which the libraries explain a wait.
const NOTICES: &str = "ggml_notice";

/// Parses a command line, and [`run`]s `program` with it. It adds `--list-devices`, which like `--help` needs no other flag.
pub fn run_with<A: Parser>(
    line: impl IntoIterator<Item = OsString>,
    program: impl FnOnce(A) -> anyhow::Result<()>,
) -> ExitCode {
    let line = Vec::from_iter(line);
    let list = Arg::new("list").long("list-devices").action(ArgAction::SetTrue).global(true);
    let command = A::command().arg(list.help("List the devices, best first, and exit").help_heading(DEVICE_HEADING));
    let unchecked = command.clone().ignore_errors(true).try_get_matches_from(&line);
    if unchecked.is_ok_and(|flags| flags.get_one("list") == Some(&true)) {
        return run(list_devices);
    }
    run(|| program(A::from_arg_matches(&command.get_matches_from(line))?))
}

/// Runs a program with the libraries' warnings on stderr, and turns its error into a message and a status.
///
/// Setting `GGML_LOG` shows ggml's own log too.
pub fn run(program: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    let level = if std::env::var_os("GGML_LOG").is_some() { Level::DEBUG } else { Level::WARN };
    let ours = Targets::new().with_target("ggml", level).with_target(NOTICES, Level::INFO);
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

struct Log;

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let label = match event.metadata() {
            about if about.target() == NOTICES => "note",
            about if *about.level() <= Level::WARN => "warning",
            _ => "ggml",
        };
        event.record(&mut |_: &Field, value: &dyn Debug| note(format_args!("{label}: {value:?}")));
    }
}
