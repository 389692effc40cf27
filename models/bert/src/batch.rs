//! Requests that share the model's runs.

use std::collections::VecDeque;
use std::fmt;

use ggml_common::{Batch, Error, RequestId, Result};

use crate::encoder::Encoder;
use crate::pooling::normalize;
use crate::request::{Request, Sequence};
use crate::runner::Runner;

/// How a request leaves its batch.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// For each of its texts in order, the vector, or a reranker's one score.
    Finished(RequestId, Vec<Vec<f32>>),
    /// The others go on.
    Failed(RequestId, Error),
}

/// Requests that join and leave at any time. Each step takes texts from all of them in turn, so a short request does not
/// wait for the end of a long one.
pub struct BertBatch {
    encoder: Encoder,
    runner: Runner,
    queue: Queue,
}

impl BertBatch {
    pub(crate) fn new(encoder: &Encoder) -> Result<Self> {
        Ok(Self { encoder: encoder.clone(), runner: encoder.runner()?, queue: Queue::default() })
    }
}

impl Batch for BertBatch {
    type Request = Request;
    type Event = Event;

    fn submit(&mut self, request: &Request) -> Result<RequestId> {
        self.encoder.check_own(request)?;
        Ok(self.queue.push(request.clone()))
    }

    fn cancel(&mut self, request: RequestId) -> bool {
        let place = self.queue.jobs.iter().position(|job| job.id == request);
        place.and_then(|place| self.queue.jobs.remove(place)).is_some()
    }

    fn step(&mut self) -> Result<Vec<Event>> {
        self.queue.step(&mut self.runner)
    }

    fn is_idle(&self) -> bool {
        self.queue.jobs.is_empty()
    }
}

impl fmt::Debug for BertBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BertBatch").field("requests", &self.queue.jobs.len()).finish_non_exhaustive()
    }
}

struct Job {
    id: RequestId,
    request: Request,
    /// Those of its first sequences.
    outputs: Vec<Vec<f32>>,
}

impl Job {
    fn finish(self) -> Event {
        if self.outputs.iter().flatten().all(|value| value.is_finite()) {
            return Event::Finished(self.id, self.outputs);
        }
        let problem = "the model gave a value that is not finite: its weights are damaged, or overflow in this type";
        Event::Failed(self.id, Error::Request(problem.into()))
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    jobs: VecDeque<Job>,
}

impl Queue {
    pub(crate) fn push(&mut self, request: Request) -> RequestId {
        let id = RequestId::unique();
        self.jobs.push_back(Job { id, request, outputs: Vec::new() });
        id
    }

    /// One run. If it fails, nothing has changed.
    pub(crate) fn step(&mut self, runner: &mut Runner) -> Result<Vec<Event>> {
        let (owners, sequences): (Vec<_>, Vec<_>) = self.choose(runner.capacity).into_iter().unzip();
        let outputs = if sequences.is_empty() { Vec::new() } else { runner.run(&sequences)? };
        for (owner, mut output) in owners.into_iter().zip(outputs) {
            let Job { request, outputs, .. } = &mut self.jobs[owner];
            output.truncate(request.dimensions);
            if request.encoder.settings().normalizes {
                normalize(&mut output);
            }
            outputs.push(output);
        }

        // The first job's text always fits, so each job has that place in its turn.
        self.jobs.rotate_left(self.jobs.len().min(1));
        let is_finished = |job: &Job| job.outputs.len() == job.request.sequences.len();
        let (finished, unfinished): (VecDeque<_>, _) = self.jobs.drain(..).partition(is_finished);
        self.jobs = unfinished;
        Ok(finished.into_iter().map(Job::finish).collect())
    }

    /// The next sequence of each job in turn, for as long as any fits, with its job's place.
    fn choose(&self, capacity: usize) -> Vec<(usize, &Sequence)> {
        let rest = self.jobs.iter().map(|job| &job.request.sequences[job.outputs.len()..]);
        let mut turns: VecDeque<_> = rest.enumerate().collect();
        let (mut chosen, mut tokens) = (Vec::new(), 0);
        while let Some((owner, sequences)) = turns.pop_front() {
            if let [next, rest @ ..] = sequences
                && (chosen.is_empty() || tokens + next.ids.len() <= capacity)
            {
                tokens += next.ids.len();
                chosen.push((owner, next));
                turns.push_back((owner, rest));
            }
        }
        chosen
    }
}
