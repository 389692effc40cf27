//! Which back end runs each of ggml's nodes, and how the scheduler will therefore split the graph.

use std::collections::HashMap;
use std::ptr::null_mut;

use ggml_sys as sys;

use super::{Backends, string};
use crate::{Error, Result};

type Raw = *mut sys::ggml_tensor;

/// The back end for one of ggml's nodes: `home`, or the CPU for an op that `home` lacks. The scheduler would abort on a
/// node that nothing can run, and on a write to a state that moved away from the state.
///
/// # Safety
/// `node` and its sources are live.
pub(super) unsafe fn backend_for(node: Raw, home: usize, backends: &Backends) -> Result<usize> {
    let (device, cpu) = (backends.devices[home], backends.devices.len() - 1);
    // SAFETY: the caller's promise; an op's description is a terminated string.
    unsafe {
        // CUDA refuses an op for a source on another device, though the scheduler will copy that.
        let is_foreign = |source: &sys::ggml_tensor| {
            cpu > 0
                && !source.buffer.is_null()
                && !sys::ggml_backend_dev_supports_buft(device.handle, sys::ggml_backend_buffer_get_type(source.buffer))
        };
        let copy = |source: Raw| {
            source
                .as_ref()
                .filter(|source| is_foreign(source))
                .map(|&source| sys::ggml_tensor { buffer: null_mut(), ..source })
        };
        let (mut asked, mut copies) = (*node, (*node).src.map(copy));
        for (source, copy) in asked.src.iter_mut().zip(&mut copies) {
            *source = copy.as_mut().map_or(*source, std::ptr::from_mut);
        }
        if device.supports(&asked)? {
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

/// Consecutive nodes that the scheduler hands to one back end in one call.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub(super) first: Raw,
    pub(super) nodes: usize,
    pub(super) backend: usize,
}

/// How the scheduler will cut a graph, and the most copies between back ends that are then live at once.
///
/// # Safety
/// `nodes` are a live graph's, in order, before it is scheduled. `placed` has its leaves and the nodes that compute.
pub(super) unsafe fn splits(nodes: &[Raw], placed: &[(Raw, usize)]) -> (Vec<Split>, usize) {
    // SAFETY: the caller's promise; a graph's sources live as long as its nodes, and so do their buffers.
    let (describe, usage) =
        (|tensor: Raw| unsafe { &*tensor }, |buffer| unsafe { sys::ggml_backend_buffer_get_usage(buffer) });
    let is_weight = |source: Raw| {
        let buffer = describe(source).buffer;
        !buffer.is_null() && usage(buffer) == sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS
    };
    let backend_of: HashMap<_, _> = placed.iter().copied().collect();
    // Where each split starts, and from where to where each copy lives. A split's copies are made before it.
    let (mut starts, mut lives, mut has_copies) = (Vec::<(usize, usize)>::new(), HashMap::new(), false);
    for (at, node) in nodes.iter().enumerate() {
        let Some(&backend) = backend_of.get(node) else { continue };
        let foreign = describe(*node).src.into_iter().filter(|source| !source.is_null()).filter(|&source| {
            let owner = Some(describe(source).view_src).filter(|viewed| !viewed.is_null()).unwrap_or(source);
            backend_of.get(&owner) != Some(&backend)
        });
        let start = match starts.last() {
            Some(&(start, same)) if same == backend && !(has_copies && foreign.clone().any(is_weight)) => start,
            last => {
                let start = last.map_or(0, |_| at);
                starts.push((start, backend));
                has_copies = false;
                start
            }
        };
        for source in foreign {
            has_copies |= !lives.contains_key(&(source, backend));
            lives.entry((source, backend)).or_insert((start, at)).1 = at;
        }
    }

    let ends = starts.iter().skip(1).map(|&(start, _)| start).chain([nodes.len()]);
    let split = |(&(start, backend), end): (_, usize)| Split { first: nodes[start], nodes: end - start, backend };
    (starts.iter().zip(ends).map(split).collect(), most_at_once(lives.into_values(), nodes.len()))
}

/// The most of these inclusive spans, all below `end`, that share a place.
fn most_at_once(spans: impl Iterator<Item = (usize, usize)>, end: usize) -> usize {
    let mut changes = vec![0isize; end + 1];
    for (first, last) in spans {
        changes[first] += 1;
        changes[last + 1] -= 1;
    }
    let live = changes.into_iter().scan(0, |live, change| {
        *live += change;
        Some(*live as usize)
    });
    live.max().unwrap_or(0)
}
