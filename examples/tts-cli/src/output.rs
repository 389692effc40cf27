//! The WAV file, which appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Existing files that a WAV never replaces: they may belong to a model that was named by its folder.
const MODEL_ENDINGS: [&str; 4] = ["gguf", "safetensors", "onnx", "json"];

/// A place that was writable when the program started.
pub struct Output {
    path: PathBuf,
    /// A device or a pipe, which is written to and never replaced.
    stream: Option<File>,
}

impl Output {
    /// Checks `path` without changing it. It must be none of the program's `inputs`.
    pub fn check(path: &Path, inputs: &[&Path]) -> Result<Self> {
        let check = || {
            let Ok(existing) = fs::metadata(path) else {
                // Creating it is the only full test of a name.
                File::create(path)?;
                let created = fs::canonicalize(path)?;
                fs::remove_file(&created)?;
                return Ok(Self { path: created, stream: None });
            };
            ensure!(!existing.is_dir(), "it is a folder");
            let file = File::options().write(true).open(path)?;
            if !existing.is_file() {
                return Ok(Self { path: path.to_owned(), stream: Some(file) });
            }
            let output = Self { path: fs::canonicalize(path)?, stream: None };
            let is_output = |input: &&Path| fs::canonicalize(input).is_ok_and(|input| input == output.path);
            ensure!(!inputs.iter().any(is_output), "it is one of the inputs");
            let is_model = path.extension().is_some_and(|ending| MODEL_ENDINGS.iter().any(|model| ending == *model));
            ensure!(!is_model, "it looks like part of a model");
            output.temporary()?;
            Ok(output)
        };
        check().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Saves mono audio as 16-bit PCM.
    pub fn save(self, samples: &[f32], sample_rate: u32) -> Result<()> {
        let save = || {
            let wav = encode(samples, sample_rate)?;
            if let Some(mut stream) = self.stream.as_ref() {
                return Ok(stream.write_all(&wav)?);
            }
            let mut file = self.temporary()?;
            file.write_all(&wav)?;
            if let Ok(replaced) = fs::metadata(&self.path) {
                file.as_file().set_permissions(replaced.permissions())?;
            }
            file.as_file().sync_all()?;
            file.persist(&self.path).map(drop).map_err(|failure| anyhow::Error::from(failure.error))
        };
        save().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// In the same folder, so that it can be renamed into place, and with a new file's usual permissions.
    fn temporary(&self) -> io::Result<NamedTempFile> {
        tempfile::Builder::new().suffix(".partial").make_in(self.path.with_file_name(""), |path| File::create_new(path))
    }
}

fn encode(samples: &[f32], sample_rate: u32) -> Result<Vec<u8>> {
    ensure!(samples.len() < (u32::MAX / 2 - 64) as usize, "the audio is longer than a WAV file can be");
    let spec =
        hound::WavSpec { channels: 1, sample_rate, bits_per_sample: 16, sample_format: hound::SampleFormat::Int };
    let mut bytes = Cursor::new(Vec::new());
    let mut wav = hound::WavWriter::new(&mut bytes, spec)?;
    samples.iter().try_for_each(|sample| wav.write_sample((sample * 32768.0).round() as i16))?;
    wav.finalize()?;
    Ok(bytes.into_inner())
}
