//! Keeps a graph within the 256 free blocks that ggml's allocator tracks. It aborts at one more.
//!
//! Each free block lies beside a live tensor, so it is enough to bound those. Leaves do not count: they are placed first, side
//! by side, and are never freed. Any tensor can be treated in the same way, at the cost of its memory not being reused.

use std::collections::{BTreeSet, HashMap};

use ggml_sys as sys;

type Raw = *mut sys::ggml_tensor;

/// Leaves room for the 63 nodes that Metal may move ahead of their turn.
pub(super) const MAX_LIVE: usize = 140;

/// What is left for the copies that the scheduler makes between devices.
pub(super) const MAX_COPIES: usize = 50;

/// The tensors to place with the leaves so that at most [`MAX_LIVE`] others are live at once. Usually none.
///
/// # Safety
/// `nodes` are those of a live graph, in order.
pub(super) unsafe fn long_lived(nodes: &[Raw]) -> Vec<Raw> {
    if nodes.len() <= MAX_LIVE {
        return Vec::new();
    }
    // SAFETY: the caller's promise; a graph's sources live as long as its nodes.
    let describe = |tensor: Raw| unsafe { &*tensor };
    let mut last_use = HashMap::with_capacity(nodes.len());
    for (at, &node) in nodes.iter().enumerate() {
        for source in describe(node).src.into_iter().filter(|source| !source.is_null()) {
            let viewed = describe(source).view_src;
            last_use.insert(if viewed.is_null() { source } else { viewed }, at);
        }
    }

    let (mut live, mut chosen) = (BTreeSet::<(usize, usize)>::new(), Vec::new());
    for (at, &node) in nodes.iter().enumerate().filter(|&(_, &node)| describe(node).view_src.is_null()) {
        while live.first().is_some_and(|&(end, _)| end < at) {
            live.pop_first();
        }
        let is_output = i64::from(describe(node).flags) & i64::from(sys::GGML_TENSOR_FLAG_OUTPUT) != 0;
        live.insert((last_use.get(&node).copied().filter(|_| !is_output).unwrap_or(usize::MAX), at));
        if live.len() > MAX_LIVE {
            chosen.extend(live.pop_last().map(|(_, at)| nodes[at]));
        }
    }
    chosen
}
