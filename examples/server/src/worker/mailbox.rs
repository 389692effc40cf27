//! The way from a worker to one request. It has no bound of its own, as each job's output has one.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Output;
use crate::error::{ApiError, ApiResult};

/// How often a fast stream is written to. A write for each token took a tenth of the cores that the model works on.
const BEAT: Duration = Duration::from_millis(50);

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
    job_ended: Arc<Notify>,
}

pub struct Sender<T> {
    letters: UnboundedSender<Letter<T>>,
    job: usize,
    unread: IntGauge,
    job_ended: Arc<Notify>,
}

impl<T: Output> Mailbox<T> {
    pub(super) fn new(jobs: usize, unread: &IntGauge) -> (Self, Vec<Sender<T>>) {
        let ((sender, letters), job_ended) = (unbounded_channel(), Arc::new(Notify::new()));
        let senders = (0..jobs)
            .map(|job| Sender { letters: sender.clone(), job, unread: unread.clone(), job_ended: job_ended.clone() })
            .collect();
        (Self { letters, unfinished: jobs, job_ended }, senders)
    }

    /// The next output of any job, and that job's index. It is an error to ask once [`Self::is_finished`].
    pub async fn next(&mut self) -> ApiResult<(usize, T)> {
        let Letter { job, output, .. } = self.letters.recv().await.ok_or_else(ApiError::worker_stopped)?;
        let output = output?;
        self.unfinished -= usize::from(output.is_last());
        Ok((job, output))
    }

    /// If there is no output, lets it gather until the next beat, which all mailboxes share, or until a job ends.
    pub async fn gather(&mut self) {
        static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);
        if self.letters.is_empty() {
            let into_beat = Duration::from_nanos((FIRST_BEAT.elapsed().as_nanos() % BEAT.as_nanos()) as u64);
            let _ = tokio::time::timeout(BEAT - into_beat, self.job_ended.notified()).await;
        }
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }
}

impl<T: Output> Sender<T> {
    pub fn send(&self, output: ApiResult<T>) {
        let bytes = (size_of::<Letter<T>>() + output.as_ref().map_or(0, T::bytes)) as i64;
        let is_last = output.as_ref().ok().is_none_or(T::is_last);
        self.unread.add(bytes);
        let _ = self.letters.send(Letter { job: self.job, output, _weight: Weight(self.unread.clone(), bytes) });
        if is_last {
            self.job_ended.notify_one();
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.letters.is_closed()
    }
}
