//! Writes each op that a device lacks, or does badly, in terms of those that it has.

use super::rewrite::{Replacement, Rewriter};
use crate::DType;
use crate::error::Checked;
use crate::ir::limits::MAX_TERMS;
use crate::ir::{Binary, Gate, Node, Op, Reduction, Scalar, Unary, View};

/// One thread goes through a window, so a long axis is reduced in stages.
const LONGEST_WINDOW: usize = 256;

/// The rows that CUDA multiplies by an F16 matrix as it is, and the most groups of them that beat widening it.
const F16_ROWS: usize = 16;
const F16_GROUPS: usize = 4;

/// The numbers of experts that every GPU takes for a token. With more, the most tokens would outgrow a grid.
const EXPERT_COUNTS: [usize; 7] = [1, 2, 4, 5, 6, 8, 10];

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let quirks = *r.quirks();
    Ok(Some(match (&node.op, &node.args[..]) {
        (Op::Snake, &[x, alpha, inverse]) => {
            let phase = r.binary(Binary::Mul, x, alpha)?;
            let wave = r.chain(phase, &[Unary::Sin, Unary::Square])?;
            let ripple = r.binary(Binary::Mul, wave, inverse)?;
            r.binary(Binary::Add, x, ripple)?
        }
        (Op::Unary(Unary::GeluTanh), &[x]) if quirks.gelu_table => gelu_tanh(r, x)?,
        (Op::Gated(Gate::GeluTanh), &[gate, up]) if quirks.gelu_table => {
            let gate = gelu_tanh(r, gate)?;
            r.binary(Binary::Mul, gate, up)?
        }
        (Op::Unary(Unary::Cumsum), &[x]) if x.width() > quirks.longest_cumsum => cumsum(r, x)?,
        // A sum along the last axis starts a group of threads for each result.
        (&Op::Reduce(Reduction::Sum, 0), &[x]) if x.rank() > 1 && (2..=MAX_TERMS).contains(&x.shape[0]) => {
            let x = r.dense(x)?;
            r.add_all((0..x.shape[0]).map(|at| x.narrow(0, at..at + 1)).collect::<Checked<_>>()?)?
        }
        // CUDA and Metal make one kernel of these terms and a multiplication before them: the mixing of experts.
        (&Op::Reduce(Reduction::Sum, 1), &[x]) if x.rank() == 3 && (2..=MAX_TERMS).contains(&x.shape[1]) => {
            let rows = r.dense(x)?.relabel(&[x.shape[0], x.count() / x.shape[0]]);
            let terms = (0..x.shape[1]).map(|at| rows.narrow(1, at * x.width()..(at + 1) * x.width()));
            r.add_all(terms.collect::<Checked<_>>()?)?.relabel(&node.shape)
        }
        (Op::Experts, &[matrices, x, indices])
            if quirks.has_few_expert_counts && !EXPERT_COUNTS.contains(&indices.width()) =>
        {
            r.experts_one_by_one(matrices, x, indices)?
        }
        (&Op::Reduce(Reduction::Sum, axis), &[x]) if axis + 1 < x.rank() => {
            let last = x.rank() - 1;
            r.reduce(Reduction::Sum, x.transpose(axis, last), last)?.transpose(axis, last)
        }
        (&Op::Reduce(Reduction::Max, axis), &[x]) => max(r, x, axis)?.relabel(&node.shape),
        (Op::TopK, &[x]) if !r.member().is_cpu => top_k(r, x, node.shape[1])?,
        // A repacked matrix may have gained rows.
        (Op::Linear, &[matrix, x]) if matrix.shape[0] != node.shape[1] => {
            r.push(Op::Linear, vec![matrix, x], &node.shape.with_last(matrix.shape[0]))?.narrow(1, 0..node.shape[1])?
        }
        (Op::Linear, &[matrix, x]) if quirks.widens_f16_matrices && gains_by_groups(r, matrix, x) => {
            let (rows, groups) = (x.shape[0], x.shape[0].div_ceil(F16_ROWS));
            let padded = r.pad(x, 0, 0, rows.next_multiple_of(groups) - rows)?;
            let grouped = r.reshape(padded, &[groups, rows.div_ceil(groups), x.width()])?;
            let product = r.push(Op::Linear, vec![matrix, grouped], &grouped.shape.with_last(node.shape[1]))?;
            r.flatten(product)?.narrow(0, 0..rows)?
        }
        (Op::Rope(rotation), &[x, positions, divisors]) if quirks.rope_reads_all_divisors => {
            let divisors = r.pad(divisors, 0, 0, (x.width() - rotation.dims) / 2)?;
            r.with_args(node, vec![x, positions, divisors])?
        }
        _ => return Ok(None),
    }))
}

/// On our own kernel if there is one, and else as `x * sigmoid(2 * sqrt(2 / π) * (x + 0.044715 * x³))`.
fn gelu_tanh(r: &mut Rewriter, x: View) -> Checked<View> {
    if r.member().isa.is_some() {
        return r.unary(Unary::GeluTanh, x);
    }
    let [shift, scale] = crate::kernels::GELU_TANH;
    let factor = r.chain(x, &[Unary::Square, Unary::Affine { scale, shift }])?;
    let inner = r.binary(Binary::Mul, factor, x)?;
    let gate = r.unary(Unary::Sigmoid, inner)?;
    r.binary(Binary::Mul, gate, x)
}

/// By halves, with the first one's total carried into the second.
fn cumsum(r: &mut Rewriter, x: View) -> Checked<View> {
    if x.width() <= r.quirks().longest_cumsum {
        return r.unary(Unary::Cumsum, x);
    }
    let (axis, middle) = (x.rank() - 1, x.width() / 2);
    let first = cumsum(r, x.narrow(axis, 0..middle)?)?;
    let second = cumsum(r, x.narrow(axis, middle..x.width())?)?;
    let second = r.binary(Binary::Add, second, first.narrow(axis, middle - 1..middle)?)?;
    r.concat(first, second, axis)
}

/// ggml's only maximum is that of pooling.
fn max(r: &mut Rewriter, x: View, axis: usize) -> Checked<View> {
    // Halved, no value is as low as the lowest finite number, and doubling that gives minus infinity back.
    let scale = if r.quirks().pools_from_lowest_finite { 0.5 } else { 1.0 };
    let mut rows = r.unary(Unary::times(scale), x)?.relabel(&x.shape.around(axis));
    while rows.shape[1] > 1 {
        let (count, window) = (rows.shape[1], rows.shape[1].min(LONGEST_WINDOW));
        let before = (count.next_multiple_of(window) - count).div_ceil(2);
        rows = r.push(Op::MaxPool { window, before }, vec![rows], &rows.shape.with(1, count.div_ceil(window)))?;
    }
    r.unary(Unary::times(scale.recip()), rows)
}

fn top_k(r: &mut Rewriter, x: View, k: usize) -> Checked<View> {
    let positions = if k == 1 {
        r.push_typed(Op::Argmax, vec![x], &x.shape[..1], Scalar::Index)?.relabel(&x.shape.with_last(1))
    } else {
        // This makes a number of a NaN, with which a sort may read out of bounds.
        let ordered = r.unary(Unary::Clamp { low: f32::MIN, high: f32::MAX }, x)?;
        r.push_typed(Op::Argsort, vec![ordered], &x.shape, Scalar::Index)?.narrow(1, 0..k)?
    };
    r.copy(positions)
}

fn gains_by_groups(r: &Rewriter, matrix: View, x: View) -> bool {
    let has_kernel = matrix.shape[0].is_multiple_of(32) && matrix.width().is_multiple_of(64);
    let rows = F16_ROWS + 1..=F16_GROUPS * F16_ROWS;
    r.scalar(matrix) == Scalar::Float(DType::F16) && has_kernel && rows.contains(&x.shape[0])
}
