//! What a speech model is asked.

use ggml_common::{Error, Reporter, Result};
use ggml_sampling::check;

use crate::{TtsInfo, Voice};

/// What to say, and how. `None` is the model's own default, and an option that the model lacks is an error.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// The text.
    pub text: String,
    /// Whether the text may always be tidied and split. Otherwise Dia takes a tagged one as it is, if it fits.
    pub is_document: bool,
    /// Who speaks.
    pub voice: Option<Voice>,
    /// From 0.25 to 4. At 2 the speech takes half the time, at the same pitch.
    pub speed: Option<f32>,
    /// The same seed gives the same audio on the same device and build.
    pub seed: Option<u64>,
    /// How much randomness. Zero is none: the likeliest tokens, or no noise.
    pub temperature: Option<f32>,
    /// Token option: draw among this many of the likeliest. Zero is all.
    pub top_k: Option<usize>,
    /// Token option: draw among the likeliest that add up to this probability.
    pub top_p: Option<f32>,
    /// Token option: above 1, makes a token less likely for each step that it has just been repeated.
    pub repetition_penalty: Option<f32>,
    /// Token option: the strength of classifier-free guidance.
    pub cfg_scale: Option<f32>,
    /// Token option: the most steps to generate.
    pub max_tokens: Option<usize>,
    /// Told after each step.
    pub progress: Reporter,
}

impl Request {
    /// Says `text` with the model's defaults.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Says the contents of a text file, [decoded](ggml_text::decode) and [tidied](ggml_text::tidy).
    pub fn from_document(bytes: &[u8]) -> Result<Self> {
        let document = ggml_text::decode(bytes)?;
        ggml_text::check_plain(&document)?;
        Ok(Self { is_document: true, ..Self::new(ggml_text::tidy(&document)) })
    }

    /// Checks what no model would take, so that a program can refuse before it loads one.
    pub fn check(&self) -> Result<()> {
        if self.text.trim().is_empty() {
            return Err(Error::NoWords { problem: "the prompt is empty".into(), warnings: Vec::new() });
        }
        check("speed", self.speed)?;
        check("temperature", self.temperature)?;
        check("top_p", self.top_p)?;
        check("repetition_penalty", self.repetition_penalty)?;
        check("cfg_scale", self.cfg_scale)
    }

    /// As [`Request::check`], and refuses options that `model` lacks.
    pub fn check_for(&self, model: &TtsInfo) -> Result<()> {
        self.check()?;
        self.voice.iter().try_for_each(|voice| voice.check_for(model))?;
        if self.speed.is_some_and(|speed| speed != 1.0) && !model.takes_speed {
            return Err(Error::Request(format!("{} does not take speed", model.name)));
        }
        match self.clone().remove_unsupported(model)[..] {
            [] => Ok(()),
            ref names => Err(Error::Request(format!("{} does not take {}", model.name, names.join(", ")))),
        }
    }

    /// Unsets the token options that `model` lacks, and returns the names of those that were set.
    pub fn remove_unsupported(&mut self, model: &TtsInfo) -> Vec<&'static str> {
        if model.draws_tokens {
            return Vec::new();
        }
        let options = [
            ("top-k", self.top_k.take().is_some()),
            ("top-p", self.top_p.take().is_some()),
            ("repetition-penalty", self.repetition_penalty.take().is_some()),
            ("cfg-scale", self.cfg_scale.take().is_some()),
            ("max-tokens", self.max_tokens.take().is_some()),
        ];
        options.into_iter().filter_map(|(name, was_set)| was_set.then_some(name)).collect()
    }
}
