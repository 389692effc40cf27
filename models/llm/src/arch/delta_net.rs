//! [Gated DeltaNet](https://arxiv.org/abs/2412.06464). In place of a cache, each head has a matrix that maps keys to
//! values. A token lets it decay, and corrects what it gives for that token's key.

use ggml_common::Result;
use ggml_nn::{Linear, RmsNorm};
use ggml_rs::{Conv1dOptions, HostTensor, Role, Tensor, Weight};

use crate::block::{Context, Layer};
use crate::config::{Checked, Object, Settings, require};
use crate::recipe::{Recipe, map};

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    /// Of the short convolution over queries, keys and values.
    taps: usize,
    /// The heads of the queries and the keys, which divide those of the values.
    key_heads: usize,
    heads: usize,
    size: usize,
}

impl Sizes {
    pub(super) fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
        let [heads, size] = [json.required("linear_num_value_heads")?, json.required("linear_value_head_dim")?];
        settings.set("ssm.time_step_rank", heads);
        settings.set("ssm.inner_size", usize::saturating_mul(heads, size));
        let keys = [
            ("linear_conv_kernel_dim", "ssm.conv_kernel"),
            ("linear_num_key_heads", "ssm.group_count"),
            ("linear_key_head_dim", "ssm.state_size"),
        ];
        json.copy_sizes(settings, &keys)
    }

    pub(super) fn read(settings: &Settings) -> Checked<Self> {
        let (heads, size) = (settings.size("ssm.time_step_rank", 1 << 8)?, settings.size("ssm.state_size", 1 << 8)?);
        let (taps, key_heads) = (settings.size("ssm.conv_kernel", 16)?, settings.size("ssm.group_count", heads)?);
        require!(taps > 1, "a DeltaNet's convolution needs at least 2 taps");
        require!(
            heads.is_multiple_of(key_heads),
            "a DeltaNet's {heads} value heads cannot share {key_heads} key heads"
        );
        let is_square = settings.required::<usize>("ssm.inner_size")? == heads * size;
        require!(is_square, "a DeltaNet's heads of keys and of values must be of one size");
        Ok(Self { taps, key_heads, heads, size })
    }

    /// The latest inputs of the convolution, and the heads' matrices.
    pub(super) fn state_widths(self) -> [usize; 2] {
        [(self.taps - 1) * self.channels(), self.heads * self.size * self.size]
    }

    /// Of queries, keys and values together.
    fn channels(self) -> usize {
        (2 * self.key_heads + self.heads) * self.size
    }

    /// In transformers, value heads that share a key head are neighbours. In ggml, they take the key heads in turn.
    /// This reorders the heads of `size` values that end `axis`.
    fn tile(self, tensor: HostTensor, axis: usize, size: usize) -> ggml_rs::Result<HostTensor> {
        let shape = tensor.shape().to_vec();
        if let (0, others @ 1..) = (axis, shape[axis] - self.heads * size) {
            let mut parts = tensor.split(0, &[others, self.heads * size])?;
            let values = self.tile(parts.remove(1), 0, size)?;
            return HostTensor::concat([parts.remove(0), values]);
        }
        let [before, after] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product::<usize>());
        let by_head = [before, self.key_heads, self.heads / self.key_heads, size * after];
        tensor.reshape(by_head)?.permute([0, 2, 1, 3])?.reshape(shape)
    }
}

#[derive(Debug)]
pub(super) struct DeltaNet {
    /// Gives queries, keys and values, the output's gate, and each head's rate of writing and its time step.
    input: Linear,
    convolution: Weight,
    step_bias: Weight,
    /// The log of the decay over a step of one.
    log_decay: Weight,
    norm: RmsNorm,
    output: Linear,
    sizes: Sizes,
}

impl DeltaNet {
    pub(super) fn load(layer: &Layer) -> Result<Self> {
        let (weights, width) = (&layer.weights, layer.width);
        let sizes @ Sizes { taps, heads, size, .. } = weights.settings(Sizes::read)?;
        let tiled = |recipe, axis, size| weights.arranged(recipe, move |tensor| sizes.tile(tensor, axis, size));
        let input = |name, outputs, size| tiled(weights.matrix(name, [outputs, width]), 0, size);
        // A GGUF may have either pair as one tensor.
        let pair = |whole: &str, parts: [Recipe; 2]| match weights.stored([whole; 2]) {
            Some(_) => vec![weights.joined([whole; 2], 0, &parts)],
            None => parts.into(),
        };
        let qkv = input(["linear_attn.in_proj_qkv", "attn_qkv"], sizes.channels(), size);
        let gate = input(["linear_attn.in_proj_z", "attn_gate"], heads * size, size);
        let rate = input(["linear_attn.in_proj_b", "ssm_beta"], heads, 1);
        let step = input(["linear_attn.in_proj_a", "ssm_alpha"], heads, 1);
        let input = [pair("attn_qkv_gate.weight", [qkv, gate]), pair("ssm_beta_alpha.weight", [rate, step])];

        let float = |name, shape: &[usize]| weights.recipe(name, Role::Weight, shape);
        let convolution = float(["linear_attn.conv1d.weight", "ssm_conv1d.weight"], &[sizes.channels(), taps]);
        let log_decay = weights.arranged(float(["linear_attn.A_log", "ssm_a"], &[heads]), move |log| {
            sizes.tile(map(log, |log| -log.exp())?, 0, 1)
        });
        let gain = weights.weight(["linear_attn.norm.weight", "ssm_norm.weight"], &[size])?;
        let output = weights.matrix(["linear_attn.out_proj", "ssm_out"], [width, heads * size]);
        Ok(Self {
            input: weights.fused(input.concat())?,
            convolution: weights.upload(tiled(convolution, 0, size))?,
            step_bias: weights.upload(tiled(float(["linear_attn.dt_bias", "ssm_dt.bias"], &[heads]), 0, 1))?,
            log_decay: weights.upload(log_decay)?,
            norm: RmsNorm::new(gain, weights.config.eps),
            output: weights.fused([tiled(output, 1, size)])?,
            sizes,
        })
    }

    /// `[tokens, width]` to the same.
    pub(super) fn forward<'g>(&self, x: Tensor<'g>, context: &Context<'g, '_>) -> Tensor<'g> {
        let (Sizes { taps, key_heads, heads, size }, channels) = (self.sizes, self.sizes.channels());
        let [qkv, gate, rate, step] = self.input.forward_split(x, [channels, heads * size, heads, heads]);
        let log_decay = (step + &self.step_bias).softplus() * &self.log_decay;
        let read = context.recur([qkv, log_decay, rate.sigmoid()], |[qkv, log_decay, rate], [earlier, matrices]| {
            let [sequences, tokens, _] = qkv.dims();
            let signal = earlier.split_last(channels).concat(qkv, 1);
            let qkv = signal.grouped_conv1d(&self.convolution, channels, Conv1dOptions::default()).silu();
            let [qk, v] = qkv.split_last(size).split(-2, [2 * key_heads, heads]);
            let unit_length = qk.rms_norm(1e-6 / size as f32) * (size as f32).sqrt().recip();
            let [q, k] = unit_length.split(-2, [key_heads; 2]);
            let (read, matrices) =
                q.delta_rule(k, v, log_decay, rate, matrices.reshape([sequences, heads, size, size]));
            (read.merge_last(), [signal.narrow(1, tokens..tokens + taps - 1), matrices])
        });
        self.output.forward(gate.swiglu(self.norm.forward(read.split_last(size)).merge_last()))
    }
}
