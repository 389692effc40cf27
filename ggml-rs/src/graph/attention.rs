//! Attention and rotary positions.

use super::limits::{MAX_BATCH, MAX_GRID, MAX_SIDE, check_row};
use super::{Index, Mask, Node, Op, Recording, Tensor, View};
use crate::Weight;
use crate::error::{Checked, require};

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pairing {
    /// Value `i` with value `i + dims / 2`, as in GPT-NeoX and transformers.
    Halves,
    /// Value `2i` with value `2i + 1`, as in the original RoPE.
    Neighbours,
}

/// Rotary position embedding. Pair `i` turns by `position * position_scale * base^(-2i / dims) / divisors[i]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rope {
    /// The base of the frequencies.
    pub base: f32,
    /// Which values form a pair.
    pub pairing: Pairing,
    /// How many leading values of each head rotate. `None` is all of them.
    pub dims: Option<usize>,
    /// Multiplies every position.
    pub position_scale: f32,
    /// One divisor for each pair's frequency.
    pub divisors: Option<Weight>,
    /// Multiplies the rotated values.
    pub gain: f32,
}

impl Rope {
    /// Rotates whole heads, paired by [halves](Pairing::Halves), with no scaling.
    pub fn new(base: f32) -> Self {
        Self { base, pairing: Pairing::Halves, dims: None, position_scale: 1.0, divisors: None, gain: 1.0 }
    }
}

impl<'g> Tensor<'g> {
    /// Rotates `[tokens, heads, head_dim]` by one position for each token. A batch axis may lead, and shares them.
    #[track_caller]
    pub fn rope(self, positions: Index<'g>, rope: &Rope) -> Self {
        let Rope { base, pairing, position_scale, gain, .. } = *rope;
        self.graph.op("rope", [self, positions.tensor], None, |r, [x, positions]| {
            require!(x.rank() >= 3, "the input must be [tokens, heads, head_dim], perhaps after a batch axis");
            require!(x.shape[x.rank() - 3] == positions.count(), "there must be one position for each token");
            let dims = rope.dims.unwrap_or(x.width());
            let even = dims.is_multiple_of(2) && x.width().is_multiple_of(2);
            require!(even && (2..=x.width()).contains(&dims), "cannot rotate {dims} of {} values in pairs", x.width());
            let usable = [base, position_scale, gain].iter().all(|value| value.is_finite() && *value > 0.0);
            require!(
                usable,
                "base {base}, position scale {position_scale} and gain {gain} must be positive and finite"
            );
            check_row(x.width())?;
            // CUDA takes no gap between one sequence and the next.
            let [_, _, token, sequence] = x.ggml_strides();
            let has_gap =
                !r.is_on_cpu() && x.rank() == 4 && x.shape[0] > 1 && sequence != token * x.shape[x.rank() - 3];
            let mut args = vec![if has_gap { r.copy(&x)? } else { r.ordered(&x)? }, positions];
            if let Some(divisors) = &rope.divisors {
                require!(divisors.shape() == [dims / 2], "{:?} divisors for {} pairs", divisors.shape(), dims / 2);
                // The CPU reads one for every pair of the head, and then ignores those that do not rotate.
                let divisors = r.stored(&divisors.0)?;
                args.push(r.pad(&divisors, 0, 0, (x.width() - dims) / 2)?);
            }
            r.push(Op::Rope { dims, pairing, base, position_scale, gain }, args, &x.shape)
        })
    }

    /// `softmax(scale * q kᵀ) v` for each head, over the keys that `mask` shows.
    ///
    /// `self` and the result are `[queries, heads, head_dim]`; `keys` and `values` are `[keys, kv_heads, head_dim]`. All
    /// may have a leading batch axis. Consecutive query heads share one key head. Views of a state are read in place.
    #[track_caller]
    pub fn attend(self, keys: Self, values: Self, mask: Option<Mask<'g>>, scale: f32) -> Self {
        match mask {
            Some(Mask(mask)) => self.graph.op("attend", [self, keys, values, mask], None, |r, [q, k, v, mask]| {
                r.attend([q, k, v], Some(mask), scale)
            }),
            None => self.graph.op("attend", [self, keys, values], None, |r, qkv| r.attend(qkv, None, scale)),
        }
    }
}

impl Recording {
    fn attend(&mut self, [q, k, v]: [View; 3], mask: Option<View>, scale: f32) -> Checked<View> {
        require!(q.rank() >= 3 && q.rank() == k.rank(), "queries and keys must both have three axes, or both four");
        require!(k.shape == v.shape, "keys and values must have the same shape");
        require!(scale.is_finite(), "the scale is {scale}");
        let batched =
            |x: &View| std::array::from_fn::<_, 4, _>(|i| if i + x.rank() < 4 { 1 } else { x.shape[i + x.rank() - 4] });
        let ([batch, queries, heads, head_dim], [key_batch, keys, kv_heads, key_dim]) = (batched(&q), batched(&k));
        require!(batch == key_batch && head_dim == key_dim, "queries and keys must agree in batch and head size");
        require!(heads.is_multiple_of(kv_heads), "{heads} query heads cannot share {kv_heads} key heads evenly");
        crate::dtype::element_count(&[batch, heads, queries, keys])?;
        require!(keys.max(head_dim) <= MAX_SIDE, "there may be at most {MAX_SIDE} keys, or values in a head");
        if let Some(mask) = &mask {
            let fits = (mask.shape[0] == 1 || mask.shape[0] == batch) && mask.shape[2..] == [queries, keys];
            require!(fits, "the mask must be for {queries} queries and {keys} keys, in a batch of 1 or {batch}");
        }

        let (token_axis, head_axis) = (q.rank() - 3, q.rank() - 2);
        if queries > MAX_GRID || batch * heads > MAX_BATCH {
            let (parts, axis, mask_axis) = match (queries > MAX_GRID, batch, kv_heads) {
                (true, ..) => (queries, token_axis, 2),
                (_, 2.., _) => (batch, 0, 0),
                (_, _, 2..) => (kv_heads, head_axis, 1),
                _ => (heads, head_axis, 1),
            };
            return self.by_halves(parts, axis, |r, half| {
                let keyed = |x: &View| if axis == token_axis { Ok(x.clone()) } else { half.of(x, axis) };
                let mask = mask.as_ref().map(|mask| half.of(mask, mask_axis)).transpose()?;
                r.attend([half.of(&q, axis)?, keyed(&k)?, keyed(&v)?], mask, scale)
            });
        }

        // GPU kernels load rows in 16-byte pieces, and want keys and values of one type with no gap between heads.
        let aligned = |x: &View| x.is_ordered() && x.rows_start_on(8) && self.is_aligned(x);
        let readable = |x: &View| aligned(x) && x.ggml_strides()[1] == head_dim;
        let (in_place, q_in_place) = (self.scalar(&k) == self.scalar(&v) && readable(&k) && readable(&v), aligned(&q));
        let by_head = |x: View| x.transpose(token_axis, head_axis);
        let (k, v) = match in_place {
            _ if self.is_read_past(&by_head(k.clone())) => (self.copy(&k)?, self.realigned(&v)?),
            true => (k, v),
            false => (self.realigned(&k)?, self.realigned(&v)?),
        };
        let shape = q.shape.clone();
        let q = if q_in_place { self.ordered(&q)? } else { self.realigned(&q)? };
        let mask = mask.map(|mask| self.readable_mask(mask, batch)).transpose()?;
        self.push(Op::Attend { scale }, [q, k, v].map(by_head).into_iter().chain(mask).collect(), &shape)
    }

    /// `mask` as kernels can read it, copied at most once for all layers.
    ///
    /// Where the keys divide by 256, CUDA first scans the mask for hidden blocks. The scan takes it that each sequence
    /// has a mask of its own, and reads up to 63 rows past the last.
    fn readable_mask(&mut self, mask: View, batch: usize) -> Checked<View> {
        let (queries, keys) = (mask.shape[2], mask.shape[3]);
        let scanned = !self.is_on_cpu() && keys.is_multiple_of(256) && (batch > 1 || queries >= 1024);
        let overrun = scanned && (mask.shape[0] < batch || !queries.is_multiple_of(64));
        if !overrun && mask.offset == 0 && mask.is_dense() {
            return Ok(mask);
        }
        let spare = if overrun { 64usize.div_ceil(batch * queries) } else { 0 };
        let shape = [batch * (1 + spare), 1, queries, keys];
        let is_the_copy = |node: &Node| matches!(node.op, Op::Repeat) && node.args[0] == mask && node.shape == shape;
        let copy = match self.nodes.iter().position(is_the_copy) {
            Some(node) => View::whole(node, &shape),
            None => self.push_typed(Op::Repeat, vec![mask.clone()], &shape, self.scalar(&mask))?,
        };
        copy.narrow(0, 0..batch)
    }

    /// Dense F32 that starts where its node does.
    fn realigned(&mut self, x: &View) -> Checked<View> {
        if x.offset == 0 { self.dense(x) } else { self.copy(x) }
    }
}
