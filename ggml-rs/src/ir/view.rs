//! Windows into a node's values. Each comes from a whole node by steps that can only shrink or reorder it, so none
//! reaches outside its node or repeats an element.

use std::ops::Range;

use super::Dims;
use crate::dtype::check_shape;
use crate::error::{Checked, require};

/// Offset and strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub(crate) node: usize,
    pub(crate) offset: usize,
    pub(crate) shape: Dims,
    pub(super) strides: Dims,
}

impl View {
    /// All of a row-major node.
    pub(crate) fn whole(node: usize, shape: &[usize]) -> Self {
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
        Self { node, offset: 0, shape: shape.into(), strides }
    }

    /// A dense view under another shape of as many values.
    pub(crate) fn relabel(&self, shape: &[usize]) -> Self {
        assert!(self.is_dense() && self.count() == shape.iter().product::<usize>());
        Self { offset: self.offset, ..Self::whole(self.node, shape) }
    }

    /// The same window into another node of this one's shape.
    pub(crate) fn on(&self, node: usize) -> Self {
        Self { node, ..*self }
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.count()
    }

    /// With leading axes of size one.
    pub(crate) fn with_four_axes(&self) -> Self {
        Self { shape: self.shape.padded(4), strides: self.strides.padded(4), ..*self }
    }

    /// The shape of [`Self::with_four_axes`].
    pub(crate) fn dims4(&self) -> [usize; 4] {
        let shape = self.shape.padded(4);
        std::array::from_fn(|axis| shape[axis])
    }

    /// The size of the last axis.
    pub(crate) fn width(&self) -> usize {
        self.shape[self.rank() - 1]
    }

    /// Resolves an axis that may count from the end.
    pub(crate) fn axis(&self, axis: isize) -> Checked<usize> {
        let resolved = if axis < 0 { self.rank().checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
        resolved.filter(|&axis| axis < self.rank()).ok_or_else(|| format!("there is no axis {axis}"))
    }

    /// Sizes and strides from the last axis to the first, without axes of size one, whose strides mean nothing.
    fn long_axes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).rev().filter(|&(size, _)| size > 1)
    }

    /// As [`Self::long_axes`], with neighbours that have no gap between them as one.
    fn runs(&self) -> Vec<(usize, usize)> {
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (size, stride) in self.long_axes() {
            match runs.last_mut() {
                Some(run) if run.0 * run.1 == stride => run.0 *= size,
                _ => runs.push((size, stride)),
            }
        }
        runs
    }

    /// Row-major with no gaps.
    pub(crate) fn is_dense(&self) -> bool {
        self.long_axes().try_fold(1, |expected, (size, stride)| (stride == expected).then_some(size * stride)).is_some()
    }

    /// No gaps along the last axis.
    pub(crate) fn has_dense_rows(&self) -> bool {
        self.width() == 1 || self.strides[self.rank() - 1] == 1
    }

    /// Row-major, perhaps with gaps between rows.
    pub(crate) fn is_ordered(&self) -> bool {
        self.has_dense_rows() && self.long_axes().map(|(_, stride)| stride).is_sorted()
    }

    /// Whether every row starts at a multiple of `count` elements.
    pub(crate) fn rows_start_on(&self, count: usize) -> bool {
        self.ggml_strides()[1..].iter().chain([&self.offset]).all(|start| start.is_multiple_of(count))
    }

    /// Strides in ggml's order. Axes of size one get the stride that makes ggml see no permutation.
    pub(crate) fn ggml_strides(&self) -> [usize; 4] {
        let mut axes = self.shape.iter().zip(self.strides.iter()).rev();
        let mut span = 1;
        [(); 4].map(|()| match axes.next() {
            Some((&size, &stride)) if size > 1 => {
                span = span.max(size * stride);
                stride
            }
            _ => span,
        })
    }

    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Checked<Self> {
        let size = self.shape[axis];
        require!(range.start < range.end, "the range {range:?} is empty");
        require!(range.end <= size, "the range {range:?} passes the end of axis {axis}, which has size {size}");
        let mut view = *self;
        view.offset += range.start * self.strides[axis];
        view.shape[axis] = range.len();
        Ok(view)
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Checked<Self> {
        let complete = axes.len() == self.rank() && (0..self.rank()).all(|axis| axes.contains(&axis));
        require!(complete, "{axes:?} does not name each of the {} axes once", self.rank());
        let pick = |from: &[usize]| axes.iter().map(|&axis| from[axis]).collect();
        Ok(Self { shape: pick(&self.shape), strides: pick(&self.strides), ..*self })
    }

    /// With `axis` last, and the others in their order.
    pub(crate) fn move_last(&self, axis: usize) -> Self {
        (axis + 1..self.rank()).fold(*self, |view, next| view.transpose(next - 1, next))
    }

    pub(crate) fn transpose(&self, first: usize, second: usize) -> Self {
        let mut view = *self;
        view.shape.swap(first, second);
        view.strides.swap(first, second);
        view
    }

    /// The same elements in the same order under another shape, or `None` if no strides can express that.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Checked<Option<Self>> {
        let count = check_shape(shape)?;
        require!(count == self.count(), "{} values cannot take the shape {shape:?}", self.count());

        // Each new axis must lie within one run.
        let (mut runs, mut left, mut stride) = (self.runs().into_iter(), 1, 1);
        let mut strides = Dims::default().padded(shape.len());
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
        Ok(Some(Self { shape: shape.into(), strides, ..*self }))
    }

    /// The same elements when `base` stands in for this view's node, or `None` if no strides can express that.
    pub(crate) fn rebase(&self, base: Self) -> Option<Self> {
        if base.is_dense() {
            return Some(Self { offset: base.offset + self.offset, ..self.on(base.node) });
        }
        // An element's place in the node is a number with one digit for each run of `base`. Each axis of the view must
        // count in one digit, and never carry into the next.
        let (mut rebased, mut unit) = (Self { offset: base.offset, ..self.on(base.node) }, 1);
        for (size, stride) in base.runs() {
            let mut digit = self.offset / unit % size;
            rebased.offset += digit * stride;
            for axis in (0..self.rank()).filter(|&axis| self.shape[axis] > 1) {
                let own = self.strides[axis];
                if (unit..unit * size).contains(&own) {
                    digit += (self.shape[axis] - 1) * own.is_multiple_of(unit).then_some(own / unit)?;
                    rebased.strides[axis] = own / unit * stride;
                }
            }
            if digit >= size {
                return None;
            }
            unit *= size;
        }
        Some(rebased)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Where each element lies, in order.
    fn places(view: View) -> Vec<usize> {
        let step = |places: Vec<usize>, (&size, &stride): (&usize, &usize)| {
            places.into_iter().flat_map(|place| (0..size).map(move |at| place + at * stride)).collect()
        };
        view.shape.iter().zip(view.strides.iter()).fold(vec![view.offset], step)
    }

    /// Narrows, transposes and regroups `view` as `steps` say.
    fn twisted(view: View, steps: &[[usize; 4]]) -> View {
        steps.iter().fold(view, |view, &[kind, axis, first, second]| {
            let (axis, count) = (axis % view.rank(), view.count());
            let start = first % view.shape[axis];
            match kind % 3 {
                0 => view.narrow(axis, start..start + 1 + second % (view.shape[axis] - start)).unwrap(),
                1 => view.transpose(axis, first % view.rank()),
                _ => view.reshape(&[first + 1, count / (first + 1)]).ok().flatten().unwrap_or(view),
            }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]
        #[test]
        fn a_rebased_view_has_the_same_elements(steps in prop::array::uniform2(prop::collection::vec(prop::array::uniform4(0..6usize), 0..4))) {
            let base = twisted(View::whole(0, &[4, 6, 2, 6]), &steps[0]);
            let view = twisted(View::whole(1, &base.shape), &steps[1]);
            let (of_base, rebased) = (places(base), view.rebase(base));
            let regroups = steps[1].iter().any(|step| step[0] % 3 == 2);
            prop_assert!(rebased.is_some() || regroups);
            if let Some(rebased) = rebased {
                prop_assert_eq!(places(rebased), places(view).into_iter().map(|at| of_base[at]).collect::<Vec<_>>());
            }
        }
    }
}
