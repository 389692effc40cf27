//! Voices, and where they come from. A voice is a table of styles, with a row for each length of sentence.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ggml_common::{Error, Reporter, Result};
use ggml_files::locate;
use ggml_phonemes::Accent;
use ggml_rs::HostTensor;
use ggml_speech::Voice;

use crate::VOICES;
use crate::symbols::MAX_PHONEMES;

pub(crate) const NAME: &str = "Kokoro";
/// The repository on the Hugging Face Hub that has the export and the voices.
pub(crate) const REPOSITORY: &str = "onnx-community/Kokoro-82M-v1.0-ONNX";

const DEFAULT: &str = "af_heart";
/// Some files have rows for two more lengths than the model takes.
const MAX_ROWS: usize = MAX_PHONEMES + 2;

/// A [`Voice::text`] names the accent that text is read in.
const BRITISH: &str = "en-gb";
const AMERICAN: &str = "en-us";

#[derive(Clone, Debug)]
pub(crate) struct Voices {
    /// The values in a row: the decoder's style, then the predictor's.
    width: usize,
    embedded: BTreeMap<String, Voice>,
    folders: Vec<PathBuf>,
    /// Set if the published voices may be downloaded.
    pub(crate) downloads: Option<Reporter>,
}

impl Voices {
    /// The voices of the model in the file `model`, which holds `embedded` under their names.
    pub(crate) fn new(model: &Path, width: usize, embedded: Vec<(String, HostTensor)>) -> Result<Self> {
        // Links are not followed: the Hub's cache has its files elsewhere than their folders.
        let whole_path = std::path::absolute(model).map_err(Error::io(model))?;
        let folders = whole_path.ancestors().skip(1).take(2).map(|folder| folder.join("voices")).collect();
        let mut voices = Self { width, embedded: BTreeMap::new(), folders, downloads: None };
        for (name, tensor) in embedded {
            let voice = voices.table(&name, &tensor.to_f32()?);
            let voice = voice.map_err(|problem| Error::model(model, format!("voice {name:?}: {problem}")))?;
            voices.embedded.insert(name, voice);
        }
        Ok(voices)
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let published = VOICES.iter().filter(|_| self.downloads.is_some()).map(|&name| name.to_owned());
        let names = self.embedded.keys().cloned().chain(self.files().map(|(name, _)| name)).chain(published);
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The usual default if it can be had, else the first voice.
    pub(crate) fn default_name(&self) -> Result<String> {
        let names = self.names();
        names.iter().find(|&name| name == DEFAULT).or(names.first()).cloned().ok_or_else(|| {
            let file =
                self.folders.first().map_or(Path::new("voices"), PathBuf::as_path).join(format!("{DEFAULT}.bin"));
            let file = file.display();
            Error::Request(format!("{NAME} has no voice: give it one, or copy one from {REPOSITORY} to {file}"))
        })
    }

    /// `None` if `name` is not one of [`Self::names`].
    pub(crate) fn named(&self, name: &str) -> Result<Option<Voice>> {
        if let Some(voice) = self.embedded.get(name) {
            return Ok(Some(voice.clone()));
        }
        let path = match (self.files().find(|(known, _)| known == name), &self.downloads) {
            (Some((_, path)), None) => path,
            // A file in the Hub's cache is checked against its hash.
            (Some((_, path)), Some(progress)) => locate(&path, progress)?,
            (None, Some(progress)) if VOICES.contains(&name) => {
                locate(format!("{REPOSITORY}/voices/{name}.bin").as_ref(), progress)?
            }
            _ => return Ok(None),
        };
        self.open(&path).map(Some)
    }

    /// Reads a saved voice, or a bare table of little-endian F32, whose file name gives its accent.
    pub(crate) fn open(&self, path: &Path) -> Result<Voice> {
        // Opening a pipe could block for ever.
        let metadata = fs::metadata(path).map_err(Error::io(path))?;
        if !metadata.is_file() {
            return Err(Error::model(path, "this is not a file"));
        }
        let (mut bytes, row_bytes) = (Vec::new(), 4 * self.width as u64);
        let most = MAX_ROWS as u64 * row_bytes;
        File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)).map_err(Error::io(path))?;
        let voice = if bytes.starts_with(b"GGUF") {
            let voice = Voice::open(path)?;
            self.check(&voice).map(|()| voice)
        } else if metadata.len() > most || !metadata.len().is_multiple_of(row_bytes) {
            let (found, usual) = (metadata.len(), MAX_PHONEMES as u64 * row_bytes);
            Err(Error::Request(format!("this is not a {NAME} voice: it has {found} bytes, not {usual}")))
        } else {
            let values: Vec<_> = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
            self.table(&path.file_name().unwrap_or_default().to_string_lossy(), &values)
        };
        voice.map_err(|problem| Error::model(path, problem.to_string()))
    }

    /// The weighted mean. It has the accent with the greater weight, or on a tie the first voice's.
    pub(crate) fn mix(&self, voices: &[(Voice, f32)]) -> Result<Voice> {
        voices.iter().try_for_each(|(voice, _)| self.check(voice))?;
        if let Some((_, weight)) = voices.iter().find(|(_, weight)| !(weight.is_finite() && *weight >= 0.0)) {
            return Err(Error::Request(format!("a voice's weight is {weight}, but must be a number from 0 up")));
        }
        let weight_of = |wanted| -> f64 {
            voices.iter().filter(|(voice, _)| accent(voice) == wanted).map(|&(_, weight)| f64::from(weight)).sum()
        };
        let (british, american) = (weight_of(Accent::British), weight_of(Accent::American));
        if british + american == 0.0 {
            return Err(Error::Request("a mix needs a voice whose weight is above 0".into()));
        }
        let mean = |at: usize| {
            let parts = voices.iter().map(|(voice, weight)| f64::from(voice.values()[at]) * f64::from(*weight));
            (parts.sum::<f64>() / (british + american)) as f32
        };
        let is_british = british > american || (british == american && accent(&voices[0].0) == Accent::British);
        let values: Vec<_> = (0..MAX_PHONEMES * self.width).map(mean).collect();
        Voice::new(NAME, if is_british { BRITISH } else { AMERICAN }, self.width, &values)
    }

    pub(crate) fn check(&self, voice: &Voice) -> Result<()> {
        if voice.model() != NAME {
            return Err(Error::Request(format!("the voice is for {}, not for {NAME}", voice.model())));
        }
        let (shape, wanted) = ([voice.values().len() / voice.width(), voice.width()], [MAX_PHONEMES, self.width]);
        if shape != wanted {
            return Err(Error::Request(format!("the voice has shape {shape:?}, but {NAME} takes {wanted:?}")));
        }
        Ok(())
    }

    fn table(&self, name: &str, values: &[f32]) -> Result<Voice> {
        let (count, width) = (values.len(), self.width);
        if !count.is_multiple_of(width) || !(MAX_PHONEMES..=MAX_ROWS).contains(&(count / width)) {
            let problem =
                format!("this is not a {NAME} voice: it has {count} values, not {MAX_PHONEMES} rows of {width}");
            return Err(Error::Request(problem));
        }
        let is_british = name.starts_with("bf_") || name.starts_with("bm_");
        Voice::new(NAME, if is_british { BRITISH } else { AMERICAN }, width, &values[..MAX_PHONEMES * width])
    }

    /// Each `NAME.bin` in the folders.
    fn files(&self) -> impl Iterator<Item = (String, PathBuf)> {
        self.folders.iter().flat_map(fs::read_dir).flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().to_str()?.strip_suffix(".bin")?.to_owned();
            (!name.is_empty() && !name.starts_with('.')).then(|| (name, entry.path()))
        })
    }
}

pub(crate) fn accent(voice: &Voice) -> Accent {
    if voice.text() == BRITISH { Accent::British } else { Accent::American }
}

/// The decoder's style and the predictor's, for a sentence of 1 to [`MAX_PHONEMES`] in a voice that has been checked.
pub(crate) fn styles(voice: &Voice, phonemes: usize) -> (&[f32], &[f32]) {
    voice.values()[(phonemes - 1) * voice.width()..][..voice.width()].split_at(voice.width() / 2)
}
