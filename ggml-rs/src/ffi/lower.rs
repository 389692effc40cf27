//! Turns a program that has been through every pass into a ggml graph.

use std::ptr::null_mut;
use std::sync::Arc;

use ggml_sys as sys;

use super::context::Context;
use super::fragmentation::{MAX_COPIES, MAX_LIVE, long_lived};
use super::kernel::{Job, Panic};
use super::splits::{Split, backend_for, splits};
use super::{Backends, Storage, computes, paired_lstm, translate};
use crate::id::unique_id;
use crate::ir::{Node, Op, Program, Words};
use crate::{Error, Result};

type Raw = *mut sys::ggml_tensor;

/// A ggml graph, and everything that it points to.
pub(super) struct Lowered {
    pub(super) graph: *mut sys::ggml_cgraph,
    pub(super) id: u64,
    /// By slot; null where nothing reads the input.
    pub(super) inputs: Vec<Raw>,
    pub(super) outputs: Vec<Raw>,
    /// To be uploaded once the graph has memory.
    pub(super) constants: Vec<(Raw, Words)>,
    /// The leaves and the nodes that compute, each with its back end. Views go where their memory is.
    pub(super) placed: Vec<(Raw, usize)>,
    /// Empty in a session that has only the CPU.
    pub(super) splits: Vec<Split>,
    /// Whether the CPU has any part in it.
    pub(super) uses_cpu: bool,
    /// The graph's nodes and leaves together.
    pub(super) tensor_count: usize,
    pub(super) panic: Panic,
    context: Context,
    stored: Vec<Arc<Storage>>,
    jobs: Vec<Arc<Job>>,
}

impl Lowered {
    pub(super) fn new(program: &Program, stored: &[Arc<Storage>], backends: &Backends) -> Result<Self> {
        let room = 1 + program.nodes.iter().map(translate::most_tensors).sum::<usize>();
        let context = Context::new(room)?;
        let mut lowered = Self {
            // SAFETY: the context was sized for a graph of this many tensors.
            graph: unsafe { sys::ggml_new_graph_custom(context.raw, room, false) },
            id: unique_id(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            constants: Vec::new(),
            placed: Vec::new(),
            splits: Vec::new(),
            uses_cpu: false,
            tensor_count: 0,
            panic: Panic::default(),
            context,
            stored: stored.to_vec(),
            jobs: Vec::new(),
        };
        let mut tensors = Vec::with_capacity(program.nodes.len());
        for node in &program.nodes {
            // SAFETY: a program holds only checked nodes, each after its arguments, and the context has room.
            tensors.push(unsafe { lowered.add(program, node, &tensors, backends)? });
        }
        lowered.outputs = program.outputs.iter().map(|&node| tensors[node]).collect();
        lowered.uses_cpu = lowered.placed.iter().any(|&(_, backend)| backend + 1 == backends.devices.len());
        // SAFETY: these are the new graph's own tensors and lists.
        unsafe {
            lowered.outputs.iter().for_each(|&output| sys::ggml_set_output(output));
            let nodes: Vec<_> = lowered.nodes().collect();
            let mut copies = 0;
            lowered.tensor_count += nodes.len();
            if backends.devices.len() > 1 {
                (lowered.splits, copies) = splits(&nodes, &lowered.placed);
            }
            lowered.bound_fragmentation(&nodes, copies)?;
        }
        Ok(lowered)
    }

    /// Lowers one node, and finds a back end for each tensor that it makes.
    ///
    /// # Safety
    /// `tensors` are those of all of `program`'s nodes before `node`, and the context has room for it.
    unsafe fn add(&mut self, program: &Program, node: &Node, tensors: &[Raw], backends: &Backends) -> Result<Raw> {
        // SAFETY: the caller's promise; each index is below the graph's node count.
        unsafe {
            let before = sys::ggml_graph_n_nodes(self.graph);
            let mut args = Vec::with_capacity(node.args.len());
            for &arg in &node.args {
                // To ggml a packed matrix is only bytes, of another shape.
                let (base, is_packed) = (tensors[arg.node], program.packing(arg).is_some());
                args.push(if is_packed { base } else { translate::view(&self.context, base, &arg) });
                // Views go first, as one between two of this node's ops would keep them from fusing.
                sys::ggml_build_forward_expand(self.graph, args[args.len() - 1]);
            }
            // The scheduler cannot copy overlapping windows from another back end.
            if matches!(node.op, Op::SlidingProduct) && !self.lies_on(args[0], node.device) {
                args[0] = sys::ggml_cont(self.context.raw, args[0]);
            }
            let tensor = match &node.op {
                Op::Stored(stored) => self.stored[stored.slot].tensor,
                Op::Kernel(kernel) => {
                    self.jobs.push(Job::new(kernel.clone(), self.panic.clone()));
                    self.jobs[self.jobs.len() - 1].node(self.context.raw, &mut args, &node.shape)
                }
                Op::PairedLstm => {
                    let append = |op| sys::ggml_build_forward_expand(self.graph, op);
                    paired_lstm::scan(&self.context, [args[0], args[1]], node.shape[0] - 2, append)
                }
                _ => translate::op(&self.context, node, &args)?,
            };
            match &node.op {
                &Op::Input(slot) => {
                    self.inputs.resize(self.inputs.len().max(slot + 1), null_mut());
                    self.inputs[slot] = keep(tensor);
                }
                Op::Constant(words) => self.constants.push((keep(tensor), words.clone())),
                _ => {}
            }
            // Adding nodes one by one keeps state writes in program order, and ggml's recursion shallow.
            sys::ggml_build_forward_expand(self.graph, tensor);
            if (*tensor).op == sys::GGML_OP_NONE {
                self.tensor_count += 1;
                self.placed.push((tensor, node.device));
            }
            for made in (before..sys::ggml_graph_n_nodes(self.graph)).map(|at| sys::ggml_graph_node(self.graph, at)) {
                if computes(&*made) {
                    self.placed.push((made, backend_for(made, node.device, backends)?));
                }
            }
            Ok(tensor)
        }
    }

    /// # Safety
    /// `tensor` is one of the graph's.
    unsafe fn lies_on(&self, tensor: Raw, backend: usize) -> bool {
        // SAFETY: the caller's promise.
        let viewed = unsafe { (*tensor).view_src };
        self.placed.iter().rev().any(|&place| place == (if viewed.is_null() { tensor } else { viewed }, backend))
    }

    /// See `super::fragmentation`.
    ///
    /// # Safety
    /// `nodes` are the graph's, in order.
    unsafe fn bound_fragmentation(&mut self, nodes: &[Raw], copies: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let long_lived = unsafe { long_lived(nodes) };
        if self.placed.windows(2).all(|pair| pair[0].1 == pair[1].1) {
            // SAFETY: the nodes belong to this graph, and are no views.
            long_lived.into_iter().for_each(|node| _ = unsafe { keep(node) });
            return Ok(());
        }
        // The scheduler would copy a kept node to another back end without waiting for it to be computed.
        let cause = if !long_lived.is_empty() {
            format!("it runs on several devices, and keeps over {MAX_LIVE} results at once")
        } else if copies > MAX_COPIES {
            format!("it passes over {MAX_COPIES} tensors between devices at once")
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
}

/// Gives `tensor` memory that nothing else uses. An input's alone would be reused, and a constant gone by the second run.
///
/// # Safety
/// `tensor` belongs to a graph that is being built, and is no view.
unsafe fn keep(tensor: Raw) -> Raw {
    // `ggml_set_input` takes only leaves, but the allocator places any tensor with that flag first.
    // SAFETY: the caller's promise.
    unsafe { (*tensor).flags |= (sys::GGML_TENSOR_FLAG_INPUT | sys::GGML_TENSOR_FLAG_OUTPUT) as i32 };
    tensor
}
