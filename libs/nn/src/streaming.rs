//! Causal convolutions that go on from run to run. Signals are `[lanes, time, channels]`, with a stream in each lane.
//!
//! Each is one product with its input's windows, so that lanes share a pass over the weights and none affects another.

use ggml_rs::{Conv1dOptions, DType, Error, Index, Loader, Result, Session, State, Tensor, Weight};

use crate::conv::{Conv1d, ConvTranspose1d};
use crate::linear::Linear;

/// The `[steps, channels]` of past input that each of a model's convolutions keeps. Each adds its own as it loads.
#[derive(Debug, Default)]
pub struct Tails(Vec<[usize; 2]>);

impl Tails {
    /// A state of zeros for each tail, with a row for each of `streams`.
    pub fn allocate(&self, session: &mut Session, streams: usize) -> Result<Vec<State>> {
        self.0.iter().map(|&[steps, channels]| session.state(DType::F32, [streams, steps, channels])).collect()
    }
}

/// Where the lanes of one run keep their tails.
#[derive(Clone, Copy)]
pub struct Streams<'g, 's> {
    /// From [`Tails::allocate`].
    pub tails: &'s [State],
    /// The row that each lane reads. A new stream must read zeros.
    pub read_rows: Index<'g>,
    /// The row that each lane writes.
    pub written_rows: Index<'g>,
    /// `[lanes, 1, 1]`: one where a stream begins, and zero elsewhere.
    pub is_first: Tensor<'g>,
}

/// The steps that each output reads. The last `taps - stride` of a run are the tail that the next one starts with.
#[derive(Clone, Debug)]
struct Windows {
    taps: usize,
    stride: usize,
    /// Whether a signal is padded with its first and last steps, and not with zeros.
    replicates: bool,
    /// An index into [`Tails`].
    tail: Option<usize>,
}

impl Windows {
    fn new(tails: &mut Tails, channels: usize, taps: usize, stride: usize) -> Result<Self> {
        if !(1..=taps).contains(&stride) {
            return Err(Error::Usage(format!("a streaming convolution of {taps} taps cannot have stride {stride}")));
        }
        let tail = (taps > stride).then_some(tails.0.len());
        tails.0.extend(tail.map(|_| [taps - stride, channels]));
        Ok(Self { taps, stride, replicates: false, tail })
    }

    /// `[lanes, time / stride, taps * channels]`, with the oldest step first.
    #[track_caller]
    fn of<'g>(&self, x: Tensor<'g>, streams: Streams<'g, '_>) -> Tensor<'g> {
        let Self { taps, stride, .. } = *self;
        let (g, x) = (x.graph(), self.in_whole_strides(x));
        let [lanes, time, channels] = x.dims();
        let (count, kept) = (time.div_ceil(stride), taps - stride);
        let Some(tail) = self.tail else { return x.reshape([lanes, count, taps * channels]) };
        // The tails are another model's. A graph has no other way to fail than by a wrong op.
        let Some(tail) = streams.tails.get(tail) else { return x.narrow(0, lanes..lanes + 1) };

        let before = g.state(tail).gather(streams.read_rows);
        let before = if self.replicates { before + x.narrow(1, 0..1) * streams.is_first } else { before };
        let joined = before.merge_last().concat(x.merge_last(), 1).reshape([lanes * (kept + time), channels]);
        let starts = (0..lanes).flat_map(|lane| (0..count).map(move |at| lane * (kept + time) + at * stride));
        let rows = g.constant_indices(starts.flat_map(|start| start as u32..(start + taps) as u32));
        let windows = joined.gather(rows).reshape([lanes, count, taps, channels]);
        let last = windows.narrow(1, count - 1..count).narrow(2, stride..taps);
        let _ = g.write_rows(tail, streams.written_rows, last.reshape([lanes, kept, channels]));
        windows.merge_last()
    }

    /// Pads the end of a stream, which alone may be short of a whole stride.
    #[track_caller]
    fn in_whole_strides<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [lanes, time, channels] = x.dims();
        match time.next_multiple_of(self.stride) - time {
            0 => x,
            missing if self.replicates => x.concat(x.narrow(1, time - 1..time).expand([lanes, missing, channels]), 1),
            missing => x.pad(1, 0, missing),
        }
    }
}

/// A causal [`Conv1d`].
#[derive(Clone, Debug)]
pub struct StreamingConv1d {
    windows: Windows,
    product: Linear,
}

impl StreamingConv1d {
    /// Loads `weight` of `[outputs, inputs, taps]`, and `bias`. It pads with zeros.
    pub fn load(loader: &Loader, tails: &mut Tails, shape: [usize; 3], stride: usize) -> Result<Self> {
        let product = Conv1d::load(loader, shape, Conv1dOptions::default())?.into_product();
        Ok(Self { windows: Windows::new(tails, shape[1], shape[2], stride)?, product })
    }

    /// Loads `weight` alone. It pads with a stream's first and last steps, as PyTorch's `replicate` does.
    pub fn load_replicating(loader: &Loader, tails: &mut Tails, shape: [usize; 3], stride: usize) -> Result<Self> {
        let product = Conv1d::load_unbiased(loader, shape, Conv1dOptions::default())?.into_product();
        Ok(Self { windows: Windows { replicates: true, ..Windows::new(tails, shape[1], shape[2], stride)? }, product })
    }

    /// `[lanes, time, inputs]` to `[lanes, time / stride, outputs]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>, streams: Streams<'g, '_>) -> Tensor<'g> {
        self.product.forward(self.windows.of(x, streams))
    }
}

/// A causal [`ConvTranspose1d`].
#[derive(Clone, Debug)]
pub struct StreamingConvTranspose1d {
    conv: StreamingConv1d,
    stride: usize,
}

impl StreamingConvTranspose1d {
    /// Loads `weight` of `[inputs, outputs, taps]`, and `bias`.
    pub fn load(loader: &Loader, tails: &mut Tails, shape: [usize; 3], stride: usize) -> Result<Self> {
        let product = ConvTranspose1d::load(loader, shape, stride, 0)?.conv.into_product();
        let windows = Windows::new(tails, shape[0], shape[2].div_ceil(stride), 1)?;
        Ok(Self { conv: StreamingConv1d { windows, product }, stride })
    }

    /// `[lanes, time, inputs]` to `[lanes, time * stride, outputs]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>, streams: Streams<'g, '_>) -> Tensor<'g> {
        let y = self.conv.forward(x, streams);
        let [lanes, time, channels] = y.dims();
        y.reshape([lanes, time * self.stride, channels / self.stride])
    }
}

/// A causal depthwise transposed convolution, of `2 * stride` taps.
#[derive(Clone, Debug)]
pub struct StreamingUpsample {
    windows: Windows,
    /// `[2 * stride, channels]`.
    taps: Weight,
}

impl StreamingUpsample {
    /// Loads `weight`.
    pub fn load(loader: &Loader, tails: &mut Tails, channels: usize, stride: usize) -> Result<Self> {
        let taps = loader.read("weight", [channels, stride.saturating_mul(2)])?.permute([1, 0])?;
        Ok(Self { taps: Weight::new(loader.device(), taps)?, windows: Windows::new(tails, channels, 2, 1)? })
    }

    /// `[lanes, time, channels]` to `[lanes, time * stride, channels]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>, streams: Streams<'g, '_>) -> Tensor<'g> {
        let [lanes, time, channels] = x.dims();
        let stride = self.taps.shape()[0] / 2;
        let [earlier, current] = self.windows.of(x, streams).split_last(channels).split(2, [1, 1]);
        let [first_taps, last_taps] = x.graph().weight(&self.taps).split(0, [stride, stride]);
        (current * first_taps + earlier * last_taps).reshape([lanes, time * stride, channels])
    }
}
