//! Windows into a node's values. Each comes from a whole node by steps that can only shrink or reorder it, so none
//! reaches outside its node or repeats an element.

use std::ops::Range;

use crate::dtype::check_shape;
use crate::error::{Checked, require};

/// Offset and strides count elements.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub(crate) node: usize,
    pub(crate) offset: usize,
    pub(crate) shape: Vec<usize>,
    strides: Vec<usize>,
}

impl View {
    /// All of a row-major node.
    pub(super) fn whole(node: usize, shape: &[usize]) -> Self {
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
        Self { node, offset: 0, shape: shape.to_vec(), strides }
    }

    pub(super) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(super) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of the last axis.
    pub(super) fn width(&self) -> usize {
        self.shape[self.rank() - 1]
    }

    /// Resolves an axis that may count from the end.
    pub(super) fn axis(&self, axis: isize) -> Checked<usize> {
        let resolved = if axis < 0 { self.rank().checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
        resolved.filter(|&axis| axis < self.rank()).ok_or_else(|| format!("there is no axis {axis}"))
    }

    /// Sizes and strides from the last axis to the first, without axes of size one, whose strides mean nothing.
    fn long_axes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).rev().filter(|&(size, _)| size > 1)
    }

    /// Row-major with no gaps.
    pub(crate) fn is_dense(&self) -> bool {
        self.long_axes().try_fold(1, |expected, (size, stride)| (stride == expected).then_some(size * stride)).is_some()
    }

    /// No gaps along the last axis.
    pub(super) fn has_dense_rows(&self) -> bool {
        self.width() == 1 || self.strides[self.rank() - 1] == 1
    }

    /// Row-major, perhaps with gaps between rows.
    pub(super) fn is_ordered(&self) -> bool {
        self.has_dense_rows() && self.long_axes().map(|(_, stride)| stride).is_sorted()
    }

    /// Whether every row starts at a multiple of `count` elements.
    pub(super) fn rows_start_on(&self, count: usize) -> bool {
        self.ggml_strides()[1..].iter().chain([&self.offset]).all(|start| start.is_multiple_of(count))
    }

    /// Whether CUDA would copy this as a stack of whole transposed matrices, which it is not. CUDA looks at two strides,
    /// and assumes the third.
    pub(super) fn resembles_a_transpose(&self) -> bool {
        let (&[.., height, width], [across, down, between, _]) = (&self.shape[..], self.ggml_strides()) else {
            return false;
        };
        width > 1 && down == 1 && between == width * height && across != height
    }

    /// Where the view would end if each of its matrices had whole groups of `rows` rows.
    pub(super) fn end_in_groups_of(&self, rows: usize) -> usize {
        let mut sizes: Vec<_> = self.shape.iter().rev().copied().collect();
        sizes[1] = sizes[1].next_multiple_of(rows);
        self.offset + sizes.iter().zip(self.ggml_strides()).map(|(size, stride)| (size - 1) * stride).sum::<usize>() + 1
    }

    /// Strides in ggml's order. Axes of size one get the stride that makes ggml see no permutation.
    pub(crate) fn ggml_strides(&self) -> [usize; 4] {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let mut span = 1;
        [(); 4].map(|()| match axes.next() {
            Some((&size, &stride)) if size > 1 => {
                span = span.max(size * stride);
                stride
            }
            _ => span,
        })
    }

    pub(super) fn narrow(&self, axis: usize, range: Range<usize>) -> Checked<Self> {
        let size = self.shape[axis];
        require!(range.start < range.end, "the range {range:?} is empty");
        require!(range.end <= size, "the range {range:?} passes the end of axis {axis}, which has size {size}");
        let mut view = self.clone();
        view.offset += range.start * self.strides[axis];
        view.shape[axis] = range.len();
        Ok(view)
    }

    pub(super) fn permute(&self, axes: &[usize]) -> Checked<Self> {
        let complete = axes.len() == self.rank() && (0..self.rank()).all(|axis| axes.contains(&axis));
        require!(complete, "{axes:?} does not name each of the {} axes once", self.rank());
        let pick = |from: &[usize]| axes.iter().map(|&axis| from[axis]).collect();
        Ok(Self { shape: pick(&self.shape), strides: pick(&self.strides), ..*self })
    }

    pub(super) fn transpose(&self, first: usize, second: usize) -> Self {
        let mut view = self.clone();
        view.shape.swap(first, second);
        view.strides.swap(first, second);
        view
    }

    /// The same elements in the same order under another shape, or `None` if no strides can express that.
    pub(super) fn reshape(&self, shape: &[usize]) -> Checked<Option<Self>> {
        let count = check_shape(shape)?;
        require!(count == self.count(), "{} values cannot take the shape {shape:?}", self.count());

        // Neighbouring axes with no gap between them form a run, and each new axis must lie within one run.
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (size, stride) in self.long_axes() {
            match runs.last_mut() {
                Some(run) if run.0 * run.1 == stride => run.0 *= size,
                _ => runs.push((size, stride)),
            }
        }
        let (mut runs, mut left, mut stride) = (runs.into_iter(), 1, 1);
        let mut strides = vec![1; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            if left == 1 {
                (left, stride) = runs.next().unwrap_or((1, 1));
            }
            if !left.is_multiple_of(size) {
                return Ok(None);
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size);
        }
        Ok(Some(Self { shape: shape.to_vec(), strides, ..*self }))
    }
}
