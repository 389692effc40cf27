//! Mixtures of experts, as language models compute them.

use std::iter::zip;

use ggml_rs::{DType, Device, DeviceKind, Experts, Profile, Session};

use crate::array::{Array, softmax};
use crate::cuda_kernels::names;
use crate::products::stored;
use crate::support::{Rng, assert_close, constant, device, evaluate, host, product_tolerance};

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

/// gpt-oss's experts, with inputs on both sides of the clamps.
#[test]
fn a_clamped_gate_follows_biased_experts() {
    let mut session = Session::new(&device()).unwrap();
    let (tensor, matrices) = stored(DType::Q8_0, [COUNT * OUTPUTS, WIDTH]);
    let experts = Experts::new(&device(), tensor.reshape([COUNT, OUTPUTS, WIDTH]).unwrap()).unwrap();
    for tokens in [1, 33] {
        let (mut rng, experts) = (Rng(3), experts.clone());
        let x = rng.array(&[tokens, WIDTH]).map(|value| value / 8.0);
        let biases = [(); 2].map(|()| rng.array(&[COUNT, OUTPUTS]).map(|value| value * 12.0));
        // Token `t` chooses the experts `t` and `t + 1`.
        let scores = Array::from_fn(&[tokens, COUNT], |i| -(((i[1] + COUNT - i[0] % COUNT) % COUNT) as f64));
        let expected = Array::from_fn(&[tokens, 2, OUTPUTS], |i| {
            let output = (i[0] + i[1]) % COUNT * OUTPUTS + i[2];
            let pairs = zip(&x.data[i[0] * WIDTH..][..WIDTH], &matrices.data[output * WIDTH..]);
            let product: f64 = pairs.map(|(x, weight)| x * weight).sum();
            let [gate, up] = [0, 1].map(|part| (product + biases[part].data[output]).min(7.0));
            gate / (1.0 + (-1.702 * gate).exp()) * (up.max(-7.0) + 1.0)
        });
        let (actual, profile) = Profile::record(|| {
            evaluate(&mut session, move |g| {
                let (x, chosen) = (constant(g, &x), constant(g, &scores).top_k(2).1);
                let [gate, up] = biases.each_ref().map(|biases| {
                    x.linear_experts(&experts, chosen)
                        + constant(g, biases).gather(chosen).reshape([tokens, 2, OUTPUTS])
                });
                (gate.clamp(f32::MIN, 7.0) * 1.702).swiglu((up.clamp(-7.0, 7.0) + 1.0) * 1.702_f32.recip())
            })
        });
        assert_close(&actual.unwrap(), &expected, 5e-3, tokens);
        let has_own_ops = names(&profile).contains(&"swiglu_oai".into());
        assert_eq!(has_own_ops, device().kind() != DeviceKind::Cpu, "{:?}", names(&profile));
    }
}

/// CUDA aborts if one token has an expert twice.
#[test]
fn scores_that_tie_or_are_not_numbers_still_choose_distinct_experts() {
    let mut session = Session::new(&device()).unwrap();
    let experts = Experts::new(&device(), host("experts", &Array::from_fn(&[COUNT, 1, 64], |i| i[0] as f64))).unwrap();
    for score in [0.0, f32::NAN, f32::NEG_INFINITY] {
        let experts = experts.clone();
        let picked = evaluate(&mut session, move |g| {
            let chosen = g.constant([1], &[score]).expand([40, COUNT]).top_k(8).1;
            g.constant([1], &[1.0 / 64.0]).expand([40, 64]).linear_experts(&experts, chosen)
        });
        for token in picked.unwrap().data.chunks_mut(8) {
            token.sort_by(f64::total_cmp);
            assert!(token.windows(2).all(|pair| pair[1] - pair[0] > 0.5), "{score}: {token:?}");
        }
    }
}

#[test]
fn own_kernels_take_a_mixture_with_its_gate_and_biases() {
    let device = Device::cpu().unwrap();
    let stack = |outputs: usize| {
        let tensor = stored(DType::Q5_0, [COUNT * outputs, 32]).0.reshape([COUNT, outputs, 32]);
        Experts::new(&device, tensor.unwrap()).unwrap()
    };
    let (gate_up, down) = (stack(64), stack(32));
    let (result, profile) = Profile::record(|| {
        evaluate(&mut Session::new(&device).unwrap(), move |g| {
            let [x, scores, biases] =
                [[5, 32], [5, COUNT], [COUNT, 32]].map(|shape| constant(g, &Rng(1).array(&shape)));
            let (scores, chosen) = scores.top_k(2);
            let [gate, up] = x.linear_experts(&gate_up, chosen).split(-1, [32; 2]);
            let outputs = gate.geglu(up).linear_experts_wide(&down, chosen) + biases.gather(chosen).reshape([5, 2, 32]);
            (outputs * scores.unsqueeze(-1)).sum(1)
        })
    });
    result.unwrap();
    let mut names = names(&profile);
    names.sort();
    assert_eq!(names, ["clamp", "cpy", "get_rows", "linear_experts Q5_0", "round", "top_k", "weighted_sum"]);
}
