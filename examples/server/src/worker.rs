//! A thread that owns one model's batch, and opens a new one if that panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use ggml_models::Cancel;

use crate::error::{ApiError, ApiResult};

/// How often a step that the device failed is tried again before requests are given up.
pub const RETRIES: usize = 2;

/// Decides which requests are in a batch, and steps it.
pub trait Scheduler<B> {
    /// Works until the server stops.
    fn run(&mut self, batch: &mut B);

    /// Ends the requests of a batch that is lost.
    fn fail_all(&mut self, cause: &str);
}

pub struct Worker {
    thread: Option<JoinHandle<()>>,
    stop: Cancel,
}

impl Worker {
    /// Runs `work` on a new thread, and returns once that has failed or is [supervised](Supervisor::run).
    pub fn start<T: Send + 'static>(
        task: &str,
        work: impl FnOnce(Supervisor<T>) -> Result<()> + Send + 'static,
    ) -> Result<(Self, T)> {
        let (started, outcome) = mpsc::channel();
        let stop = Cancel::default();
        let watched = stop.clone();
        let body = move || watched.watch(|| work(Supervisor(started.clone()))).map_err(|why| started.send(Err(why)));
        let thread = thread::Builder::new().name(task.into()).stack_size(8 << 20).spawn(|| drop(body()));
        let worker =
            Self { thread: Some(thread.with_context(|| format!("cannot start the thread for {task}"))?), stop };
        Ok((worker, outcome.recv().context("the worker ended as it started")??))
    }

    /// Fails if the worker has given up, which it does only when it cannot open a batch again.
    pub fn check(&self) -> ApiResult<()> {
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) { Err(ApiError::worker_stopped()) } else { Ok(()) }
    }
}

/// The batch must be closed before the process exits. An idle scheduler must have been woken first.
impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.request();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A worker's side of its start.
pub struct Supervisor<T>(mpsc::Sender<Result<T>>);

impl<T> Supervisor<T> {
    /// Has [`Worker::start`] return `started`, and runs the scheduler. A panic costs the requests in the batch, and
    /// later ones get a new batch.
    pub fn run<B>(
        self,
        started: T,
        mut scheduler: impl Scheduler<B>,
        mut batch: B,
        reopen: impl Fn() -> ggml_models::Result<B>,
    ) -> Result<()> {
        let _ = self.0.send(Ok(started));
        while let Err(cause) = catch_panic(|| scheduler.run(&mut batch)) {
            scheduler.fail_all(cause);
            drop(batch);
            batch = reopen().inspect_err(|error| tracing::error!("a worker cannot start again: {error}"))?;
        }
        Ok(())
    }
}

/// The error is what a client is told.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, &'static str> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| "the model panicked, which is a bug")
}
