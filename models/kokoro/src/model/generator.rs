//! iSTFTNet (Kaneko and others, 2022): from latents and the source's spectrum to a spectrum, and so to samples.

use ggml_common::Result;
use ggml_nn::{Conv1d, ConvTranspose1d, Snake};
use ggml_rs::{Conv1dOptions, HostTensor, Loader, Matrix, Tensor};

use super::layers::AdaptiveNorms;
use super::sizes::Sizes;
use super::source::{BINS, HOP, WINDOW, stft_basis};

const SLOPE: f32 = 0.1;
/// The last activation is left at PyTorch's default.
const LAST_SLOPE: f32 = 0.01;
const STRIDES: [usize; 2] = [10, 6];
const TAPS: [usize; 3] = [3, 7, 11];
const DILATIONS: [usize; 3] = [1, 3, 5];
/// How many windows cover a sample.
const OVERLAP: usize = WINDOW / HOP;

#[derive(Debug)]
pub(crate) struct Generator {
    stages: [Stage; 2],
    post: Conv1d,
    inverse_transform: Matrix,
}

impl Generator {
    pub(super) fn load(loader: &Loader, Sizes { style, latent, .. }: Sizes) -> Result<Self> {
        Ok(Self {
            stages: [Stage::load(loader, 0, style, latent / 2)?, Stage::load(loader, 1, style, latent / 4)?],
            post: Conv1d::load(&loader.at("conv_post"), [2 * BINS, latent / 4, 7], Conv1d::same(7, 1))?,
            inverse_transform: Matrix::new(loader.device(), inverse_transform()?)?,
        })
    }

    /// From `[2 * frames, latent]` and `[120 * frames + 1, 2 * BINS]` to `[600 * frames]`.
    pub(crate) fn forward<'g>(&self, latents: Tensor<'g>, source: Tensor<'g>, style: Tensor<'g>) -> Tensor<'g> {
        let x = self.stages.iter().fold(latents, |x, stage| stage.forward(x, source, style));
        let [magnitude, phase] = self.post.forward(x.leaky_relu(LAST_SLOPE)).split(-1, [BINS; 2]);
        let (magnitude, phase) = (magnitude.exp(), phase.sin());
        let spectrum = (magnitude * phase.cos()).concat(magnitude * phase.sin(), -1);

        let hops = spectrum.conv1d(&self.inverse_transform, Conv1dOptions::default().taps(OVERLAP).padding(1, 1));
        hops.reshape([hops.dim(0) * HOP])
    }
}

/// The inverse STFT as a convolution, whose outputs are the samples of one hop. Like the export, it does not divide by
/// the sum of the squared windows, which is 1.5.
fn inverse_transform() -> Result<HostTensor> {
    let mut kernel = Vec::new();
    for (sample, tap) in (0..HOP).flat_map(|sample| (0..OVERLAP).map(move |tap| (sample, tap))) {
        for (part, bin) in (0..2).flat_map(|part| (0..BINS).map(move |bin| (part, bin))) {
            // All bins but the outer two stand for their mirror images too.
            let copies = if bin == 0 || bin == BINS - 1 { 1.0 } else { 2.0 };
            kernel.push((stft_basis(bin, sample + (OVERLAP - 1 - tap) * HOP)[part] * copies / WINDOW as f64) as f32);
        }
    }
    Ok(HostTensor::from_f32("inverse STFT", [HOP, OVERLAP * 2 * BINS], &kernel)?)
}

/// One upsampling, the source at the new rate, and the mean of three residual blocks.
#[derive(Debug)]
struct Stage {
    upsample: ConvTranspose1d,
    source_conv: Conv1d,
    source_block: SnakeBlock,
    blocks: Vec<SnakeBlock>,
    is_last: bool,
}

impl Stage {
    fn load(loader: &Loader, index: usize, style: usize, width: usize) -> Result<Self> {
        let (stride, is_last, part) = (STRIDES[index], index == 1, |name| loader.at(name).at(index));
        let (source_taps, options) = match STRIDES.get(index + 1) {
            Some(&later) => (2 * later, Conv1dOptions::default().stride(later).padding(later / 2, later / 2)),
            None => (1, Conv1dOptions::default()),
        };
        let block =
            |(at, taps)| SnakeBlock::load(&loader.at("resblocks").at(index * TAPS.len() + at), style, width, taps);
        Ok(Self {
            upsample: ConvTranspose1d::load(&part("ups"), [2 * width, width, 2 * stride], stride, stride / 2)?,
            source_conv: Conv1d::load(&part("noise_convs"), [width, 2 * BINS, source_taps], options)?,
            source_block: SnakeBlock::load(&part("noise_res"), style, width, TAPS[index + 1])?,
            blocks: TAPS.into_iter().enumerate().map(block).collect::<Result<_>>()?,
            is_last,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>, source: Tensor<'g>, style: Tensor<'g>) -> Tensor<'g> {
        let source = self.source_block.forward(self.source_conv.forward(source), style);
        let x = self.upsample.forward(x.leaky_relu(SLOPE));
        // An STFT has a window at both ends, so one step is reflected.
        let x = if self.is_last { x.narrow(0, 1..2).concat(x, 0) } else { x } + source;
        let blocks = self.blocks.iter().map(|block| block.forward(x, style));
        blocks.reduce(|sum, y| sum + y).unwrap_or(x) / self.blocks.len() as f32
    }
}

/// Residual steps of a dilated convolution and a plain one.
#[derive(Debug)]
struct SnakeBlock {
    /// One for each convolution.
    norms: AdaptiveNorms,
    convs: Vec<(Snake, Conv1d)>,
}

impl SnakeBlock {
    fn load(loader: &Loader, style: usize, width: usize, taps: usize) -> Result<Self> {
        let step = |(step, dilation)| [(format!("1.{step}"), dilation), (format!("2.{step}"), 1)];
        let layers: Vec<_> = DILATIONS.into_iter().enumerate().flat_map(step).collect();
        let conv = |(place, dilation): &(String, usize)| {
            let snake = Snake::load(loader, &format!("alpha{place}"), width, 0.0)?;
            Ok((
                snake,
                Conv1d::load(&loader.at(format!("convs{place}")), [width, width, taps], Conv1d::same(taps, *dilation))?,
            ))
        };
        let norms: Vec<_> = layers.iter().map(|(place, _)| (format!("adain{place}"), width)).collect();
        Ok(Self {
            norms: AdaptiveNorms::load(loader, style, &norms)?,
            convs: layers.iter().map(conv).collect::<Result<_>>()?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>, style: Tensor<'g>) -> Tensor<'g> {
        let norms = self.norms.of(style);
        let layer = |at: usize, x| self.convs[at].1.forward(self.convs[at].0.forward(norms[at].over_time(x)));
        (0..DILATIONS.len()).fold(x, |x, step| layer(2 * step + 1, layer(2 * step, x)) + x)
    }
}
