//! One node of a finished program as ggml calls. Nothing is decided here.

use std::ptr::null_mut;

use ggml_sys as sys;

use super::context::{Context, extents};
use super::{RawDevice, cuda_kernels, paired_lstm};
use crate::ir::{AttendArgs, Binary, CLAMPED_GATE, Gate, Node, Op, Program, Reduction, Rotation, Scalar, Unary, View};
use crate::{Error, Pairing, Result};

type Raw = *mut sys::ggml_tensor;

/// The most tensors that [`view`] of each argument and [`op`] make for a node.
pub(super) fn most_tensors(node: &Node) -> usize {
    match node.op {
        Op::AddAll | Op::FusedSnake | Op::SlidingProduct => 3 * node.args.len(),
        Op::PairedLstm => node.shape[0] * paired_lstm::TENSORS_IN_A_STEP,
        _ => node.args.len() + 1,
    }
}

/// Whether `device` has a kernel for `node`, which is ready to be lowered, and whose arguments are in `program`.
pub(crate) fn runs(device: &RawDevice, program: &Program, node: &Node) -> Result<bool> {
    let context = Context::new(node.args.len() + most_tensors(node))?;
    // SAFETY: the nodes and views are checked ones, and the context has room for a stand-in for each argument's node.
    unsafe {
        let stand_in = |arg: &View| {
            let base = &program.nodes[arg.node];
            view(&context, context.tensor(type_id(base.scalar), &base.shape), arg)
        };
        let args: Vec<_> = node.args.iter().map(stand_in).collect();
        if !matches!(node.op, Op::PairedLstm) {
            return device.supports(op(&context, node, &args)?);
        }
        let mut ops = Vec::new();
        paired_lstm::scan(&context, [args[0], args[1]], 1, |op| ops.extend([op, (*op).src[1]]));
        ops.into_iter().filter(|op| !op.is_null()).try_fold(true, |all, op| Ok(all && device.supports(op)?))
    }
}

/// # Safety
/// `view` lies inside `base` and repeats no element, and the context has room for one tensor.
pub(super) unsafe fn view(context: &Context, base: Raw, view: &View) -> Raw {
    let ne = extents(&view.shape);
    // SAFETY: the caller's promise. A view of a quantised tensor has rows of whole blocks.
    unsafe {
        if view.is_dense() && ne == (*base).ne {
            return base;
        }
        if view.is_dense() && ne.iter().product::<i64>() == sys::ggml_nelements(base) {
            return sys::ggml_reshape_4d(context.raw, base, ne[0], ne[1], ne[2], ne[3]);
        }
        let (size, block) = ((*base).nb[0], sys::ggml_blck_size((*base).type_) as usize);
        let nb = view.ggml_strides().map(|stride| stride.div_ceil(block) * size);
        let offset = view.offset / block * size;
        let tensor = sys::ggml_view_4d(context.raw, base, ne[0], ne[1], ne[2], ne[3], nb[1], nb[2], nb[3], offset);
        (*tensor).nb[0] = nb[0];
        tensor
    }
}

/// # Safety
/// `node` has been through every pass, `args` are its arguments, and the context has room.
pub(super) unsafe fn op(context: &Context, node: &Node, args: &[Raw]) -> Result<Raw> {
    let (c, ne) = (context.raw, extents(&node.shape));
    let [a, b, third] = [0, 1, 2].map(|at| args.get(at).copied().unwrap_or(null_mut()));
    // SAFETY: `crate::graph` checked the shapes and parameters that each of these ops asserts, and `crate::passes` the
    // types and strides.
    unsafe {
        Ok(match node.op {
            Op::Input(_) | Op::Constant(_) => context.tensor(type_id(node.scalar), &node.shape),
            Op::Alias => sys::ggml_reshape(c, a, a),
            Op::Copy if (*a).type_ == type_id(node.scalar) => sys::ggml_cont(c, a),
            Op::Copy => sys::ggml_cast(c, a, type_id(node.scalar)),
            Op::Repeat => sys::ggml_repeat_4d(c, a, ne[0], ne[1], ne[2], ne[3]),
            Op::Concat { axis } => sys::ggml_concat(c, a, b, (node.shape.len() - 1 - axis) as i32),
            Op::Pad { axis, before, after } => {
                let mut p = [(0, 0); 4];
                p[node.shape.len() - 1 - axis] = (before as i32, after as i32);
                sys::ggml_pad_ext(c, a, p[0].0, p[0].1, p[1].0, p[1].1, p[2].0, p[2].1, p[3].0, p[3].1)
            }
            Op::Unary(op) => unary(c, op, a),
            Op::Binary(Binary::Add) => sys::ggml_add(c, a, b),
            Op::Binary(Binary::Sub) => sys::ggml_sub(c, a, b),
            Op::Binary(Binary::Mul) => sys::ggml_mul(c, a, b),
            Op::Binary(Binary::Div) => sys::ggml_div(c, a, b),
            Op::AddAll => args[1..].iter().fold(a, |sum, &term| sys::ggml_add(c, sum, term)),
            Op::FusedSnake => {
                let wave = sys::ggml_sqr(c, sys::ggml_sin(c, sys::ggml_mul(c, a, b)));
                sys::ggml_add(c, a, sys::ggml_mul(c, wave, third))
            }
            Op::Gated(Gate::Silu) => sys::ggml_swiglu_split(c, a, b),
            Op::Gated(Gate::GeluTanh) => sys::ggml_geglu_split(c, a, b),
            Op::ClampedGate => sys::ggml_swiglu_oai(c, a, b, CLAMPED_GATE[0], CLAMPED_GATE[1]),
            Op::AddChosen => sys::ggml_add_id(c, a, b, third),
            Op::Reduce(Reduction::Sum, _) => sys::ggml_sum_rows(c, a),
            Op::Argmax => sys::ggml_argmax(c, a),
            Op::Argsort => sys::ggml_argsort(c, a, sys::GGML_SORT_ORDER_DESC),
            Op::MaxPool { window, before } => {
                // `ggml_pool_2d` would work the result's sizes out in F32.
                let pool = context.tensor(sys::GGML_TYPE_F32, &node.shape);
                let params =
                    [sys::GGML_OP_POOL_MAX as usize, 1, window, 1, window, 0, before].map(|value| value as i32);
                let tensor = &mut *pool;
                (tensor.op, tensor.src[0]) = (sys::GGML_OP_POOL_2D, a);
                tensor.op_params[..params.len()].copy_from_slice(&params);
                pool
            }
            Op::Linear | Op::MatMul => with_f32_sums(sys::ggml_mul_mat(c, a, b)),
            Op::SlidingProduct => {
                // ggml makes no view with more values than its source, so the sizes are set afterwards.
                let [windows, kernel] = [a, b].map(|base| &mut *sys::ggml_view_4d(c, base, 1, 1, 1, 1, 0, 0, 0, 0));
                (windows.ne, windows.nb) = ([(*b).ne[0], ne[0], ne[2], 1], (*a).nb);
                // Only the first operand of a product can broadcast.
                (kernel.ne, kernel.nb) = ([(*b).ne[0], ne[1], ne[2], 1], [(*b).nb[0], (*b).nb[1], 0, 0]);
                with_f32_sums(sys::ggml_mul_mat(c, windows, kernel))
            }
            Op::Cuda(kernel) => cuda_kernels::node(context, kernel, &node.shape, args)?,
            Op::Experts => with_f32_sums(sys::ggml_mul_mat_id(c, a, b, third)),
            Op::DeltaRule => sys::ggml_gated_delta_net(c, a, b, third, args[3], args[4], args[5], 1),
            Op::DepthwiseByChannel => sys::ggml_ssm_conv(c, a, b),
            Op::Gather => sys::ggml_get_rows(c, a, b),
            Op::WriteRows => sys::ggml_set_rows(c, a, b, third),
            Op::Rope(Rotation { dims, pairing, base, position_scale: scale, gain }) => {
                let mode =
                    if pairing == Pairing::Halves { sys::GGML_ROPE_TYPE_NEOX } else { sys::GGML_ROPE_TYPE_NORMAL };
                sys::ggml_rope_ext(c, a, b, third, dims as i32, mode as i32, 0, base, scale, 0.0, gain, 32.0, 1.0)
            }
            Op::FlashAttend(attend) => {
                let AttendArgs { q, k, v, mask, sinks, .. } = attend.name_args(args);
                let (mask, cap) = (mask.unwrap_or(null_mut()), attend.soft_cap.unwrap_or(0.0));
                let fused = with_f32_sums(sys::ggml_flash_attn_ext(c, q, k, v, mask, attend.scale, 0.0, cap));
                sys::ggml_flash_attn_ext_add_sinks(fused, sinks.unwrap_or(null_mut()));
                fused
            }
            Op::AttentionSoftmax { scale, has_mask, has_sinks } => {
                let weights = sys::ggml_soft_max_ext(c, a, if has_mask { b } else { null_mut() }, scale, 0.0);
                sys::ggml_soft_max_add_sinks(weights, if has_sinks { args[args.len() - 1] } else { null_mut() });
                weights
            }
            ref other => return Err(Error::backend("planning a graph", format!("no pass has rewritten {other:?}"))),
        })
    }
}

fn type_id(scalar: Scalar) -> sys::ggml_type {
    match scalar {
        Scalar::Index => sys::GGML_TYPE_I32,
        Scalar::Float(dtype) => dtype.id(),
    }
}

/// # Safety
/// `op` is a live product or fused attention.
unsafe fn with_f32_sums(op: Raw) -> Raw {
    // SAFETY: the caller's promise.
    unsafe { sys::ggml_prec_set_acc(op, sys::GGML_PREC_F32) };
    op
}

/// # Safety
/// `x` is a dense F32 tensor, `op`'s parameters are checked, and the context has room.
unsafe fn unary(c: *mut sys::ggml_context, op: Unary, x: Raw) -> Raw {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Unary::Abs => sys::ggml_abs(c, x),
            Unary::Cos => sys::ggml_cos(c, x),
            Unary::Cumsum => sys::ggml_cumsum(c, x),
            Unary::Elu => sys::ggml_elu(c, x),
            Unary::Exp => sys::ggml_exp(c, x),
            Unary::Gelu => sys::ggml_gelu_erf(c, x),
            Unary::GeluTanh => sys::ggml_gelu(c, x),
            Unary::Log => sys::ggml_log(c, x),
            Unary::Relu => sys::ggml_relu(c, x),
            Unary::Sigmoid => sys::ggml_sigmoid(c, x),
            Unary::Silu => sys::ggml_silu(c, x),
            Unary::Sin => sys::ggml_sin(c, x),
            Unary::Softmax => sys::ggml_soft_max(c, x),
            Unary::Softplus => sys::ggml_softplus(c, x),
            Unary::Sqrt => sys::ggml_sqrt(c, x),
            Unary::Square => sys::ggml_sqr(c, x),
            Unary::Tanh => sys::ggml_tanh(c, x),
            Unary::Affine { scale, shift } => sys::ggml_scale_bias(c, x, scale, shift),
            Unary::Clamp { low, high } => sys::ggml_clamp(c, x, low, high),
            Unary::LeakyRelu { slope } => sys::ggml_leaky_relu(c, x, slope, false),
            Unary::LayerNorm { eps } => sys::ggml_norm(c, x, eps),
            Unary::RmsNorm { eps } => sys::ggml_rms_norm(c, x, eps),
        }
    }
}
