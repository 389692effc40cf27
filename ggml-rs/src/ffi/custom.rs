//! What every node of our own kernels needs from ggml.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use ggml_sys as sys;

use crate::kernels::{Queue, Rows, Worker};

type Raw = *mut sys::ggml_tensor;

/// Takes the node, this thread's index, the number of threads, and the job.
pub(super) type Compute = unsafe extern "C" fn(Raw, c_int, c_int, *mut c_void);

/// A node with a dense F32 result, for which each thread calls `compute`. A profile shows it as `name`.
///
/// # Safety
/// `args` are at most eight tensors of the kinds that `compute` expects, as is `job`, which must outlive the graph and
/// stay where it is. The graph will run on the CPU, and the context has room for one tensor.
pub(super) unsafe fn node<Job>(
    c: *mut sys::ggml_context,
    name: &str,
    ne: [i64; 4],
    args: &mut [Raw],
    compute: Compute,
    job: &Job,
) -> Raw {
    let (job, name, count) = (ptr::from_ref(job).cast_mut().cast(), format!("{name}\0"), args.len() as c_int);
    let (f32, every_thread, args) = (sys::GGML_TYPE_F32, sys::GGML_N_TASKS_MAX, args.as_mut_ptr());
    // SAFETY: the caller's promise; the name is terminated.
    unsafe {
        let node =
            sys::ggml_custom_4d(c, f32, ne[0], ne[1], ne[2], ne[3], args, count, Some(compute), every_thread, job);
        sys::ggml_set_name(node, name.as_ptr().cast())
    }
}

/// # Safety
/// These are the arguments of the [`Compute`] call that is in progress, and `queue` is its job's own.
pub(super) unsafe fn worker<'w>(
    result: &'w sys::ggml_tensor,
    thread: c_int,
    threads: c_int,
    queue: &'w Queue,
) -> Worker<'w> {
    let length = result.ne.iter().product::<i64>() as usize;
    // SAFETY: the result is dense and shares no memory with its sources. ggml makes the call once on each of its
    // threads, and waits for all of them before the next node.
    unsafe { Worker::new(thread as usize, threads as usize, queue, result.data.cast(), length) }
}

/// Everything from a tensor's first element to its last.
///
/// # Safety
/// `tensor` is allocated in host memory, has elements of type `T`, and is not written during `'t`.
pub(super) unsafe fn elements<'t, T>(tensor: *const sys::ggml_tensor) -> &'t [T] {
    // SAFETY: the caller's promise; that span lies within one buffer.
    unsafe { slice::from_raw_parts((*tensor).data.cast(), sys::ggml_nbytes(tensor) / size_of::<T>()) }
}

/// A tensor of two axes.
///
/// # Safety
/// As for [`elements`], and `tensor` is F32 with dense rows.
pub(super) unsafe fn rows<'t>(tensor: *const sys::ggml_tensor) -> Rows<'t> {
    // SAFETY: the caller's promise.
    let (data, sys::ggml_tensor { ne, nb, .. }) = unsafe { (elements(tensor), &*tensor) };
    Rows { data, count: ne[1] as usize, width: ne[0] as usize, stride: nb[1] / size_of::<f32>() }
}
