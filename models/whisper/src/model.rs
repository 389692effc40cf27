//! The network: an encoder of spectrograms, and a decoder of text that attends to its output. Both normalise first.

use ggml_nn::{Attention, CacheWindow, Conv1d, Heads, KvCache, LayerNorm, Linear};
use ggml_rs::{DType, Graph, HostTensor, Index, Loader, Matrix, Result, Role, State, Table, Tensor, Weight};

use crate::config::{Config, Stack};

const EPS: f32 = 1e-5;

/// What one layer of the decoder keeps between runs.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub(crate) text: KvCache,
    pub(crate) audio: KvCache,
    /// Each token's query of cross-attention, if the layer has a head that times words.
    pub(crate) queries: Option<State>,
}

/// The inputs of one run of the decoder.
pub(crate) struct Step<'g> {
    pub(crate) ids: Index<'g>,
    /// They are also the tokens' rows in the cache.
    pub(crate) positions: Index<'g>,
    pub(crate) window: CacheWindow<'g>,
}

#[derive(Debug)]
struct Mlp {
    norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Mlp {
    fn load(loader: &Loader, config: &Config, stack: Stack) -> Result<Self> {
        let [norm, up, down] = config.layout.mlp.map(|name| loader.at(name));
        Ok(Self {
            norm: LayerNorm::load(&norm, config.width, EPS)?,
            up: Linear::load(&up, [stack.hidden, config.width])?,
            down: Linear::load(&down, [config.width, stack.hidden])?,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.down.forward(self.up.forward(self.norm.forward(x)).gelu()) + x
    }
}

#[derive(Debug)]
struct SelfAttention {
    norm: LayerNorm,
    attention: Attention,
}

impl SelfAttention {
    fn load(loader: &Loader, config: &Config, stack: Stack) -> Result<Self> {
        let [norm, attention] = config.layout.attention.map(|name| loader.at(name));
        let [query, key, value, output] = config.layout.projections;
        let qkv = fused(&attention, config, &[query, key, value])?;
        let output = Linear::load(&attention.at(output), [config.width; 2])?;
        Ok(Self {
            norm: LayerNorm::load(&norm, config.width, EPS)?,
            attention: Attention::new(qkv, output, stack.heads),
        })
    }

    /// Every position sees every other. The keys and values pass through `rounded`, if there is one.
    fn forward<'g>(&self, x: Tensor<'g>, rounded: Option<&KvCache>, rows: Index<'g>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(self.norm.forward(x));
        let [k, v] = rounded.map_or([k, v], |cache| cache.write(rows, [k, v]));
        self.attention.merge(q.attend(k, v, None, self.attention.heads.scale())) + x
    }

    fn forward_causal<'g>(&self, x: Tensor<'g>, cache: &KvCache, step: &Step<'g>) -> Tensor<'g> {
        let [q, k, v] = self.attention.project(self.norm.forward(x));
        let attended = step.window.attend(q, cache.write(step.positions, [k, v]), self.attention.heads.scale());
        self.attention.merge(attended) + x
    }
}

#[derive(Debug)]
struct CrossAttention {
    norm: LayerNorm,
    query: Linear,
    key_value: Linear,
    output: Linear,
    heads: Heads,
}

impl CrossAttention {
    fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let [norm, attention] = config.layout.cross_attention.map(|name| loader.at(name));
        let [query, key, value, output] = config.layout.projections;
        Ok(Self {
            norm: LayerNorm::load(&norm, config.width, EPS)?,
            query: Linear::load(&attention.at(query), [config.width; 2])?,
            key_value: fused(&attention, config, &[key, value])?,
            output: Linear::load(&attention.at(output), [config.width; 2])?,
            heads: config.decoder.heads,
        })
    }

    /// The keys and values of encoded audio, each `[positions, heads, head_size]`.
    fn read<'g>(&self, audio: Tensor<'g>) -> [Tensor<'g>; 2] {
        self.key_value.forward_split(audio, [audio.dim(-1); 2]).map(|part| part.split_last(self.heads.size))
    }

    fn forward<'g>(&self, x: Tensor<'g>, cache: &Cache, step: &Step<'g>) -> Tensor<'g> {
        let q = self.query.forward(self.norm.forward(x)).split_last(self.heads.size);
        if let Some(queries) = &cache.queries {
            let _ = x.graph().write_rows(queries, step.positions, q);
        }
        let [k, v] = cache.audio.read(x.graph());
        self.output.forward(q.attend(k, v, None, self.heads.scale()).merge_last()) + x
    }
}

#[derive(Debug)]
struct Encoder {
    stem: [Conv1d; 2],
    positions: Weight,
    layers: Vec<(SelfAttention, Mlp)>,
    norm: LayerNorm,
}

impl Encoder {
    fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let Config { layout, width, encoder: stack, .. } = *config;
        let conv = |name, inputs, stride| {
            Conv1d::load(&loader.at(name), [width, inputs, 3], Conv1d::same(3, 1).stride(stride))
        };
        let layer = |at| {
            let loader = &loader.at(layout.layers).at(at);
            Ok((SelfAttention::load(loader, config, stack)?, Mlp::load(loader, config, stack)?))
        };
        Ok(Self {
            stem: [conv("conv1", config.mels, 1)?, conv("conv2", width, 2)?],
            positions: loader.weight(layout.positions, [config.audio_positions, width])?,
            layers: (0..stack.layers).map(layer).collect::<Result<_>>()?,
            norm: LayerNorm::load(&loader.at(layout.encoder_norm), width, EPS)?,
        })
    }

    /// `[2 * positions, mels]` to `[positions, width]`.
    fn forward<'g>(&self, spectrogram: Tensor<'g>, rounded: Option<&KvCache>, rows: Index<'g>) -> Tensor<'g> {
        let mut x = self.stem.iter().fold(spectrogram, |x, conv| conv.forward(x).gelu()) + &self.positions;
        for (attention, mlp) in &self.layers {
            x = mlp.forward(attention.forward(x, rounded, rows));
        }
        self.norm.forward(x)
    }
}

#[derive(Debug)]
struct Decoder {
    embedding: Table,
    positions: Weight,
    layers: Vec<(SelfAttention, CrossAttention, Mlp)>,
    norm: LayerNorm,
    head: Matrix,
}

impl Decoder {
    fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let Config { layout, width, decoder: stack, .. } = *config;
        let (embedding, head) = loader.tied(layout.embedding, [config.tokens, width])?;
        let layer = |at| {
            let loader = &loader.at(layout.layers).at(at);
            let attention = SelfAttention::load(loader, config, stack)?;
            Ok((attention, CrossAttention::load(loader, config)?, Mlp::load(loader, config, stack)?))
        };
        Ok(Self {
            embedding,
            positions: loader.weight(layout.positions, [config.text_positions, width])?,
            layers: (0..stack.layers).map(layer).collect::<Result<_>>()?,
            norm: LayerNorm::load(&loader.at(layout.decoder_norm), width, EPS)?,
            head,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Model {
    encoder: Encoder,
    decoder: Decoder,
}

impl Model {
    pub(crate) fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let layout = config.layout;
        loader.check_room(|name| match name {
            _ if name.ends_with(layout.embedding) => Role::Table,
            _ if name.ends_with(layout.positions) || name.contains(".conv") => Role::Weight,
            _ if name.starts_with(layout.encoder) || name.starts_with(layout.decoder) => Role::Matrix,
            _ => Role::Unused,
        })?;
        let encoder = Encoder::load(&loader.at(layout.encoder), config)?;
        Ok(Self { encoder, decoder: Decoder::load(&loader.at(layout.decoder), config)? })
    }

    /// The caches are unrounded only if the matrices are.
    pub(crate) fn cache_type(&self) -> DType {
        if self.decoder.head.dtype() == DType::F32 { DType::F32 } else { DType::F16 }
    }

    /// Encodes a spectrogram of `[2 * positions, mels]` into each layer's cache. The encoder's layers share `rounded`.
    pub(crate) fn encode(&self, spectrogram: Tensor<'_>, rounded: Option<&KvCache>, caches: &[Cache]) {
        let rows = spectrogram.graph().constant_indices(0..spectrogram.dim(0) as u32 / 2);
        let audio = self.encoder.forward(spectrogram, rounded, rows);
        for ((_, cross, _), cache) in self.decoder.layers.iter().zip(caches) {
            let _ = cache.audio.write(rows, cross.read(audio));
        }
    }

    /// The logits after the step's last token: `[1, tokens]`.
    pub(crate) fn decode<'g>(&self, g: Graph<'g>, caches: &[Cache], step: &Step<'g>) -> Tensor<'g> {
        let (decoder, count) = (&self.decoder, step.ids.count());
        let mut x = g.look_up(&decoder.embedding, step.ids) + g.weight(&decoder.positions).gather(step.positions);
        for ((attention, cross, mlp), cache) in decoder.layers.iter().zip(caches) {
            x = mlp.forward(cross.forward(attention.forward_causal(x, &cache.text, step), cache, step));
        }
        decoder.norm.forward(x.narrow(0, count - 1..count)).linear(&decoder.head)
    }
}

/// Projections that share an input, as one product. The key's has no bias, so it gets zeros.
fn fused(loader: &Loader, config: &Config, names: &[&str]) -> Result<Linear> {
    let (width, key) = (config.width, config.layout.projections[1]);
    let projection = |&name: &&str| {
        let loader = loader.at(name);
        let weight = loader.convert(loader.read("weight", [width; 2])?)?;
        let bias = if name == key {
            HostTensor::from_f32(key, [width], &vec![0.0; width])
        } else {
            loader.read("bias", [width])
        };
        Ok((weight, Some(bias?)))
    };
    Linear::fused(loader.device(), names.iter().map(projection))
}
