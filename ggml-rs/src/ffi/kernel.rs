//! The one adapter that runs a [`Kernel`] as a node of a ggml graph.
//!
//! The node is a `GGML_OP_CUSTOM` that points to a [`Job`]. ggml's CPU back end calls [`compute`] on each of its threads;
//! a back end of ours for another device would read the same job, and launch its own code for that kernel.

use std::any::Any;
use std::ffi::{CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use ggml_sys as sys;

use super::context::extents;
use super::quantize::dequantize;
use crate::DType;
use crate::kernels::{Kernel, Launch, MAX_OPERANDS, Queue, Source, Worker};

type Raw = *mut sys::ggml_tensor;

/// The name and the message of the first kernel of a graph that panicked. The graph must not run again.
pub(super) type Panic = Arc<OnceLock<(String, String)>>;

/// What a node needs beside its tensors.
pub(super) struct Job {
    kernel: Kernel,
    queue: Queue,
    panic: Panic,
}

impl Job {
    pub(super) fn new(kernel: Kernel, panic: Panic) -> Arc<Self> {
        Arc::new(Self { kernel, queue: Queue::default(), panic })
    }

    /// A node with a dense F32 result of `shape`.
    ///
    /// # Safety
    /// `operands` are live and at most [`MAX_OPERANDS`]. This job serves no other node, and outlives the graph. The
    /// context has room for one tensor.
    pub(super) unsafe fn node(
        self: &Arc<Self>,
        c: *mut sys::ggml_context,
        operands: &mut [Raw],
        shape: &[usize],
    ) -> Raw {
        let [ne0, ne1, ne2, ne3] = extents(shape);
        let name = CString::new(self.kernel.name()).unwrap_or_default();
        let job = Arc::as_ptr(self).cast_mut().cast();
        let (count, operands) = (operands.len() as c_int, operands.as_mut_ptr());
        let (f32, every_thread) = (sys::GGML_TYPE_F32, sys::GGML_N_TASKS_MAX);
        // SAFETY: the caller's promise; the name is terminated.
        unsafe {
            let node =
                sys::ggml_custom_4d(c, f32, ne0, ne1, ne2, ne3, operands, count, Some(compute), every_thread, job);
            sys::ggml_set_name(node, name.as_ptr())
        }
    }
}

unsafe extern "C" fn compute(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `Job::node`, and with that job.
    let (result, job) = unsafe { (&*result, &*job.cast::<Job>()) };
    // ggml's own ops go on with whatever the results hold, which is harmless: every computed index is clamped.
    if job.panic.get().is_some() {
        return;
    }
    let mut operands = [Source::default(); MAX_OPERANDS];
    let count = result.src.iter().take_while(|source| !source.is_null()).count();
    for (operand, &source) in operands.iter_mut().zip(&result.src[..count]) {
        // SAFETY: each source is in host memory, has been computed, and is not reused before this node has ended.
        *operand = unsafe { describe(&*source) };
    }
    let sizes = result.ne.map(|size| size as usize);
    // SAFETY: the result is dense and shares no memory with its sources. ggml makes this call once on each of its
    // threads, and waits for all of them before the next node.
    let mut worker = unsafe {
        Worker::new(thread as usize, threads as usize, &job.queue, result.data.cast(), sizes.iter().product())
    };
    let launch = Launch { operands: &operands[..count], sizes, dequantize };
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| job.kernel.run(&launch, &mut worker))) {
        let _ = job.panic.set((job.kernel.name(), message(payload)));
    }
}

/// # Safety
/// `tensor` is allocated in host memory, and is not written while it is borrowed.
unsafe fn describe(tensor: &sys::ggml_tensor) -> Source<'_> {
    // SAFETY: the caller's promise; that span lies within one buffer.
    let bytes = unsafe { slice::from_raw_parts(tensor.data.cast(), sys::ggml_nbytes(ptr::from_ref(tensor))) };
    let dtype = [DType::F32, DType::F16, DType::Q8_0].into_iter().find(|dtype| dtype.id() == tensor.type_);
    Source { bytes, sizes: tensor.ne.map(|size| size as usize), strides: tensor.nb, dtype }
}

fn message(payload: Box<dyn Any + Send>) -> String {
    payload.downcast::<String>().map(|text| *text).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().unwrap_or(&"no message").to_string();
        // Dropping a value of the user's could panic again.
        std::mem::forget(payload);
        text
    })
}
