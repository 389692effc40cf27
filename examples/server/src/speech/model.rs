//! A speech model's batch, as a worker runs it.

use std::sync::Arc;

use ggml_models::{Request, Result, SpeechBatch, SpeechEvent, SpeechId, Tts};
use prometheus::Counter;

use crate::worker::{Batch, Model, Output};

pub enum Spoken {
    Audio(Vec<f32>),
    End { warnings: Vec<String> },
}

impl Output for Spoken {
    fn is_last(&self) -> bool {
        matches!(self, Self::End { .. })
    }

    fn bytes(&self) -> usize {
        if let Self::Audio(samples) = self { size_of_val(&samples[..]) } else { 0 }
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
        Ok(Session { model: self, batch: self.tts.speech_batch(self.slots)? })
    }
}

struct Session<'m> {
    model: &'m Speaking,
    batch: Box<dyn SpeechBatch + 'm>,
}

impl Batch<Speaking> for Session<'_> {
    fn submit(&mut self, job: &Request) -> Result<SpeechId> {
        self.batch.submit(job)
    }

    fn cancel(&mut self, id: SpeechId) {
        self.batch.cancel(id);
    }

    fn step(&mut self) -> Result<Vec<(SpeechId, Result<Spoken>)>> {
        let Speaking { tts, audio_seconds, .. } = self.model;
        let output = |event| match event {
            SpeechEvent::Audio(id, samples) => {
                audio_seconds.inc_by(samples.len() as f64 / f64::from(tts.info().sample_rate));
                Some((id, Ok(Spoken::Audio(samples))))
            }
            SpeechEvent::Finished(id, summary) => Some((id, Ok(Spoken::End { warnings: summary.warnings }))),
            SpeechEvent::Failed(id, error) => Some((id, Err(error))),
            _ => None,
        };
        Ok(self.batch.step()?.into_iter().filter_map(output).collect())
    }
}
