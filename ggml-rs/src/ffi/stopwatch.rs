//! Times a graph's nodes for a [`Profile`], through the scheduler's callback.

use std::cell::Cell;
use std::ffi::c_void;
use std::time::Instant;

use ggml_sys as sys;

use super::{computes, cuda_kernels, string};
use crate::Profile;

thread_local! {
    static STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The scheduler asks before each node whether to stop after it, and calls again once it has.
pub(super) unsafe extern "C" fn time_node(node: *mut sys::ggml_tensor, is_before: bool, _: *mut c_void) -> bool {
    // SAFETY: the scheduler passes a node of the live graph.
    let node = unsafe { &*node };
    if is_before {
        STARTED.set(Some(Instant::now()));
        return computes(node);
    }
    let time = STARTED.take().map(|started| started.elapsed()).unwrap_or_default();
    // SAFETY: ggml's names are terminated, and a product has a first source.
    let name = unsafe {
        let op = string(sys::ggml_op_desc(node)).to_lowercase();
        match node.op {
            sys::GGML_OP_CUSTOM | cuda_kernels::CARRIER => string(node.name.as_ptr()),
            sys::GGML_OP_MUL_MAT => {
                format!("{op} {}", string(sys::ggml_type_name((*node.src[0]).type_)).to_uppercase())
            }
            _ => op,
        }
    };
    Profile::add(&name, time);
    true
}
