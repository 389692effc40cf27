//! The HiFi-GAN generator (Kong, Kim and Bae, 2020): from latents to samples.

use ggml_common::Result;
use ggml_nn::{Conv1d, ConvTranspose1d};
use ggml_onnx::Spacing;
use ggml_rs::{Loader, Tensor, Weight};

use super::layers::{MAX_REACH, SpeakerBias, count, dilated_conv, refuse, refuse_tensor, sizes};
use crate::onnx::Spacings;
use crate::windows::{Geometry, Local};

const SLOPE: f32 = 0.1;
/// HiFi-GAN leaves its last activation at PyTorch's default.
const LAST_SLOPE: f32 = 0.01;

const MAX_STRIDE: usize = 16;
const MAX_FRAME_SAMPLES: usize = 2048;

#[derive(Debug)]
pub(crate) struct Vocoder {
    pub(crate) stages: Vec<Stage>,
}

impl Vocoder {
    /// `loader` is at the root, as the names in `spacings` are.
    pub(super) fn load(loader: &Loader, spacings: &Spacings, latents: usize, speaker: Option<usize>) -> Result<Self> {
        let depth = count(loader, |stage| format!("dec.ups.{stage}.weight"))?;
        let all_blocks = (0..).take_while(|block| Block::is_paired(loader, *block).is_some()).count();
        if all_blocks == 0 || !all_blocks.is_multiple_of(depth) || all_blocks / depth > 8 {
            return Err(refuse(loader, format!("the vocoder has {all_blocks} residual blocks for {depth} stages")));
        }
        let (blocks, source) = (all_blocks / depth, Source { loader, spacings, speaker });
        let (mut stages, mut inputs, mut frame_samples) = (Vec::new(), latents, 1);
        for index in 0..depth {
            let stage = Stage::load(source, index, inputs, blocks, index + 1 == depth)?;
            (inputs, frame_samples) = (stage.geometry.outputs, frame_samples * stage.geometry.stride);
            if frame_samples > MAX_FRAME_SAMPLES {
                return Err(refuse(
                    loader,
                    format!("the vocoder makes over {MAX_FRAME_SAMPLES} samples of each frame"),
                ));
            }
            stages.push(stage);
        }
        Ok(Self { stages })
    }

    pub(crate) fn frame_samples(&self) -> usize {
        self.stages.iter().map(|stage| stage.geometry.stride).product()
    }
}

/// One upsampling and the residual blocks after it. The first and last stages also hold the outer convolutions.
#[derive(Debug)]
pub(crate) struct Stage {
    pre: Option<Conv1d>,
    speaker: SpeakerBias,
    upsample: ConvTranspose1d,
    blocks: Vec<Block>,
    post: Option<Conv1d>,
    geometry: Geometry,
}

impl Stage {
    fn load(source: Source, index: usize, inputs: usize, blocks: usize, is_last: bool) -> Result<Self> {
        let (loader, name) = (source.loader, format!("dec.ups.{index}"));
        let [_, width, taps] = sizes(&loader.at(&name), "weight")?;
        let Spacing { stride, dilation, padding, .. } = source.spacing(&name)?;
        let fits = (1..=MAX_STRIDE).contains(&stride) && (stride..=4 * stride).contains(&taps) && dilation == 1;
        if !fits || padding.0 != padding.1 || padding.0.checked_mul(2) != Some(taps - stride) {
            let problem = format!("cannot upsample with stride {stride}, dilation {dilation} and padding {padding:?}");
            return Err(refuse_tensor(&loader.at(&name), "weight", &problem));
        }
        let wide = if index == 0 { sizes::<3>(loader, "dec.conv_pre.weight")?[0] } else { inputs };
        let pre = (index == 0).then(|| source.conv("dec.conv_pre", [inputs, wide], true)).transpose()?;
        let speaker = SpeakerBias::load(&loader.at("dec.cond"), source.speaker.filter(|_| index == 0), wide)?;
        let upsample = ConvTranspose1d::load(&loader.at(&name), [wide, width, taps], stride, padding.0)?;
        let blocks = (index * blocks..(index + 1) * blocks).map(|block| Block::load(source, block, width));
        let blocks: Vec<_> = blocks.collect::<Result<_>>()?;
        let post = is_last.then(|| source.conv("dec.conv_post", [width, 1], false)).transpose()?;

        let reach_of = |conv: &Option<Conv1d>| conv.as_ref().map_or(0, Conv1d::reach);
        let upsampled_reach = blocks.iter().map(Block::reach).max().unwrap_or(0) + reach_of(&post) + padding.0;
        let reach = reach_of(&pre) + upsampled_reach.div_ceil(stride);
        if reach * stride > MAX_REACH {
            return Err(refuse(loader, format!("vocoder stage {index} looks more than {MAX_REACH} steps ahead")));
        }
        let geometry = Geometry { inputs, outputs: if is_last { 1 } else { width }, stride, reach };
        Ok(Self { pre, speaker, upsample, blocks, post, geometry })
    }
}

impl Local for Stage {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn forward<'g>(&self, x: Tensor<'g>, speaker: Option<&Weight>) -> Tensor<'g> {
        let x = self.pre.as_ref().map_or(x, |pre| pre.forward(x));
        let x = self.speaker.forward(x.graph(), speaker).map_or(x, |bias| x + bias);
        let x = self.upsample.forward(x.leaky_relu(SLOPE));
        let activated = x.leaky_relu(SLOPE);
        let blocks = self.blocks.iter().map(|block| block.forward(x, activated));
        let x = blocks.reduce(|sum, y| sum + y).unwrap_or(x) / self.blocks.len() as f32;
        self.post.as_ref().map_or(x, |post| post.forward(x.leaky_relu(LAST_SLOPE)).tanh())
    }
}

/// Residual steps, of two convolutions each in high-quality voices and of one in the others.
#[derive(Debug)]
struct Block {
    steps: Vec<(Conv1d, Option<Conv1d>)>,
}

impl Block {
    /// `None` if there is no such block.
    fn is_paired(loader: &Loader, index: usize) -> Option<bool> {
        let has = |list| loader.shape(&format!("dec.resblocks.{index}.{list}.0.weight")).is_some();
        (has("convs1") || has("convs")).then(|| has("convs1"))
    }

    fn load(source: Source, index: usize, width: usize) -> Result<Self> {
        let paired = Self::is_paired(source.loader, index) == Some(true);
        let first = if paired { "convs1" } else { "convs" };
        let conv = |list, step| source.conv(&format!("dec.resblocks.{index}.{list}.{step}"), [width; 2], true);
        let depth = count(source.loader, |step| format!("dec.resblocks.{index}.{first}.{step}.weight"))?;
        let steps = (0..depth).map(|step| Ok((conv(first, step)?, paired.then(|| conv("convs2", step)).transpose()?)));
        Ok(Self { steps: steps.collect::<Result<_>>()? })
    }

    fn reach(&self) -> usize {
        self.steps.iter().map(|(first, second)| first.reach() + second.as_ref().map_or(0, Conv1d::reach)).sum()
    }

    /// `activated` is the leaky ReLU of `x`, which a stage's blocks share.
    fn forward<'g>(&self, mut x: Tensor<'g>, mut activated: Tensor<'g>) -> Tensor<'g> {
        for (first, second) in &self.steps {
            let y = first.forward(activated);
            x = second.as_ref().map_or(y, |second| second.forward(y.leaky_relu(SLOPE))) + x;
            activated = x.leaky_relu(SLOPE);
        }
        x
    }
}

/// The weights, and the strides and dilations, which differ between voices.
#[derive(Clone, Copy)]
struct Source<'a, 'c> {
    loader: &'a Loader<'c>,
    spacings: &'a Spacings,
    /// The width of a speaker's embedding, if there are several.
    speaker: Option<usize>,
}

impl Source<'_, '_> {
    fn spacing(self, layer: &str) -> Result<Spacing> {
        let name = format!("{layer}.weight");
        self.spacings.get(&name).copied().ok_or_else(|| refuse_tensor(self.loader, &name, "belongs to no convolution"))
    }

    fn conv(self, layer: &str, channels: [usize; 2], biased: bool) -> Result<Conv1d> {
        let (loader, Spacing { stride, dilation, padding, .. }) = (self.loader.at(layer), self.spacing(layer)?);
        let conv = dilated_conv(&loader, channels, dilation, biased)?;
        if stride != 1 || padding != (conv.reach(), conv.reach()) {
            let problem = format!("must keep the length, but has stride {stride} and padding {padding:?}");
            return Err(refuse_tensor(&loader, "weight", &problem));
        }
        Ok(conv)
    }
}
