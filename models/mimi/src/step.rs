//! What streams remember on the device, and how one run reads and writes it.
//!
//! Each stream has a slot. A run computes some slots side by side, as its lanes. Which slots, and how far each has come,
//! are inputs, so the graph stays the same from frame to frame.

use ggml_nn::{CacheWindow, Heads, KvCache, Streams, Tails};
use ggml_rs::{DType, Feed, Graph, Index, Input, Result, Session, State, Tensor};

use crate::config::Config;

/// The most frames of one stream in a run. With this many, arithmetic costs more than reading the weights.
pub(crate) const MAX_FRAMES: usize = 8;

/// Rotary positions start again here, after a week, as F32 cannot count further.
const POSITIONS: usize = 1 << 24;

#[derive(Debug)]
pub(crate) struct Memory {
    /// A row for each slot, a second for each that idle lanes write to, and one of zeros for new streams to read.
    tails: Vec<State>,
    /// Each layer's cache, in which a slot is a ring buffer.
    rings: Vec<KvCache>,
    slots: usize,
    /// Longer than the window, so that a run overwrites no key that its first query sees.
    ring: usize,
    window: usize,
}

impl Memory {
    pub(crate) fn new(session: &mut Session, config: &Config, tails: &Tails, slots: usize) -> Result<Self> {
        let ring = (config.window + MAX_FRAMES * config.positions).next_multiple_of(16);
        let tails = tails.allocate(session, 2 * slots + 1)?;
        let heads = Heads::dividing(config.width, config.heads);
        let rings = (0..config.layers).map(|_| KvCache::new(session, DType::F32, slots * ring, heads));
        let rings = rings.collect::<Result<_>>()?;
        Ok(Self { tails, rings, slots, ring, window: config.window })
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = &State> {
        self.tails.iter().chain(self.rings.iter().flat_map(KvCache::states))
    }
}

/// One slot's part in a run.
#[derive(Clone, Copy)]
pub(crate) struct Lane {
    pub(crate) slot: usize,
    /// The transformer's positions since the stream began.
    pub(crate) position: u64,
    /// An idle lane only fills the graph, and leaves its stream as it was.
    pub(crate) is_idle: bool,
}

/// A run's view of the memory.
pub(crate) struct Step<'g, 'm> {
    pub(crate) graph: Graph<'g>,
    pub(crate) lanes: usize,
    /// `[lanes * time]`.
    pub(crate) positions: Index<'g>,
    pub(crate) streams: Streams<'g, 'm>,
    rings: &'m [KvCache],
    ring_rows: Index<'g>,
    window: CacheWindow<'g>,
    lane_of_slot: Index<'g>,
    slot_of_lane: Index<'g>,
}

/// The inputs behind a [`Step`].
pub(crate) struct StepInputs {
    time: usize,
    positions: Input<u32>,
    is_first: Input<f32>,
    read_rows: Input<u32>,
    written_rows: Input<u32>,
    ring_rows: Input<u32>,
    mask: Input<bool>,
    lane_of_slot: Input<u32>,
    slot_of_lane: Input<u32>,
}

impl<'g, 'm> Step<'g, 'm> {
    /// Each lane has `time` of the transformer's positions.
    pub(crate) fn new(g: Graph<'g>, memory: &'m Memory, lanes: usize, time: usize) -> (StepInputs, Self) {
        let Memory { slots, ring, .. } = *memory;
        let (positions_input, positions) = g.indices(lanes * time, POSITIONS);
        let (is_first_input, is_first) = g.input([lanes, 1, 1]);
        let (read_input, read_rows) = g.indices(lanes, 2 * slots + 1);
        let (written_input, written_rows) = g.indices(lanes, 2 * slots);
        let (ring_input, ring_rows) = g.indices(lanes * time, slots * ring);
        let (mask_input, mask) = g.mask([slots, time, ring]);
        let (lane_input, lane_of_slot) = g.indices(slots, lanes);
        let (slot_input, slot_of_lane) = g.indices(lanes, slots);
        let inputs = StepInputs {
            time,
            positions: positions_input,
            is_first: is_first_input,
            read_rows: read_input,
            written_rows: written_input,
            ring_rows: ring_input,
            mask: mask_input,
            lane_of_slot: lane_input,
            slot_of_lane: slot_input,
        };
        let streams = Streams { tails: &memory.tails, read_rows, written_rows, is_first };
        let window = CacheWindow { slots: 0..slots, capacity: ring, length: ring, mask: Some(mask) };
        let rings = &memory.rings;
        (inputs, Self { graph: g, lanes, positions, streams, rings, ring_rows, window, lane_of_slot, slot_of_lane })
    }

    /// Adds keys and values to a layer's rings, and attends to those. All are `[lanes * time, heads, head_size]`.
    pub(crate) fn attend(&self, layer: usize, [q, k, v]: [Tensor<'g>; 3], scale: f32) -> Tensor<'g> {
        let past = self.rings[layer].write(self.ring_rows, [k, v]);
        if self.lanes == self.window.slots.len() {
            return self.window.attend(q, past, scale);
        }
        // Rings are read in place, so it is the queries that move to their slots and back.
        let [rows, heads, size] = q.dims();
        let time = rows / self.lanes;
        let reorder = |x: Tensor<'g>, order: Index<'g>| {
            x.reshape([x.dim(0) / time, time, heads, size]).gather(order).reshape([order.count() * time, heads, size])
        };
        reorder(self.window.attend(reorder(q, self.lane_of_slot), past, scale), self.slot_of_lane)
    }
}

impl StepInputs {
    /// `lanes` are in the order of their slots.
    pub(crate) fn set(&self, feed: &mut Feed, memory: &Memory, lanes: &[Lane]) {
        let (&Memory { slots, ring, window, .. }, time) = (memory, self.time);
        let by_lane = |value: &dyn Fn(&Lane) -> usize| lanes.iter().map(|lane| value(lane) as u32).collect::<Vec<_>>();
        feed.set(self.slot_of_lane, &by_lane(&|lane| lane.slot));
        feed.set(self.read_rows, &by_lane(&|lane| if lane.position == 0 { 2 * slots } else { lane.slot }));
        feed.set(self.written_rows, &by_lane(&|lane| if lane.is_idle { slots + lane.slot } else { lane.slot }));
        feed.set(self.is_first, &lanes.iter().map(|lane| f32::from(lane.position == 0)).collect::<Vec<_>>());

        // A slot with no lane sees one key, as every query must. An idle lane writes where its next frame will.
        let (mut lane_of_slot, mut positions, mut ring_rows) = (vec![0; slots], Vec::new(), Vec::new());
        let mut mask = vec![false; slots * time * ring];
        mask.iter_mut().step_by(ring).for_each(|first| *first = true);
        for (at, lane) in lanes.iter().enumerate() {
            lane_of_slot[lane.slot] = at as u32;
            for (position, visible) in (lane.position..).zip(mask.chunks_mut(ring).skip(lane.slot * time).take(time)) {
                let (row, seen) = ((position % ring as u64) as usize, (position + 1).min(window as u64) as usize);
                positions.push((position % POSITIONS as u64) as u32);
                ring_rows.push((lane.slot * ring + row) as u32);
                visible[0] = false;
                visible[..seen].fill(true);
                visible.rotate_right((ring + row + 1 - seen) % ring);
            }
        }
        feed.set(self.lane_of_slot, &lane_of_slot);
        feed.set(self.positions, &positions);
        feed.set(self.ring_rows, &ring_rows);
        feed.set(self.mask, &mask);
    }
}
