//! The sizes beyond which a GPU back end accepts an op and then aborts, and a way to stay within them.
//!
//! They apply on every device, so that a graph that works on one works on all.

use super::{Op, Recording, View};
use crate::error::{Checked, require};

/// CUDA and Vulkan start a block of threads for each place on an outer axis, and allow this many along each.
pub(super) const MAX_GRID: usize = u16::MAX as usize;

/// Metal numbers the matrices of a batch, and the heads of attention, in 16 signed bits.
pub(super) const MAX_BATCH: usize = i16::MAX as usize;

/// Along each side of a product, Vulkan starts a block for as few as 32 values.
pub(super) const MAX_SIDE: usize = 32 * MAX_GRID;

/// Along a row, some kernels start a block for 512 values.
const MAX_ROW: usize = 512 * MAX_GRID;

pub(super) fn check_row(width: usize) -> Checked<()> {
    require!(width <= MAX_ROW, "a row has {width} values, and this op takes at most {MAX_ROW}");
    Ok(())
}

/// One half of some number of equal parts.
pub(super) struct Half {
    start: usize,
    end: usize,
    parts: usize,
}

impl Half {
    /// This half of `view` along `axis`. An axis of size one broadcasts, so both halves have all of it.
    pub(super) fn of(&self, view: &View, axis: usize) -> Checked<View> {
        let part = view.shape[axis] / self.parts;
        if part == 0 { Ok(view.clone()) } else { view.narrow(axis, self.start * part..self.end * part) }
    }
}

impl Recording {
    /// Computes each half of `parts` by itself, and joins the results along `axis`.
    pub(super) fn by_halves(
        &mut self,
        parts: usize,
        axis: usize,
        op: impl Fn(&mut Self, Half) -> Checked<View>,
    ) -> Checked<View> {
        let first = op(self, Half { start: 0, end: parts / 2, parts })?;
        let second = op(self, Half { start: parts / 2, end: parts, parts })?;
        let mut shape = first.shape.clone();
        shape[axis] += second.shape[axis];
        let args = vec![self.dense(&first)?, self.dense(&second)?];
        self.push(Op::Concat { axis }, args, &shape)
    }
}
