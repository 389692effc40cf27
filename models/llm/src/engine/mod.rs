//! Continuous batching: requests join, step together and leave.

mod budget;
mod job;
mod schedule;
mod sharing;

use std::collections::VecDeque;
use std::mem::take;

use ggml_chat::Prompt;
use ggml_common::{Batch, Error, RequestId, Result};
use ggml_rs::PlanStats;

use self::job::Job;
use crate::cache::{BLOCK, Sequence};
use crate::runner::{LARGEST, Logits, Runner};
use crate::step::Piece;
use crate::{Chunk, Llm, Reply, ReplyOptions, RunOptions};

/// What happened to a request in a step. Unless it is cancelled, each gets chunks and then exactly one other event.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// It has one more token.
    Chunk(RequestId, Chunk),
    /// It has ended, and left the batch.
    Finished(RequestId, Reply),
    /// It cannot go on, and has left the batch. The others are unharmed.
    Failed(RequestId, Error),
}

/// How busy an engine is, and what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineStats {
    /// Requests in the batch.
    pub running: usize,
    /// Requests that wait for a place in it, for cache blocks, or to be resumed.
    pub waiting: usize,
    /// The size of the cache, in tokens.
    pub cache_tokens: usize,
    /// How much of it the running requests hold.
    pub cache_tokens_in_use: usize,
    /// How much of it attention looked at in the latest step.
    pub window: usize,
    /// Tokens that have gone through the model.
    pub computed_tokens: u64,
    /// How often a request was sent back to wait because the cache was full.
    pub preemptions: u64,
    /// The graph's rebuilds and its buffer.
    pub plan: PlanStats,
}

/// Generates replies in one batch, over one paged KV cache.
///
/// Requests whose prompts start alike compute that start once, and share its cache. What a finished request computed
/// stays cached until the room is needed.
///
/// ```no_run
/// # use ggml_llm::*;
/// # let llm = Llm::load("model.gguf", &LoadOptions::default())?;
/// let mut engine = llm.engine(&RunOptions::default().cache_tokens(16_384))?;
/// for text in ["Once upon a time", "In the beginning"] {
///     engine.submit(&llm.tokenizer().raw_prompt(text)?, &ReplyOptions::greedy().max_tokens(50))?;
/// }
/// while !engine.is_idle() {
///     for event in engine.step()? {
///         if let Event::Finished(request, reply) = event {
///             println!("{request:?}: {}", reply.text);
///         }
///     }
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Engine {
    llm: Llm,
    runner: Runner,
    max_sequences: usize,
    /// Oldest first, as are the next two.
    running: Vec<Job>,
    waiting: VecDeque<Job>,
    paused: Vec<Job>,
    /// Checkpoints, and what jobs that left had cached, the longest unused first. None is empty.
    idle: Vec<Sequence>,
    /// Jobs with no room for a single token, which the next step reports.
    empty: Vec<Job>,
    /// Whether the cache must be wiped before it is used again.
    needs_clearing: bool,
    computed_tokens: u64,
    preemptions: u64,
}

impl Llm {
    /// Makes an engine, which completes raw text and runs requests in batches.
    pub fn engine(&self, options: &RunOptions) -> Result<Engine> {
        Ok(Engine {
            llm: self.clone(),
            runner: Runner::new(self, options, options.max_sequences, Logits::Largest)?,
            max_sequences: options.max_sequences,
            running: Vec::new(),
            waiting: VecDeque::new(),
            paused: Vec::new(),
            idle: Vec::new(),
            empty: Vec::new(),
            needs_clearing: false,
            computed_tokens: 0,
            preemptions: 0,
        })
    }
}

impl Engine {
    /// The model.
    pub fn llm(&self) -> &Llm {
        &self.llm
    }

    /// The most tokens in one request, prompt and reply together.
    pub fn context(&self) -> usize {
        self.runner.context
    }

    /// Checks a request and queues it. It joins the batch in the first step that has room for it.
    pub fn submit(&mut self, prompt: &Prompt, options: &ReplyOptions) -> Result<RequestId> {
        self.runner.check_prompt(&prompt.ids)?;
        let id = RequestId::unique();
        let job = Job::new(id, self.llm.tokenizer(), prompt, &self.llm.resolve(options), self.context())?;
        if job.is_finished() {
            self.empty.push(job);
        } else {
            self.waiting.push_back(job);
        }
        Ok(id)
    }

    /// Removes a request at once, and gives its reply so far. `None` if it has already left.
    pub fn cancel(&mut self, request: RequestId) -> Option<Reply> {
        self.resume(request);
        let empty = self.empty.extract_if(.., |job| job.id == request).next();
        empty.or_else(|| self.remove(request)).map(Job::into_reply)
    }

    /// Runs the model once: a token for each request that is decoding, and pieces of prompts. A long prompt
    /// goes in small pieces while others are close to their next token.
    ///
    /// An error is the device's, and no one request's. All stay queued, to be tried again or cancelled.
    pub fn step(&mut self) -> Result<Vec<Event>> {
        if self.needs_clearing {
            self.restart();
            self.runner.clear()?;
            self.needs_clearing = false;
        }
        self.schedule();
        let mut events = Vec::new();
        for (id, outcome) in self.compute().inspect_err(|_| self.needs_clearing = true)? {
            events.extend(self.event_or_retry(id, outcome));
        }
        let mut finished = take(&mut self.empty);
        finished.extend(self.running.extract_if(.., |job| job.is_finished()));
        for mut job in finished {
            self.retire(&mut job);
            events.push(Event::Finished(job.id, job.into_reply()));
        }
        Ok(events)
    }

    /// Whether every request has left.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty() && self.paused.is_empty() && self.empty.is_empty()
    }

    /// How busy it is, and what it has done.
    pub fn stats(&self) -> EngineStats {
        EngineStats {
            running: self.running.len(),
            waiting: self.waiting.len() + self.paused.len() + self.empty.len(),
            cache_tokens: self.runner.cache_tokens,
            cache_tokens_in_use: self.cache_tokens_in_use(),
            window: self.runner.window,
            computed_tokens: self.computed_tokens,
            preemptions: self.preemptions,
            plan: self.runner.plan_stats(),
        }
    }

    /// Takes out a job that is running or waiting.
    fn remove(&mut self, request: RequestId) -> Option<Job> {
        let named = |job: &Job| job.id == request;
        let mut job = (self.running.iter().position(named).map(|index| self.running.remove(index)))
            .or_else(|| self.waiting.remove(self.waiting.iter().position(named)?))?;
        self.retire(&mut job);
        Some(job)
    }

    /// Runs the batch, and advances each job whose tokens are then all cached.
    fn compute(&mut self) -> Result<Vec<(RequestId, Result<Chunk>)>> {
        if self.running.is_empty() {
            return Ok(Vec::new());
        }
        let counts = self.plan_step();
        let ranks = self.runner.ranks && self.running.iter().all(|job| job.sampler.needs_only(LARGEST));
        let kind = if ranks { Logits::Largest } else { Logits::All };
        let pieces = self.running.iter_mut().zip(&counts).filter(|(_, count)| **count > 0).map(|(job, &count)| {
            let wanted = count - usize::from(count == job.pending())..count;
            Piece { ids: &job.ids[job.sequence.ids.len()..][..count], sequence: &mut job.sequence, wanted }
        });
        let logits = self.runner.run(&mut pieces.collect::<Vec<_>>(), kind)?;
        self.computed_tokens += counts.iter().sum::<usize>() as u64;

        let ready = self.running.iter_mut().filter(|job| job.pending() == 0).zip(logits);
        let stop_ids = self.llm.tokenizer().stop_ids();
        let outcomes = ready.map(|(job, logits)| (job.id, job.advance(logits, kind, stop_ids))).collect();
        self.keep_checkpoints();
        Ok(outcomes)
    }

    /// A NaN in one sequence's keys can leak through the mask into another's logits. So a job that gets one is run
    /// again, alone on a wiped cache, and fails only if that happens there too.
    fn event_or_retry(&mut self, id: RequestId, outcome: Result<Chunk>) -> Option<Event> {
        let job = self.running.iter_mut().find(|job| job.id == id)?;
        let was_suspect = std::mem::replace(&mut job.suspect, outcome.is_err());
        self.needs_clearing |= outcome.is_err();
        match outcome {
            Ok(chunk) => Some(Event::Chunk(id, chunk)),
            Err(error) if was_suspect => self.cancel(id).map(|_| Event::Failed(id, error)),
            Err(_) => None,
        }
    }
}

impl Batch for Engine {
    type Request = (Prompt, ReplyOptions);
    type Event = Event;

    fn submit(&mut self, (prompt, options): &Self::Request) -> Result<RequestId> {
        self.submit(prompt, options)
    }

    fn cancel(&mut self, request: RequestId) -> bool {
        self.cancel(request).is_some()
    }

    fn step(&mut self) -> Result<Vec<Event>> {
        self.step()
    }

    fn is_idle(&self) -> bool {
        self.is_idle()
    }

    /// What it has computed stays cached unless the room is needed.
    fn pause(&mut self, request: RequestId) {
        let job = self.remove(request);
        self.paused.extend(job);
    }

    fn resume(&mut self, request: RequestId) {
        self.waiting.extend(self.paused.extract_if(.., |job| job.id == request));
    }

    fn cache_tokens_in_use(&self) -> usize {
        self.blocks_in_use().into_iter().filter(|&used| used).count() * BLOCK
    }
}
