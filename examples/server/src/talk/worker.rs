//! The one thread that touches the model. It steps every call that has input, together.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ggml_models::moshi::{Batch, CallId, Status};
use ggml_models::{Cancel, Error, Result};

use super::backlog::StepTime;
use super::figures::Figures;
use super::pace::Pace;
use super::protocol::Ending;
use super::switchboard::{LineId, Roll, Switchboard};

/// The time of the next round is judged by this many before it.
const TIMED_ROUNDS: usize = 5;
/// After this many failed steps in a row, the calls in the next one that fails are given up.
const RETRIES: usize = 2;

pub struct Worker {
    board: Arc<Switchboard>,
    figures: Figures,
    pace: Pace,
    calls: BTreeMap<LineId, CallId>,
    rounds: VecDeque<Duration>,
    failures_in_a_row: usize,
}

impl Worker {
    pub fn new(board: Arc<Switchboard>, figures: Figures, pace: Pace) -> Self {
        let rounds = [pace.frame_time(1); TIMED_ROUNDS].into();
        Self { board, figures, pace, calls: BTreeMap::new(), rounds, failures_in_a_row: 0 }
    }

    /// Works until the board closes. A panic costs the open calls, and later ones get a new batch.
    pub fn run(mut self, mut batch: Batch, reopen: impl Fn() -> Result<Batch>) {
        while catch_unwind(AssertUnwindSafe(|| self.work(&mut batch))).is_err() {
            for line in std::mem::take(&mut self.calls).into_keys() {
                self.board.end(line, panicked());
            }
            drop(batch);
            batch = match reopen() {
                Ok(batch) => batch,
                Err(error) => {
                    return self.board.close(Ending::failed(format_args!("the model cannot start again: {error}")));
                }
            };
        }
    }

    fn work(&mut self, batch: &mut Batch) {
        let mut is_idle = false;
        while let Some(roll) = self.board.roll(is_idle) {
            let started = Instant::now();
            self.follow(batch, roll);
            let (has_prompted, has_stepped) = (self.prompt(batch), self.step(batch));
            if has_stepped {
                self.rounds.pop_front();
                self.rounds.push_back(started.elapsed());
            }
            is_idle = !has_prompted && !has_stepped;
        }
    }

    /// Closes the calls that have hung up, and only then opens new ones, so that there is always room.
    fn follow(&mut self, batch: &mut Batch, roll: Roll) {
        self.calls.extract_if(.., |line, _| !roll.contains_key(line)).for_each(|(_, call)| batch.close(call));
        for (line, options) in roll.into_iter().filter_map(|(line, options)| Some((line, options?))) {
            match catch_unwind(AssertUnwindSafe(|| batch.open(&options))) {
                Ok(Ok(call)) => {
                    self.calls.insert(line, call);
                    if batch.status(call) == Status::Ready {
                        self.board.ready(line);
                    }
                }
                Ok(Err(Error::Request(problem))) => self.board.end(line, Ending::Refused(problem)),
                Ok(Err(error)) => self.board.end(line, Ending::failed(error)),
                Err(_) => self.board.end(line, panicked()),
            }
        }
    }

    /// Computes one portion of the oldest prompt, so that calls in progress are not held up by all of it.
    fn prompt(&mut self, batch: &mut Batch) -> bool {
        let Some((line, call)) = self.calls_that_are(Status::Prompting, batch).next() else { return false };
        match batch.feed_prompt(call) {
            Ok(Status::Ready) => self.board.ready(line),
            Ok(_) => {}
            Err(error) => self.recover(batch, &error, [line]),
        }
        true
    }

    fn step(&mut self, batch: &mut Batch) -> bool {
        let expected = self.expected_time();
        let with_input = |(line, call)| Some((line, call, self.board.take_frame(line, expected)?));
        let heard: Vec<_> = self.calls_that_are(Status::Ready, batch).filter_map(with_input).collect();
        if heard.is_empty() {
            return false;
        }
        let started = Instant::now();
        let replies =
            batch.step(&heard.iter().map(|(_, call, (_, samples))| (*call, &samples[..])).collect::<Vec<_>>());
        self.figures.count_step(heard.len(), started.elapsed());
        self.failures_in_a_row = if replies.is_ok() { 0 } else { self.failures_in_a_row + 1 };
        match replies {
            Ok(replies) => {
                for ((line, _, (stamp, _)), reply) in heard.into_iter().zip(replies) {
                    match reply {
                        Ok(reply) => self.board.answer(line, stamp, reply),
                        Err(error) => self.board.end(line, Ending::failed(error)),
                    }
                }
            }
            Err(error) => {
                let is_hopeless = self.failures_in_a_row > RETRIES;
                self.recover(batch, &error, heard.iter().map(|(line, ..)| *line).filter(|_| is_hopeless));
            }
        }
        true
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
    fn recover(&self, batch: &Batch, error: &Error, given_up: impl IntoIterator<Item = LineId>) {
        if Cancel::check().is_ok() {
            tracing::warn!("a step failed: {error}");
        }
        for line in self.calls_that_are(Status::Closed, batch).map(|(line, _)| line).chain(given_up) {
            self.board.end(line, Ending::failed(error));
        }
    }

    fn calls_that_are(&self, status: Status, batch: &Batch) -> impl Iterator<Item = (LineId, CallId)> {
        self.calls.iter().map(|(&line, &call)| (line, call)).filter(move |&(_, call)| batch.status(call) == status)
    }
}

fn panicked() -> Ending {
    Ending::failed("the model panicked, which is a bug")
}
