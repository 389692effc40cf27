//! The encoder: audio to frames of codes. Signals are `[time, channels]`.

use std::sync::Arc;

use ggml_nn::{Conv1d, Snake};
use ggml_rs::{Conv1dOptions, Loader, Result, Session, Tensor};

use crate::layers::{ResidualUnits, SnakeConv, TAPS, snake};
use crate::layout::{Config, Layout, Pair};

pub(crate) const FIRST_CONV: &str = "encoder.conv1";

/// Frames encoded at a time.
const BODY: usize = 64;

/// Three residual units, then downsampling by `stride` into twice the channels.
#[derive(Debug)]
struct Block {
    units: ResidualUnits,
    snake: Snake,
    downsample: Conv1d,
    stride: usize,
}

impl Block {
    fn load(loader: &Loader, width: usize, stride: usize) -> Result<Self> {
        let options = Conv1dOptions::default().stride(stride).padding(stride / 2, stride / 2);
        Ok(Self {
            units: ResidualUnits::load(loader, width, |unit| Pair::of_unit(&format!("res_unit{}", unit + 1)))?,
            snake: snake(&loader.at("snake1"), width)?,
            downsample: Conv1d::load(&loader.at("conv1"), [2 * width, width, 2 * stride], options)?,
            stride,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.downsample.forward(self.snake.forward(self.units.forward(x)))
    }
}

#[derive(Debug)]
struct Network {
    first: Conv1d,
    blocks: Vec<Block>,
    last: SnakeConv,
}

impl Network {
    /// Its strides are the decoder's, backwards.
    fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let (encoder, count) = (loader.at("encoder"), config.strides.len());
        let width = loader.at(FIRST_CONV).shape("weight").and_then(|shape| shape.first().copied()).unwrap_or(1);
        let first = Conv1d::load(&loader.at(FIRST_CONV), [width, 1, TAPS], Conv1d::same(TAPS, 1))?;
        let block = |(index, &stride)| Block::load(&encoder.at("block").at(index), width << index, stride);
        let blocks = config.strides.iter().rev().enumerate().map(block).collect::<Result<_>>()?;
        let last_shape = [config.latent_width, width << count, 3];
        Ok(Self {
            first,
            blocks,
            last: SnakeConv::load(loader, Pair::under("encoder", "snake1", "conv2"), last_shape, 1)?,
        })
    }

    /// `[samples, 1]` to `[frames, latent_width]`.
    fn forward<'g>(&self, audio: Tensor<'g>) -> Tensor<'g> {
        self.last.forward(self.blocks.iter().fold(self.first.forward(audio), |x, block| block.forward(x)))
    }

    /// The frames on each side of a window that make it exact.
    fn context(&self) -> usize {
        let through =
            |reach: usize, block: &Block| (reach + ResidualUnits::REACH + block.stride / 2).div_ceil(block.stride);
        self.blocks.iter().fold(TAPS / 2, through) + 1
    }
}

/// One stage of the residual quantiser. It is so small that it runs on the host.
struct Codebook {
    /// Weights and biases.
    inward: [Vec<f32>; 2],
    outward: [Vec<f32>; 2],
    entries: Vec<f32>,
    /// One over each entry's length.
    scales: Vec<f32>,
}

impl Codebook {
    fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let (read, wide, narrow) =
            (|name: &str, shape| loader.read(name, shape)?.to_f32(), config.latent_width, config.code_width);
        let entries = read("codebook.weight", [config.codebook_size, narrow])?;
        Ok(Self {
            inward: [read("in_proj.weight", [narrow, wide])?, read("in_proj.bias", [1, narrow])?],
            outward: [read("out_proj.weight", [wide, narrow])?, read("out_proj.bias", [1, wide])?],
            scales: entries.chunks(narrow).map(|entry| dot(entry, entry).sqrt().max(1e-12).recip()).collect(),
            entries,
        })
    }

    /// Picks the entry that points most nearly where `residual` does, and takes it out of `residual`.
    fn quantize(&self, residual: &mut [f32]) -> u32 {
        let latent = project(&self.inward, residual);
        let entries = self.entries.chunks(latent.len());
        let cosines = entries.clone().zip(&self.scales).map(|(entry, scale)| dot(entry, &latent) * scale);
        let code = cosines.enumerate().min_by(|a, b| b.1.total_cmp(&a.1)).map_or(0, |(code, _)| code);
        let explained = project(&self.outward, &self.entries[code * latent.len()..][..latent.len()]);
        residual.iter_mut().zip(explained).for_each(|(value, explained)| *value -= explained);
        code as u32
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn project([weight, bias]: &[Vec<f32>; 2], x: &[f32]) -> Vec<f32> {
    weight.chunks(x.len()).zip(bias).map(|(row, bias)| dot(row, x) + bias).collect()
}

/// Loads the encoder, and gives the codes of `audio`, whose last frame is filled with zeros.
pub(crate) fn encode(loader: &Loader, config: &Config, audio: &[f32]) -> ggml_common::Result<Vec<u32>> {
    let codebook = |index| Codebook::load(&loader.at(Layout::Transformers.quantizer(index)), config);
    let codebooks = (0..config.codebooks).map(codebook).collect::<Result<Vec<_>>>()?;
    let (network, hop) = (Arc::new(Network::load(loader, config)?), config.strides.iter().product::<usize>());
    let (frames, context, mut session) = (audio.len().div_ceil(hop), network.context(), Session::new(loader.device())?);
    let mut plan = session.plan(frames.clamp(1, BODY + 2 * context), move |g, frames: usize| {
        let (input, samples) = g.input([frames * hop, 1]);
        (input, network.forward(samples).output())
    })?;

    let mut codes = Vec::with_capacity(frames * codebooks.len());
    for first in (0..frames).step_by(BODY) {
        let (start, end) = (first.saturating_sub(context), frames.min(first + BODY + context));
        let mut samples = audio[start * hop..audio.len().min(end * hop)].to_vec();
        samples.resize((end - start) * hop, 0.0);
        let out = plan.run(&mut session, end - start, |feed, &(input, _)| feed.set(input, &samples))?;
        for latent in out.get(out.io.1)?.chunks(config.latent_width).skip(first - start).take(BODY) {
            if !latent.iter().all(|value| value.is_finite()) {
                return Err(ggml_common::Error::Request("the codec's encoding of the audio is not finite".into()));
            }
            let mut residual = latent.to_vec();
            codes.extend(codebooks.iter().map(|codebook| codebook.quantize(&mut residual)));
        }
    }
    Ok(codes)
}
