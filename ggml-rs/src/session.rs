//! One stream of work on a device, and the memory that it keeps between runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::dtype::check_shape;
use crate::ffi::{Backends, Slab, Storage};
use crate::id::unique_id;
use crate::{DType, Device, Error, Graph, Plan, Result};

/// A running back end with its CPU threads. Threads share weights, and each has a session of its own.
///
/// A session, its plans and its states may be dropped in any order.
#[derive(Debug)]
pub struct Session {
    pub(crate) id: u64,
    device: Device,
    pub(crate) backends: Arc<Backends>,
    /// Where its states on the CPU go.
    slab: Slab,
    /// Whether a compute has failed, after which Metal refuses all work until it is started again.
    pub(crate) failed: bool,
}

impl Session {
    /// Starts `device`, and the CPU beside it for any op that it lacks.
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            id: unique_id(),
            device: device.clone(),
            backends: Arc::new(Backends::new(device)?),
            slab: Slab::default(),
            failed: false,
        })
    }

    /// Back ends that have not failed.
    pub(crate) fn backends(&mut self) -> Result<&Arc<Backends>> {
        if self.failed {
            (self.backends, self.failed) = (Arc::new(Backends::new(&self.device)?), false);
        }
        Ok(&self.backends)
    }

    /// The device that this session runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Allocates zeroed memory that this session's graphs can read and write, in F32, F16 or Q8_0.
    ///
    /// Q8_0 needs two or more axes, the last a multiple of 32. `write_rows`, `gather` and attention use it in place, and
    /// any other op first converts all of it.
    pub fn state(&mut self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<State> {
        self.state_on(&self.device.first(), dtype, shape)
    }

    /// As [`Self::state`], on one [member](Device::members) of a group.
    pub fn state_on(&mut self, device: &Device, dtype: DType, shape: impl AsRef<[usize]>) -> Result<State> {
        if !self.device.holds(device) {
            return Err(Error::Usage(format!("this session is on {}, not on {}", self.device.name(), device.name())));
        }
        let shape = shape.as_ref();
        check_shape(shape).map_err(|problem| Error::Usage(format!("cannot make a state: {problem}")))?;
        if !matches!(dtype, DType::F32 | DType::F16 | DType::Q8_0) {
            return Err(Error::Usage(format!("a state is F32, F16 or Q8_0, not {dtype}")));
        }
        if dtype.is_quantized() && (shape.len() < 2 || dtype.size_of(shape).is_err()) {
            return Err(Error::Usage(format!("a state in {dtype} needs rows of whole blocks of 32, not {shape:?}")));
        }
        let storage = Arc::new(Storage::zeroed(device, dtype, shape, &mut self.slab)?);
        Ok(State { storage, session: self.id, damaged: Arc::default() })
    }

    /// Sets a state back to zeros. One that a failed run was writing must be cleared before it is used again.
    pub fn clear(&mut self, state: &State) -> Result<()> {
        if state.session != self.id {
            return Err(Error::Usage("this state belongs to another session".into()));
        }
        state.storage.clear()?;
        state.damaged.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Checks the graph that `build` makes for the key `largest`, and reserves its memory.
    ///
    /// The key fixes the graph's shapes; everything else that changes from run to run is an input. `build` returns the
    /// handles of its inputs and outputs, and is called again only when [`Plan::run`] is given a different key.
    pub fn plan<K, Io>(
        &mut self,
        largest: K,
        build: impl for<'g> Fn(Graph<'g>, K) -> Io + Send + 'static,
    ) -> Result<Plan<K, Io>>
    where
        K: Clone + PartialEq,
    {
        Plan::new(self, largest, Box::new(build))
    }
}

/// Memory that lasts from run to run, such as a KV cache. Clones share it.
#[derive(Clone, Debug)]
pub struct State {
    pub(crate) storage: Arc<Storage>,
    pub(crate) session: u64,
    /// Whether a run failed while writing it.
    pub(crate) damaged: Arc<AtomicBool>,
}

impl State {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.storage.shape
    }

    /// F32, F16 or Q8_0.
    pub fn dtype(&self) -> DType {
        self.storage.dtype
    }
}
