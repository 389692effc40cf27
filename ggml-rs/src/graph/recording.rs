//! A graph as a plain list of checked nodes. `crate::ffi` turns it into ggml calls.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Fused, Pairing, View};
use crate::dtype::check_shape;
use crate::error::{Checked, require};
use crate::ffi::Storage;
use crate::io::InputRule;
use crate::kernels::{Isa, Packing};
use crate::session::unique_id;
use crate::{DType, Device, DeviceKind, Error, Session, State};

/// ggml's scheduler takes 20 kB of address space for each tensor.
const MAX_NODES: usize = 50_000;

/// What a node's elements are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Float(DType),
    Index,
}

pub(super) const F32: Scalar = Scalar::Float(DType::F32);

/// An op that keeps its operand's shape.
#[derive(Clone, Copy)]
pub(crate) enum Unary {
    Abs,
    Cos,
    Elu,
    Exp,
    Gelu,
    Log,
    Relu,
    Sigmoid,
    Silu,
    Sin,
    Softmax,
    Sqrt,
    Square,
    Tanh,
    Affine { scale: f32, shift: f32 },
    Clamp { low: f32, high: f32 },
    LeakyRelu { slope: f32 },
    LayerNorm { eps: f32 },
    RmsNorm { eps: f32 },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
}

/// Each op's arguments are in the order that ggml takes them.
pub(crate) enum Op {
    /// A weight or a state.
    Stored(Arc<Storage>),
    /// An input or a constant.
    Leaf,
    /// A dense F32 copy.
    Copy,
    Repeat,
    Concat {
        axis: usize,
    },
    Pad {
        axis: usize,
        before: usize,
        after: usize,
    },
    Unary(Unary),
    Binary(Binary),
    /// The sum of two or more operands of one shape, with dense rows.
    AddAll,
    /// With one pair of factors for each row.
    Snake,
    SwiGlu,
    Sum,
    /// On our own kernels: the sum of some rows, or of their squared distances from a second argument of one row.
    ColumnSums(Isa),
    Linear,
    /// With a packed matrix, on our own kernels.
    Product(Fused),
    MatMul,
    Gather,
    WriteRows,
    Rope {
        dims: usize,
        pairing: Pairing,
        base: f32,
        position_scale: f32,
        gain: f32,
    },
    Attend {
        scale: f32,
    },
}

pub(crate) struct Node {
    pub(crate) op: Op,
    pub(crate) args: Vec<View>,
    pub(crate) shape: Vec<usize>,
    pub(crate) scalar: Scalar,
    /// For a node that is a state's memory, its place in `Recording::states`.
    pub(super) state: Option<usize>,
}

pub(crate) struct StateUse {
    pub(crate) state: State,
    pub(crate) written: bool,
    /// The node that stands for the state now. Earlier ones name values that have been overwritten.
    pub(super) current: usize,
}

pub(crate) struct Recording {
    pub(crate) id: u64,
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<InputRule>,
    /// Nodes, and the bytes to upload to them once.
    pub(crate) constants: Vec<(usize, Vec<u8>)>,
    /// The bytes of those constants that the caller gave.
    pub(super) given_bytes: usize,
    pub(crate) outputs: Vec<usize>,
    pub(crate) states: Vec<StateUse>,
    /// What each `Tensor` handle stands for.
    pub(super) values: Vec<View>,
    /// The first mistake. Nothing is recorded after it.
    pub(super) error: Option<Error>,
    stored: HashMap<usize, usize>,
    session: u64,
    pub(super) device: Device,
}

impl Recording {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            id: unique_id(),
            nodes: Vec::new(),
            inputs: Vec::new(),
            constants: Vec::new(),
            given_bytes: 0,
            outputs: Vec::new(),
            states: Vec::new(),
            values: Vec::new(),
            error: None,
            stored: HashMap::new(),
            session: session.id,
            device: session.device().clone(),
        }
    }

    /// For each node, whether an output or a state depends on it.
    pub(crate) fn needed(&self) -> Vec<bool> {
        let mut needed: Vec<_> = self.nodes.iter().map(|node| matches!(node.op, Op::WriteRows)).collect();
        self.outputs.iter().for_each(|&node| needed[node] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if needed[index] {
                node.args.iter().for_each(|arg| needed[arg.node] = true);
            }
        }
        needed
    }

    /// How the matrix or table that `node` reads is packed, if it is.
    pub(crate) fn packing_for(&self, node: &Node) -> Option<Packing> {
        match &self.nodes[node.args.first()?.node].op {
            Op::Stored(storage) => storage.packing,
            _ => None,
        }
    }

    /// Appends a node with an F32 result.
    pub(super) fn push(&mut self, op: Op, args: Vec<View>, shape: &[usize]) -> Checked<View> {
        self.push_typed(op, args, shape, F32)
    }

    pub(super) fn push_typed(&mut self, op: Op, args: Vec<View>, shape: &[usize], scalar: Scalar) -> Checked<View> {
        check_shape(shape)?;
        require!(self.nodes.len() < MAX_NODES, "the graph has more than {MAX_NODES} nodes");
        let overwritten = |arg: &View| self.nodes[arg.node].state.is_some_and(|at| self.states[at].current != arg.node);
        require!(
            !args.iter().any(overwritten),
            "an operand views a state that was written since: use the write's result"
        );
        self.nodes.push(Node { op, args, shape: shape.to_vec(), scalar, state: None });
        Ok(View::whole(self.nodes.len() - 1, shape))
    }

    pub(super) fn scalar(&self, view: &View) -> Scalar {
        self.nodes[view.node].scalar
    }

    /// All of a weight, matrix or table.
    pub(super) fn stored(&mut self, storage: &Arc<Storage>) -> Checked<View> {
        let (owner, here) = (storage.device.name(), self.device.name());
        require!(self.device.holds(&storage.device), "{storage:?} is on {owner}, and this session on {here}");
        let address = Arc::as_ptr(storage).addr();
        if let Some(&node) = self.stored.get(&address) {
            return Ok(View::whole(node, &storage.shape));
        }
        let view =
            self.push_typed(Op::Stored(storage.clone()), vec![], &storage.shape, Scalar::Float(storage.dtype))?;
        self.stored.insert(address, view.node);
        Ok(view)
    }

    /// All of a state, as it is after the writes so far.
    pub(super) fn state(&mut self, state: &State) -> Checked<View> {
        require!(state.session == self.session, "the state belongs to another session");
        let first = self.stored(&state.storage)?.node;
        let at = *self.nodes[first].state.get_or_insert(self.states.len());
        if at == self.states.len() {
            self.states.push(StateUse { state: state.clone(), written: false, current: first });
        }
        Ok(View::whole(self.states[at].current, state.shape()))
    }

    pub(super) fn copy(&mut self, view: &View) -> Checked<View> {
        // Back ends convert F16 only along dense rows, so a transposed view is copied in its stored order first.
        if self.scalar(view) != F32 && !view.has_dense_rows() {
            let (shape, node) = (self.nodes[view.node].shape.clone(), view.node);
            let whole = self.push(Op::Copy, vec![View::whole(node, &shape)], &shape)?;
            let mut widened = view.clone();
            widened.node = whole.node;
            return self.copy(&widened);
        }
        if view.resembles_a_transpose() {
            let swapped = |x: &View| x.transpose(x.rank() - 2, x.rank() - 1);
            let upright = self.copy(&swapped(view))?;
            return self.copy(&swapped(&upright));
        }
        self.push(Op::Copy, vec![view.clone()], &view.shape)
    }

    /// `view` as F32 with no gaps, copied if it is not.
    pub(super) fn dense(&mut self, view: &View) -> Checked<View> {
        if self.is_loadable(view) && view.is_dense() { Ok(view.clone()) } else { self.copy(view) }
    }

    /// As [`Self::dense`], and [starting where any kernel can](Self::is_aligned).
    pub(super) fn aligned(&mut self, view: &View) -> Checked<View> {
        if self.is_aligned(view) { self.dense(view) } else { self.copy(view) }
    }

    /// `view` as row-major F32 that may have gaps between rows, copied if it is not.
    pub(super) fn ordered(&mut self, view: &View) -> Checked<View> {
        if self.is_loadable(view) && view.is_ordered() { Ok(view.clone()) } else { self.copy(view) }
    }

    /// Whether `view` is F32 that kernels can load. Metal takes four values at a time from rows that divide by four.
    fn is_loadable(&self, view: &View) -> bool {
        self.scalar(view) == F32 && (!view.width().is_multiple_of(4) || view.rows_start_on(4))
    }

    /// Whether `view` starts on 16 bytes, or for a GPU on the 256 that Vulkan may demand of products and softmax.
    pub(super) fn is_aligned(&self, view: &View) -> bool {
        let size = if self.scalar(view) == F32 { 4 } else { 2 };
        view.offset.is_multiple_of(if self.is_on_cpu() { 16 } else { 256 } / size)
    }

    /// Whether no other device takes part.
    pub(super) fn is_on_cpu(&self) -> bool {
        self.device.raws().all(|device| device.kind == DeviceKind::Cpu)
    }

    pub(super) fn reshape(&mut self, view: &View, shape: &[usize]) -> Checked<View> {
        match view.reshape(shape)? {
            Some(view) => Ok(view),
            None => Ok(View::whole(self.copy(view)?.node, shape)),
        }
    }

    /// `view` as `[rows, width]` in F32, with perhaps a gap after each row.
    pub(super) fn rows(&mut self, view: &View, width: usize) -> Checked<View> {
        let rows = self.reshape(view, &[view.count() / width, width])?;
        self.ordered(&rows)
    }

    pub(super) fn constant(&mut self, shape: &[usize], scalar: Scalar, bytes: Vec<u8>) -> Checked<View> {
        let view = self.push_typed(Op::Leaf, vec![], shape, scalar)?;
        self.constants.push((view.node, bytes));
        Ok(view)
    }
}
