//! Which of a session's back ends runs each node.
//!
//! Work goes where its weights and states are, and what has none stays with its latest operand. ggml's own rules would
//! move a CPU's share of the layers to a GPU, and their cache with it in every run.

use std::collections::HashMap;

use ggml_sys as sys;

use super::{Backends, string};
use crate::graph::{Op, Recording};
use crate::{Error, Result};

type Raw = *mut sys::ggml_tensor;

/// For each needed node of a recording, its device's place in `backends`.
pub(super) fn homes(recording: &Recording, needed: &[bool], backends: &Backends) -> Vec<usize> {
    let nodes = &recording.nodes;
    let mut homes = vec![None; nodes.len()];
    let mut latest = 0;
    for (index, node) in nodes.iter().enumerate().filter(|&(index, _)| needed[index]) {
        let args = || node.args.iter().map(|arg| arg.node);
        match &node.op {
            Op::Leaf => {}
            Op::Stored(storage) => homes[index] = backends.position(storage.device.raw),
            _ => {
                let stored = args().find(|&arg| matches!(nodes[arg].op, Op::Stored(_) | Op::WriteRows));
                let computed = || args().filter(|&arg| !matches!(nodes[arg].op, Op::Leaf)).max();
                latest = stored.or_else(computed).and_then(|arg| homes[arg]).unwrap_or(latest);
                // A leaf is uploaded to its first reader.
                args().chain([index]).for_each(|at| _ = homes[at].get_or_insert(latest));
            }
        }
    }
    homes.into_iter().map(Option::unwrap_or_default).collect()
}

/// The back end for one of ggml's nodes: `home`, or the CPU for an op that `home` lacks. The scheduler would abort on a
/// node that nothing can run, and on a write to a state that moved away from the state.
///
/// # Safety
/// `node` and its sources are live.
pub(super) unsafe fn place(node: Raw, home: usize, backends: &Backends) -> Result<usize> {
    let (device, cpu) = (backends.devices[home], backends.devices.len() - 1);
    // SAFETY: the caller's promise; an op's description is a terminated string.
    unsafe {
        if device.supports(node)? {
            return Ok(home);
        }
        let op = string(sys::ggml_op_desc(node));
        if (*node).op == sys::GGML_OP_SET_ROWS || !backends.devices[cpu].supports(node)? {
            return Err(Error::backend("planning a graph", format!("{} cannot run {op}", device.name)));
        }
        device.fallbacks().insert(op);
    }
    Ok(cpu)
}

/// The most copies between back ends that are live at once. Each is made when the run of nodes that first reads it
/// begins.
///
/// # Safety
/// `placed` has a live graph's leaves and the nodes that compute, in order.
pub(super) unsafe fn most_copies(placed: &[(Raw, usize)]) -> usize {
    // SAFETY: the caller's promise; a graph's sources live as long as its nodes.
    let describe = |tensor: Raw| unsafe { &*tensor };
    let backend_of: HashMap<_, _> = placed.iter().copied().collect();
    let (mut lives, mut run) = (HashMap::new(), (0, usize::MAX));
    for (at, &(node, backend)) in placed.iter().enumerate() {
        for source in describe(node).src.into_iter().filter(|source| !source.is_null()) {
            if run.1 != backend {
                run = (at, backend);
            }
            let owner = Some(describe(source).view_src).filter(|viewed| !viewed.is_null()).unwrap_or(source);
            if backend_of.get(&owner) != Some(&backend) {
                lives.entry((source, backend)).or_insert((run.0, at)).1 = at;
            }
        }
    }
    let mut changes = vec![0isize; placed.len() + 1];
    for (first, last) in lives.into_values() {
        changes[first] += 1;
        changes[last + 1] -= 1;
    }
    let live = changes.into_iter().scan(0, |live, change| {
        *live += change;
        Some(*live as usize)
    });
    live.max().unwrap_or(0)
}
