//! The delta rule, and the short convolution that goes before it.

use std::iter::zip;

use ggml_rs::{Conv1dOptions, DType, Session, Tensor};

use crate::array::{Array, sigmoid};
use crate::support::{Rng, assert_close, check, constant, device, evaluate};

/// The outputs and the last state, if the shapes fit. `sign` is -1 for the rule, and 1 to bound it by magnitudes.
pub fn delta_rule([q, k, v, log_decay, beta, state]: [&Array; 6], sign: f64) -> Option<[Array; 2]> {
    let (&[sequences, tokens, heads, size], &[_, _, key_heads, _]) = (&v.shape[..], &q.shape[..]) else { return None };
    let fits = [q, k].iter().all(|x| x.shape == [sequences, tokens, key_heads, size])
        && [log_decay, beta].iter().all(|x| x.shape == [sequences, tokens, heads])
        && state.shape == [sequences, heads, size, size]
        && heads.is_multiple_of(key_heads);
    fits.then_some(())?;
    let (mut outputs, mut state) = (v.clone(), state.clone());
    let dot = |a: &[f64], b: &[f64]| zip(a, b).map(|(a, b)| a * b).sum::<f64>();
    for (at, row) in state.data.chunks_mut(size).enumerate() {
        let (sequence, head, value) = (at / size / heads, at / size % heads, at % size);
        for token in sequence * tokens..(sequence + 1) * tokens {
            let (gate, start) = (token * heads + head, (token * key_heads + head % key_heads) * size);
            row.iter_mut().for_each(|x| *x *= log_decay.data[gate].exp());
            let delta = beta.data[gate] * (v.data[gate * size + value] + sign * dot(row, &k.data[start..]));
            zip(&mut *row, &k.data[start..]).for_each(|(x, key)| *x += delta * key);
            outputs.data[gate * size + value] = dot(row, &q.data[start..]) / (size as f64).sqrt();
        }
    }
    Some([outputs, state])
}

fn operands([sequences, tokens, key_heads, heads, size]: [usize; 5]) -> [Array; 6] {
    let mut rng = Rng(5);
    let [q, k] = [(); 2].map(|()| rng.array(&[sequences, tokens, key_heads, size]).map(|x| x / 8.0));
    let [decay, beta] = [(); 2].map(|()| rng.array(&[sequences, tokens, heads]).map(f64::abs));
    let (v, state) = (rng.array(&[sequences, tokens, heads, size]), rng.array(&[sequences, heads, size, size]));
    [q, k, v, decay.map(|x| -x / 4.0), beta, state]
}

fn in_a_row(parts: [Array; 2]) -> Array {
    let data = parts.map(|part| part.data).concat();
    Array { shape: vec![data.len()], data }
}

fn both<'g>([q, k, v, log_decay, beta, state]: [Tensor<'g>; 6]) -> Tensor<'g> {
    let (outputs, end) = q.delta_rule(k, v, log_decay, beta, state);
    let flat = |x: Tensor<'g>| x.reshape([x.shape().iter().product()]);
    flat(outputs).concat(flat(end), 0)
}

fn sessions() -> [Session; 2] {
    [device().with_threads(2), device().with_stock_kernels()].map(|device| Session::new(&device).unwrap())
}

#[test]
fn the_delta_rule_at_any_size() {
    for mut session in sessions() {
        for size in [1, 7, 16, 32, 48, 64, 96, 128, 256] {
            for [sequences, tokens, key_heads, heads] in [[1, 1, 1, 1], [2, 9, 2, 4]] {
                let case = [sequences, tokens, key_heads, heads, size];
                let operands = operands(case);
                let expected = in_a_row(delta_rule(operands.each_ref(), -1.0).unwrap());
                let actual = evaluate(&mut session, move |g| both(operands.each_ref().map(|x| constant(g, x))));
                assert_close(&actual.unwrap(), &expected, 1e-5, case);
            }
        }
    }
}

#[test]
fn the_delta_rule_in_every_layout() {
    let operands = operands([2, 3, 1, 2, 32]);
    check("delta_rule", operands.each_ref(), delta_rule(operands.each_ref(), -1.0).map(in_a_row), 1e-5, both);
}

/// A token at a time, and once with a write between the gather and its use.
#[test]
fn the_delta_rule_goes_on_from_rows_of_a_state() {
    let operands = operands([2, 3, 1, 2, 32]);
    let [expected, _] = delta_rule(operands.each_ref(), -1.0).unwrap();
    for mut session in sessions() {
        let (operands, state) = (operands.clone(), session.state(DType::F32, [3, 2, 32, 32]).unwrap());
        let actual = evaluate(&mut session, move |g| {
            let ([given @ .., start], slots) =
                (operands.each_ref().map(|x| constant(g, x)), g.constant_indices([2, 0]));
            let _ = g.write_rows(&state, slots, start);
            let step = |token: usize| {
                let ([q, k, v, decay, beta], before) = (given.map(|x| x.narrow(1, token..token + 1)), g.state(&state));
                let before = before.gather(slots);
                if token == 1 {
                    let _ = g.write_rows(&state, slots, start);
                }
                let (outputs, after) = q.delta_rule(k, v, decay, beta, before);
                let _ = g.write_rows(&state, slots, after);
                outputs
            };
            step(0).concat(step(1), 1).concat(step(2), 1)
        });
        assert_close(&actual.unwrap(), &expected, 1e-5, "three steps");
    }
}

#[test]
fn short_depthwise_convolutions() {
    for mut session in sessions() {
        for case @ [batch, steps, channels, taps] in [[1, 1, 128, 4], [3, 64, 128, 3], [2, 33, 640, 4], [2, 5, 515, 1]]
        {
            let (x, kernel) = (Rng(1).array(&[batch, steps + taps - 1, channels]), Rng(2).array(&[channels, taps]));
            let expected = Array::from_fn(&[batch, steps, channels], |i| {
                let sum: f64 = (0..taps).map(|tap| x.at(&[i[0], i[1] + tap, i[2]]) * kernel.at(&[i[2], tap])).sum();
                sum * sigmoid(sum)
            });
            let actual = evaluate(&mut session, move |g| {
                constant(g, &x).grouped_conv1d(constant(g, &kernel), channels, Conv1dOptions::default()).silu()
            });
            assert_close(&actual.unwrap(), &expected, 1e-5, case);
        }
    }
}
