//! Runs the network for several calls at once. It owns the session, the caches and the plans.
//!
//! Each call has a slot of the caches, which is a ring: position `p` lies in row `p % ring`. A lane with nothing to do
//! is computed all the same, so that the graph stays as it is. It writes the row that its next real step overwrites.

use std::sync::Arc;

use ggml_nn::{CacheWindow, KvCache};
use ggml_rs::{DType, Feed, Graph, Input, Output, Plan, PlanStats, Result, Session, State, Tensor};

use crate::config::{Config, Stack};
use crate::depformer::{DepformerIo, Draw};
use crate::frame::{CODEBOOKS, STREAMS, Tokens};
use crate::model::{Lanes, Model, Step};

/// Attention windows are multiples of this, so the temporal graph is rebuilt only this often.
const WINDOW: usize = 256;

/// ggml's positions are signed 32-bit integers, which last five years.
const POSITIONS: usize = i32::MAX as usize;

fn ring_rows(config: &Config) -> usize {
    config.context.next_multiple_of(WINDOW)
}

/// The shape of a run of the temporal transformer.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pass {
    lanes: Lanes,
    /// For each lane.
    frames: usize,
    window: usize,
    is_embedded: bool,
}

/// What the temporal transformer hears, lane after lane.
#[derive(Clone, Copy)]
pub(crate) enum TemporalInput<'h> {
    Columns(&'h [Tokens]),
    /// The sums of their embeddings.
    Embedded(&'h [f32]),
}

struct Io {
    ids: Option<Input<u32>>,
    embedded: Option<Input<f32>>,
    positions: Input<u32>,
    rows: Input<u32>,
    mask: Input<bool>,
}

#[derive(Clone)]
struct Caches {
    temporal: Vec<KvCache>,
    /// What the temporal transformer leaves for the depformer.
    starts: State,
    depth: Vec<State>,
}

pub(crate) struct Runner {
    model: Arc<Model>,
    session: Session,
    caches: Caches,
    temporal: Plan<Pass, (Io, Output)>,
    depth: Plan<Lanes, DepformerIo>,
    /// `None` for a model that takes no prompts.
    prompting: Option<Plan<Pass, Io>>,
    /// Zeroes a window's worth of rows.
    wiping: Plan<(), Input<u32>>,
    /// Whether a run failed after it may have begun to write the rings.
    rings_are_lost: bool,
}

impl Runner {
    /// The bytes of one slot's caches.
    pub(crate) fn slot_bytes(model: &Model) -> u64 {
        let Config { temporal, depth, .. } = model.config;
        let cache = |stack: Stack, rows| KvCache::bytes(cache_type(model), rows, stack.heads, stack.layers);
        cache(temporal, ring_rows(&model.config)) + cache(depth, CODEBOOKS) + 4 * (CODEBOOKS * depth.width) as u64
    }

    /// Reserves all memory.
    pub(crate) fn new(model: &Arc<Model>, slots: usize, portion: usize) -> Result<Self> {
        let bytes = Self::slot_bytes(model).saturating_mul(slots as u64);
        model.device.check_room(&format!("Moshi's memory of {slots} calls"), bytes)?;
        let (Config { temporal, depth, .. }, ring, dtype) = (model.config, ring_rows(&model.config), cache_type(model));
        let mut session = Session::new(&model.device)?;
        let starts = session.state(DType::F32, [slots, CODEBOOKS, depth.width])?;
        let rings = |_| KvCache::new(&mut session, dtype, slots * ring, temporal.heads);
        let rings = (0..temporal.layers).map(rings).collect::<Result<_>>()?;
        let steps = |_| session.state(dtype, [slots * CODEBOOKS, 2 * depth.heads.kv, depth.heads.size]);
        let caches = Caches { temporal: rings, starts, depth: (0..depth.layers).map(steps).collect::<Result<_>>()? };

        let (lanes, shared) = (Lanes { first: 0, count: slots }, || (model.clone(), caches.clone()));
        let largest = Pass { lanes, frames: 1, window: ring, is_embedded: false };
        let (owned, states) = shared();
        let temporal = session.plan(largest, move |g, pass| {
            let (io, x) = build_temporal(g, &owned, &states, pass);
            let [text, starts] = owned.temporal.heads(x);
            let slots = g.constant_indices(pass.lanes.slots().map(|slot| slot as u32));
            let _ = g.write_rows(&states.starts, slots, starts);
            (io, text.output())
        })?;
        let (owned, states) = shared();
        let depth =
            session.plan(lanes, move |g, lanes| DepformerIo::build(g, &owned, &states.starts, &states.depth, lanes))?;
        let prompting = model.config.is_personaplex.then(|| {
            let (owned, states) = shared();
            let largest = Pass { lanes: Lanes { first: 0, count: 1 }, frames: portion, ..largest };
            session.plan(largest, move |g, pass| build_temporal(g, &owned, &states, pass).0)
        });
        let (prompting, states) = (prompting.transpose()?, caches.clone());
        let wiping = session.plan((), move |g, ()| build_wiping(g, &states))?;
        Ok(Self { model: model.clone(), session, caches, temporal, depth, prompting, wiping, rings_are_lost: false })
    }

    /// Feeds some frames of a prompt to one slot, from `position` on. They must not wrap the ring.
    pub(crate) fn prompt(&mut self, slot: usize, position: usize, fed: TemporalInput) -> Result<()> {
        let (config, Some(plan)) = (&self.model.config, &mut self.prompting) else { return Ok(()) };
        let pass = Pass::of(config, slot, &[position], fed);
        plan.run(&mut self.session, pass, |feed, io| {
            self.rings_are_lost = true;
            io.feed(feed, config, pass, &[position], fed);
        })?;
        self.rings_are_lost = false;
        Ok(())
    }

    /// Feeds a column to each slot from `first` on, and gives the text's logits for each.
    pub(crate) fn temporal(&mut self, first: usize, positions: &[usize], columns: &[Tokens]) -> Result<&[f32]> {
        let (config, fed) = (&self.model.config, TemporalInput::Columns(columns));
        let pass = Pass::of(config, first, positions, fed);
        let out = self.temporal.run(&mut self.session, pass, |feed, (io, _)| {
            self.rings_are_lost = true;
            io.feed(feed, config, pass, positions, fed);
        })?;
        self.rings_are_lost = false;
        out.get(out.io.1)
    }

    /// Draws a frame's codes for each slot from `first` on. It gives them and their logits, lane after lane.
    pub(crate) fn depth(&mut self, first: usize, draws: &[Draw]) -> Result<[&[f32]; 2]> {
        let lanes = Lanes { first, count: draws.len() };
        let out = self.depth.run(&mut self.session, lanes, |feed, io| io.feed(feed, draws))?;
        Ok([out.get(out.io.codes)?, out.get(out.io.logits)?])
    }

    /// Zeroes one slot's ring. A mask hides what an earlier call left there, but not if that is NaN.
    pub(crate) fn wipe(&mut self, slot: usize) -> Result<()> {
        let ring = ring_rows(&self.model.config);
        for first in (slot * ring..(slot + 1) * ring).step_by(WINDOW) {
            self.wiping.run(&mut self.session, (), |feed, &rows| {
                self.rings_are_lost = true;
                feed.set(rows, &(first as u32..(first + WINDOW) as u32).collect::<Vec<_>>());
            })?;
            self.rings_are_lost = false;
        }
        Ok(())
    }

    pub(crate) fn rings_are_lost(&self) -> bool {
        self.rings_are_lost
    }

    /// Clears what a failed run may have damaged.
    pub(crate) fn recover(&mut self) -> Result<()> {
        let Caches { temporal, starts, depth } = &self.caches;
        let rings = temporal.iter().flat_map(KvCache::states).filter(|_| self.rings_are_lost);
        rings.chain(depth).chain([starts]).try_for_each(|state| self.session.clear(state))?;
        self.rings_are_lost = false;
        Ok(())
    }

    /// The sums over all plans.
    pub(crate) fn stats(&self) -> PlanStats {
        let others = [self.depth.stats(), self.wiping.stats()].into_iter();
        others.chain(self.prompting.as_ref().map(Plan::stats)).fold(self.temporal.stats(), add_stats)
    }
}

pub(crate) fn add_stats(mut sum: PlanStats, more: PlanStats) -> PlanStats {
    sum.builds += more.builds;
    sum.compute_bytes += more.compute_bytes;
    sum.growths += more.growths;
    sum
}

/// Caches are rounded only if the weights are.
fn cache_type(model: &Model) -> DType {
    if model.dtype() == DType::F32 { DType::F32 } else { DType::F16 }
}

impl Pass {
    fn of(config: &Config, first: usize, positions: &[usize], fed: TemporalInput) -> Self {
        let (rows, is_embedded) = match fed {
            TemporalInput::Columns(columns) => (columns.len(), false),
            TemporalInput::Embedded(values) => (values.len() / config.temporal.width, true),
        };
        let (lanes, frames) = (Lanes { first, count: positions.len() }, rows / positions.len());
        let end = positions.iter().max().unwrap_or(&0) + frames;
        Self { lanes, frames, window: end.min(ring_rows(config)).next_multiple_of(WINDOW), is_embedded }
    }
}

impl Io {
    /// `starts` has the position of each lane's first frame.
    fn feed(&self, feed: &mut Feed, config: &Config, pass: Pass, starts: &[usize], fed: TemporalInput) {
        match (fed, self.ids, self.embedded) {
            (TemporalInput::Columns(columns), Some(input), _) => {
                let table = |stream: usize| (0..stream).map(|before| config.start_token(before) + 1).sum::<u32>();
                let tables: [u32; STREAMS] = std::array::from_fn(table);
                let ids = columns.iter().flat_map(|column| column.iter().zip(tables).map(|(id, first)| first + id));
                feed.set(input, &ids.collect::<Vec<_>>());
            }
            (TemporalInput::Embedded(values), _, Some(input)) => feed.set(input, values),
            _ => {}
        }
        let (ring, mut positions, mut rows) = (ring_rows(config), Vec::new(), Vec::new());
        let mut mask = vec![false; starts.len() * pass.frames * pass.window];
        let queries = pass
            .lanes
            .slots()
            .zip(starts)
            .flat_map(|(slot, &start)| (start..start + pass.frames).map(move |at| (slot, at)));
        for ((slot, position), visible) in queries.zip(mask.chunks_mut(pass.window)) {
            positions.push((position % POSITIONS) as u32);
            rows.push((slot * ring + position % ring) as u32);
            ((position + 1).saturating_sub(config.context)..=position).for_each(|seen| visible[seen % ring] = true);
        }
        feed.set(self.positions, &positions);
        feed.set(self.rows, &rows);
        feed.set(self.mask, &mask);
    }
}

fn build_temporal<'g>(g: Graph<'g>, model: &Model, caches: &Caches, pass: Pass) -> (Io, Tensor<'g>) {
    let (Pass { lanes, frames, window, .. }, count) = (pass, pass.lanes.count * pass.frames);
    let (ids, embedded, x) = if pass.is_embedded {
        let (input, x) = g.input([count, model.config.temporal.width]);
        (None, Some(input), x)
    } else {
        let (input, ids) = g.indices(count * STREAMS, model.temporal.embeddings.table.shape()[0]);
        (Some(input), None, model.temporal.embeddings.forward(g, ids))
    };
    let (positions_input, positions) = g.indices(count, POSITIONS);
    let (rows_input, rows) = g.indices(count, caches.temporal[0].rows());
    let (mask_input, mask) = g.mask([lanes.count, frames, window]);
    let capacity = ring_rows(&model.config);
    let window = CacheWindow { slots: lanes.slots(), capacity, length: window, mask: Some(mask) };
    let io = Io { ids, embedded, positions: positions_input, rows: rows_input, mask: mask_input };
    (io, model.temporal.forward(x, &caches.temporal, &Step { positions, rows, window }))
}

fn build_wiping(g: Graph<'_>, caches: &Caches) -> Input<u32> {
    let shape = caches.temporal[0].states()[0].shape();
    let (input, rows) = g.indices(WINDOW, shape[0]);
    let zeros = g.constant([1], &[0.0]).expand([WINDOW, shape[1], shape[2]]);
    for ring in &caches.temporal {
        let _ = ring.write(rows, [zeros; 2]);
    }
    input
}
