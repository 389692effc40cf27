//! Converts a quantised state for each op that cannot read its blocks in place.

use super::Target;
use super::rewrite::{Replacement, Rewriter, rewrite};
use crate::Result;
use crate::error::Checked;
use crate::ir::{Node, Op, Program, Scalar, View};

/// The values in a block of a quantised state.
pub(super) const BLOCK: usize = 32;

pub(super) fn run(program: Program, target: &Target) -> Result<Program> {
    let is_needed = (0..program.nodes.len()).any(|node| program.is_quantised_state(View::whole(node, &[1])));
    if is_needed { rewrite(program, target, rule) } else { Ok(program) }
}

fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let mut args = node.args.clone();
    for (at, x) in args.iter_mut().enumerate() {
        let is_read_in_place = match (&node.op, at) {
            // The pass `attention` decides for itself.
            (Op::WriteRows, 0) | (Op::Attend(_), 1 | 2) => true,
            (Op::Gather, 0) => r.is_whole(*x) && x.width().is_multiple_of(BLOCK),
            _ => false,
        };
        if !is_read_in_place {
            *x = r.dequantised(*x)?;
        }
    }
    (args != node.args).then(|| r.with_args(node, args)).transpose()
}

impl Program {
    pub(super) fn is_quantised_state(&self, x: View) -> bool {
        self.is_state(x) && matches!(self.scalar(x), Scalar::Float(dtype) if dtype.is_quantized())
    }

    /// If `x` lies in a quantised state, the same view of an F32 copy of all of that.
    pub(super) fn dequantised(&mut self, x: View) -> Checked<View> {
        if !self.is_quantised_state(x) {
            return Ok(x);
        }
        let all = View::whole(x.node, &self.nodes[x.node].shape);
        Ok(x.on(self.copy(all)?.node))
    }
}
