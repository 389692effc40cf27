//! What is said when.

use std::ops::Range;
use std::time::Duration;

use ggml_document::Chapter;

/// A place in a speech. Times count from the start of its audio, and are zero in a dry run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// A chapter begins at this time. It comes no later than the chunk that has that time.
    Chapter(Chapter, Duration),
    /// A sentence, or one of Dia's pieces. It comes no later than the chunk in which it ends.
    Sentence(Sentence),
}

/// What a model says in one go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sentence {
    /// As it was written, less its markup.
    pub written: String,
    /// The words as they are said.
    pub text: String,
    /// In the model's notation. Dia takes none.
    pub phonemes: String,
    /// The name of its voice.
    pub voice: String,
    /// The silence that is added after it.
    pub pause: Duration,
    /// When its first word starts.
    pub start: Duration,
    /// When its last word ends.
    pub end: Duration,
    /// Dia gives none, and nor does a dry run.
    pub words: Vec<Word>,
}

/// A written word, or anything else that is read as a whole, such as "$4.50".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Word {
    /// Its bytes in [`Sentence::written`].
    pub span: Range<usize>,
    /// When it starts.
    pub start: Duration,
    /// When it ends.
    pub end: Duration,
}

impl Sentence {
    /// The text of one of its words.
    pub fn word(&self, word: &Word) -> &str {
        self.written.get(word.span.clone()).unwrap_or_default()
    }
}

impl Mark {
    /// The mark with each of its times changed, for audio that is cut or stretched.
    #[must_use]
    pub fn retimed(mut self, change: impl Fn(Duration) -> Duration) -> Self {
        let times = match &mut self {
            Self::Chapter(_, start) => vec![start],
            Self::Sentence(Sentence { start, end, words, .. }) => {
                words.iter_mut().flat_map(|word| [&mut word.start, &mut word.end]).chain([start, end]).collect()
            }
        };
        times.into_iter().for_each(|time| *time = change(*time));
        self
    }
}
