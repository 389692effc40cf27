//! The turns that wait for their transcripts. One job runs at a time, so a client cannot fill Whisper's queue.

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use ggml_models::whisper::Event;

use super::Models;
use super::listener::{Listener, Turn};
use super::settings::Settings;
use crate::error::ApiResult;
use crate::queue::Mailbox;

/// With more audio than this waiting, the client's events wait too.
const MAX_BACKLOG: Duration = Duration::from_secs(60);
const MAX_WAITING: usize = 64;

/// An utterance's key, and its text.
pub type Recognised = (String, ApiResult<String>);

#[derive(Default)]
pub struct Recognition {
    waiting: VecDeque<Turn>,
    /// A job that was refused is reported as any other failure is.
    job: Option<(String, ApiResult<Mailbox<Event>>)>,
}

impl Recognition {
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        let backlog: Duration = self.waiting.iter().map(|turn| turn.utterance.length()).sum();
        backlog > MAX_BACKLOG || self.waiting.len() > MAX_WAITING
    }

    pub fn push(&mut self, turn: Turn) {
        self.waiting.push_back(turn);
    }

    /// The oldest turn, once it has a result.
    pub fn pop(&mut self) -> Option<(Turn, ApiResult<String>)> {
        let result = self.waiting.front_mut()?.transcript.take()?;
        self.waiting.pop_front().map(|turn| (turn, result))
    }

    /// If no job is running, starts that of the oldest turn, or else of the one that has paused.
    pub fn start(&mut self, listener: &Listener, settings: &Settings, models: &Models) {
        let oldest = self.waiting.front().map(|turn| turn.utterance.clone());
        if self.job.is_none()
            && let Some(next) = oldest.or_else(|| listener.unrecognised())
        {
            let submit = || models.stt()?.transcribe(next.samples, settings.transcribe_options()?);
            self.job = Some((next.key, submit()));
        }
    }

    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Recognised {
        let Some((key, job)) = &mut self.job else { return pending().await };
        let transcript = async {
            let mailbox = job.as_mut().map_err(|error| error.clone())?;
            loop {
                if let (_, Event::Finished(_, transcript)) = mailbox.next().await? {
                    return Ok(transcript.text());
                }
            }
        };
        let transcript = transcript.await;
        let recognised = (std::mem::take(key), transcript);
        self.job = None;
        recognised
    }

    /// Gives a result to the turn that it is for.
    pub fn deliver(&mut self, (key, result): Recognised, listener: &mut Listener) {
        match self.waiting.iter_mut().find(|turn| turn.utterance.key == key) {
            Some(turn) => turn.transcript = Some(result),
            None => listener.recognised(&key, result),
        }
    }
}
