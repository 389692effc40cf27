//! States in Q8_0.

use ggml_rs::{AttendOptions, DType, DeviceKind, Graph, Session, State, Tensor};

use crate::array::{Array, softmax};
use crate::support::{Rng, assert_close, constant, device, evaluate, session};

/// Values that Q8_0 holds exactly: each block has a code of 127, and a power of two as its scale.
fn exact(seed: u64, shape: &[usize]) -> Array {
    let mut rng = Rng(seed);
    let mut block = || {
        let scale = rng.pick(&[128.0, 256.0, 1024.0]);
        let codes: [f64; 32] = std::array::from_fn(|at| if at == 5 { 127.0 } else { rng.below(255) as f64 - 127.0 });
        codes.map(|code| code / scale)
    };
    Array { shape: shape.to_vec(), data: (0..shape.iter().product::<usize>() / 32).flat_map(|_| block()).collect() }
}

fn filled(session: &mut Session, dtype: DType, values: &Array) -> State {
    let state = session.state(dtype, &values.shape).unwrap();
    let (written, values) = (state.clone(), values.clone());
    let fill = move |g: Graph<'_>, ()| {
        let _ = g.write_rows(&written, g.constant_indices(0..values.shape[0] as u32), constant(g, &values));
    };
    session.plan((), fill).unwrap().run(session, (), |_, _| {}).unwrap();
    state
}

#[test]
fn any_view_can_be_read() {
    let (mut session, values) = (session(), exact(1, &[5, 2, 64]));
    let state = filled(&mut session, DType::Q8_0, &values);
    let mut check = |expected: Option<Array>, op: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let state = state.clone();
        assert_close(&evaluate(&mut session, move |g| op(g.state(&state))).unwrap(), &expected.unwrap(), 0.0, "a view");
    };
    check(Some(values.clone()), |x| x);
    check(values.narrow(2, 3..40).map(|x| x.map(f64::abs)), |x| x.narrow(2, 3..40).abs());
    check(values.transpose(0, 2), |x| x.transpose(0, 2));
    check(values.gather(&[4, 0]), |x| x.gather(x.graph().constant_indices([4, 0])));
    check(values.gather(&[3]), |x| x.narrow(0, 1..5).gather(x.graph().constant_indices([2])));
    let piece = Array { shape: vec![1, 16], data: values.data[48..64].to_vec() };
    check(Some(piece), |x| x.reshape([40, 16]).gather(x.graph().constant_indices([3])));
}

#[test]
fn a_copy_of_rows_keeps_their_values() {
    let (mut session, values) = (session(), Rng(1).array(&[4, 3, 32]).map(|x| x.powi(3) * 7.0));
    let state = filled(&mut session, DType::Q8_0, &values);
    let rows = evaluate(&mut session, move |g| {
        g.write_rows(&state, g.constant_indices([2, 3]), g.state(&state).gather(g.constant_indices([0, 1])))
    });
    let [before, after] = [0..2, 2..4].map(|own| rows.as_ref().unwrap().narrow(0, own).unwrap());
    assert_close(&before, &values.narrow(0, 0..2).unwrap(), 1.0 / 254.0 + 1.0 / 2048.0, "rounded");
    assert_close(&after, &before, 0.0, "copied");
}

/// Two sequences of a cache of three, as `ggml-nn` views them. F16 has the same cases.
#[test]
fn attention_reads_a_window_at_any_head_size() {
    const KEY_HEADS: usize = 2;
    let cases =
        [(32, 1, 37, 40), (64, 1, 256, 256), (96, 33, 35, 35), (128, 70, 70, 128), (256, 2, 40, 64), (512, 33, 33, 64)];
    for device in [device(), device().with_stock_kernels()] {
        let mut session = Session::new(&device).unwrap();
        for (at, case @ (size, queries, keys, capacity)) in cases.into_iter().enumerate() {
            let [k, v] = [1, 2].map(|seed| exact(seed, &[3 * capacity, KEY_HEADS, size]));
            let q = Rng(3).array(&[2, queries, 2 * KEY_HEADS, size]).map(|x| x / 8.0);
            let (sinks, has_sinks, has_bias) = (Rng(4).array(&[2 * KEY_HEADS]), at % 2 == 1, at == 2);
            let mut expected = Array { shape: q.shape.clone(), data: Vec::new() };
            for (row, query) in q.data.chunks(size).enumerate() {
                let (first, head) = ((1 + row / (2 * KEY_HEADS) / queries) * capacity, row % (2 * KEY_HEADS));
                let start = |key: usize| ((first + key) * KEY_HEADS + head / 2) * size;
                let score = |key| query.iter().zip(&k.data[start(key)..]).map(|(q, k)| q * k).sum::<f64>();
                let shares =
                    softmax(&(0..keys).map(score).chain(has_sinks.then(|| sinks.data[head])).collect::<Vec<_>>());
                expected.data.extend(
                    (0..size).map(|at| (0..keys).map(|key| shares[key] * v.data[start(key) + at]).sum::<f64>()),
                );
            }
            for dtypes in [[DType::Q8_0; 2], [DType::F16; 2], [DType::F16, DType::Q8_0]] {
                let states = [filled(&mut session, dtypes[0], &k), filled(&mut session, dtypes[1], &v)];
                let (q, sinks) = (q.clone(), sinks.clone());
                let actual = evaluate(&mut session, move |g| {
                    let by_slot = states.each_ref().map(|state| g.state(state).reshape([3, capacity, KEY_HEADS, size]));
                    let [k, v] = by_slot.map(|cache| cache.narrow(0, 1..3).narrow(1, 0..keys));
                    let options = AttendOptions::new(1.0).sinks(has_sinks.then(|| constant(g, &sinks)));
                    constant(g, &q).attend_with(k, v, options.bias(has_bias.then(|| g.constant([1], &[0.0]))))
                });
                // A GPU rounds the queries to the type of the keys.
                let tolerance = if device.kind() == DeviceKind::Cpu { 1e-5 } else { 5e-3 };
                assert_close(&actual.unwrap(), &expected, tolerance, (case, dtypes));
            }
        }
    }
}
