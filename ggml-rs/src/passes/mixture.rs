//! Gives a GPU the biases and the clamped gate of a mixture of experts as the ops that ggml has for them. CUDA makes one
//! kernel of those and both products.

use super::rewrite::{Replacement, Rewriter};
use crate::ir::limits::MAX_BATCH;
use crate::ir::{Binary, CLAMPED_GATE, Gate, Node, Op, Unary, View};

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let (op, args) = match (&node.op, &node.args[..]) {
        _ if r.member().is_cpu => return Ok(None),
        (Op::Binary(Binary::Add), &[product, biases]) => (Op::AddChosen, r.chosen_biases(product, biases)),
        (Op::Gated(Gate::Silu), &[gate, up]) => (Op::ClampedGate, r.before_clamps(gate, up)),
        _ => return Ok(None),
    };
    let Some(args) = args else { return Ok(None) };
    let mut by_token = node.clone();
    by_token.shape = args[0].shape;
    Ok(r.if_runs(&by_token, op, args)?.map(|result| result.relabel(&node.shape)))
}

impl Rewriter<'_> {
    /// The product, a row for each expert and the product's own indices, if `biases` are the rows that those pick.
    fn chosen_biases(&self, product: View, biases: View) -> Option<Vec<View>> {
        let (Op::Experts, &[matrices, _, chosen]) = self.movable(product)? else { return None };
        let shape = self.nodes[product.node].shape;
        let fits = product.shape == shape && biases.shape == shape && biases.is_dense() && shape[0] <= MAX_BATCH;
        let by_choice = fits.then(|| biases.relabel(&[chosen.count(), shape[2]]))?;
        let &[rows, indices] = &self.gathered_rows(by_choice)?[..] else { return None };
        let is_same = indices.node == chosen.node && [rows, indices, chosen].iter().all(|&view| self.is_whole(view));
        (is_same && *rows.shape == [matrices.shape[0], shape[2]]).then(|| vec![product, rows, chosen])
    }

    /// The two sums with biases of which `gate` and `up` are made as [`Op::ClampedGate`] makes them.
    fn before_clamps(&self, gate: View, up: View) -> Option<Vec<View>> {
        let [alpha, limit] = CLAMPED_GATE;
        let undo = |x: View, steps: &[Unary]| {
            let source = steps.iter().try_rfold(x, |x, step| match self.movable(x)? {
                (Op::Unary(op), &[earlier]) if op == step => Some(earlier),
                _ => None,
            })?;
            matches!(self.movable(source)?, (Op::AddChosen, _))
                .then(|| View::whole(source.node, &self.nodes[source.node].shape))
        };
        let gate = undo(gate, &[Unary::Clamp { low: f32::MIN, high: limit }, Unary::times(alpha)])?;
        let plus_one = Unary::Affine { scale: 1.0, shift: 1.0 };
        let up = undo(up, &[Unary::Clamp { low: -limit, high: limit }, plus_one, Unary::times(alpha.recip())])?;
        (gate.shape == up.shape).then(|| vec![gate, up])
    }
}
