//! Sums, maxima and rankings along an axis.

use super::leaves::EXACT_IN_F32;
use super::{Index, Recording, Tensor};
use crate::error::{Checked, require};
use crate::ir::{Binary, Op, Reduction, Scalar, Unary, View};

impl<'g> Tensor<'g> {
    /// The sum along one axis, which stays with size one.
    #[track_caller]
    pub fn sum(self, axis: isize) -> Self {
        self.graph.op("sum", [self], None, |r, [x]| r.reduce(Reduction::Sum, x, x.axis(axis)?))
    }

    /// The mean along one axis, which stays with size one.
    #[track_caller]
    pub fn mean(self, axis: isize) -> Self {
        self.graph.op("mean", [self], None, |r, [x]| r.mean(x, x.axis(axis)?))
    }

    /// The largest value along one axis, which stays with size one.
    #[track_caller]
    pub fn max(self, axis: isize) -> Self {
        self.graph.op("max", [self], None, |r, [x]| r.reduce(Reduction::Max, x, x.axis(axis)?))
    }

    /// The running sum along one axis.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        self.graph.op("cumsum", [self], None, |r, [x]| {
            let (axis, last) = (x.axis(axis)?, x.rank() - 1);
            Ok(r.unary(Unary::Cumsum, x.transpose(axis, last))?.transpose(axis, last))
        })
    }

    /// The logarithm of [`Self::softmax`], which stays finite where that rounds to zero.
    #[track_caller]
    pub fn log_softmax(self) -> Self {
        self.graph.op("log_softmax", [self], None, |r, [x]| {
            let largest = r.reduce(Reduction::Max, x, x.rank() - 1)?;
            let shifted = r.binary(Binary::Sub, x, largest)?;
            let weights = r.unary(Unary::Exp, shifted)?;
            let total = r.reduce(Reduction::Sum, weights, x.rank() - 1)?;
            let offset = r.unary(Unary::Log, total)?;
            r.binary(Binary::Sub, shifted, offset)
        })
    }

    /// The position of the largest value along one axis, which stays with size one.
    ///
    /// Of equal values the CPU gives the first, and a GPU any. With a NaN the position is any that exists.
    #[track_caller]
    pub fn argmax(self, axis: isize) -> Index<'g> {
        let mut bound = 1;
        let tensor = self.graph.op("argmax", [self], None, |r, [x]| {
            let axis = x.axis(axis)?;
            bound = x.shape[axis];
            Ok(r.rank_rows(x.move_last(axis), 1)?.relabel(&x.shape.with(axis, 1)))
        });
        Index { tensor, bound, distinct: false }
    }

    /// The `k` largest values along the last axis, largest first, and their positions. Ties are as in [`Self::argmax`].
    #[track_caller]
    pub fn top_k(self, k: usize) -> (Self, Index<'g>) {
        let mut bound = 1;
        let tensor = self.graph.op("top_k", [self], None, |r, [x]| {
            bound = x.width();
            Ok(r.rank_rows(x, k)?.relabel(&x.shape.with_last(k)))
        });
        let positions = Index { tensor, bound, distinct: false };
        (self.take_along_last(positions), positions)
    }
}

impl Recording {
    pub(super) fn mean(&mut self, x: View, axis: usize) -> Checked<View> {
        let sum = self.reduce(Reduction::Sum, x, axis)?;
        self.unary(Unary::times((x.shape[axis] as f32).recip()), sum)
    }

    /// The indices `[rows, k]`. They are clamped, so whatever a back end makes of a NaN names a value that exists.
    fn rank_rows(&mut self, x: View, k: usize) -> Checked<View> {
        let width = x.width();
        require!((1..=width).contains(&k), "cannot take the {k} largest of {width} values");
        require!(width <= EXACT_IN_F32, "there may be at most {EXACT_IN_F32} values to rank");
        let rows = self.flatten(x)?;
        let positions = self.push(Op::TopK, vec![rows], &rows.shape.with_last(k))?;
        let clamped = self.unary(Unary::Clamp { low: 0.0, high: (width - 1) as f32 }, positions)?;
        self.push_typed(Op::Copy, vec![clamped], &clamped.shape, Scalar::Index)
    }
}
