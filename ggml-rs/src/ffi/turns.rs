//! Takes turns on RPC workers.
//!
//! A worker remembers each device's last graph, and ggml asks it to run that again instead of sending it. ggml takes no
//! lock for this, and does not know that freeing any buffer makes the worker forget. Either mistake aborts.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ggml_sys as sys;

use super::context::Context;
use super::{Backends, RawDevice};
use crate::Result;

/// One worker's devices, by their handles' addresses, whose last graph is the one that ggml thinks it is.
pub(super) type Remembered = Mutex<Vec<usize>>;

/// The sole use of the workers behind some devices, if there are any.
pub(super) struct Turn(Vec<(&'static Remembered, MutexGuard<'static, Vec<usize>>)>);

impl Turn {
    fn take(devices: &[&'static RawDevice]) -> Self {
        let mut workers: Vec<_> = devices.iter().filter_map(|device| device.worker).collect();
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

    /// For a compute, by a caller that has the sole use of `backends`.
    pub(super) fn to_compute(backends: &Backends) -> Result<Self> {
        let mut turn = Self::take(&backends.devices);
        for (worker, remembered) in &mut turn.0 {
            for (device, backend) in backends.devices.iter().zip(&backends.running) {
                let is_its = device.worker.is_some_and(|own| std::ptr::eq(own, *worker));
                if is_its && !remembered.contains(&device.handle.addr()) {
                    // SAFETY: the back end is live, and ours alone.
                    unsafe { compute_nothing(backend.0)? };
                    remembered.push(device.handle.addr());
                }
            }
        }
        Ok(turn)
    }
}

/// Makes ggml send the next graph whole, as it is then not the last.
///
/// # Safety
/// `backend` is live, and no other thread uses it.
unsafe fn compute_nothing(backend: sys::ggml_backend_t) -> Result<()> {
    let context = Context::new(2)?;
    // SAFETY: two tensors, and a graph of them. Every back end skips a view, so it needs no memory.
    unsafe {
        let graph = sys::ggml_new_graph_custom(context.raw, 2, false);
        sys::ggml_build_forward_expand(
            graph,
            sys::ggml_reshape_1d(context.raw, context.tensor(sys::GGML_TYPE_F32, &[1]), 1),
        );
        sys::ggml_backend_graph_compute(backend, graph);
    }
    Ok(())
}
