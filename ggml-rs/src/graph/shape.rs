//! Ops that move values without changing them.

use std::ops::Range;

use super::limits::{MAX_GRID, check_row};
use super::{Graph, Index, Op, Operand, Recording, Tensor, View};
use crate::dtype::check_shape;
use crate::error::{Checked, require};
use crate::{DeviceKind, Table};

impl<'g> Tensor<'g> {
    /// The same values in the same order, under another shape. Copies only if it must.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        self.graph.op("reshape", [self], None, |r, [x]| r.reshape(&x, shape))
    }

    /// Cuts the last axis into pieces: `[.., n * size]` becomes `[.., n, size]`.
    #[track_caller]
    pub fn split_last(self, size: usize) -> Self {
        self.graph.op("split_last", [self], None, |r, [x]| {
            require!(x.width().is_multiple_of(size), "the last axis does not divide into pieces of {size}");
            r.reshape(&x, &[&x.shape[..x.rank() - 1], &[x.width() / size, size]].concat())
        })
    }

    /// Joins the last two axes: `[.., n, size]` becomes `[.., n * size]`.
    #[track_caller]
    pub fn merge_last(self) -> Self {
        self.graph.op("merge_last", [self], None, |r, [x]| {
            let from = x.axis(-2)?;
            r.reshape(&x, &[&x.shape[..from], &[x.shape[from] * x.width()]].concat())
        })
    }

    /// Part of one axis, without a copy.
    #[track_caller]
    pub fn narrow(self, axis: isize, range: Range<usize>) -> Self {
        self.graph.op("narrow", [self], None, |_, [x]| x.narrow(x.axis(axis)?, range))
    }

    /// Consecutive parts of one axis, of the given sizes, which must add up to the whole.
    #[track_caller]
    pub fn split<const N: usize>(self, axis: isize, sizes: [usize; N]) -> [Self; N] {
        let whole = self.graph.op("split", [self], None, |_, [x]| {
            let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
            require!(total == Some(x.shape[x.axis(axis)?]), "the sizes {sizes:?} do not add up to axis {axis}");
            Ok(x)
        });
        let (mut parts, mut start) = ([whole; N], 0usize);
        for (part, size) in parts.iter_mut().zip(sizes) {
            let end = start.saturating_add(size);
            (*part, start) = (whole.narrow(axis, start..end), end);
        }
        parts
    }

    /// Reorders the axes, without a copy: axis `i` of the result is axis `axes[i]` of `self`.
    #[track_caller]
    pub fn permute(self, axes: impl AsRef<[usize]>) -> Self {
        let axes = axes.as_ref();
        self.graph.op("permute", [self], None, |_, [x]| x.permute(axes))
    }

    /// Swaps two axes, without a copy.
    #[track_caller]
    pub fn transpose(self, first: isize, second: isize) -> Self {
        self.graph.op("transpose", [self], None, |_, [x]| Ok(x.transpose(x.axis(first)?, x.axis(second)?)))
    }

    /// A dense copy. No op needs this; it saves work when several would each copy one view, and it keeps a state's
    /// values from before a write.
    #[track_caller]
    pub fn copy(self) -> Self {
        self.graph.op("copy", [self], None, |r, [x]| r.copy(&x))
    }

    /// Repeats axes of size one, and adds leading axes, to reach `shape`.
    #[track_caller]
    pub fn expand(self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        self.graph.op("expand", [self], None, |r, [x]| r.expand(&x, shape))
    }

    /// `self` followed by `other` along one axis.
    #[track_caller]
    pub fn concat(self, other: impl Operand<'g>, axis: isize) -> Self {
        self.graph.op("concat", [self, other.into_tensor(self.graph)], None, |r, [a, b]| {
            let axis = a.axis(axis)?;
            let agree = a.rank() == b.rank() && (0..a.rank()).all(|i| i == axis || a.shape[i] == b.shape[i]);
            require!(agree, "the shapes may differ only along axis {axis}");
            let mut shape = a.shape.clone();
            shape[axis] += b.shape[axis];
            let args = vec![r.dense(&a)?, r.dense(&b)?];
            r.push(Op::Concat { axis }, args, &shape)
        })
    }

    /// Adds zeros at both ends of one axis.
    #[track_caller]
    pub fn pad(self, axis: isize, before: usize, after: usize) -> Self {
        self.graph.op("pad", [self], None, |r, [x]| r.pad(&x, x.axis(axis)?, before, after))
    }

    /// Picks along the first axis: `result[i] = self[rows[i]]`.
    #[track_caller]
    pub fn gather(self, rows: Index<'g>) -> Self {
        self.graph.op("gather", [self, rows.tensor], None, |r, [x, indices]| {
            rows.fits(x.shape[0])?;
            r.gather(&x, indices)
        })
    }
}

impl<'g> Graph<'g> {
    /// The rows of an embedding table: `[ids, width]`.
    #[track_caller]
    pub fn look_up(self, table: &Table, ids: Index<'g>) -> Tensor<'g> {
        self.op("look_up", [ids.tensor], Some(&table.0), |r, [indices]| {
            let [rows, width] = table.shape();
            ids.fits(rows)?;
            check_row(width)?;
            let shape = [indices.count(), width];
            let args = vec![r.stored(&table.0)?, indices];
            r.push(Op::Gather, args, &shape)
        })
    }
}

impl Recording {
    pub(super) fn expand(&mut self, x: &View, shape: &[usize]) -> Checked<View> {
        let mut pairs = x.shape.iter().rev().zip(shape.iter().rev());
        let reachable = x.rank() <= shape.len() && pairs.all(|(&from, &to)| from == to || from == 1);
        require!(reachable, "{:?} does not broadcast to {shape:?}", x.shape);
        if check_shape(shape)? == x.count() {
            return self.reshape(x, shape);
        }
        let args = vec![self.dense(x)?];
        self.push(Op::Repeat, args, shape)
    }

    pub(super) fn pad(&mut self, x: &View, axis: usize, before: usize, after: usize) -> Checked<View> {
        if (before, after) == (0, 0) {
            return Ok(x.clone());
        }
        let mut shape = x.shape.clone();
        shape[axis] = shape[axis].saturating_add(before).saturating_add(after);
        let count = check_shape(&shape)?;
        if self.device.raws().any(|device| device.kind != DeviceKind::Metal) && count / shape[x.rank() - 1] > MAX_GRID {
            // With the axis first, its padding is that of one long row. Metal has no such limit, and is slow on one row.
            let step = count / shape[axis];
            let row = self.reshape(&x.transpose(0, axis), &[x.count()])?;
            let padded = self.pad(&row, 0, before * step, after * step)?;
            shape.swap(0, axis);
            return Ok(View::whole(padded.node, &shape).transpose(0, axis));
        }
        let args = vec![self.dense(x)?];
        self.push(Op::Pad { axis, before, after }, args, &shape)
    }

    /// The caller has checked the indices' bound.
    pub(super) fn gather(&mut self, x: &View, indices: View) -> Checked<View> {
        let (count, width) = (indices.count(), x.count() / x.shape[0]);
        check_row(width)?;
        // ggml reads F16 rows by itself, so a cache is not converted whole.
        let rows = match x.reshape(&[x.shape[0], width])? {
            Some(rows) if rows.is_dense() => rows,
            _ => View::whole(self.copy(x)?.node, &[x.shape[0], width]),
        };
        let picked = self.push(Op::Gather, vec![rows, indices], &[count, width])?;
        Ok(View::whole(picked.node, &[&[count], &x.shape[1..]].concat()))
    }
}
