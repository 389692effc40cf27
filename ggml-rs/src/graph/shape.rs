//! Ops that move values without changing them.

use std::ops::Range;

use super::{Graph, Index, Operand, Tensor};
use crate::Table;
use crate::error::require;
use crate::ir::Op;
use crate::ir::limits::check_row;

impl<'g> Tensor<'g> {
    /// The same values in the same order, under another shape. Copies only if it must.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        self.graph.op("reshape", [self], None, |r, [x]| r.reshape(x, shape))
    }

    /// Cuts the last axis into pieces: `[.., n * size]` becomes `[.., n, size]`.
    #[track_caller]
    pub fn split_last(self, size: usize) -> Self {
        self.graph.op("split_last", [self], None, |r, [x]| {
            require!(x.width().is_multiple_of(size), "the last axis does not divide into pieces of {size}");
            r.reshape(x, &[&x.shape[..x.rank() - 1], &[x.width() / size, size]].concat())
        })
    }

    /// Joins the last two axes: `[.., n, size]` becomes `[.., n * size]`.
    #[track_caller]
    pub fn merge_last(self) -> Self {
        self.graph.op("merge_last", [self], None, |r, [x]| {
            let from = x.axis(-2)?;
            r.reshape(x, &[&x.shape[..from], &[x.shape[from] * x.width()]].concat())
        })
    }

    /// Adds an axis of size one, which becomes `axis` of the result.
    #[track_caller]
    pub fn unsqueeze(self, axis: isize) -> Self {
        self.graph.op("unsqueeze", [self], None, |r, [x]| {
            let longer = r.reshape(x, &[&x.shape[..], &[1]].concat())?;
            let mut shape = x.shape.to_vec();
            shape.insert(longer.axis(axis)?, 1);
            r.reshape(x, &shape)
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
        self.graph.op("copy", [self], None, |r, [x]| r.copy(x))
    }

    /// Repeats axes of size one, and adds leading axes, to reach `shape`.
    #[track_caller]
    pub fn expand(self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        self.graph.op("expand", [self], None, |r, [x]| r.expand(x, shape))
    }

    /// `self` followed by `other` along one axis.
    #[track_caller]
    pub fn concat(self, other: impl Operand<'g>, axis: isize) -> Self {
        self.graph.op("concat", [self, other.into_tensor(self.graph)], None, |r, [a, b]| {
            let axis = a.axis(axis)?;
            let agree = a.rank() == b.rank() && (0..a.rank()).all(|i| i == axis || a.shape[i] == b.shape[i]);
            require!(agree, "the shapes may differ only along axis {axis}");
            r.concat(a, b, axis)
        })
    }

    /// Adds zeros at both ends of one axis.
    #[track_caller]
    pub fn pad(self, axis: isize, before: usize, after: usize) -> Self {
        self.graph.op("pad", [self], None, |r, [x]| r.pad(x, x.axis(axis)?, before, after))
    }

    /// Picks along the first axis: `result[i] = self[rows[i]]`.
    #[track_caller]
    pub fn gather(self, rows: Index<'g>) -> Self {
        self.graph.op("gather", [self, rows.tensor], None, |r, [x, indices]| {
            rows.fits(x.shape[0])?;
            check_row(x.count() / x.shape[0])?;
            r.gather(x, indices)
        })
    }

    /// Picks from each row at that row's own positions, as PyTorch's `take_along_dim`: `[.., n]` gives `[.., k]`.
    ///
    /// `positions` is `[.., k]`, or a list with `k` for each row.
    #[track_caller]
    pub fn take_along_last(self, positions: Index<'g>) -> Self {
        self.graph.op("take_along_last", [self, positions.tensor], None, |r, [x, indices]| {
            positions.fits(x.width())?;
            let rows = x.count() / x.width();
            let is_list = indices.rank() == 1 && indices.count().is_multiple_of(rows);
            require!(is_list || indices.shape.with_last(1) == x.shape.with_last(1), "each row needs its own positions");
            let k = indices.count() / rows;
            let args = vec![r.reshape(x, &[rows, x.width(), 1])?, indices.relabel(&[rows, k])];
            Ok(r.push(Op::Gather, args, &[rows, k, 1])?.relabel(&x.shape.with_last(k)))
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
            let table = r.stored(&table.0)?;
            r.gather(table, indices)
        })
    }
}
