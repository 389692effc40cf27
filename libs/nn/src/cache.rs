//! The KV cache. Rows are written by index and read in place, so a graph stays the same while the cache fills.

use std::ops::Range;

use ggml_rs::{AttendOptions, DType, Device, Graph, Index, Input, Mask, Result, Session, State, Tensor};

use crate::attention::Heads;

/// One layer's keys and values, each `[rows, kv_heads, head_size]`.
///
/// The model decides which row a token gets: the next of its sequence's slot, the oldest of a ring, or one in a page.
#[derive(Clone, Debug)]
pub struct KvCache([State; 2]);

impl KvCache {
    /// A cache of zeros, in F32, F16 or Q8_0.
    pub fn new(session: &mut Session, dtype: DType, rows: usize, heads: Heads) -> Result<Self> {
        let shape = [rows, heads.kv, heads.size];
        Ok(Self([session.state(dtype, shape)?, session.state(dtype, shape)?]))
    }

    /// As [`Self::new`], on one member of a group of devices.
    pub fn new_on(session: &mut Session, device: &Device, dtype: DType, rows: usize, heads: Heads) -> Result<Self> {
        let shape = [rows, heads.kv, heads.size];
        Ok(Self([session.state_on(device, dtype, shape)?, session.state_on(device, dtype, shape)?]))
    }

    /// The size of such a cache for each of `layers`, or `u64::MAX` if that is less.
    pub fn bytes(dtype: DType, rows: usize, heads: Heads, layers: usize) -> u64 {
        let head = match dtype {
            DType::F32 => heads.size.saturating_mul(4),
            DType::Q8_0 => heads.size.div_ceil(32).saturating_mul(34),
            _ => heads.size.saturating_mul(2),
        };
        [rows, heads.kv, head, layers].iter().fold(2, |bytes: u64, &size| bytes.saturating_mul(size as u64))
    }

    /// The keys and the values.
    pub fn states(&self) -> &[State; 2] {
        &self.0
    }

    /// How many tokens it holds.
    pub fn rows(&self) -> usize {
        self.0[0].shape()[0]
    }

    /// All keys and values.
    #[track_caller]
    pub fn read<'g>(&self, g: Graph<'g>) -> [Tensor<'g>; 2] {
        [g.state(&self.0[0]), g.state(&self.0[1])]
    }

    /// Writes new keys and values to `rows`, and gives all of them.
    #[track_caller]
    pub fn write<'g>(&self, rows: Index<'g>, [k, v]: [Tensor<'g>; 2]) -> [Tensor<'g>; 2] {
        [k.graph().write_rows(&self.0[0], rows, k), k.graph().write_rows(&self.0[1], rows, v)]
    }

    /// Records a copy of `count` rows within each of `caches`. The inputs take the rows to read, and those to write.
    #[track_caller]
    pub fn copy_rows<'c>(g: Graph<'_>, caches: impl IntoIterator<Item = &'c Self>, count: usize) -> [Input<u32>; 2] {
        let states: Vec<_> = caches.into_iter().flat_map(Self::states).collect();
        let rows = states.first().map_or(0, |state| state.shape()[0]);
        let [(from_input, from), (to_input, to)] = [g.indices(count, rows), g.indices(count, rows)];
        for state in states {
            let _ = g.write_rows(state, to, g.state(state).gather(from));
        }
        [from_input, to_input]
    }

    /// Sets it back to zeros, as is needed after a failed run.
    pub fn clear(&self, session: &mut Session) -> Result<()> {
        self.0.iter().try_for_each(|state| session.clear(state))
    }
}

/// The part of a cache that one run attends to. The cache is divided into equal slots, one for each sequence.
#[derive(Clone)]
pub struct CacheWindow<'g> {
    /// The slots that have queries. Each has equally many.
    pub slots: Range<usize>,
    /// The rows of a slot.
    pub capacity: usize,
    /// How many of them are read, from the first on.
    pub length: usize,
    /// Which of those each query sees: `[slots, queries, length]`.
    pub mask: Option<Mask<'g>>,
}

impl<'g> CacheWindow<'g> {
    /// Attends to the keys and values of a whole cache. `q` and the result are `[tokens, heads, head_size]`, by slot.
    #[track_caller]
    pub fn attend(&self, q: Tensor<'g>, cache: [Tensor<'g>; 2], scale: f32) -> Tensor<'g> {
        self.attend_with(q, cache, AttendOptions::new(scale))
    }

    /// As [`Self::attend`], with a soft cap or sinks. The mask is the window's own.
    #[track_caller]
    pub fn attend_with(&self, q: Tensor<'g>, [k, v]: [Tensor<'g>; 2], options: AttendOptions<'g>) -> Tensor<'g> {
        let [rows, heads, size] = q.dims();
        let by_slot = q.reshape([self.slots.len(), rows / self.slots.len().max(1), heads, size]);
        by_slot.attend_with(self.of(k), self.of(v), options.mask(self.mask)).reshape([rows, heads, size])
    }

    #[track_caller]
    fn of(&self, cache: Tensor<'g>) -> Tensor<'g> {
        let [rows, heads, size] = cache.dims();
        let by_slot = cache.reshape([rows / self.capacity.max(1), self.capacity, heads, size]);
        by_slot.narrow(0, self.slots.clone()).narrow(1, 0..self.length)
    }
}
