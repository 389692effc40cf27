//! `--dry-run` and `--list-chapters`, which make no audio.

use std::io::{self, ErrorKind, Write};
use std::mem::take;

use anyhow::{Context, Result};
use ggml_models::{Mark, Request, Speech};
use ggml_terminal::{note, warn};
use serde_json::json;

/// A line of JSON for each sentence.
pub fn print_sentences(mut speech: Speech) -> Result<()> {
    let (mut warned, mut chapter) = (0, String::new());
    loop {
        let has_ended = speech.next().transpose()?.is_none();
        speech.warnings()[warned..].iter().for_each(warn);
        warned = speech.warnings().len();
        for mark in speech.marks() {
            match mark {
                Mark::Chapter(it, _) => {
                    chapter = format!(",\"chapter\":{}", json!({"number": it.number, "title": it.title}))
                }
                Mark::Sentence(it) => {
                    // In this order, which a JSON object would not keep.
                    let [text, phonemes, voice] = [&it.text, &it.phonemes, &it.voice].map(|text| json!(text));
                    let (pause, chapter) = (json!(it.pause.as_millis() as f64 / 1000.0), take(&mut chapter));
                    let line =
                        format!(r#"{{"text":{text},"phonemes":{phonemes},"voice":{voice},"pause":{pause}{chapter}}}"#);
                    if !print(&line)? {
                        return Ok(());
                    }
                }
                _ => {}
            }
        }
        if has_ended {
            return Ok(());
        }
    }
}

/// Each chapter's number and title, with a tab between them.
pub fn list_chapters(request: &Request) -> Result<()> {
    let mut chapters = request.script()?.filter_map(|passage| passage.chapter).peekable();
    if chapters.peek().is_none() {
        note("the text has no chapters");
    }
    for chapter in chapters {
        if !print(&format!("{}\t{}", chapter.number, chapter.title))? {
            break;
        }
    }
    Ok(())
}

/// `false` once the reader has seen enough, as `head` does.
fn print(line: &str) -> Result<bool> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot print to stdout"),
    }
}
