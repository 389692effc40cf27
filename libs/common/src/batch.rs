//! The interface of continuous batching, whatever the model.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::Result;

/// Names a request. No other request of any batch has the same, and a later one has a larger one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(u64);

impl RequestId {
    /// For batches.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Requests that join, advance together and leave.
pub trait Batch: Send {
    /// What the model is asked.
    type Request;
    /// What a step gives one request.
    type Event;

    /// Checks a request and adds it.
    fn submit(&mut self, request: &Self::Request) -> Result<RequestId>;

    /// Removes a request at once. `false` if it has already left.
    fn cancel(&mut self, request: RequestId) -> bool;

    /// Does the next piece of work. An error is the device's, and no one request's: the step may be tried again.
    fn step(&mut self) -> Result<Vec<Self::Event>>;

    /// Whether every request has left.
    fn is_idle(&self) -> bool;

    /// Sets a request aside with its progress, so that another can have its place. A live call cannot be, and goes on.
    fn pause(&mut self, _request: RequestId) {}

    /// Has a paused request go on, once there is a place.
    fn resume(&mut self, _request: RequestId) {}

    /// What the user should know of a request so far, while it is in the batch or the latest step gave it output.
    fn warnings(&self, _request: RequestId) -> &[String] {
        &[]
    }

    /// How much of a KV cache that they share the running requests hold. Zero if each has its own.
    fn cache_tokens_in_use(&self) -> usize {
        0
    }
}
