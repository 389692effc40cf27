//! Speaking several requests at once, whatever the model.

use std::collections::VecDeque;

use crate::{Error, Request, Result, Speech, Tts};

/// Names a request within its [`SpeechBatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpeechId(pub u64);

/// What happened to a request in a step. Unless it is cancelled, each gets audio and then exactly one other event.
#[derive(Debug)]
#[non_exhaustive]
pub enum SpeechEvent {
    /// Its next samples, at the model's rate.
    Audio(SpeechId, Vec<f32>),
    /// It has ended, with these warnings.
    Finished(SpeechId, Vec<String>),
    /// It cannot go on. The others are unharmed.
    Failed(SpeechId, Error),
}

/// Requests that join, advance together and leave. [`Tts::speech_batch`] makes one.
pub trait SpeechBatch {
    /// Checks a request and adds it.
    fn submit(&mut self, request: &Request) -> Result<SpeechId>;

    /// Removes a request at once. `false` if it has already left.
    fn cancel(&mut self, request: SpeechId) -> bool;

    /// Does the next piece of work. An error is the device's: all requests stay, to be tried again or cancelled.
    fn step(&mut self) -> Result<Vec<SpeechEvent>>;
}

/// The batch of a model that has none of its own: each step is one chunk of one request, in turn.
pub(crate) struct Turns<'t, T: ?Sized> {
    model: &'t T,
    streams: usize,
    /// The first `streams` take turns, and the rest wait.
    speeches: VecDeque<(SpeechId, Speech)>,
    submitted: u64,
}

impl<'t, T: Tts + ?Sized> Turns<'t, T> {
    pub(crate) fn new(model: &'t T, streams: usize) -> Result<Self> {
        if streams == 0 {
            return Err(Error::Request("a batch needs at least one stream".into()));
        }
        Ok(Self { model, streams, speeches: VecDeque::new(), submitted: 0 })
    }
}

impl<T: Tts + ?Sized> SpeechBatch for Turns<'_, T> {
    fn submit(&mut self, request: &Request) -> Result<SpeechId> {
        let id = SpeechId(self.submitted);
        self.speeches.push_back((id, self.model.speak(request)?));
        self.submitted += 1;
        Ok(id)
    }

    fn cancel(&mut self, request: SpeechId) -> bool {
        let place = self.speeches.iter().position(|(id, _)| *id == request);
        place.and_then(|place| self.speeches.remove(place)).is_some()
    }

    fn step(&mut self) -> Result<Vec<SpeechEvent>> {
        let Some((id, mut speech)) = self.speeches.pop_front() else { return Ok(Vec::new()) };
        Ok(vec![match speech.next() {
            Some(Ok(samples)) => {
                self.speeches.insert(self.speeches.len().min(self.streams - 1), (id, speech));
                SpeechEvent::Audio(id, samples)
            }
            Some(Err(error)) => SpeechEvent::Failed(id, error),
            None => SpeechEvent::Finished(id, speech.warnings().to_vec()),
        }])
    }
}
