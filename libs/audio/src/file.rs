//! An audio file, which appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ggml_partial::PartialFile;

use crate::chapters::copy_file;
use crate::encoder::Destination;
use crate::{ChapterMark, Encoder, Error, Format, Result};

/// Existing files that audio never replaces: they may belong to a model that was named by its folder.
const MODEL_ENDINGS: [&str; 4] = ["gguf", "safetensors", "onnx", "json"];

/// Writes mono audio to a temporary file, which [`finish`](Self::finish) renames into place.
///
/// After an error or a drop, nothing is left behind and an existing file is as it was. A replaced file keeps its
/// permissions, and a symbolic link is followed. A device or a pipe is written in place, as a stream.
pub struct AudioFile {
    path: PathBuf,
    /// `None` once a write has failed.
    open: Option<(Encoder, Target)>,
    format: Format,
    rate: u32,
    samples: u64,
    chapters: Vec<ChapterMark>,
}

impl AudioFile {
    /// Checks that `path` can be written, without changing it.
    pub fn create(path: impl AsRef<Path>, format: Format, rate: u32) -> Result<Self> {
        Self::create_sparing(path, format, rate, &[])
    }

    /// Like [`create`](Self::create), and refuses to replace any of the program's `inputs`.
    pub fn create_sparing(path: impl AsRef<Path>, format: Format, rate: u32, inputs: &[&Path]) -> Result<Self> {
        let path = path.as_ref().to_owned();
        // Before the target, since opening a pipe waits for its reader.
        let mut encoder = Encoder::with_destination(format, rate, Destination::File)?;
        let target =
            Target::check(&path, inputs, &MODEL_ENDINGS).map_err(|cause| Error::Write { path: path.clone(), cause })?;
        if let Target::Stream(_) = target {
            encoder = Encoder::new(format, rate)?;
        }
        Ok(Self { path, open: Some((encoder, target)), format, rate, samples: 0, chapters: Vec::new() })
    }

    /// Appends audio. After a failure, every later call fails too.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        let mut write = || {
            let (mut encoder, mut target) = self.open.take().ok_or_else(abandoned)?;
            target.write(&encoder.push(samples).map_err(io::Error::other)?)?;
            self.open = Some((encoder, target));
            self.samples += samples.len() as u64;
            Ok(())
        };
        write().map_err(|cause| Error::Write { path: self.path.clone(), cause })
    }

    /// Adds a mark after those so far. A file keeps [as many](Format::max_chapters) as it can, and a pipe none.
    pub fn mark_chapter(&mut self, mark: ChapterMark) {
        if self.chapters.len() < self.format.max_chapters() {
            self.chapters.push(mark);
        }
    }

    /// Writes the exact sizes and puts the file in its place.
    pub fn finish(self) -> Result<()> {
        self.close(PartialFile::finish).map(drop)
    }

    /// Ends audio that was interrupted as a valid file that replaces nothing, and gives its name. That is the one
    /// asked for if it is free. With no audio, nothing is kept.
    pub fn keep_fragment(self) -> Result<Option<PathBuf>> {
        if self.samples == 0 {
            return Ok(None);
        }
        let asked = self.path.clone();
        let kept = self.close(PartialFile::keep_fragment)?;
        Ok(Some(name_of_fragment(kept, asked)))
    }

    /// Completes the encoding, and calls `place` unless this is a stream.
    fn close<T>(self, place: impl FnOnce(PartialFile) -> io::Result<T>) -> Result<Option<T>> {
        let close = || {
            let (encoder, mut target) = self.open.ok_or_else(abandoned)?;
            let mut bytes = Vec::new();
            let header = encoder.finish_into(&mut bytes).map_err(io::Error::other)?;
            target.write(&bytes)?;
            let Target::File { path, partial: Some(mut partial) } = target else { return Ok(None) };
            partial.file().rewind()?;
            partial.file().write_all(&header)?;
            if !self.chapters.is_empty() {
                let (marked, length) = (PartialFile::create(&path)?, Duration::from_secs(self.samples) / self.rate);
                copy_file(partial.file(), marked.file(), self.format, &self.chapters, length)?;
                partial = marked;
            }
            place(partial).map(Some)
        };
        close().map_err(|cause| Error::Write { path: self.path, cause })
    }
}

/// A file that is not audio, written with an [`AudioFile`]'s care. It may replace a JSON file.
pub struct DataFile {
    path: PathBuf,
    target: Target,
}

impl DataFile {
    /// Checks that `path` can be written and is none of the program's `inputs`, without changing it.
    pub fn create_sparing(path: impl AsRef<Path>, inputs: &[&Path]) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let [weights @ .., _json] = MODEL_ENDINGS;
        let target =
            Target::check(&path, inputs, &weights).map_err(|cause| Error::Write { path: path.clone(), cause })?;
        Ok(Self { path, target })
    }

    /// Appends to the file.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.target.write(bytes).map_err(|cause| Error::Write { path: self.path.clone(), cause })
    }

    /// As [`AudioFile::keep_fragment`].
    pub fn keep_fragment(self) -> Result<Option<PathBuf>> {
        let kept = self.target.into_partial().map(PartialFile::keep_fragment).transpose();
        let kept = kept.map_err(|cause| Error::Write { path: self.path.clone(), cause })?;
        Ok(kept.map(|kept| name_of_fragment(Some(kept), self.path)))
    }

    /// Writes the rest of the file, and puts it in its place.
    pub fn finish(self, bytes: &[u8]) -> Result<()> {
        let Self { path, mut target } = self;
        let written = target.write(bytes).and_then(|()| target.into_partial().map_or(Ok(()), PartialFile::finish));
        written.map_err(|cause| Error::Write { path, cause })
    }
}

/// The name that was `asked` for, unless the fragment was `kept` under another.
fn name_of_fragment(kept: Option<PathBuf>, asked: PathBuf) -> PathBuf {
    kept.filter(|kept| fs::canonicalize(&asked).ok().as_ref() != Some(kept)).unwrap_or(asked)
}

fn abandoned() -> io::Error {
    io::Error::other("an earlier write failed")
}

enum Target {
    /// A device or a pipe, which is written to and never replaced.
    Stream(File),
    /// `partial` is made by the first write, so that a program that is killed before then leaves nothing.
    File { path: PathBuf, partial: Option<PartialFile> },
}

impl Target {
    fn check(path: &Path, inputs: &[&Path], spared_endings: &[&str]) -> io::Result<Self> {
        let Ok(existing) = fs::metadata(path) else {
            // Creating it is the only full test of a name.
            File::options().append(true).create(true).open(path).map_err(|cause| match cause.kind() {
                ErrorKind::NotFound => io::Error::new(ErrorKind::NotFound, "its folder does not exist"),
                _ => cause,
            })?;
            let created = fs::canonicalize(path)?;
            fs::remove_file(&created)?;
            return Ok(Self::File { path: created, partial: None });
        };
        if existing.is_dir() {
            return Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder"));
        }
        let file = File::options().write(true).open(path)?;
        if !existing.is_file() {
            return Ok(Self::Stream(file));
        }
        let resolved = fs::canonicalize(path)?;
        if inputs.iter().any(|input| fs::canonicalize(input).is_ok_and(|input| input == resolved)) {
            return Err(io::Error::other("it is one of the inputs"));
        }
        let is_model = |path: &Path| spared_endings.iter().any(|&ending| path.extension() == Some(ending.as_ref()));
        if is_model(path) || is_model(&resolved) {
            return Err(io::Error::other("it looks like part of a model"));
        }
        PartialFile::create(&resolved)?;
        Ok(Self::File { path: resolved, partial: None })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(file) => file.write_all(bytes),
            Self::File { partial: Some(partial), .. } => partial.file().write_all(bytes),
            Self::File { path, partial } => partial.insert(PartialFile::create(path)?).file().write_all(bytes),
        }
    }

    fn into_partial(self) -> Option<PartialFile> {
        match self {
            Self::Stream(_) => None,
            Self::File { partial, .. } => partial,
        }
    }
}
