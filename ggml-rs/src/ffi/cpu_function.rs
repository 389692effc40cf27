//! Runs our own elementwise functions as nodes of a ggml graph, on ggml's threads.

use std::ffi::{c_int, c_void};

use ggml_sys as sys;

use super::custom::{self, elements};
use crate::graph::Unary;
use crate::kernels::{Function, Isa, Queue};

type Raw = *mut sys::ggml_tensor;

/// What a node's function needs beside its tensors. It must outlive the graph, and stay where it is.
pub(super) struct FunctionJob {
    isa: Isa,
    function: Function,
    queue: Queue,
}

impl FunctionJob {
    /// `None` for an op that is left to ggml.
    pub(super) fn new(isa: Isa, op: Unary) -> Option<Self> {
        let function = match op {
            Unary::Elu => Function::Elu,
            Unary::Gelu => Function::Gelu,
            Unary::Sigmoid => Function::Sigmoid,
            Unary::Tanh => Function::Tanh,
            _ => return None,
        };
        Some(Self { isa, function, queue: Queue::default() })
    }

    /// # Safety
    /// `x` is dense F32. The graph will run on the CPU, and the context has room for one tensor.
    pub(super) unsafe fn node(&self, c: *mut sys::ggml_context, x: Raw) -> Raw {
        // SAFETY: the caller's promise.
        unsafe { custom::node(c, &format!("{:?}", self.function).to_lowercase(), (*x).ne, &mut [x], compute, self) }
    }
}

unsafe extern "C" fn compute(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `node`, once its source is computed and before that is reused.
    unsafe {
        let (x, job) = (elements((*result).src[0]), &*job.cast::<FunctionJob>());
        job.function.run(job.isa, x, &mut custom::worker(&*result, thread, threads, &job.queue));
    }
}
