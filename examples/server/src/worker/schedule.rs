//! A worker's loop: who joins the batch, who leaves it, and what follows a failure.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::time::Instant;

use ggml_models::{Cancel, Error, Result};
use prometheus::{Counter, IntCounter, IntGauge};
use tokio::sync::OwnedSemaphorePermit;

use super::mailbox::Sender;
use super::{Batch, Model, Output};
use crate::error::{ApiError, ApiResult};
use crate::metrics::TaskMetrics;

/// How often a step that the device failed is tried again before jobs are given up, one for each further failure.
const RETRIES: usize = 2;

pub struct Queued<M: Model> {
    pub job: M::Job,
    pub sender: Sender<M::Output>,
    pub place: OwnedSemaphorePermit,
}

pub struct Figures {
    running: IntGauge,
    waiting: IntGauge,
    finished: IntCounter,
    cancelled: IntCounter,
    failed: IntCounter,
    steps: IntCounter,
    busy: Counter,
}

impl Figures {
    pub fn new(metrics: TaskMetrics) -> prometheus::Result<Self> {
        Ok(Self {
            running: metrics.gauge("jobs_running", "Jobs in the batch")?,
            waiting: metrics.gauge("jobs_waiting", "Jobs in the queue")?,
            finished: metrics.counter("jobs_finished_total", "Jobs that ran to their end")?,
            cancelled: metrics.counter("jobs_cancelled_total", "Jobs whose client left")?,
            failed: metrics.counter("jobs_failed_total", "Jobs that the model refused or failed")?,
            steps: metrics.counter("steps_total", "Steps of the batch")?,
            busy: metrics.seconds("step_seconds_total", "Time in those steps")?,
        })
    }
}

pub struct Schedule<M: Model> {
    slots: usize,
    waiting: VecDeque<Queued<M>>,
    /// Ids grow, so the youngest is last.
    running: BTreeMap<M::Id, Queued<M>>,
    failures_in_a_row: usize,
    figures: Figures,
}

impl<M: Model> Schedule<M> {
    pub fn new(slots: usize, figures: Figures) -> Self {
        Self { slots, waiting: VecDeque::new(), running: BTreeMap::new(), failures_in_a_row: 0, figures }
    }

    /// Works until the inbox closes. A panic costs the jobs in the batch, and the rest go on in a new one.
    pub fn run<B: Batch<M>>(mut self, mut batch: B, reopen: impl Fn() -> Result<B>, inbox: &Receiver<Queued<M>>) {
        while catch_unwind(AssertUnwindSafe(|| self.work(&mut batch, inbox))).is_err() {
            while let Some((_, job)) = self.running.pop_first() {
                self.end(job, Err(panicked()));
            }
            drop(batch);
            batch = match reopen() {
                Ok(batch) => batch,
                Err(error) => return tracing::error!("a worker cannot start again: {error}"),
            };
        }
    }

    fn work(&mut self, batch: &mut impl Batch<M>, inbox: &Receiver<Queued<M>>) {
        while Cancel::check().is_ok() {
            if self.running.is_empty() && self.waiting.is_empty() {
                self.publish();
                let Ok(job) = inbox.recv() else { return };
                self.waiting.push_back(job);
            }
            self.waiting.extend(inbox.try_iter());
            self.drop_abandoned(batch);
            self.admit(batch);
            self.publish();
            if !self.running.is_empty() {
                self.step(batch);
            }
        }
    }

    fn drop_abandoned(&mut self, batch: &mut impl Batch<M>) {
        let before = self.waiting.len() + self.running.len();
        self.waiting.retain(|job| !job.sender.is_abandoned());
        self.running.extract_if(.., |_, job| job.sender.is_abandoned()).for_each(|(id, _)| batch.cancel(id));
        self.figures.cancelled.inc_by((before - self.waiting.len() - self.running.len()) as u64);
    }

    fn admit(&mut self, batch: &mut impl Batch<M>) {
        while self.running.len() < self.slots {
            let Some(job) = self.waiting.pop_front() else { return };
            match catch_unwind(AssertUnwindSafe(|| batch.submit(&job.job))) {
                Ok(Ok(id)) => drop(self.running.insert(id, job)),
                Ok(Err(error)) => self.end(job, Err(ApiError::refused(error))),
                Err(_) => self.end(job, Err(panicked())),
            }
        }
    }

    fn step(&mut self, batch: &mut impl Batch<M>) {
        let started = Instant::now();
        let outputs = batch.step();
        self.figures.steps.inc();
        self.figures.busy.inc_by(started.elapsed().as_secs_f64());
        match outputs {
            _ if Cancel::check().is_err() => {}
            Ok(outputs) => {
                self.failures_in_a_row = 0;
                outputs.into_iter().for_each(|(id, output)| self.deliver(id, output.map_err(ApiError::internal)));
            }
            Err(error) => self.recover(batch, &error),
        }
    }

    /// The youngest job goes first, since the batch was sound before it came.
    fn recover(&mut self, batch: &mut impl Batch<M>, error: &Error) {
        self.failures_in_a_row += 1;
        if self.failures_in_a_row <= RETRIES {
            tracing::warn!("a step failed, and is tried again: {error}");
        } else if let Some((id, job)) = self.running.pop_last() {
            batch.cancel(id);
            self.end(job, Err(ApiError::internal(error)));
        }
    }

    fn deliver(&mut self, id: M::Id, output: ApiResult<M::Output>) {
        if output.as_ref().is_ok_and(|output| !output.is_last()) {
            self.running.get(&id).into_iter().zip([output]).for_each(|(job, output)| job.sender.send(output));
        } else if let Some(job) = self.running.remove(&id) {
            self.end(job, output);
        }
    }

    /// The place is free before the client hears, so that its next request finds it.
    fn end(&self, job: Queued<M>, output: ApiResult<M::Output>) {
        drop(job.place);
        if output.is_ok() { &self.figures.finished } else { &self.figures.failed }.inc();
        self.publish();
        job.sender.send(output);
    }

    fn publish(&self) {
        self.figures.running.set(self.running.len() as i64);
        self.figures.waiting.set(self.waiting.len() as i64);
    }
}

fn panicked() -> ApiError {
    ApiError::internal("the model panicked, which is a bug")
}
