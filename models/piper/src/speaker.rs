//! One request at work: the plans of one voice, and a sentence's way through them.

use std::time::Instant;

use ggml_common::{Error, Result};
use ggml_rs::{Input, Output, Plan, Session};
use ggml_speech::SpeechStats;

use crate::controls::Draws;
use crate::windows::{self, Windowed};
use crate::{Controls, Piper};

/// The most samples in a sentence: over six minutes at 22,050 Hz.
const MAX_SAMPLES: usize = 1 << 23;

/// A sentence after the text encoder.
pub(crate) struct Encoded {
    /// `[ids, latents]`, as is the next.
    means: Vec<f32>,
    deviations: Vec<f32>,
    /// In frames, not yet rounded.
    pub(crate) durations: Vec<f32>,
}

struct EncoderIo {
    ids: Input<u32>,
    condition: Output,
    means: Output,
    deviations: Output,
}

struct SplineIo {
    kept: Input<f32>,
    condition: Input<f32>,
    parameters: Output,
}

pub(crate) struct Speaker {
    pub(crate) voice: Piper,
    session: Session,
    /// By the number of ids.
    encoder: Plan<usize, EncoderIo>,
    /// By the flow and the number of ids.
    splines: Plan<(usize, usize), SplineIo>,
    /// The flow, then the vocoder's stages.
    codec: Vec<Windowed>,
    controls: Controls,
    noise: Draws,
}

impl Speaker {
    /// Reserves memory for a sentence of `longest` ids.
    pub(crate) fn new(voice: &Piper, longest: usize, controls: &Controls) -> Result<Self> {
        let symbols = voice.model.encoder.symbols();
        controls.check()?;
        let speaker = voice.model.speaker(&voice.device, controls.speaker)?;
        let mut session = Session::new(&voice.device)?;

        let (model, embedding) = (voice.model.clone(), speaker.clone());
        let encoder = session.plan(longest, move |g, count| {
            let (ids, indices) = g.indices(count, symbols);
            let [hidden, means, deviations] = model.encoder.forward(g, indices);
            let condition = model.durations.condition(hidden, embedding.as_ref()).output();
            EncoderIo { ids, condition, means: means.output(), deviations: deviations.output() }
        })?;
        let model = voice.model.clone();
        let splines = session.plan((0, longest), move |g, (flow, count)| {
            let ((kept, x), (condition, text)) = (g.input([count, 1]), g.input([count, model.durations.width]));
            SplineIo { kept, condition, parameters: model.durations.splines(flow, x, text).output() }
        })?;
        let mut codec = vec![Windowed::new(&mut session, voice.model.clone(), speaker.clone(), |model| &model.flow)?];
        for stage in 0..voice.model.vocoder.stages.len() {
            let (model, speaker) = (voice.model.clone(), speaker.clone());
            codec.push(Windowed::new(&mut session, model, speaker, move |model| &model.vocoder.stages[stage])?);
        }
        let (voice, controls) = (voice.clone(), controls.clone());
        Ok(Self { voice, session, encoder, splines, codec, noise: controls.draws(), controls })
    }

    /// The samples, and each id's frames.
    pub(crate) fn say(&mut self, ids: &[u32], stats: &mut SpeechStats) -> Result<(Vec<f32>, Vec<usize>)> {
        check_ids(ids, &self.voice)?;
        let started = Instant::now();
        let encoded = self.encode(ids)?;
        let encoding = started.elapsed();
        let frames = whole_frames(&encoded.durations, MAX_SAMPLES / self.voice.frame_samples())?;
        let samples = self.vocode(&encoded, &frames)?;

        let (encoder, splines) = (self.encoder.stats(), self.splines.stats());
        stats.steps += 1;
        stats.decode += encoding;
        stats.codec += started.elapsed() - encoding;
        (stats.plan_builds, stats.plan_growths) = (encoder.builds, encoder.growths);
        stats.codec_bytes = self.codec.iter().map(Windowed::compute_bytes).sum();
        stats.compute_bytes = encoder.compute_bytes + splines.compute_bytes + stats.codec_bytes;
        Ok((samples, frames))
    }

    pub(crate) fn encode(&mut self, ids: &[u32]) -> Result<Encoded> {
        let text = self.encoder.run(&mut self.session, ids.len(), |feed, io| feed.set(io.ids, ids))?;
        let condition = text.get(text.io.condition)?;

        let mut noise = [Vec::new(), Vec::new()];
        for (index, value) in self.noise.by_ref().take(2 * ids.len()).enumerate() {
            noise[index % 2].push(value * self.controls.noise_w);
        }
        let mut durations = self.voice.model.durations.sample(noise, |flow, kept| {
            let run = self.splines.run(&mut self.session, (flow, ids.len()), |feed, io| {
                feed.set(io.kept, kept);
                feed.set(io.condition, condition);
            })?;
            Ok(run.get(run.io.parameters)?.to_vec())
        })?;
        durations.iter_mut().for_each(|frames| *frames *= self.controls.length_scale);
        let (means, deviations) = (text.get(text.io.means)?.to_vec(), text.get(text.io.deviations)?.to_vec());
        Ok(Encoded { means, deviations, durations })
    }

    /// Draws each frame from the prior of its id, and feeds it to the flow and the vocoder.
    fn vocode(&mut self, Encoded { means, deviations, .. }: &Encoded, frames: &[usize]) -> Result<Vec<f32>> {
        let mut samples = Vec::with_capacity(frames.iter().sum::<usize>() * self.voice.frame_samples());
        let (latents, mut frame) = (self.voice.model.encoder.latents, Vec::new());
        for ((means, deviations), &frames) in means.chunks(latents).zip(deviations.chunks(latents)).zip(frames) {
            for _ in 0..frames {
                let draw = |((mean, deviation), noise): ((f32, f32), f32)| {
                    mean + deviation * noise * self.controls.noise_scale
                };
                frame.clear();
                frame.extend(means.iter().copied().zip(deviations.iter().copied()).zip(&mut self.noise).map(draw));
                windows::push(&mut self.codec, &mut self.session, &frame, false, &mut samples)?;
            }
        }
        windows::push(&mut self.codec, &mut self.session, &[], true, &mut samples)?;
        Ok(samples)
    }
}

pub(crate) fn check_ids(ids: &[u32], voice: &Piper) -> Result<()> {
    let symbols = voice.model.encoder.symbols();
    if !(1..=Piper::MAX_IDS).contains(&ids.len()) {
        return Err(Error::Request(format!("a sentence has {} phoneme ids, not 1 to {}", ids.len(), Piper::MAX_IDS)));
    }
    match ids.iter().find(|&&id| id as usize >= symbols) {
        Some(id) => Err(Error::Request(format!("there is no phoneme id {id}: this voice has {symbols}"))),
        None => Ok(()),
    }
}

/// Rounds each duration up, unless that makes more than `most` frames in all.
fn whole_frames(durations: &[f32], most: usize) -> Result<Vec<usize>> {
    let total: f64 = durations.iter().map(|&frames| f64::from(frames).ceil()).sum();
    if total.is_nan() || total > most as f64 {
        return Err(Error::Request(format!(
            "a sentence's predicted length is {total:.1e} frames, and the limit is {most}: \
             the temperature or the length scale is too high, or the voice's weights are damaged"
        )));
    }
    Ok(durations.iter().map(|frames| (frames.ceil() as usize).max(1)).collect())
}
