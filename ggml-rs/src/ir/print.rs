//! A program as text: one line for each node, with its shape and the line that made it.

use std::fmt;

use super::{Program, Scalar, Stored, View, Words};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_spread = self.nodes.iter().any(|node| node.device != self.nodes[0].device);
        for (index, node) in self.nodes.iter().enumerate() {
            let scalar = if let Scalar::Float(dtype) = node.scalar { dtype.to_string() } else { "index".into() };
            let args: String = node.args.iter().map(|&arg| format!(" {}", self.describe(arg))).collect();
            let device = if is_spread { format!(" on device {}", node.device) } else { String::new() };
            let line = format!("%{index}: {scalar}{:?} = {:?}{args}{device}", node.shape, node.op);
            writeln!(f, "{line:<80} # {} at {}", node.origin.op, node.origin.location)?;
        }
        self.outputs.iter().enumerate().try_for_each(|(slot, node)| writeln!(f, "output {slot} = %{node}"))
    }
}

impl Program {
    fn describe(&self, view: View) -> String {
        let View { node, offset, shape, strides } = view;
        match self.is_whole(view) {
            true if shape == self.nodes[node].shape => format!("%{node}"),
            true => format!("%{node}{shape:?}"),
            false => format!("%{node}{shape:?}{{offset {offset}, strides {strides:?}}}"),
        }
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} values", self.0.len())
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name)
    }
}
