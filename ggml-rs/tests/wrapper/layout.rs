//! The forms that convolutions and bidirectional LSTMs take on a GPU, against F64.

use ggml_rs::testing::{StrictDevice, StrictOptions};
use ggml_rs::{Conv1dOptions, Device, DeviceKind, Lstm, LstmState, Profile, Session, Tensor};

use crate::array::{Array, sigmoid};
use crate::support::{Rng, assert_close, constant, device, evaluate, host, matrix, product_tolerance, session};

#[test]
fn long_convolutions_one_after_another() {
    let mut rng = Rng(1);
    // Steps, channels, taps, dilation and padding.
    let cases = [
        (300, 32, 7, 1, (3, 3)),
        (301, 32, 7, 9, (27, 27)),
        (263, 64, 1, 1, (0, 0)),
        (290, 12, 3, 5, (0, 10)),
        (277, 22, 2, 3, (1, 0)),
        (280, 5, 11, 2, (20, 0)),
        (257, 1, 3, 300, (300, 300)),
    ];
    for case @ (steps, channels, taps, dilation, padding) in cases {
        let x = rng.array(&[steps, channels]);
        let scale = ((taps * channels) as f64).sqrt();
        let kernels = [channels, 3].map(|outputs| rng.array(&[outputs, taps * channels]).map(|value| value / scale));
        let convolve = |x: &Array, kernel| x.conv1d(kernel, 1, dilation, padding).unwrap();
        let expected = convolve(&convolve(&x, &kernels[0]).map(f64::tanh), &kernels[1]);

        let [first, second] = kernels.each_ref().map(matrix);
        let options = Conv1dOptions::default().dilation(dilation).padding(padding.0, padding.1);
        let actual =
            evaluate(&mut session(), move |g| constant(g, &x).conv1d(&first, options).tanh().conv1d(&second, options));
        assert_close(&actual.unwrap(), &expected, product_tolerance(), case);
    }
}

#[test]
fn a_long_signal_comes_from_the_cpu_or_goes_to_it() {
    for op in ["TANH", "MUL_MAT"] {
        let lacking = StrictDevice::new(StrictOptions::default().refuse(op)).unwrap().device();
        let (x, kernel) = (Rng(1).array(&[102, 8]), Rng(2).array(&[4, 3 * 8]));
        let expected = x.map(f64::tanh).conv1d(&kernel, 1, 1, (0, 0)).unwrap();
        let actual = evaluate(&mut Session::new(&lacking).unwrap(), move |g| {
            constant(g, &x).tanh().grouped_conv1d(constant(g, &kernel), 1, Conv1dOptions::default())
        });
        assert_close(&actual.unwrap(), &expected, 1e-5, op);
        assert_eq!(lacking.fallbacks(), [op]);
    }
}

/// One direction's weights.
struct Direction {
    input: Array,
    hidden: Array,
    bias: Array,
    reverse: bool,
}

impl Direction {
    fn draw(rng: &mut Rng, inputs: usize, size: usize, reverse: bool) -> Self {
        let hidden = rng.array(&[4 * size, size]).map(|value| 2.0 * value / (size as f64).sqrt());
        Self { input: rng.array(&[4 * size, inputs]), hidden, bias: rng.array(&[4 * size]), reverse }
    }

    fn upload(&self, device: &Device) -> Lstm {
        let [input, hidden] = [&self.input, &self.hidden].map(|m| ggml_rs::Matrix::new(device, host("m", m)).unwrap());
        Lstm {
            input,
            hidden,
            bias: ggml_rs::Weight::new(device, host("b", &self.bias)).unwrap(),
            reverse: self.reverse,
        }
    }

    /// With every value of the first output and cell equal to `start`.
    fn outputs(&self, x: &Array, start: f64) -> Array {
        let (time, size, given) = (x.shape[0], self.hidden.width(), x.linear(&self.input).unwrap());
        let mut outputs = Array::from_fn(&[time, size], |_| 0.0);
        let (mut hidden, mut cell) = (Array::from_fn(&[size], |_| start), vec![start; size]);
        for row in (0..time).map(|step| if self.reverse { time - 1 - step } else { step }) {
            let recurrent = hidden.linear(&self.hidden).unwrap();
            for (unit, cell) in cell.iter_mut().enumerate() {
                let gate = |at: usize| at * size + unit;
                let [i, f, g, o] =
                    [0, 1, 2, 3].map(gate).map(|at| given.at(&[row, at]) + self.bias.data[at] + recurrent.data[at]);
                *cell = sigmoid(f) * *cell + sigmoid(i) * g.tanh();
                hidden.data[unit] = sigmoid(o) * cell.tanh();
            }
            outputs.data[row * size..][..size].copy_from_slice(&hidden.data);
        }
        outputs
    }
}

/// Checks two LSTMs side by side, and gives the ops that they took.
fn side_by_side(device: &Device, [time, size]: [usize; 2], reverse: [bool; 2], start: f64) -> Vec<String> {
    let mut rng = Rng((time * size) as u64);
    let (x, directions) = (rng.array(&[time, 3]), reverse.map(|reverse| Direction::draw(&mut rng, 3, size, reverse)));
    let expected = directions[0].outputs(&x, start).concat(&directions[1].outputs(&x, start), 1).unwrap();
    let (lstms, mut session) = (directions.each_ref().map(|own| own.upload(device)), Session::new(device).unwrap());
    let plan = session.plan((), move |g, ()| {
        let (x, state): (_, Tensor) = (constant(g, &x), g.constant([1], &[start as f32]).expand([size]));
        let [first, second] =
            lstms.each_ref().map(|lstm| x.lstm(lstm, Some(LstmState { hidden: state, cell: state })).0);
        first.concat(second, -1).output()
    });
    let mut plan = plan.unwrap();
    let mut run = || {
        let out = plan.run(&mut session, (), |_, _| {}).unwrap();
        assert_close(
            &Array::from_f32(&expected.shape, out.get(*out.io).unwrap()),
            &expected,
            product_tolerance(),
            (time, size),
        );
    };
    // The second run must not see what the first left.
    run();
    Profile::record(run).1.ops().iter().flat_map(|&(op, calls, _)| vec![op.to_owned(); calls as usize]).collect()
}

#[test]
fn both_directions_of_an_lstm_run_as_one() {
    let device = device();
    for sizes @ [time, size] in [[1, 4], [2, 8], [9, 12], [23, 64], [5, 256], [4, 6]] {
        for (reverse, start) in [([false, true], 0.0), ([true, true], 0.0), ([false, true], 0.5)] {
            let ops = side_by_side(&device, sizes, reverse, start);
            let sigmoids = ops.iter().filter(|op| op.starts_with("sigmoid")).count();
            let is_paired = start == 0.0 && size % 4 == 0;
            assert!(
                device.kind() != DeviceKind::Metal || sigmoids == if is_paired { time } else { 2 * time },
                "{ops:?}"
            );
        }
    }
}

#[test]
fn an_lstm_is_unrolled_if_the_device_lacks_one_of_its_ops() {
    for op in ["TANH", "SIGMOID", "MUL", "ADD"] {
        let lacking = StrictDevice::new(StrictOptions::default().refuse(op)).unwrap().device();
        side_by_side(&lacking, [3, 8], [false, true], 0.0);
        assert_eq!(lacking.fallbacks(), [op]);
    }
}
