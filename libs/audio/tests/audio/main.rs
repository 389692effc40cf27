//! Reading and writing, with every format built.

mod clips;
mod encoders;
#[cfg(unix)]
mod files;
mod live;

use std::f64::consts::TAU;

use ggml_audio::{Clip, ClipProblem, Error, Format, read_clip};

const FORMATS: [Format; 5] = [Format::Wav, Format::Flac, Format::Opus, Format::Mp3, Format::Pcm];

fn sine(level: f64, hertz: f64, rate: u32, length: usize) -> Vec<f32> {
    (0..length).map(|index| (level * (TAU * hertz * index as f64 / f64::from(rate)).sin()) as f32).collect()
}

/// The root mean square of the difference between two signals, which must be equally long.
#[track_caller]
fn distance(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    (found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / found.len() as f32).sqrt()
}

/// Reads `bytes` from a file whose name says nothing of its format.
fn read(bytes: &[u8], most_seconds: f64) -> Result<Clip, ClipProblem> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read_clip(&file, most_seconds).map_err(|error| match error {
        Error::Read { problem, .. } => problem,
        other => panic!("{other}"),
    })
}
