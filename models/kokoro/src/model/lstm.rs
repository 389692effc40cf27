//! PyTorch's bidirectional LSTM, unrolled into the graph.

use std::ops::Range;

use ggml_common::Result;
use ggml_rs::{HostTensor, Loader, Matrix, Tensor, Weight};

#[derive(Debug)]
pub(super) struct Lstm([Direction; 2]);

impl Lstm {
    /// Each direction gives half of the `outputs`.
    pub(super) fn load(loader: &Loader, inputs: usize, outputs: usize) -> Result<Self> {
        let direction = |is_reverse| Direction::load(loader, inputs, outputs / 2, is_reverse);
        Ok(Self([direction(false)?, direction(true)?]))
    }

    /// `[time, inputs]` to `[time, outputs]`.
    pub(super) fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [forwards, backwards] = self.0.each_ref().map(|direction| direction.forward(x));
        forwards.concat(backwards, -1)
    }
}

#[derive(Debug)]
struct Direction {
    from_input: Matrix,
    from_state: Matrix,
    bias: Weight,
    is_reverse: bool,
}

/// The output and the cell, each `[1, hidden]`.
type State<'g> = (Tensor<'g>, Tensor<'g>);

impl Direction {
    fn load(loader: &Loader, inputs: usize, hidden: usize, is_reverse: bool) -> Result<Self> {
        let name = |kind| format!("{kind}_l0{}", if is_reverse { "_reverse" } else { "" });
        let bias = |kind| loader.read(&name(kind), [4 * hidden])?.to_f32();
        let bias: Vec<_> =
            bias("bias_ih")?.iter().zip(bias("bias_hh")?).map(|(first, second)| first + second).collect();
        Ok(Self {
            from_input: loader.matrix(&name("weight_ih"), [4 * hidden, inputs])?,
            from_state: loader.matrix(&name("weight_hh"), [4 * hidden, hidden])?,
            bias: Weight::new(loader.device(), HostTensor::from_f32(name("bias"), [4 * hidden], &bias)?)?,
            is_reverse,
        })
    }

    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [_, hidden] = self.from_state.shape();
        let zeros = x.graph().constant([1, hidden], &vec![0.0; hidden]);
        self.scan(x.linear(&self.from_input) + &self.bias, 0..x.dim(0), &mut (zeros, zeros))
    }

    /// The outputs of some steps. Joining them by halves keeps few tensors alive, and copies each only a few times.
    fn scan<'g>(&self, inputs: Tensor<'g>, steps: Range<usize>, state: &mut State<'g>) -> Tensor<'g> {
        if steps.len() == 1 {
            *state = self.step(inputs.narrow(0, steps), *state);
            return state.0;
        }
        let middle = steps.start + steps.len() / 2;
        let (early, late) = (steps.start..middle, middle..steps.end);
        if self.is_reverse {
            let late = self.scan(inputs, late, state);
            self.scan(inputs, early, state).concat(late, 0)
        } else {
            let early = self.scan(inputs, early, state);
            early.concat(self.scan(inputs, late, state), 0)
        }
    }

    fn step<'g>(&self, input: Tensor<'g>, (output, cell): State<'g>) -> State<'g> {
        let [_, hidden] = self.from_state.shape();
        let gates = output.linear(&self.from_state) + input;
        let [admit, keep, _, emit] = gates.sigmoid().split(-1, [hidden; 4]);
        let cell = cell * keep + gates.narrow(-1, 2 * hidden..3 * hidden).tanh() * admit;
        (cell.tanh() * emit, cell)
    }
}
