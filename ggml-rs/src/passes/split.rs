//! Computes by halves what is too large for a GPU's grid of threads.

use super::rewrite::{Replacement, Rewriter};
use crate::error::Checked;
use crate::ir::limits::{MAX_BATCH, MAX_GRID, MAX_ROW, MAX_SIDE};
use crate::ir::{AttendArgs, Node, Op, Unary, View};
use crate::quirks::Quirks;

/// See `Quirks::sums_past_rows`.
const SUMMED_ROWS: usize = 512;

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    match (&node.op, &node.args[..]) {
        (&Op::Pad { axis, before, after }, &[x])
            if r.quirks().pads_few_rows && node.shape.count() / node.shape[x.rank() - 1] > MAX_GRID =>
        {
            // With the axis first, its padding is that of one long row.
            let (turned, step) = (x.transpose(0, axis), x.count() / x.shape[axis]);
            let row = r.reshape(turned, &[x.count()])?;
            let padded = r.pad(row, 0, before * step, after * step)?;
            Ok(Some(padded.relabel(&turned.shape.with(0, node.shape[axis])).transpose(0, axis)))
        }
        (Op::Unary(Unary::Cumsum), &[x]) if r.quirks().sums_past_rows && x.count() / x.width() > SUMMED_ROWS => {
            let rows = r.flatten(x)?;
            Ok(Some(cumsum_in_whole_groups(r, rows)?.relabel(&node.shape)))
        }
        _ => cut(node, r.quirks()).map(|cut| halve(r, node, cut)).transpose(),
    }
}

fn cumsum_in_whole_groups(r: &mut Rewriter, x: View) -> Checked<View> {
    let rows = x.shape[0];
    if rows <= SUMMED_ROWS || (rows.is_multiple_of(SUMMED_ROWS) && rows <= MAX_GRID) {
        return r.unary(Unary::Cumsum, x);
    }
    let middle = (rows / 2).next_multiple_of(SUMMED_ROWS);
    let [first, second] = [0..middle, middle..rows].map(|own| cumsum_in_whole_groups(r, x.narrow(0, own)?));
    r.concat(first?, second?, 0)
}

/// An axis of the result, and the same axis in each argument that has it.
struct Cut {
    axis: usize,
    arg_axes: Vec<Option<usize>>,
    /// The equal parts that it may be cut between.
    parts: usize,
}

fn cut(node: &Node, quirks: &Quirks) -> Option<Cut> {
    let (shape, last) = (node.shape, node.shape.len() - 1);
    let along = |axis: usize, arg_axes: &[Option<usize>]| Cut { axis, arg_axes: arg_axes.to_vec(), parts: shape[axis] };
    let everywhere = |axis: usize| along(axis, &vec![Some(axis); node.args.len()]);
    match node.op {
        Op::Experts => (shape[0] > quirks.most_expert_rows).then(|| along(0, &[None, Some(0), Some(0)])),
        _ if !quirks.short_grids => None,
        Op::Unary(op) if op.is_by_rows() => (0..last).find(|&axis| shape[axis] > MAX_GRID).map(everywhere),
        Op::Argmax | Op::Argsort => (shape[0] > MAX_GRID).then(|| everywhere(0)),
        Op::Gather if shape.len() == 3 => (shape[0] > MAX_GRID).then(|| everywhere(0)),
        Op::MaxPool { .. } => (shape.count() > MAX_ROW).then(|| everywhere(if shape[0] > 1 { 0 } else { 2 })),
        Op::Linear => (shape[0] > MAX_SIDE).then(|| along(0, &[None, Some(0)])),
        Op::MatMul => {
            let rows = last - 1;
            let axis = (0..=last).find(|&axis| shape[axis] > if axis < rows { MAX_BATCH } else { MAX_SIDE })?;
            Some(match axis {
                _ if axis == last => along(axis, &[Some(rows), None]),
                _ if axis == rows => along(axis, &[None, Some(rows)]),
                _ => everywhere(axis),
            })
        }
        Op::Attend(attend) if shape[1] > MAX_GRID || shape[0] * shape[2] > MAX_BATCH => {
            let key_heads = node.args[1].shape[2];
            // Scores are `[batch, heads, queries, keys]`.
            let (axis, of_scores, parts) = match (shape[1] > MAX_GRID, shape[0], key_heads) {
                (true, ..) => (1, 2, shape[1]),
                (_, 2.., _) => (0, 0, shape[0]),
                (_, _, 2..) => (2, 1, key_heads),
                _ => (2, 1, shape[2]),
            };
            let keyed = (axis != 1).then_some(axis);
            let axes = AttendArgs {
                q: Some(axis),
                k: keyed,
                v: keyed,
                mask: attend.has_mask.then_some(Some(of_scores)),
                order: attend.has_order.then_some(None),
                bias: attend.has_bias.then_some(Some(of_scores)),
                sinks: attend.has_sinks.then_some((axis == 2).then_some(0)),
            };
            Some(Cut { axis, arg_axes: axes.into_vec(), parts })
        }
        _ => None,
    }
}

fn halve(r: &mut Rewriter, node: &Node, Cut { axis, arg_axes, parts }: Cut) -> Checked<View> {
    let [first, second] = [0..parts / 2, parts / 2..parts].map(|own| {
        let mut half = node.clone();
        half.shape[axis] = node.shape[axis] / parts * own.len();
        for (arg, axis) in half.args.iter_mut().zip(&arg_axes) {
            // An axis of size one broadcasts, so both halves have all of it.
            if let Some(axis) = axis.filter(|&axis| arg.shape[axis] > 1) {
                let part = arg.shape[axis] / parts;
                *arg = arg.narrow(axis, own.start * part..own.end * part)?;
            }
        }
        match cut(&half, r.quirks()) {
            Some(cut) => halve(r, &half, cut),
            None => r.with_args(&half, half.args.clone()),
        }
    });
    // Positions are joined as floats, and are exact as those.
    let joined = r.concat(first?, second?, axis)?;
    if r.scalar(joined) == node.scalar {
        Ok(joined)
    } else {
        r.push_typed(Op::Copy, vec![joined], &node.shape, node.scalar)
    }
}
