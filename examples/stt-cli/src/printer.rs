//! Prints segments as they come. Only JSON waits for the end.

use std::io::{self, Write};

use anyhow::{Context, Result};
use ggml_models::whisper::{Segment, Transcript};
use ggml_models::{SubtitleFormat, Subtitles};

use crate::args::Format;

pub enum Printer {
    Text,
    Subtitles(Subtitles),
    Json(Vec<Segment>),
}

impl Printer {
    pub fn new(format: Format) -> Self {
        match format {
            Format::Text => Self::Text,
            Format::Srt => Self::Subtitles(Subtitles::new(SubtitleFormat::Srt)),
            Format::Vtt => Self::Subtitles(Subtitles::new(SubtitleFormat::Vtt)),
            Format::Json => Self::Json(Vec::new()),
        }
    }

    pub fn add(&mut self, segments: Vec<Segment>) -> Result<()> {
        match self {
            Self::Text => segments.iter().try_for_each(|segment| print(&format!("{}\n", segment.text.trim()))),
            Self::Subtitles(file) => print(&file.write(&segments.iter().map(Segment::to_mark).collect::<Vec<_>>())),
            Self::Json(earlier) => {
                earlier.extend(segments);
                Ok(())
            }
        }
    }

    pub fn finish(mut self, rest: Transcript) -> Result<()> {
        match self {
            Self::Json(earlier) => print(&format!("{}\n", rest.after(earlier).to_json())),
            _ => self.add(rest.segments),
        }
    }
}

fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).context("cannot print the transcript")
}
