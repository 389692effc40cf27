//! The way from a worker to one request. It has no bound of its own, as each job's output has one.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::event::BatchEvent;
use crate::error::{ApiError, ApiResult};

/// How often a fast stream is written to. A write for each token took a tenth of the cores that the model works on.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);

struct Message<T> {
    job: usize,
    event: ApiResult<T>,
    warnings: Vec<String>,
    _unread: Unread,
}

/// Counts bytes as unread for as long as it lives.
struct Unread(IntGauge, i64);

impl Drop for Unread {
    fn drop(&mut self) {
        self.0.sub(self.1);
    }
}

pub struct Mailbox<T> {
    messages: UnboundedReceiver<Message<T>>,
    unfinished: usize,
    /// Those that came with the events so far.
    pub warnings: Vec<String>,
    job_ended: Arc<Notify>,
}

pub struct Sender<T> {
    messages: UnboundedSender<Message<T>>,
    job: usize,
    streams: bool,
    unread: IntGauge,
    job_ended: Arc<Notify>,
}

impl<T: BatchEvent> Mailbox<T> {
    pub(super) fn new(jobs: usize, streams: bool, unread: &IntGauge) -> (Self, Vec<Sender<T>>) {
        let (sender, messages) = unbounded_channel();
        let job_ended = Arc::new(Notify::new());
        let sender = |job| Sender {
            messages: sender.clone(),
            job,
            streams,
            unread: unread.clone(),
            job_ended: job_ended.clone(),
        };
        let senders = (0..jobs).map(sender).collect();
        (Self { messages, unfinished: jobs, warnings: Vec::new(), job_ended }, senders)
    }

    /// The next event of any job, and that job's index. It is an error to ask once [`Self::is_finished`].
    pub async fn next(&mut self) -> ApiResult<(usize, T)> {
        let Message { job, event, warnings, .. } = self.messages.recv().await.ok_or_else(ApiError::worker_stopped)?;
        let event = event?;
        self.warnings.extend(warnings);
        self.unfinished -= usize::from(event.is_last());
        Ok((job, event))
    }

    /// If there is no output, lets it gather until the next flush, whose time all mailboxes share, or until a job ends.
    pub async fn gather(&mut self) {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        if self.messages.is_empty() {
            let elapsed = Duration::from_nanos((EPOCH.elapsed().as_nanos() % FLUSH_INTERVAL.as_nanos()) as u64);
            let _ = tokio::time::timeout(FLUSH_INTERVAL - elapsed, self.job_ended.notified()).await;
        }
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }
}

impl<T: BatchEvent> Sender<T> {
    pub fn send(&self, event: ApiResult<T>, warnings: &[String]) {
        let is_last = event.as_ref().ok().is_none_or(T::is_last);
        if !(is_last || self.streams) {
            return;
        }
        let bytes = (size_of::<Message<T>>() + event.as_ref().map_or(0, T::bytes)) as i64;
        self.unread.add(bytes);
        let _unread = Unread(self.unread.clone(), bytes);
        let _ = self.messages.send(Message { job: self.job, event, warnings: warnings.into(), _unread });
        if is_last {
            self.job_ended.notify_one();
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.messages.is_closed()
    }
}
