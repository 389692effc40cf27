//! Causal convolutions that go on from run to run. Signals are `[lanes, time, channels]`.
//!
//! Each is one product with its input's windows, so that lanes share a pass over the weights and none affects another.

use ggml_rs::{HostTensor, Loader, Matrix, Result, Tensor, Weight};

use crate::step::{Step, Tail, Tails};

/// What a signal is taken to be before its start and after its end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Padding {
    Zeros,
    Replicate,
}

/// The steps that each output reads. The last `taps - stride` of a run are kept for the next.
#[derive(Debug)]
struct Windows {
    taps: usize,
    stride: usize,
    padding: Padding,
    tail: Option<Tail>,
}

impl Windows {
    fn new(tails: &mut Tails, channels: usize, taps: usize, stride: usize, padding: Padding) -> Self {
        Self { taps, stride, padding, tail: (taps > stride).then(|| tails.add(taps - stride, channels)) }
    }

    /// `[lanes, time / stride, taps * channels]`, with the oldest step first.
    fn of<'g>(&self, step: &Step<'g, '_>, x: Tensor<'g>) -> Tensor<'g> {
        let Some(tail) = self.tail else { return x };
        let (x, &Self { taps, stride, .. }) = (self.in_whole_strides(x), self);
        let ([lanes, time, channels], kept) = (x.dims(), taps - stride);
        let before = match self.padding {
            Padding::Zeros => step.recall(tail),
            Padding::Replicate => step.recall(tail) + x.narrow(1, 0..1) * step.is_first,
        };
        let joined = before.merge_last().concat(x.merge_last(), 1).reshape([lanes * (kept + time), channels]);

        let count = time.div_ceil(stride);
        let starts = (0..lanes).flat_map(|lane| (0..count).map(move |at| lane * (kept + time) + at * stride));
        let rows = x.graph().constant_indices(starts.flat_map(|start| start as u32..(start + taps) as u32));
        let windows = joined.gather(rows).reshape([lanes, count, taps, channels]);
        step.keep(tail, windows.narrow(1, count - 1..count).narrow(2, stride..taps));
        windows.merge_last()
    }

    /// Only the end of a stream can be short of one.
    fn in_whole_strides<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [lanes, time, channels] = x.dims();
        match (time.next_multiple_of(self.stride) - time, self.padding) {
            (0, _) => x,
            (missing, Padding::Zeros) => x.pad(1, 0, missing),
            (missing, Padding::Replicate) => {
                x.concat(x.narrow(1, time - 1..time).expand([lanes, missing, channels]), 1)
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Conv {
    windows: Windows,
    kernel: Matrix,
    bias: Option<Weight>,
}

impl Conv {
    /// `shape` is `[outputs, inputs, taps]`.
    pub(crate) fn load(loader: &Loader, tails: &mut Tails, shape: [usize; 3], stride: usize) -> Result<Self> {
        let [outputs, inputs, taps] = shape;
        Ok(Self {
            kernel: Self::kernel(loader, shape)?,
            bias: Some(loader.weight("bias", [outputs])?),
            windows: Windows::new(tails, inputs, taps, stride, Padding::Zeros),
        })
    }

    /// The step from the transformer's rate down to frames.
    pub(crate) fn load_downsample(loader: &Loader, tails: &mut Tails, width: usize, stride: usize) -> Result<Self> {
        let kernel = Self::kernel(loader, [width, width, 2 * stride])?;
        Ok(Self { kernel, bias: None, windows: Windows::new(tails, width, 2 * stride, stride, Padding::Replicate) })
    }

    fn kernel(loader: &Loader, shape @ [outputs, inputs, taps]: [usize; 3]) -> Result<Matrix> {
        loader.upload_matrix(loader.read("weight", shape)?.permute([0, 2, 1])?.reshape([outputs, taps * inputs])?)
    }

    pub(crate) fn forward<'g>(&self, step: &Step<'g, '_>, x: Tensor<'g>) -> Tensor<'g> {
        let y = self.windows.of(step, x).linear(&self.kernel);
        self.bias.as_ref().map_or(y, |bias| y + bias)
    }
}

/// A transposed convolution of `2 * stride` taps. Each `stride` outputs depend on one input and the one before, so it is
/// an ordinary convolution of two taps with `stride` times the channels.
#[derive(Debug)]
pub(crate) struct TransposedConv {
    conv: Conv,
    stride: usize,
}

impl TransposedConv {
    pub(crate) fn load(
        loader: &Loader,
        tails: &mut Tails,
        [inputs, outputs]: [usize; 2],
        stride: usize,
    ) -> Result<Self> {
        let stored = loader.read("weight", [inputs, outputs, 2 * stride])?;
        let (name, by_tap) = (stored.name().to_owned(), stored.permute([2, 1, 0])?.to_f32()?);
        let (current, earlier) = by_tap.split_at(by_tap.len() / 2);
        let rows: Vec<_> = earlier.chunks(inputs).zip(current.chunks(inputs)).flat_map(<[_; 2]>::from).collect();
        let kernel =
            loader.upload_matrix(HostTensor::from_f32(name, [stride * outputs, 2 * inputs], &rows.concat())?)?;
        let bias = HostTensor::concat(vec![loader.read("bias", [outputs])?; stride])?;
        let windows = Windows::new(tails, inputs, 2, 1, Padding::Zeros);
        Ok(Self { conv: Conv { windows, kernel, bias: Some(Weight::new(loader.device(), bias)?) }, stride })
    }

    pub(crate) fn forward<'g>(&self, step: &Step<'g, '_>, x: Tensor<'g>) -> Tensor<'g> {
        let y = self.conv.forward(step, x);
        let [lanes, time, channels] = y.dims();
        y.reshape([lanes, time * self.stride, channels / self.stride])
    }
}

/// The step from frames up to the transformer's rate: a transposed convolution of each channel by itself.
#[derive(Debug)]
pub(crate) struct Upsample {
    windows: Windows,
    /// `[2 * stride, channels]`.
    taps: Weight,
}

impl Upsample {
    pub(crate) fn load(loader: &Loader, tails: &mut Tails, width: usize, stride: usize) -> Result<Self> {
        let taps = Weight::new(loader.device(), loader.read("weight", [width, 2 * stride])?.permute([1, 0])?)?;
        Ok(Self { taps, windows: Windows::new(tails, width, 2, 1, Padding::Zeros) })
    }

    pub(crate) fn forward<'g>(&self, step: &Step<'g, '_>, x: Tensor<'g>) -> Tensor<'g> {
        let ([lanes, time, width], stride) = (x.dims(), self.taps.shape()[0] / 2);
        let [earlier, current] = self.windows.of(step, x).split_last(width).split(2, [1, 1]);
        let [first_taps, last_taps] = x.graph().weight(&self.taps).split(0, [stride, stride]);
        (current * first_taps + earlier * last_taps).reshape([lanes, time * stride, width])
    }
}
