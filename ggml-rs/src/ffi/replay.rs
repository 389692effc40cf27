//! Keeps CUDA from replaying a recording of one graph as another.
//!
//! ggml records a graph that runs twice, under the address of its first node. When a new graph has that address, it has
//! the driver update the old recording. If the two differ only in which kernels they launch, the driver accepts, and
//! the result is wrong where one of cuBLAS's Hopper kernels gives way to an older one. A recording of nothing cannot be
//! updated into any other, so one is put in between.

use ggml_sys as sys;

use super::context::Context;
use crate::Result;

/// Has `backend` record nothing under the address of `node`, which is not computed. A worker's address for it depends on
/// the number of nodes in its graph, which is `count`.
///
/// # Safety
/// Both are live, and no other thread uses them.
pub(super) unsafe fn record_nothing(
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
        for _ in 0..2 {
            sys::ggml_backend_graph_compute(backend, graph);
        }
        (*node).op = op;
    }
    Ok(())
}
