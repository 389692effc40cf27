//! Keeps one captured CUDA graph from being updated into another.
//!
//! ggml captures a graph that runs twice as a CUDA graph, under the address of its first node. When a new graph has that
//! address, it has the driver update the old capture. If the two differ only in which kernels they launch, the driver
//! accepts, and the result is wrong where one of cuBLAS's Hopper kernels gives way to an older one. An empty capture
//! cannot be updated into any other, so one is put in between.

use ggml_sys as sys;

use super::computed;
use super::context::Context;
use crate::Result;

/// Has `backend` capture an empty graph under the address of `node`, which is not computed. A worker's address for it depends on
/// the number of nodes in its graph, which is `count`.
///
/// # Safety
/// Both are live, and no other thread uses them.
pub(super) unsafe fn capture_empty_graph(
    backend: sys::ggml_backend_t,
    node: *mut sys::ggml_tensor,
    count: usize,
) -> Result<()> {
    let context = Context::new(count)?;
    // SAFETY: the caller's promise; the graph has room for the nodes. Every back end skips one with no op.
    unsafe {
        let graph = sys::ggml_new_graph_custom(context.raw, count, false);
        (0..count).for_each(|_| sys::ggml_graph_add_node(graph, node));
        let op = std::mem::replace(&mut (*node).op, sys::GGML_OP_NONE);
        let captured = (0..2).try_for_each(|_| {
            computed("resetting a CUDA graph", |status| sys::ggml_try_backend_graph_compute(backend, graph, status))
        });
        (*node).op = op;
        captured
    }
}

#[cfg(all(test, feature = "strict-device"))]
mod tests {
    use super::*;
    use crate::ffi::backends::Backend;
    use crate::testing::{Fault, StrictDevice, StrictOptions};

    #[test]
    fn a_failed_compute_is_an_error_and_leaves_the_node_as_it_was() {
        for (fault, nth) in [(Fault::Compute, 1), (Fault::Compute, 2), (Fault::LateCompute, 2)] {
            let strict = StrictDevice::new(StrictOptions::default()).unwrap();
            let (backend, context) = (Backend::start(strict.device().raw).unwrap(), Context::new(2).unwrap());
            strict.fail(fault, nth);
            // SAFETY: two tensors, in a context and on a back end that are this test's own.
            unsafe {
                let node = sys::ggml_sqr(context.raw, context.tensor(sys::GGML_TYPE_F32, &[1]));
                let error = capture_empty_graph(backend.0, node, 1).unwrap_err().to_string();
                assert!(error.contains("injected") && (*node).op == sys::GGML_OP_SQR, "{error}");
            }
        }
    }
}
