//! Pooling and interpolation, with channels last.

use super::conv::Sweep;
use super::{Conv1dOptions, Conv2dOptions, Recording, Tensor};
use crate::dtype::check_shape;
use crate::error::{Checked, require};
use crate::ir::limits::check_row;
use crate::ir::{Binary, Reduction, Scalar, View};

/// How [`Tensor::interpolate`] finds a value between two others. The modes are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The value at `floor(i * size / new_size)`.
    Nearest,
    /// On the line between two neighbours, with values at the centres of equal cells.
    Linear,
    /// The same, with the first and last values kept where they are: `align_corners=True`.
    LinearAligned,
}

impl Tensor<'_> {
    /// The largest of each window of `[time, channels]`. A batch axis may lead. Padding never wins.
    #[track_caller]
    pub fn max_pool1d(self, size: usize, stride: usize, padding: usize) -> Self {
        self.graph.op("max_pool1d", [self], None, |r, [x]| r.pool(Reduction::Max, signal(x, size, stride, padding)?))
    }

    /// The mean of each window, as in [`Self::max_pool1d`]. Padding counts as zeros.
    #[track_caller]
    pub fn avg_pool1d(self, size: usize, stride: usize, padding: usize) -> Self {
        self.graph.op("avg_pool1d", [self], None, |r, [x]| r.pool(Reduction::Sum, signal(x, size, stride, padding)?))
    }

    /// The largest of each window of `[height, width, channels]`. A batch axis may lead. Padding never wins.
    #[track_caller]
    pub fn max_pool2d(self, size: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Self {
        self.graph.op("max_pool2d", [self], None, |r, [x]| r.pool(Reduction::Max, image(x, size, stride, padding)?))
    }

    /// The mean of each window, as in [`Self::max_pool2d`]. Padding counts as zeros.
    #[track_caller]
    pub fn avg_pool2d(self, size: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Self {
        self.graph.op("avg_pool2d", [self], None, |r, [x]| r.pool(Reduction::Sum, image(x, size, stride, padding)?))
    }

    /// Stretches or shrinks one axis to `size`. Done to two axes in turn, it is PyTorch's `bilinear` or 2D `nearest`.
    #[track_caller]
    pub fn interpolate(self, axis: isize, size: usize, mode: Interpolation) -> Self {
        self.graph.op("interpolate", [self], None, |r, [x]| {
            let axis = x.axis(axis)?;
            let rows = x.transpose(0, axis);
            let old = rows.shape[0];
            check_shape(&rows.shape.with(0, size))?;
            check_row(rows.count() / old)?;
            let place = |at: usize| match mode {
                // PyTorch works this out in F32, which decides near a whole number.
                Interpolation::Nearest => f64::from(at as f32 * (old as f32 / size as f32)),
                Interpolation::Linear => ((at as f64 + 0.5) * old as f64 / size as f64 - 0.5).max(0.0),
                Interpolation::LinearAligned => (at * (old - 1)) as f64 / (size - 1).max(1) as f64,
            };
            let mut neighbours = |step: usize| {
                let row = |at| (place(at) as usize + step).min(old - 1) as u32;
                let indices = r.constant(&[size], Scalar::Index, each(row))?;
                r.gather(rows, indices)
            };
            let lower = neighbours(0)?;
            if mode == Interpolation::Nearest {
                return Ok(lower.transpose(0, axis));
            }
            let upper = neighbours(1)?;
            let column: Vec<_> = (0..x.rank()).map(|axis| if axis == 0 { size } else { 1 }).collect();
            let shares = r.constant(&column, Scalar::F32, each(|at| (place(at).fract() as f32).to_bits()))?;
            let rise = r.binary(Binary::Sub, upper, lower)?;
            let rise = r.binary(Binary::Mul, rise, shares)?;
            Ok(r.binary(Binary::Add, lower, rise)?.transpose(0, axis))
        })
    }
}

fn each(bits: impl Fn(usize) -> u32) -> impl FnOnce(&mut [u32]) {
    move |words| words.iter_mut().enumerate().for_each(|(at, word)| *word = bits(at))
}

fn signal(x: View, size: usize, stride: usize, padding: usize) -> Checked<Sweep> {
    check_padding(size, padding)?;
    Sweep::of_signal(x, size, Conv1dOptions::default().stride(stride).padding(padding, padding))
}

fn image(x: View, size: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Checked<Sweep> {
    (0..2).try_for_each(|axis| check_padding(size[axis], padding[axis]))?;
    Sweep::of_image(x, Conv2dOptions::new(size).stride(stride).padding(padding))
}

fn check_padding(size: usize, padding: usize) -> Checked<()> {
    require!(padding <= size / 2, "the padding {padding} is over half of the window, which is {size}");
    Ok(())
}

impl Recording {
    fn pool(&mut self, reduction: Reduction, sweep: Sweep) -> Checked<View> {
        let is_max = reduction == Reduction::Max;
        let taps = self.unfold(&sweep, if is_max { f32::NEG_INFINITY } else { 0.0 })?;
        let pooled = if is_max { self.reduce(reduction, taps, 0)? } else { self.mean(taps, 0)? };
        Ok(pooled.relabel(&sweep.result))
    }
}
