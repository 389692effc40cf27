//! Attention and rotary positions.

use super::{Index, Mask, Op, Recording, Tensor, View};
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
            let mut args = vec![r.ordered(&x)?, positions];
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
        if let Some(mask) = &mask {
            let fits = (mask.shape[0] == 1 || mask.shape[0] == batch) && mask.shape[2..] == [queries, keys];
            require!(fits, "the mask must be for {queries} queries and {keys} keys, in a batch of 1 or {batch}");
        }

        // GPU kernels load rows in 16-byte pieces, and want keys and values of one type.
        let aligned =
            |x: &View| x.has_dense_rows() && x.ggml_strides()[1..].iter().chain([&x.offset]).all(|n| n % 8 == 0);
        let in_place =
            self.scalar(&k) == self.scalar(&v) && aligned(&k) && aligned(&v) && k.is_ordered() && v.is_ordered();
        let (k, v) = if in_place { (k, v) } else { (self.realigned(&k)?, self.realigned(&v)?) };
        let shape = q.shape.clone();
        let q = if aligned(&q) { self.ordered(&q)? } else { self.realigned(&q)? };
        let by_head = |x: View| x.transpose(x.rank() - 3, x.rank() - 2);
        self.push(Op::Attend { scale }, [q, k, v].map(by_head).into_iter().chain(mask).collect(), &shape)
    }

    /// Dense F32 that starts where its node does.
    fn realigned(&mut self, x: &View) -> Checked<View> {
        if x.offset == 0 { self.dense(x) } else { self.copy(x) }
    }
}
