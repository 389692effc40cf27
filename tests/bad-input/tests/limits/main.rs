//! The costliest input that we know of on either side of each limit. A child process loads it, so that its peak memory
//! can be read. `--nocapture` prints the times, which are not asserted.

#![cfg(target_os = "linux")]

mod books;
mod checkpoints;
mod configs;
mod graphs;
mod onnx;
mod tokenizers;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use ggml_common::LoadOptions;
use ggml_document::Document;
use ggml_rs::Checkpoint;
use ggml_test_support::device;

const MIB: usize = 1 << 20;
const MAX_MIB: usize = 200;
/// The outcome of input that is not refused.
const ACCEPTED: &str = "accepted";

/// A folder for one test's files, and the name of what loads them.
struct Bench {
    folder: tempfile::TempDir,
    loader: &'static str,
}

impl Bench {
    fn new(loader: &'static str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), loader }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        // Truncating a file in place makes some file systems flush it.
        let path = self.path().join(name);
        _ = fs::remove_file(&path);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Loads `input` in a child process. The outcome must hold `expected`.
    #[track_caller]
    fn check(&self, case: &str, input: impl AsRef<Path>, expected: &str) {
        // A regression must fail this test, not exhaust the machine.
        let mut child = Command::new("sh");
        child.args(["-c", r#"ulimit -d 2000000 && exec "$0" --exact child --ignored --nocapture"#]);
        child.arg(env::current_exe().unwrap()).env("LIMITS_LOADER", self.loader).env("LIMITS_INPUT", input.as_ref());
        let output = child.output().unwrap();
        let (out, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let report = out.lines().find_map(|line| line.split_once("REPORT\t")).filter(|_| output.status.success());
        let (_, report) = report.unwrap_or_else(|| panic!("{case}: {}\n{errors}", output.status));
        let [peak, seconds, cpu, outcome] = report.splitn(4, '\t').collect::<Vec<_>>()[..] else { panic!("{report}") };
        println!("{peak:>4} MiB {seconds} s ({cpu} s of CPU)  {}: {case}: {expected}", self.loader);
        assert!(outcome.contains(expected), "{case}: expected {expected:?} in: {outcome}");
        assert!(peak.parse::<usize>().unwrap() < MAX_MIB, "{case} took {peak} MiB");
    }
}

#[test]
#[ignore = "the other tests run this as their child process"]
fn child() {
    let [loader, input] = ["LIMITS_LOADER", "LIMITS_INPUT"].map(|name| env::var(name).expect(name));
    let started = Instant::now();
    let outcome = load(&loader, input.as_ref()).map_or_else(|error| error.to_string(), |()| ACCEPTED.into());
    let seconds = started.elapsed().as_secs_f64();
    let number_after = |file: &str, label: &str| -> Option<usize> {
        fs::read_to_string(file).ok()?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
    };
    let peak = number_after("/proc/self/status", "VmHWM:").unwrap() / 1024;
    let cpu = number_after("/proc/thread-self/schedstat", "").map_or(f64::NAN, |nanoseconds| nanoseconds as f64 / 1e9);
    println!("REPORT\t{peak}\t{seconds:.2}\t{cpu:.2}\t{:.2000}", outcome.replace('\n', " "));
}

fn load(loader: &str, input: &Path) -> Result<(), Box<dyn Error>> {
    let options = LoadOptions::default().on(device());
    match loader {
        "checkpoint" => drop(Checkpoint::open(input)?),
        "document" => drop(Document::read(&fs::read(input)?, Document::MAX_UNPACKED_BYTES)?),
        "piper" => drop(ggml_piper::Piper::load(input, &options)?),
        "llm" => drop(ggml_llm::Llm::load(input, &options)?),
        "dia" => {
            drop(ggml_dia::Dia::load(input.join("dia"), ggml_dac::Dac::load(input.join("dac"), &options)?, &options)?)
        }
        "tokenizer" if input.is_dir() => drop(ggml_chat::Tokenizer::from_folder(input)?),
        "tokenizer" => drop(ggml_chat::Tokenizer::from_gguf(&Checkpoint::open(input)?)?),
        "graph" => graphs::plan(input.to_str().unwrap())?,
        other => panic!("there is no loader {other}"),
    }
    Ok(())
}

/// `count` items with commas between them.
fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

/// As [`list`], for one item.
fn repeated(count: usize, item: &str) -> String {
    format!("{item},").repeat(count - 1) + item
}

/// `json` with spaces after it, `bytes` long in all.
fn padded(json: &str, bytes: usize) -> String {
    json.to_owned() + &" ".repeat(bytes - json.len())
}
