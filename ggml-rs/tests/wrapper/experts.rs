//! Mixtures of experts, as language models compute them.

use std::iter::zip;

use ggml_rs::{DType, DeviceKind, Experts, Session};

use crate::array::{Array, softmax};
use crate::products::stored;
use crate::support::{Rng, assert_close, constant, device, evaluate, product_tolerance};

const COUNT: usize = 12;
const OUTPUTS: usize = 20;
const WIDTH: usize = 256;

/// With a bias for each expert, and a row for each token or for each choice. GPUs change kernels at 9 and at 32 tokens.
#[test]
fn any_number_of_experts_is_chosen() {
    for device in [device().with_threads(2), device().with_stock_kernels()] {
        let mut session = Session::new(&device).unwrap();
        for dtype in [DType::F32, DType::F16, DType::Q8_0, DType::Q4_K] {
            let (tensor, matrices) = stored(dtype, [COUNT * OUTPUTS, WIDTH]);
            let experts = Experts::new(&device, tensor.reshape([COUNT, OUTPUTS, WIDTH]).unwrap()).unwrap();
            for case @ (tokens, k, rows) in
                [(1, 8, 1), (1, 4, 4), (3, 1, 1), (9, 2, 1), (33, 3, 1), (40, 8, 1), (33, 4, 4), (2, 12, 12)]
            {
                let (mut rng, experts) = (Rng(3), experts.clone());
                let (x, biases) = (rng.array(&[tokens, rows, WIDTH]), rng.array(&[COUNT, OUTPUTS]));
                let orders: Vec<_> = (0..tokens).map(|_| rng.shuffled(COUNT)).collect();
                let place = |token: usize, expert| orders[token].iter().position(|&other| other == expert).unwrap();
                let scores = Array::from_fn(&[tokens, COUNT], |i| place(i[0], i[1]) as f64 / -4.0);
                let shares = softmax(&(0..k).map(|place| place as f64 / -4.0).collect::<Vec<_>>());
                let expected = Array::from_fn(&[tokens, 1, OUTPUTS], |i| {
                    let term = |choice: usize| {
                        let (output, row) = (orders[i[0]][choice] * OUTPUTS + i[2], i[0] * rows + choice % rows);
                        let pairs = zip(&x.data[row * WIDTH..][..WIDTH], &matrices.data[output * WIDTH..]);
                        shares[choice] * (pairs.map(|(x, weight)| x * weight).sum::<f64>() + biases.data[output])
                    };
                    (0..k).map(term).sum()
                });
                let actual = evaluate(&mut session, move |g| {
                    let (scores, chosen) = constant(g, &scores).top_k(k);
                    let biases = constant(g, &biases).gather(chosen).reshape([tokens, k, OUTPUTS]);
                    ((constant(g, &x).linear_experts(&experts, chosen) + biases) * scores.softmax().unsqueeze(-1))
                        .sum(1)
                });
                // As for `linear`: activations are rounded to 8 bits.
                let step = if device.kind() == DeviceKind::Cuda { 0.02 } else { 0.008 };
                let rounding = step * (WIDTH as f64).sqrt() / expected.largest().max(1.0);
                let tolerance = if dtype == DType::F32 { product_tolerance() } else { rounding };
                assert_close(&actual.unwrap(), &expected, tolerance, (dtype, case));
            }
        }
    }
}
