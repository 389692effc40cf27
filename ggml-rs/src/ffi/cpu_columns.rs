//! Runs our own column sums as nodes of a ggml graph, on ggml's threads.

use std::ffi::{c_int, c_void};

use ggml_sys as sys;

use super::custom::{self, elements, rows};
use crate::kernels::{ColumnSums, Isa, Queue};

type Raw = *mut sys::ggml_tensor;

/// What a node's function needs beside its tensors. It must outlive the graph, and stay where it is.
pub(super) struct ColumnsJob {
    isa: Isa,
    queue: Queue,
}

impl ColumnsJob {
    pub(super) fn new(isa: Isa) -> Self {
        Self { isa, queue: Queue::default() }
    }

    /// # Safety
    /// `args` are those of a checked `Op::ColumnSums`. The graph will run on the CPU, and the context has room for one
    /// tensor.
    pub(super) unsafe fn node(&self, c: *mut sys::ggml_context, args: &mut [Raw]) -> Raw {
        // SAFETY: the caller's promise.
        unsafe { custom::node(c, "column_sums", [(*args[0]).ne[0], 1, 1, 1], args, compute, self) }
    }
}

unsafe extern "C" fn compute(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `node`, once its sources are computed and before they are reused. They
    // are F32 with dense rows, and ggml leaves the second null if there is none.
    unsafe {
        let ([x, centres, ..], job) = ((*result).src, &*job.cast::<ColumnsJob>());
        let sums = ColumnSums { x: rows(x), centres: (!centres.is_null()).then(|| elements(centres)) };
        sums.run(job.isa, &mut custom::worker(&*result, thread, threads, &job.queue));
    }
}
