//! SEANet: the convolutions between audio and the transformers. Signals are `[lanes, time, channels]`.

use ggml_nn::{StreamingConv1d, StreamingConvTranspose1d, Streams, Tails};
use ggml_rs::{Loader, Result, Tensor};

use crate::config::Config;

#[derive(Debug)]
enum Layer {
    Elu,
    Conv(StreamingConv1d),
    Upsample(StreamingConvTranspose1d),
    /// Into fewer channels and back, added to the input.
    Residual([StreamingConv1d; 2]),
}

/// The checkpoint's `nn.Sequential`, where a layer's name is its index.
#[derive(Debug)]
pub(crate) struct Seanet(Vec<Layer>);

impl Seanet {
    /// Each stage downsamples into twice the channels.
    pub(crate) fn encoder(loader: &Loader, config: &Config, tails: &mut Tails) -> Result<Self> {
        let conv = |index, tails: &mut Tails, shape, stride| {
            let scope = loader.at(config.layout.conv("encoder", index));
            StreamingConv1d::load(&scope, tails, shape, stride).map(Layer::Conv)
        };
        let mut width = config.filters;
        let mut layers = vec![conv(0, tails, [width, 1, config.first_taps], 1)?];
        for &stride in &config.strides {
            layers.extend([residual(loader, config, tails, ("encoder", layers.len()), width)?, Layer::Elu]);
            layers.push(conv(layers.len(), tails, [2 * width, width, 2 * stride], stride)?);
            width *= 2;
        }
        layers.push(Layer::Elu);
        layers.push(conv(layers.len(), tails, [config.width, width, config.last_taps], 1)?);
        Ok(Self(layers))
    }

    /// Each stage upsamples into half the channels.
    pub(crate) fn decoder(loader: &Loader, config: &Config, tails: &mut Tails) -> Result<Self> {
        let conv = |index, tails: &mut Tails, shape| {
            StreamingConv1d::load(&loader.at(config.layout.conv("decoder", index)), tails, shape, 1).map(Layer::Conv)
        };
        let mut width = config.filters << config.strides.len();
        let mut layers = vec![conv(0, tails, [width, config.width, config.first_taps])?, Layer::Elu];
        for &stride in config.strides.iter().rev() {
            let scope = loader.at(config.layout.transposed_conv(layers.len()));
            let upsample = StreamingConvTranspose1d::load(&scope, tails, [width, width / 2, 2 * stride], stride)?;
            width /= 2;
            layers.push(Layer::Upsample(upsample));
            layers.extend([residual(loader, config, tails, ("decoder", layers.len()), width)?, Layer::Elu]);
        }
        layers.push(conv(layers.len(), tails, [1, width, config.last_taps])?);
        Ok(Self(layers))
    }

    pub(crate) fn forward<'g>(&self, x: Tensor<'g>, streams: Streams<'g, '_>) -> Tensor<'g> {
        self.0.iter().fold(x, |x, layer| match layer {
            Layer::Elu => x.elu(),
            Layer::Conv(conv) => conv.forward(x, streams),
            Layer::Upsample(conv) => conv.forward(x, streams),
            Layer::Residual([narrow, widen]) => x + widen.forward(narrow.forward(x.elu(), streams).elu(), streams),
        })
    }
}

fn residual(loader: &Loader, config: &Config, tails: &mut Tails, at: (&str, usize), width: usize) -> Result<Layer> {
    let [narrow, widen] = config.layout.residual_convs(at.0, at.1).map(|name| loader.at(name));
    let inner = width / config.compression;
    let narrow = StreamingConv1d::load(&narrow, tails, [inner, width, config.residual_taps], 1)?;
    Ok(Layer::Residual([narrow, StreamingConv1d::load(&widen, tails, [width, inner, 1], 1)?]))
}
