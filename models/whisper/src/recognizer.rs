//! One window of audio, from its samples to its segments.

use std::fmt;
use std::time::Duration;

use ggml_common::{Error, Result};

use crate::alignment::align;
use crate::mel::HOP;
use crate::runner::Runner;
use crate::search::{Search, check_finite, log_sum_exp};
use crate::segments::Decoded;
use crate::vocabulary::time_of;
use crate::{Language, Segment, TranscribeOptions, Whisper, check_samples, duration_of};

/// What the model made of one window.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recognition {
    /// The one that was given, or else detected.
    pub language: Language,
    /// With times from the start of the window. There are none if it was taken for silence.
    pub segments: Vec<Segment>,
    /// All that the model wrote, with timestamps and the end of the text.
    pub tokens: Vec<u32>,
    /// The log-probability of each, among the tokens that were allowed.
    pub logprobs: Vec<f32>,
    /// When each ends, if words are timed.
    pub token_ends: Vec<Duration>,
    /// The model's probability that nobody speaks.
    pub no_speech: f32,
}

/// Recognises utterances that fit in [one window](Whisper::window). It keeps its working memory from one to the next.
pub struct Recognizer {
    whisper: Whisper,
    /// It is made on first use, and again after a failure.
    runner: Option<Runner>,
}

impl Whisper {
    /// A recogniser of short utterances.
    pub fn recognizer(&self) -> Recognizer {
        Recognizer { whisper: self.clone(), runner: None }
    }
}

impl Recognizer {
    /// The model.
    pub fn whisper(&self) -> &Whisper {
        &self.whisper
    }

    /// Decodes mono `samples` at [`SAMPLE_RATE`](crate::SAMPLE_RATE), as they are: no detector hears them first.
    pub fn recognize(&mut self, samples: &[f32], options: &TranscribeOptions) -> Result<Recognition> {
        options.check_for(&self.whisper)?;
        check_samples(samples, 0)?;
        let (count, window) = (samples.len(), self.whisper.window());
        if !(1..=window).contains(&count) {
            return Err(Error::Request(format!("an utterance has from 1 to {window} samples, not {count}")));
        }
        let mut runner = self.runner.take().map_or_else(|| Runner::new(&self.whisper), Ok)?;
        let recognition = self.run(&mut runner, samples, options)?;
        self.runner = Some(runner);
        Ok(recognition)
    }

    fn run(&self, runner: &mut Runner, samples: &[f32], options: &TranscribeOptions) -> Result<Recognition> {
        let Whisper { config, vocabulary, filters, device, .. } = &self.whisper;
        runner.encode(&filters.spectrogram(samples, self.whisper.window(), device.threads()))?;
        let language = options.language.map_or_else(|| self.detect_language(runner), Ok)?;

        let context = self.context(&options.prompt)?;
        let mut logits = runner.decode(0, &context)?;
        let no_speech = (logits[vocabulary.no_speech as usize] - log_sum_exp(logits)).exp();
        let mut start = context.len();
        if config.is_multilingual {
            let task = if options.translate { vocabulary.translate } else { vocabulary.transcribe };
            logits = runner.decode(start, &[vocabulary.language(language), task])?;
            start += 2;
        }
        let first_logits = logits.to_vec();
        let mut search = Search { runner, vocabulary, start, first_logits, positions: config.text_positions };
        let attempt = match options.fallback {
            true => search.with_fallback(options.temperature, if options.speech_only { no_speech } else { 0.0 })?,
            false => search.attempt(options.temperature)?,
        };

        let mut token_ends = Vec::new();
        if options.word_times {
            // The decoder never read the last token.
            let frames = (samples.len().div_ceil(HOP) / 2).max(1);
            let ends = align(runner, config, start..start + attempt.tokens.len() - 1, frames)?;
            token_ends.extend(ends.iter().chain(ends.last()).map(|&frame| time_of(frame)));
        }
        let decoded = Decoded {
            vocabulary,
            attempt: &attempt,
            token_ends: &token_ends,
            no_speech,
            language: if options.translate { Language::ENGLISH } else { language },
            duration: duration_of(samples.len() as u64),
        };
        let segments =
            if options.speech_only && attempt.is_silence(no_speech) { Vec::new() } else { decoded.segments() };
        Ok(Recognition {
            language,
            segments,
            tokens: attempt.tokens,
            logprobs: attempt.logprobs,
            token_ends,
            no_speech,
        })
    }

    fn detect_language(&self, runner: &mut Runner) -> Result<Language> {
        let vocabulary = &self.whisper.vocabulary;
        let logits = runner.decode(0, &[vocabulary.start])?;
        check_finite(logits)?;
        let logit = |&language: &Language| logits[vocabulary.language(language) as usize];
        Ok(self.whisper.languages().max_by(|a, b| logit(a).total_cmp(&logit(b))).unwrap_or(Language::ENGLISH))
    }

    /// The prompt, in at most half of the positions, and the start of the transcript.
    fn context(&self, prompt: &str) -> Result<Vec<u32>> {
        let Whisper { config, vocabulary, .. } = &self.whisper;
        if prompt.trim().is_empty() {
            return Ok(vec![vocabulary.start]);
        }
        let ids = vocabulary.encode(&format!(" {}", prompt.trim()))?;
        let kept = &ids[ids.len().saturating_sub(config.text_positions / 2 - 1)..];
        Ok([&[vocabulary.previous], kept, &[vocabulary.start]].concat())
    }
}

impl fmt::Debug for Recognizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recognizer").finish_non_exhaustive()
    }
}
