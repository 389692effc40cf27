//! A vector for each text.

use std::path::{Path, PathBuf};

use ggml_common::{Error, LoadOptions, Reporter, Result};
use ggml_rs::Device;

use crate::batch::BertBatch;
use crate::encoder::Encoder;
use crate::pooling::Pooling;
use crate::request::{Place, Request};
use crate::source::{self, Task};

/// An embedding model. Any threads may use it at once, and clones share it.
#[derive(Clone, Debug)]
pub struct Embedder(Encoder);

/// What is to be embedded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// It cannot spell a control token.
    Text(String),
    /// The ids that the model's own tokeniser gives, from `[CLS]` to `[SEP]`.
    Ids(Vec<u32>),
}

impl<T: AsRef<str> + ?Sized> From<&T> for Input {
    fn from(text: &T) -> Self {
        Self::Text(text.as_ref().into())
    }
}

/// How vectors are given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EmbedOptions {
    /// Keeps only the first values of each, before any normalisation. That suits a model which was trained for it.
    pub dimensions: Option<usize>,
}

impl EmbedOptions {
    /// Sets the values to keep.
    #[must_use]
    pub fn dimensions(self, dimensions: impl Into<Option<usize>>) -> Self {
        Self { dimensions: dimensions.into() }
    }
}

impl Embedder {
    /// [`ggml_files::locate`] for an embedding model. One that cannot be run is refused before its weights are downloaded.
    pub fn locate(name: impl AsRef<Path>, progress: &Reporter) -> Result<PathBuf> {
        source::locate(name.as_ref(), Task::Embed, progress)
    }

    /// Loads a folder as sentence-transformers writes it, or a GGUF as llama.cpp does.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Encoder::load(path.as_ref(), Task::Embed, options).map(Self)
    }

    /// A vector for each text. One with more than [`Embedder::max_tokens`] is [`Error::TooLong`].
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        self.run(&self.request(texts, &EmbedOptions::default())?)
    }

    /// Tokenises and checks some inputs, for [`Embedder::run`] or a batch.
    pub fn request(&self, inputs: impl IntoIterator<Item: Into<Input>>, options: &EmbedOptions) -> Result<Request> {
        let (encoder, most) = (&self.0, self.dimensions());
        let dimensions = options.dimensions.unwrap_or(most);
        if !(1..=most).contains(&dimensions) {
            return Err(Error::Request(format!("`dimensions` must be from 1 to {most}, not {dimensions}")));
        }
        let sequence = |(index, input)| {
            let place = Place { what: &format!("the input at index {index}"), index };
            match input {
                Input::Text(text) => encoder.sequence(&encoder.pieces(&text, place)?, None, place),
                Input::Ids(ids) => encoder.sequence(encoder.pieces_of_ids(&ids, place)?, None, place),
            }
        };
        let sequences = inputs.into_iter().map(Into::into).enumerate().map(sequence).collect::<Result<_>>()?;
        Ok(Request { encoder: encoder.clone(), sequences, dimensions })
    }

    /// A vector for each of a request's inputs.
    pub fn run(&self, request: &Request) -> Result<Vec<Vec<f32>>> {
        self.0.run(request)
    }

    /// An empty batch, with working memory of its own.
    pub fn batch(&self) -> Result<BertBatch> {
        BertBatch::new(&self.0)
    }

    /// The values in a whole vector.
    pub fn dimensions(&self) -> usize {
        self.0.settings().config.width
    }

    /// The most tokens in a text, with `[CLS]` and `[SEP]`.
    pub fn max_tokens(&self) -> usize {
        self.0.settings().max_tokens
    }

    /// How a text's tokens become its vector.
    pub fn pooling(&self) -> Pooling {
        self.0.settings().pooling
    }

    /// Whether vectors have unit length, so that the dot product of two is their cosine.
    pub fn normalizes(&self) -> bool {
        self.0.settings().normalizes
    }

    /// Where the weights are.
    pub fn device(&self) -> &Device {
        self.0.device()
    }
}
