//! Calls that step together, from samples to samples.

use std::fmt;
use std::time::{Duration, Instant};

use ggml_common::{Error, RequestId, Result};
use ggml_mimi::{BatchDecoder, BatchEncoder};
use ggml_rs::PlanStats;

use crate::calls::Calls;
use crate::frame::CODEBOOKS;
use crate::prompt::Prompt;
use crate::runner::{Runner, add_stats};
use crate::tokenizer::Transcriber;
use crate::{BatchOptions, CallOptions, FRAME_SAMPLES, Moshi};

/// Where a call stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It needs more of [`Batch::feed_prompt`].
    Prompting,
    /// It takes frames.
    Ready,
    /// It was closed, or lost to a failure.
    Closed,
}

/// What the model says.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// A frame for each frame heard, except that Moshi gives none until the acoustic delay has passed.
    pub samples: Vec<f32>,
    /// The words that it is speaking, in whole characters. It is often empty.
    pub text: String,
}

/// Up to a fixed number of calls, which one thread steps together. All their memory is reserved when it is made, and
/// does not grow however long they last.
///
/// # Failures
///
/// [`Error::Request`] for a wrong argument changes nothing. After any other error the batch goes on working, and
/// [`Batch::status`] tells what was lost:
///
/// - If Mimi or the depformer failed, or nothing was computed: that step's frames, and perhaps Mimi's short memory.
/// - If the temporal transformer failed, whose caches the calls share: every ready call that had heard anything. Calls
///   that were in their prompts start them again.
pub struct Batch {
    model: Moshi,
    calls: Calls,
    encoder: BatchEncoder,
    decoder: BatchDecoder,
    /// The last call that each slot was given.
    slots: Vec<Option<(RequestId, Transcriber)>>,
    /// From [`Self::push_frame`].
    frames: Vec<(RequestId, Vec<f32>)>,
    codec_time: Duration,
}

impl Moshi {
    /// Reserves the memory for several calls at once.
    pub fn batch(&self, options: &BatchOptions) -> Result<Batch> {
        Ok(Batch {
            model: self.clone(),
            calls: Calls::new(&self.model, options)?,
            encoder: self.mimi.batch_encoder(options.calls, CODEBOOKS)?,
            decoder: self.mimi.batch_decoder(options.calls, CODEBOOKS)?,
            slots: (0..options.calls).map(|_| None).collect(),
            frames: Vec::new(),
            codec_time: Duration::ZERO,
        })
    }
}

impl Batch {
    /// Starts a call, and computes nothing. It fails at once if the batch [is full](Self::is_full).
    pub fn open(&mut self, options: &CallOptions) -> Result<RequestId> {
        options.check()?;
        let full = || Error::Request(format!("there is no room for another call: the limit is {}", self.slots.len()));
        let slot = self.calls.free_slot().ok_or_else(full)?;
        let prompt = Prompt::new(&self.model.model.config, &self.model.tokenizer, options)?;
        self.encoder.reset(slot)?;
        self.decoder.reset(slot)?;
        self.calls.open(slot, prompt, &options.for_model(&self.model.model.config.generation));
        let call = RequestId::unique();
        self.slots[slot] = Some((call, Transcriber::default()));
        Ok(call)
    }

    /// Ends a call and frees its place, if it is open.
    pub fn close(&mut self, call: RequestId) {
        self.frames.retain(|(other, _)| *other != call);
        if let Some(slot) = self.slot(call) {
            self.calls.close(slot);
        }
    }

    /// Whether [`Self::open`] has no room.
    pub fn is_full(&self) -> bool {
        self.calls.free_slot().is_none()
    }

    /// A call of Moshi's is ready as soon as it is open. One of PersonaPlex's is not, even with no prompts.
    pub fn status(&self, call: RequestId) -> Status {
        match self.slot(call).and_then(|slot| self.calls.prompt_left(slot)) {
            None => Status::Closed,
            Some(0) => Status::Ready,
            Some(_) => Status::Prompting,
        }
    }

    /// Computes up to [`BatchOptions::prompt_portion`] frames of a call's prompt, if any are left, and gives its status.
    /// Other calls may step between portions.
    pub fn feed_prompt(&mut self, call: RequestId) -> Result<Status> {
        if let Some(slot) = self.slot(call) {
            self.calls.feed_prompt(slot)?;
        }
        Ok(self.status(call))
    }

    /// Takes [`FRAME_SAMPLES`] samples for each of any ready calls, and gives their replies in the same order. The other
    /// calls wait. Samples are clipped to `[-1, 1]`.
    ///
    /// An error in place of a reply means that this call alone has failed, and is closed.
    pub fn step(&mut self, frames: &[(RequestId, &[f32])]) -> Result<Vec<Result<Reply>>> {
        let slots = (0..frames.len()).map(|at| self.check(frames, at)).collect::<Result<Vec<_>>>()?;
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        let clipped: Vec<_> = frames.iter().flat_map(|frame| frame.1).map(|sample| sample.clamp(-1.0, 1.0)).collect();
        let sounds: Vec<_> = slots.iter().copied().zip(clipped.chunks(FRAME_SAMPLES)).collect();
        let codes = timed(&mut self.codec_time, || self.encoder.step(&sounds))?;
        let heard = slots.iter().zip(codes).map(|(&slot, codes)| (slot, std::array::from_fn(|at| codes[at])));
        let said = self.calls.step(&heard.collect::<Vec<_>>())?;

        let spoken =
            slots.iter().zip(&said).filter_map(|(&slot, said)| Some((slot, &said.as_ref().ok()?.as_ref()?[1..])));
        let mut audio = timed(&mut self.codec_time, || self.decoder.step(&spoken.collect::<Vec<_>>()))?.into_iter();
        let mut reply = |slot: usize, text_token| Reply {
            samples: audio.next().unwrap_or_default(),
            text: self.slots[slot]
                .as_mut()
                .map(|(_, text)| text.push(&self.model.tokenizer, text_token))
                .unwrap_or_default(),
        };
        let replies = slots.into_iter().zip(said).map(|(slot, said)| Ok(said?.map(|tokens| reply(slot, tokens[0]))));
        Ok(replies.map(|reply| reply.map(Option::unwrap_or_default)).collect())
    }

    /// Keeps a ready call's frame for the next step of the [common interface](ggml_common::Batch::step).
    pub fn push_frame(&mut self, call: RequestId, samples: Vec<f32>) {
        self.frames.push((call, samples));
    }

    /// The device's bytes for each call, open or not: the caches of both transformers, and Mimi's.
    pub fn bytes_per_call(&self) -> u64 {
        let mimi = (self.encoder.state_bytes() + self.decoder.state_bytes()) / self.slots.len();
        Runner::slot_bytes(&self.model.model) + mimi as u64
    }

    /// The scratch memory that the calls share, and how often graphs were built, summed over all plans.
    pub fn stats(&self) -> PlanStats {
        [self.encoder.stats(), self.decoder.stats()].into_iter().fold(self.calls.stats(), add_stats)
    }

    /// Mimi's part of the time of all steps so far. Quantising does not shorten it.
    pub fn codec_time(&self) -> Duration {
        self.codec_time
    }

    fn slot(&self, call: RequestId) -> Option<usize> {
        self.slots.iter().position(|slot| slot.as_ref().is_some_and(|(own, _)| *own == call))
    }

    /// The slot for `frames[at]`.
    fn check(&self, frames: &[(RequestId, &[f32])], at: usize) -> Result<usize> {
        let (call, samples) = frames[at];
        let problem = match (self.slot(call), self.status(call)) {
            (_, Status::Prompting) => "has not heard all of its prompt".into(),
            (None, _) | (_, Status::Closed) => "is closed".into(),
            _ if frames[..at].iter().any(|&(earlier, _)| earlier == call) => "is given two frames in one step".into(),
            _ if samples.len() != FRAME_SAMPLES => format!("is given {} samples, not {FRAME_SAMPLES}", samples.len()),
            _ if !samples.iter().all(|sample| sample.is_finite()) => "is given a sample that is not finite".into(),
            (Some(slot), Status::Ready) => return Ok(slot),
        };
        Err(Error::Request(format!("the call of {call:?} {problem}")))
    }
}

impl ggml_common::Batch for Batch {
    type Request = CallOptions;
    type Event = (RequestId, Result<Reply>);

    fn submit(&mut self, options: &CallOptions) -> Result<RequestId> {
        self.open(options)
    }

    fn cancel(&mut self, call: RequestId) -> bool {
        let was_open = self.status(call) != Status::Closed;
        self.close(call);
        was_open
    }

    /// Answers the [pushed frames](Batch::push_frame) in their order, and then computes a portion of the oldest prompt.
    /// An error loses those frames. A prompt that fails closes its call, whose event that is, and may close others.
    fn step(&mut self) -> Result<Vec<Self::Event>> {
        let pushed = std::mem::take(&mut self.frames);
        let frames: Vec<_> = pushed.iter().map(|(call, samples)| (*call, &samples[..])).collect();
        let mut events: Vec<_> = frames.iter().map(|&(call, _)| call).zip(self.step(&frames)?).collect();
        let calls = self.slots.iter().flatten().map(|&(call, _)| call);
        if let Some(call) = calls.filter(|&call| self.status(call) == Status::Prompting).min()
            && let Err(error) = self.feed_prompt(call)
        {
            self.close(call);
            events.push((call, Err(error)));
        }
        Ok(events)
    }

    fn is_idle(&self) -> bool {
        (0..self.slots.len()).all(|slot| self.calls.prompt_left(slot).is_none())
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let (started, outcome) = (Instant::now(), work());
    *total += started.elapsed();
    outcome
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("calls", &self.slots.len()).finish_non_exhaustive()
    }
}
