//! Convolution of signals and images, with channels last.

use super::products::{Described, check_matrix};
use super::{Operand, Recording, Tensor};
use crate::Matrix;
use crate::dtype::element_count;
use crate::error::{Checked, require};
use crate::ir::limits::check_row;
use crate::ir::{Dims, Op, Slide, View, Windows};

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

/// How a kernel moves over an image. Each pair is for the height and then the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conv2dOptions {
    /// The kernel's taps.
    pub size: [usize; 2],
    /// Pixels of input for each pixel of output.
    pub stride: [usize; 2],
    /// Pixels between neighbouring taps.
    pub dilation: [usize; 2],
    /// Pixels of zeros on both sides.
    pub padding: [usize; 2],
}

impl Conv2dOptions {
    /// Stride 1, dilation 1 and no padding.
    pub fn new(size: [usize; 2]) -> Self {
        Self { size, stride: [1; 2], dilation: [1; 2], padding: [0; 2] }
    }

    /// Sets the stride.
    #[must_use]
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the dilation.
    #[must_use]
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the padding.
    #[must_use]
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }
}

impl<'g> Tensor<'g> {
    /// Convolves `[time, inputs]` into `[time', outputs]`. A batch axis may lead.
    ///
    /// `kernel` is `[outputs, taps * inputs]`, which is PyTorch's weight with its last two axes swapped and joined. With
    /// channels last, a convolution is one product, after a gather of whole rows unless our own kernels take it: several
    /// times faster on a CPU than ggml's own, which also rounds to F16.
    #[track_caller]
    pub fn conv1d(self, kernel: &Matrix, options: Conv1dOptions) -> Self {
        self.graph.op("conv1d", [self], Some(&Described(kernel)), |r, [x]| {
            let taps = count_taps(kernel.shape()[1], x.width(), options.taps)?;
            r.convolve(Sweep::of_signal(x, taps, options)?, kernel)
        })
    }

    /// Convolves `[height, width, inputs]` into `[height', width', outputs]`. A batch axis may lead.
    ///
    /// `kernel` is `[outputs, rows * columns * inputs]`: PyTorch's weight, with the inputs moved last and the axes joined.
    #[track_caller]
    pub fn conv2d(self, kernel: &Matrix, options: Conv2dOptions) -> Self {
        self.graph.op("conv2d", [self], Some(&Described(kernel)), |r, [x]| {
            let sweep = Sweep::of_image(x, options)?;
            count_taps(kernel.shape()[1], x.width(), Some(sweep.taps()))?;
            r.convolve(sweep, kernel)
        })
    }

    /// As [`Self::conv1d`], where each of `groups` of outputs reads only its own group of inputs.
    ///
    /// `kernel` is `[outputs, taps * inputs / groups]`. It is a weight or a tensor, as a [`Matrix`] has no parts.
    #[track_caller]
    pub fn grouped_conv1d(self, kernel: impl Operand<'g>, groups: usize, options: Conv1dOptions) -> Self {
        self.graph.op("grouped_conv1d", [self, kernel.into_tensor(self.graph)], None, |r, [x, kernel]| {
            let taps = count_taps(kernel.width(), group_inputs(x, kernel, groups)?, options.taps)?;
            r.convolve_groups(Sweep::of_signal(x, taps, options)?, kernel, groups)
        })
    }

    /// As [`Self::conv2d`], with groups as in [`Self::grouped_conv1d`].
    #[track_caller]
    pub fn grouped_conv2d(self, kernel: impl Operand<'g>, groups: usize, options: Conv2dOptions) -> Self {
        self.graph.op("grouped_conv2d", [self, kernel.into_tensor(self.graph)], None, |r, [x, kernel]| {
            let sweep = Sweep::of_image(x, options)?;
            count_taps(kernel.width(), group_inputs(x, kernel, groups)?, Some(sweep.taps()))?;
            r.convolve_groups(sweep, kernel, groups)
        })
    }
}

fn count_taps(width: usize, channels: usize, stated: Option<usize>) -> Checked<usize> {
    require!(width.is_multiple_of(channels), "the kernel's width is not a multiple of {channels} channels");
    if let Some(taps) = stated {
        require!(taps == width / channels, "the kernel does not have {taps} taps of {channels} channels");
    }
    Ok(width / channels)
}

fn group_inputs(x: View, kernel: View, groups: usize) -> Checked<usize> {
    require!(kernel.rank() == 2, "the kernel must be [outputs, taps * inputs / groups]");
    let (inputs, outputs) = (x.width(), kernel.shape[0]);
    let divide = inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups);
    require!(divide, "{inputs} inputs and {outputs} outputs do not divide into {groups} groups");
    Ok(inputs / groups)
}

/// An input, and the checked windows over it.
pub(super) struct Sweep {
    x: View,
    /// The input's shape as `[batch, height, width, channels]`.
    image: Dims,
    windows: Windows,
    /// The input's axes, with a place for each window.
    pub(super) result: Dims,
}

impl Sweep {
    pub(super) fn of_signal(x: View, taps: usize, options: Conv1dOptions) -> Checked<Self> {
        require!([2, 3].contains(&x.rank()), "the input must be [time, channels], perhaps after a batch axis");
        let (batched, time) = (x.shape.padded(3), x.rank() - 2);
        let along = slide([batched[1], batched[2]], taps, options)?;
        let image = [batched[0], 1, batched[1], batched[2]][..].into();
        Self { x, image, windows: [Slide::STILL, along], result: x.shape.with(time, along.steps) }.checked()
    }

    pub(super) fn of_image(x: View, options: Conv2dOptions) -> Checked<Self> {
        require!(x.rank() >= 3, "the input must be [height, width, channels], perhaps after a batch axis");
        let (Conv2dOptions { size, stride, dilation, padding }, image) = (options, x.shape.padded(4));
        let [down, across] = [0, 1].map(|axis| {
            let along = Conv1dOptions::default().stride(stride[axis]).dilation(dilation[axis]);
            slide([image[axis + 1], x.width()], size[axis], along.padding(padding[axis], padding[axis]))
        });
        let (down, across) = (down?, across?);
        let result = x.shape.with(x.rank() - 3, down.steps).with(x.rank() - 2, across.steps);
        Self { x, image, windows: [down, across], result }.checked()
    }

    fn checked(self) -> Checked<Self> {
        let [down, across] = self.windows;
        element_count(&[self.image[0], down.steps, across.steps, down.taps, across.taps, self.x.width()])?;
        check_row(self.x.width()).map(|()| self)
    }

    pub(super) fn taps(&self) -> usize {
        self.windows[0].taps * self.windows[1].taps
    }

    fn count(&self) -> usize {
        self.result.count() / self.x.width()
    }
}

fn slide([size, channels]: [usize; 2], taps: usize, options: Conv1dOptions) -> Checked<Slide> {
    let Conv1dOptions { stride, dilation, padding: (before, after), .. } = options;
    require!(taps > 0, "the window has no taps");
    require!(stride > 0 && dilation > 0, "stride and dilation must be at least 1");
    let padded = size.saturating_add(before).saturating_add(after);
    let reach = (taps - 1).saturating_mul(dilation).saturating_add(1);
    element_count(&[padded, channels])?;
    require!(reach <= padded, "the kernel spans {reach} steps, but the padded input has {padded}");
    Ok(Slide { taps, stride, dilation: dilation.min(reach), before, steps: (padded - reach) / stride + 1 })
}

impl Recording {
    fn convolve(&mut self, sweep: Sweep, kernel: &Matrix) -> Checked<View> {
        check_matrix(kernel)?;
        let outputs = kernel.shape()[0];
        let args = vec![self.stored(&kernel.storage)?, self.reshape(sweep.x, &sweep.image)?];
        let rows = self.push(Op::Conv(sweep.windows), args, &[sweep.count(), outputs])?;
        Ok(rows.relabel(&sweep.result.with_last(outputs)))
    }

    /// `[taps, windows, channels]`.
    pub(super) fn unfold(&mut self, sweep: &Sweep, fill: f32) -> Checked<View> {
        let (args, windows) = (vec![self.reshape(sweep.x, &sweep.image)?], sweep.windows);
        self.push(Op::Unfold { windows, fill }, args, &[sweep.taps(), sweep.count(), sweep.x.width()])
    }

    fn convolve_groups(&mut self, sweep: Sweep, kernel: View, groups: usize) -> Checked<View> {
        let (taps, count, inputs, outputs) = (sweep.taps(), sweep.count(), sweep.x.width(), kernel.shape[0]);
        let (is_depthwise, [batch, height, time]) =
            ([inputs, outputs] == [groups; 2], [0, 1, 2].map(|at| sweep.image[at]));
        let unpadded = Slide { taps, steps: (time + 1).saturating_sub(taps), ..Slide::STILL };
        if is_depthwise && height == 1 && sweep.windows == [Slide::STILL, unpadded] {
            let args = vec![self.reshape(sweep.x, &[batch, time, inputs])?, kernel];
            return Ok(self.push(Op::Depthwise, args, &[batch, unpadded.steps, inputs])?.relabel(&sweep.result));
        }
        let windows = self.unfold(&sweep, 0.0)?;
        let result = if is_depthwise {
            self.weigh_taps(windows, kernel)?
        } else {
            let by_group = windows.relabel(&[taps, count, groups, inputs / groups]).transpose(0, 2);
            let rows = self.reshape(by_group, &[groups, count, kernel.width()])?;
            let kernels = self.reshape(kernel, &[groups, outputs / groups, kernel.width()])?;
            self.matmul(rows, kernels.transpose(1, 2))?.transpose(0, 1)
        };
        self.reshape(result, &sweep.result.with_last(outputs))
    }
}
