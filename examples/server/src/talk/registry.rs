//! The open calls, which the connections and the worker share. Neither side ever waits for the other.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ggml_models::moshi::{CallOptions, Reply};
use tokio::sync::mpsc;

use super::backlog::{Backlog, Stamp, StepTime};
use crate::websocket::Ending;

/// A call whose client leaves this many replies unread gets no more steps, so its input grows old and is dropped.
const MAX_UNSENT: usize = 8;

/// Counts calls from 1, and names them in the log.
pub type CallNumber = u64;

pub enum Event {
    /// The prompts have been heard.
    Ready,
    Answer(Answer),
    Ended(Ending),
}

pub struct Answer {
    pub reply: Reply,
    pub to: Stamp,
    /// Whether no more input was waiting.
    pub has_caught_up: bool,
}

pub struct Registry {
    state: Mutex<State>,
    changed: Condvar,
    pub max_calls: usize,
    pub max_lag: Duration,
}

#[derive(Default)]
struct State {
    calls: BTreeMap<CallNumber, Entry>,
    last_id: CallNumber,
    has_changes: bool,
    /// Why no more calls are taken.
    closed: Option<Ending>,
}

struct Entry {
    /// Until the worker opens the call.
    options: Option<CallOptions>,
    backlog: Backlog,
    events: mpsc::UnboundedSender<Event>,
    unsent: usize,
}

/// A connection's place. Dropping it frees the place and the backlog at once, and the call leaves before the next step.
pub struct CallHandle {
    registry: Arc<Registry>,
    pub id: CallNumber,
}

/// The calls that are open, and the options of those that are new.
pub type OpenCalls = BTreeMap<CallNumber, Option<CallOptions>>;

impl Registry {
    pub fn new(max_calls: usize, max_lag: Duration) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), max_calls, max_lag })
    }

    pub fn connect(
        self: &Arc<Self>,
        options: CallOptions,
    ) -> Result<(CallHandle, mpsc::UnboundedReceiver<Event>), Ending> {
        self.announce(|state| {
            if let Some(ending) = &state.closed {
                return Err(ending.clone());
            }
            if state.calls.len() >= self.max_calls {
                return Err(Ending::Busy(self.max_calls));
            }
            let (events, received) = mpsc::unbounded_channel();
            state.last_id += 1;
            let entry = Entry { options: Some(options), backlog: Backlog::new(self.max_lag), events, unsent: 0 };
            state.calls.insert(state.last_id, entry);
            Ok((CallHandle { registry: self.clone(), id: state.last_id }, received))
        })
    }

    pub fn open_calls(&self) -> usize {
        self.lock().calls.len()
    }

    /// Ends every call, and refuses later ones.
    pub fn close(&self, ending: Ending) {
        self.announce(|state| {
            for entry in std::mem::take(&mut state.calls).into_values() {
                let _ = entry.events.send(Event::Ended(ending.clone()));
            }
            state.closed.get_or_insert(ending);
        });
    }

    /// For the worker, which first sleeps until there is news if it `is_idle`. `None` once the registry is closed.
    pub fn poll(&self, is_idle: bool) -> Option<OpenCalls> {
        let asleep = self.changed.wait_while(self.lock(), |state| is_idle && !state.has_changes);
        let mut state = asleep.unwrap_or_else(PoisonError::into_inner);
        state.has_changes = false;
        let is_open = state.closed.is_none();
        is_open.then(|| state.calls.iter_mut().map(|(&id, entry)| (id, entry.options.take())).collect())
    }

    /// A call's next frame, if its client is taking the answers. See [`Backlog::take`].
    pub fn take_frame(&self, id: CallNumber, step: StepTime) -> Option<(Stamp, Vec<f32>)> {
        self.lock().calls.get_mut(&id).filter(|entry| entry.unsent < MAX_UNSENT)?.backlog.take(Instant::now(), step)
    }

    pub fn ready(&self, id: CallNumber) {
        if let Some(entry) = self.lock().calls.get(&id) {
            let _ = entry.events.send(Event::Ready);
        }
    }

    pub fn answer(&self, id: CallNumber, to: Stamp, reply: Reply) {
        if let Some(entry) = self.lock().calls.get_mut(&id) {
            entry.unsent += 1;
            let _ = entry.events.send(Event::Answer(Answer { reply, to, has_caught_up: entry.backlog.is_empty() }));
        }
    }

    pub fn end(&self, id: CallNumber, ending: Ending) {
        if let Some(entry) = self.announce(|state| state.calls.remove(&id)) {
            let _ = entry.events.send(Event::Ended(ending));
        }
    }

    /// Makes a change, and wakes the worker.
    fn announce<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        state.has_changes = true;
        self.changed.notify_one();
        change(&mut state)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CallHandle {
    pub fn hear(&self, samples: Vec<f32>, arrived: Instant) {
        self.registry.announce(|state| state.calls.get_mut(&self.id).map(|entry| entry.backlog.push(samples, arrived)));
    }

    /// Says that an answer has gone out.
    pub fn sent(&self) {
        self.registry.announce(|state| state.calls.get_mut(&self.id).map(|entry| entry.unsent -= 1));
    }
}

impl Drop for CallHandle {
    fn drop(&mut self) {
        self.registry.announce(|state| state.calls.remove(&self.id));
    }
}
