//! Attention.

use super::{Mask, Tensor};
use crate::dtype::element_count;
use crate::error::require;
use crate::ir::limits::MAX_SIDE;
use crate::ir::{Attend, AttendArgs, Op, broadcast};

/// How [`Tensor::attend_with`] turns products into weights: scale, soft cap, bias and mask, and then the softmax.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttendOptions<'g> {
    /// Multiplies each product of a query and a key.
    pub scale: f32,
    /// Turns each score into `cap * tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// Added to the scores, and broadcast to `[batch, heads, queries, keys]`. No fused kernel takes one.
    pub bias: Option<Tensor<'g>>,
    /// Which keys each query sees.
    pub mask: Option<Mask<'g>>,
    /// `[heads]`: for each head one more score in the softmax, whose weight goes to no value.
    pub sinks: Option<Tensor<'g>>,
}

impl<'g> AttendOptions<'g> {
    /// Only a scale.
    pub fn new(scale: f32) -> Self {
        Self { scale, soft_cap: None, bias: None, mask: None, sinks: None }
    }

    /// Sets the soft cap.
    #[must_use]
    pub fn soft_cap(self, cap: impl Into<Option<f32>>) -> Self {
        Self { soft_cap: cap.into(), ..self }
    }

    /// Sets the bias.
    #[must_use]
    pub fn bias(self, bias: impl Into<Option<Tensor<'g>>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Sets the mask.
    #[must_use]
    pub fn mask(self, mask: impl Into<Option<Mask<'g>>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// Sets the sinks.
    #[must_use]
    pub fn sinks(self, sinks: impl Into<Option<Tensor<'g>>>) -> Self {
        Self { sinks: sinks.into(), ..self }
    }
}

impl<'g> Mask<'g> {
    /// Has attention add up equal blocks of keys by their `ranks`, which are `[blocks]`, and not as they lie.
    ///
    /// That changes only the rounding. With blocks of a multiple of 32 keys, our CPU kernels then give the same bits
    /// wherever a paged cache has put them. Other kernels ignore it.
    #[must_use]
    pub fn in_order(self, ranks: Tensor<'g>) -> Self {
        Self { order: Some(ranks), ..self }
    }
}

impl<'g> Tensor<'g> {
    /// `softmax(scale * q kᵀ) v` for each head, over the keys that `mask` shows.
    ///
    /// `self` and the result are `[queries, heads, head_dim]`; `keys` and `values` are `[keys, kv_heads, head_dim]`. All
    /// may have a leading batch axis. Consecutive query heads share one key head. Views of a state are read in place.
    #[track_caller]
    pub fn attend(self, keys: Self, values: Self, mask: Option<Mask<'g>>, scale: f32) -> Self {
        self.attention("attend", keys, values, AttendOptions::new(scale).mask(mask))
    }

    /// As [`Self::attend`], with a bias, a soft cap or sinks.
    #[track_caller]
    pub fn attend_with(self, keys: Self, values: Self, options: AttendOptions<'g>) -> Self {
        self.attention("attend_with", keys, values, options)
    }

    #[track_caller]
    fn attention(self, name: &'static str, k: Self, v: Self, options: AttendOptions<'g>) -> Self {
        let AttendOptions { scale, soft_cap, bias, mask, sinks } = options;
        let (mask, order) = (mask.map(|mask| mask.visible), mask.and_then(|mask| mask.order));
        let [has_mask, has_order, has_bias, has_sinks] = [mask, order, bias, sinks].map(|operand| operand.is_some());
        let attend = Attend { scale, soft_cap, has_mask, has_order, has_bias, has_sinks };
        let operands = AttendArgs { q: self, k, v, mask, order, bias, sinks }.into_vec();
        self.graph.op_on_any(name, &operands, None, |r, views| {
            let AttendArgs { q, k, v, mask, order, bias, sinks } = attend.name_args(views);
            require!(q.rank() >= 3 && q.rank() == k.rank(), "queries and keys must both have three axes, or both four");
            require!(k.shape == v.shape, "keys and values must have the same shape");
            require!(scale.is_finite(), "the scale is {scale}");
            if let Some(cap) = soft_cap {
                require!(cap.is_normal() && cap > 0.0 && (scale / cap).is_finite(), "the soft cap is {cap}");
            }
            let ([batch, queries, heads, head_dim], [key_batch, keys, kv_heads, key_dim]) = (q.dims4(), k.dims4());
            require!(batch == key_batch && head_dim == key_dim, "queries and keys must agree in batch and head size");
            require!(heads.is_multiple_of(kv_heads), "{heads} query heads cannot share {kv_heads} key heads evenly");
            let scores = [batch, heads, queries, keys];
            element_count(&scores)?;
            require!(keys.max(head_dim) <= MAX_SIDE, "there may be at most {MAX_SIDE} keys, or values in a head");
            let fits = |shape: &[usize]| broadcast(shape, &scores).is_ok_and(|shape| *shape == scores);
            require!(
                mask.is_none_or(|mask| fits(&mask.shape) && mask.width() == keys),
                "the mask must be for {queries} queries and {keys} keys, in a batch of 1 or {batch}, or have one query"
            );
            require!(
                order.is_none_or(|ranks| ranks.rank() == 1 && keys.is_multiple_of(ranks.width())),
                "the mask's order must have one rank for each of some equal blocks of the {keys} keys"
            );
            require!(bias.is_none_or(|bias| fits(&bias.shape)), "the bias must broadcast to {scores:?}");
            require!(sinks.is_none_or(|sinks| *sinks.shape == [heads]), "there must be one sink for each head");

            let [batched, k, v] = [q, k, v].map(|x| x.with_four_axes());
            let args =
                AttendArgs { q: batched, k, v, mask, order, bias: bias.map(|bias| bias.with_four_axes()), sinks };
            Ok(r.push(Op::Attend(attend), args.into_vec(), &batched.shape)?.relabel(&q.shape))
        })
    }
}
