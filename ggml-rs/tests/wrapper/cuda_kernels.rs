//! Our own CUDA kernels, against F64. They need `GGML_TEST_DEVICE=cuda` and a card that has them.

use ggml_rs::{DType, Device, DeviceKind, Lstm, LstmState, Matrix, Profile, Session};

use crate::array::{Array, Rotation, rms_norm, sigmoid};
use crate::attention::rope_of;
use crate::support::{Rng, assert_close, constant, device, evaluate, host, visible, weight};

/// Each with its error, relative to the largest result. An input keeps 22, 16 or 14 bits.
const TYPES: [(DType, f64); 6] = [
    (DType::F16, 1e-5),
    (DType::BF16, 5e-5),
    (DType::Q8_0, 3e-4),
    (DType::Q4_0, 3e-4),
    (DType::Q4_K, 3e-4),
    (DType::Q6_K, 3e-4),
];

const EPS: f32 = 1e-5;

/// The test device, if it must run our kernels.
pub fn hopper() -> Option<Device> {
    let device = device();
    let is_hopper = ["H100", "H200"].iter().any(|card| device.description().contains(card));
    let is_off = std::env::var("GGML_RS_KERNELS").is_ok_and(|named| named.eq_ignore_ascii_case("off"));
    if device.kind() == DeviceKind::Cuda && is_hopper && !is_off {
        return Some(device);
    }
    eprintln!("not run: {device} uses none of our CUDA kernels");
    None
}

/// A matrix, and what its bytes mean.
fn stored(device: &Device, dtype: DType, shape: [usize; 2]) -> (Matrix, Array) {
    let tensor = host("matrix", &Rng(7).array(&shape)).convert(dtype, 1).unwrap();
    let values = Array::from_f32(&shape, &tensor.to_f32().unwrap());
    (Matrix::new(device, tensor).unwrap(), values)
}

/// With all of F32's bits.
fn noise(rng: &mut Rng, shape: &[usize]) -> Array {
    Array::from_fn(shape, |_| rng.below(1 << 24) as f64 / f64::from(1 << 22) - 2.0)
}

fn product(session: &mut Session, x: &Array, matrix: &Matrix) -> Array {
    let (x, matrix) = (x.clone(), matrix.clone());
    evaluate(session, move |g| constant(g, &x).linear(&matrix)).unwrap()
}

fn names(profile: &Profile) -> Vec<String> {
    profile.ops().into_iter().map(|(name, ..)| name.to_owned()).collect()
}

/// The widths fill part of a chunk, part of a block's warps, and their rings several times, from rows of each alignment.
/// The heights give a block part of a tile, several tiles, and more results than it can hold.
#[test]
fn one_kernel_does_a_product_and_its_neighbours_in_any_shape() {
    let Some(device) = hopper() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    let shapes = [
        [1, 1],
        [5, 7],
        [3, 130],
        [17, 32],
        [133, 576],
        [300, 2080],
        [20, 8448],
        [4500, 256],
        [150, 768],
        [70_001, 32],
    ];
    for (dtype, tolerance) in TYPES {
        for shape @ [outputs, inputs] in shapes.into_iter().filter(|shape| dtype.fitting(shape[1]) == dtype) {
            let (matrix, values) = stored(&device, dtype, shape);
            for rows in 1..=8 {
                let (before, has_bias, has_residual) = (rng.below(3), rng.one_in(2), rng.one_in(2));
                let [x, up, gain, bias, residual] =
                    [&[rows, inputs][..], &[rows, inputs], &[inputs], &[outputs], &[rows, outputs]]
                        .map(|shape| noise(&mut rng, shape));
                let activated = match before {
                    0 => x.clone(),
                    1 => x.map_rows(|row| rms_norm(row, EPS.into())).zip(&gain, |x, gain| x * gain).unwrap(),
                    _ => x.zip(&up, |gate, up| gate / (1.0 + (-gate).exp()) * up).unwrap(),
                };
                let addends = [(has_bias, bias), (has_residual, residual)];
                let addends: Vec<_> = addends.into_iter().filter_map(|(has, addend)| has.then_some(addend)).collect();
                let add = |sum: Array, addend| sum.zip(addend, |a, b| a + b).unwrap();
                let expected = addends.iter().fold(activated.linear(&values).unwrap(), add);

                // Rows with gaps, as the halves of one product have.
                let (x, matrix) = (x.pad(1, 0, inputs, f64::NAN).unwrap(), matrix.clone());
                let (actual, profile) = Profile::record(|| {
                    evaluate(&mut session, move |g| {
                        let x = constant(g, &x).narrow(1, 0..inputs);
                        let activated = match before {
                            0 => x,
                            1 => x.rms_norm(EPS) * constant(g, &gain),
                            _ => x.swiglu(constant(g, &up)),
                        };
                        addends.iter().fold(activated.linear(&matrix), |sum, addend| sum + constant(g, addend))
                    })
                });
                let case = (dtype, shape, rows, before, has_bias, has_residual);
                assert_close(&actual.unwrap(), &expected, tolerance, case);
                assert_eq!(names(&profile), [format!("linear {dtype}")], "{case:?}");
            }
        }
    }
}

#[test]
fn a_row_gets_the_same_bits_in_any_batch_and_on_every_run() {
    let Some(device) = hopper() else { return };
    let mut session = Session::new(&device).unwrap();
    for (dtype, _) in TYPES {
        let ((matrix, _), x) = (stored(&device, dtype, [600, 4352]), noise(&mut Rng(1), &[8, 4352]));
        let all = product(&mut session, &x, &matrix).to_f32();
        for rows in 1..=8 {
            let (x, matrix) = (x.to_f32()[..rows * 4352].to_vec(), matrix.clone());
            let plan = session.plan((), move |g, ()| g.constant([rows, 4352], &x).linear(&matrix).output());
            let mut plan = plan.unwrap();
            // From the third on, a run is a captured graph.
            for _ in 0..5 {
                let out = plan.run(&mut session, (), |_, _| {}).unwrap();
                assert!(out.get(*out.io).unwrap() == &all[..rows * 600], "{dtype}, {rows} rows");
            }
        }
    }
}

#[test]
fn each_row_keeps_its_own_range_and_its_own_nan() {
    let Some(device) = hopper() else { return };
    let mut session = Session::new(&device).unwrap();
    let scales = [1e-20, 1.0, 1.0, 1e20, 1.0];
    for (dtype, tolerance) in TYPES {
        let ((matrix, values), plain) = (stored(&device, dtype, [40, 512]), noise(&mut Rng(1), &[5, 512]));
        let mut x = plain.zip(&Array::from_fn(&[5, 1], |at| scales[at[0]]), |x, scale| x * scale).unwrap();
        x.data[512 + 300] = f64::NAN;
        x.data[2 * 512 + 7] = f64::INFINITY;
        let (actual, expected) = (product(&mut session, &x, &matrix), plain.linear(&values).unwrap());
        assert!(actual.data[40..80].iter().all(|value| value.is_nan()), "{dtype}");
        assert!(actual.data[80..120].iter().all(|value| !value.is_finite()), "{dtype}");
        for row in [0, 3, 4] {
            let of = |array: &Array, scale: f64| Array::from_fn(&[40], |at| array.data[40 * row + at[0]] / scale);
            assert_close(&of(&actual, scales[row]), &of(&expected, 1.0), tolerance, (dtype, row));
        }
    }
}

#[test]
fn ggml_s_kernels_get_other_types_more_rows_and_a_device_that_asks_for_them() {
    let Some(device) = hopper() else { return };
    let stock = device.clone().with_stock_kernels();
    for (device, dtype, rows) in [(&device, DType::Q5_0, 1), (&device, DType::F16, 9), (&stock, DType::F16, 1)] {
        let (matrix, x) = (stored(device, dtype, [32, 64]).0, Rng(1).array(&[rows, 64]));
        let (_, profile) = Profile::record(|| product(&mut Session::new(device).unwrap(), &x, &matrix));
        assert_eq!(names(&profile), [format!("mul_mat {dtype}")]);
    }
}

/// A step of decoding in a cache of slots, of which the first is idle. The rows that no query sees hold NaN.
fn check_decoding(session: &mut Session, sizes: [usize; 6], rotation: Option<Rotation>, rng: &mut Rng) {
    let [sequences, queries, length, heads, kv_heads, size] = sizes;
    let (tokens, slot) = (sequences * queries, length + 3);
    let shape = [(1 + sequences) * slot, kv_heads, size];
    let positions: Vec<_> = (0..tokens).map(|_| rng.below(3000) as u32).collect();
    let places: Vec<_> = (0..sequences).map(|_| rng.shuffled(slot)).collect();
    let row = |token: usize| ((1 + token / queries) * slot + places[token / queries][token % queries]) as u32;
    let rows: Vec<_> = (0..tokens).map(row).collect();
    let is_unused = |key: usize| key % 7 == 6 || (100..300).contains(&key);
    let mask = Array::from_fn(&[sequences, queries, length], |at| {
        f64::from(at[2] == 0 || (!is_unused(at[2]) && !rng.one_in(8)))
    });
    let old = [(); 2].map(|()| {
        let values = rng.array(&shape);
        Array::from_fn(&shape, |at| if is_unused(at[0] % slot) { f64::NAN } else { values.at(at) })
    });
    let qkv = noise(rng, &[tokens, heads + 2 * kv_heads, size]);

    let part = |first: usize, count: usize| qkv.narrow(1, first..first + count).unwrap();
    let rotate = |x: Array| rotation.as_ref().map_or(x.clone(), |rotation| x.rope(&positions, rotation).unwrap());
    let keys = old[0].with_rows(&rows, &rotate(part(heads, kv_heads))).unwrap();
    let values = old[1].with_rows(&rows, &part(heads + kv_heads, kv_heads)).unwrap();
    let window = |cache: &Array| {
        cache.reshape(&[1 + sequences, slot, kv_heads, size])?.narrow(0, 1..1 + sequences)?.narrow(1, 0..length)
    };
    let q = rotate(part(0, heads)).reshape(&[sequences, queries, heads, size]).unwrap();
    let expected = q.attend(&window(&keys).unwrap(), &window(&values).unwrap(), Some(&mask), 0.25).unwrap();

    let states = old.map(|old| {
        let state = session.state(DType::F16, shape).unwrap();
        let filled = state.clone();
        let all = 0..shape[0] as u32;
        evaluate(session, move |g| g.write_rows(&filled, g.constant_indices(all.clone()), constant(g, &old))).unwrap();
        state
    });
    let (caches, rope) = (states.clone(), rotation.as_ref().map(rope_of));
    let plan = session.plan((), move |g, ()| {
        let [qk, v] = constant(g, &qkv).split(1, [heads + kv_heads, kv_heads]);
        let qk = rope.as_ref().map_or(qk, |rope| qk.rope(g.constant_indices(positions.clone()), rope));
        let ([q, k], rows) = (qk.split(1, [heads, kv_heads]), g.constant_indices(rows.clone()));
        let [k, v] = [(&caches[0], k), (&caches[1], v)].map(|(cache, new)| {
            let by_slot = g.write_rows(cache, rows, new).reshape([1 + sequences, slot, kv_heads, size]);
            by_slot.narrow(0, 1..1 + sequences).narrow(1, 0..length)
        });
        let (input, mask) = g.mask([sequences, queries, length]);
        (input, q.reshape([sequences, queries, heads, size]).attend(k, v, Some(mask), 0.25).output())
    });
    let mut plan = plan.unwrap();
    let mut run = || {
        let out = plan.run(session, (), |feed, io| feed.set(io.0, &visible(&mask))).unwrap();
        out.get(out.io.1).unwrap().to_vec()
    };
    let (first, case) = (run(), (sizes, &rotation));
    assert_close(&Array::from_f32(&expected.shape, &first), &expected, 2e-3, case);
    assert!((0..4).all(|_| run() == first), "{case:?}");
    // Only the divisors of a partial RoPE are padded first.
    let ran: Vec<_> = names(&Profile::record(run).1).into_iter().filter(|name| name != "pad").collect();
    assert_eq!(ran, ["attend"], "{case:?}");
    for (state, expected) in states.into_iter().zip([keys, values]) {
        let actual = evaluate(session, move |g| g.state(&state).copy()).unwrap();
        let [actual, expected] = [actual, expected].map(|x| x.map(|x| if x.is_nan() { 3.0 } else { x }));
        assert_close(&actual, &expected, 1e-3, case);
    }
}

#[test]
fn one_kernel_rotates_writes_and_attends() {
    let Some(device) = hopper() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for size in [64, 128] {
        let plain = Rotation { base: 1e4, halves: true, dims: size, position_scale: 1.0, divisors: None, gain: 1.0 };
        let divisors = Some((0..24).map(|pair| 1.5 + f64::from(pair)).collect());
        let partial = Rotation { dims: 48, position_scale: 0.5, divisors, gain: 1.25, ..plain.clone() };
        let rotations = [None, Some(Rotation { halves: false, ..partial.clone() }), Some(partial), Some(plain)];
        let cases = [[1, 1, 1, 1, 1], [2, 1, 61, 16, 4], [1, 16, 333, 9, 3], [32, 1, 70, 2, 2], [1, 1, 4500, 22, 2]];
        for [sequences, queries, length, heads, kv_heads] in cases.into_iter().chain([[3, 5, 400, 8, 1]]) {
            for rotation in rotations.clone() {
                check_decoding(&mut session, [sequences, queries, length, heads, kv_heads, size], rotation, &mut rng);
            }
        }
    }
}

#[test]
fn one_kernel_runs_an_lstm() {
    let Some(device) = hopper() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for ([batch, time, size], dtype, reverse) in
        [([1, 40, 256], DType::F32, false), ([32, 3, 13], DType::F16, true), ([2, 5, 512], DType::F32, true)]
    {
        let [input, recurrent] = [1, size].map(|inputs| rng.array(&[4 * size, inputs]));
        let (recurrent, bias) = (recurrent.map(|value| value / 8.0), rng.array(&[4 * size]));
        let [x, first_hidden, first_cell] =
            [&[batch, time, 1][..], &[batch, size], &[batch, size]].map(|shape| rng.array(shape));
        let (mut hidden, mut cell, mut outputs) = (first_hidden.clone(), first_cell.clone(), vec![None; time]);
        for step in (0..time).map(|turn| if reverse { time - 1 - turn } else { turn }) {
            let sums = hidden.linear(&recurrent).unwrap();
            let gate = |gate: usize, at: &[usize]| {
                let row = gate * size + at[1];
                sums.at(&[at[0], row]) + x.at(&[at[0], step, 0]) * input.data[row] + bias.data[row]
            };
            cell = Array::from_fn(&cell.shape, |at| {
                sigmoid(gate(1, at)) * cell.at(at) + sigmoid(gate(0, at)) * gate(2, at).tanh()
            });
            hidden = Array::from_fn(&cell.shape, |at| sigmoid(gate(3, at)) * cell.at(at).tanh());
            outputs[step] = Some(hidden.clone());
        }
        let rows: Vec<_> = outputs.into_iter().flatten().chain([cell]).collect();
        let expected = Array::from_fn(&[batch, time + 1, size], |at| rows[at[1]].at(&[at[0], at[2]]));

        let [input, hidden] = [(input, DType::F32), (recurrent, dtype)]
            .map(|(values, dtype)| Matrix::new(&device, host("w", &values).convert(dtype, 1).unwrap()).unwrap());
        let lstm = Lstm { input, hidden, bias: weight(&bias), reverse };
        let plan = session.plan((), move |g, ()| {
            let start = LstmState { hidden: constant(g, &first_hidden), cell: constant(g, &first_cell) };
            let (outputs, end) = constant(g, &x).lstm(&lstm, Some(start));
            outputs.concat(end.cell.unsqueeze(1), 1).output()
        });
        let mut plan = plan.unwrap();
        let mut check = || {
            let out = plan.run(&mut session, (), |_, _| {}).unwrap();
            assert_close(&Array::from_f32(&expected.shape, out.get(*out.io).unwrap()), &expected, 1e-5, size);
        };
        (0..4).for_each(|_| check());
        assert!(names(&Profile::record(check).1).contains(&"lstm".into()));
    }
}
