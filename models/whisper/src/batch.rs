//! Many recordings on one session, which take turns by the window.

use std::collections::VecDeque;
use std::sync::Arc;

use ggml_common::{Batch, Error, RequestId, Result};

use crate::transcriber::Recording;
use crate::{Recognizer, Segment, TranscribeOptions, Transcript, Whisper, check_samples};

/// A step that finds no window in this many seconds of a recording lets the next one have its turn.
const SECONDS_A_STEP: usize = 60;

/// A whole recording.
#[derive(Clone, Debug)]
pub struct Request {
    /// Mono, in `[-1, 1]`.
    pub samples: Arc<Vec<f32>>,
    /// In Hz.
    pub sample_rate: u32,
    /// How to transcribe it.
    pub options: TranscribeOptions,
}

/// What a step gives a request.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// The segments of one more window.
    Segments(RequestId, Vec<Segment>),
    /// It has left the batch. The transcript has every segment.
    Finished(RequestId, Transcript),
    /// It has left the batch, for a fault that another try would not mend.
    Failed(RequestId, Error),
}

#[derive(Debug)]
struct Job {
    id: RequestId,
    request: Request,
    recording: Recording,
    /// How many samples the recording has been given, and whether it knows that there are no more.
    given: usize,
    has_ended: bool,
    segments: Vec<Segment>,
    is_paused: bool,
}

impl Job {
    fn step(&mut self, recognizer: &mut Recognizer) -> Result<Option<Event>> {
        for _ in 0..SECONDS_A_STEP {
            if let Some(segments) = self.recording.transcribe_window(recognizer)? {
                self.segments.extend_from_slice(&segments);
                return Ok((!segments.is_empty()).then_some(Event::Segments(self.id, segments)));
            }
            if self.has_ended {
                let transcript = self.recording.transcript(std::mem::take(&mut self.segments));
                return Ok(Some(Event::Finished(self.id, transcript)));
            }
            match self.request.samples[self.given..].chunks(self.request.sample_rate as usize).next() {
                Some(second) => {
                    self.recording.push(second)?;
                    self.given += second.len();
                }
                None => {
                    self.recording.end();
                    self.has_ended = true;
                }
            }
        }
        Ok(None)
    }
}

/// Each step decodes one window of the request whose turn it is, so a short one never waits for all of a long one.
#[derive(Debug)]
pub struct WhisperBatch {
    recognizer: Recognizer,
    jobs: VecDeque<Job>,
}

impl Whisper {
    /// An empty batch.
    pub fn batch(&self) -> WhisperBatch {
        WhisperBatch { recognizer: self.recognizer(), jobs: VecDeque::new() }
    }
}

impl WhisperBatch {
    fn set_paused(&mut self, request: RequestId, is_paused: bool) {
        self.jobs.iter_mut().filter(|job| job.id == request).for_each(|job| job.is_paused = is_paused);
    }
}

impl Batch for WhisperBatch {
    type Request = Request;
    type Event = Event;

    fn submit(&mut self, request: &Request) -> Result<RequestId> {
        let recording = Recording::new(self.recognizer.whisper(), request.sample_rate, &request.options)?;
        check_samples(&request.samples, 0)?;
        let (id, request, segments) = (RequestId::unique(), request.clone(), Vec::new());
        self.jobs.push_back(Job { id, request, recording, given: 0, has_ended: false, segments, is_paused: false });
        Ok(id)
    }

    fn cancel(&mut self, request: RequestId) -> bool {
        self.jobs.iter().position(|job| job.id == request).and_then(|at| self.jobs.remove(at)).is_some()
    }

    fn step(&mut self) -> Result<Vec<Event>> {
        let Some(at) = self.jobs.iter().position(|job| !job.is_paused) else { return Ok(Vec::new()) };
        let event = match self.jobs[at].step(&mut self.recognizer) {
            Err(error @ Error::Request(_)) => Some(Event::Failed(self.jobs[at].id, error)),
            other => other?,
        };
        let job = self.jobs.remove(at);
        self.jobs.extend(job.filter(|_| matches!(event, None | Some(Event::Segments(..)))));
        Ok(event.into_iter().collect())
    }

    fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    fn pause(&mut self, request: RequestId) {
        self.set_paused(request, true);
    }

    fn resume(&mut self, request: RequestId) {
        self.set_paused(request, false);
    }
}
