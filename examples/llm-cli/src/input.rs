//! Text from files and from stdin.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ggml_models::text;

/// About two million tokens, which is more than any context holds.
const MAX_PROMPT_BYTES: u64 = 8 << 20;
/// Of texts to embed or to rank, all of which are held in memory.
const MAX_LINES_BYTES: u64 = 256 << 20;
/// How long stdin may stay open before the program says what it is waiting for.
const HINT_DELAY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct TextsArgs {
    /// The texts [default: each line of stdin]
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,
    /// Take each line of this file as a text
    #[arg(short, long, conflicts_with = "texts")]
    file: Option<PathBuf>,
}

impl TextsArgs {
    /// A blank line is a text too, so that an index is that of a line.
    pub fn read(&self) -> Result<Vec<String>> {
        let lines = match &self.file {
            None if !self.texts.is_empty() => return Ok(self.texts.clone()),
            None if io::stdin().is_terminal() => String::new(),
            Some(path) if !names_stdin(path) => read_file(path, MAX_LINES_BYTES)?,
            _ => read(io::stdin(), MAX_LINES_BYTES).context("cannot read stdin")?,
        };
        ensure!(!lines.is_empty(), "there are no texts: give them as arguments, or as the lines of --file or of stdin");
        Ok(lines.lines().map(String::from).collect())
    }
}

fn names_stdin(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdin")
}

/// Piped text, the file and the argument, joined by blank lines. `None` if there is neither a file nor an argument.
pub fn prompt(file: Option<&Path>, argument: Option<&str>) -> Result<Option<String>> {
    if file.is_none() && argument.is_none() {
        return Ok(None);
    }
    let from_file = file.filter(|path| !names_stdin(path)).map(|path| read_file(path, MAX_PROMPT_BYTES)).transpose()?;
    let piped = (file.is_some_and(names_stdin) || !io::stdin().is_terminal()).then(read_stdin).transpose()?;

    let documents = piped.iter().chain(&from_file).filter(|text| !text.trim().is_empty());
    let documents = documents.map(|text| text.strip_suffix('\n').unwrap_or(text));
    let parts: Vec<&str> = documents.chain(argument.filter(|text| !text.is_empty())).collect();
    ensure!(!parts.is_empty(), "the prompt is empty");
    Ok(Some(parts.join("\n\n")))
}

/// A text file of at most `most_bytes`, with `\n` for its line endings.
pub fn read_file(path: &Path, most_bytes: u64) -> Result<String> {
    let text = File::open(path).map_err(Into::into).and_then(|file| read(file, most_bytes));
    text.with_context(|| format!("cannot read {}", path.display()))
}

fn read_stdin() -> Result<String> {
    let (_reading, ended) = mpsc::channel::<()>();
    // If no thread can start, only the hint is lost.
    let _ = thread::Builder::new().spawn(move || {
        if ended.recv_timeout(HINT_DELAY) == Err(RecvTimeoutError::Timeout) {
            ggml_terminal::note("waiting for the end of stdin, whose text joins the prompt; `< /dev/null` skips it");
        }
    });
    read(io::stdin(), MAX_PROMPT_BYTES).context("cannot read stdin")
}

fn read(source: impl Read, most_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(most_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most_bytes, "it is larger than the limit of {} MiB", most_bytes >> 20);
    Ok(text::decode(&bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}
