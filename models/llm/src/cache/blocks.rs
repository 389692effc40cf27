//! Which blocks of the pools belong to which sequences. This is bookkeeping only: no device is involved.
//!
//! Sequences that start alike share blocks, and one that must write to a shared block first takes a copy. A recurrent
//! state is the one block that a sequence has of its pool.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::geometry::{BLOCK, Geometry, WINDOW_STEP};
use crate::config::Memory::{self, Global, Local, Recurrent};

/// The cached start of one text.
#[derive(Debug, Default)]
pub(crate) struct Sequence {
    /// The tokens that have been computed.
    pub ids: Vec<u32>,
    /// Whether the keys were rotated for a text past LongRoPE's switch.
    pub long: bool,
    /// The lengths at which a copy should be kept, for a model that forgets.
    pub checkpoints: BTreeSet<usize>,
    /// Of each pool.
    blocks: [Vec<usize>; 3],
    /// How many blocks have left the sliding window.
    forgotten: usize,
}

impl Sequence {
    /// The cache row of the token at `position`.
    pub(crate) fn row(&self, pool: Memory, position: usize) -> usize {
        let first = if pool == Local { self.forgotten } else { 0 };
        self.blocks(pool)[position / BLOCK - first] * BLOCK + position % BLOCK
    }

    /// The cache rows of the tokens at `positions`, block by block.
    pub(crate) fn rows(&self, pool: Memory, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        (positions.start / BLOCK..positions.end.div_ceil(BLOCK)).map(move |block| {
            let (start, end) = (positions.start.max(block * BLOCK), positions.end.min((block + 1) * BLOCK));
            self.row(pool, start)..self.row(pool, start) + (end - start)
        })
    }

    pub(crate) fn blocks(&self, pool: Memory) -> &[usize] {
        &self.blocks[pool as usize]
    }

    /// How many leading tokens of `ids` it has computed, for a text on the `long` side of the switch or not.
    pub(crate) fn shared(&self, ids: &[u32], long: bool) -> usize {
        if self.long == long { common_start(&self.ids, ids) } else { 0 }
    }
}

pub(crate) fn common_start(first: &[u32], second: &[u32]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}

/// What must happen to a pool's memory before the next run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Move {
    Copy { from: usize, to: usize },
    Swap([usize; 2]),
    Zero(usize),
}

#[derive(Debug)]
struct Pool {
    /// How many sequences hold each block.
    holders: Vec<u32>,
    free: BTreeSet<usize>,
}

impl Pool {
    fn take_lowest(&mut self) -> usize {
        let block = self.free.pop_first().expect("the free blocks were counted");
        self.holders[block] = 1;
        block
    }

    fn release(&mut self, blocks: impl IntoIterator<Item = usize>) {
        for block in blocks {
            self.holders[block] -= 1;
            self.free.extend((self.holders[block] == 0).then_some(block));
        }
    }
}

#[derive(Debug)]
pub(crate) struct Blocks {
    pools: [Pool; 3],
    geometry: Geometry,
    /// In the order that they must happen.
    pub moves: Vec<(Memory, Move)>,
}

impl Blocks {
    pub(crate) fn new(geometry: Geometry) -> Self {
        let local = geometry.window.map_or(0, |_| geometry.rows(Local));
        let sizes = [geometry.rows(Global) / BLOCK, local / BLOCK, geometry.rows(Recurrent)];
        let pools = sizes.map(|size| Pool { holders: vec![0; size], free: (0..size).collect() });
        Self { pools, geometry, moves: Vec::new() }
    }

    /// Gives `sequence` global blocks for `tokens` in all. If there are too few, it takes none.
    #[must_use]
    pub(crate) fn grow(&mut self, sequence: &mut Sequence, tokens: usize) -> bool {
        self.extend(Global, sequence, sequence.ids.len() / BLOCK, tokens.div_ceil(BLOCK))
    }

    /// Gives `sequence` the rest of what it needs to compute `count` more tokens, if there is enough.
    #[must_use]
    pub(crate) fn prepare(&mut self, sequence: &mut Sequence, count: usize) -> bool {
        let (length, first) = (sequence.ids.len(), sequence.forgotten);
        let slides = self.geometry.window.is_some();
        (!slides || self.extend(Local, sequence, length / BLOCK - first, (length + count).div_ceil(BLOCK) - first))
            && (!self.geometry.is_recurrent() || self.extend(Recurrent, sequence, 0, 1))
    }

    /// Brings the sequence's blocks of a pool to `total`, of which the one that it writes `next` is its own.
    fn extend(&mut self, memory: Memory, sequence: &mut Sequence, next: usize, total: usize) -> bool {
        let (pool, blocks) = (&mut self.pools[memory as usize], &mut sequence.blocks[memory as usize]);
        let shared = blocks.get(next).copied().filter(|&block| pool.holders[block] > 1);
        if total.saturating_sub(blocks.len()) + usize::from(shared.is_some()) > pool.free.len() {
            return false;
        }
        if let Some(from) = shared {
            blocks[next] = pool.take_lowest();
            pool.release([from]);
            self.moves.push((memory, Move::Copy { from, to: blocks[next] }));
        }
        while blocks.len() < total {
            let block = pool.take_lowest();
            blocks.push(block);
            self.moves.extend((memory == Recurrent).then_some((memory, Move::Zero(block))));
        }
        true
    }

    /// Frees the local blocks that have left the window. As many stay at every length, so that the graph can too.
    pub(crate) fn forget(&mut self, sequence: &mut Sequence) {
        let Some(window) = self.geometry.window else { return };
        let first = (sequence.ids.len() / BLOCK).saturating_sub(window.div_ceil(BLOCK)).max(sequence.forgotten);
        self.pools[Local as usize].release(sequence.blocks[Local as usize].drain(..first - sequence.forgotten));
        sequence.forgotten = first;
    }

    /// `tokens` if the sequence can go on from that many of its own, and zero if it has forgotten too much for that.
    pub(crate) fn resumable(&self, sequence: &Sequence, tokens: usize) -> usize {
        let tokens = tokens.min(sequence.ids.len());
        let oldest_seen = self.geometry.window.map_or(0, |window| (tokens + 1).saturating_sub(window));
        let has_state = !self.geometry.is_recurrent() || tokens == sequence.ids.len();
        if has_state && sequence.forgotten * BLOCK <= oldest_seen { tokens } else { 0 }
    }

    /// Keeps only what is [resumable](Self::resumable) of the first `tokens`, and frees the blocks that it does not need.
    pub(crate) fn truncate(&mut self, sequence: &mut Sequence, tokens: usize) {
        let tokens = self.resumable(sequence, tokens);
        sequence.ids.truncate(tokens);
        sequence.forgotten = if tokens == 0 { 0 } else { sequence.forgotten };
        let kept = [tokens.div_ceil(BLOCK), tokens.div_ceil(BLOCK) - sequence.forgotten, tokens.min(1)];
        for ((pool, blocks), kept) in self.pools.iter_mut().zip(&mut sequence.blocks).zip(kept) {
            pool.release(blocks.drain(kept.min(blocks.len())..));
        }
    }

    /// A sequence that shares what is [resumable](Self::resumable) of the first `tokens` of `source`.
    pub(crate) fn fork(&mut self, source: &Sequence, tokens: usize) -> Sequence {
        let (ids, blocks) = (source.ids.clone(), source.blocks.clone());
        for (pool, blocks) in self.pools.iter_mut().zip(&blocks) {
            blocks.iter().for_each(|&block| pool.holders[block] += 1);
        }
        let mut fork = Sequence { ids, blocks, checkpoints: BTreeSet::new(), ..*source };
        self.truncate(&mut fork, tokens);
        self.forget(&mut fork);
        fork
    }

    /// For each block of a pool, whether one of `sequences` holds it.
    pub(crate) fn held<'s>(&self, memory: Memory, sequences: impl IntoIterator<Item = &'s Sequence>) -> Vec<bool> {
        let mut held = vec![false; self.pools[memory as usize].holders.len()];
        sequences.into_iter().flat_map(|sequence| sequence.blocks(memory)).for_each(|&block| held[block] = true);
        held
    }

    /// Brings the blocks of `running` to the start of their pools, where attention reads. No sequences but these and
    /// `idle` may hold any.
    pub(crate) fn pack(&mut self, running: &mut [&mut Sequence], idle: &mut [Sequence]) {
        for memory in [Global, Local] {
            let held = self.held(memory, running.iter().map(|sequence| &**sequence));
            let limit = held.iter().filter(|&&held| held).count().next_multiple_of(WINDOW_STEP / BLOCK);
            let (sources, targets) = ((limit..held.len()).filter(|&at| held[at]), (0..limit).filter(|&at| !held[at]));
            let (pool, mut places) = (&mut self.pools[memory as usize], BTreeMap::new());
            for (source, target) in sources.zip(targets) {
                pool.holders.swap(source, target);
                if pool.free.remove(&target) {
                    pool.free.insert(source);
                }
                places.extend([(source, target), (target, source)]);
                self.moves.push((memory, Move::Swap([source, target])));
            }
            if !places.is_empty() {
                let all = running.iter_mut().map(|sequence| &mut **sequence).chain(&mut *idle);
                for block in all.flat_map(|sequence| &mut sequence.blocks[memory as usize]) {
                    *block = places.get(block).copied().unwrap_or(*block);
                }
            }
        }
    }
}
