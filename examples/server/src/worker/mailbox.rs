//! The way from a worker to one request. It has no bound of its own, as each job's output has one.

use prometheus::IntGauge;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Output, stopped};
use crate::error::ApiResult;

struct Letter<T> {
    job: usize,
    output: ApiResult<T>,
    _weight: Weight,
}

/// Counts bytes as unread for as long as it lives.
struct Weight(IntGauge, i64);

impl Drop for Weight {
    fn drop(&mut self) {
        self.0.sub(self.1);
    }
}

pub struct Mailbox<T> {
    letters: UnboundedReceiver<Letter<T>>,
    unfinished: usize,
}

pub struct Sender<T> {
    letters: UnboundedSender<Letter<T>>,
    job: usize,
    unread: IntGauge,
}

impl<T: Output> Mailbox<T> {
    pub(super) fn new(jobs: usize, unread: &IntGauge) -> (Self, Vec<Sender<T>>) {
        let (sender, letters) = unbounded_channel();
        let senders = (0..jobs).map(|job| Sender { letters: sender.clone(), job, unread: unread.clone() });
        (Self { letters, unfinished: jobs }, senders.collect())
    }

    /// The next output of any job, and that job's index. It is an error to ask once [`Self::is_finished`].
    pub async fn next(&mut self) -> ApiResult<(usize, T)> {
        let Letter { job, output, .. } = self.letters.recv().await.ok_or_else(stopped)?;
        let output = output?;
        self.unfinished -= usize::from(output.is_last());
        Ok((job, output))
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }
}

impl<T: Output> Sender<T> {
    pub fn send(&self, output: ApiResult<T>) {
        let bytes = (size_of::<Letter<T>>() + output.as_ref().map_or(0, T::bytes)) as i64;
        self.unread.add(bytes);
        let _ = self.letters.send(Letter { job: self.job, output, _weight: Weight(self.unread.clone(), bytes) });
    }

    pub fn is_abandoned(&self) -> bool {
        self.letters.is_closed()
    }
}
