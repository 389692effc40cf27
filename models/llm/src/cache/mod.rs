//! The paged cache: a pool of blocks for all sequences in global layers, a smaller one in layers with a sliding window,
//! and a pool of states in recurrent layers.
//!
//! ggml's attention takes no table of blocks. It reads the start of a pool in place, and a mask shows each token the
//! blocks of its own sequence. The running sequences are kept packed at that start, so the part read follows the tokens
//! in use.

mod blocks;
mod geometry;

use ggml_nn::KvCache;
use ggml_rs::{DType, Graph, Input, Plan, Result, Session, State};

use blocks::Move;
pub(crate) use blocks::{Blocks, Sequence, common_start};
pub(crate) use geometry::{BLOCK, Geometry, WINDOW_STEP};

use crate::config::{Config, Memory};
use crate::placement::Placement;

/// One layer's part of a pool.
#[derive(Clone, Debug)]
pub(crate) enum LayerCache {
    Keys(KvCache),
    /// Each is `[sequences, width]`.
    Recurrent([State; 2]),
}

impl LayerCache {
    pub(crate) fn states(&self) -> &[State; 2] {
        match self {
            Self::Keys(cache) => cache.states(),
            Self::Recurrent(states) => states,
        }
    }
}

/// Writes that many rows of a pool: from as many others, or else with zeros.
#[derive(Clone, Copy, PartialEq)]
struct Write {
    rows: usize,
    copies: bool,
}

/// The rows to read, and those to write.
type Rows = (Option<Input<u32>>, Input<u32>);

/// The pools' memory.
#[derive(Debug)]
pub(crate) struct Cache {
    pub layers: Vec<LayerCache>,
    /// For each pool that a layer uses.
    writes: Vec<(Memory, Plan<Write, Rows>)>,
}

impl Cache {
    /// Puts each layer's share beside its weights.
    pub(crate) fn new(
        session: &mut Session,
        config: &Config,
        placement: &Placement,
        geometry: Geometry,
    ) -> Result<Self> {
        let mut layers: Vec<LayerCache> = Vec::new();
        let devices = placement.shares().iter().flat_map(|(device, layers)| layers.clone().map(move |_| device));
        for (layer, device) in config.layers.iter().zip(devices) {
            let rows = geometry.rows(layer.memory);
            layers.push(match (layer.borrows_from, layer.memory) {
                (Some(owner), _) => layers[owner].clone(),
                (_, Memory::Recurrent) => {
                    let [first, second] =
                        config.state_widths.map(|width| session.state_on(device, DType::F32, [rows, width]));
                    LayerCache::Recurrent([first?, second?])
                }
                _ => LayerCache::Keys(KvCache::new_on(session, device, geometry.dtype, rows, layer.heads)?),
            });
        }
        let mut writes = Vec::new();
        for pool in [Memory::Global, Memory::Local, Memory::Recurrent] {
            let owned = config.layers.iter().zip(&layers).filter(|(layer, _)| layer.borrows_from.is_none());
            let in_pool = owned.filter(|(layer, _)| geometry.pool(layer.memory) == pool);
            let states: Vec<State> = in_pool.flat_map(|(_, cache)| cache.states().clone()).collect();
            if !states.is_empty() {
                let largest = Write { rows: if pool == Memory::Recurrent { 1 } else { 2 * BLOCK }, copies: true };
                writes.push((pool, session.plan(largest, move |g, write| build(g, write, &states))?));
            }
        }
        Ok(Self { layers, writes })
    }

    pub(crate) fn apply(&mut self, session: &mut Session, (pool, change): (Memory, Move)) -> Result<()> {
        let Some((_, plan)) = self.writes.iter_mut().find(|(own, _)| *own == pool) else { return Ok(()) };
        let size = if pool == Memory::Recurrent { 1 } else { BLOCK };
        let rows = |blocks: &[usize]| -> Vec<u32> {
            blocks.iter().flat_map(|block| block * size..(block + 1) * size).map(|row| row as u32).collect()
        };
        let (from, to) = match change {
            Move::Copy { from, to } => (rows(&[from]), rows(&[to])),
            Move::Swap([first, second]) => (rows(&[first, second]), rows(&[second, first])),
            Move::Zero(block) => (Vec::new(), rows(&[block])),
        };
        plan.run(session, Write { rows: to.len(), copies: !from.is_empty() }, |feed, &(read, written)| {
            read.into_iter().for_each(|read| feed.set(read, &from));
            feed.set(written, &to);
        })?;
        Ok(())
    }

    pub(crate) fn clear(&self, session: &mut Session) -> Result<()> {
        self.layers.iter().flat_map(LayerCache::states).try_for_each(|state| session.clear(state))
    }
}

fn build(g: Graph<'_>, write: Write, states: &[State]) -> Rows {
    let capacity = states[0].shape()[0];
    let (read, from) = write.copies.then(|| g.indices(write.rows, capacity)).unzip();
    let (written, to) = g.indices(write.rows, capacity);
    for state in states {
        let zeros = || g.constant([1], &[0.0]).expand([&[write.rows], &state.shape()[1..]].concat());
        let _ = g.write_rows(state, to, from.map_or_else(zeros, |from| g.state(state).gather(from)));
    }
    (read, written)
}
