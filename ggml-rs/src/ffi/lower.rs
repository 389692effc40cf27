//! Turns a valid recording into a ggml graph.

use std::ptr::null_mut;
use std::sync::Arc;

use ggml_sys as sys;

use super::attention::{MOST_PER_ATTENTION, attend};
use super::context::{Context, extents};
use super::cpu_columns::ColumnsJob;
use super::cpu_function::FunctionJob;
use super::cpu_join::JoinJob;
use super::fusion;
use super::holes::{MOST_COPIES, MOST_LIVE, long_lived};
use super::packed::Job;
use super::placement::{Stretch, homes, place, stretches};
use super::{Backends, RawDevice, Storage};
use crate::graph::{Binary, Node, Op, Recording, Scalar, Unary, View};
use crate::kernels::{Isa, Packing};
use crate::{DeviceKind, Error, Pairing, Result};

type Raw = *mut sys::ggml_tensor;

/// A ggml graph, and everything that it points to.
pub(super) struct Lowered {
    pub(super) graph: *mut sys::ggml_cgraph,
    /// The recording's.
    pub(super) id: u64,
    /// By node; null where no output or state depends on the node.
    pub(super) tensors: Vec<Raw>,
    /// The leaves and the nodes that compute, each with its back end. Views go where their memory is.
    pub(super) placed: Vec<(Raw, usize)>,
    /// Empty in a session that has only the CPU.
    pub(super) stretches: Vec<Stretch>,
    /// The graph's nodes and leaves together.
    pub(super) tensor_count: usize,
    context: Context,
    stored: Vec<Arc<Storage>>,
    /// What the nodes of our own kernels point to.
    jobs: Vec<Arc<dyn Send + Sync>>,
}

impl Lowered {
    pub(super) fn new(recording: &Recording, backends: &Backends) -> Result<Self> {
        let needed = recording.needed();
        let nodes = || recording.nodes.iter().enumerate().filter(|(index, _)| needed[*index]);
        let most = |node: &Node| match node.op {
            Op::Attend { .. } => node.args.len() + MOST_PER_ATTENTION,
            Op::AddAll | Op::Snake => 3 * node.args.len(),
            _ => node.args.len() + 1,
        };
        let room = 1 + nodes().map(|(_, node)| most(node)).sum::<usize>();
        let context = Context::new(room)?;
        // SAFETY: the context was sized for a graph of this many tensors.
        let graph = unsafe { sys::ggml_new_graph_custom(context.raw, room, false) };
        let tensors = vec![null_mut(); recording.nodes.len()];
        let mut lowered = Self {
            graph,
            id: recording.id,
            tensors,
            placed: Vec::new(),
            stretches: Vec::new(),
            tensor_count: 0,
            context,
            stored: Vec::new(),
            jobs: Vec::new(),
        };

        let homes = homes(recording, &needed, backends);
        for (index, node) in nodes() {
            // SAFETY: a recording holds only checked nodes, each after its arguments, and the context has room.
            unsafe {
                // The scheduler would copy only the rows in view, and CUDA reads a mask's spare ones.
                let mask = node.args.get(3).filter(|mask| homes[mask.node] != homes[index]);
                let padded = mask.filter(|mask| mask.shape != recording.nodes[mask.node].shape).map(|mask| mask.node);
                let original = padded.map(|at| (at, lowered.tensors[at]));
                if let Some((at, whole)) = original {
                    lowered.tensors[at] = sys::ggml_cont(lowered.context.raw, whole);
                }
                lowered.tensors[index] = lowered.add(node, recording.packing_for(node), homes[index], backends)?;
                if let Some((at, whole)) = original {
                    lowered.tensors[at] = whole;
                }
            }
        }
        // SAFETY: outputs are needed, so they were lowered above.
        recording.outputs.iter().for_each(|&node| unsafe { sys::ggml_set_output(lowered.tensors[node]) });
        let (nodes, mut copies): (Vec<_>, _) = (lowered.nodes().collect(), 0);
        lowered.tensor_count += nodes.len();
        if backends.devices.len() > 1 {
            // SAFETY: these are the new graph's own lists.
            (lowered.stretches, copies) = unsafe { stretches(&nodes, &lowered.placed) };
        }
        // SAFETY: as above.
        unsafe { lowered.bound_holes(&nodes, copies)? };
        Ok(lowered)
    }

    /// Lowers one node, and finds a back end for each tensor that it makes.
    ///
    /// # Safety
    /// As for [`Self::node`].
    unsafe fn add(&mut self, node: &Node, packing: Option<Packing>, home: usize, backends: &Backends) -> Result<Raw> {
        // SAFETY: the caller's promise; each index is below the graph's node count.
        unsafe {
            let device = backends.devices[home];
            let tensor = match packing {
                Some(packing) => self.packed_node(node, packing),
                None => self.node(node, device, backends.device.kernels.filter(|_| device.kind == DeviceKind::Cpu))?,
            };
            let before = sys::ggml_graph_n_nodes(self.graph);
            // Adding nodes one by one keeps state writes in program order, and ggml's recursion shallow.
            sys::ggml_build_forward_expand(self.graph, tensor);
            if matches!(node.op, Op::Leaf | Op::Stored(_)) {
                self.tensor_count += 1;
                self.placed.push((tensor, home));
            }
            for made in (before..sys::ggml_graph_n_nodes(self.graph)).map(|at| sys::ggml_graph_node(self.graph, at)) {
                if (*made).view_src.is_null() || (*made).op == sys::GGML_OP_SET_ROWS {
                    self.placed.push((made, place(made, home, backends)?));
                }
            }
            Ok(tensor)
        }
    }

    /// See `super::holes`.
    ///
    /// # Safety
    /// `nodes` are the graph's, in order.
    unsafe fn bound_holes(&mut self, nodes: &[Raw], copies: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let long_lived = unsafe { long_lived(nodes) };
        if self.placed.windows(2).all(|pair| pair[0].1 == pair[1].1) {
            // SAFETY: the nodes belong to this graph, and are no views.
            long_lived.into_iter().for_each(|node| unsafe { keep(node) });
            return Ok(());
        }
        // The scheduler would copy a kept node to another back end without waiting for it to be computed.
        let cause = if !long_lived.is_empty() {
            format!("it runs on several devices, and keeps over {MOST_LIVE} results at once")
        } else if copies > MOST_COPIES {
            format!("it passes over {MOST_COPIES} tensors between devices at once")
        } else {
            return Ok(());
        };
        Err(Error::backend("planning a graph", cause))
    }

    /// Whether every tensor has memory. GPU back ends dereference the buffer without looking.
    pub(super) fn is_backed(&self) -> bool {
        // SAFETY: nodes, their sources and the tensors that they view live as long as the graph.
        unsafe {
            let sources = self.nodes().flat_map(|node| (*node).src.into_iter().chain([node]));
            sources.filter(|tensor| !tensor.is_null()).all(|tensor| {
                let owner = if (*tensor).view_src.is_null() { tensor } else { (*tensor).view_src };
                !(*tensor).data.is_null() && !(*owner).buffer.is_null()
            })
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes().next().is_none()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Raw> {
        // SAFETY: the graph is live, and each index is below its node count.
        unsafe { (0..sys::ggml_graph_n_nodes(self.graph)).map(|index| sys::ggml_graph_node(self.graph, index)) }
    }

    /// # Safety
    /// As for [`Self::node`], and `node` reads storage with this packing.
    unsafe fn packed_node(&mut self, node: &Node, packing: Packing) -> Raw {
        let job = Arc::new(Job::new(packing, if let Op::Product(fused) = node.op { Some(fused) } else { None }));
        self.jobs.push(job.clone());
        // SAFETY: the caller's promise. Work goes where its first stored operand is, and only the CPU has packed ones.
        unsafe {
            let operands = node.args[1..].iter().map(|view| self.view(view));
            let mut args: Vec<_> = [self.tensors[node.args[0].node]].into_iter().chain(operands).collect();
            job.node(self.context.raw, &mut args, &node.shape)
        }
    }

    /// # Safety
    /// `node` comes from a recording whose earlier needed nodes are lowered, and the context has room for it.
    unsafe fn node(&mut self, node: &Node, device: &RawDevice, kernels: Option<Isa>) -> Result<Raw> {
        let (c, ne) = (self.context.raw, extents(&node.shape));
        // SAFETY: `crate::graph` checked the shapes, types, strides and parameters that each of these ops asserts.
        unsafe {
            let mut args = node.args.iter().map(|view| self.view(view));
            let [a, b, third, fourth] = [(); 4].map(|()| args.next().unwrap_or(null_mut()));
            let [a, b] = fusion::guard(c, &node.op, [a, b]);
            Ok(match node.op {
                Op::Stored(ref storage) => {
                    self.stored.push(storage.clone());
                    storage.tensor
                }
                Op::Leaf => {
                    let leaf = self.context.tensor(type_id(node.scalar), &node.shape);
                    keep(leaf);
                    leaf
                }
                Op::Copy if (*a).type_ == sys::GGML_TYPE_F32 => sys::ggml_cont(c, a),
                Op::Copy => sys::ggml_cast(c, a, sys::GGML_TYPE_F32),
                Op::Repeat => sys::ggml_repeat_4d(c, a, ne[0], ne[1], ne[2], ne[3]),
                Op::Concat { axis } if kernels.is_some() => {
                    let job = Arc::new(JoinJob::new([&node.args[0].shape, &node.args[1].shape], axis));
                    self.jobs.push(job.clone());
                    job.node(c, [a, b], ne)
                }
                Op::Concat { axis } => sys::ggml_concat(c, a, b, (node.shape.len() - 1 - axis) as i32),
                Op::Pad { axis, before, after } => {
                    let mut p = [(0, 0); 4];
                    p[node.shape.len() - 1 - axis] = (before as i32, after as i32);
                    sys::ggml_pad_ext(c, a, p[0].0, p[0].1, p[1].0, p[1].1, p[2].0, p[2].1, p[3].0, p[3].1)
                }
                Op::Unary(op) => match kernels.and_then(|isa| FunctionJob::new(isa, op)).map(Arc::new) {
                    Some(job) => {
                        self.jobs.push(job.clone());
                        job.node(c, a)
                    }
                    None => unary(c, op, a),
                },
                Op::Binary(Binary::Add) => sys::ggml_add(c, a, b),
                Op::Binary(Binary::Sub) => sys::ggml_sub(c, a, b),
                Op::Binary(Binary::Mul) => sys::ggml_mul(c, a, b),
                Op::Binary(Binary::Div) => sys::ggml_div(c, a, b),
                Op::AddAll => {
                    let given = [a, b, third, fourth].into_iter().chain(args).filter(|term| !term.is_null());
                    let terms: Vec<_> = given.map(|term| self.early(term)).collect();
                    terms[1..].iter().fold(a, |sum, &term| sys::ggml_add(c, sum, term))
                }
                Op::Snake => {
                    let [x, alpha, inverse] = [a, b, third].map(|operand| self.early(operand));
                    let wave = sys::ggml_sqr(c, sys::ggml_sin(c, sys::ggml_mul(c, x, alpha)));
                    sys::ggml_add(c, x, sys::ggml_mul(c, wave, inverse))
                }
                Op::SwiGlu => sys::ggml_swiglu_split(c, a, b),
                Op::Sum => sys::ggml_sum_rows(c, a),
                Op::ColumnSums(isa) => {
                    let job = Arc::new(ColumnsJob::new(isa));
                    self.jobs.push(job.clone());
                    job.node(c, &mut [a, b][..node.args.len()])
                }
                Op::Linear | Op::MatMul => precise(sys::ggml_mul_mat(c, a, b)),
                Op::Product(_) => return Err(Error::backend("planning a graph", "a matrix is not packed")),
                Op::Gather => sys::ggml_get_rows(c, a, b),
                Op::WriteRows => sys::ggml_set_rows(c, a, b, third),
                Op::Rope { dims, pairing, base, position_scale, gain } => {
                    let mode =
                        if pairing == Pairing::Halves { sys::GGML_ROPE_TYPE_NEOX } else { sys::GGML_ROPE_TYPE_NORMAL };
                    sys::ggml_rope_ext(
                        c,
                        a,
                        b,
                        third,
                        dims as i32,
                        mode as i32,
                        0,
                        base,
                        position_scale,
                        0.0,
                        gain,
                        32.0,
                        1.0,
                    )
                }
                Op::Attend { scale } => {
                    let last = (sys::ggml_graph_n_nodes(self.graph) > 0).then(|| sys::ggml_graph_node(self.graph, -1));
                    let follows_write = last.is_some_and(|last| (*last).op == sys::GGML_OP_SET_ROWS);
                    attend(c, [a, b, third, fourth], (scale, follows_write), (device, kernels), &mut self.jobs)?
                }
            })
        }
    }

    /// Puts a view in the graph now, as one that came between two ops would keep them from fusing.
    ///
    /// # Safety
    /// `operand` comes from [`Self::view`].
    unsafe fn early(&self, operand: Raw) -> Raw {
        // SAFETY: the caller's promise; the graph has room for every view.
        unsafe { sys::ggml_build_forward_expand(self.graph, operand) };
        operand
    }

    /// # Safety
    /// `view` lies inside a lowered node and repeats no element, and the context has room for one tensor.
    unsafe fn view(&self, view: &View) -> Raw {
        let (base, ne) = (self.tensors[view.node], extents(&view.shape));
        // SAFETY: the caller's promise. Quantised tensors are only ever used whole, so they leave at the first return.
        unsafe {
            if view.is_dense() && ne == (*base).ne {
                return base;
            }
            if view.is_dense() && ne.iter().product::<i64>() == sys::ggml_nelements(base) {
                return sys::ggml_reshape_4d(self.context.raw, base, ne[0], ne[1], ne[2], ne[3]);
            }
            let size = (*base).nb[0];
            let nb = view.ggml_strides().map(|stride| stride * size);
            let offset = view.offset * size;
            let tensor =
                sys::ggml_view_4d(self.context.raw, base, ne[0], ne[1], ne[2], ne[3], nb[1], nb[2], nb[3], offset);
            (*tensor).nb[0] = nb[0];
            tensor
        }
    }
}

/// Gives `tensor` memory that nothing else uses. An input's alone would be reused, and a constant gone by the second run.
///
/// # Safety
/// `tensor` belongs to a graph that is being built, and is no view.
unsafe fn keep(tensor: Raw) {
    // `ggml_set_input` takes only leaves, but the allocator places any tensor with that flag first.
    // SAFETY: the caller's promise.
    unsafe { (*tensor).flags |= (sys::GGML_TENSOR_FLAG_INPUT | sys::GGML_TENSOR_FLAG_OUTPUT) as i32 };
}

fn type_id(scalar: Scalar) -> sys::ggml_type {
    match scalar {
        Scalar::Index => sys::GGML_TYPE_I32,
        Scalar::Float(dtype) => dtype.id(),
    }
}

/// Asks for F32 sums where a GPU would use F16.
///
/// # Safety
/// `op` is a live product or fused attention.
pub(super) unsafe fn precise(op: Raw) -> Raw {
    // SAFETY: the caller's promise.
    unsafe { sys::ggml_prec_set_acc(op, sys::GGML_PREC_F32) };
    op
}

/// # Safety
/// `x` is a dense F32 tensor, `op`'s parameters are checked, and the context has room.
unsafe fn unary(c: *mut sys::ggml_context, op: Unary, x: Raw) -> Raw {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Unary::Abs => sys::ggml_abs(c, x),
            Unary::Cos => sys::ggml_cos(c, x),
            Unary::Elu => sys::ggml_elu(c, x),
            Unary::Exp => sys::ggml_exp(c, x),
            Unary::Gelu => sys::ggml_gelu_erf(c, x),
            Unary::Log => sys::ggml_log(c, x),
            Unary::Relu => sys::ggml_relu(c, x),
            Unary::Sigmoid => sys::ggml_sigmoid(c, x),
            Unary::Silu => sys::ggml_silu(c, x),
            Unary::Sin => sys::ggml_sin(c, x),
            Unary::Softmax => sys::ggml_soft_max(c, x),
            Unary::Sqrt => sys::ggml_sqrt(c, x),
            Unary::Square => sys::ggml_sqr(c, x),
            Unary::Tanh => sys::ggml_tanh(c, x),
            Unary::Affine { scale, shift } => sys::ggml_scale_bias(c, x, scale, shift),
            Unary::Clamp { low, high } => sys::ggml_clamp(c, x, low, high),
            Unary::LeakyRelu { slope } => sys::ggml_leaky_relu(c, x, slope, false),
            Unary::LayerNorm { eps } => sys::ggml_norm(c, x, eps),
            Unary::RmsNorm { eps } => sys::ggml_rms_norm(c, x, eps),
        }
    }
}
