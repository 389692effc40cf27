//! Runs `crate::kernels` on packed matrices, as nodes of a ggml graph and on ggml's threads.

use std::ffi::{c_int, c_void};

use ggml_sys as sys;

use super::context::extents;
use super::custom::{self, Compute, elements};
use crate::graph::{Before, Fused};
use crate::kernels::{Activation, Packing, Product, Queue};

type Raw = *mut sys::ggml_tensor;

/// What a node's function needs beside its tensors. It must outlive the graph, and stay where it is.
pub(super) struct Job {
    packing: Packing,
    /// `None` for a look-up.
    fused: Option<Fused>,
    queue: Queue,
}

impl Job {
    pub(super) fn new(packing: Packing, fused: Option<Fused>) -> Self {
        Self { packing, fused, queue: Queue::default() }
    }

    /// A node with an F32 result of `shape`.
    ///
    /// # Safety
    /// `args` are the packed storage and then those of a checked `Op::Product`, or a look-up's checked indices. The
    /// graph will run on the CPU, and the context has room for one tensor.
    pub(super) unsafe fn node(&self, c: *mut sys::ggml_context, args: &mut [Raw], shape: &[usize]) -> Raw {
        let (function, work): (Compute, _) = match self.fused {
            Some(fused) => (multiply, if fused.window.taps > 1 { "conv1d" } else { "linear" }),
            None => (look_up, "look_up"),
        };
        // SAFETY: the caller's promise; a product has at most eight arguments.
        unsafe { custom::node(c, &format!("{work} {}", self.packing.dtype), extents(shape), args, function, self) }
    }
}

unsafe extern "C" fn multiply(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: ggml calls this with a tensor from `Job::node`, once its sources are computed and before they are reused.
    let (result, job, matrix) = unsafe { (&*result, &*job.cast::<Job>(), elements((*result).src[0])) };
    let (Some(fused), mut sources) = (job.fused, result.src[1..].iter()) else { return };
    let mut next = || {
        let source = *sources.next().expect("a node has room for every operand");
        // SAFETY: as above; `fused` says how many operands there are, and each is F32 with dense rows.
        unsafe { custom::rows(source) }
    };
    let x = next();
    let activation = match fused.before {
        Before::Nothing => Activation::None,
        Before::LeakyRelu { slope } => Activation::LeakyRelu { slope },
        Before::Snake => Activation::Snake { alpha: next().data, inverse: next().data },
        Before::AffineSnake => {
            Activation::AffineSnake { scale: next().data, shift: next().data, alpha: next().data, inverse: next().data }
        }
        Before::RmsNorm { eps } => Activation::RmsNorm { eps, gain: next().data },
        Before::SwiGlu => Activation::SwiGlu { up: next() },
    };
    let (bias, residual) = (fused.has_bias.then(|| next().data), fused.has_residual.then(&mut next));
    let (packing, window) = (job.packing, fused.window);
    let rows = result.ne.iter().product::<i64>() as usize / packing.outputs;
    // SAFETY: these are this call's arguments, and its job's queue.
    let mut worker = unsafe { custom::worker(result, thread, threads, &job.queue) };
    Product { packing, matrix, x, activation, window, rows, bias, residual }.run(&mut worker);
}

unsafe extern "C" fn look_up(result: Raw, thread: c_int, threads: c_int, job: *mut c_void) {
    // SAFETY: as in `multiply`; the second source is a dense list of indices.
    let (result, packing, matrix, indices) = unsafe {
        (&*result, (*job.cast::<Job>()).packing, elements((*result).src[0]), elements::<u32>((*result).src[1]))
    };
    let mut row = Vec::<u32>::new();
    for (at, &index) in indices.iter().enumerate().skip(thread as usize).step_by(threads as usize) {
        row.resize(packing.row_bytes().div_ceil(4), 0);
        packing.unpack_row(matrix, index as usize, bytemuck::cast_slice_mut(&mut row));
        // SAFETY: `row` holds one row in whole, aligned blocks of a type in ggml's table, and the result has a row for
        // each index, which only this thread writes.
        unsafe {
            let out = result.data.cast::<f32>().add(at * packing.inputs);
            match (*sys::ggml_get_type_traits(packing.dtype.id())).to_float {
                Some(to_float) => to_float(row.as_ptr().cast(), out, packing.inputs as i64),
                None => out.copy_from_nonoverlapping(row.as_ptr().cast(), packing.inputs),
            }
        }
    }
}
