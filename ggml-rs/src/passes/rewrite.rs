//! Applies one rule to every node of a program.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use super::{Member, Target};
use crate::error::Checked;
use crate::ir::{Node, Op, Origin, Program, Scalar, View};
use crate::quirks::Quirks;
use crate::{Error, Result};

/// Ten times what may be recorded, as passes add copies and spell ops out.
const MAX_NODES: usize = 500_000;

/// What a rule gives: a view with the node's shape and values, in any layout, or `None` to keep the node.
pub(super) type Replacement = Checked<Option<View>>;

/// The new program. What a rule appends gets the device and the origin of the node that it replaces.
pub(super) struct Rewriter<'t> {
    program: Program,
    pub(super) target: &'t Target<'t>,
    /// By the view and the device.
    copies: HashMap<(View, usize), View>,
}

/// Calls `rule` for each live node in order, with its arguments already in the new program.
pub(super) fn rewrite(
    mut old: Program,
    target: &Target,
    mut rule: impl FnMut(&mut Rewriter, &Node) -> Replacement,
) -> Result<Program> {
    old.count_readers();
    let mut r = Rewriter { program: Program::new(MAX_NODES), target, copies: HashMap::new() };
    r.nodes.reserve(old.nodes.len());
    let mut is_output = vec![false; old.nodes.len()];
    old.outputs.iter().for_each(|&node| is_output[node] = true);
    let mut stand_ins = vec![View::whole(0, &[1]); old.nodes.len()];
    for (index, mut node) in old.nodes.into_iter().enumerate().filter(|(_, node)| node.is_live()) {
        (r.origin, r.device) = (node.origin, node.device);
        stand_ins[index] = r.replace(&mut node, &stand_ins, is_output[index], &mut rule).map_err(|problem| {
            let Origin { op, location } = node.origin;
            Error::Op { op, operands: format!("giving {:?}", node.shape), problem, location }
        })?;
    }
    r.outputs = old.outputs.iter().map(|&node| stand_ins[node].node).collect();
    Ok(r.program)
}

impl Rewriter<'_> {
    /// The device of the node that is being replaced.
    pub(super) fn member(&self) -> &Member {
        &self.target.devices[self.device]
    }

    pub(super) fn quirks(&self) -> &Quirks {
        &self.member().quirks
    }

    /// Appends `node`'s op with other arguments.
    pub(super) fn with_args(&mut self, node: &Node, args: Vec<View>) -> Checked<View> {
        self.push_typed(node.op.clone(), args, &node.shape, node.scalar)
    }

    /// Appends another op in `node`'s stead, if its device has a kernel for it with these arguments.
    pub(super) fn if_runs(&mut self, node: &Node, op: Op, args: Vec<View>) -> Replacement {
        let mut other = node.clone();
        (other.op, other.args) = (op, args);
        self.runs(&other)?.then(|| self.with_args(&other, other.args.clone())).transpose()
    }

    pub(super) fn runs(&self, node: &Node) -> Checked<bool> {
        (self.target.runs)(self, node).map_err(|error| error.to_string())
    }

    /// The dense copy of `x` that `copy` makes, or an earlier one. Only an F32 view that no write can change is shared.
    pub(super) fn copy_once(&mut self, x: View, copy: impl FnOnce(&mut Self) -> Checked<View>) -> Checked<View> {
        if self.is_state(x) || self.scalar(x) != Scalar::F32 {
            return copy(self);
        }
        let key = (x, self.device);
        let shared = self.copies.get(&key).copied().map_or_else(|| copy(self), Ok)?;
        self.copies.insert(key, shared);
        Ok(shared)
    }

    fn replace(
        &mut self,
        node: &mut Node,
        stand_ins: &[View],
        is_output: bool,
        rule: impl FnOnce(&mut Rewriter, &Node) -> Replacement,
    ) -> Checked<View> {
        for arg in &mut node.args {
            let base = stand_ins[arg.node];
            *arg = match arg.rebase(base) {
                Some(view) => view,
                None => arg.on(self.copy_once(base, |r| r.duplicate(base))?.node),
            };
        }
        let view = match rule(self, node)? {
            None => {
                let args = std::mem::take(&mut node.args);
                self.with_args(node, args)?
            }
            // A state may be written before the view is read.
            Some(view) if self.is_stored(view) && !matches!(node.op, Op::WriteRows) => self.copy(view)?,
            Some(view) if is_output && !self.is_whole(view) => self.copy(view)?,
            Some(view) => view,
        };
        self.nodes[view.node].readers += node.readers;
        Ok(view)
    }
}

impl Deref for Rewriter<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

impl DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Program {
        &mut self.program
    }
}
