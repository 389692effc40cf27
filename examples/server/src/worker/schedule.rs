//! A worker's loop: who joins the batch, who leaves it, and what follows a failure.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use ggml_models::{Cancel, Error, Result};
use prometheus::{Counter, IntCounter, IntGauge};
use tokio::sync::OwnedSemaphorePermit;

use super::mailbox::Sender;
use super::slots::{self, Standing};
use super::{Batch, Model, Output, Submitted};
use crate::error::{ApiError, ApiResult};
use crate::metrics::TaskMetrics;

/// How often a step that the device failed is tried again before jobs are given up, one for each further failure.
const RETRIES: usize = 2;

/// What the jobs of one request share.
pub struct Ticket {
    _place: OwnedSemaphorePermit,
    size: usize,
    /// Only the worker's thread uses this.
    slots_held: AtomicUsize,
}

impl Ticket {
    pub fn new(place: OwnedSemaphorePermit, size: usize) -> Self {
        Self { _place: place, size, slots_held: AtomicUsize::new(0) }
    }
}

pub struct Queued<M: Model> {
    pub job: M::Job,
    pub size: usize,
    pub sender: Sender<M::Output>,
    pub ticket: Arc<Ticket>,
}

impl<M: Model> Queued<M> {
    fn standing(&self) -> Standing {
        Standing {
            slots_held: self.ticket.slots_held.load(Relaxed),
            request_size: self.ticket.size,
            job_size: self.size,
        }
    }
}

/// A job that the batch has, running or paused.
struct Started<M: Model> {
    queued: Queued<M>,
    /// `None` while it is paused.
    slot: Option<Slot>,
    /// It is not paused again until it has run for as many steps as it was paused, so it never starves.
    steps_owed: usize,
}

/// Counts as one of a request's slots for as long as it lives.
struct Slot(Arc<Ticket>);

impl Slot {
    fn of(ticket: &Arc<Ticket>) -> Self {
        ticket.slots_held.fetch_add(1, Relaxed);
        Self(ticket.clone())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.slots_held.fetch_sub(1, Relaxed);
    }
}

/// Who is given a slot.
enum Next<Id> {
    Paused(Id),
    Waiting(usize),
}

pub struct Figures {
    running: IntGauge,
    waiting: IntGauge,
    finished: IntCounter,
    cancelled: IntCounter,
    failed: IntCounter,
    paused: IntCounter,
    steps: IntCounter,
    busy: Counter,
}

impl Figures {
    pub fn new(metrics: TaskMetrics) -> prometheus::Result<Self> {
        Ok(Self {
            running: metrics.gauge("jobs_running", "Jobs in the batch")?,
            waiting: metrics.gauge("jobs_waiting", "Jobs in the queue, or paused")?,
            finished: metrics.counter("jobs_finished_total", "Jobs that ran to their end")?,
            cancelled: metrics.counter("jobs_cancelled_total", "Jobs whose client left")?,
            failed: metrics.counter("jobs_failed_total", "Jobs that the model refused or failed")?,
            paused: metrics.counter("jobs_paused_total", "Times that a job lent its slot to another")?,
            steps: metrics.counter("steps_total", "Steps of the batch")?,
            busy: metrics.seconds("step_seconds_total", "Time in those steps")?,
        })
    }
}

pub struct Schedule<M: Model> {
    slots: usize,
    waiting: VecDeque<Queued<M>>,
    /// Ids grow, so the youngest is last.
    started: BTreeMap<M::Id, Started<M>>,
    failures_in_a_row: usize,
    figures: Figures,
}

impl<M: Model> Schedule<M> {
    pub fn new(slots: usize, figures: Figures) -> Self {
        Self { slots, waiting: VecDeque::new(), started: BTreeMap::new(), failures_in_a_row: 0, figures }
    }

    /// Works until the inbox closes. A panic costs the jobs in the batch, and the rest go on in a new one.
    pub fn run<B: Batch<M>>(mut self, mut batch: B, reopen: impl Fn() -> Result<B>, inbox: &Receiver<Vec<Queued<M>>>) {
        while catch_unwind(AssertUnwindSafe(|| self.work(&mut batch, inbox))).is_err() {
            while let Some(&id) = self.started.keys().next() {
                self.deliver(id, Err(panicked()));
            }
            drop(batch);
            batch = match reopen() {
                Ok(batch) => batch,
                Err(error) => return tracing::error!("a worker cannot start again: {error}"),
            };
        }
    }

    fn work(&mut self, batch: &mut impl Batch<M>, inbox: &Receiver<Vec<Queued<M>>>) {
        while Cancel::check().is_ok() {
            if self.started.is_empty() && self.waiting.is_empty() {
                self.publish();
                let Ok(jobs) = inbox.recv() else { return };
                self.waiting.extend(jobs);
            }
            self.waiting.extend(inbox.try_iter().flatten());
            self.drop_abandoned(batch);
            self.fill_slots(batch);
            self.take_over_slots(batch);
            self.publish();
            if !self.started.is_empty() {
                self.step(batch);
            }
        }
    }

    fn drop_abandoned(&mut self, batch: &mut impl Batch<M>) {
        let before = self.waiting.len() + self.started.len();
        self.waiting.retain(|job| !job.sender.is_abandoned());
        self.started.extract_if(.., |_, job| job.queued.sender.is_abandoned()).for_each(|(id, _)| batch.cancel(id));
        self.figures.cancelled.inc_by((before - self.waiting.len() - self.started.len()) as u64);
    }

    fn fill_slots(&mut self, batch: &mut impl Batch<M>) {
        while self.running().count() < self.slots {
            let paused = self.started.iter().filter(|(_, job)| job.slot.is_none());
            let paused = paused.map(|(&id, job)| (Next::Paused(id), job.queued.standing()));
            let waiting = self.line().map(|(place, standing)| (Next::Waiting(place), standing));
            match slots::next_in_line(paused.chain(waiting)) {
                Some(Next::Paused(id)) => {
                    batch.resume(id);
                    self.started.entry(id).and_modify(|job| job.slot = Some(Slot::of(&job.queued.ticket)));
                }
                Some(Next::Waiting(place)) => _ = self.start(batch, place),
                None => return,
            }
        }
    }

    /// A paused job may keep its working memory, so there are never more of them than slots.
    fn take_over_slots(&mut self, batch: &mut impl Batch<M>) {
        while !self.waiting.is_empty() && self.started.len() < 2 * self.slots {
            let pausable = self.running().filter(|(_, job)| job.steps_owed == 0);
            let pausable = pausable.map(|(&id, job)| (id, job.queued.standing()));
            let Some((place, id)) = slots::takeover(self.line(), pausable) else { return };
            if self.start(batch, place) {
                batch.pause(id);
                self.started.entry(id).and_modify(|job| job.slot = None);
                self.figures.paused.inc();
            }
        }
    }

    /// Gives a waiting job to the batch. `false` if it has ended at once, and needs no slot.
    fn start(&mut self, batch: &mut impl Batch<M>, place: usize) -> bool {
        let Some(queued) = self.waiting.remove(place) else { return false };
        let output = match catch_unwind(AssertUnwindSafe(|| batch.submit(&queued.job))) {
            Ok(Ok(Submitted::Running(id))) => {
                self.started.insert(id, Started { slot: Some(Slot::of(&queued.ticket)), queued, steps_owed: 0 });
                return true;
            }
            Ok(Ok(Submitted::Answered(output))) => Ok(output),
            Ok(Err(error)) => Err(ApiError::refused(error)),
            Err(_) => Err(panicked()),
        };
        self.end(queued, output);
        false
    }

    fn running(&self) -> impl DoubleEndedIterator<Item = (&M::Id, &Started<M>)> {
        self.started.iter().filter(|(_, job)| job.slot.is_some())
    }

    fn line(&self) -> impl Iterator<Item = (usize, Standing)> {
        self.waiting.iter().map(Queued::standing).enumerate()
    }

    fn step(&mut self, batch: &mut impl Batch<M>) {
        let started = Instant::now();
        let outputs = batch.step();
        self.figures.steps.inc();
        self.figures.busy.inc_by(started.elapsed().as_secs_f64());
        for job in self.started.values_mut() {
            job.steps_owed = if job.slot.is_some() { job.steps_owed.saturating_sub(1) } else { job.steps_owed + 1 };
        }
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
        let youngest = self.running().next_back().map(|(&id, _)| id);
        if self.failures_in_a_row <= RETRIES {
            tracing::warn!("a step failed, and is tried again: {error}");
        } else if let Some(id) = youngest {
            batch.cancel(id);
            self.deliver(id, Err(ApiError::internal(error)));
        }
    }

    fn deliver(&mut self, id: M::Id, output: ApiResult<M::Output>) {
        if output.as_ref().is_ok_and(|output| !output.is_last()) {
            self.started.get(&id).into_iter().zip([output]).for_each(|(job, output)| job.queued.sender.send(output));
        } else if let Some(Started { queued, slot, .. }) = self.started.remove(&id) {
            drop(slot);
            self.end(queued, output);
        }
    }

    /// The place is free before the client hears of its last job, so that its next request finds it.
    fn end(&self, job: Queued<M>, output: ApiResult<M::Output>) {
        drop(job.ticket);
        if output.is_ok() { &self.figures.finished } else { &self.figures.failed }.inc();
        self.publish();
        job.sender.send(output);
    }

    fn publish(&self) {
        let running = self.running().count();
        self.figures.running.set(running as i64);
        self.figures.waiting.set((self.waiting.len() + self.started.len() - running) as i64);
    }
}

fn panicked() -> ApiError {
    ApiError::internal("the model panicked, which is a bug")
}
