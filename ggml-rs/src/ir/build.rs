//! Appending the ops that both public ops and passes are made of.

use std::sync::Arc;

use super::limits::MAX_TERMS;
use super::{Binary, Dims, Op, Program, Reduction, Scalar, Unary, View, Words};
use crate::dtype::check_shape;
use crate::error::{Checked, require};
use crate::memory::zeroed;

impl Program {
    /// A constant whose bits `fill` writes.
    pub(crate) fn constant(&mut self, shape: &[usize], scalar: Scalar, fill: impl FnOnce(&mut [u32])) -> Checked<View> {
        let mut words = zeroed(check_shape(shape)?, "a constant").map_err(|error| error.to_string())?;
        fill(&mut words);
        self.push_typed(Op::Constant(Words(Arc::new(words))), vec![], shape, scalar)
    }

    pub(crate) fn floats(&mut self, shape: &[usize], values: &[f32]) -> Checked<View> {
        self.constant(shape, Scalar::F32, |words| words.copy_from_slice(bytemuck::cast_slice(values)))
    }

    /// `value` all over `shape`.
    pub(crate) fn full(&mut self, shape: &[usize], value: f32) -> Checked<View> {
        let one = self.floats(&[1], &[value])?;
        self.expand(one, shape)
    }

    /// A dense copy in F32.
    pub(crate) fn copy(&mut self, x: View) -> Checked<View> {
        self.push(Op::Copy, vec![x], &x.shape)
    }

    /// A dense copy in the same type.
    pub(crate) fn duplicate(&mut self, x: View) -> Checked<View> {
        self.push_typed(Op::Copy, vec![x], &x.shape, self.scalar(x))
    }

    /// Copies only if it must.
    pub(crate) fn reshape(&mut self, x: View, shape: &[usize]) -> Checked<View> {
        match x.reshape(shape)? {
            Some(view) => Ok(view),
            None => Ok(self.copy(x)?.relabel(shape)),
        }
    }

    /// `[rows, width]`, with all leading axes as one.
    pub(crate) fn flatten(&mut self, x: View) -> Checked<View> {
        self.reshape(x, &[x.count() / x.width(), x.width()])
    }

    pub(crate) fn expand(&mut self, x: View, shape: &[usize]) -> Checked<View> {
        let mut pairs = x.shape.iter().rev().zip(shape.iter().rev());
        let reachable = x.rank() <= shape.len() && pairs.all(|(&from, &to)| from == to || from == 1);
        require!(reachable, "{:?} does not broadcast to {shape:?}", x.shape);
        if check_shape(shape)? == x.count() { self.reshape(x, shape) } else { self.push(Op::Repeat, vec![x], shape) }
    }

    pub(crate) fn concat(&mut self, a: View, b: View, axis: usize) -> Checked<View> {
        self.push(Op::Concat { axis }, vec![a, b], &a.shape.with(axis, a.shape[axis] + b.shape[axis]))
    }

    pub(crate) fn pad(&mut self, x: View, axis: usize, before: usize, after: usize) -> Checked<View> {
        if (before, after) == (0, 0) {
            return Ok(x);
        }
        let shape = x.shape.with(axis, x.shape[axis].saturating_add(before).saturating_add(after));
        self.push(Op::Pad { axis, before, after }, vec![x], &shape)
    }

    pub(crate) fn unary(&mut self, op: Unary, x: View) -> Checked<View> {
        self.push(Op::Unary(op), vec![x], &x.shape)
    }

    /// Applies `ops` in turn.
    pub(crate) fn chain(&mut self, x: View, ops: &[Unary]) -> Checked<View> {
        ops.iter().try_fold(x, |x, &op| self.unary(op, x))
    }

    /// Broadcasts as NumPy does.
    pub(crate) fn binary(&mut self, op: Binary, a: View, b: View) -> Checked<View> {
        let shape = broadcast(&a.shape, &b.shape)?;
        let commutes = matches!(op, Binary::Add | Binary::Mul);
        let (a, b) = if commutes && b.count() > a.count() { (b, a) } else { (a, b) };
        let a = self.expand(a, &shape)?;
        self.push(Op::Binary(op), vec![a, b], &shape)
    }

    /// The sum of at least one term. All are F32 with dense rows, and have one shape.
    pub(crate) fn add_all(&mut self, mut terms: Vec<View>) -> Checked<View> {
        while terms.len() > 1 {
            let (shape, first) = (terms[0].shape, terms.drain(..terms.len().min(MAX_TERMS)).collect());
            terms.insert(0, self.push(Op::AddAll, first, &shape)?);
        }
        Ok(terms[0])
    }

    /// The axis stays, with size one.
    pub(crate) fn reduce(&mut self, op: Reduction, x: View, axis: usize) -> Checked<View> {
        self.push(Op::Reduce(op, axis), vec![x], &x.shape.with(axis, 1))
    }

    /// Picks along the first axis. The caller has checked the indices' bound.
    pub(crate) fn gather(&mut self, x: View, indices: View) -> Checked<View> {
        let (count, width) = (indices.count(), x.count() / x.shape[0]);
        let args = vec![self.reshape(x, &[x.shape[0], width])?, indices.relabel(&[count])];
        Ok(self.push(Op::Gather, args, &[count, width])?.relabel(&x.shape.with(0, count)))
    }

    /// [`Op::Experts`] with each choice as a token of its own, so that a token's experts need not be distinct.
    pub(crate) fn experts_one_by_one(&mut self, matrices: View, x: View, indices: View) -> Checked<View> {
        let (rows, by_choice) = (indices.count(), x.shape.with(1, indices.width()));
        let x = self.expand(x, &by_choice)?;
        let args = vec![matrices, self.reshape(x, &[rows, 1, x.width()])?, indices.relabel(&[rows, 1])];
        Ok(self
            .push(Op::Experts, args, &[rows, 1, matrices.shape[1]])?
            .relabel(&by_choice.with_last(matrices.shape[1])))
    }

    /// Weighs `[taps, windows, channels]` by a kernel of `[channels, taps]`, and sums the taps.
    pub(crate) fn weigh_taps(&mut self, windows: View, kernel: View) -> Checked<View> {
        let by_tap = self.reshape(kernel.transpose(0, 1), &windows.shape.with(1, 1))?;
        let terms = self.binary(Binary::Mul, windows, by_tap)?;
        self.reduce(Reduction::Sum, terms, 0)
    }

    /// `a @ b`, where `a` has the whole batch and `b` as many axes.
    pub(crate) fn matmul(&mut self, a: View, b: View) -> Checked<View> {
        self.push(Op::MatMul, vec![b.transpose(b.rank() - 2, b.rank() - 1), a], &a.shape.with_last(b.width()))
    }
}

/// The shape that both broadcast to.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Checked<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Dims::from(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        require!(*size == other || *size == 1 || other == 1, "sizes {size} and {other} do not broadcast");
        *size = other.max(*size);
    }
    Ok(shape)
}
