//! Steps every call that has input, together.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ggml_models::moshi::{Batch, Status};
use ggml_models::{Batch as _, Cancel, Error, RequestId};

use super::backlog::StepTime;
use super::metrics::CallMetrics;
use super::pace::Pace;
use super::registry::{CallNumber, OpenCalls, Registry};
use crate::websocket::Ending;
use crate::worker::{RETRIES, Scheduler, catch_panic};

/// The time of the next round is judged by this many before it.
const TIMED_ROUNDS: usize = 5;

struct Call {
    id: RequestId,
    /// Whether its client has been told that its prompts are computed.
    is_ready: bool,
}

pub struct Schedule {
    registry: Arc<Registry>,
    metrics: CallMetrics,
    pace: Pace,
    calls: BTreeMap<CallNumber, Call>,
    rounds: VecDeque<Duration>,
    failures_in_a_row: usize,
}

impl Scheduler<Batch> for Schedule {
    fn run(&mut self, batch: &mut Batch) {
        let mut is_idle = false;
        while let Some(open) = self.registry.poll(is_idle) {
            let started = Instant::now();
            self.admit(batch, open);
            let has_heard = self.step(batch);
            if has_heard {
                self.rounds.pop_front();
                self.rounds.push_back(started.elapsed());
            }
            is_idle = !has_heard && self.calls.values().all(|call| call.is_ready);
        }
    }

    fn fail_all(&mut self, cause: &str) {
        std::mem::take(&mut self.calls).into_keys().for_each(|number| self.registry.end(number, Ending::failed(cause)));
    }
}

impl Schedule {
    pub fn new(registry: Arc<Registry>, metrics: CallMetrics, pace: Pace) -> Self {
        let rounds = [pace.frame_time(1); TIMED_ROUNDS].into();
        Self { registry, metrics, pace, calls: BTreeMap::new(), rounds, failures_in_a_row: 0 }
    }

    /// Closes the calls that have hung up, and only then opens new ones, so that there is always room.
    fn admit(&mut self, batch: &mut Batch, open: OpenCalls) {
        self.calls.retain(|number, call| {
            let is_open = open.contains_key(number);
            if !is_open {
                batch.cancel(call.id);
            }
            is_open
        });
        for (number, options) in open.into_iter().filter_map(|(number, options)| Some((number, options?))) {
            match catch_panic(|| batch.submit(&options)) {
                Ok(Ok(id)) => _ = self.calls.insert(number, Call { id, is_ready: false }),
                Ok(Err(Error::Request(problem))) => self.registry.end(number, Ending::Refused(problem)),
                Ok(Err(error)) => self.registry.end(number, Ending::failed(error)),
                Err(cause) => self.registry.end(number, Ending::failed(cause)),
            }
        }
    }

    /// Whether any call had input.
    fn step(&mut self, batch: &mut Batch) -> bool {
        let expected = self.expected_time();
        let mut heard = Vec::new();
        for (&number, call) in &mut self.calls {
            if batch.status(call.id) != Status::Ready {
                continue;
            }
            if !std::mem::replace(&mut call.is_ready, true) {
                self.registry.ready(number);
            }
            if let Some((stamp, samples)) = self.registry.take_frame(number, expected) {
                batch.push_frame(call.id, samples);
                heard.push((number, stamp));
            }
        }
        let started = Instant::now();
        let replies = ggml_models::Batch::step(batch);
        if !heard.is_empty() {
            self.metrics.count_step(heard.len(), started.elapsed());
            self.failures_in_a_row = if replies.is_ok() { 0 } else { self.failures_in_a_row + 1 };
        }
        match replies {
            Ok(replies) => {
                let mut replies = replies.into_iter().map(|(_, reply)| reply);
                for (&(number, stamp), reply) in heard.iter().zip(&mut replies) {
                    match reply {
                        Ok(reply) => self.registry.answer(number, stamp, reply),
                        Err(error) => self.registry.end(number, Ending::failed(error)),
                    }
                }
                if let Some(Err(of_prompt)) = replies.next() {
                    self.recover(batch, &of_prompt, []);
                }
            }
            Err(error) => {
                let is_out_of_retries = self.failures_in_a_row > RETRIES;
                self.recover(batch, &error, heard.iter().map(|&(number, _)| number).filter(|_| is_out_of_retries));
            }
        }
        !heard.is_empty()
    }

    /// Past rounds know nothing of calls that have just joined.
    fn expected_time(&self) -> StepTime {
        let mut times = Vec::from(self.rounds.clone());
        times.sort();
        StepTime {
            usual: times[TIMED_ROUNDS / 2],
            worst: times[TIMED_ROUNDS - 1].max(self.pace.frame_time(self.calls.len())),
        }
    }

    /// Ends `given_up`, and the calls that the failure took. For the others, a frame is dropped.
    fn recover(&self, batch: &Batch, error: &Error, given_up: impl IntoIterator<Item = CallNumber>) {
        if Cancel::check().is_ok() {
            tracing::warn!("a step failed: {error}");
        }
        let lost = self.calls.iter().filter(|(_, call)| batch.status(call.id) == Status::Closed);
        for number in lost.map(|(&number, _)| number).chain(given_up) {
            self.registry.end(number, Ending::failed(error));
        }
    }
}
