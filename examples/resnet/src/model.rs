//! ResNet-50 and its kin ("Deep Residual Learning for Image Recognition"), as transformers stores them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ggml_models::ggml_rs::{Conv2dOptions, HostTensor, Loader, Matrix, Tensor, Weight};
use ggml_models::nn::Linear;
use serde::Deserialize;

/// A bottleneck is this many times narrower inside.
const REDUCTION: usize = 4;
const BATCH_NORM_EPS: f32 = 1e-5;

#[derive(Deserialize)]
pub struct Config {
    layer_type: String,
    hidden_act: String,
    embedding_size: usize,
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    #[serde(default)]
    downsample_in_first_stage: bool,
    #[serde(default)]
    downsample_in_bottleneck: bool,
    pub id2label: BTreeMap<usize, String>,
}

pub struct ResNet {
    stem: Conv,
    blocks: Vec<Bottleneck>,
    classifier: Linear,
}

impl ResNet {
    pub fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let is_plain = config.layer_type == "bottleneck" && config.hidden_act == "relu";
        ensure!(is_plain && !config.downsample_in_bottleneck, "only ResNets like microsoft/resnet-50 are supported");
        let (mut blocks, mut width) = (Vec::new(), config.embedding_size);
        let stem = Conv::load(&loader.at("resnet.embedder.embedder"), [width, 3], 7, 2)?;
        for (stage, (&outputs, &depth)) in config.hidden_sizes.iter().zip(&config.depths).enumerate() {
            for layer in 0..depth {
                let stride = if layer == 0 && (stage > 0 || config.downsample_in_first_stage) { 2 } else { 1 };
                let loader = loader.at("resnet.encoder.stages").at(stage).at("layers").at(layer);
                blocks.push(Bottleneck::load(&loader, [outputs, width], stride)?);
                width = outputs;
            }
        }
        Ok(Self { stem, blocks, classifier: Linear::load(&loader.at("classifier.1"), [config.id2label.len(), width])? })
    }

    /// `[height, width, 3]` to one logit for each class.
    pub fn forward<'g>(&self, pixels: Tensor<'g>) -> Tensor<'g> {
        let x = self.stem.forward(pixels).relu().max_pool2d([3, 3], [2, 2], [1, 1]);
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.classifier.forward(x.mean(0).mean(1))
    }
}

struct Bottleneck {
    reduce: Conv,
    conv: Conv,
    expand: Conv,
    shortcut: Option<Conv>,
}

impl Bottleneck {
    fn load(loader: &Loader, [outputs, inputs]: [usize; 2], stride: usize) -> Result<Self> {
        let inner = outputs / REDUCTION;
        let shortcut = || Conv::load(&loader.at("shortcut"), [outputs, inputs], 1, stride);
        Ok(Self {
            reduce: Conv::load(&loader.at("layer.0"), [inner, inputs], 1, 1)?,
            conv: Conv::load(&loader.at("layer.1"), [inner, inner], 3, stride)?,
            expand: Conv::load(&loader.at("layer.2"), [outputs, inner], 1, 1)?,
            shortcut: (inputs != outputs || stride > 1).then(shortcut).transpose()?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let y = self.conv.forward(self.reduce.forward(x).relu()).relu();
        (self.expand.forward(y) + self.shortcut.as_ref().map_or(x, |shortcut| shortcut.forward(x))).relu()
    }
}

/// A convolution, with the batch norm after it folded into its weights.
struct Conv {
    kernel: Matrix,
    bias: Weight,
    options: Conv2dOptions,
}

impl Conv {
    fn load(loader: &Loader, [outputs, inputs]: [usize; 2], size: usize, stride: usize) -> Result<Self> {
        let kernel = loader.read("convolution.weight", [outputs, inputs, size, size])?;
        let norm = |name| loader.at("normalization").read(name, [outputs])?.to_f32();
        let (gain, mean, variance) = (norm("weight")?, norm("running_mean")?, norm("running_var")?);
        let (name, taps) = (kernel.name().to_owned(), size * size * inputs);
        let (mut kernel, mut bias) = (kernel.permute([0, 2, 3, 1])?.to_f32()?, norm("bias")?);
        for (output, row) in kernel.chunks_mut(taps).enumerate() {
            let scale = gain[output] / (variance[output] + BATCH_NORM_EPS).sqrt();
            row.iter_mut().for_each(|value| *value *= scale);
            bias[output] -= mean[output] * scale;
        }
        Ok(Self {
            kernel: loader.upload_matrix(HostTensor::from_f32(&name, [outputs, taps], &kernel)?)?,
            bias: Weight::new(loader.device(), HostTensor::from_f32(&name, [outputs], &bias)?)?,
            options: Conv2dOptions::new([size; 2]).stride([stride; 2]).padding([size / 2; 2]),
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x.conv2d(&self.kernel, self.options) + &self.bias
    }
}
