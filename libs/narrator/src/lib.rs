//! Reads a script aloud with any model that speaks a sentence of phonemes at a time.
//!
//! The model is a [`Synthesizer`]. Pauses, voices, loudness, times, progress and dry runs are done here.

#![forbid(unsafe_code)]

mod lines;

use std::mem::take;
use std::ops::Range;
use std::time::{Duration, Instant};

use ggml_common::{Error, Reporter, Result, Stage};
use ggml_phonemes::{Notation, Phonemizer};
use ggml_signal::Resampler;
use ggml_speech::{Mark, Request, Speech, SpeechSource, SpeechStats, Timeline, TtsInfo, Word};

use crate::lines::{Line, Lines};

/// A model at work on one request. Its voices are numbered as the [`Role`]s are.
pub trait Synthesizer: Send + 'static {
    /// What it takes.
    const NOTATION: Notation;
    /// The silence that it needs between sentences.
    const PAUSE: Duration;
    /// What messages call it.
    const NAME: &str;

    /// The symbols of `phonemes` that a voice leaves out.
    fn missing(&self, voice: usize, phonemes: &str) -> Vec<char>;

    /// Says a sentence, and brings `stats` up to date.
    fn say(&mut self, voice: usize, phonemes: &str, stats: &mut SpeechStats) -> Result<Take>;
}

/// A sentence as it was said.
#[derive(Debug)]
pub struct Take {
    /// Mono, in `[-1, 1]`.
    pub samples: Vec<f32>,
    /// Samples a second.
    pub sample_rate: u32,
    /// The samples of each character of the phonemes.
    pub spans: Vec<Range<usize>>,
}

/// One of a request's voices. The first is for `[S1]`, and for text with no tag.
#[derive(Debug)]
pub struct Role {
    /// For [`Sentence::voice`](ggml_speech::Sentence::voice).
    pub name: String,
    /// How it reads text.
    pub phonemizer: Phonemizer,
}

/// Starts to speak a request that has been checked, with one or more `roles`. The other arguments are for [`Speech::new`].
pub fn narrate<S: Synthesizer>(
    synthesizer: S,
    roles: Vec<Role>,
    request: &Request,
    info: &TtsInfo,
    started: Instant,
    mut warnings: Vec<String>,
) -> Result<Speech> {
    let mut lines = Lines::new(request.script()?, roles);
    lines.read_ahead(&synthesizer, &mut warnings)?;
    if lines.left() == 0 {
        return Err(Error::NoWords { problem: format!("the prompt has nothing that {} can say", S::NAME), warnings });
    }
    let narrator = Narrator {
        synthesizer,
        lines,
        timeline: Timeline::new(request, info.sample_rate),
        sample_rate: info.sample_rate,
        speed: request.speed.unwrap_or(1.0),
        is_dry_run: request.is_dry_run,
        said: 0,
        progress: request.progress.clone(),
    };
    Ok(Speech::new(narrator, info, started, warnings))
}

struct Narrator<S> {
    synthesizer: S,
    lines: Lines,
    timeline: Timeline,
    sample_rate: u32,
    speed: f32,
    is_dry_run: bool,
    said: usize,
    progress: Reporter,
}

impl<S: Synthesizer> Narrator<S> {
    /// Adds a line's audio to the timeline, and its times to its sentence.
    fn say(&mut self, line: &mut Line, stats: &mut SpeechStats) -> Result<()> {
        let Take { mut samples, sample_rate, spans } =
            self.synthesizer.say(line.voice, &line.sentence.phonemes, stats)?;
        let start = self.timeline.now();
        let time = |sample: usize| start + Duration::from_secs_f64(sample as f64 / f64::from(sample_rate));
        for (span, symbols) in take(&mut line.words) {
            let Some(spans @ [first, ..]) = spans.get(symbols) else { continue };
            let mut word = Word::default();
            (word.span, word.start, word.end) = (span, time(first.start), time(spans[spans.len() - 1].end));
            line.sentence.words.push(word);
        }
        line.sentence.start = line.sentence.words.first().map_or(start, |word| word.start);
        line.sentence.end = line.sentence.words.last().map_or(start, |word| word.end);

        if sample_rate != self.sample_rate {
            let mut resampler =
                Resampler::new(sample_rate, self.sample_rate).map_err(|why| Error::Request(why.to_string()))?;
            samples = [resampler.push(&samples), resampler.finish()].concat();
            samples.iter_mut().for_each(|sample| *sample = sample.clamp(-1.0, 1.0));
        }
        self.timeline.speech(samples);
        self.timeline.silence(line.sentence.pause);
        Ok(())
    }
}

impl<S: Synthesizer> SpeechSource for Narrator<S> {
    fn next_chunk(&mut self, stats: &mut SpeechStats, warnings: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        self.lines.read_ahead(&self.synthesizer, warnings)?;
        let Some(mut line) = self.lines.pop() else { return Ok(None) };
        line.sentence.pause = self.lines.gap().map_or(Duration::ZERO, |gap| gap.silence(S::PAUSE, self.speed));
        let chapter = line.chapter.take().map(|chapter| Mark::Chapter(chapter, self.timeline.now()));
        if !self.is_dry_run {
            self.timeline.silence(if self.said == 0 { line.gap.asked() } else { Duration::ZERO });
            self.say(&mut line, stats)?;
        }
        self.timeline.marks.extend(chapter.into_iter().chain([Mark::Sentence(line.sentence)]));
        self.said += 1;
        self.progress.report(Stage::Generate, self.said as u64, (self.said + self.lines.left()) as u64);
        Ok(Some(self.timeline.take_audio()))
    }

    fn take_marks(&mut self) -> Vec<Mark> {
        take(&mut self.timeline.marks)
    }
}
