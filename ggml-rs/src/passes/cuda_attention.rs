//! Gives a few queries over an F16 cache to our CUDA kernel, with the RoPE and the writes to the cache before them.

use super::rewrite::{Replacement, Rewriter};
use crate::DType;
use crate::ir::{Attend, AttendArgs, CacheRows, CudaAttention, CudaKernel, Node, Op, Rotation, Scalar, View};

/// Each query reads the cache by itself, so more are better served by ggml's tiles.
const MAX_QUERIES: usize = 16;

/// A RoPE's numbers, and its positions and divisors.
type Rope = (Rotation, Vec<View>);

pub(super) fn rule(r: &mut Rewriter, node: &Node, attend: Attend) -> Replacement {
    let AttendArgs { q, k, v, mask, bias, sinks, .. } = attend.name_args(&node.args);
    let ([batch, queries, heads, size], kv_heads) = (q.dims4(), k.shape[2]);
    let is_plain = bias.is_none() && attend.soft_cap.is_none() && queries <= MAX_QUERIES;
    // One state may hold keys and values side by side.
    let row_heads = if k.node == v.node && v.offset == k.offset + kv_heads * size { 2 * kv_heads } else { kv_heads };
    let caches = [(k, 0), (v, row_heads - kv_heads)];
    let [of_keys, of_values] = caches.map(|(cache, first_head)| r.cache_rows(cache, first_head, row_heads));
    let window = of_keys.filter(|_| is_plain && of_keys == of_values);
    let Some(window) = window else { return Ok(None) };
    let tokens = batch * queries;

    let q = r.reshape(q, &[tokens, heads, size])?;
    let (q, rope) = r.before_rope(q).map_or((q, None), |(plain, rope)| (plain, Some(rope)));
    let mut args = vec![r.ordered(q)?];
    for (cache, first_head) in caches {
        let rows = r.nodes[cache.node].shape.count() / (row_heads * size);
        args.push(View::whole(cache.node, &[rows, row_heads, size]).narrow(1, first_head..first_head + kv_heads)?);
    }
    if let Some(mask) = mask {
        let Some(mask) = mask.reshape(&[mask.shape[0], mask.shape[2], mask.shape[3]])? else { return Ok(None) };
        args.push(mask);
    }

    let writes = r.own_write(k, tokens).zip(r.own_write(v, tokens)).filter(|(keys, values)| keys.1 == values.1);
    let mut rotates_new_keys = false;
    if let Some(((keys, rows), (values, _))) = writes {
        let [keys, values] = [keys, values].map(|new| r.reshape(new, &[tokens, kv_heads, size]));
        let (keys, values) = (keys?, values?);
        let plain = r.before_rope(keys).filter(|(_, own)| Some(own) == rope.as_ref()).map(|(plain, _)| plain);
        rotates_new_keys = plain.is_some();
        args.extend([r.ordered(plain.unwrap_or(keys))?, r.ordered(values)?, rows]);
    }
    let (rope, angles) = rope.unzip();
    let angles = angles.unwrap_or_default();
    let kernel = CudaAttention {
        scale: attend.scale,
        queries,
        window,
        has_mask: mask.is_some(),
        appends: writes.is_some(),
        rope,
        has_divisors: angles.len() > 1,
        rotates_new_keys,
        follows_write: [k, v].into_iter().any(|cache| r.writes_to(cache) > usize::from(writes.is_some())),
    };
    let sinks = Vec::from_iter(sinks.map(|sinks| r.dense(sinks)).transpose()?);
    let fused = r.if_runs(node, Op::Cuda(CudaKernel::Attention(kernel)), [args, angles, sinks].concat())?;
    if fused.is_some() && kernel.appends {
        // The kernel writes, so each write's node now only names its state.
        for write in [k.node, v.node] {
            r.nodes[write].op = r.op(r.nodes[write].args[0]).clone();
            r.nodes[write].args.clear();
        }
    }
    Ok(fused)
}

impl Rewriter<'_> {
    /// The rows that `[batch, keys, heads, size]` shows, if it is the heads from `first_head` on of consecutive rows of an F16
    /// state on this device.
    fn cache_rows(&self, cache: View, first_head: usize, row_heads: usize) -> Option<CacheRows> {
        let (state, [batch, length, _, size]) = (&self.nodes[cache.node], cache.dims4());
        let [.., key_stride, sequence_stride] = cache.ggml_strides();
        let (width, stride) = (row_heads * size, if batch > 1 { sequence_stride } else { 0 });
        let start = cache.offset.checked_sub(first_head * size)?;
        let is_cache = self.is_state(cache) && state.scalar == Scalar::Float(DType::F16) && state.device == self.device;
        let has_rows =
            cache.narrow(0, 0..1).and_then(|sequence| sequence.narrow(1, 0..1)).is_ok_and(|row| row.is_dense())
                && (length == 1 || key_stride == width)
                && [start, stride, state.shape.count()].iter().all(|count| count.is_multiple_of(width));
        (is_cache && has_rows).then(|| CacheRows { first: start / width, stride: stride / width, length })
    }

    /// How many ops so far write the state that `cache` lies in.
    fn writes_to(&self, cache: View) -> usize {
        let slot = |mut state: View| loop {
            match self.op(state) {
                Op::Stored(stored) => return stored.slot,
                _ => state = self.nodes[state.node].args[0],
            }
        };
        let written = self.nodes.iter().flat_map(|node| match node.op {
            Op::WriteRows => &node.args[..1],
            Op::Cuda(CudaKernel::Attention(own)) if own.appends => &node.args[1..3],
            _ => &[],
        });
        written.filter(|&&state| slot(state) == slot(cache)).count()
    }

    /// The values and the indices of the write that made `cache`, if it has a row for each token and can wait until now.
    ///
    /// It can if nothing else reads its result, and its values are no state's, which may have been written since.
    /// ggml's attention may count on a write as a barrier, so that must stay too: see `reads_queries_early`.
    fn own_write(&self, cache: View, tokens: usize) -> Option<(View, View)> {
        let write = &self.nodes[cache.node];
        let (Op::WriteRows, &[state, values, rows]) = (&write.op, &write.args[..]) else { return None };
        let fits = *values.shape == [tokens, cache.shape[2] * cache.shape[3]];
        let can_wait = write.readers == 1 && matches!(self.op(state), Op::Stored(_)) && !self.is_state(values);
        let is_barrier = self.nodes[cache.node..].iter().any(|node| matches!(node.op, Op::FlashAttend(_)));
        (fits && can_wait && !is_barrier).then_some((values, rows))
    }

    /// `[tokens, heads, size]` before a RoPE, if it is some heads of all the tokens of one.
    fn before_rope(&self, x: View) -> Option<(View, Rope)> {
        let node = &self.nodes[x.node];
        let (&Op::Rope(rotation), [input, angles @ ..]) = (&node.op, &node.args[..]) else { return None };
        let [1, tokens, all_heads, size] = input.dims4() else { return None };
        let heads = x.offset / size..x.offset / size + x.shape[1];
        let of = |all: View| all.reshape(&[tokens, all_heads, size]).ok()??.narrow(1, heads.clone()).ok();
        let same = of(View::whole(x.node, &node.shape))?;
        let is_same = (same.shape, same.offset, same.ggml_strides()) == (x.shape, x.offset, x.ggml_strides());
        let can_wait = node.device == self.device && !self.is_state(*input);
        (is_same && can_wait).then_some((of(*input)?, (rotation, angles.to_vec())))
    }
}
