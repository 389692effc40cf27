//! One ggml scheduler with at most one live graph.
//!
//! The rules that it keeps: a graph goes to the scheduler once, because splitting rewrites it; each new graph is planned
//! afresh on a twin, because ggml would reuse the plan of any graph with the same node sizes; and after a failed
//! allocation the scheduler is dropped, because its plan outlives its buffer.

use std::ptr::null_mut;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use ggml_sys as sys;

use super::backends::Backend;
use super::buffer::{BUDGETED_BYTES, ask_for_huge_pages};
use super::cuda_graphs::capture_empty_graph;
use super::exit::{Call, Owned, note_use};
use super::lower::Lowered;
use super::stopwatch::time_node;
use super::turns::Turn;
use super::uploads::Uploads;
use super::{Backends, Received, Storage, caught, computed, refused, rpc, take_logged_error};
use crate::ir::Program;
use crate::memory::host;
use crate::{Cancel, Device, DeviceKind, Error, Profile, Result};

/// The address space that ggml's scheduler takes for each tensor, to describe up to 60 copies of it.
const SCRATCH_PER_TENSOR: usize = 64 * size_of::<sys::ggml_tensor>();

pub(crate) struct Scheduler {
    raw: Option<Raw>,
    live: Option<Lowered>,
    /// Whether the live graph has run for a profile.
    was_timed: bool,
    /// If the live graph runs on CUDA alone.
    uploads: Option<Uploads>,
    device: Device,
    pub(crate) backends: Arc<Backends>,
}

// SAFETY: nothing here is tied to a thread, and the shared back ends are used only under `&mut Session`.
unsafe impl Send for Scheduler {}

struct Raw {
    owned: Owned<sys::ggml_backend_sched>,
    /// The most tensors that a graph may have.
    capacity: usize,
}

impl Scheduler {
    pub(crate) fn new(device: Device, backends: Arc<Backends>) -> Self {
        Self { raw: None, live: None, was_timed: false, uploads: None, device, backends }
    }

    /// Plans `program` and grows the buffers to fit it. No graph is live afterwards.
    pub(crate) fn reserve(&mut self, program: &Program, stored: &[Arc<Storage>]) -> Result<()> {
        self.live = None;
        let _call = Call::begin()?;
        let twin = Lowered::new(program, stored, &self.backends)?;
        let held = self.buffer_sizes();
        let raw = match self.raw.take() {
            Some(raw) if raw.capacity >= twin.tensor_count => raw,
            _ => self.create(twin.tensor_count)?,
        };
        let mut reserved = false;
        self.prepare(&raw, &twin);
        // SAFETY: the graph is new, fits the scheduler, and has only nodes that some back end supports.
        unsafe {
            let _turn = Turn::to_free(&self.backends.devices);
            caught(
                "reserving memory",
                sys::ggml_try_backend_sched_reserve(raw.owned.handle, twin.graph, &mut reserved),
            )?
        };
        self.backends.check_workers()?;
        if !reserved {
            return Err(refused(format!("reserving a compute buffer on {}", self.device.name())));
        }
        self.raw = Some(raw);
        self.check_budgets(&held)
    }

    /// The host and Metal grant more than they have, so buffers that grew are checked afterwards, while still untouched.
    fn check_budgets(&mut self, held: &[usize]) -> Result<()> {
        for ((device, bytes), &held) in self.backends.devices.iter().zip(self.buffer_sizes()).zip(held) {
            let over = match device.kind {
                DeviceKind::Cpu if bytes > held.max(BUDGETED_BYTES) => {
                    host::unfilled().map_or_else(|| device.memory().map(|(free, _)| free), Ok)? < bytes as u64
                }
                _ if device.quirks.overcommits && bytes > held => !Device::from_raw(device).has_room(1)?,
                _ => false,
            };
            if over {
                self.raw = None;
                return Err(Device::from_raw(device).out_of_memory("the compute buffer", bytes as u64));
            }
        }
        Ok(())
    }

    /// Makes `program` the live graph.
    pub(crate) fn allocate(&mut self, program: &Program, stored: &[Arc<Storage>]) -> Result<()> {
        let _call = Call::begin()?;
        self.reserve(program, stored)?;
        let mut lowered = Lowered::new(program, stored, &self.backends)?;
        for split in lowered.splits.iter().filter(|own| self.backends.devices[own.backend].quirks.confuses_cuda_graphs)
        {
            // SAFETY: the graph is new, and the caller holds the session.
            unsafe { capture_empty_graph(self.backends.running[split.backend].0, split.first, 1)? };
        }
        let raw = self.raw.take().ok_or_else(no_graph)?;
        let mut allocated = false;
        self.prepare(&raw, &lowered);
        // SAFETY: the graph is new, and its twin was just planned.
        unsafe {
            let _turn = Turn::to_free(&self.backends.devices);
            let exception = sys::ggml_try_backend_sched_alloc_graph(raw.owned.handle, lowered.graph, &mut allocated);
            caught("allocating a graph", exception)?;
        }
        self.backends.check_workers()?;
        if !allocated || !lowered.is_backed() {
            return Err(refused("allocating a graph"));
        }
        let cpu = self.backends.devices.len() - 1;
        // SAFETY: every tensor has a buffer, and a computed one that is no view lies in its back end's compute buffer.
        unsafe {
            let mut on_cpu = lowered.placed.iter().filter(|&&(_, backend)| backend == cpu).map(|&(tensor, _)| &*tensor);
            if let Some(node) = on_cpu.find(|tensor| tensor.op != sys::GGML_OP_NONE && tensor.view_src.is_null()) {
                ask_for_huge_pages(node.buffer);
            }
        }
        let constants = std::mem::take(&mut lowered.constants);
        // The scheduler would copy an input to another back end without waiting for its upload.
        let is_on_cuda = self.backends.devices[0].kind == DeviceKind::Cuda
            && lowered.placed.iter().all(|&(_, backend)| backend == 0)
            && !lowered.splits.is_empty();
        let inputs = lowered.inputs.iter().filter(|input| !input.is_null());
        // SAFETY: the graph has just been allocated, and the uploads are used only while it is live.
        unsafe {
            self.uploads = is_on_cuda.then(|| Uploads::new(inputs.chain(constants.iter().map(|own| &own.0)).copied()));
            constants.iter().try_for_each(|(tensor, words)| self.upload(*tensor, bytemuck::cast_slice(&words.0)))?;
        }
        (self.raw, self.live, self.was_timed) = (Some(raw), Some(lowered), false);
        Ok(())
    }

    /// Sets an input of the live graph. One that nothing reads has no memory, and is skipped.
    pub(crate) fn set_input(&mut self, slot: usize, bytes: &[u8]) -> Result<()> {
        let _call = Call::begin()?;
        let inputs = &self.live.as_ref().ok_or_else(no_graph)?.inputs;
        let Some(&tensor) = inputs.get(slot).filter(|tensor| !tensor.is_null()) else { return Ok(()) };
        // SAFETY: the live graph is allocated.
        unsafe { self.upload(tensor, bytes) }
    }

    /// # Safety
    /// `tensor` is an allocated leaf of the latest graph, and the caller holds a [`Call`].
    unsafe fn upload(&mut self, tensor: *mut sys::ggml_tensor, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise, and the size is checked first.
        unsafe {
            check_size(tensor, bytes)?;
            if self.uploads.as_mut().is_some_and(|uploads| uploads.set((*tensor).data.addr(), bytes)) {
                return Ok(());
            }
            let exception = sys::ggml_try_backend_tensor_set(tensor, bytes.as_ptr().cast(), 0, bytes.len());
            caught("uploading an input", exception)
        }
    }

    /// Brings back the outputs that [`Self::compute`] has not.
    pub(crate) fn read_outputs(&mut self, results: &mut [Received]) -> Result<()> {
        let (call, live) = (Call::begin()?, self.live.as_ref().ok_or_else(no_graph)?);
        for (&tensor, received) in live.outputs.iter().zip(results) {
            if self.uploads.is_some() && received.is_pinned() {
                continue;
            }
            let bytes = received.bytes_mut();
            // SAFETY: the live graph is allocated, and the size is checked first.
            unsafe {
                check_size(tensor, bytes)?;
                let exception = sys::ggml_try_backend_tensor_get(tensor, bytes.as_mut_ptr().cast(), 0, bytes.len());
                caught("reading an output", exception)?;
            }
            if self.uploads.is_some() {
                received.note_copy(self.backends.devices[0], &call);
            }
        }
        self.backends.check_workers()
    }

    /// Runs the live graph and waits for it. The caller has set every input, so all indices are in range.
    ///
    /// On CUDA, the copies to pinned results follow the graph in its stream.
    pub(crate) fn compute(&mut self, results: &mut [Received]) -> Result<()> {
        let _call = Call::begin()?;
        let live = self.live.as_ref().ok_or_else(no_graph)?;
        // A worker aborts on a graph with no ops.
        if live.is_empty() {
            return Ok(());
        }
        if self.device.raws().all(|device| !device.quirks.sends_by_recursion) {
            let timed = Profile::is_recording();
            if timed && !std::mem::replace(&mut self.was_timed, true) {
                // Each node is about to be a graph of its own.
                for (_, backend) in self
                    .backends
                    .devices
                    .iter()
                    .zip(&self.backends.running)
                    .filter(|(device, _)| device.quirks.confuses_cuda_graphs)
                {
                    // SAFETY: the graph is idle, and the caller holds the session.
                    live.nodes().try_for_each(|node| unsafe { capture_empty_graph(backend.0, node, 1) })?;
                }
            }
            return self.compute_here(timed, results);
        }
        let (_turn, started) = (Turn::to_compute(&self.backends, live)?, Instant::now());
        let outcome = thread::scope(|scope| {
            let compute = Cancel::carried(|| self.compute_here(false, results));
            let sender = thread::Builder::new().stack_size(rpc::STACK_BYTES).spawn_scoped(scope, compute);
            let sender = sender.map_err(|error| Error::backend("starting a thread", error.to_string()))?;
            sender.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        Profile::add("graph with a worker", started.elapsed());
        outcome
    }

    fn compute_here(&mut self, timed: bool, results: &mut [Received]) -> Result<()> {
        let (Some(raw), Some(live)) = (&self.raw, &self.live) else { return Err(no_graph()) };
        let (_run, action) = (self.backends.begin_run(live.uses_cpu)?, format!("computing on {}", self.device.name()));
        // SAFETY: the scheduler is idle, and the callback takes no data.
        unsafe { sys::ggml_backend_sched_set_eval_callback(raw.owned.handle, timed.then_some(time_node), null_mut()) };
        let (scheduler, first) = (raw.owned.handle, self.backends.running[0].0);
        // SAFETY: this is the graph that the scheduler allocated, and it keeps its weights and states alive. With uploads
        // it is all on CUDA, which throws nothing as it copies. Sizes are checked first, and every copy is waited for.
        let outcome = unsafe {
            let mut pinned = Vec::new();
            if let Some(uploads) = &mut self.uploads {
                for (&tensor, received) in live.outputs.iter().zip(results).filter(|own| own.1.is_pinned()) {
                    let bytes = received.bytes_mut();
                    check_size(tensor, bytes)?;
                    pinned.push((tensor, bytes));
                }
                uploads.send(first);
            }
            computed(&action, |status| {
                let exception = sys::ggml_try_backend_sched_graph_compute_async(scheduler, live.graph, status);
                for (tensor, bytes) in pinned {
                    sys::ggml_backend_tensor_get_async(first, tensor, bytes.as_mut_ptr().cast(), 0, bytes.len());
                }
                if exception.is_null() { sys::ggml_try_backend_sched_synchronize(scheduler) } else { exception }
            })
        };
        self.backends.devices.iter().for_each(|device| note_use(device));
        if let Some((kernel, message)) = live.panic.get() {
            return Err(Error::backend(format!("the op `{kernel}`"), format!("it panicked: {message}")));
        }
        self.backends.check_workers().and(outcome)
    }

    pub(crate) fn buffer_bytes(&self) -> usize {
        self.buffer_sizes().into_iter().sum()
    }

    /// By back end.
    fn buffer_sizes(&self) -> Vec<usize> {
        let (Some(raw), Ok(_call)) = (&self.raw, Call::begin()) else { return vec![0; self.backends.running.len()] };
        // SAFETY: these are the scheduler's own back ends.
        let size = |backend: &Backend| unsafe { sys::ggml_backend_sched_get_buffer_size(raw.owned.handle, backend.0) };
        self.backends.running.iter().map(size).collect()
    }

    fn create(&self, tensors: usize) -> Result<Raw> {
        // Smaller keys can have more nodes, as views come and go.
        let capacity = tensors + tensors / 2 + 64;
        // ggml does not check that allocation, and aborts later, so it is tried here first.
        let mut trial = Vec::<u8>::new();
        let tried = trial.try_reserve_exact(capacity.saturating_mul(SCRATCH_PER_TENSOR));
        drop(std::hint::black_box(trial));
        tried.map_err(|error| Error::backend(format!("scheduling {tensors} tensors"), error.to_string()))?;

        let mut backends: Vec<_> = self.backends.running.iter().map(|backend| backend.0).collect();
        let mut handle = null_mut();
        // SAFETY: no more live back ends than `Device::group` allows, the CPU last; the system has just granted this much memory.
        unsafe {
            let count = backends.len() as i32;
            caught(
                "creating a scheduler",
                sys::ggml_try_backend_sched_new(backends.as_mut_ptr(), count, capacity, &mut handle),
            )?;
        }
        if handle.is_null() {
            return Err(refused("creating a scheduler"));
        }
        // SAFETY: the scheduler is ours, and idle outside calls; `Scheduler` drops it before the back ends.
        let owned = unsafe {
            Owned::new(handle, |raw| _ = sys::ggml_try_backend_sched_free(raw.cast()), &self.backends.devices)
        };
        Ok(Raw { owned, capacity })
    }

    /// Forgets the previous graph, and tells the scheduler where each tensor of this one goes.
    fn prepare(&self, raw: &Raw, graph: &Lowered) {
        take_logged_error();
        // SAFETY: no graph is live; the tensors belong to `graph`, which fits the scheduler.
        unsafe {
            sys::ggml_backend_sched_reset(raw.owned.handle);
            for &(tensor, backend) in &graph.placed {
                sys::ggml_backend_sched_set_tensor_backend(raw.owned.handle, tensor, self.backends.running[backend].0);
            }
        }
    }
}

/// # Safety
/// `tensor` is live.
unsafe fn check_size(tensor: *mut sys::ggml_tensor, bytes: &[u8]) -> Result<()> {
    // SAFETY: the caller's promise.
    let fits = unsafe { sys::ggml_nbytes(tensor) } == bytes.len();
    if fits { Ok(()) } else { Err(Error::backend("copying a tensor", "its size is not the recorded one")) }
}

fn no_graph() -> Error {
    Error::backend("running a plan", "it has no allocated graph")
}
