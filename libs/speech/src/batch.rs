//! Speaking several requests at once, whatever the model.

use std::collections::{BTreeSet, VecDeque};
use std::iter::once;
use std::time::Duration;

use ggml_common::{Batch, Error, RequestId, Result};
use ggml_rs::share_out;

use crate::{Mark, Request, Speech, SpeechStats};

/// What happened to a request in a step. Unless it is cancelled, each gets audio and then exactly one other event.
#[derive(Debug)]
#[non_exhaustive]
pub enum SpeechEvent {
    /// Its next samples, at the model's rate.
    Audio(RequestId, Vec<f32>),
    /// Only if it [wants marks](Request::wants_marks): one that goes with its next audio.
    Mark(RequestId, Mark),
    /// It has ended, and left the batch.
    Finished(RequestId, SpeechSummary),
    /// It cannot go on, and has left the batch. The others are unharmed.
    Failed(RequestId, Error),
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

/// A [`Batch`] that speaks. [`Tts::speech_batch`](crate::Tts::speech_batch) makes one.
pub trait SpeechBatch: Batch<Request = Request, Event = SpeechEvent> {}

impl<B: Batch<Request = Request, Event = SpeechEvent>> SpeechBatch for B {}

/// A turn lasts until it has given this much audio, so that a short request ends within its first.
const TURN: Duration = Duration::from_secs(2);

/// The batch of a model that has none of its own: each step is one chunk of one request, or of a few, in turn.
pub(crate) struct RoundRobin<S> {
    /// Starts a request.
    speak: S,
    streams: usize,
    /// How many of them a step computes, each on its own thread.
    at_once: usize,
    /// The first `streams` take turns, and the rest wait.
    speeches: VecDeque<(RequestId, Speech)>,
    paused: Vec<(RequestId, Speech)>,
    wanting_marks: BTreeSet<RequestId>,
    /// Whose turn it is, and how much audio that request had when the turn began.
    turn: Option<(RequestId, Duration)>,
    was_out_of_order: bool,
}

impl<S> RoundRobin<S> {
    pub(crate) fn new(speak: S, streams: usize, at_once: usize) -> Result<Self> {
        if streams == 0 {
            return Err(Error::Request("a batch needs at least one stream".into()));
        }
        let (speeches, paused, wanting_marks) = Default::default();
        let at_once = at_once.clamp(1, streams);
        Ok(Self { speak, streams, at_once, speeches, paused, wanting_marks, turn: None, was_out_of_order: false })
    }

    fn position(&self, request: RequestId) -> Option<usize> {
        self.speeches.iter().position(|(id, _)| *id == request)
    }

    /// Who speaks next. Every other turn may go out of order, to the newest request that has yet to begin.
    fn next_speaker(&mut self) -> Option<usize> {
        let audio = |place: usize| self.speeches[place].1.stats().audio;
        let current = self.turn.and_then(|(id, start)| self.position(id).filter(|&place| audio(place) < start + TURN));
        if current.is_some() || self.speeches.is_empty() {
            return current;
        }
        let newest = (0..self.speeches.len().min(self.streams)).rfind(|&place| audio(place).is_zero());
        let newest = newest.filter(|_| !self.was_out_of_order);
        let place = newest.unwrap_or(0);
        self.turn = Some((self.speeches[place].0, audio(place)));
        self.was_out_of_order = newest.is_some();
        Some(place)
    }
}

impl<S: Fn(&Request) -> Result<Speech> + Send> Batch for RoundRobin<S> {
    type Request = Request;
    type Event = SpeechEvent;

    fn submit(&mut self, request: &Request) -> Result<RequestId> {
        let id = RequestId::unique();
        self.speeches.push_back((id, (self.speak)(request)?));
        self.wanting_marks.extend(request.wants_marks.then_some(id));
        Ok(id)
    }

    fn cancel(&mut self, request: RequestId) -> bool {
        self.resume(request);
        self.wanting_marks.remove(&request);
        self.position(request).and_then(|place| self.speeches.remove(place)).is_some()
    }

    fn pause(&mut self, request: RequestId) {
        self.paused.extend(self.position(request).and_then(|place| self.speeches.remove(place)));
        self.turn.take_if(|(id, _)| *id == request);
    }

    fn resume(&mut self, request: RequestId) {
        self.speeches.extend(self.paused.extract_if(.., |(id, _)| *id == request));
    }

    fn warnings(&self, request: RequestId) -> &[String] {
        let found = self.speeches.iter().chain(&self.paused).find(|(id, _)| *id == request);
        found.map_or(&[], |(_, speech)| speech.warnings())
    }

    fn is_idle(&self) -> bool {
        self.speeches.is_empty() && self.paused.is_empty()
    }

    fn step(&mut self) -> Result<Vec<SpeechEvent>> {
        let Some(first) = self.next_speaker().and_then(|place| self.speeches.remove(place)) else {
            return Ok(Vec::new());
        };
        let others = self.speeches.len().min(self.at_once - 1);
        let mut speakers: Vec<_> = once(first).chain(self.speeches.drain(..others)).map(|own| (own, None)).collect();
        share_out(speakers.iter_mut(), self.at_once, |own| own.for_each(|((_, speech), chunk)| *chunk = speech.next()));

        let (mut events, mut place) = (Vec::new(), self.speeches.len().min(self.streams - speakers.len()));
        for ((id, speech), chunk) in speakers {
            let marks = speech.marks().iter().filter(|_| self.wanting_marks.contains(&id));
            events.extend(marks.map(|mark| SpeechEvent::Mark(id, mark.clone())));
            if !matches!(chunk, Some(Ok(_))) {
                self.wanting_marks.remove(&id);
            }
            events.push(match chunk {
                Some(Ok(samples)) => {
                    self.speeches.insert(place, (id, speech));
                    place += 1;
                    SpeechEvent::Audio(id, samples)
                }
                Some(Err(error)) => SpeechEvent::Failed(id, error),
                None => SpeechEvent::Finished(id, SpeechSummary::new(speech.stats(), speech.warnings().to_vec())),
            });
        }
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::{SpeechSource, Tts, TtsInfo};

    /// Says a sample for each byte of the text, a step at a time. At 1 Hz, two make a turn.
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
        let model = Speller(TtsInfo::new("Speller", 1));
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

    /// Which of `ids` the next steps give audio to, with `.` for an end.
    fn order(batch: &mut dyn SpeechBatch, ids: &[RequestId], steps: usize) -> String {
        let label = |event| {
            if let SpeechEvent::Audio(id, _) = event { ids.binary_search(&id).unwrap().to_string() } else { ".".into() }
        };
        (0..steps).flat_map(|_| batch.step().unwrap()).map(label).collect()
    }

    #[test]
    fn a_new_request_goes_first_but_new_ones_do_not_starve_the_rest() {
        let model = Speller(TtsInfo::new("Speller", 1));
        let mut batch = model.speech_batch(5).unwrap();
        let mut ids: Vec<_> = (0..3).map(|_| batch.submit(&Request::new("a".repeat(99))).unwrap()).collect();
        assert_eq!(order(&mut *batch, &ids, 12), "220011220011");
        ids.extend((0..2).map(|_| batch.submit(&Request::new("b")).unwrap()));
        assert_eq!(order(&mut *batch, &ids, 10), "4.223.0011");
    }

    #[test]
    fn a_model_that_computes_several_at_once_gives_each_its_turns() {
        let model = Speller(TtsInfo { speeches_at_once: 2, ..TtsInfo::new("Speller", 1) });
        let mut batch = model.speech_batch(3).unwrap();
        let ids = ["abc", "de", "f", "gh"].map(|text| batch.submit(&Request::new(text)).unwrap());
        // The third is the newest of those that have a stream, and the fourth waits for its end.
        assert_eq!([(); 4].map(|()| order(&mut *batch, &ids, 1)), ["20", ".1", "01", "03"]);
        assert_eq!(order(&mut *batch, &ids, 9).replace('.', ""), "3");
        assert!(batch.is_idle());
    }

    #[test]
    fn a_paused_request_gives_up_its_stream_and_loses_nothing() {
        let model = Speller(TtsInfo::new("Speller", 1));
        let mut batch = model.speech_batch(1).unwrap();
        let ids @ [long, _] = ["abcde", "f"].map(|text| batch.submit(&Request::new(text)).unwrap());
        assert_eq!(order(&mut *batch, &ids, 3), "000");
        batch.pause(long);
        assert_eq!(order(&mut *batch, &ids, 9), "1.");
        assert!(!batch.is_idle() && batch.warnings(long) == ["abcde"]);
        batch.resume(long);
        assert_eq!(order(&mut *batch, &ids, 9), "00.");
    }
}
