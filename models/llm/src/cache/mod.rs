//! The paged KV cache: one pool of blocks for all sequences.
//!
//! ggml's attention takes no table of blocks. It reads the start of the pool in place, and a mask shows each token the
//! blocks of its own sequence. The running sequences are kept packed at that start, so the part read follows the tokens
//! in use.

mod blocks;

use ggml_rs::{DType, Input, Plan, Result, Session, State};

pub(crate) use blocks::{BLOCK, Blocks, Sequence, WINDOW_STEP};

use crate::config::Config;
use crate::layers::Decoder;

/// One layer's share of the pool, as `[tokens, kv_heads, head_dim]`.
#[derive(Clone, Debug)]
pub(crate) struct LayerCache {
    pub keys: State,
    pub values: State,
}

/// The pool's memory.
#[derive(Debug)]
pub(crate) struct Cache {
    pub layers: Vec<LayerCache>,
    /// Copies the first rows to the second.
    copy: Plan<(), [Input<u32>; 2]>,
}

impl Cache {
    /// The size of a pool of `tokens` for some of the layers, or `u64::MAX` if that is less.
    pub(crate) fn bytes(config: &Config, dtype: DType, tokens: usize, layers: usize) -> u64 {
        let sizes = [2, layers, config.kv_heads, config.head_dim, if dtype == DType::F32 { 4 } else { 2 }];
        sizes.iter().fold(tokens as u64, |bytes, &size| bytes.saturating_mul(size as u64))
    }

    /// Puts each layer's share beside its weights.
    pub(crate) fn new(session: &mut Session, decoder: &Decoder, dtype: DType, tokens: usize) -> Result<Self> {
        let shape = [tokens, decoder.config.kv_heads, decoder.config.head_dim];
        let mut layers = Vec::new();
        for (device, share) in decoder.spread.shares() {
            let mut state = || session.state_on(device, dtype, shape);
            for _ in share.clone() {
                layers.push(LayerCache { keys: state()?, values: state()? });
            }
        }
        let states: Vec<State> = states(&layers).cloned().collect();
        let copy = session.plan((), move |g, ()| {
            let [(from_input, from), (to_input, to)] = [(); 2].map(|()| g.indices(2 * BLOCK, tokens));
            for state in &states {
                let _ = g.write_rows(state, to, g.state(state).gather(from));
            }
            [from_input, to_input]
        })?;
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
        states(&self.layers).try_for_each(|state| session.clear(state))
    }
}

fn states(layers: &[LayerCache]) -> impl Iterator<Item = &State> {
    layers.iter().flat_map(|layer| [&layer.keys, &layer.values])
}
