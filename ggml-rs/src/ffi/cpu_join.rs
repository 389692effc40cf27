//! Runs our own concatenation as a node of a ggml graph, on ggml's threads.

use std::ffi::{c_int, c_void};

use ggml_sys as sys;

use super::custom::{self, elements};
use crate::kernels::{Join, Queue};

type Raw = *mut sys::ggml_tensor;

/// What a node's function needs beside its tensors. It must outlive the graph, and stay where it is.
pub(super) struct JoinJob {
    widths: [usize; 2],
    queue: Queue,
}

impl JoinJob {
    /// For operands of these shapes, joined along `axis`.
    pub(super) fn new(shapes: [&[usize]; 2], axis: usize) -> Self {
        Self { widths: shapes.map(|shape| shape[axis..].iter().product()), queue: Queue::default() }
    }

    /// # Safety
    /// `parts` are dense F32 of the job's shapes, and `ne` is their join's. The graph will run on the CPU, and the context
    /// has room for one tensor.
    pub(super) unsafe fn node(&self, c: *mut sys::ggml_context, mut parts: [Raw; 2], ne: [i64; 4]) -> Raw {
        // SAFETY: the caller's promise.
        unsafe { custom::node(c, "concat", ne, &mut parts, compute, self) }
    }
}

unsafe extern "C" fn compute(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `node`, once its sources are computed and before they are reused.
    unsafe {
        let ([first, second, ..], job) = ((*result).src, &*job.cast::<JoinJob>());
        let join = Join { parts: [elements(first), elements(second)], widths: job.widths };
        join.run(&mut custom::worker(&*result, thread, threads, &job.queue));
    }
}
