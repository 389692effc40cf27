//! A number for each of up to four axes, held inline so that views are `Copy`.

use std::fmt;
use std::ops::{Deref, DerefMut};

/// Sizes or strides in PyTorch's order. Making one of more than four panics, so users' shapes are checked first.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Dims {
    values: [usize; 4],
    rank: usize,
}

impl Dims {
    pub(crate) fn count(&self) -> usize {
        self.iter().product()
    }

    /// The same but for one axis.
    pub(crate) fn with(mut self, axis: usize, value: usize) -> Self {
        self[axis] = value;
        self
    }

    /// The same but for the last axis.
    pub(crate) fn with_last(self, value: usize) -> Self {
        self.with(self.rank - 1, value)
    }

    /// With leading ones, up to `rank` axes.
    pub(crate) fn padded(self, rank: usize) -> Self {
        std::iter::repeat_n(1, rank - self.rank).chain(self.iter().copied()).collect()
    }

    /// The sizes before `axis` as one, its own, and those after it as one.
    pub(crate) fn around(&self, axis: usize) -> [usize; 3] {
        [self[..axis].iter().product(), self[axis], self[axis + 1..].iter().product()]
    }
}

impl FromIterator<usize> for Dims {
    fn from_iter<I: IntoIterator<Item = usize>>(values: I) -> Self {
        values.into_iter().fold(Self::default(), |dims, value| Self { rank: dims.rank + 1, ..dims }.with_last(value))
    }
}

impl From<&[usize]> for Dims {
    fn from(values: &[usize]) -> Self {
        values.iter().copied().collect()
    }
}

impl Deref for Dims {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.values[..self.rank]
    }
}

impl DerefMut for Dims {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.values[..self.rank]
    }
}

impl fmt::Debug for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
