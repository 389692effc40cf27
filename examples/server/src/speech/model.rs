//! A speech model's batch, as a worker runs it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ggml_models::{Error, Request, Result, SpeechBatch, SpeechEvent, SpeechId, Tts};
use prometheus::Counter;

use super::warnings;
use crate::worker::{Batch, Model, Output, Submitted};

/// The audio of a text with no words. Clients send a reply piece by piece, and a refusal would end their playback.
const SILENCE: Duration = Duration::from_millis(250);

pub struct Spoken {
    pub samples: Vec<f32>,
    /// Those that are new.
    pub warnings: Vec<String>,
    pub is_last: bool,
}

impl Spoken {
    /// Logs the warnings.
    fn new(samples: Vec<f32>, warnings: &[String], is_last: bool) -> Self {
        warnings::log(warnings);
        Self { samples, warnings: warnings.into(), is_last }
    }
}

impl Output for Spoken {
    fn is_last(&self) -> bool {
        self.is_last
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.samples[..])
    }
}

pub struct Speaking {
    pub tts: Arc<dyn Tts>,
    pub slots: usize,
    pub audio_seconds: Counter,
}

impl Model for Speaking {
    type Job = Request;
    type Output = Spoken;
    type Id = SpeechId;

    fn open(&self) -> Result<impl Batch<Self>> {
        Ok(Session { model: self, batch: self.tts.speech_batch(self.slots)?, warned: BTreeMap::new() })
    }
}

struct Session<'m> {
    model: &'m Speaking,
    batch: Box<dyn SpeechBatch + 'm>,
    /// How many of its warnings each job has been given.
    warned: BTreeMap<SpeechId, usize>,
}

impl Batch<Speaking> for Session<'_> {
    fn submit(&mut self, job: &Request) -> Result<Submitted<Speaking>> {
        match self.batch.submit(job) {
            Err(Error::NoWords { problem, mut warnings }) => {
                warnings.insert(0, format!("{problem}, so the audio is a short silence"));
                let samples = (SILENCE * self.model.tts.info().sample_rate).as_secs() as usize;
                Ok(Submitted::Answered(Spoken::new(vec![0.0; samples], &warnings, true)))
            }
            outcome => outcome.map(Submitted::Running),
        }
    }

    fn pause(&mut self, id: SpeechId) {
        self.batch.pause(id);
    }

    fn resume(&mut self, id: SpeechId) {
        self.batch.resume(id);
    }

    fn cancel(&mut self, id: SpeechId) {
        self.batch.cancel(id);
        self.warned.remove(&id);
    }

    fn step(&mut self) -> Result<Vec<(SpeechId, Result<Spoken>)>> {
        let Speaking { tts, audio_seconds, .. } = self.model;
        let mut outputs = Vec::new();
        for event in self.batch.step()? {
            match event {
                SpeechEvent::Audio(id, samples) => {
                    audio_seconds.inc_by(samples.len() as f64 / f64::from(tts.info().sample_rate));
                    let all = self.batch.warnings(id);
                    let given = self.warned.entry(id).or_default();
                    let new = all.get(*given..).unwrap_or_default();
                    *given += new.len();
                    outputs.push((id, Ok(Spoken::new(samples, new, false))));
                }
                SpeechEvent::Finished(id, summary) => {
                    let new = &summary.warnings[self.warned.remove(&id).unwrap_or(0)..];
                    // Audio of this same step came too late to find the job's warnings, so it ends the job instead.
                    let last = outputs.extract_if(.., |(other, _)| *other == id).next();
                    let samples = last.and_then(|(_, spoken)| spoken.ok()).map(|spoken| spoken.samples);
                    outputs.push((id, Ok(Spoken::new(samples.unwrap_or_default(), new, true))));
                }
                SpeechEvent::Failed(id, error) => {
                    self.warned.remove(&id);
                    outputs.push((id, Err(error)));
                }
                _ => {}
            }
        }
        Ok(outputs)
    }
}
