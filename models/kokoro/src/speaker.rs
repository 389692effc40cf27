//! One request at work: the loop over its sentences.

use std::sync::Arc;
use std::time::Instant;

use ggml_common::{Error, Reporter, Result, Stage};
use ggml_rs::Device;
use ggml_sampling::Random;
use ggml_speech::{Request, SpeechSource, SpeechStats, Voice};

use crate::model::Model;
use crate::runner::Runner;
use crate::symbols::{self, MAX_PHONEMES};
use crate::voices;

/// The most frames in one pass: 25 s. The norms span a whole pass, so it cannot run in windows, and this bounds its
/// memory. One phoneme and its pads have at most 600 frames at the lowest speed.
const MAX_FRAMES: usize = 1000;

pub(crate) struct Speaker {
    model: Arc<Model>,
    runner: Runner,
    /// What is left to say, with the next piece last.
    pieces: Vec<Vec<u32>>,
    voice: Voice,
    speed: f32,
    temperature: f32,
    random: Random,
    progress: Reporter,
}

/// A piece whose timing is settled, with one row for each frame.
struct Timed {
    phonemes: usize,
    text: Vec<f32>,
    features: Vec<f32>,
}

impl Speaker {
    /// `request` and `voice` have been checked.
    pub(crate) fn new(
        model: &Arc<Model>,
        device: &Device,
        sentences: &[Vec<u32>],
        voice: Voice,
        request: &Request,
    ) -> Result<Self> {
        Ok(Self {
            model: model.clone(),
            runner: Runner::new(model, device)?,
            pieces: sentences.iter().flat_map(|ids| symbols::cut(ids, MAX_PHONEMES)).rev().collect(),
            voice,
            speed: request.speed.unwrap_or(1.0),
            temperature: request.temperature.unwrap_or(0.0),
            random: Random::new(request.seed),
            progress: request.progress.clone(),
        })
    }

    /// Times the next piece. One that would last too long is cut, and the first of its parts is tried.
    fn time_next(&mut self) -> Result<Option<Timed>> {
        while let Some(ids) = self.pieces.pop() {
            let [context, text] = self.runner.encode(&[&[0], &ids[..], &[0]].concat())?;
            let [features, durations] = self.runner.durations(&context, voices::styles(&self.voice, ids.len()).1)?;
            check_finite(&durations, "a duration")?;
            let frames = whole_frames(&durations, self.speed);
            let total: usize = frames.iter().sum();
            if total <= MAX_FRAMES || ids.len() == 1 {
                return Ok(Some(Timed {
                    phonemes: ids.len(),
                    text: align(&text, &frames),
                    features: align(&features, &frames),
                }));
            }
            // Cutting well before the end leaves no scrap of a word or two.
            let most = (ids.len() * MAX_FRAMES / total).min(ids.len() * 2 / 3).max(1);
            self.pieces.extend(symbols::cut(&ids, most).into_iter().rev());
        }
        Ok(None)
    }
}

impl SpeechSource for Speaker {
    fn next_chunk(&mut self, stats: &mut SpeechStats, _: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        let started = Instant::now();
        let Some(Timed { phonemes, text, features }) = self.time_next()? else { return Ok(None) };
        let (timbre, manner) = voices::styles(&self.voice, phonemes);
        let [pitch, energy] = self.runner.prosody(&features, manner)?;
        check_finite(&pitch, "the pitch")?;
        let predicting = started.elapsed();

        let latents = self.runner.decode(&text, &pitch, &energy, timbre)?;
        let noise = || if self.temperature > 0.0 { self.random.normal() * self.temperature } else { 0.0 };
        let mut samples = self.runner.generate(&latents, &self.model.source.spectrum(&pitch, noise), timbre)?;
        samples.iter_mut().filter(|sample| sample.is_finite()).for_each(|sample| *sample = sample.clamp(-1.0, 1.0));

        let all @ [.., decoder, generator] = self.runner.stats();
        stats.steps += 1;
        stats.decode += predicting;
        stats.codec += started.elapsed() - predicting;
        (stats.plan_builds, stats.plan_growths) = (generator.builds, generator.growths);
        stats.codec_bytes = decoder.compute_bytes + generator.compute_bytes;
        stats.compute_bytes = all.iter().map(|plan| plan.compute_bytes).sum();
        self.progress.report(Stage::Generate, stats.steps as u64, (stats.steps + self.pieces.len()) as u64);
        Ok(Some(samples))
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
    rows.chunks(rows.len() / frames.len()).zip(frames).flat_map(|(row, &count)| row.repeat(count)).collect()
}
