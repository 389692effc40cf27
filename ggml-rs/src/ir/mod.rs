//! A graph as plain data: `crate::graph` records it, `crate::passes` rewrite it, and `crate::ffi` translates it.

mod build;
mod cuda;
mod dims;
pub(crate) mod limits;
mod op;
pub(crate) mod paired_lstm;
mod print;
mod view;

use std::panic::Location;

pub(crate) use build::broadcast;
pub(crate) use cuda::{CacheRows, CudaAttention, CudaChannels, CudaConvolution, CudaKernel, CudaProduct};
pub(crate) use dims::Dims;
pub use op::Pairing;
pub(crate) use op::{
    Attend, AttendArgs, Binary, CLAMPED_GATE, Gate, Op, Reduction, Rotation, Scalar, Slide, Stored, Unary, Windows,
    Words,
};
pub(crate) use view::View;

use crate::dtype::check_shape;
use crate::error::{Checked, require};
use crate::kernels::Packing;

/// The public op that a node comes from, and the line that called it.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) op: &'static str,
    pub(crate) location: &'static Location<'static>,
}

/// One op, whose result is dense.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) op: Op,
    pub(crate) args: Vec<View>,
    pub(crate) shape: Dims,
    pub(crate) scalar: Scalar,
    pub(crate) origin: Origin,
    /// Its place among the session's devices, once the graph has been placed.
    pub(crate) device: usize,
    /// How many arguments and outputs read it when the current pass began.
    pub(crate) readers: usize,
    /// Whether it names values of a state that a later node has replaced.
    pub(crate) overwritten: bool,
}

/// Nodes in the order that they run, each after its arguments.
pub(crate) struct Program {
    pub(crate) nodes: Vec<Node>,
    /// The nodes that each run copies to the host.
    pub(crate) outputs: Vec<usize>,
    /// What new nodes get.
    pub(crate) origin: Origin,
    pub(crate) device: usize,
    most_nodes: usize,
}

impl Program {
    pub(crate) fn new(most_nodes: usize) -> Self {
        let origin = Origin { op: "plan", location: Location::caller() };
        Self { nodes: Vec::new(), outputs: Vec::new(), origin, device: 0, most_nodes }
    }

    /// Appends a node with an F32 result.
    pub(crate) fn push(&mut self, op: Op, args: Vec<View>, shape: &[usize]) -> Checked<View> {
        self.push_typed(op, args, shape, Scalar::F32)
    }

    pub(crate) fn push_typed(&mut self, op: Op, args: Vec<View>, shape: &[usize], scalar: Scalar) -> Checked<View> {
        check_shape(shape)?;
        require!(self.nodes.len() < self.most_nodes, "the graph has more than {} nodes", self.most_nodes);
        require!(
            args.iter().all(|arg| !self.nodes[arg.node].overwritten),
            "an operand views a state that was written since: use the write's result"
        );
        if matches!(op, Op::WriteRows) {
            self.nodes[args[0].node].overwritten = true;
        }
        let Self { origin, device, .. } = *self;
        self.nodes.push(Node { op, args, shape: shape.into(), scalar, origin, device, readers: 0, overwritten: false });
        Ok(View::whole(self.nodes.len() - 1, shape))
    }

    /// Counts each node's readers. One with none that writes no state is dead, and does not count as a reader.
    pub(crate) fn count_readers(&mut self) {
        let mut readers = vec![0; self.nodes.len()];
        self.outputs.iter().for_each(|&node| readers[node] += 1);
        for (index, node) in self.nodes.iter_mut().enumerate().rev() {
            node.readers = readers[index];
            if node.is_live() {
                node.args.iter().for_each(|arg| readers[arg.node] += 1);
            }
        }
    }

    pub(crate) fn op(&self, view: View) -> &Op {
        &self.nodes[view.node].op
    }

    pub(crate) fn scalar(&self, view: View) -> Scalar {
        self.nodes[view.node].scalar
    }

    /// Whether `view` is all of its node, in order.
    pub(crate) fn is_whole(&self, view: View) -> bool {
        view.is_dense() && view.count() == self.nodes[view.node].shape.count()
    }

    /// Whether `view` lies in a weight or a state, and not in the compute buffer.
    pub(crate) fn is_stored(&self, view: View) -> bool {
        matches!(self.op(view), Op::Stored(_) | Op::WriteRows)
    }

    pub(crate) fn is_state(&self, view: View) -> bool {
        matches!(self.op(view), Op::Stored(Stored { is_state: true, .. }) | Op::WriteRows)
    }

    /// How the matrix or table that `view` names is packed, if it is.
    pub(crate) fn packing(&self, view: View) -> Option<Packing> {
        if let Op::Stored(stored) = self.op(view) { stored.packing } else { None }
    }
}

impl Node {
    /// Whether an output or a state depends on it, by the last count of readers.
    pub(crate) fn is_live(&self) -> bool {
        self.readers > 0 || matches!(self.op, Op::WriteRows)
    }
}
