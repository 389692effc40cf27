//! A language model's engine, as a worker runs it.

use std::collections::BTreeSet;
use std::sync::Arc;

use ggml_models::Result;
use ggml_models::llm::{Chunk, Engine, Event, Llm, Logprobs, Prompt, Reply, ReplyOptions, RequestId, RunOptions};
use prometheus::{IntCounter, IntGauge};

use crate::metrics::TaskMetrics;
use crate::worker::{Batch, Model, Output, Submitted};

pub struct Job {
    pub prompt: Arc<Prompt>,
    pub options: Arc<ReplyOptions>,
    /// Which of its prompt's choices it is. This is added to the seed.
    pub choice: usize,
    pub wants_chunks: bool,
}

pub enum Written {
    Chunk(Chunk),
    Reply(Reply),
}

impl Output for Written {
    fn is_last(&self) -> bool {
        matches!(self, Self::Reply(_))
    }

    fn bytes(&self) -> usize {
        let weight = |logprobs: &Logprobs| size_of_val(&logprobs.top[..]);
        match self {
            Self::Chunk(chunk) => chunk.text.len() + chunk.reasoning.len() + chunk.logprobs.as_ref().map_or(0, weight),
            Self::Reply(reply) => {
                let ids = size_of::<u32>() * (reply.prompt_ids.len() + reply.ids.len());
                ids + reply.text.len() + reply.reasoning.len() + reply.logprobs.iter().map(weight).sum::<usize>()
            }
        }
    }
}

pub struct Language {
    llm: Llm,
    options: RunOptions,
    prompt_tokens: IntCounter,
    generated_tokens: IntCounter,
    cache_in_use: IntGauge,
}

impl Language {
    pub fn new(llm: Llm, options: RunOptions, metrics: TaskMetrics) -> prometheus::Result<Self> {
        Ok(Self {
            llm,
            options,
            prompt_tokens: metrics.counter("prompt_tokens_total", "Tokens in the prompts of jobs")?,
            generated_tokens: metrics.counter("generated_tokens_total", "Tokens generated")?,
            cache_in_use: metrics.gauge("cache_tokens_in_use", "The part of the KV cache that running jobs hold")?,
        })
    }
}

impl Model for Language {
    type Job = Job;
    type Output = Written;
    type Id = RequestId;

    fn open(&self) -> Result<impl Batch<Self>> {
        Ok(Session { model: self, engine: self.llm.engine(&self.options)?, streaming: BTreeSet::new() })
    }
}

struct Session<'m> {
    model: &'m Language,
    engine: Engine,
    /// The others' handlers are not woken for each token.
    streaming: BTreeSet<RequestId>,
}

impl Session<'_> {
    fn publish(&self) {
        self.model.cache_in_use.set(self.engine.stats().cache_tokens_in_use as i64);
    }
}

impl Batch<Language> for Session<'_> {
    fn submit(&mut self, job: &Job) -> Result<Submitted<Language>> {
        let mut options = ReplyOptions::clone(&job.options);
        options.sampling.seed = options.sampling.seed.map(|seed| seed.wrapping_add(job.choice as u64));
        let id = self.engine.submit(&job.prompt, &options)?;
        self.streaming.extend(job.wants_chunks.then_some(id));
        self.model.prompt_tokens.inc_by(job.prompt.ids.len() as u64);
        Ok(Submitted::Running(id))
    }

    fn pause(&mut self, id: RequestId) {
        self.engine.pause(id);
    }

    fn resume(&mut self, id: RequestId) {
        self.engine.resume(id);
    }

    fn cancel(&mut self, id: RequestId) {
        self.engine.cancel(id);
        self.streaming.remove(&id);
        self.publish();
    }

    fn step(&mut self) -> Result<Vec<(RequestId, Result<Written>)>> {
        let mut outputs = Vec::new();
        for event in self.engine.step()? {
            let (id, last) = match event {
                Event::Chunk(id, chunk) => {
                    self.model.generated_tokens.inc_by(chunk.id.is_some().into());
                    outputs.extend(self.streaming.contains(&id).then_some((id, Ok(Written::Chunk(chunk)))));
                    continue;
                }
                Event::Finished(id, reply) => (id, Ok(Written::Reply(reply))),
                Event::Failed(id, error) => (id, Err(error)),
                _ => continue,
            };
            self.streaming.remove(&id);
            outputs.push((id, last));
        }
        self.publish();
        Ok(outputs)
    }
}
