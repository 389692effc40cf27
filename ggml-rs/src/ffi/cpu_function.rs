//! Runs our own elementwise functions as nodes of a ggml graph, on ggml's threads.

use std::ffi::{c_int, c_void};
use std::ptr;

use ggml_sys as sys;

use super::packed::elements;
use crate::graph::Unary;
use crate::kernels::{Function, Isa, Queue, Worker};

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
            Unary::Gelu => Function::Gelu,
            Unary::Sigmoid => Function::Sigmoid,
            Unary::Tanh => Function::Tanh,
            _ => return None,
        };
        Some(Self { isa, function, queue: Queue::default() })
    }

    /// # Safety
    /// `x` is dense F32. The graph will run on the CPU, and the context has room for one tensor.
    pub(super) unsafe fn node(&self, c: *mut sys::ggml_context, mut x: Raw) -> Raw {
        let (job, name) = (ptr::from_ref(self).cast_mut().cast(), format!("{:?}\0", self.function).to_lowercase());
        let (f32, every_thread) = (sys::GGML_TYPE_F32, sys::GGML_N_TASKS_MAX);
        // SAFETY: the caller's promise; the name is terminated.
        unsafe {
            let ne = (*x).ne;
            let node =
                sys::ggml_custom_4d(c, f32, ne[0], ne[1], ne[2], ne[3], &mut x, 1, Some(compute), every_thread, job);
            sys::ggml_set_name(node, name.as_ptr().cast())
        }
    }
}

unsafe extern "C" fn compute(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `node`, once its source is computed and before that is reused. It does
    // so once on each of its threads, and waits for all of them before the next node. The result is as large as the
    // source, and shares no memory with it.
    unsafe {
        let (x, job) = (elements((*result).src[0]), &*job.cast::<FunctionJob>());
        let mut worker = Worker::new(thread as usize, threads as usize, &job.queue, (*result).data.cast(), x.len());
        job.function.run(job.isa, x, &mut worker);
    }
}
