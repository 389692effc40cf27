//! Keeps Metal and Vulkan from the fusions that they get wrong. A view of a result is a use outside the chain, and ends it.

use std::iter::successors;

use ggml_sys as sys;

use crate::graph::{Op, Unary};

type Raw = *mut sys::ggml_tensor;

const NORMS: [sys::ggml_op; 2] = [sys::GGML_OP_NORM, sys::GGML_OP_RMS_NORM];
const SNAKE_BACKWARDS: [sys::ggml_op; 4] = [sys::GGML_OP_MUL, sys::GGML_OP_SQR, sys::GGML_OP_SIN, sys::GGML_OP_MUL];
const OTHER_STEPS: [sys::ggml_op; 3] = [sys::GGML_OP_ADD, sys::GGML_OP_UNARY, sys::GGML_OP_MUL_MAT];
const LONGEST_CHAIN: usize = 8;

/// `op`'s first two operands, with a view in place of one that must not fuse with it.
///
/// # Safety
/// Those that `op` takes are live. The context has room for a view of each that is no view yet.
pub(super) unsafe fn guard(c: *mut sys::ggml_context, op: &Op, [a, b]: [Raw; 2]) -> [Raw; 2] {
    // SAFETY: the caller's promise. Only the dense results of the ops above are viewed.
    unsafe {
        let viewed = |x: Raw| sys::ggml_reshape(c, x, x);
        let leads_to = |from: Raw, to: Raw| {
            let fusable =
                |&x: &Raw| [&NORMS[..], &SNAKE_BACKWARDS, &OTHER_STEPS].iter().any(|ops| ops.contains(&(*x).op));
            let chain = successors(Some(from), |&x| Some((*x).src[0]).filter(|source| !source.is_null()));
            let steps = chain.clone().take_while(fusable).take(LONGEST_CHAIN).position(|x| x == to);
            // A snake adds its own input, which is no step of it.
            steps.is_some_and(|steps| !chain.take(steps).map(|x| (*x).op).eq(SNAKE_BACKWARDS))
        };
        match *op {
            // A scale that is fused with a norm loses its shift.
            Op::Unary(Unary::Affine { shift, .. }) if shift != 0.0 && NORMS.contains(&(*a).op) => [viewed(a), b],
            // A step that takes an earlier one again reads memory that the fused kernel never wrote.
            Op::Binary(_) if leads_to(a, b) => [a, viewed(b)],
            Op::Binary(_) if leads_to(b, a) => [viewed(a), b],
            _ => [a, b],
        }
    }
}
