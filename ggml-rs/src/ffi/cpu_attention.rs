//! Runs our own attention as a node of a ggml graph, on ggml's threads.

use std::ffi::{c_int, c_void};

use ggml_sys as sys;

use super::custom::{self, elements};
use crate::kernels::{Attention, Cached, Isa, Queue, Strided};

type Raw = *mut sys::ggml_tensor;

/// What a node's function needs beside its tensors. It must outlive the graph, and stay where it is.
pub(super) struct AttentionJob {
    isa: Option<Isa>,
    scale: f32,
    queue: Queue,
}

impl AttentionJob {
    pub(super) fn new(isa: Option<Isa>, scale: f32) -> Self {
        Self { isa, scale, queue: Queue::default() }
    }

    /// A node with the operands and the result of `ggml_flash_attn_ext`.
    ///
    /// # Safety
    /// The operands passed `Tensor::attend` and are laid out by head, with a head size that the kernel takes;
    /// the mask may be null. The graph will run on the CPU, and the context has room for one tensor.
    pub(super) unsafe fn node(&self, c: *mut sys::ggml_context, mut operands: [Raw; 4]) -> Raw {
        // SAFETY: the caller's promise.
        unsafe {
            let [size, queries, heads, batch] = (*operands[0]).ne;
            let function = if (*operands[1]).type_ == sys::GGML_TYPE_F16 { compute::<u16> } else { compute::<f32> };
            custom::node(c, "attend", [size, heads, queries, batch], &mut operands, function, self)
        }
    }
}

/// # Safety
/// As for [`elements`].
unsafe fn strided<T>(tensor: &sys::ggml_tensor) -> Strided<'_, T> {
    let strides = [3, 2, 1].map(|axis| if tensor.ne[axis] == 1 { 0 } else { tensor.nb[axis] / size_of::<T>() });
    // SAFETY: the caller's promise.
    Strided { data: unsafe { elements(tensor) }, strides }
}

unsafe extern "C" fn compute<T: Cached>(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `node`, which was promised these types, once its sources are computed
    // and before they are reused.
    unsafe {
        let (result, job) = (&*result, &*job.cast::<AttentionJob>());
        let ([q, k, v], mask) =
            ([0, 1, 2].map(|at| &*result.src[at]), result.src[3].as_ref().map(|mask| strided(mask)));
        let [size, heads, queries, batch] = result.ne.map(|size| size as usize);
        let (q, keys, values, scale) = (strided(q), strided::<T>(k), strided(v), job.scale);
        let (key_count, sharing) = (k.ne[1] as usize, heads / k.ne[2] as usize);
        let mut worker = custom::worker(result, thread, threads, &job.queue);
        Attention { q, keys, values, mask, batch, queries, heads, sharing, key_count, size, scale }
            .run(job.isa, &mut worker);
    }
}
