//! Keeps back ends from the fusions that they get wrong. A view of a result is a use outside the chain, and ends it.

use std::iter::successors;

use super::rewrite::{Replacement, Rewriter};
use crate::error::Checked;
use crate::ir::{Binary, Node, Op, Unary, View};

const LONGEST_CHAIN: usize = 8;

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let quirks = *r.quirks();
    let args = match (&node.op, &node.args[..]) {
        (&Op::Unary(Unary::Affine { shift, .. }), &[x]) if quirks.fuses_away_shift && shift != 0.0 && r.is_norm(x) => {
            vec![r.alias(x)?]
        }
        (Op::Unary(Unary::Square), &[x]) if quirks.fuses_any_snake && r.is_sine_of_scaled_rows(x) => {
            let args = vec![x, r.alias(x)?];
            return r.push(Op::Binary(Binary::Mul), args, &node.shape).map(Some);
        }
        (Op::Binary(_), &[a, b]) if quirks.fuses_reused_steps && r.leads_to(a, b) => vec![a, r.alias(b)?],
        (Op::Binary(_), &[a, b]) if quirks.fuses_reused_steps && r.leads_to(b, a) => vec![r.alias(a)?, b],
        _ => return Ok(None),
    };
    r.with_args(node, args).map(Some)
}

impl Rewriter<'_> {
    fn alias(&mut self, x: View) -> Checked<View> {
        if self.direct(x).is_some() { self.push(Op::Alias, vec![x], &x.shape) } else { Ok(x) }
    }

    /// The node that `x` is lowered to, if it needs no view of that.
    fn direct(&self, x: View) -> Option<&Node> {
        Some(&self.nodes[x.node]).filter(|node| x.is_dense() && x.shape.padded(4) == node.shape.padded(4))
    }

    fn is_norm(&self, x: View) -> bool {
        self.direct(x).is_some_and(|node| matches!(node.op, Op::Unary(op) if op.is_norm()))
    }

    fn is_sine_of_scaled_rows(&self, x: View) -> bool {
        let sine = &self.nodes[x.node];
        matches!(sine.op, Op::Unary(Unary::Sin)) && {
            let phase = &self.nodes[sine.args[0].node];
            matches!(phase.op, Op::Binary(Binary::Mul)) && phase.args[1].width() == 1
        }
    }

    /// Whether `to` is `from`, or an earlier step of a chain of first arguments that a back end might fuse.
    fn leads_to(&self, from: View, to: View) -> bool {
        let is_step = |&x: &View| {
            let fuses = |op: &Op| {
                matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Linear | Op::MatMul | Op::AddAll | Op::FusedSnake)
            };
            self.direct(x).is_some_and(|node| fuses(&node.op))
        };
        let chain = successors(Some(from), |x| self.nodes[x.node].args.first().copied());
        self.direct(to).is_some() && chain.take_while(is_step).take(LONGEST_CHAIN).any(|step| step.node == to.node)
    }
}
