//! The transformer on each side of the quantiser. It attends to a sliding window of the past.

use ggml_nn::{Attention, Heads, LayerNorm, concat_rows};
use ggml_rs::{Loader, Matrix, Result, Rope, Tensor, Weight};

use crate::config::Config;
use crate::layout::Layout;
use crate::step::Step;

fn attention(loader: &Loader, &Config { layout, width, heads, .. }: &Config) -> Result<Attention> {
    let (square, joined) = ([width, width], [3 * width, width]);
    let (qkv, output) = match layout {
        Layout::Transformers => {
            let parts = ["q_proj", "k_proj", "v_proj"].map(|name| loader.at(name).read("weight", square));
            (concat_rows(parts)?, "o_proj.weight")
        }
        // As the `moshi` package saves it now, and as it was published.
        Layout::Kyutai if loader.shape("in_projs.0.weight").is_some() => {
            (loader.read("in_projs.0.weight", joined)?, "out_projs.0.weight")
        }
        Layout::Kyutai => (loader.read("in_proj_weight", joined)?, "out_proj.weight"),
    };
    Ok(Attention::new(loader.upload_matrix(qkv)?, loader.matrix(output, square)?, Heads::dividing(width, heads)))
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
    fn load(loader: &Loader, config @ &Config { layout, width, hidden, eps, .. }: &Config) -> Result<Self> {
        let part = |kyutai, transformers| loader.at(layout.pick(kyutai, transformers));
        Ok(Self {
            attention_norm: LayerNorm::load(&part("norm1", "input_layernorm"), width, eps)?,
            attention: attention(&loader.at("self_attn"), config)?,
            attention_scale: part("layer_scale_1", "self_attn_layer_scale").weight("scale", [width])?,
            mlp_norm: LayerNorm::load(&part("norm2", "post_attention_layernorm"), width, eps)?,
            up: loader.matrix(layout.mlp_up(), [hidden, width])?,
            down: part("linear2", "mlp.fc2").matrix("weight", [width, hidden])?,
            mlp_scale: part("layer_scale_2", "mlp_layer_scale").weight("scale", [width])?,
        })
    }

    /// `x` is `[lanes * time, width]`.
    fn forward<'g>(&self, step: &Step<'g, '_>, layer: usize, rope: &Rope, x: Tensor<'g>) -> Tensor<'g> {
        let qkv = self.attention.project_rotated(self.attention_norm.forward(x), step.positions, rope);
        let x = x + self.attention.merge(step.attend(layer, qkv, self.attention.heads.scale())) * &self.attention_scale;
        x + self.mlp_norm.forward(x).linear(&self.up).gelu().linear(&self.down) * &self.mlp_scale
    }
}

#[derive(Debug)]
pub(crate) struct Transformer {
    layers: Vec<Layer>,
    rope: Rope,
}

impl Transformer {
    pub(crate) fn load(loader: &Loader, config: &Config, half: &str) -> Result<Self> {
        let layer = |index| Layer::load(&loader.at(config.layout.layer(half, index)), config);
        let mut rope = Rope::new(config.rope_base);
        rope.pairing = config.layout.pairing();
        Ok(Self { layers: (0..config.layers).map(layer).collect::<Result<_>>()?, rope })
    }

    /// `x` is `[lanes, time, width]`.
    pub(crate) fn forward<'g>(&self, step: &Step<'g, '_>, x: Tensor<'g>) -> Tensor<'g> {
        let [lanes, time, width] = x.dims();
        let rows = x.reshape([lanes * time, width]);
        let rows = self.layers.iter().enumerate().fold(rows, |x, (at, layer)| layer.forward(step, at, &self.rope, x));
        rows.reshape([lanes, time, width])
    }
}
