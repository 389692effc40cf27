//! Who speaks, and the file that keeps it. docs/formats.md describes the file.

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ggml_common::{Error, Result};
use ggml_files::{Format, write_tensors};
use ggml_rs::{Checkpoint, HostTensor, Value};

use crate::TtsInfo;

const FORMAT: Format = Format::new("voice", 1);
const VALUES: &str = "values";
/// Eight times Kokoro's, which are the largest.
const MAX_VALUES: usize = 1 << 20;

/// A voice for one architecture: a table of numbers and a text, whose meaning is the model's. Clones share them.
///
/// It comes from [`Tts::voice`](crate::Tts::voice), [`Tts::clone_voice`](crate::Tts::clone_voice) or a file.
#[derive(Clone)]
pub struct Voice {
    model: Arc<str>,
    text: Arc<str>,
    width: usize,
    values: Arc<[f32]>,
    name: Arc<str>,
    own_model: Option<Arc<dyn Any + Send + Sync>>,
}

impl Voice {
    /// For models. `model` is a [`TtsInfo::name`](crate::TtsInfo::name), and `values` are rows of `width`.
    pub fn new(model: &str, text: &str, width: usize, values: &[f32]) -> Result<Self> {
        let count = values.len();
        if !(1..=MAX_VALUES).contains(&count) || !count.is_multiple_of(width) {
            return Err(Error::Request(format!(
                "a voice has 1 to {MAX_VALUES} values in rows of {width}, not {count}"
            )));
        }
        if !values.iter().all(|value| value.is_finite()) {
            return Err(Error::Request("the voice has values that are not finite".into()));
        }
        Ok(Self {
            model: model.into(),
            text: text.into(),
            width,
            values: values.into(),
            name: "".into(),
            own_model: None,
        })
    }

    /// The same voice under a name, which [sentences](crate::Sentence::voice) give. It is not saved.
    #[must_use]
    pub fn with_name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The name that it was found by, or nothing.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// For models whose voices are models of their own, as Piper's are. Such a voice cannot be saved.
    #[must_use]
    pub fn with_own_model(self, model: impl Any + Send + Sync) -> Self {
        Self { own_model: Some(Arc::new(model)), ..self }
    }

    /// For models: what [`Voice::with_own_model`] was given.
    pub fn own_model<M: Any>(&self) -> Option<&M> {
        self.own_model.as_ref()?.downcast_ref()
    }

    /// The name of the architecture that it is for.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// For a cloned voice, what its clip says.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// For models: the values in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// For models, which must check them: a file may hold any.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Refuses a model of another architecture.
    pub fn check_for(&self, model: &TtsInfo) -> Result<()> {
        if *self.model != model.name {
            return Err(Error::Request(format!("the voice is for {}, not for {}", self.model, model.name)));
        }
        Ok(())
    }

    /// Reads a file that [`Voice::save`] wrote, in this release or an earlier one.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, file) = (path.as_ref(), Checkpoint::open(&path)?);
        if !FORMAT.is_of(&file) {
            return Err(Error::model(path, "this is not a saved voice"));
        }
        let (model, text) = (FORMAT.text(&file, "model")?, FORMAT.text(&file, "text")?);
        let width = match file.tensor(VALUES).map(|info| &info.shape[..]) {
            Some(&[rows, width]) if rows.saturating_mul(width) <= MAX_VALUES => width,
            _ => return Err(Error::model(path, "this saved voice is damaged")),
        };
        Self::new(model, text, width, &file.read(VALUES)?.to_f32()?).map_err(|why| Error::model(path, why.to_string()))
    }

    /// Writes a small file. A failure leaves whatever was at `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        if self.own_model.is_some() {
            return Err(Error::Request(format!("{} is a model of its own, and no voice to save", self.name)));
        }
        let texts =
            [("model", &self.model), ("text", &self.text)].map(|(key, text)| (key, Value::String(text.to_string())));
        let values = HostTensor::from_f32(VALUES, [self.values.len() / self.width, self.width], &self.values)?;
        write_tensors(path.as_ref(), &FORMAT.metadata(texts), vec![values])
    }
}

/// Names do not count.
impl PartialEq for Voice {
    fn eq(&self, other: &Self) -> bool {
        let own_model = |voice: &Self| voice.own_model.as_ref().map(|model| Arc::as_ptr(model).cast::<()>());
        (&self.model, &self.text, self.width, &self.values) == (&other.model, &other.text, other.width, &other.values)
            && own_model(self) == own_model(other)
    }
}

impl fmt::Debug for Voice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Voice").field("model", &self.model).field("text", &self.text).finish_non_exhaustive()
    }
}
