//! A [`Batch`] behind the interface that every speech model has.

use ggml_common::{Request, Result, SpeechBatch, SpeechEvent, SpeechId};

use crate::{Batch, Event, RequestId};

impl SpeechBatch for Batch {
    fn submit(&mut self, request: &Request) -> Result<SpeechId> {
        Batch::submit(self, request).map(|id| SpeechId(id.0))
    }

    fn cancel(&mut self, request: SpeechId) -> bool {
        Batch::cancel(self, RequestId(request.0))
    }

    fn step(&mut self) -> Result<Vec<SpeechEvent>> {
        let common = |event| match event {
            Event::Audio(id, samples) => SpeechEvent::Audio(SpeechId(id.0), samples),
            Event::Finished(id, summary) => SpeechEvent::Finished(SpeechId(id.0), summary.warnings),
            Event::Failed(id, error) => SpeechEvent::Failed(SpeechId(id.0), error),
        };
        Ok(Batch::step(self)?.into_iter().map(common).collect())
    }
}
