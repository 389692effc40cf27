//! The bounded queue before a batch, for any model that answers requests.
//!
//! Its worker never waits for a client: events go to a mailbox, and a job whose mailbox is gone leaves before the next step.

mod event;
mod mailbox;
mod metrics;
mod schedule;
mod slots;

use std::sync::{Arc, mpsc};

use anyhow::ensure;
use ggml_models::Result;
use prometheus::IntGauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::event::{BatchEvent, DynBatch};
pub use self::mailbox::Mailbox;
use self::metrics::JobMetrics;
pub use self::schedule::Job;
use self::schedule::{Queued, Schedule, Ticket};
use crate::error::{ApiError, ApiResult};
use crate::metrics::TaskMetrics;
use crate::worker::Worker;

/// Beyond this much output that clients have yet to read, new requests are refused.
const MAX_UNREAD_BYTES: i64 = 1 << 30;
const MAX_REQUESTS: usize = 1 << 20;

pub struct Queue<E: BatchEvent> {
    /// It is dropped before the worker, which wakes that.
    inbox: mpsc::Sender<Vec<Queued<E>>>,
    pub worker: Worker,
    /// One for each slot and each place in the queue. A request takes one, however many jobs it has.
    permits: Arc<Semaphore>,
    unread: IntGauge,
}

impl<E: BatchEvent> Queue<E> {
    /// Returns once `open` has made a batch of `model`. `count` updates the model's own metrics after each change.
    pub fn start<M: Send + 'static>(
        model: M,
        open: impl Fn(&M) -> Result<Box<DynBatch<'_, E>>> + Send + 'static,
        count: impl Fn(&DynBatch<'_, E>, &[E]) + Send + 'static,
        (slots, queue): (usize, usize),
        metrics: TaskMetrics,
    ) -> anyhow::Result<Self> {
        let capacity = slots.saturating_add(queue);
        ensure!(slots > 0, "a model needs at least one slot");
        ensure!(capacity <= MAX_REQUESTS, "the slots and the queue may hold {MAX_REQUESTS} requests, not {capacity}");
        metrics.gauge("slots", "The most jobs in the batch")?.set(slots as i64);
        let unread = metrics.gauge("unread_bytes", "Output that clients have yet to take")?;
        let (inbox, jobs) = mpsc::channel();
        let schedule = Schedule::new(slots, jobs, JobMetrics::new(metrics)?, Box::new(count));
        let (worker, ()) = Worker::start(metrics.task, move |supervisor| {
            supervisor.run((), schedule, open(&model)?, || open(&model))
        })?;
        Ok(Self { inbox, worker, permits: Arc::new(Semaphore::new(capacity)), unread })
    }

    /// Takes room for a request, or answers 429.
    pub fn reserve(&self) -> ApiResult<OwnedSemaphorePermit> {
        if self.unread.get() > MAX_UNREAD_BYTES {
            return Err(ApiError::busy("too much output is waiting to be read"));
        }
        self.permits.clone().try_acquire_owned().map_err(|_| ApiError::busy("the queue is full"))
    }

    /// Queues a request's jobs, which share one mailbox. Dropping that cancels them. Unless it `streams`, it gets only
    /// each job's last event.
    pub fn submit(&self, permit: OwnedSemaphorePermit, jobs: Vec<Job<E>>, streams: bool) -> ApiResult<Mailbox<E>> {
        let (mailbox, senders) = Mailbox::new(jobs.len(), streams, &self.unread);
        let size = jobs.iter().map(|job| job.size).sum();
        let ticket = Arc::new(Ticket { _permit: permit, size, slots_held: 0.into() });
        let queued = move |(job, sender)| Queued { job, sender, ticket: ticket.clone() };
        let jobs = jobs.into_iter().zip(senders).map(queued).collect();
        self.inbox.send(jobs).map(|()| mailbox).map_err(|_| ApiError::worker_stopped())
    }
}
