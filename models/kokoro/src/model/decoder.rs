//! The decoder: from the text, pitch and energy of each frame to the generator's latents.

use ggml_common::Result;
use ggml_nn::{Conv1d, Linear};
use ggml_rs::{Loader, Tensor};

use super::layers::Block;
use super::sizes::{Sizes, width};

const BLOCKS: usize = 4;

#[derive(Debug)]
pub(crate) struct Decoder {
    /// These two halve the rate of their curves.
    pitch: Conv1d,
    energy: Conv1d,
    summarize: Linear,
    encode: Block,
    decode: Vec<Block>,
}

impl Decoder {
    /// `loader` is at the root.
    pub(super) fn load(loader: &Loader, Sizes { style, hidden, latent }: Sizes) -> Result<Self> {
        let wide = width(loader, "decoder.encode.conv2.bias", 1024, 1)?;
        let summary = width(loader, "decoder.asr_res.0.bias", 64, 1)?;
        let loader = loader.at("decoder");
        let halve = |name| Conv1d::load(&loader.at(name), [1, 1, 3], Conv1d::same(3, 1).stride(2));
        let decode = |index| {
            let is_last = index + 1 == BLOCKS;
            let widths = [wide + summary + 2, if is_last { latent } else { wide }];
            Block::load(&loader.at("decode").at(index), style, widths, is_last)
        };
        Ok(Self {
            pitch: halve("F0_conv")?,
            energy: halve("N_conv")?,
            summarize: Linear::load(&loader.at("asr_res.0"), [summary, hidden])?,
            encode: Block::load(&loader.at("encode"), style, [hidden + 2, wide], false)?,
            decode: (0..BLOCKS).map(decode).collect::<Result<_>>()?,
        })
    }

    /// From `[frames, hidden]` and two curves of `[2 * frames, 1]` to `[2 * frames, latent]`.
    pub(crate) fn forward<'g>(
        &self,
        text: Tensor<'g>,
        [pitch, energy]: [Tensor<'g>; 2],
        style: Tensor<'g>,
    ) -> Tensor<'g> {
        let curves = self.pitch.forward(pitch).concat(self.energy.forward(energy), -1);
        let skip = self.summarize.forward(text).concat(curves, -1);
        let x = self.encode.forward(text.concat(curves, -1), style);
        self.decode.iter().fold(x, |x, block| block.forward(x.concat(skip, -1), style))
    }
}
