//! Convolutions over `[time, channels]`. Their kernels are never quantised: audio needs F32.

use ggml_rs::{Conv1dOptions, DType, Error, HostTensor, Loader, Matrix, Result, Tensor, Weight};

use crate::linear::Linear;

/// PyTorch's `Conv1d`.
#[derive(Clone, Debug)]
pub struct Conv1d {
    kernel: Matrix,
    bias: Option<Weight>,
    options: Conv1dOptions,
}

impl Conv1d {
    /// Loads `weight` of `[outputs, inputs, taps]`, and `bias`.
    pub fn load(loader: &Loader, shape: [usize; 3], options: Conv1dOptions) -> Result<Self> {
        let bias = Some(loader.weight("bias", [shape[0]])?);
        Ok(Self { bias, ..Self::load_unbiased(loader, shape, options)? })
    }

    /// Loads `weight` alone.
    pub fn load_unbiased(loader: &Loader, shape: [usize; 3], options: Conv1dOptions) -> Result<Self> {
        let [outputs, inputs, taps] = shape;
        let kernel = loader.read("weight", shape)?.convert(DType::F32, 1)?.permute([0, 2, 1])?;
        Ok(Self {
            kernel: Matrix::new(loader.device(), kernel.reshape([outputs, taps * inputs])?)?,
            bias: None,
            options: options.taps(taps),
        })
    }

    /// The options that keep the length for an odd number of taps.
    pub fn same(taps: usize, dilation: usize) -> Conv1dOptions {
        let padding = (taps / 2).saturating_mul(dilation);
        Conv1dOptions::default().dilation(dilation).padding(padding, padding)
    }

    /// How many steps to either side of its centre the kernel reads.
    pub fn reach(&self) -> usize {
        (self.options.taps.unwrap_or(1) / 2).saturating_mul(self.options.dilation)
    }

    /// The same weights, as a layer over windows of `taps * inputs` values.
    pub(crate) fn into_product(self) -> Linear {
        Linear::new(self.kernel, self.bias)
    }

    /// `[time, inputs]` to `[time', outputs]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let y = x.conv1d(&self.kernel, self.options);
        match &self.bias {
            Some(bias) => y + bias,
            None => y,
        }
    }
}

/// PyTorch's `ConvTranspose1d`.
///
/// Each group of `stride` output steps depends on the same few input steps. So this is an ordinary convolution with
/// `stride` times the outputs and a reshape, which is about three times as fast as ggml's own op.
#[derive(Clone, Debug)]
pub struct ConvTranspose1d {
    /// From a window of input steps to `stride` output steps.
    pub(crate) conv: Conv1d,
    taps: usize,
    stride: usize,
    padding: usize,
}

impl ConvTranspose1d {
    /// Loads `weight` of `[inputs, outputs, taps]`, and `bias`. `padding` steps are cut from each end of the output.
    pub fn load(loader: &Loader, shape: [usize; 3], stride: usize, padding: usize) -> Result<Self> {
        let [inputs, outputs, taps] = shape;
        let stored = loader.read("weight", shape)?;
        if !(1..=taps).contains(&stride) || padding >= taps {
            let name = stored.name();
            return Err(Error::Usage(format!(
                "`{name}` has {taps} taps, too few for stride {stride} and padding {padding}"
            )));
        }
        let (name, reach) = (stored.name().to_owned(), taps.div_ceil(stride));
        let stored = stored.convert(DType::F32, 1)?;

        // Output phase p takes tap p + j * stride from the input j steps back. A few inputs at a time stay in the cache.
        let mut bytes = vec![0; stride * outputs * reach * inputs * 4];
        let (from, to) = (stored.bytes().as_chunks::<4>().0, bytes.as_chunks_mut::<4>().0);
        for (first, block) in (0..).step_by(16).zip(from.chunks(16 * outputs * taps)) {
            for (output, tap) in (0..outputs).flat_map(|output| (0..taps).map(move |tap| (output, tap))) {
                let start = ((tap % stride * outputs + output) * reach + reach - 1 - tap / stride) * inputs + first;
                let weights = block[output * taps + tap..].iter().step_by(outputs * taps);
                to[start..].iter_mut().zip(weights).for_each(|(to, from)| *to = *from);
            }
        }
        drop(stored);
        let kernel = HostTensor::new(name, DType::F32, [stride * outputs, reach * inputs], bytes)?;
        let bias = loader.read("bias", [outputs])?;
        let bias = HostTensor::from_f32(bias.name(), [stride * outputs], &bias.to_f32()?.repeat(stride))?;
        let (kernel, bias) = (Matrix::new(loader.device(), kernel)?, Some(Weight::new(loader.device(), bias)?));
        let options = Conv1dOptions::default().taps(reach).padding(reach - 1, reach - 1);
        Ok(Self { conv: Conv1d { kernel, bias, options }, taps, stride, padding })
    }

    /// `[time, inputs]` to `[(time - 1) * stride + taps - 2 * padding, outputs]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let groups = self.conv.forward(x);
        let end = (x.dim(0) - 1) * self.stride + self.taps - self.padding;
        groups.reshape([groups.dim(0) * self.stride, groups.dim(1) / self.stride]).narrow(0, self.padding..end)
    }
}
