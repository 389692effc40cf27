//! The sizes beyond which a GPU back end accepts an op and then aborts.
//!
//! The pass `split` keeps within most of them. What it cannot split is an error on every device, so that a graph that
//! works on one works on all.

use crate::error::{Checked, require};

/// CUDA and Vulkan start a block of threads for each place on an outer axis, and allow this many along each.
pub(crate) const MAX_GRID: usize = u16::MAX as usize;

/// Metal numbers the matrices of a batch, and the heads of attention, in 16 signed bits.
pub(crate) const MAX_BATCH: usize = i16::MAX as usize;

/// Along each side of a product, Vulkan starts a block for as few as 32 values.
pub(crate) const MAX_SIDE: usize = 32 * MAX_GRID;

/// Along a row, some kernels start a block for 512 values.
pub(crate) const MAX_ROW: usize = 512 * MAX_GRID;

/// CUDA and Metal add this many operands in one kernel.
pub(crate) const MAX_TERMS: usize = 8;

pub(crate) fn check_row(width: usize) -> Checked<()> {
    require!(width <= MAX_ROW, "a row has {width} values, and this op takes at most {MAX_ROW}");
    Ok(())
}
