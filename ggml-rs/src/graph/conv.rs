//! Convolution over time, with channels last.

use super::products::{Described, check_matrix};
use super::recording::F32;
use super::{Op, Scalar, Tensor};
use crate::Matrix;
use crate::dtype::element_count;
use crate::error::require;
use crate::kernels::Window;
use crate::memory::zeroed;

/// How a kernel moves over its input. The default is stride 1, dilation 1 and no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conv1dOptions {
    /// Steps of input for each step of output.
    pub stride: usize,
    /// Steps between neighbouring taps.
    pub dilation: usize,
    /// Steps of zeros before and after the input.
    pub padding: (usize, usize),
    /// The kernel's taps. `None` infers them, and then any number of channels that divides the kernel's width passes.
    pub taps: Option<usize>,
}

impl Default for Conv1dOptions {
    fn default() -> Self {
        Self { stride: 1, dilation: 1, padding: (0, 0), taps: None }
    }
}

impl Conv1dOptions {
    /// Sets the stride.
    #[must_use]
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Sets the dilation.
    #[must_use]
    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// States the number of taps, so that an input with the wrong number of channels is an error.
    #[must_use]
    pub fn taps(self, taps: usize) -> Self {
        Self { taps: Some(taps), ..self }
    }

    /// Sets the padding.
    #[must_use]
    pub fn padding(self, before: usize, after: usize) -> Self {
        Self { padding: (before, after), ..self }
    }
}

impl Tensor<'_> {
    /// Convolves `[time, inputs]` into `[time', outputs]`.
    ///
    /// `kernel` is `[outputs, taps * inputs]`, which is PyTorch's weight with its last two axes swapped and joined. With
    /// channels last, a convolution is one product, after a gather of whole rows unless our own kernels take it: several
    /// times faster on a CPU than ggml's own, which also rounds to F16.
    #[track_caller]
    pub fn conv1d(self, kernel: &Matrix, options: Conv1dOptions) -> Self {
        let Conv1dOptions { stride, dilation, padding: (before, after), taps } = options;
        self.graph.op("conv1d", [self], Some(&Described(kernel)), |r, [x]| {
            require!(x.rank() == 2, "the input must be [time, channels]");
            let (channels, width) = (x.width(), kernel.shape()[1]);
            require!(width.is_multiple_of(channels), "the kernel's width is not a multiple of {channels} channels");
            if let Some(taps) = taps {
                require!(taps == width / channels, "the kernel does not have {taps} taps of {channels} channels");
            }
            require!(stride > 0 && dilation > 0, "stride and dilation must be at least 1");
            let (given, taps) = (x.shape[0], width / channels);
            let time = given.saturating_add(before).saturating_add(after);
            let reach = (taps - 1).saturating_mul(dilation).saturating_add(1);
            element_count(&[time, channels])?;
            require!(reach <= time, "the kernel spans {reach} steps, but the padded input has {time}");
            let steps = (time - reach) / stride + 1;
            check_matrix(kernel)?;
            if let Some(result) = r.conv_by_channel(&x, kernel, options, steps)? {
                return Ok(result);
            }
            if (taps, stride, time) == (1, 1, given) {
                return r.linear(&x, kernel);
            }

            element_count(&[steps, width])?;
            let window = Window { taps, dilation, before };
            if stride == 1 && kernel.storage.packing.is_some_and(|packing| window.suits(&packing)) {
                return r.packed_product(&x, kernel, window, steps);
            }
            let mut rows = zeroed::<u8>(steps * taps * 4, "a convolution").map_err(|error| error.to_string())?;
            for (step, window) in rows.chunks_exact_mut(taps * 4).enumerate() {
                for (tap, row) in window.as_chunks_mut().0.iter_mut().enumerate() {
                    let at = (step * stride + tap * dilation).checked_sub(before);
                    *row = (at.map_or(given, |at| at.min(given)) as u32).to_ne_bytes();
                }
            }
            let rows = r.constant(&[steps * taps], Scalar::Index, rows)?;
            // All padding reads one row of zeros after the input, as ggml's own padding is very slow on a CPU.
            let x = if time == given {
                x
            } else {
                let args = vec![r.dense(&x)?, r.constant(&[1, channels], F32, vec![0; channels * 4])?];
                r.push(Op::Concat { axis: 0 }, args, &[given + 1, channels])?
            };
            let windows = r.gather(&x, rows)?;
            let windows = r.reshape(&windows, &[steps, width])?;
            r.linear(&windows, kernel)
        })
    }
}
