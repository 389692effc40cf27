//! The codec's sizes. Shapes give most of them away, and the rest are in `config.json` or are the published ones.

use std::ops::RangeInclusive;

use ggml_common::{Error, Result};
use ggml_files::{config_path, read_json};
use ggml_rs::Checkpoint;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::layout::Layout;

const HEAD_SIZE: usize = 64;

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) layout: Layout,
    pub(crate) sample_rate: u32,
    /// SEANet's channels at the audio's rate. Each stage doubles them.
    pub(crate) filters: usize,
    /// From the audio inwards.
    pub(crate) strides: Vec<usize>,
    pub(crate) first_taps: usize,
    pub(crate) residual_taps: usize,
    pub(crate) last_taps: usize,
    /// How many times narrower a residual block is inside.
    pub(crate) compression: usize,
    /// The transformers' positions in one frame.
    pub(crate) positions: usize,
    pub(crate) width: usize,
    pub(crate) hidden: usize,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    /// The positions that a query sees, its own included.
    pub(crate) window: usize,
    pub(crate) rope_base: f32,
    pub(crate) eps: f32,
    /// Semantic ones, and acoustic ones.
    pub(crate) codebooks: [usize; 2],
    pub(crate) codebook_size: usize,
    pub(crate) code_width: usize,
}

/// What transformers' `config.json` says and shapes do not.
#[derive(Default, Deserialize)]
struct Settings {
    sampling_rate: Option<usize>,
    num_attention_heads: Option<usize>,
    sliding_window: Option<usize>,
    norm_eps: Option<f32>,
    rope_theta: Option<f32>,
    rope_parameters: Option<RopeSettings>,
}

#[derive(Deserialize)]
struct RopeSettings {
    rope_theta: Option<f32>,
}

impl Settings {
    /// Kyutai's file lies beside Moshi's `config.json`, which is not about the codec.
    fn read(checkpoint: &Checkpoint, layout: Layout) -> Result<Self> {
        let path = config_path(checkpoint.path());
        let json = match read_json::<Value>(&path) {
            Ok(json) if json["model_type"] == "mimi" => json,
            Err(error) if layout == Layout::Transformers && path.exists() => return Err(error),
            _ => return Ok(Self::default()),
        };
        let fixed = [
            ("/audio_channels", json!(1)),
            ("/use_causal_conv", json!(true)),
            ("/use_conv_shortcut", json!(false)),
            ("/pad_mode", json!("constant")),
            ("/trim_right_ratio", json!(1)),
            ("/num_residual_layers", json!(1)),
            ("/hidden_act", json!("gelu")),
            ("/attention_bias", json!(false)),
            ("/rope_parameters/rope_type", json!("default")),
        ];
        for (key, known) in fixed {
            let differs = |found: &&Value| **found != known && found.as_f64().is_none_or(|n| Some(n) != known.as_f64());
            if let Some(found) = json.pointer(key).filter(differs) {
                return Err(Error::model(&path, format!("`{}` is {found}, but only {known} is supported", &key[1..])));
            }
        }
        Self::deserialize(json).map_err(|error| Error::model(&path, format!("a setting is unusable: {error}")))
    }
}

impl Config {
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let unusable = |problem: String| Error::model(checkpoint.path(), problem);
        let layout = Layout::of(checkpoint)
            .ok_or_else(|| unusable("this is not a Mimi codec: it has no semantic codebook".into()))?;
        Self::measure(checkpoint, layout, Settings::read(checkpoint, layout)?).map_err(unusable)
    }

    /// Every size is bounded here, or is that of a tensor in the file.
    fn measure(checkpoint: &Checkpoint, layout: Layout, settings: Settings) -> Result<Self, String> {
        let has = |name: String| checkpoint.tensor(&name).is_some();
        let kernel = |prefix: &str| shape::<3>(checkpoint, &format!("{prefix}.weight"));
        let [filters, _, first_taps] = kernel(&layout.conv("encoder", 0))?;
        let [narrow, _, residual_taps] = kernel(&layout.residual_convs("encoder", 1)[0])?;
        let stages = (0..).take_while(|stage| has(format!("{}.weight", layout.conv("encoder", 3 * stage + 3)))).count();
        let stride = |stage| within("stride", kernel(&layout.conv("encoder", 3 * stage + 3))?[2] / 2, 1..=64);
        let strides = (0..within("number of strided convolutions", stages, 1..=8)?).map(stride);
        let strides = strides.collect::<Result<Vec<_>, _>>()?;
        let [width, _, last_taps] = kernel(&layout.conv("encoder", 3 * stages + 2))?;
        let positions = within("last stride", kernel(layout.downsample())?[2] / 2, 1..=4)?;
        let hop = strides.iter().fold(positions, |hop, &stride| hop.saturating_mul(stride));
        within("number of samples in a frame", hop, 1..=8192)?;

        let up = |layer| format!("{}.{}", layout.layer("encoder", layer), layout.mlp_up());
        let [hidden, _] = shape(checkpoint, &up(0))?;
        let heads = settings.num_attention_heads.unwrap_or(width / HEAD_SIZE);
        if heads == 0 || !width.is_multiple_of(heads.saturating_mul(2)) {
            return Err(format!("the codec's width of {width} does not divide into {heads} heads of an even size"));
        }
        let count = |chain| (0..).take_while(|&index| has(layout.codebook(chain, index)[0].clone())).count();
        let codebooks = [count(0), count(1)];
        within("number of codebooks", codebooks[0] + codebooks[1], 1..=64)?;
        let [codebook_size, code_width] = shape(checkpoint, &layout.codebook(0, 0)[0])?;
        let rope_base = settings.rope_parameters.and_then(|rope| rope.rope_theta).or(settings.rope_theta);

        Ok(Self {
            layout,
            sample_rate: within("sample rate", settings.sampling_rate.unwrap_or(24_000), 1000..=768_000)? as u32,
            filters: within("number of filters", filters, 1..=256)?,
            strides,
            first_taps: within("first kernel size", first_taps, 1..=16)?,
            residual_taps: within("residual kernel size", residual_taps, 1..=16)?,
            last_taps: within("last kernel size", last_taps, 1..=16)?,
            compression: within("residual compression", filters / narrow.max(1), 1..=256)?,
            positions,
            width: within("width", width, 2..=4096)?,
            hidden,
            layers: within("number of layers", (0..).take_while(|&layer| has(up(layer))).count(), 1..=64)?,
            heads,
            window: within("attention window", settings.sliding_window.unwrap_or(250), 1..=4096)?,
            rope_base: positive("rope_theta", rope_base.unwrap_or(10_000.0))?,
            eps: positive("norm_eps", settings.norm_eps.unwrap_or(1e-5))?,
            codebooks,
            codebook_size: within("codebook size", codebook_size, 1..=65_536)?,
            code_width: within("codebook width", code_width, 1..=4096)?,
        })
    }

    /// Samples in one frame.
    pub(crate) fn hop(&self) -> usize {
        self.strides.iter().product::<usize>() * self.positions
    }
}

fn shape<const N: usize>(checkpoint: &Checkpoint, name: &str) -> Result<[usize; N], String> {
    let shape = &checkpoint.tensor(name).ok_or_else(|| format!("the codec's tensor `{name}` is missing"))?.shape;
    shape[..].try_into().map_err(|_| format!("the codec's tensor `{name}` has shape {shape:?}, but needs {N} axes"))
}

fn within(what: &str, size: usize, range: RangeInclusive<usize>) -> Result<usize, String> {
    let problem = || format!("the codec's {what} is {size}, but must be from {} to {}", range.start(), range.end());
    range.contains(&size).then_some(size).ok_or_else(problem)
}

fn positive(key: &str, value: f32) -> Result<f32, String> {
    let problem = || format!("the codec's `{key}` is {value}, but must be positive and finite");
    (value.is_finite() && value > 0.0).then_some(value).ok_or_else(problem)
}
