//! Runs the two directions of a bidirectional LSTM as one, where a step's time lies in its number of kernels.
//!
//! It builds the workspace that `crate::ffi::paired_lstm` describes and updates.

use super::rewrite::{Replacement, Rewriter};
use crate::error::Checked;
use crate::ir::{
    Binary, Node, Op, Scalar, View,
    paired_lstm::{BLOCKS, MINUS_ONE, OUTPUT},
};

/// The workspace has `2 * BLOCKS` values for each unit and step. Beyond this many, an LSTM is unrolled as any other.
const MAX_WORKSPACE: usize = 1 << 26;

/// One direction, from zeros, of one sequence.
#[derive(Clone, Copy)]
struct Direction {
    matrix: View,
    /// `[time, 4 * size]`.
    inputs: View,
    reverse: bool,
}

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let (Op::Concat { axis: 1 }, &[first, second], &[time, width]) = (&node.op, &node.args[..], &node.shape[..]) else {
        return Ok(None);
    };
    let (Some(first), Some(second)) = (r.direction(first), r.direction(second)) else { return Ok(None) };
    let size = width / 2;
    let fits = first.matrix.shape == second.matrix.shape && (time + 2) * BLOCKS * width <= MAX_WORKSPACE;
    if !r.quirks().pairs_lstms || !fits || !size.is_multiple_of(4) {
        return Ok(None);
    }

    // One sigmoid serves all gates, as tanh(x) = 2 * sigmoid(2 * x) - 1.
    let gains = r.floats(&[4, 1], &[1.0, 1.0, 2.0, 1.0])?;
    let matrices = r.concat(first.matrix, second.matrix, 0)?.relabel(&[2, 4, size * size]);
    let matrices = r.binary(Binary::Mul, matrices, gains)?.relabel(&[2, 4 * size, size]);
    let [first_inputs, second_inputs] = [first, second].map(|own| r.in_order_of(own, own.inputs));
    let gates = r.concat(first_inputs?, second_inputs?, 1)?.relabel(&[2 * time, 4, size]);
    let gates = r.binary(Binary::Mul, gates, gains)?;

    let mut spare = vec![0.0; (BLOCKS - 4) * size];
    spare[(MINUS_ONE - 4) * size..][..size].fill(-1.0);
    let spare = r.floats(&[BLOCKS - 4, size], &spare)?;
    let spare = r.expand(spare, &[2 * time, BLOCKS - 4, size])?;
    let steps = r.concat(gates, spare, 1)?.relabel(&[time, 2, BLOCKS * size]);
    let workspace = r.pad(steps, 0, 1, 1)?;

    let mut scan = node.clone();
    scan.shape = workspace.shape;
    let Some(scanned) = r.if_runs(&scan, Op::PairedLstm, vec![matrices, workspace])? else { return Ok(None) };
    let outputs = scanned.narrow(0, 1..time + 1)?.narrow(2, OUTPUT * size..(OUTPUT + 1) * size)?;
    let [first, second] = [(0, first), (1, second)].map(|(at, own)| {
        let rows = r.reshape(outputs.narrow(1, at..at + 1)?, &[time, size])?;
        r.in_order_of(own, rows)
    });
    r.concat(first?, second?, 1).map(Some)
}

impl Rewriter<'_> {
    /// The LSTM whose outputs `view` is, if nothing else reads it.
    fn direction(&self, view: View) -> Option<Direction> {
        let node = &self.nodes[view.node];
        let (&Op::Lstm { reverse }, &[matrix, inputs, hidden, cell]) = (&node.op, &node.args[..]) else { return None };
        let [time, size] = [node.shape[0] - 1, node.shape[2]];
        let is_all = view.offset == 0 && view.is_dense() && *view.shape == [time, size] && node.shape[1] == 1;
        let is_plain = self.scalar(matrix) == Scalar::F32 && inputs.is_dense() && node.device == self.device;
        let is_alone = node.readers == 1 && self.is_zeros(hidden) && self.is_zeros(cell);
        (is_all && is_plain && is_alone).then(|| Direction {
            matrix,
            inputs: inputs.relabel(&[time, 4 * size]),
            reverse,
        })
    }

    fn is_zeros(&self, view: View) -> bool {
        match (self.op(view), &self.nodes[view.node].args[..]) {
            (Op::Repeat, &[one]) => self.is_zeros(one),
            (Op::Constant(words), _) => words.0.iter().all(|&word| word == 0),
            _ => false,
        }
    }

    /// From the order of time to that of the direction's steps, or back.
    fn in_order_of(&mut self, direction: Direction, rows: View) -> Checked<View> {
        if !direction.reverse {
            return Ok(rows);
        }
        let backwards = self.constant(&rows.shape[..1], Scalar::Index, |indices| {
            indices.iter_mut().rev().zip(0..).for_each(|(index, row)| *index = row);
        })?;
        self.gather(rows, backwards)
    }
}
