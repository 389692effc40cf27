//! Runs the decoder on pieces of several sequences at once. It owns the session, the cache and the plan.

use std::slice::Chunks;

use ggml_common::{Error, Result};
use ggml_rs::{DType, Plan, PlanStats, Session};

use crate::cache::{BLOCK, Blocks, Cache, Geometry, WINDOW_STEP};
use crate::config::Memory;
use crate::decoder::Decoder;
use crate::step::{Io, Key, Piece, Shape};
use crate::{Llm, RunOptions};

/// The most lengths of pieces in one run of a recurrent model, as each needs nodes of its own in every layer.
pub(crate) const MOST_RUNS: usize = 4;

/// How many of a token's logits come back when only the largest are needed.
pub(crate) const LARGEST: usize = 64;

/// What a run gives for each wanted token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Logits {
    All,
    /// The [`LARGEST`], and then their ids.
    Largest,
}

#[derive(Debug)]
pub(crate) struct Runner {
    pub blocks: Blocks,
    pub context: usize,
    pub cache_tokens: usize,
    /// The most tokens in one run.
    pub step_tokens: usize,
    /// How much of the cache the latest run's attention read.
    pub window: usize,
    pub vocab: usize,
    /// Whether a run may ask for [`Logits::Largest`].
    pub ranks: bool,
    switch: Option<usize>,
    shape: Shape,
    session: Session,
    cache: Cache,
    plan: Plan<Key, Io>,
}

impl Runner {
    /// Allocates everything that runs will need, if none wants logits for more than `most_wanted` tokens, and the
    /// `fewest` that one asks for are these.
    pub(crate) fn new(llm: &Llm, options: &RunOptions, most_wanted: usize, fewest: Logits) -> Result<Self> {
        let Decoder { config, placement, .. } = llm.decoder();
        let context = options.context.unwrap_or_else(|| llm.default_context());
        let asked = options.cache_tokens.unwrap_or(context);
        let sizes =
            [("context", context), ("step_tokens", options.step_tokens), ("max_sequences", options.max_sequences)];
        if let Some((name, _)) = sizes.iter().find(|(_, size)| *size == 0) {
            return Err(Error::Request(format!("`{name}` must be at least 1")));
        }
        if asked < context {
            return Err(Error::Request(format!("a cache of {asked} tokens cannot hold a context of {context}")));
        }
        // Windows alone are pools that do not grow with it, so nothing else would bound it.
        let usable = context.saturating_add(BLOCK).saturating_mul(options.max_sequences);
        let asked = if config.has(Memory::Global) { asked } else { asked.min(usable) };
        let cache_tokens = asked.checked_next_multiple_of(WINDOW_STEP).unwrap_or(asked);
        // Attention's scores must be countable in 32 bits.
        let heads = config.layers.iter().map(|layer| layer.heads.query).max().unwrap_or(1);
        let step_tokens = options.step_tokens.min(cache_tokens).min((i32::MAX as usize / heads / cache_tokens).max(1));
        let sizes = [context, cache_tokens, options.max_sequences, step_tokens];
        let geometry = Geometry::new(config, cache_type(llm, options)?, sizes);
        for (device, layers) in placement.shares() {
            let bytes = geometry.bytes(config, &config.layers[layers.clone()]);
            device.check_room(&format!("a KV cache of {asked} tokens"), bytes)?;
        }
        if context > config.trained_context {
            tracing::warn!("a context of {context} is past the {} tokens of the model's own", config.trained_context);
        }

        let mut session = Session::new(llm.device())?;
        let (cache, shape) =
            (Cache::new(&mut session, config, placement, geometry)?, Shape::new(config, geometry, context));
        let switch = config.ropes[0].switch.filter(|&switch| switch < context);
        let head = if config.settings.tied { placement.first() } else { placement.last() };
        let ranks = fewest == Logits::Largest && config.settings.vocab > LARGEST && head.capabilities().ranks_cheaply;
        let largest = Key {
            tokens: [step_tokens, 0],
            windows: [Memory::Global, Memory::Local].map(|memory| geometry.rows(memory)),
            runs: Vec::from_iter(geometry.is_recurrent().then_some([1, step_tokens])),
            wanted: most_wanted.min(step_tokens),
            logits: Logits::All,
        };
        let (model, layers) = (llm.clone(), cache.layers.clone());
        let mut plan = session.plan(largest.clone(), move |g, key| shape.build(g, &key, model.decoder(), &layers))?;
        // Graphs that differ in more than their sizes may pack worse.
        if switch.is_some() && step_tokens > 1 {
            plan.reserve(&mut session, Key { tokens: [step_tokens.div_ceil(2), step_tokens / 2], ..largest.clone() })?;
        }
        let most = options.max_sequences.min(geometry.rows(Memory::Recurrent)).min(step_tokens);
        // A full batch in any number of runs, and the usual step of a smaller one: a prompt beside some that decode.
        let full = (1..=MOST_RUNS.min(most)).filter(|_| most > 1).map(|runs| (most, runs));
        for (sequences, runs) in full.chain((2..most).map(|sequences| (sequences, 2))) {
            // All but the last of the runs have one token for each sequence.
            let mut lengths = vec![[1, 1]; runs];
            lengths[0][0] += sequences - runs;
            lengths[runs - 1][1] += (step_tokens - sequences) / lengths[runs - 1][0];
            let tokens = lengths.iter().map(|[sequences, tokens]| sequences * tokens).sum();
            let wanted = largest.wanted.min(tokens);
            plan.reserve(&mut session, Key { tokens: [tokens, 0], runs: lengths, wanted, ..largest.clone() })?;
        }
        if config.layers.iter().any(|layer| layer.borrows_from.is_some()) && step_tokens > 1 {
            plan.reserve(&mut session, Key { wanted: largest.wanted.min(step_tokens - 1), ..largest.clone() })?;
        }
        if ranks {
            plan.reserve(&mut session, Key { logits: Logits::Largest, ..largest })?;
        }
        let (blocks, vocab) = (Blocks::new(geometry), config.settings.vocab);
        Ok(Self {
            blocks,
            context,
            cache_tokens,
            step_tokens,
            window: 0,
            vocab,
            ranks,
            switch,
            shape,
            session,
            cache,
            plan,
        })
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.shape.geometry
    }

    /// Whether a text of `length` tokens is past LongRoPE's switch.
    pub(crate) fn is_long(&self, length: usize) -> bool {
        self.switch.is_some_and(|switch| length > switch)
    }

    /// Refuses a prompt that is empty, is past the context, or has an id that the model lacks.
    pub(crate) fn check_prompt(&self, ids: &[u32]) -> Result<()> {
        let (length, Self { context, vocab, .. }) = (ids.len(), self);
        let problem = match ids.iter().find(|&&id| id as usize >= *vocab) {
            _ if length == 0 => "the prompt has no tokens".into(),
            _ if length > *context => format!("the prompt has {length} tokens, and the context holds {context}"),
            Some(id) => format!("token {id} is not in the model's vocabulary of {vocab}"),
            None => return Ok(()),
        };
        Err(Error::Request(problem))
    }

    /// Appends each piece to its sequence, and gives the wanted logits in the order of `pieces`.
    pub(crate) fn run(&mut self, pieces: &mut [Piece], logits: Logits) -> Result<Chunks<'_, f32>> {
        for change in self.blocks.moves.drain(..) {
            self.cache.apply(&mut self.session, change)?;
        }
        let (key, inputs) = self.shape.inputs(pieces, logits);
        self.window = key.windows[0].max(key.windows[1]);
        let outputs = self.plan.run(&mut self.session, key, |feed, io| inputs.feed(feed, io))?;
        for piece in pieces {
            piece.sequence.ids.extend(piece.ids);
        }
        let rows = outputs.io.logits.map_or(Ok(&[][..]), |rows| outputs.get(rows))?;
        Ok(rows.chunks(if logits == Logits::All { self.vocab } else { 2 * LARGEST }))
    }

    /// Wipes the cache after a failure. The caller must empty every sequence.
    pub(crate) fn clear(&mut self) -> Result<()> {
        self.blocks.moves.clear();
        Ok(self.cache.clear(&mut self.session)?)
    }

    pub(crate) fn plan_stats(&self) -> PlanStats {
        self.plan.stats()
    }
}

fn cache_type(llm: &Llm, options: &RunOptions) -> Result<DType> {
    let dtype = options.cache_type.unwrap_or(llm.cache_dtype());
    let mut sizes = llm.decoder().config.layers.iter().map(|layer| layer.heads.size);
    match (dtype, sizes.find(|size| !size.is_multiple_of(32))) {
        (DType::F32 | DType::F16, _) | (DType::Q8_0, None) => Ok(dtype),
        (DType::Q8_0, Some(size)) => Err(Error::Request(format!(
            "a cache in Q8_0 needs heads that divide by 32, and this model's have {size} values"
        ))),
        _ => Err(Error::Request(format!("the cache can be F32, F16 or Q8_0, and not {dtype}"))),
    }
}
