//! Both directions of an LSTM as six of Metal's kernels a step, which update a workspace in place.

use ggml_sys as sys;

use super::context::Context;
use crate::ir::paired_lstm::{BLOCKS, CANDIDATE, CELL, INPUT, MINUS_ONE, OUTPUT, ROWS};

type Raw = *mut sys::ggml_tensor;

pub(super) const TENSORS_IN_A_STEP: usize = 24;

/// Makes the first `steps`, and calls `append` with each op in the order that they must run: an update in place is not an
/// argument of the op that reads it. It gives a view of the workspace, to be read after them.
///
/// # Safety
/// `matrices` is `[2, 4 * size, size]`, and `workspace` is as `crate::ir::paired_lstm` says, for at least `steps`. Both
/// are dense F32, nothing else reads the workspace, and the context has room for those steps and one tensor.
pub(super) unsafe fn scan(
    context: &Context,
    [matrices, workspace]: [Raw; 2],
    steps: usize,
    mut append: impl FnMut(Raw),
) -> Raw {
    let c = context.raw;
    // SAFETY: the caller's promise. Each view lies within the slots of one step, or of the one before or after it.
    unsafe {
        let size = (*matrices).ne[0];
        let block = size as usize * size_of::<f32>();
        let (direction, slot) = (BLOCKS * block, 2 * BLOCKS * block);
        let blocks = |step: usize, first: usize, count: i64| {
            sys::ggml_view_2d(c, workspace, count * size, 2, direction, step * slot + first * block)
        };
        let rows = |step: usize, first: usize, count: i64| {
            sys::ggml_view_3d(
                c,
                workspace,
                count * size,
                ROWS as i64,
                2,
                4 * block,
                direction,
                step * slot + first * block,
            )
        };
        let mut run = |op: Raw| {
            append(op);
            op
        };
        for step in 1..=steps {
            let product = sys::ggml_mul_mat(c, matrices, rows(step - 1, OUTPUT, 1));
            sys::ggml_prec_set_acc(product, sys::GGML_PREC_F32);
            run(sys::ggml_add_inplace(c, rows(step, INPUT, 4), product));
            run(sys::ggml_sigmoid_inplace(c, blocks(step, INPUT, 4)));

            // [[candidate, cell], [-1, unused]] * [input, forget]
            let [across, down] = [CELL, MINUS_ONE].map(|other| (other - CANDIDATE) * block);
            let values = sys::ggml_view_4d(
                c,
                workspace,
                size,
                2,
                2,
                2,
                across,
                down,
                direction,
                step * slot + CANDIDATE * block,
            );
            let gates = sys::ggml_view_4d(
                c,
                workspace,
                size,
                2,
                1,
                2,
                block,
                2 * block,
                direction,
                step * slot + INPUT * block,
            );
            let products = run(sys::ggml_mul(c, values, gates));
            let term = |at: usize| run(sys::ggml_view_2d(c, products, size, 2, 4 * block, at * block));
            let [admitted, kept, minus_input] = [0, 1, 2].map(term);
            // Metal writes a fused sum with the strides of its first step.
            let target = blocks(step + 1, CELL, 1);
            let add = |sum, term| with_strides_of(target, sys::ggml_add(c, sum, term));
            let cell = [admitted, minus_input, kept].into_iter().fold(admitted, add);
            ((*cell).view_src, (*cell).view_offs) = ((*target).view_src, (*target).view_offs);
            run(cell);

            run(sys::ggml_mul_inplace(c, blocks(step, OUTPUT, 1), sys::ggml_tanh(c, cell)));
        }
        sys::ggml_reshape(c, workspace, workspace)
    }
}

/// # Safety
/// Both are live and have one shape, and `op` has no memory yet.
unsafe fn with_strides_of(view: Raw, op: Raw) -> Raw {
    // SAFETY: the caller's promise.
    unsafe { (*op).nb = (*view).nb };
    op
}
