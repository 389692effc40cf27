//! An LSTM. One slack for all its values would grow too fast from step to step, so each has its own.

use std::iter::zip;
use std::sync::Arc;

use ggml_rs::{Lstm, LstmState};

use super::bounds::{ARITHMETIC, Precision, Value};
use super::leaves::{Fixed, upload};
use super::program::World;
use super::stock::Stored;
use super::writer::Writer;
use crate::array::{Array, sigmoid};

#[derive(Clone, Copy, Debug)]
enum Part {
    Outputs,
    Hidden,
    Cell,
}

/// Without a start, the input has its place among the step's operands.
#[derive(Debug)]
struct Settings {
    lstm: Lstm,
    input: Arc<Stored>,
    hidden: Arc<Stored>,
    bias: Fixed,
    has_start: bool,
    part: Part,
}

/// One value with a slack of its own.
#[derive(Clone, Copy)]
struct Near {
    value: f64,
    slack: f64,
}

impl Near {
    fn all(x: &Value) -> Vec<Self> {
        x.array.data.iter().map(|&value| Self { value, slack: x.slack }).collect()
    }

    fn rounded(value: f64, slack: f64) -> Self {
        Self { value, slack: slack + ARITHMETIC * (value.abs() + slack) }
    }

    fn plus(self, other: Self) -> Self {
        Self::rounded(self.value + other.value, self.slack + other.slack)
    }

    fn times(self, other: Self) -> Self {
        Self::rounded(self.value * other.value, self.reach() * other.slack + other.value.abs() * self.slack)
    }

    fn reach(self) -> f64 {
        self.value.abs() + self.slack
    }

    /// For a rising `f`.
    fn through(self, f: fn(f64) -> f64, precision: Precision) -> Self {
        let [low, value, high] = [-self.slack, 0.0, self.slack].map(|step| f(self.value + step));
        Self { value, slack: (high - value).max(value - low) + precision.function() * (1.0 + value.abs()) }
    }

    fn linear(x: &[Self], matrix: &Stored, precision: Precision) -> Vec<Self> {
        let lost = precision.lost_in_product(matrix.dtype, x.iter().map(|x| x.reach()).fold(0.0, f64::max));
        let dot = |row: &[f64]| Self {
            value: zip(row, x).map(|(weight, x)| weight * x.value).sum(),
            slack: zip(row, x).map(|(weight, x)| weight.abs() * (x.slack + lost)).sum(),
        };
        matrix.values.data.chunks(x.len()).map(dot).collect()
    }
}

fn reference(w: &mut World, [x, hidden, cell]: [&Value; 3], settings: &Settings) -> Option<Value> {
    let (size, bias) = (settings.hidden.values.width(), &settings.bias.0.data);
    let (batch, &[time, width]) = x.array.shape.split_last_chunk().filter(|(batch, _)| batch.len() <= 1)?;
    let state_shape = [batch, &[size]].concat();
    let zeros = Value::exact(Array::from_fn(&state_shape, |_| 0.0));
    let start = if settings.has_start { [hidden, cell] } else { [&zeros; 2] };
    let gates = [settings.input.values.shape[0], settings.hidden.values.shape[0], bias.len()];
    let fits = gates == [4 * size; 3] && settings.input.values.width() == width;
    (fits && start.iter().all(|part| part.array.shape == state_shape)).then_some(())?;

    let (inputs, [mut hidden, mut cell]) = (Near::all(x), start.map(Near::all));
    let mut outputs = vec![hidden[0]; time * hidden.len()];
    for (sequence, (hidden, cell)) in zip(hidden.chunks_mut(size), cell.chunks_mut(size)).enumerate() {
        for step in 0..time {
            let row = sequence * time + if settings.lstm.reverse { time - 1 - step } else { step };
            let given = Near::linear(&inputs[row * width..][..width], &settings.input, w.precision);
            let recurrent = Near::linear(hidden, &settings.hidden, w.precision);
            for unit in 0..size {
                let gate = |number: usize, f| {
                    let at = number * size + unit;
                    given[at].plus(Near { value: bias[at], slack: 0.0 }).plus(recurrent[at]).through(f, w.precision)
                };
                cell[unit] = gate(1, sigmoid).times(cell[unit]).plus(gate(0, sigmoid).times(gate(2, f64::tanh)));
                hidden[unit] = gate(3, sigmoid).times(cell[unit].through(f64::tanh, w.precision));
            }
            outputs[row * size..][..size].copy_from_slice(hidden);
        }
    }
    let (shape, values) = match settings.part {
        Part::Outputs => ([batch, &[time, size]].concat(), outputs),
        Part::Hidden => (state_shape, hidden),
        Part::Cell => (state_shape, cell),
    };
    let array = Array { shape, data: values.iter().map(|near| near.value).collect() };
    Some(Value::new(array, values.iter().map(|near| near.slack).fold(0.0, f64::max)))
}

pub fn lstm(w: &mut Writer, x: usize) -> Option<usize> {
    let given = w.shape(x);
    let is_short = (2..=3).contains(&given.len()) && given[given.len() - 2] <= 5 && given[given.len() - 1] <= 32;
    let shape = [w.rng.range(1..3), w.rng.range(1..6), w.rng.pick(&[1, 2, 3, 4, 4, 32])];
    let shape = &shape[w.rng.below(2)..];
    let x = if is_short || w.slip() { x } else { w.operand(shape)? };
    let (shape, size) = (w.shape(x), w.rng.pick(&[1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 8, 32]));

    let [input, hidden] = [shape[shape.len() - 1], size].map(|inputs| {
        let shape = [4 * size, inputs].map(|size| size + usize::from(w.slip() && w.slip()));
        w.stock.draw(w.rng, shape)
    });
    let gates = 4 * size + usize::from(w.slip() && w.slip());
    let bias = w.rng.array(&[gates]);
    let [input_matrix, hidden_matrix] = [&input, &hidden].map(|stored| w.rng.pick(&stored.matrices));
    let (reverse, has_start) = (w.rng.one_in(2), w.rng.one_in(2));
    let lstm = Lstm { input: input_matrix, hidden: hidden_matrix, bias: upload(w, &bias), reverse };
    let state = [&shape[..shape.len().saturating_sub(2)], &[size]].concat();
    let operands = if has_start { [x, w.operand(&state)?, w.operand(&state)?] } else { [x; 3] };
    let part = w.rng.pick(&[Part::Outputs, Part::Outputs, Part::Hidden, Part::Cell]);

    let settings = Settings { lstm, input, hidden, bias: Fixed(bias), has_start, part };
    let step = w.step("lstm", operands, settings, reference, |_, [x, hidden, cell], settings| {
        let (outputs, end) = x.lstm(&settings.lstm, settings.has_start.then_some(LstmState { hidden, cell }));
        match settings.part {
            Part::Outputs => outputs,
            Part::Hidden => end.hidden,
            Part::Cell => end.cell,
        }
    })?;
    w.note_all([("lstm in reverse", reverse), ("lstm from a state", has_start), ("lstm of a batch", shape.len() == 3)]);
    Some(step)
}
