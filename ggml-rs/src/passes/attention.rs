//! Chooses how each attention is computed: on our own kernel, on the back end's fused one, or as plain products.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::dequantise::BLOCK;
use super::rewrite::{Rewriter, rewrite};
use super::{Target, cuda_attention};
use crate::Result;
use crate::error::Checked;
use crate::ir::{Attend, AttendArgs, Binary, Dims, Node, Op, Program, Scalar, Unary, View};
use crate::kernels::{Isa, Kernel, takes_head_size};

/// From this many queries, ggml's CPU attention works in tiles and sums in F32.
const TILED_QUERIES: usize = 64;

/// The copies of masks, by the mask, the copy's shape and its device. All layers share one.
type Masks = HashMap<(View, Dims, usize), View>;

pub(super) fn run(program: Program, target: &Target) -> Result<Program> {
    let mut masks = Masks::new();
    rewrite(program, target, |r, node| match node.op {
        Op::Attend(attend) => choose(r, node, attend, &mut masks).map(Some),
        _ => Ok(None),
    })
}

fn choose(r: &mut Rewriter, node: &Node, attend: Attend, masks: &mut Masks) -> Checked<View> {
    let ([batch, queries, _, head_size], member) = (node.args[0].dims4(), *r.member());
    if member.uses_cuda_kernels
        && let Some(fused) = cuda_attention::rule(r, node, attend)?
    {
        return Ok(fused);
    }
    let mut args = by_head(r, attend.name_args(&node.args))?;
    let quirks = member.quirks;

    let is_tiled = queries >= TILED_QUERIES && !r.is_quantised_state(args.k);
    let beats_stock = member.isa.is_some() || (quirks.attention_sums_in_f16 && !is_tiled);
    if member.is_cpu && takes_head_size(head_size) && beats_stock && !attend.has_bias {
        let Attend { scale, soft_cap, has_mask, has_order, has_sinks, .. } = attend;
        let isa = member.isa.or_else(|| Isa::available().first().copied());
        let kernel = Kernel::Attention { isa, scale, soft_cap, has_mask, has_order, has_sinks };
        args.order = args.order.map(|ranks| r.dense(ranks)).transpose()?;
        return r.push(Op::Kernel(kernel), args.into_vec(), &node.shape);
    }
    let attend = Attend { has_order: false, ..attend };
    args.order = None;
    args.mask = args.mask.map(|mask| readable_mask(r, mask, batch, queries, masks)).transpose()?;
    if quirks.attention_sums_in_f16
        && r.scalar(args.v) != Scalar::F32
        && (attend.has_bias || !takes_head_size(head_size))
    {
        let (k, v) = (r.dequantised(args.k)?, r.dequantised(args.v)?);
        (args.k, args.v) = (r.copy(k)?, r.copy(v)?);
    }

    let is_unfit = attend.has_bias
        || (quirks.attention_rounds_f32 && r.scalar(args.k) == Scalar::F32)
        || (quirks.attention_sums_in_f16 && queries == 1)
        || (quirks.lacks_odd_head_sizes && [320, 576].contains(&head_size))
        || (quirks.caps_few_head_sizes && attend.soft_cap.is_some() && ![128, 256].contains(&head_size));
    let mut fused = node.clone();
    (fused.op, fused.args) = (Op::FlashAttend(attend), args.into_vec());
    if is_unfit || !(r.target.runs)(r, &fused).map_err(|error| error.to_string())? {
        return as_products(r, attend, args);
    }
    let room = quirks.room_after_values;
    if room > 0 && !head_size.is_multiple_of(room) && !r.is_state(args.v) {
        let all = View::whole(args.v.node, &[r.nodes[args.v.node].shape.count()]);
        fused.args[2] = args.v.on(r.pad(all, 0, 0, room)?.node);
    }
    let is_by_query = queries <= if r.is_quantised_state(args.k) { 2 } else { 1 };
    let reads_early = quirks.reads_queries_early && (is_by_query || [40, 72].contains(&head_size));
    // A write of rows just before is barrier enough, as it lets the next kernel start only once all earlier ones have ended.
    let last_op = r.nodes.iter().rfind(|node| !node.args.is_empty());
    if reads_early && !last_op.is_some_and(|node| matches!(node.op, Op::WriteRows)) {
        // CUDA runs a dense copy as a memcpy, which programmatic dependent launch cannot overlap.
        let dense = r.dense(args.q)?;
        fused.args[0] = r.copy(dense)?;
    }
    r.with_args(&fused, fused.args.clone())
}

/// Queries, keys and values as `[batch, heads, tokens, size]`, copied only if no kernel could read them in place.
///
/// Kernels load rows in 16-byte pieces, and want keys and values of one type with no gap between heads.
fn by_head(r: &mut Rewriter, args: AttendArgs<View>) -> Checked<AttendArgs<View>> {
    let AttendArgs { q, k, v, sinks, .. } = args;
    let has_whole_blocks = |x: View| x.width().is_multiple_of(BLOCK) && x.rows_start_on(BLOCK);
    let is_aligned = |x: View| {
        x.is_ordered() && x.rows_start_on(8) && r.is_aligned(x) && (!r.is_quantised_state(x) || has_whole_blocks(x))
    };
    let is_readable = |x: View| is_aligned(x) && x.ggml_strides()[1] == x.width();
    let (q_in_place, in_place) = (is_aligned(q), r.scalar(k) == r.scalar(v) && is_readable(k) && is_readable(v));
    let realigned = |r: &mut Rewriter, x: View| if x.offset == 0 { r.dense(x) } else { r.copy(x) };
    let is_read_past = !r.is_quantised_state(k) && r.is_read_past(k.transpose(1, 2));
    let (k, v) = if in_place { (k, v) } else { (r.dequantised(k)?, r.dequantised(v)?) };
    let (k, v) = match in_place {
        _ if is_read_past => (r.copy(k)?, realigned(r, v)?),
        true => (k, v),
        false => (realigned(r, k)?, realigned(r, v)?),
    };
    let q = if q_in_place { r.ordered(q)? } else { realigned(r, q)? };
    let [q, k, v] = [q, k, v].map(|x| x.transpose(1, 2));
    Ok(AttendArgs { q, k, v, sinks: sinks.map(|sinks| r.aligned(sinks)).transpose()?, ..args })
}

/// `mask` with a row for each query, dense, and with any room after it that the device reads.
fn readable_mask(r: &mut Rewriter, mask: View, batch: usize, queries: usize, masks: &mut Masks) -> Checked<View> {
    let keys = mask.width();
    let is_scanned = r.quirks().scans_past_mask && keys.is_multiple_of(256) && (batch > 1 || queries >= 1024);
    let is_overrun = is_scanned && (mask.shape[0] < batch || !queries.is_multiple_of(64));
    if !is_overrun && mask.offset == 0 && mask.is_dense() && mask.shape[2] == queries {
        return Ok(mask);
    }
    let spare = if is_overrun { 64usize.div_ceil(batch * queries) } else { 0 };
    let shape = Dims::from(&[batch * (1 + spare), 1, queries, keys][..]);
    // Each device makes its own, as the scheduler would pass on only the rows in view.
    let key = (mask, shape, r.device);
    if let Entry::Vacant(entry) = masks.entry(key) {
        let scalar = r.scalar(mask);
        entry.insert(r.push_typed(Op::Repeat, vec![mask], &shape, scalar)?);
    }
    masks[&key].narrow(0, 0..batch)
}

fn as_products(r: &mut Rewriter, attend: Attend, args: AttendArgs<View>) -> Checked<View> {
    let (AttendArgs { q, k, v, mask, bias, sinks, .. }, Attend { mut scale, has_mask, has_sinks, .. }) = (args, attend);
    let (k, v) = (r.dequantised(k)?, r.dequantised(v)?);
    let mut scores = r.push(Op::Linear, vec![k, q], &q.shape.with_last(k.shape[2]))?;
    if let Some(cap) = attend.soft_cap {
        scores = r.chain(scores, &[Unary::times(scale / cap), Unary::Tanh])?;
        scale = cap;
    }
    if let Some(bias) = bias {
        let scaled = r.unary(Unary::times(scale), scores)?;
        scores = r.binary(Binary::Add, scaled, bias)?;
        scale = 1.0;
    }
    let softmax = Op::AttentionSoftmax { scale, has_mask, has_sinks };
    let weights = r.push(softmax, [scores].into_iter().chain(mask).chain(sinks).collect(), &scores.shape)?;
    let columns = r.duplicate(v.transpose(2, 3))?;
    let mixed = r.push(Op::Linear, vec![columns, weights], &q.shape)?;
    r.copy(mixed.transpose(1, 2))
}
