//! What streams remember on the device, and how one run reads and writes it.
//!
//! Each stream has a slot. A run computes some slots side by side, as its lanes. Which slots, and how far each has come,
//! are inputs, so the graph stays the same from frame to frame.

use ggml_rs::{DType, Feed, Graph, Index, Input, Mask, Result, Session, State, Tensor};

use crate::config::Config;

/// The most frames of one stream in a run. With this many, arithmetic costs more than reading the weights.
pub(crate) const MOST_FRAMES: usize = 8;

/// Rotary positions start again here, after a week, as F32 cannot count further.
const POSITIONS: usize = 1 << 24;

/// The `[steps, channels]` that each convolution keeps of its input.
#[derive(Debug, Default)]
pub(crate) struct Tails(Vec<[usize; 2]>);

/// Names one of the [`Tails`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tail(usize);

impl Tails {
    pub(crate) fn add(&mut self, steps: usize, channels: usize) -> Tail {
        self.0.push([steps, channels]);
        Tail(self.0.len() - 1)
    }
}

#[derive(Debug)]
pub(crate) struct Memory {
    /// A row for each slot, a second for each that idle lanes write to, and one of zeros for new streams to read.
    tails: Vec<State>,
    /// Each layer's keys and values, as `[slots * ring, heads, head_size]`.
    rings: Vec<[State; 2]>,
    slots: usize,
    /// Longer than the window, so that a run overwrites no key that its first query sees.
    ring: usize,
    window: usize,
}

impl Memory {
    pub(crate) fn new(session: &mut Session, config: &Config, tails: &Tails, slots: usize) -> Result<Self> {
        let ring = (config.window + MOST_FRAMES * config.positions).next_multiple_of(16);
        let mut state = |shape: [usize; 3]| session.state(DType::F32, shape);
        let tails = tails.0.iter().map(|&[steps, channels]| state([2 * slots + 1, steps, channels]));
        let (tails, shape) = (tails.collect::<Result<_>>()?, [slots * ring, config.heads, config.width / config.heads]);
        let rings = (0..config.layers).map(|_| Ok([state(shape)?, state(shape)?])).collect::<Result<_>>()?;
        Ok(Self { tails, rings, slots, ring, window: config.window })
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = &State> {
        self.tails.iter().chain(self.rings.iter().flatten())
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
    pub(crate) lanes: usize,
    /// `[lanes * time]`.
    pub(crate) positions: Index<'g>,
    /// `[lanes, 1, 1]`: one where a stream begins, and zero elsewhere.
    pub(crate) is_first: Tensor<'g>,
    g: Graph<'g>,
    memory: &'m Memory,
    read_rows: Index<'g>,
    written_rows: Index<'g>,
    ring_rows: Index<'g>,
    mask: Mask<'g>,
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
        let (positions, is_first) = (g.indices(lanes * time, POSITIONS), g.input([lanes, 1, 1]));
        let (read_rows, written_rows) = (g.indices(lanes, 2 * slots + 1), g.indices(lanes, 2 * slots));
        let (ring_rows, mask) = (g.indices(lanes * time, slots * ring), g.mask([slots, time, ring]));
        let (lane_of_slot, slot_of_lane) = (g.indices(slots, lanes), g.indices(lanes, slots));
        macro_rules! halves {
            ($($field:ident),+) => {
                (StepInputs { time, $($field: $field.0),+ }, Self { lanes, g, memory, $($field: $field.1),+ })
            };
        }
        halves!(positions, is_first, read_rows, written_rows, ring_rows, mask, lane_of_slot, slot_of_lane)
    }

    /// What the last run kept, or zeros: `[lanes, steps, channels]`.
    pub(crate) fn recall(&self, tail: Tail) -> Tensor<'g> {
        self.g.state(&self.memory.tails[tail.0]).gather(self.read_rows)
    }

    /// Keeps each lane's `values` for the next run.
    pub(crate) fn keep(&self, tail: Tail, values: Tensor<'g>) {
        let state = &self.memory.tails[tail.0];
        let _ =
            self.g.write_rows(state, self.written_rows, values.reshape([&[self.lanes], &state.shape()[1..]].concat()));
    }

    /// Adds keys and values to a layer's rings, and attends to those. All are `[lanes * time, heads, head_size]`.
    pub(crate) fn attend(&self, layer: usize, [q, k, v]: [Tensor<'g>; 3]) -> Tensor<'g> {
        let (&Memory { slots, ring, .. }, [rows, heads, size]) = (self.memory, q.dims());
        let [keys, values] = &self.memory.rings[layer];
        let [keys, values] = [(keys, k), (values, v)]
            .map(|(state, new)| self.g.write_rows(state, self.ring_rows, new).reshape([slots, ring, heads, size]));
        // Rings are read in place, so it is the queries that move to their slots and back.
        let moved = |x: Tensor<'g>, order| if self.lanes < slots { x.gather(order) } else { x };
        let q = moved(q.reshape([self.lanes, rows / self.lanes, heads, size]), self.lane_of_slot);
        let mixed = q.attend(keys, values, Some(self.mask), (size as f32).sqrt().recip());
        moved(mixed, self.slot_of_lane).reshape([rows, heads, size])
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
