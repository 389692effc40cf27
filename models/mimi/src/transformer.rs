//! The transformer on each side of the quantiser. It attends to a sliding window of the past.

use ggml_rs::{HostTensor, Loader, Matrix, Result, Rope, Tensor, Weight};

use crate::config::Config;
use crate::layout::Layout;
use crate::step::Step;

#[derive(Debug)]
struct LayerNorm {
    gain: Weight,
    bias: Weight,
    eps: f32,
}

impl LayerNorm {
    fn load(loader: &Loader, &Config { width, eps, .. }: &Config) -> Result<Self> {
        Ok(Self { gain: loader.weight("weight", [width])?, bias: loader.weight("bias", [width])?, eps })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        x.layer_norm(self.eps) * &self.gain + &self.bias
    }
}

#[derive(Debug)]
struct Attention {
    qkv: Matrix,
    out: Matrix,
    heads: usize,
    rope: Rope,
}

impl Attention {
    fn load(loader: &Loader, &Config { layout, width, heads, rope_base, .. }: &Config) -> Result<Self> {
        let (square, joined) = ([width, width], [3 * width, width]);
        let (qkv, out) = match layout {
            Layout::Transformers => {
                let [q, k, v] = ["q_proj", "k_proj", "v_proj"].map(|name| loader.at(name).read("weight", square));
                (HostTensor::concat([q?, k?, v?])?, "o_proj.weight")
            }
            // As the `moshi` package saves it now, and as it was published.
            Layout::Kyutai if loader.shape("in_projs.0.weight").is_some() => {
                (loader.read("in_projs.0.weight", joined)?, "out_projs.0.weight")
            }
            Layout::Kyutai => (loader.read("in_proj_weight", joined)?, "out_proj.weight"),
        };
        let mut rope = Rope::new(rope_base);
        rope.pairing = layout.pairing();
        Ok(Self { qkv: loader.upload_matrix(qkv)?, out: loader.matrix(out, square)?, heads, rope })
    }

    fn forward<'g>(&self, step: &Step<'g, '_>, layer: usize, x: Tensor<'g>) -> Tensor<'g> {
        let (heads, [_, width]) = (self.heads, self.out.shape());
        let [qk, v] = x.linear(&self.qkv).split_last(width / heads).split(1, [2 * heads, heads]);
        let [q, k] = qk.rope(step.positions, &self.rope).split(1, [heads, heads]);
        step.attend(layer, [q, k, v]).merge_last().linear(&self.out)
    }
}

#[derive(Debug)]
struct Layer {
    attention_norm: LayerNorm,
    attention: Attention,
    attention_scale: Weight,
    mlp_norm: LayerNorm,
    up: Matrix,
    down: Matrix,
    mlp_scale: Weight,
}

impl Layer {
    fn load(loader: &Loader, config @ &Config { width, hidden, .. }: &Config) -> Result<Self> {
        let names = config.layout.layer_names();
        Ok(Self {
            attention_norm: LayerNorm::load(&loader.at(names.norms[0]), config)?,
            attention: Attention::load(&loader.at("self_attn"), config)?,
            attention_scale: loader.at(names.scales[0]).weight("scale", [width])?,
            mlp_norm: LayerNorm::load(&loader.at(names.norms[1]), config)?,
            up: loader.matrix(names.up, [hidden, width])?,
            down: loader.matrix(names.down, [width, hidden])?,
            mlp_scale: loader.at(names.scales[1]).weight("scale", [width])?,
        })
    }

    /// `x` is `[lanes * time, width]`.
    fn forward<'g>(&self, step: &Step<'g, '_>, layer: usize, x: Tensor<'g>) -> Tensor<'g> {
        let x = x + self.attention.forward(step, layer, self.attention_norm.forward(x)) * &self.attention_scale;
        x + self.mlp_norm.forward(x).linear(&self.up).gelu().linear(&self.down) * &self.mlp_scale
    }
}

#[derive(Debug)]
pub(crate) struct Transformer(Vec<Layer>);

impl Transformer {
    pub(crate) fn load(loader: &Loader, config: &Config, half: &str) -> Result<Self> {
        let layer = |index| Layer::load(&loader.at(config.layout.layer(half, index)), config);
        (0..config.layers).map(layer).collect::<Result<_>>().map(Self)
    }

    /// `x` is `[lanes, time, width]`.
    pub(crate) fn forward<'g>(&self, step: &Step<'g, '_>, x: Tensor<'g>) -> Tensor<'g> {
        let [lanes, time, width] = x.dims();
        let rows = x.reshape([lanes * time, width]);
        self.0.iter().enumerate().fold(rows, |x, (at, layer)| layer.forward(step, at, x)).reshape([lanes, time, width])
    }
}
