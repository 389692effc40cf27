//! The paged KV cache: one pool of blocks for all sequences.
//!
//! ggml's attention takes no table of blocks. It reads the start of the pool in place, and a mask shows each token the
//! blocks of its own sequence. The running sequences are kept packed at that start, so the part read follows the tokens
//! in use.

mod blocks;

use ggml_nn::{Heads, KvCache};
use ggml_rs::{DType, Input, Plan, Result, Session};

pub(crate) use blocks::{BLOCK, Blocks, Sequence, WINDOW_STEP};

use crate::placement::Placement;

/// The pool's memory.
#[derive(Debug)]
pub(crate) struct Cache {
    pub layers: Vec<KvCache>,
    /// Copies the first rows to the second.
    copy: Plan<(), [Input<u32>; 2]>,
}

impl Cache {
    /// Puts each layer's share beside its weights.
    pub(crate) fn new(
        session: &mut Session,
        placement: &Placement,
        heads: Heads,
        dtype: DType,
        tokens: usize,
    ) -> Result<Self> {
        let devices = placement.shares().iter().flat_map(|(device, layers)| layers.clone().map(move |_| device));
        let layers = devices.map(|device| KvCache::new_on(session, device, dtype, tokens, heads));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let shared = layers.clone();
        let copy = session.plan((), move |g, ()| KvCache::copy_rows(g, &shared, 2 * BLOCK))?;
        Ok(Self { layers, copy })
    }

    /// Has two blocks trade contents.
    pub(crate) fn swap(&mut self, session: &mut Session, [first, second]: [usize; 2]) -> Result<()> {
        let rows = |blocks: [usize; 2]| -> Vec<u32> {
            blocks.iter().flat_map(|block| block * BLOCK..(block + 1) * BLOCK).map(|row| row as u32).collect()
        };
        self.copy.run(session, (), |feed, &[from, to]| {
            feed.set(from, &rows([first, second]));
            feed.set(to, &rows([second, first]));
        })?;
        Ok(())
    }

    pub(crate) fn clear(&self, session: &mut Session) -> Result<()> {
        self.layers.iter().try_for_each(|layer| layer.clear(session))
    }
}
