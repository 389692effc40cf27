//! PyTorch's bidirectional LSTM.

use ggml_common::Result;
use ggml_rs::{HostTensor, Loader, Tensor, Weight};

#[derive(Debug)]
pub(super) struct Lstm([ggml_rs::Lstm; 2]);

impl Lstm {
    /// Each direction gives half of the `outputs`.
    pub(super) fn load(loader: &Loader, inputs: usize, outputs: usize) -> Result<Self> {
        let direction = |reverse| load_direction(loader, inputs, outputs / 2, reverse);
        Ok(Self([direction(false)?, direction(true)?]))
    }

    /// `[time, inputs]` to `[time, outputs]`.
    pub(super) fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [forwards, backwards] = self.0.each_ref().map(|direction| x.lstm(direction, None).0);
        forwards.concat(backwards, -1)
    }
}

fn load_direction(loader: &Loader, inputs: usize, hidden: usize, reverse: bool) -> Result<ggml_rs::Lstm> {
    let name = |kind| format!("{kind}_l0{}", if reverse { "_reverse" } else { "" });
    let bias = |kind| loader.read(&name(kind), [4 * hidden])?.to_f32();
    let bias: Vec<_> = bias("bias_ih")?.iter().zip(bias("bias_hh")?).map(|(first, second)| first + second).collect();
    Ok(ggml_rs::Lstm {
        input: loader.matrix(&name("weight_ih"), [4 * hidden, inputs])?,
        hidden: loader.matrix(&name("weight_hh"), [4 * hidden, hidden])?,
        bias: Weight::new(loader.device(), HostTensor::from_f32(name("bias"), [4 * hidden], &bias)?)?,
        reverse,
    })
}
