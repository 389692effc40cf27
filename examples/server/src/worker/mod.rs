//! A thread that owns one model's session, and the bounded queue before it.
//!
//! It never waits for a client: output goes to a mailbox, and a job whose mailbox is gone leaves before the next step.

mod mailbox;
mod schedule;
mod slots;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, ensure};
use ggml_models::{Cancel, Result};
use prometheus::IntGauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::mailbox::Mailbox;
use self::schedule::{Figures, Queued, Schedule, Ticket};
use crate::error::{ApiError, ApiResult};
use crate::metrics::TaskMetrics;

/// Beyond this much output that clients have yet to read, new requests are refused.
const MOST_UNREAD_BYTES: i64 = 1 << 30;
const MOST_PLACES: usize = 1 << 20;

/// A model, as its worker sees it.
pub trait Model: Send + 'static {
    type Job: Send + 'static;
    type Output: Output;
    type Id: Copy + Ord;

    /// Opens a session. It is called on the worker's thread, and again after a panic.
    fn open(&self) -> Result<impl Batch<Self>>;
}

/// What a step gave, by job. A job with an error has left the batch.
pub type Outputs<M> = Vec<(<M as Model>::Id, Result<<M as Model>::Output>)>;

pub enum Submitted<M: Model + ?Sized> {
    Running(M::Id),
    /// The job needs no step, and this is its only output.
    Answered(M::Output),
}

/// Jobs that advance together.
pub trait Batch<M: Model + ?Sized> {
    fn submit(&mut self, job: &M::Job) -> Result<Submitted<M>>;

    /// Frees a job's slot, and keeps its progress.
    fn pause(&mut self, id: M::Id);

    fn resume(&mut self, id: M::Id);

    fn cancel(&mut self, id: M::Id);

    /// An error is the device's, and leaves every job in the batch.
    fn step(&mut self) -> Result<Outputs<M>>;
}

/// What a step gives one job.
pub trait Output: Send + 'static {
    /// Whether the job has now left the batch.
    fn is_last(&self) -> bool;

    /// About how much memory it holds.
    fn bytes(&self) -> usize;
}

pub struct Worker<M: Model> {
    inbox: Option<mpsc::Sender<Vec<Queued<M>>>>,
    thread: Option<JoinHandle<()>>,
    stop: Cancel,
    /// One for each slot and each place in the queue. A request takes one, however many jobs it has.
    places: Arc<Semaphore>,
    unread: IntGauge,
}

/// Room for a request, which is given back if it is not used.
pub struct Place(OwnedSemaphorePermit);

impl<M: Model> Worker<M> {
    /// Returns once the session is open.
    pub fn start(model: M, slots: usize, queue: usize, metrics: TaskMetrics) -> anyhow::Result<Self> {
        let capacity = slots.saturating_add(queue);
        ensure!(slots > 0, "a model needs at least one slot");
        ensure!(capacity <= MOST_PLACES, "the slots and the queue may hold {MOST_PLACES} requests, not {capacity}");
        metrics.gauge("slots", "The most jobs in the batch")?.set(slots as i64);
        let unread = metrics.gauge("unread_bytes", "Output that clients have yet to take")?;
        let (figures, stop) = (Figures::new(metrics)?, Cancel::default());
        let ((inbox, jobs), (opened, outcome), watched) = (mpsc::channel(), mpsc::channel(), stop.clone());
        let work = move || match model.open() {
            Ok(batch) => {
                let _ = opened.send(Ok(()));
                watched.watch(|| Schedule::new(slots, figures).run(batch, || model.open(), &jobs));
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        let thread = thread::Builder::new().name(metrics.task.into()).stack_size(8 << 20).spawn(work);
        let thread = thread.with_context(|| format!("cannot start the thread for {}", metrics.task))?;
        outcome.recv().context("the worker ended as it started")??;
        let places = Arc::new(Semaphore::new(capacity));
        Ok(Self { inbox: Some(inbox), thread: Some(thread), stop, places, unread })
    }

    /// Fails if the worker has given up, which it does only when it cannot open a session again.
    pub fn check(&self) -> ApiResult<()> {
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) { Err(ApiError::worker_stopped()) } else { Ok(()) }
    }

    /// Takes room for a request, or answers 429.
    pub fn reserve(&self) -> ApiResult<Place> {
        if self.unread.get() > MOST_UNREAD_BYTES {
            return Err(ApiError::busy("too much output is waiting to be read"));
        }
        self.places.clone().try_acquire_owned().map(Place).map_err(|_| ApiError::busy("the queue is full"))
    }

    /// Queues a request's jobs, which share one mailbox. Dropping that cancels them. `size` is the most work that a job can
    /// take, in any unit.
    pub fn submit(
        &self,
        place: Place,
        jobs: Vec<M::Job>,
        size: impl Fn(&M::Job) -> usize,
    ) -> ApiResult<Mailbox<M::Output>> {
        let (mailbox, senders) = Mailbox::new(jobs.len(), &self.unread);
        let ticket = Arc::new(Ticket::new(place.0, jobs.iter().map(&size).sum()));
        let queued = move |(job, sender)| Queued { size: size(&job), job, sender, ticket: ticket.clone() };
        let jobs = jobs.into_iter().zip(senders).map(queued).collect();
        self.inbox.as_ref().and_then(|inbox| inbox.send(jobs).ok()).ok_or_else(ApiError::worker_stopped)?;
        Ok(mailbox)
    }
}

/// The session must be closed before the process exits.
impl<M: Model> Drop for Worker<M> {
    fn drop(&mut self) {
        self.stop.request();
        self.inbox = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
