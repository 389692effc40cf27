//! Who joins the batch, who leaves it, and what follows a failed step.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use ggml_models::{Cancel, Error, RequestId};
use tokio::sync::OwnedSemaphorePermit;

use super::event::{BatchEvent, DynBatch};
use super::mailbox::Sender;
use super::metrics::JobMetrics;
use super::slots::{self, Priority};
use crate::error::{ApiError, ApiResult};
use crate::worker::{RETRIES, Scheduler, catch_panic};

pub struct Job<E: BatchEvent> {
    /// Called when the job gets a slot, so that waiting jobs can share their data.
    pub request: Box<dyn Fn() -> E::Request + Send>,
    /// The most work that it can take, in any unit.
    pub size: usize,
}

/// What the jobs of one request share.
pub struct Ticket {
    pub _permit: OwnedSemaphorePermit,
    pub size: usize,
    /// Only the worker's thread uses this.
    pub slots_held: AtomicUsize,
}

pub struct Queued<E: BatchEvent> {
    pub job: Job<E>,
    pub sender: Sender<E>,
    pub ticket: Arc<Ticket>,
}

impl<E: BatchEvent> Queued<E> {
    fn priority(&self) -> Priority {
        Priority {
            slots_held: self.ticket.slots_held.load(Relaxed),
            request_size: self.ticket.size,
            job_size: self.job.size,
        }
    }
}

/// A job that the batch has, running or paused.
struct Started<E: BatchEvent> {
    queued: Queued<E>,
    /// `None` while it is paused.
    slot: Option<Slot>,
    /// It is not paused again until it has run for as many steps as it was paused, so it never starves.
    steps_owed: usize,
    warnings_sent: usize,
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
enum Next {
    Paused(RequestId),
    Waiting(usize),
}

type Count<E> = Box<dyn Fn(&DynBatch<'_, E>, &[E]) + Send>;

pub struct Schedule<E: BatchEvent> {
    slots: usize,
    inbox: Receiver<Vec<Queued<E>>>,
    waiting: VecDeque<Queued<E>>,
    /// Ids grow, so the youngest is last.
    started: BTreeMap<RequestId, Started<E>>,
    failures_in_a_row: usize,
    metrics: JobMetrics,
    count: Count<E>,
}

impl<'m, E: BatchEvent> Scheduler<Box<DynBatch<'m, E>>> for Schedule<E> {
    fn run(&mut self, batch: &mut Box<DynBatch<'m, E>>) {
        let batch = &mut **batch;
        while Cancel::check().is_ok() {
            if self.started.is_empty() && self.waiting.is_empty() {
                self.publish();
                let Ok(jobs) = self.inbox.recv() else { return };
                self.waiting.extend(jobs);
            }
            self.waiting.extend(self.inbox.try_iter().flatten());
            self.drop_abandoned(batch);
            self.fill_slots(batch);
            self.take_over_slots(batch);
            (self.count)(batch, &[]);
            self.publish();
            if !self.started.is_empty() {
                self.step(batch);
            }
        }
    }

    fn fail_all(&mut self, cause: &str) {
        while let Some(&id) = self.started.keys().next() {
            self.deliver(id, Err(ApiError::internal(cause)), &[]);
        }
    }
}

impl<E: BatchEvent> Schedule<E> {
    pub fn new(slots: usize, inbox: Receiver<Vec<Queued<E>>>, metrics: JobMetrics, count: Count<E>) -> Self {
        Self { slots, inbox, waiting: VecDeque::new(), started: BTreeMap::new(), failures_in_a_row: 0, metrics, count }
    }

    fn drop_abandoned(&mut self, batch: &mut DynBatch<'_, E>) {
        let before = self.waiting.len() + self.started.len();
        self.waiting.retain(|job| !job.sender.is_abandoned());
        self.started.retain(|&id, job| {
            let is_abandoned = job.queued.sender.is_abandoned();
            if is_abandoned {
                batch.cancel(id);
            }
            !is_abandoned
        });
        self.metrics.cancelled.inc_by((before - self.waiting.len() - self.started.len()) as u64);
    }

    fn fill_slots(&mut self, batch: &mut DynBatch<'_, E>) {
        while self.running().count() < self.slots {
            let paused = self.started.iter().filter(|(_, job)| job.slot.is_none());
            let paused = paused.map(|(&id, job)| (Next::Paused(id), job.queued.priority()));
            let waiting = self.queued().map(|(place, priority)| (Next::Waiting(place), priority));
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
    fn take_over_slots(&mut self, batch: &mut DynBatch<'_, E>) {
        while !self.waiting.is_empty() && self.started.len() < 2 * self.slots {
            let pausable = self.running().filter(|(_, job)| job.steps_owed == 0);
            let pausable = pausable.map(|(&id, job)| (id, job.queued.priority()));
            let Some((place, id)) = slots::takeover(self.queued(), pausable) else { return };
            if self.start(batch, place) {
                batch.pause(id);
                self.started.entry(id).and_modify(|job| job.slot = None);
                self.metrics.paused.inc();
            }
        }
    }

    /// Gives a waiting job to the batch. `false` if it was refused.
    fn start(&mut self, batch: &mut DynBatch<'_, E>, place: usize) -> bool {
        let Some(queued) = self.waiting.remove(place) else { return false };
        let error = match catch_panic(|| batch.submit(&(queued.job.request)())) {
            Ok(Ok(id)) => {
                let slot = Some(Slot::of(&queued.ticket));
                self.started.insert(id, Started { queued, slot, steps_owed: 0, warnings_sent: 0 });
                return true;
            }
            Ok(Err(error)) => ApiError::refused(error),
            Err(cause) => ApiError::internal(cause),
        };
        self.end(queued, Err(error), &[]);
        false
    }

    fn running(&self) -> impl DoubleEndedIterator<Item = (&RequestId, &Started<E>)> {
        self.started.iter().filter(|(_, job)| job.slot.is_some())
    }

    fn queued(&self) -> impl Iterator<Item = (usize, Priority)> {
        self.waiting.iter().map(Queued::priority).enumerate()
    }

    fn step(&mut self, batch: &mut DynBatch<'_, E>) {
        let started = Instant::now();
        let events = batch.step();
        self.metrics.steps.inc();
        self.metrics.busy.inc_by(started.elapsed().as_secs_f64());
        for job in self.started.values_mut() {
            job.steps_owed = if job.slot.is_some() { job.steps_owed.saturating_sub(1) } else { job.steps_owed + 1 };
        }
        match events {
            _ if Cancel::check().is_err() => {}
            Ok(events) => {
                self.failures_in_a_row = 0;
                (self.count)(batch, &events);
                for (id, event) in events.into_iter().filter_map(E::route) {
                    self.deliver(id, event.map_err(ApiError::internal), batch.warnings(id));
                }
            }
            Err(error) => self.recover(batch, &error),
        }
    }

    /// The youngest job goes first, since the batch was sound before it came.
    fn recover(&mut self, batch: &mut DynBatch<'_, E>, error: &Error) {
        self.failures_in_a_row += 1;
        let youngest = self.running().next_back().map(|(&id, _)| id);
        if self.failures_in_a_row <= RETRIES {
            tracing::warn!("a step failed, and is tried again: {error}");
        } else if let Some(id) = youngest {
            batch.cancel(id);
            self.deliver(id, Err(ApiError::internal(error)), &[]);
        }
    }

    /// `warnings` are all of the job's so far.
    fn deliver(&mut self, id: RequestId, event: ApiResult<E>, warnings: &[String]) {
        let Some(job) = self.started.get_mut(&id) else { return };
        let new = warnings.get(job.warnings_sent..).unwrap_or_default();
        job.warnings_sent += new.len();
        if event.as_ref().is_ok_and(|event| !event.is_last()) {
            job.queued.sender.send(event, new);
        } else if let Some(Started { queued, slot, .. }) = self.started.remove(&id) {
            drop(slot);
            self.end(queued, event, new);
        }
    }

    /// The room is free before the client hears of its last job, so that its next request finds it.
    fn end(&self, job: Queued<E>, event: ApiResult<E>, warnings: &[String]) {
        drop(job.ticket);
        let has_failed = event.as_ref().is_err_and(|error| error.no_words.is_none());
        if has_failed { &self.metrics.failed } else { &self.metrics.finished }.inc();
        self.publish();
        job.sender.send(event, warnings);
    }

    fn publish(&self) {
        let running = self.running().count();
        self.metrics.running.set(running as i64);
        self.metrics.waiting.set((self.waiting.len() + self.started.len() - running) as i64);
    }
}
