//! Takes turns on RPC workers.
//!
//! A worker remembers each device's last graph, and ggml asks it to run that again instead of sending it. ggml takes no
//! lock for this, and does not know that freeing any buffer makes the worker forget. Either mistake aborts.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ggml_sys as sys;

use super::context::Context;
use super::cuda_graphs::capture_empty_graph;
use super::lower::Lowered;
use super::{Backends, RawDevice};
use crate::Result;

/// For a worker's devices, by their handles' addresses, the id of the graph that each remembers.
pub(super) type Remembered = Mutex<Graphs>;
type Graphs = BTreeMap<usize, u64>;

/// The sole use of the workers behind some devices, if there are any.
pub(super) struct Turn(Vec<(&'static Remembered, MutexGuard<'static, Graphs>)>);

impl Turn {
    fn take(devices: &[&'static RawDevice]) -> Self {
        let mut workers: Vec<_> = devices.iter().filter_map(|device| Some(&device.worker?.graphs)).collect();
        workers.sort_by_key(|&worker| std::ptr::from_ref(worker));
        workers.dedup_by_key(|worker| std::ptr::from_ref(*worker));
        Self(
            workers.into_iter().map(|worker| (worker, worker.lock().unwrap_or_else(PoisonError::into_inner))).collect(),
        )
    }

    /// For a call that may free a buffer.
    pub(super) fn to_free(devices: &[&'static RawDevice]) -> Self {
        let mut turn = Self::take(devices);
        turn.0.iter_mut().for_each(|(_, remembered)| remembered.clear());
        turn
    }

    /// For a compute of `graph`, by a caller that has the sole use of `backends`.
    pub(super) fn to_compute(backends: &Backends, graph: &Lowered) -> Result<Self> {
        let mut turn = Self::take(&backends.devices);
        for (worker, remembered) in &mut turn.0 {
            for (at, device) in backends.devices.iter().enumerate() {
                let is_its = device.worker.is_some_and(|own| std::ptr::eq(&own.graphs, *worker));
                if !is_its || remembered.get(&device.handle.addr()) == Some(&graph.id) {
                    continue;
                }
                // This also makes ggml send the graph whole. The worker may have a CUDA device.
                for split in graph.splits.iter().filter(|split| split.backend == at) {
                    let context = Context::new(1)?;
                    // SAFETY: the back end and the new tensor are live, and ours alone.
                    unsafe {
                        capture_empty_graph(
                            backends.running[at].0,
                            context.tensor(sys::GGML_TYPE_F32, &[1]),
                            split.nodes,
                        )?
                    };
                    remembered.insert(device.handle.addr(), graph.id);
                }
            }
        }
        Ok(turn)
    }
}
