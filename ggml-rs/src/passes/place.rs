//! Chooses each node's device.
//!
//! Work goes where its weights and states are, and what has none stays with its latest operand. ggml's own rules would
//! move a CPU's share of the layers to a GPU, and their cache with it in every run.

use super::Target;
use crate::Result;
use crate::ir::limits::MAX_BATCH;
use crate::ir::{Node, Op, Program};
use crate::quirks::Quirks;

pub(super) fn run(mut program: Program, target: &Target) -> Result<Program> {
    program.count_readers();
    let is_leaf = |node: usize| matches!(program.nodes[node].op, Op::Input(_) | Op::Constant(_));
    let mut devices = vec![None; program.nodes.len()];
    let mut latest = target.first;
    for (index, node) in program.nodes.iter().enumerate().filter(|&(index, node)| node.is_live() && !is_leaf(index)) {
        if let Op::Stored(stored) = &node.op {
            devices[index] = Some(stored.device);
            continue;
        }
        let args = || node.args.iter().map(|arg| arg.node);
        let stored = node.args.iter().find(|&&arg| program.is_stored(arg)).map(|arg| arg.node);
        let computed = || args().filter(|&arg| !is_leaf(arg)).max();
        latest = stored.or_else(computed).and_then(|arg| devices[arg]).unwrap_or(latest);
        // A leaf is uploaded to its first reader.
        args().chain([index]).for_each(|at| _ = devices[at].get_or_insert(latest));
    }
    for (node, device) in program.nodes.iter_mut().zip(devices) {
        let home = device.unwrap_or(target.first);
        node.device = if needs_cpu(node, &target.devices[home].quirks) { target.devices.len() - 1 } else { home };
    }
    Ok(program)
}

/// Its readers do not follow it there.
fn needs_cpu(node: &Node, quirks: &Quirks) -> bool {
    match node.op {
        Op::Kernel(_) => true,
        Op::DeltaRule if quirks.has_few_delta_rules => {
            let [sequences, tokens, heads, size] = node.args[2].dims4();
            ![32, 64, 128].contains(&size) || sequences.max(tokens).max(heads) > MAX_BATCH
        }
        _ => false,
    }
}
