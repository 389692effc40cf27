//! One ggml scheduler with at most one live graph.
//!
//! The rules that it keeps: a graph goes to the scheduler once, because splitting rewrites it; each new graph is planned
//! afresh on a twin, because ggml would reuse the plan of any graph with the same node sizes; and after a failed
//! allocation the scheduler is dropped, because its plan outlives its buffer.

use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use ggml_sys as sys;

use super::buffer::BUDGETED_BYTES;
use super::lower::Lowered;
use super::{Backends, caught, refused, take_logged_error};
use crate::graph::Recording;
use crate::{Device, DeviceKind, Error, Result};

/// The address space that ggml's scheduler takes for each tensor, to describe up to 60 copies of it.
const SCRATCH_PER_TENSOR: usize = 64 * size_of::<sys::ggml_tensor>();

pub(crate) struct Scheduler {
    raw: Option<Raw>,
    live: Option<Lowered>,
    device: Device,
    backends: Arc<Backends>,
}

// SAFETY: nothing here is tied to a thread, and the shared back ends are used only under `&mut Session`.
unsafe impl Send for Scheduler {}

struct Raw {
    handle: NonNull<sys::ggml_backend_sched>,
    /// The most tensors that a graph may have.
    capacity: usize,
}

impl Drop for Raw {
    fn drop(&mut self) {
        // SAFETY: the scheduler is ours and idle, and `Scheduler` drops it before the back ends.
        unsafe { sys::ggml_backend_sched_free(self.handle.as_ptr()) }
    }
}

impl Scheduler {
    pub(crate) fn new(device: Device, backends: Arc<Backends>) -> Self {
        Self { raw: None, live: None, device, backends }
    }

    /// Plans `recording` and grows the buffers to fit it. No graph is live afterwards.
    pub(crate) fn reserve(&mut self, recording: &Recording) -> Result<()> {
        self.live = None;
        let twin = Lowered::new(recording, &self.backends)?;
        let held = self.buffer_bytes();
        let raw = match self.raw.take() {
            Some(raw) if raw.capacity >= twin.tensor_count => raw,
            _ => self.create(twin.tensor_count)?,
        };
        let mut reserved = false;
        self.prepare(&raw, &twin);
        // SAFETY: the graph is new, fits the scheduler, and has only nodes that some back end supports.
        unsafe {
            caught(
                "reserving memory",
                sys::ggml_try_backend_sched_reserve(raw.handle.as_ptr(), twin.graph, &mut reserved),
            )?
        };
        if !reserved {
            return Err(refused(format!("reserving a compute buffer on {}", self.device.name())));
        }
        self.raw = Some(raw);

        // The host grants more than it has, and the new buffer is not touched yet.
        let bytes = self.buffer_bytes();
        if self.device.kind() == DeviceKind::Cpu && bytes > held.max(BUDGETED_BYTES) {
            self.device.check_room("the compute buffer", bytes as u64).inspect_err(|_| self.raw = None)?;
        }
        Ok(())
    }

    /// Makes `recording` the live graph.
    pub(crate) fn allocate(&mut self, recording: &Recording) -> Result<()> {
        self.reserve(recording)?;
        let lowered = Lowered::new(recording, &self.backends)?;
        let raw = self.raw.take().ok_or_else(no_graph)?;
        let mut allocated = false;
        self.prepare(&raw, &lowered);
        // SAFETY: the graph is new, and its twin was just planned.
        unsafe {
            let exception = sys::ggml_try_backend_sched_alloc_graph(raw.handle.as_ptr(), lowered.graph, &mut allocated);
            caught("allocating a graph", exception)?;
        }
        if !allocated || !lowered.is_backed() {
            return Err(refused("allocating a graph"));
        }
        (self.raw, self.live) = (Some(raw), Some(lowered));
        Ok(())
    }

    /// Sets a leaf of the live graph. One that nothing reads has no memory, and is skipped.
    pub(crate) fn upload(&mut self, node: usize, bytes: &[u8]) -> Result<()> {
        let Some(tensor) = self.tensor(node, bytes.len())? else { return Ok(()) };
        // SAFETY: the tensor is allocated, and as large as `bytes`.
        unsafe {
            caught(
                "uploading an input",
                sys::ggml_try_backend_tensor_set(tensor, bytes.as_ptr().cast(), 0, bytes.len()),
            )
        }
    }

    pub(crate) fn download(&mut self, node: usize, bytes: &mut [u8]) -> Result<()> {
        let tensor = self.tensor(node, bytes.len())?.ok_or_else(no_graph)?;
        // SAFETY: the tensor is allocated, and as large as `bytes`.
        unsafe {
            caught(
                "reading an output",
                sys::ggml_try_backend_tensor_get(tensor, bytes.as_mut_ptr().cast(), 0, bytes.len()),
            )
        }
    }

    /// Runs the live graph and waits for it. The caller has set every input, so all indices are in range.
    pub(crate) fn compute(&mut self) -> Result<()> {
        let (Some(raw), Some(live)) = (&self.raw, &self.live) else { return Err(no_graph()) };
        let mut status = sys::GGML_STATUS_FAILED;
        take_logged_error();
        // SAFETY: this is the graph that the scheduler allocated, and it keeps its weights and states alive.
        unsafe {
            caught(
                "computing",
                sys::ggml_try_backend_sched_graph_compute(raw.handle.as_ptr(), live.graph, &mut status),
            )?
        };
        // Metal notices a failure while it waits, and then only logs it.
        let cause = match (take_logged_error(), status) {
            (None, sys::GGML_STATUS_SUCCESS) => return Ok(()),
            (None, sys::GGML_STATUS_ABORTED) => return Err(Error::Cancelled),
            (Some(logged), _) => logged,
            (None, sys::GGML_STATUS_ALLOC_FAILED) => "out of memory".into(),
            (None, _) => format!("status {status}"),
        };
        Err(Error::backend(format!("computing on {}", self.device.name()), cause))
    }

    pub(crate) fn buffer_bytes(&self) -> usize {
        let Some(raw) = &self.raw else { return 0 };
        // SAFETY: these are the scheduler's own back ends.
        let size = |&backend| unsafe { sys::ggml_backend_sched_get_buffer_size(raw.handle.as_ptr(), backend) };
        self.backends.handles.iter().map(size).sum()
    }

    fn create(&self, tensors: usize) -> Result<Raw> {
        // Smaller keys can have more nodes, as views come and go.
        let capacity = tensors + tensors / 2 + 64;
        // ggml does not check that allocation, and aborts later, so it is tried here first.
        let mut trial = Vec::<u8>::new();
        let tried = trial.try_reserve_exact(capacity.saturating_mul(SCRATCH_PER_TENSOR));
        drop(std::hint::black_box(trial));
        tried.map_err(|error| Error::backend(format!("scheduling {tensors} tensors"), error.to_string()))?;

        let (mut backends, mut handle) = (self.backends.handles.clone(), null_mut());
        // SAFETY: one or two live back ends, the CPU last; the system has just granted this much memory.
        unsafe {
            let count = backends.len() as i32;
            caught(
                "creating a scheduler",
                sys::ggml_try_backend_sched_new(backends.as_mut_ptr(), count, capacity, &mut handle),
            )?;
        }
        Ok(Raw { handle: NonNull::new(handle).ok_or_else(|| refused("creating a scheduler"))?, capacity })
    }

    /// Forgets the previous graph, and places the inputs on the device instead of copying them there in each run.
    fn prepare(&self, raw: &Raw, graph: &Lowered) {
        take_logged_error();
        // SAFETY: no graph is live; the inputs belong to `graph`, which fits the scheduler.
        unsafe {
            sys::ggml_backend_sched_reset(raw.handle.as_ptr());
            for &input in &graph.inputs {
                sys::ggml_backend_sched_set_tensor_backend(raw.handle.as_ptr(), input, self.backends.handles[0]);
            }
        }
    }

    fn tensor(&self, node: usize, bytes: usize) -> Result<Option<*mut sys::ggml_tensor>> {
        let tensor = *self.live.as_ref().and_then(|live| live.tensors.get(node)).ok_or_else(no_graph)?;
        // SAFETY: the tensor belongs to the live graph.
        if !tensor.is_null() && unsafe { sys::ggml_nbytes(tensor) } != bytes {
            return Err(Error::backend("copying a tensor", "its size is not the recorded one"));
        }
        Ok((!tensor.is_null()).then_some(tensor))
    }
}

fn no_graph() -> Error {
    Error::backend("running a plan", "it has no allocated graph")
}
