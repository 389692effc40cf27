//! What is asked of a transcription.

use ggml_common::{Error, Result};

use crate::{Language, Whisper};

/// How to transcribe.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TranscribeOptions {
    /// The language that is spoken. `None` detects it in the first window that has speech.
    pub language: Option<Language>,
    /// Write English, whatever is spoken.
    pub translate: bool,
    /// Text that is taken to precede each window, to suggest names, spelling and style. Its last 223 tokens count.
    pub prompt: String,
    /// Fill in [`Segment::words`](crate::Segment::words).
    pub word_times: bool,
    /// That of the first attempt, from 0 to 1. Zero is greedy. The same request always draws the same tokens.
    pub temperature: f32,
    /// Decode again, each time 0.2 hotter, while the text loops or is unlikely. It is on by default.
    pub fallback: bool,
    /// Leave out what the [detector](crate::SpeechDetector) or the model takes for no speech. It is on by default.
    pub speech_only: bool,
}

impl Default for TranscribeOptions {
    fn default() -> Self {
        Self {
            language: None,
            translate: false,
            prompt: String::new(),
            word_times: false,
            temperature: 0.0,
            fallback: true,
            speech_only: true,
        }
    }
}

impl TranscribeOptions {
    /// Refuses what no model would take.
    pub fn check(&self) -> Result<()> {
        match self.temperature {
            0.0..=1.0 => Ok(()),
            other => Err(Error::Request(format!("the temperature must be from 0 to 1, not {other}"))),
        }
    }

    /// Refuses what `whisper` cannot do.
    pub fn check_for(&self, whisper: &Whisper) -> Result<()> {
        self.check()?;
        if self.translate && !whisper.config.is_multilingual {
            return Err(Error::Request("this model knows only English, so it cannot translate".into()));
        }
        match self.language.filter(|&asked| whisper.languages().all(|known| known != asked)) {
            Some(asked) => Err(Error::Request(format!("this model does not know {} ({asked})", asked.name()))),
            None => Ok(()),
        }
    }
}
