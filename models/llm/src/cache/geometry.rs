//! How large each pool of the cache is.

use ggml_nn::KvCache;
use ggml_rs::DType;

use crate::config::{Config, LayerConfig, Memory};

/// Tokens in a block: the tile that the CPU's attention skips when a query sees none of it.
pub(crate) const BLOCK: usize = 64;

/// The part of a pool that attention reads grows in steps of this many tokens, so that graphs are seldom rebuilt.
pub(crate) const WINDOW_STEP: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub dtype: DType,
    /// The rows of each kind of [`Memory`]: tokens, tokens again, and states.
    rows: [usize; 3],
    /// The sliding window, if the context is longer. If not, local layers are as global ones.
    pub window: Option<usize>,
}

impl Geometry {
    /// For `tokens` in all, of up to `sequences` at once, with at most `step` new ones in a run.
    pub(crate) fn new(config: &Config, dtype: DType, [context, tokens, sequences, step]: [usize; 4]) -> Self {
        let sequences = sequences.min(tokens.div_ceil(BLOCK));
        let window = config.sliding_window.filter(|&window| window < context);
        // A window for each sequence, and beyond that a step's tokens or, between steps, a checkpoint's window.
        let local = window.map_or(0, |window| {
            let each = (window.div_ceil(BLOCK) + 2) * BLOCK;
            let rows = sequences.saturating_mul(each).saturating_add(step.max(each - BLOCK));
            rows.checked_next_multiple_of(WINDOW_STEP).unwrap_or(rows).min(tokens)
        });
        let states = if config.has(Memory::Recurrent) { sequences + sequences.div_ceil(2) } else { 0 };
        Self { dtype, rows: [tokens, local, states], window }
    }

    /// The pool that a layer's memory is in.
    pub(crate) fn pool(&self, memory: Memory) -> Memory {
        if memory == Memory::Local && self.window.is_none() { Memory::Global } else { memory }
    }

    pub(crate) fn rows(&self, memory: Memory) -> usize {
        self.rows[self.pool(memory) as usize]
    }

    pub(crate) fn is_recurrent(&self) -> bool {
        self.rows(Memory::Recurrent) > 0
    }

    /// Whether a sequence cannot go back to every earlier length.
    pub(crate) fn forgets(&self) -> bool {
        self.window.is_some() || self.is_recurrent()
    }

    /// The size of the memory of `layers`, or `u64::MAX` if that is less.
    pub(crate) fn bytes(&self, config: &Config, layers: &[LayerConfig]) -> u64 {
        let state = 4 * config.state_widths.iter().sum::<usize>() as u64;
        let bytes = |layer: &LayerConfig| match layer.memory {
            _ if layer.borrows_from.is_some() => 0,
            Memory::Recurrent => state.saturating_mul(self.rows(layer.memory) as u64),
            _ => KvCache::bytes(self.dtype, self.rows(layer.memory), layer.heads, 1),
        };
        layers.iter().map(bytes).fold(0, u64::saturating_add)
    }
}
