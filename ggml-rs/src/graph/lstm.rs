//! Long short-term memory.

use super::Tensor;
use super::products::check_matrix;
use crate::error::require;
use crate::ir::{Binary, Op};
use crate::{Matrix, Weight};

/// Each becomes some ten nodes.
const MAX_STEPS: usize = 16_384;

/// One layer and direction of PyTorch's LSTM, whose gates are in the order input, forget, cell and output.
#[derive(Clone, Debug)]
pub struct Lstm {
    /// `weight_ih`: `[4 * size, inputs]`.
    pub input: Matrix,
    /// `weight_hh`: `[4 * size, size]`.
    pub hidden: Matrix,
    /// `bias_ih + bias_hh`: `[4 * size]`.
    pub bias: Weight,
    /// Whether it starts at the last step.
    pub reverse: bool,
}

/// What an LSTM carries from step to step. Each is `[size]`, or `[batch, size]` for a batch.
#[derive(Clone, Copy, Debug)]
pub struct LstmState<'g> {
    /// The latest output.
    pub hidden: Tensor<'g>,
    /// The memory cell.
    pub cell: Tensor<'g>,
}

impl<'g> Tensor<'g> {
    /// Runs over `[time, inputs]` from `start`, or from zeros. It gives `[time, size]`, and the state at the end. A batch
    /// axis may lead.
    #[track_caller]
    pub fn lstm(self, lstm: &Lstm, start: Option<LstmState<'g>>) -> (Self, LstmState<'g>) {
        let given = start.into_iter().flat_map(|state| [state.hidden, state.cell]);
        let operands: Vec<_> = [self].into_iter().chain(given).collect();
        let (mut time, mut state_shape) = (1, Vec::new());
        let all = self.graph.op_on_any("lstm", &operands, None, |r, views| {
            let (x, [gates, size]) = (views[0], lstm.hidden.shape());
            require!([2, 3].contains(&x.rank()), "the input must be [time, inputs], perhaps after a batch axis");
            let agree = gates == 4 * size && lstm.input.shape()[0] == gates && lstm.bias.shape() == [gates];
            require!(agree, "both matrices and the bias must have four gates of {size} values");
            check_matrix(&lstm.hidden)?;
            let by_time = r.reshape(x, &x.shape.padded(3))?.transpose(0, 1);
            require!(by_time.shape[0] <= MAX_STEPS, "there may be at most {MAX_STEPS} steps");
            let batch = by_time.shape[1];
            (time, state_shape) = (by_time.shape[0], [&x.shape[..x.rank() - 2], &[size]].concat());

            let (products, bias) = (r.linear(by_time, &lstm.input)?, r.stored(&lstm.bias.0)?);
            let mut args = vec![r.stored(&lstm.hidden.storage)?, r.binary(Binary::Add, products, bias)?];
            for part in [views.get(1), views.get(2)] {
                require!(part.is_none_or(|part| *part.shape == *state_shape), "the state must be {state_shape:?}");
                args.push(match part {
                    Some(&part) => r.reshape(part, &[batch, size])?,
                    None => r.full(&[batch, size], 0.0)?,
                });
            }
            let all = r.push(Op::Lstm { reverse: lstm.reverse }, args, &[time + 1, batch, size])?;
            Ok(if x.rank() == 2 { all.relabel(&[time + 1, size]) } else { all.transpose(0, 1) })
        });
        let last = if lstm.reverse { 0 } else { time - 1 };
        let hidden = all.narrow(-2, last..last + 1).reshape(&state_shape);
        let cell = all.narrow(-2, time..time + 1).reshape(&state_shape);
        (all.narrow(-2, 0..time), LstmState { hidden, cell })
    }
}
