//! Logits and perplexity, with no sampling.

use ggml_common::{Error, Reporter, Result, Stage};

use crate::cache::Sequence;
use crate::runner::{Logits, Runner};
use crate::step::Piece;
use crate::{Llm, RunOptions};

/// One sequence that is fed ids and gives logits.
#[derive(Debug)]
pub struct Evaluator {
    llm: Llm,
    runner: Runner,
    ids: Vec<u32>,
    /// What is cached of `ids`.
    sequence: Sequence,
}

/// How well a model predicts a text.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Perplexity {
    /// The exponential of the mean negative log-likelihood.
    pub value: f64,
    /// Its standard error.
    pub error: f64,
    /// How many whole contexts the text held.
    pub chunks: usize,
    /// How many tokens were scored.
    pub tokens: usize,
}

impl Llm {
    /// Makes an evaluator, which gives logits and perplexity.
    pub fn evaluator(&self, options: &RunOptions) -> Result<Evaluator> {
        Ok(Evaluator {
            llm: self.clone(),
            runner: Runner::new(self, &options.clone().max_sequences(1), usize::MAX, Logits::All)?,
            ids: Vec::new(),
            sequence: Sequence::default(),
        })
    }
}

impl Evaluator {
    /// The ids fed so far.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// Forgets all but the first `length` ids. A model with recurrent layers, or one that goes back past its sliding
    /// window, computes those again at the next feed.
    pub fn truncate(&mut self, length: usize) {
        self.ids.truncate(length);
        self.runner.blocks.truncate(&mut self.sequence, length);
    }

    /// Appends `ids`, and gives the logits of the token after the last.
    pub fn feed(&mut self, ids: &[u32]) -> Result<Vec<f32>> {
        self.collect(ids, ids.len().saturating_sub(1))
    }

    /// Appends `ids`, and gives a row of [`Llm::vocab_size`] logits for each.
    pub fn feed_all(&mut self, ids: &[u32]) -> Result<Vec<f32>> {
        self.collect(ids, 0)
    }

    /// Scores `text` as `llama-perplexity` does, so that figures compare: it is cut into chunks of the context (512
    /// there, by default), each starts afresh, and the second half of each is scored. The ids fed before are forgotten.
    ///
    /// Unlike there, control tokens that the text spells are recognised. `progress` counts chunks.
    pub fn perplexity(&mut self, text: &str, progress: &Reporter) -> Result<Perplexity> {
        let (ids, bos) = (self.llm.tokenizer().encode(text)?, self.llm.tokenizer().added_bos());
        let (length, context) = (ids.len(), self.runner.context);
        if context < 4 {
            return Err(Error::Request(format!("perplexity needs a context of at least 4 tokens, not {context}")));
        }
        if length < context {
            return Err(Error::Request(format!("the text has {length} tokens, and one context takes {context}")));
        }
        let (chunks, mut losses) = (length / context, Vec::new());
        for (index, chunk) in ids.chunks_exact(context).enumerate() {
            let chunk = [&[bos.unwrap_or(chunk[0])], &chunk[1..]].concat();
            let mut targets = chunk[context / 2 + 1..].iter();
            self.truncate(0);
            self.run(&chunk, context / 2, |logits| losses.extend(targets.next().map(|&id| loss(logits, id))))?;
            progress.report(Stage::Generate, index as u64 + 1, chunks as u64);
        }
        let count = losses.len() as f64;
        let mean = losses.iter().sum::<f64>() / count;
        let variance = losses.iter().map(|loss| (loss - mean).powi(2)).sum::<f64>() / count;
        let error = mean.exp() * (variance / (count - 1.0).max(1.0)).sqrt();
        Ok(Perplexity { value: mean.exp(), error, chunks, tokens: losses.len() })
    }

    fn collect(&mut self, ids: &[u32], skip: usize) -> Result<Vec<f32>> {
        let mut rows = Vec::new();
        self.run(ids, skip, |logits| rows.extend_from_slice(logits))?;
        Ok(rows)
    }

    /// Appends `new`, and calls `each` with the logits of all but the first `skip` of them.
    fn run(&mut self, new: &[u32], skip: usize, mut each: impl FnMut(&[f32])) -> Result<()> {
        if new.is_empty() {
            return Err(Error::Request("there are no ids to feed".into()));
        }
        let (ids, first_wanted) = ([self.ids(), new].concat(), self.ids().len() + skip);
        self.runner.check_prompt(&ids)?;
        let long = self.runner.is_long(ids.len());
        if self.sequence.long != long {
            self.runner.blocks.truncate(&mut self.sequence, 0);
            self.sequence.long = long;
        }
        let fits = self.runner.blocks.grow(&mut self.sequence, ids.len());
        debug_assert!(fits, "the pool holds a whole context");

        for ids in ids[self.sequence.ids.len()..].chunks(self.runner.step_tokens) {
            self.runner.blocks.forget(&mut self.sequence);
            let fits = self.runner.blocks.prepare(&mut self.sequence, ids.len());
            debug_assert!(fits, "the pools hold a step of one sequence");
            let wanted = first_wanted.saturating_sub(self.sequence.ids.len()).min(ids.len())..ids.len();
            match self.runner.run(&mut [Piece { sequence: &mut self.sequence, ids, wanted }], Logits::All) {
                Ok(logits) => logits.for_each(&mut each),
                Err(error) => {
                    self.truncate(0);
                    return self.runner.clear().and(Err(error));
                }
            }
        }
        self.ids = ids;
        Ok(())
    }
}

/// The negative log of the probability that `logits` give to `id`.
fn loss(logits: &[f32], id: u32) -> f64 {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - top).exp())).sum();
    total.ln() - f64::from(logits[id as usize] - top)
}
