//! Speaking several requests at once, whatever the model.

use std::collections::VecDeque;

use crate::{Error, Request, Result, Speech, SpeechStats, Tts};

/// Names a request within its [`SpeechBatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpeechId(pub u64);

/// What happened to a request in a step. Unless it is cancelled, each gets audio and then exactly one other event.
#[derive(Debug)]
#[non_exhaustive]
pub enum SpeechEvent {
    /// Its next samples, at the model's rate.
    Audio(SpeechId, Vec<f32>),
    /// It has ended, and left the batch.
    Finished(SpeechId, SpeechSummary),
    /// It cannot go on, and has left the batch. The others are unharmed.
    Failed(SpeechId, Error),
}

/// How a request in a [`SpeechBatch`] went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SpeechSummary {
    /// Where requests step together, `decode` is the time of the steps that it took part in, and the plans are the
    /// whole batch's.
    pub stats: SpeechStats,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl SpeechSummary {
    /// For models.
    pub fn new(stats: SpeechStats, warnings: Vec<String>) -> Self {
        Self { stats, warnings }
    }
}

/// Requests that join, advance together and leave. [`Tts::speech_batch`] makes one.
pub trait SpeechBatch: Send {
    /// Checks a request and adds it.
    fn submit(&mut self, request: &Request) -> Result<SpeechId>;

    /// Removes a request at once. `false` if it has already left.
    fn cancel(&mut self, request: SpeechId) -> bool;

    /// Whether every request has left.
    fn is_idle(&self) -> bool;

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

    fn is_idle(&self) -> bool {
        self.speeches.is_empty()
    }

    fn step(&mut self) -> Result<Vec<SpeechEvent>> {
        let Some((id, mut speech)) = self.speeches.pop_front() else { return Ok(Vec::new()) };
        Ok(vec![match speech.next() {
            Some(Ok(samples)) => {
                self.speeches.insert(self.speeches.len().min(self.streams - 1), (id, speech));
                SpeechEvent::Audio(id, samples)
            }
            Some(Err(error)) => SpeechEvent::Failed(id, error),
            None => SpeechEvent::Finished(id, SpeechSummary::new(speech.stats(), speech.warnings().to_vec())),
        }])
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::{SpeechSource, TtsInfo};

    /// Says a sample for each byte of the text, a step at a time.
    struct Speller(TtsInfo);
    struct Bytes(usize);

    impl Tts for Speller {
        fn info(&self) -> &TtsInfo {
            &self.0
        }

        fn speak(&self, request: &Request) -> Result<Speech> {
            Ok(Speech::new(Bytes(request.text.len()), &self.0, Instant::now(), vec![request.text.clone()]))
        }
    }

    impl SpeechSource for Bytes {
        fn next_chunk(&mut self, stats: &mut SpeechStats, _: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
            Ok((stats.steps < self.0).then(|| vec![0.0]).inspect(|_| stats.steps += 1))
        }
    }

    #[test]
    fn requests_that_take_turns_end_with_their_own_summaries() {
        let model = Speller(TtsInfo::new("Speller", 1000));
        let mut batch = model.speech_batch(2).unwrap();
        let [long, short] = ["abc", "d"].map(|text| batch.submit(&Request::new(text)).unwrap());
        let mut ends = Vec::new();
        while !batch.is_idle() {
            if let [SpeechEvent::Finished(id, summary)] = &batch.step().unwrap()[..] {
                ends.push((*id, summary.stats.steps, summary.warnings.concat()));
            }
        }
        assert_eq!(ends, [(short, 1, "d".into()), (long, 3, "abc".into())]);
    }
}
