//! One request on its way from prompt to reply.

use ggml_chat::{Prompt, ReplyDecoder, Sampler, Tokenizer};
use ggml_common::{RequestId, Result};
use ggml_sampling::Candidate;

use crate::cache::Sequence;
use crate::runner::{LARGEST, Logits};
use crate::{Chunk, FinishReason, Reply, ReplyOptions};

#[derive(Debug)]
pub(super) struct Job {
    pub id: RequestId,
    /// The prompt, then the reply so far.
    pub ids: Vec<u32>,
    /// The cached start of `ids`. Empty while the job waits.
    pub sequence: Sequence,
    /// Set on first joining the batch.
    pub cached_tokens: Option<usize>,
    /// Whether its last logits were not numbers, which may have been another job's fault.
    pub suspect: bool,
    /// The length of `ids` at which the reply ends.
    limit: usize,
    /// Whether a stop id or a stop string has ended it sooner.
    stopped: bool,
    ignore_stop_ids: bool,
    pub sampler: Sampler,
    decoder: ReplyDecoder,
    reply: Reply,
}

impl Job {
    pub(crate) fn new(
        id: RequestId,
        tokenizer: &Tokenizer,
        prompt: &Prompt,
        options: &ReplyOptions,
        context: usize,
    ) -> Result<Self> {
        Ok(Self {
            id,
            ids: prompt.ids.clone(),
            sequence: Sequence::default(),
            cached_tokens: None,
            suspect: false,
            limit: context.min(prompt.ids.len().saturating_add(options.max_tokens.unwrap_or(usize::MAX))),
            stopped: false,
            ignore_stop_ids: options.ignore_stop_ids,
            sampler: Sampler::new(&options.sampling, &prompt.ids)?
                .biased(&options.logit_bias)?
                .constrained(prompt.constraint()),
            decoder: ReplyDecoder::new(tokenizer, prompt, &options.stop_strings)?,
            reply: Reply {
                prompt_ids: prompt.ids.clone(),
                cached_tokens: 0,
                ids: Vec::new(),
                text: String::new(),
                reasoning: String::new(),
                tool_calls: Vec::new(),
                reasoning_tokens: 0,
                logprobs: Vec::new(),
                finish_reason: FinishReason::Cancelled,
            },
        })
    }

    /// How many tokens must be computed before the next one can be chosen.
    pub(crate) fn pending(&self) -> usize {
        self.ids.len() - self.sequence.ids.len()
    }

    /// Whether the reply has ended, which it has from the start if there is no room for a token.
    pub(crate) fn is_finished(&self) -> bool {
        self.stopped || self.ids.len() >= self.limit
    }

    /// Chooses the next token. After an error the job is as it was.
    pub(crate) fn advance(&mut self, logits: &[f32], kind: Logits, stop_ids: &[u32]) -> Result<Chunk> {
        let sample = match kind {
            Logits::All => self.sampler.sample(logits)?,
            Logits::Largest => {
                let pairs = logits.iter().zip(&logits[LARGEST..]);
                self.sampler.sample_among(pairs.map(|(&logit, &id)| Candidate { id: id as u32, logit }))?
            }
        };
        let is_stop = stop_ids.contains(&sample.id);
        let mut chunk = Chunk::default();
        if !(is_stop && self.ignore_stop_ids) {
            let delta = self.decoder.push(sample.id);
            (chunk.text, chunk.reasoning, chunk.calls) = (delta.text, delta.reasoning, delta.calls);
        }
        if !is_stop || self.ignore_stop_ids {
            self.ids.push(sample.id);
            (chunk.id, chunk.logprobs) = (Some(sample.id), sample.logprobs);
        }
        self.stopped = self.decoder.is_stopped();
        if self.is_finished() {
            let rest = self.decoder.flush();
            chunk.text += &rest.text;
            chunk.reasoning += &rest.reasoning;
            chunk.calls.extend(rest.calls);
        }
        self.reply.ids.extend(chunk.id);
        self.reply.text += &chunk.text;
        self.reply.reasoning += &chunk.reasoning;
        self.reply.reasoning_tokens += usize::from(chunk.id.is_some() && !chunk.reasoning.is_empty());
        chunk.calls.iter().for_each(|call| call.append_to(&mut self.reply.tool_calls));
        self.reply.logprobs.extend(chunk.logprobs.clone());
        Ok(chunk)
    }

    /// The reply as far as it has come.
    pub(crate) fn into_reply(self) -> Reply {
        let finish_reason = match (self.stopped, self.is_finished()) {
            (true, _) if !self.reply.tool_calls.is_empty() => FinishReason::ToolCalls,
            (true, _) => FinishReason::Stop,
            (false, true) => FinishReason::Length,
            (false, false) => FinishReason::Cancelled,
        };
        Reply { cached_tokens: self.cached_tokens.unwrap_or(0), finish_reason, ..self.reply }
    }
}
