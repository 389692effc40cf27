//! Which blocks of the pool belong to which sequence. This is bookkeeping only: no device is involved.

use std::collections::BTreeSet;
use std::ops::Range;

/// Tokens in a block: the tile that the CPU's attention skips when a query sees none of it.
pub(crate) const BLOCK: usize = 64;

/// Attention's window grows in steps of this many tokens, so that graphs are seldom rebuilt.
pub(crate) const WINDOW_STEP: usize = 256;

/// The cached start of one text.
#[derive(Debug, Default)]
pub(crate) struct Sequence {
    /// The tokens whose keys and values are in `blocks`.
    pub ids: Vec<u32>,
    /// Whether the keys were rotated for a text past LongRoPE's switch.
    pub long: bool,
    blocks: Vec<usize>,
}

impl Sequence {
    /// The cache row of the token at `position`.
    pub(crate) fn slot(&self, position: usize) -> usize {
        self.blocks[position / BLOCK] * BLOCK + position % BLOCK
    }

    /// The cache rows of the tokens at `positions`, block by block.
    pub(crate) fn slots(&self, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        (positions.start / BLOCK..positions.end.div_ceil(BLOCK)).map(move |block| {
            let (start, end) = (positions.start.max(block * BLOCK), positions.end.min((block + 1) * BLOCK));
            self.slot(start)..self.slot(start) + (end - start)
        })
    }

    /// How many blocks it holds.
    pub(crate) fn held(&self) -> usize {
        self.blocks.len()
    }

    /// How many leading tokens of `ids` are cached, for a text on the `long` side of the switch or not.
    pub(crate) fn shared(&self, ids: &[u32], long: bool) -> usize {
        if self.long == long { self.ids.iter().zip(ids).take_while(|(held, id)| held == id).count() } else { 0 }
    }
}

/// The blocks that no sequence holds.
#[derive(Debug)]
pub(crate) struct Blocks {
    free: BTreeSet<usize>,
}

impl Blocks {
    pub(crate) fn new(tokens: usize) -> Self {
        Self { free: (0..tokens / BLOCK).collect() }
    }

    pub(crate) fn free(&self) -> usize {
        self.free.len()
    }

    /// Gives `sequence` room for `tokens` in all, from the lowest free blocks. If there are too few, it takes none.
    #[must_use]
    pub(crate) fn grow(&mut self, sequence: &mut Sequence, tokens: usize) -> bool {
        let missing = tokens.div_ceil(BLOCK).saturating_sub(sequence.held());
        let fits = missing <= self.free();
        if fits {
            sequence.blocks.extend((0..missing).filter_map(|_| self.free.pop_first()));
        }
        fits
    }

    /// Forgets all but the first `tokens` of `sequence`, and frees the blocks that it then does not need.
    pub(crate) fn truncate(&mut self, sequence: &mut Sequence, tokens: usize) {
        sequence.ids.truncate(tokens);
        self.free.extend(sequence.blocks.drain(sequence.ids.len().div_ceil(BLOCK)..));
    }

    /// Brings the blocks of `running` into the smallest window that can hold them, and returns the pairs of blocks
    /// whose contents must trade places. Every other block must be free, or belong to `idle`.
    pub(crate) fn pack(&mut self, running: &mut [&mut Sequence], idle: &mut [Sequence]) -> Vec<[usize; 2]> {
        let held = || running.iter().flat_map(|sequence| sequence.blocks.iter().copied());
        let limit = held().count().next_multiple_of(WINDOW_STEP / BLOCK);
        if held().all(|block| block < limit) {
            return Vec::new();
        }
        let taken: BTreeSet<usize> = held().collect();
        let targets = (0..limit).filter(|block| !taken.contains(block));
        let sources = running.iter_mut().flat_map(|sequence| &mut sequence.blocks).filter(|block| **block >= limit);
        let swap = |(source, target): (&mut usize, usize)| {
            if self.free.remove(&target) {
                self.free.insert(*source);
            } else if let Some(block) =
                idle.iter_mut().flat_map(|idle| &mut idle.blocks).find(|block| **block == target)
            {
                *block = *source;
            }
            [std::mem::replace(source, target), target]
        };
        sources.zip(targets).map(swap).collect()
    }
}
