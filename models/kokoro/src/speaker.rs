//! One request at work: the passes of each sentence.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ggml_common::{Error, Reporter, Result, Stage};
use ggml_narrator::{Synthesizer, Take};
use ggml_phonemes::Notation;
use ggml_sampling::Random;
use ggml_speech::{Request, SpeechSource, SpeechStats, Voice};

use crate::model::{FRAME_SAMPLES, SAMPLE_RATE};
use crate::runner::Runner;
use crate::symbols::{self, MAX_PHONEMES};
use crate::{Kokoro, voices};

/// The most frames in one pass: 25 s. The norms span a whole pass, so it cannot run in windows, and this bounds its
/// memory. One phoneme and its pads have at most 600 frames at the lowest speed.
const MAX_FRAMES: usize = 1000;
/// The samples by which a phoneme is heard before its frames.
const LEAD: usize = 3 * FRAME_SAMPLES;

pub(crate) struct Speaker {
    runner: Runner,
    /// What is left of the sentence, with the next piece last.
    pieces: Vec<Vec<u32>>,
    voices: Vec<Voice>,
    speed: f32,
    temperature: f32,
    random: Random,
    progress: Reporter,
}

/// A piece whose timing is settled, with one row for each frame.
struct Timed {
    ids: Vec<u32>,
    /// For each id, and the pad at each end.
    frames: Vec<usize>,
    text: Vec<f32>,
    features: Vec<f32>,
}

struct Pass {
    ids: Vec<u32>,
    frames: Vec<usize>,
    samples: Vec<f32>,
}

impl Speaker {
    /// `request` and `voices` have been checked.
    pub(crate) fn new(kokoro: &Kokoro, voices: Vec<Voice>, request: &Request) -> Self {
        Self {
            runner: Runner::new(kokoro),
            pieces: Vec::new(),
            voices,
            speed: request.speed.unwrap_or(1.0),
            temperature: request.temperature.unwrap_or(0.0),
            random: Random::new(request.seed),
            progress: request.progress.clone(),
        }
    }

    /// Has the next passes say `ids`.
    pub(crate) fn begin(&mut self, ids: &[u32]) {
        self.pieces = symbols::cut(ids, MAX_PHONEMES).into_iter().rev().collect();
    }

    /// Times the next piece. One that would last too long is cut, and the first of its parts is tried.
    fn time_next(&mut self, voice: &Voice) -> Result<Option<Timed>> {
        while let Some(ids) = self.pieces.pop() {
            let [context, text] = self.runner.encode(&[&[0], &ids[..], &[0]].concat())?;
            let [features, durations] = self.runner.durations(&context, voices::styles(voice, ids.len()).1)?;
            check_finite(&durations, "a duration")?;
            let frames = whole_frames(&durations, self.speed);
            let total: usize = frames.iter().sum();
            if total <= MAX_FRAMES || ids.len() == 1 {
                return Ok(Some(Timed {
                    text: align(&text, &frames),
                    features: align(&features, &frames),
                    ids,
                    frames,
                }));
            }
            // Cutting well before the end leaves no scrap of a word or two.
            let most = (ids.len() * MAX_FRAMES / total).min(ids.len() * 2 / 3).max(1);
            self.pieces.extend(symbols::cut(&ids, most).into_iter().rev());
        }
        Ok(None)
    }

    fn pass(&mut self, voice: usize, stats: &mut SpeechStats) -> Result<Option<Pass>> {
        let (started, voice) = (Instant::now(), self.voices[voice].clone());
        let Some(Timed { ids, frames, text, features }) = self.time_next(&voice)? else { return Ok(None) };
        let (timbre, manner) = voices::styles(&voice, ids.len());
        let [pitch, energy] = self.runner.prosody(&features, manner)?;
        check_finite(&pitch, "the pitch")?;
        let predicting = started.elapsed();

        let noise = || if self.temperature > 0.0 { self.random.normal() * self.temperature } else { 0.0 };
        let mut samples = self.runner.vocode([&text, &pitch, &energy], timbre, noise)?;
        samples.iter_mut().filter(|sample| sample.is_finite()).for_each(|sample| *sample = sample.clamp(-1.0, 1.0));

        let all @ [.., decoder, generator] = self.runner.stats();
        stats.steps += 1;
        stats.decode += predicting;
        stats.codec += started.elapsed() - predicting;
        (stats.plan_builds, stats.plan_growths) = (generator.builds, generator.growths);
        stats.codec_bytes = decoder.compute_bytes + generator.compute_bytes;
        stats.compute_bytes = all.iter().map(|plan| plan.compute_bytes).sum();
        Ok(Some(Pass { ids, frames, samples }))
    }
}

impl Synthesizer for Speaker {
    const NOTATION: Notation = Notation::Misaki;
    /// Each pass has silence of its own at both ends.
    const PAUSE: Duration = Duration::ZERO;
    const NAME: &str = voices::NAME;

    fn missing(&self, _: usize, phonemes: &str) -> Vec<char> {
        let mut missing = BTreeSet::new();
        symbols::ids(phonemes, &mut missing);
        missing.into_iter().collect()
    }

    fn say(&mut self, voice: usize, phonemes: &str, stats: &mut SpeechStats) -> Result<Take> {
        self.begin(&symbols::ids(phonemes, &mut BTreeSet::new()));
        let (mut samples, mut said) = (Vec::new(), Vec::new());
        while let Some(pass) = self.pass(voice, stats)? {
            let mut at = samples.len() + (pass.frames[0] * FRAME_SAMPLES).saturating_sub(LEAD);
            for (id, frames) in pass.ids.into_iter().zip(&pass.frames[1..]) {
                said.push((id, at..at + frames * FRAME_SAMPLES));
                at += frames * FRAME_SAMPLES;
            }
            samples.extend(pass.samples);
        }
        // A symbol with no id takes no time, and nor does a space between passes.
        let (mut said, mut end) = (said.into_iter().peekable(), 0);
        let span = |symbol| {
            let span = said.next_if(|&(id, _)| Some(id) == symbols::id(symbol)).map_or(end..end, |(_, span)| span);
            end = span.end;
            span
        };
        Ok(Take { samples, sample_rate: SAMPLE_RATE, spans: phonemes.chars().map(span).collect() })
    }
}

/// After [`Speaker::begin`], a chunk for each pass.
impl SpeechSource for Speaker {
    fn next_chunk(&mut self, stats: &mut SpeechStats, _: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        let Some(pass) = self.pass(0, stats)? else { return Ok(None) };
        self.progress.report(Stage::Generate, stats.steps as u64, (stats.steps + self.pieces.len()) as u64);
        Ok(Some(pass.samples))
    }
}

fn check_finite(values: &[f32], what: &str) -> Result<()> {
    if !values.iter().all(|value| value.is_finite()) {
        return Err(Error::Request(format!("{what} is not finite, so the voice or the weights are damaged")));
    }
    Ok(())
}

pub(crate) fn whole_frames(durations: &[f32], speed: f32) -> Vec<usize> {
    durations.iter().map(|frames| ((frames / speed).round_ties_even() as usize).max(1)).collect()
}

/// Repeats each id's row once for each of its frames.
pub(crate) fn align(rows: &[f32], frames: &[usize]) -> Vec<f32> {
    let repeated = rows.chunks(rows.len() / frames.len()).zip(frames).flat_map(|(row, &count)| vec![row; count]);
    repeated.collect::<Vec<_>>().concat()
}
