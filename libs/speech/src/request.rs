//! What a speech model is asked.

use std::ops::RangeInclusive;

use ggml_common::{Error, Reporter, Result};
use ggml_document::{Document, LeftOut, Lexicon, Script, ScriptOptions};
use ggml_sampling::check;
use ggml_signal::LOUDNESSES;

use crate::{TtsInfo, Voice};

/// What to say, and how. `None` is the model's own default, and an option that the model lacks is an error.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// Plain text, Markdown, an HTML page or subtitles. docs/documents.md has the markup.
    pub text: String,
    /// Whether the text may always be tidied and split. Otherwise Dia takes a tagged one as it is, if it fits.
    pub is_document: bool,
    /// Who speaks, as `[S1]` or with no tag.
    pub voice: Option<Voice>,
    /// Script option: who speaks as `[S2]`, `[S3]` and so on.
    pub other_voices: Vec<Voice>,
    /// Script option: the user's pronunciations.
    pub lexicon: Lexicon,
    /// Script option: only these chapters, counted from 1. Text before the first counts as 0.
    pub chapters: Option<RangeInclusive<usize>>,
    /// Script option: brings each sentence to this loudness, from -40 to -12 LUFS.
    pub loudness: Option<f32>,
    /// Script option: gives the [marks](crate::Speech::marks) with empty chunks, and computes no audio.
    pub is_dry_run: bool,
    /// Whether a batch gives [`SpeechEvent::Mark`](crate::SpeechEvent::Mark)s. A [`Speech`](crate::Speech) always has marks.
    pub wants_marks: bool,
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
    left_out: LeftOut,
}

impl Request {
    /// Says `text` with the model's defaults.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Says the contents of a text file or an EPUB. See [`Document::read`].
    pub fn from_document(bytes: &[u8]) -> Result<Self> {
        Document::read(bytes, Document::MAX_UNPACKED_BYTES).map(Self::from)
    }

    /// Gives the first of `voices` to `[S1]`, the second to `[S2]` and so on.
    pub fn set_voices(&mut self, voices: impl IntoIterator<Item = Voice>) {
        let mut voices = voices.into_iter();
        (self.voice, self.other_voices) = (voices.next(), voices.collect());
    }

    /// The text as the passages to say.
    pub fn script(&self) -> Result<Script> {
        let mut options = ScriptOptions::default();
        (options.lexicon, options.chapters, options.left_out) =
            (self.lexicon.clone(), self.chapters.clone(), self.left_out);
        Script::new(&self.text, options)
    }

    /// Checks what no model would take, so that a program can refuse before it loads one.
    pub fn check(&self) -> Result<()> {
        if self.text.trim().is_empty() {
            return Err(Error::NoWords { problem: "the prompt is empty".into(), warnings: Vec::new() });
        }
        if let Some(lufs) = self.loudness.filter(|lufs| !LOUDNESSES.contains(lufs)) {
            let (least, most) = LOUDNESSES.into_inner();
            return Err(Error::Request(format!("`loudness` must be from {least} to {most} LUFS, not {lufs}")));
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
        self.voice.iter().chain(&self.other_voices).try_for_each(|voice| voice.check_for(model))?;
        let script_options = [
            ("several voices", !self.other_voices.is_empty()),
            ("a lexicon", !self.lexicon.is_empty()),
            ("chapters", self.chapters.is_some()),
            ("loudness", self.loudness.is_some()),
            ("a dry run", self.is_dry_run),
        ];
        if let Some((name, _)) = script_options.iter().find(|&&(_, is_set)| is_set && !model.follows_script) {
            return Err(Error::Request(format!("{} does not take {name}", model.name)));
        }
        if self.speed.is_some_and(|speed| speed != 1.0) && !model.takes_speed {
            return Err(Error::Request(format!("{} does not take speed", model.name)));
        }
        // A clone would copy the text.
        let Self { top_k, top_p, repetition_penalty, cfg_scale, max_tokens, .. } = *self;
        match (Self { top_k, top_p, repetition_penalty, cfg_scale, max_tokens, ..Self::default() })
            .remove_unsupported(model)[..]
        {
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

impl From<Document> for Request {
    fn from(document: Document) -> Self {
        Self { is_document: true, left_out: document.left_out, ..Self::new(document.text) }
    }
}
