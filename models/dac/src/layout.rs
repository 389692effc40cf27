//! Tensor names in each kind of file, and the sizes that their shapes give away.

use ggml_common::{Error, Result};
use ggml_files::read_json;
use ggml_rs::Checkpoint;
use serde::Deserialize;

/// Those of a block's residual units.
pub(crate) const DILATIONS: [usize; 3] = [1, 3, 9];

pub(crate) const SAMPLE_RATE_KEY: &str = "dac.sample_rate";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    Transformers,
    TtsCpp,
}

/// The prefixes of a snake and of the convolution after it.
pub(crate) struct Pair {
    pub(crate) snake: String,
    pub(crate) conv: String,
}

impl Layout {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let fits = |layout: &Self| checkpoint.tensor(&format!("{}.codebook.weight", layout.quantizer(0))).is_some();
        let foreign = || Error::model(checkpoint.path(), "this is not a DAC codec: it has no codebooks");
        [Self::Transformers, Self::TtsCpp].into_iter().find(fits).ok_or_else(foreign)
    }

    pub(crate) fn quantizer(self, index: usize) -> String {
        match self {
            Self::Transformers => format!("quantizer.quantizers.{index}"),
            Self::TtsCpp => format!("audio_encoder.quantizers.{index}"),
        }
    }

    pub(crate) fn first_conv(self) -> &'static str {
        match self {
            Self::Transformers => "decoder.conv1",
            Self::TtsCpp => "audio_encoder.initial",
        }
    }

    pub(crate) fn upsampler(self, block: usize) -> Pair {
        match self {
            Self::Transformers => Pair::under(&format!("decoder.block.{block}"), "snake1", "conv_t1"),
            Self::TtsCpp => Pair::under(&format!("audio_encoder.decoder_block.{}", block + 1), "final", "final"),
        }
    }

    /// The dilated half of a residual unit, and the pointwise half.
    pub(crate) fn unit(self, block: usize, unit: usize) -> [Pair; 2] {
        match self {
            Self::Transformers => Pair::of_unit(&format!("decoder.block.{block}.res_unit{}", unit + 1)),
            Self::TtsCpp => {
                let unit = format!("audio_encoder.decoder_block.{}.residual_unit.{unit}.res", block + 1);
                [Pair::under(&unit, "initial", "initial"), Pair::under(&unit, "final", "final")]
            }
        }
    }

    pub(crate) fn last(self) -> Pair {
        match self {
            Self::Transformers => Pair::under("decoder", "snake1", "conv2"),
            Self::TtsCpp => Pair::under("audio_encoder", "final", "final"),
        }
    }

    /// The names of all that decoding reads, in an order that is the same in each layout.
    pub(crate) fn decoder_tensors(self, config: &Config) -> Vec<String> {
        let units = |block| (0..DILATIONS.len()).flat_map(move |unit| self.unit(block, unit));
        let pairs = (0..config.strides.len()).flat_map(|block| units(block).chain([self.upsampler(block)]));
        let (mut names, mut convs) = (Vec::new(), vec![self.first_conv().to_owned()]);
        for Pair { snake, conv } in pairs.chain([self.last()]) {
            names.push(format!("{snake}.alpha"));
            convs.push(conv);
        }
        for quantizer in (0..config.codebooks).map(|index| self.quantizer(index)) {
            names.push(format!("{quantizer}.codebook.weight"));
            convs.push(format!("{quantizer}.out_proj"));
        }
        names.extend(convs.iter().flat_map(|conv| [format!("{conv}.weight"), format!("{conv}.bias")]));
        names
    }
}

impl Pair {
    /// In transformers' layout.
    pub(crate) fn of_unit(unit: &str) -> [Self; 2] {
        [Self::under(unit, "snake1", "conv1"), Self::under(unit, "snake2", "conv2")]
    }

    pub(crate) fn under(parent: &str, snake: &str, conv: &str) -> Self {
        Self { snake: format!("{parent}.{snake}"), conv: format!("{parent}.{conv}") }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) sample_rate: u32,
    pub(crate) codebooks: usize,
    pub(crate) codebook_size: usize,
    pub(crate) code_width: usize,
    pub(crate) latent_width: usize,
    /// Channels into the first block. Each block halves them.
    pub(crate) width: usize,
    pub(crate) strides: Vec<usize>,
}

/// Far above the published codecs' 512, and low enough to keep a window's size in range.
const MAX_HOP: usize = 8192;

impl Config {
    pub(crate) fn read(checkpoint: &Checkpoint, layout: Layout) -> Result<Self> {
        let unusable = |problem: String| Error::model(checkpoint.path(), problem);
        let shape = |prefix: &str| checkpoint.tensor(&format!("{prefix}.weight")).map(|info| &info.shape[..]);
        let codebook = |index| shape(&format!("{}.codebook", layout.quantizer(index)));
        let (Some(&[codebook_size, code_width]), Some(&[width, latent_width, _])) =
            (codebook(0), shape(layout.first_conv()))
        else {
            return Err(unusable(format!("the codec's codebook or `{}` is missing or misshapen", layout.first_conv())));
        };

        let kernels = (0..).map_while(|block| shape(&layout.upsampler(block).conv)?.last().copied());
        let strides: Vec<usize> = kernels.map(|taps| taps / 2).collect();
        let hop = strides.iter().fold(1usize, |hop, &stride| hop.saturating_mul(stride));
        if !(2..=MAX_HOP).contains(&hop) || strides.iter().any(|stride| stride % 2 == 1) {
            return Err(unusable(format!("the codec's strides {strides:?} are not supported: each must be even")));
        }
        let codebooks = (0..).map_while(codebook).count();
        let sample_rate = sample_rate(checkpoint)?;
        Ok(Self { sample_rate, codebooks, codebook_size, code_width, latent_width, width, strides })
    }
}

/// Our GGUF or `config.json` states the rate. Otherwise it is that of the codec that Dia uses.
fn sample_rate(checkpoint: &Checkpoint) -> Result<u32> {
    #[derive(Deserialize)]
    struct Stated {
        sampling_rate: Option<std::num::NonZeroU32>,
    }
    if let Some(rate) = checkpoint.metadata().get(SAMPLE_RATE_KEY) {
        let rate = rate.as_i64().and_then(|rate| u32::try_from(rate).ok()).filter(|&rate| rate > 0);
        return rate.ok_or_else(|| Error::model(checkpoint.path(), format!("`{SAMPLE_RATE_KEY}` is no sample rate")));
    }
    let config = ggml_files::config_path(checkpoint.path());
    let stated =
        if config.exists() && !checkpoint.is_gguf() { read_json::<Stated>(&config)?.sampling_rate } else { None };
    Ok(stated.map_or(44_100, u32::from))
}
