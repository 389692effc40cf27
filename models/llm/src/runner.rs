//! Runs the decoder on pieces of several sequences at once. It owns the session, the cache and the plan.

use std::ops::Range;
use std::slice::Chunks;

use ggml_common::{Error, Result};
use ggml_nn::{CacheWindow, KvCache};
use ggml_rs::{Graph, Input, Output, Plan, PlanStats, Session};

use crate::block::Batch;
use crate::cache::{Blocks, Cache, Sequence, WINDOW_STEP};
use crate::decoder::Decoder;
use crate::{Llm, RunOptions};

/// The next tokens of a sequence that already has the blocks for them.
pub(crate) struct Piece<'s> {
    pub sequence: &'s mut Sequence,
    pub ids: &'s [u32],
    /// Which of `ids` need logits.
    pub wanted: Range<usize>,
}

/// How many of a token's logits come back when only the largest are needed.
pub(crate) const LARGEST: usize = 64;

/// What a run gives for each wanted token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Logits {
    All,
    /// The [`LARGEST`], and then their ids.
    Largest,
}

/// What fixes a graph's shapes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Key {
    /// Tokens of short sequences, which come first, and of those past LongRoPE's switch.
    tokens: [usize; 2],
    window: usize,
    wanted: usize,
    logits: Logits,
}

struct Io {
    ids: Input<u32>,
    positions: [Option<Input<u32>>; 2],
    slots: Input<u32>,
    masks: Vec<Input<bool>>,
    wanted: Option<Input<u32>>,
    logits: Option<Output>,
}

#[derive(Debug)]
pub(crate) struct Runner {
    pub blocks: Blocks,
    pub context: usize,
    pub cache_tokens: usize,
    /// The most tokens in one run.
    pub step_tokens: usize,
    /// The window of the latest run.
    pub window: usize,
    pub vocab: usize,
    /// Whether a run may ask for [`Logits::Largest`].
    pub ranks: bool,
    switch: Option<usize>,
    sliding_windows: Vec<Option<usize>>,
    session: Session,
    cache: Cache,
    plan: Plan<Key, Io>,
}

impl Runner {
    /// Allocates everything that runs will need, if none wants logits for more than `most_wanted` tokens, and the
    /// `fewest` that one asks for are these.
    pub(crate) fn new(llm: &Llm, options: &RunOptions, most_wanted: usize, fewest: Logits) -> Result<Self> {
        let Decoder { config, placement, sliding_windows, .. } = llm.decoder();
        let context = options.context.unwrap_or_else(|| llm.default_context());
        let asked = options.cache_tokens.unwrap_or(context);
        let sizes = [("context", context), ("step_tokens", options.step_tokens), ("max_sequences", most_wanted)];
        if let Some((name, _)) = sizes.iter().find(|(_, size)| *size == 0) {
            return Err(Error::Request(format!("`{name}` must be at least 1")));
        }
        if asked < context {
            return Err(Error::Request(format!("a cache of {asked} tokens cannot hold a context of {context}")));
        }
        let cache_tokens = asked.checked_next_multiple_of(WINDOW_STEP).unwrap_or(asked);
        for (device, layers) in placement.shares() {
            let bytes = KvCache::bytes(llm.cache_dtype(), cache_tokens, config.heads, layers.len());
            device.check_room(&format!("a KV cache of {asked} tokens"), bytes)?;
        }
        if context > config.trained_context {
            tracing::warn!("a context of {context} is past the {} tokens of the model's own", config.trained_context);
        }

        let mut session = Session::new(llm.device())?;
        let cache = Cache::new(&mut session, placement, config.heads, llm.cache_dtype(), cache_tokens)?;
        // Attention's scores must be countable in 32 bits.
        let countable = i32::MAX as usize / config.heads.query / cache_tokens;
        let step_tokens = options.step_tokens.min(cache_tokens).min(countable.max(1));
        let switch = config.rope.switch().filter(|&switch| switch < context);
        let long = switch.map_or(0, |_| step_tokens / 2);
        let wanted = most_wanted.min(step_tokens);
        let largest = Key { tokens: [step_tokens - long, long], window: cache_tokens, wanted, logits: Logits::All };
        let head = if config.tied { placement.first() } else { placement.last() };
        let ranks = fewest == Logits::Largest && config.vocab > LARGEST && head.capabilities().ranks_cheaply;
        let (llm, layers) = (llm.clone(), cache.layers.clone());
        let mut plan = session.plan(largest, move |g, key| build(g, key, llm.decoder(), &layers, cache_tokens))?;
        if long > 0 {
            // With all tokens on one side of the switch the graph has fewer nodes, which may pack worse.
            plan.reserve(&mut session, Key { tokens: [step_tokens, 0], ..largest })?;
        }
        if ranks {
            plan.reserve(&mut session, Key { logits: Logits::Largest, ..largest })?;
        }
        Ok(Self {
            blocks: Blocks::new(cache_tokens),
            context,
            cache_tokens,
            step_tokens,
            window: 0,
            vocab: config.vocab,
            ranks,
            switch,
            sliding_windows: sliding_windows.clone(),
            session,
            cache,
            plan,
        })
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

    /// Moves the blocks of `running` to the start of the pool, where attention reads.
    pub(crate) fn pack(&mut self, running: &mut [&mut Sequence], idle: &mut [Sequence]) -> Result<()> {
        let swaps = self.blocks.pack(running, idle);
        Ok(swaps.into_iter().try_for_each(|pair| self.cache.swap(&mut self.session, pair))?)
    }

    /// Appends each piece to its sequence, and gives the wanted logits in the order of `pieces`.
    pub(crate) fn run(&mut self, pieces: &mut [Piece], logits: Logits) -> Result<Chunks<'_, f32>> {
        let inputs = Inputs::new(pieces, &self.sliding_windows);
        let tokens = inputs.positions.each_ref().map(Vec::len);
        self.window = inputs.window;
        let key = Key { tokens, window: inputs.window, wanted: inputs.wanted.len(), logits };
        let outputs = self.plan.run(&mut self.session, key, |feed, io| {
            feed.set(io.ids, &inputs.ids);
            feed.set(io.slots, &inputs.slots);
            io.masks.iter().zip(&inputs.masks).for_each(|(&input, mask)| feed.set(input, mask));
            let [short, long] = &inputs.positions;
            for (input, values) in [(io.positions[0], short), (io.positions[1], long), (io.wanted, &inputs.wanted)] {
                if let Some(input) = input {
                    feed.set(input, values);
                }
            }
        })?;
        for piece in pieces {
            piece.sequence.ids.extend(piece.ids);
        }
        let rows = outputs.io.logits.map_or(Ok(&[][..]), |rows| outputs.get(rows))?;
        Ok(rows.chunks(if logits == Logits::All { self.vocab } else { 2 * LARGEST }))
    }

    /// Wipes the cache after a failure. The caller must empty every sequence.
    pub(crate) fn clear(&mut self) -> Result<()> {
        Ok(self.cache.clear(&mut self.session)?)
    }

    pub(crate) fn plan_stats(&self) -> PlanStats {
        self.plan.stats()
    }
}

fn build(g: Graph<'_>, key: Key, decoder: &Decoder, cache: &[KvCache], cache_tokens: usize) -> Io {
    let tokens = key.tokens[0] + key.tokens[1];
    let optional = |count, bound| (count > 0).then(|| g.indices(count, bound));
    let (ids_input, ids) = g.indices(tokens, decoder.config.vocab);
    let (slots_input, slots) = g.indices(tokens, key.window);
    let window = |_| {
        let (input, mask) = g.mask([1, tokens, key.window]);
        (input, CacheWindow { slots: 0..1, capacity: cache_tokens, length: key.window, mask: Some(mask) })
    };
    let (masks, windows) = decoder.sliding_windows.iter().map(window).unzip();
    let (wanted_input, wanted) = optional(key.wanted, tokens).unzip();
    let sides = key.tokens.map(|count| optional(count, cache_tokens));
    let positions = sides.map(|side| side.map(|(_, positions)| positions));
    let batch = Batch { ids, positions, rows: slots, windows, wanted };
    let logits = decoder.forward(g, cache, &batch).map(|all| match key.logits {
        Logits::All => all,
        Logits::Largest => {
            let (largest, ids) = all.top_k(LARGEST);
            largest.concat(ids.float(), -1)
        }
    });
    Io {
        ids: ids_input,
        positions: sides.map(|side| side.map(|(input, _)| input)),
        slots: slots_input,
        masks,
        wanted: wanted_input,
        logits: logits.map(|logits| logits.output()),
    }
}

/// The values for one run's [`Io`].
#[derive(Default)]
struct Inputs {
    ids: Vec<u32>,
    positions: [Vec<u32>; 2],
    slots: Vec<u32>,
    window: usize,
    /// One for each sliding window.
    masks: Vec<Vec<bool>>,
    wanted: Vec<u32>,
}

impl Inputs {
    fn new(pieces: &[Piece], sliding_windows: &[Option<usize>]) -> Self {
        let seen = pieces.iter().flat_map(|piece| piece.sequence.slots(0..piece.sequence.ids.len() + piece.ids.len()));
        let window = seen.map(|slots| slots.end).max().unwrap_or(1).next_multiple_of(WINDOW_STEP);
        let mut inputs = Self { window, ..Self::default() };
        let tokens: usize = pieces.iter().map(|piece| piece.ids.len()).sum();
        inputs.masks = sliding_windows.iter().map(|_| vec![false; tokens * window]).collect();

        let mut order: Vec<usize> = (0..pieces.len()).collect();
        order.sort_by_key(|&index| pieces[index].sequence.long);
        let mut first_rows = vec![0; pieces.len()];
        for index in order {
            first_rows[index] = inputs.ids.len();
            let Piece { sequence, ids, .. } = &pieces[index];
            for (position, &id) in (sequence.ids.len()..).zip(*ids) {
                let end = position + 1;
                for (mask, seen) in inputs.masks.iter_mut().zip(sliding_windows) {
                    let row = &mut mask[inputs.ids.len() * window..][..window];
                    let start = seen.map_or(0, |seen| end.saturating_sub(seen));
                    sequence.slots(start..end).for_each(|slots| row[slots].fill(true));
                }
                inputs.ids.push(id);
                inputs.positions[usize::from(sequence.long)].push(position as u32);
                inputs.slots.push(sequence.slot(position) as u32);
            }
        }
        for (piece, first) in pieces.iter().zip(first_rows) {
            inputs.wanted.extend(piece.wanted.clone().map(|row| (first + row) as u32));
        }
        inputs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sliding_window_gets_its_own_mask() {
        let mut sequence = Sequence::default();
        assert!(Blocks::new(WINDOW_STEP).grow(&mut sequence, 5));
        sequence.ids = vec![7; 3];
        let inputs = Inputs::new(&[Piece { sequence: &mut sequence, ids: &[7, 7], wanted: 0..0 }], &[None, Some(2)]);
        let shown = |row: &[bool]| (0..row.len()).filter(|&key| row[key]).collect::<Vec<_>>();
        let rows = |mask: usize| inputs.masks[mask].chunks(inputs.window).map(shown).collect::<Vec<_>>();
        assert_eq!(rows(0), [vec![0, 1, 2, 3], vec![0, 1, 2, 3, 4]]);
        assert_eq!(rows(1), [[2, 3], [3, 4]]);
    }
}
