//! Where a batch's codes become audio: between its steps on a CPU, whose cores are all busy in one, and beside them on a GPU.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ggml_common::{Lent, RequestId, Result};
use ggml_dac::{Decoder, Track};
use ggml_rs::{Device, Profile};

/// A track on its way back to its request.
pub(crate) struct Decoded {
    pub(crate) request: RequestId,
    pub(crate) track: Track,
    pub(crate) audio: Vec<f32>,
    pub(crate) time: Duration,
    /// After an error, the track goes on from the end of `audio`.
    pub(crate) outcome: Result<()>,
}

type Task = (RequestId, Track);

pub(crate) struct Codec {
    decoder: Arc<Mutex<Lent<Decoder>>>,
    pub(crate) compute_bytes: usize,
    /// What this thread will decode.
    queue: VecDeque<Task>,
    background: Option<CodecThread>,
}

impl Codec {
    /// `device` is the one that the steps run on.
    pub(crate) fn new(decoder: Lent<Decoder>, device: &Device) -> Self {
        let (compute_bytes, decoder) = (decoder.stats().compute_bytes, Arc::new(Mutex::new(decoder)));
        let overlaps = device.capabilities().overlaps_sessions;
        let background = overlaps.then(|| CodecThread::start(decoder.clone())).flatten();
        Self { decoder, compute_bytes, queue: VecDeque::new(), background }
    }

    pub(crate) fn submit(&mut self, request: RequestId, track: Track) {
        // A profile sees only its own thread.
        match self.background.as_mut().filter(|_| !Profile::is_recording()) {
            Some(background) => background.submit((request, track)),
            None => self.queue.push_back((request, track)),
        }
    }

    /// A track that is done. With `wait`, `None` means that all have come back.
    pub(crate) fn take(&mut self, wait: bool) -> Option<Decoded> {
        match self.queue.pop_front() {
            Some(task) => Some(decode(&self.decoder, task)),
            None => self.background.as_mut()?.take(wait),
        }
    }
}

fn decode(decoder: &Mutex<Lent<Decoder>>, (request, mut track): Task) -> Decoded {
    let (mut decoder, mut audio) = (decoder.lock().unwrap_or_else(PoisonError::into_inner), Vec::new());
    let started = Instant::now();
    let outcome = decoder.decode(&mut track, &mut audio);
    Decoded { request, track, audio, time: started.elapsed(), outcome }
}

struct CodecThread {
    tasks: Sender<Task>,
    /// A panic comes back too, to go on in the batch's thread.
    results: Receiver<thread::Result<Decoded>>,
    pending: usize,
    /// After the channels, whose closing ends the thread.
    _thread: Joined,
}

impl CodecThread {
    /// `None` if the system has no thread to give.
    fn start(decoder: Arc<Mutex<Lent<Decoder>>>) -> Option<Self> {
        let ((tasks, inbox), (outbox, results)) = (channel(), channel());
        let work = move || {
            let caught = |task| std::panic::catch_unwind(|| decode(&decoder, task));
            let _ = inbox.into_iter().try_for_each(|task| outbox.send(caught(task)).map_err(drop));
        };
        let thread = thread::Builder::new().name("dia-codec".into()).spawn(work).ok()?;
        Some(Self { tasks, results, pending: 0, _thread: Joined(Some(thread)) })
    }

    fn submit(&mut self, task: Task) {
        self.pending += usize::from(self.tasks.send(task).is_ok());
    }

    fn take(&mut self, wait: bool) -> Option<Decoded> {
        let result = if wait && self.pending > 0 { self.results.recv().ok()? } else { self.results.try_recv().ok()? };
        self.pending -= 1;
        Some(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

/// Waits for a thread, so that its memory is free once the batch is dropped.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}
