//! Our own CUDA kernels, against F64. They need `GGML_TEST_DEVICE=cuda` and a card that has them.

use std::f64::consts::FRAC_2_PI;

use ggml_rs::{Conv1dOptions, DType, Device, DeviceKind, Lstm, LstmState, Matrix, Profile, Session};

use crate::array::{Array, Rotation, rms_norm, sigmoid, softmax};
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

/// The test device, if it runs our kernels. The cards that they have run on must.
pub fn card() -> Option<Device> {
    let device = device();
    let is_hopper = ["H100", "H200"].iter().any(|card| device.description().contains(card));
    let is_off = std::env::var("GGML_RS_KERNELS").is_ok_and(|named| named.eq_ignore_ascii_case("off"));
    if device.capabilities().ranks_cheaply || (device.kind() == DeviceKind::Cuda && is_hopper && !is_off) {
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

pub fn names(profile: &Profile) -> Vec<String> {
    profile.ops().into_iter().map(|(name, ..)| name.to_owned()).collect()
}

/// The widths fill part of a chunk, part of a block's warps, and their rings several times, from rows of each alignment.
/// The heights give a block part of a tile, several tiles, and more results than it can hold. From 9 rows on, the
/// inputs are in one slice or in many.
#[test]
fn one_kernel_does_a_product_and_its_neighbours_in_any_shape() {
    let Some(device) = card() else { return };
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
        [40, 2048],
        [33, 100],
        [70_001, 32],
        [16, 33],
        [48, 96],
        [32, 2304],
        [4400, 512],
        [32, 2048],
    ];
    for (dtype, tolerance) in TYPES {
        for shape @ [outputs, inputs] in shapes.into_iter().filter(|shape| dtype.fitting(shape[1]) == dtype) {
            let (matrix, values) = stored(&device, dtype, shape);
            for rows in (1..=8).chain([9, 16, 17, 32].into_iter().filter(|_| inputs % 4 == 0)) {
                let (has_norm, is_gated) = (rng.one_in(2), outputs % 16 == 0 && rng.one_in(2));
                let [has_bias, has_residual] = [(); 2].map(|()| !is_gated && rng.one_in(2));
                let [x, gain, bias, residual] =
                    [&[rows, inputs][..], &[inputs], &[outputs], &[rows, outputs]].map(|shape| noise(&mut rng, shape));
                let normed = || x.map_rows(|row| rms_norm(row, EPS.into())).zip(&gain, |x, gain| x * gain).unwrap();
                let addends = [(has_bias, bias), (has_residual, residual)];
                let addends: Vec<_> = addends.into_iter().filter_map(|(has, addend)| has.then_some(addend)).collect();
                let add = |sum: Array, addend| sum.zip(addend, |a, b| a + b).unwrap();
                let plain = if has_norm { normed() } else { x.clone() }.linear(&values).unwrap();
                let mut expected = addends.iter().fold(plain, add);
                let has_gelu = rows % 3 == 1;
                if is_gated {
                    let [gate, up] = [0, outputs / 2].map(|at| expected.narrow(1, at..at + outputs / 2).unwrap());
                    let of_gelu = |x: f64| (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0;
                    expected = gate.zip(&up, |x, up| x * if has_gelu { of_gelu(x) } else { sigmoid(x) } * up).unwrap();
                }

                // Rows with gaps, as the parts of one product have.
                let (x, matrix) = (x.pad(1, 0, inputs, f64::NAN).unwrap(), matrix.clone());
                let (actual, profile) = Profile::record(|| {
                    evaluate(&mut session, move |g| {
                        let x = constant(g, &x).narrow(1, 0..inputs);
                        let y = if has_norm { x.rms_norm(EPS) * constant(g, &gain) } else { x }.linear(&matrix);
                        if is_gated {
                            let [gate, up] = y.split(1, [outputs / 2; 2]);
                            return if has_gelu { gate.geglu(up) } else { gate.swiglu(up) };
                        }
                        addends.iter().fold(y, |sum, addend| sum + constant(g, addend))
                    })
                });
                let case = (dtype, shape, rows, has_norm, has_bias, has_residual, is_gated);
                assert_close(&actual.unwrap(), &expected, tolerance, case);
                assert_eq!(names(&profile), [format!("linear {dtype}")], "{case:?}");
            }
        }
    }
}

/// As Dia does with its two rows of guidance, of which only the first goes through cross-attention.
#[test]
fn a_product_writes_the_biased_rows_that_are_joined_to_its_own() {
    let Some(device) = card() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for rows in [1, 3, 16] {
        let (matrix, values) = stored(&device, DType::F16, [300, 64]);
        let [x, both, bias] = [&[rows, 64][..], &[rows, 600], &[300]].map(|shape| noise(&mut rng, shape));
        let add =
            |half: usize, other: &Array| both.narrow(1, half..half + 300).unwrap().zip(other, |a, b| a + b).unwrap();
        let expected = add(0, &x.linear(&values).unwrap()).concat(&add(300, &bias), 1).unwrap();
        let expected = expected.zip(&both, |a, b| a + b).unwrap();
        let (actual, profile) = Profile::record(|| {
            evaluate(&mut session, move |g| {
                let both = constant(g, &both);
                let [first, second] = both.split(1, [300; 2]);
                (first + constant(g, &x).linear(&matrix)).concat(second + constant(g, &bias), 1) + both
            })
        });
        assert_close(&actual.unwrap(), &expected, 1e-5, rows);
        let mut ran = names(&profile);
        ran.sort();
        assert_eq!(ran, ["add", "linear F16"], "{rows} rows");
    }
}

/// Each starts while those before it run, and must still wait for its own input.
#[test]
fn products_in_a_chain_give_what_each_gives_alone() {
    let Some(device) = card() else { return };
    let mut session = Session::new(&device).unwrap();
    for ((dtype, _), rows) in TYPES.into_iter().flat_map(|of_type| [1, 2, 5, 12].map(|rows| (of_type, rows))) {
        let matrices = [[2304, 256], [256, 2304]].map(|shape| stored(&device, dtype, shape).0);
        let x = noise(&mut Rng(1), &[rows, 256]);
        let alone = matrices.iter().cycle().take(12).fold(x.clone(), |x, matrix| product(&mut session, &x, matrix));
        let plan = session.plan((), move |g, ()| {
            matrices.iter().cycle().take(12).fold(constant(g, &x), |x, matrix| x.linear(matrix)).output()
        });
        let mut plan = plan.unwrap();
        for _ in 0..5 {
            let out = plan.run(&mut session, (), |_, _| {}).unwrap();
            assert!(out.get(*out.io).unwrap() == alone.to_f32(), "{dtype}, {rows} rows");
        }
    }
}

#[test]
fn a_row_gets_the_same_bits_in_any_batch_of_its_kernel_and_on_every_run() {
    let Some(device) = card() else { return };
    let mut session = Session::new(&device).unwrap();
    for (dtype, batches) in TYPES.into_iter().flat_map(|(dtype, _)| [(dtype, 1..=8), (dtype, 9..=32)]) {
        let ((matrix, _), x) = (stored(&device, dtype, [600, 4352]), noise(&mut Rng(1), &[*batches.end(), 4352]));
        let all = product(&mut session, &x, &matrix).to_f32();
        for rows in batches {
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
    let Some(device) = card() else { return };
    let mut session = Session::new(&device).unwrap();
    let scales = [1e-20, 1.0, 1.0, 1e20, 1.0];
    for ((dtype, tolerance), rows) in TYPES.into_iter().flat_map(|of_type| [(of_type, 5), (of_type, 15)]) {
        let ((matrix, values), plain) = (stored(&device, dtype, [40, 512]), noise(&mut Rng(1), &[rows, 512]));
        let mut x = plain.zip(&Array::from_fn(&[rows, 1], |at| scales[at[0] % 5]), |x, scale| x * scale).unwrap();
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
    let Some(device) = card() else { return };
    let stock = device.clone().with_stock_kernels();
    for (device, dtype, rows) in [(&device, DType::Q5_0, 1), (&device, DType::Q8_0, 33), (&stock, DType::F16, 1)] {
        let (matrix, x) = (stored(device, dtype, [32, 64]).0, Rng(1).array(&[rows, 64]));
        let (_, profile) = Profile::record(|| product(&mut Session::new(device).unwrap(), &x, &matrix));
        assert_eq!(names(&profile), [format!("mul_mat {dtype}")]);
    }
}

/// Steps, channels, outputs, taps, stride, dilation, and the padding before and after. They take each size of tile, and
/// both ways to load and to store.
const CONVOLUTIONS: [[usize; 8]; 9] = [
    [17, 1, 1, 1, 1, 1, 0, 0],
    [40, 22, 5, 3, 1, 2, 2, 7],
    [301, 36, 70, 7, 1, 9, 27, 27],
    [200, 8, 33, 12, 6, 1, 3, 3],
    [3, 100, 64, 2, 1, 1, 20, 0],
    [9000, 4, 192, 2, 1, 3, 0, 3],
    [9001, 4, 250, 1, 1, 1, 0, 0],
    [40_000, 4, 1, 3, 1, 1, 1, 1],
    [30_000, 4, 64, 1, 1, 1, 0, 0],
];

/// TF32 holds these operands exactly, so only the sums round.
#[test]
fn one_kernel_does_a_convolution_with_its_bias_residual_and_snake() {
    let Some(device) = card() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for (turn, case @ [given, channels, outputs, taps, stride, dilation, before, after]) in (0..).zip(CONVOLUTIONS) {
        let (x, (kernel, values)) =
            (rng.array(&[given, channels]), stored(&device, DType::F32, [outputs, taps * channels]));
        let plain = x.conv1d(&values, stride, dilation, (before, after)).unwrap();
        let addends = [(turn % 4 != 0, noise(&mut rng, &[outputs])), (turn % 3 != 0, noise(&mut rng, &plain.shape))];
        let addends: Vec<_> = addends.into_iter().filter_map(|(has, addend)| has.then_some(addend)).collect();
        let sum = addends.iter().fold(plain, |sum, addend| sum.zip(addend, |a, b| a + b).unwrap());
        let factors = (turn % 2 == 1).then(|| [(); 2].map(|()| rng.array(&[outputs]).map(|factor| factor / 4.0)));
        let expected = factors.as_ref().map_or(sum.clone(), |[alpha, inverse]| {
            Array::from_fn(&sum.shape, |at| {
                sum.at(at) + (sum.at(at) * alpha.data[at[1]]).sin().powi(2) * inverse.data[at[1]]
            })
        });
        let x = x.pad(1, 0, channels, f64::NAN).unwrap();
        let options = Conv1dOptions::default().stride(stride).dilation(dilation).padding(before, after);
        let (actual, profile) = Profile::record(|| {
            evaluate(&mut session, move |g| {
                let y = constant(g, &x).narrow(1, 0..channels).conv1d(&kernel, options);
                let y = addends.iter().fold(y, |sum, addend| sum + constant(g, addend));
                factors.as_ref().map_or(y, |[alpha, inverse]| y.snake(constant(g, alpha), constant(g, inverse)))
            })
        });
        assert_close(&actual.unwrap(), &expected, 1e-5, case);
        assert_eq!(names(&profile), ["conv1d"], "{case:?}");
    }
}

#[test]
fn a_convolution_rounds_to_nearest_and_keeps_a_nan_within_its_reach() {
    let Some(device) = card() else { return };
    // Just below 1, which is the nearest value with 11 bits. A few outputs keep more bits.
    let almost = 1.0 - 1e-4;
    for (outputs, expected, tolerance) in [(9, 12.0, 0.0), (8, 12.0 * almost * almost, 1e-5)] {
        let mut x = Array::from_fn(&[40, 4], |_| almost);
        (x.data[20 * 4], x.data[30 * 4]) = (f32::from_bits(0x7fff_ffff).into(), f64::INFINITY);
        let kernel = Matrix::new(&device, host("kernel", &Array::from_fn(&[outputs, 12], |_| almost))).unwrap();
        let convolve = evaluate(&mut Session::new(&device).unwrap(), move |g| {
            constant(g, &x).conv1d(&kernel, Conv1dOptions::default())
        });
        for (at, value) in convolve.unwrap().data.into_iter().enumerate() {
            let is_right = match at / outputs {
                18..=20 => value.is_nan(),
                28..=30 => value == f64::INFINITY,
                _ => (value - expected).abs() <= tolerance,
            };
            assert!(is_right, "{value} at {at}, with {outputs} outputs");
        }
    }
}

/// The means are far larger than the deviations, which a sum of squares would lose.
#[test]
fn one_kernel_does_a_norm_over_time_with_its_scale_shift_and_activation() {
    let Some(device) = card() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for shape @ [steps, channels] in [[5, 2], [70, 33], [513, 96], [40_000, 5]] {
        let (x, rows) = (rng.array(&shape).map(|x| x + 16.0), [(); 4].map(|()| rng.array(&[channels])));
        let means = x.sum(0).unwrap().map(|sum| sum / steps as f64);
        let squares = Array::from_fn(&shape, |at| (x.at(at) - means.data[at[1]]).powi(2)).sum(0).unwrap();
        for case @ [has_norm, is_affine, is_snake] in
            [[true; 3], [true, true, false], [true, false, false], [false, false, true]]
        {
            let expected = Array::from_fn(&shape, |at| {
                let of = |row: &Array| row.data[at[1]];
                let deviation = (of(&squares) / steps as f64 + f64::from(EPS)).sqrt();
                let y = if has_norm { (x.at(at) - of(&means)) / deviation } else { x.at(at) };
                let y = if is_affine { y * of(&rows[0]) + of(&rows[1]) } else { y };
                if is_snake { y + (y * of(&rows[2])).sin().powi(2) * of(&rows[3]) } else { y.max(y / 4.0) }
            });
            let (x, rows) = (x.pad(1, 0, channels, f64::NAN).unwrap(), rows.clone());
            let (actual, profile) = Profile::record(|| {
                evaluate(&mut session, move |g| {
                    let (x, row) = (constant(g, &x).narrow(1, 0..channels), |at: usize| constant(g, &rows[at]));
                    let y = if has_norm { x.transpose(0, 1).layer_norm(EPS).transpose(0, 1) } else { x };
                    let y = if is_affine { y * row(0) + row(1) } else { y };
                    if is_snake { y.snake(row(2), row(3)) } else { y.leaky_relu(0.25) }
                })
            });
            assert_close(&actual.unwrap(), &expected, 1e-5, (shape, case));
            assert_eq!(names(&profile), ["by channel"], "{shape:?}, {case:?}");
        }
    }
}

/// The widths take one launch, two and three. With one level, all values are equal.
#[test]
fn a_ranking_puts_a_nan_first_and_the_first_of_equal_values() {
    let Some(device) = card() else { return };
    assert!(device.capabilities().ranks_cheaply && !device.clone().with_stock_kernels().capabilities().ranks_cheaply);
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for (width, k) in [(1, 1), (9, 9), (300, 256), (4097, 64), (151_936, 1), (151_936, 64), (151_936, 256)] {
        let levels = [1, 7, 1 << 20];
        let mut x = Array::from_fn(&[3, width], |at| rng.below(levels[at[0]]) as f64 - 4.0);
        for odd in [f64::NEG_INFINITY, f64::INFINITY, -0.0, f64::NAN, -f64::NAN] {
            x.data[width + rng.below(2 * width)] = odd;
        }
        let ranked = |row: &[f64]| {
            let mut positions: Vec<_> = (0..width).collect();
            let order = |at: usize| (row[at].is_nan(), if row[at].is_nan() { 0.0 } else { row[at] });
            positions.sort_by(|&a, &b| order(b).partial_cmp(&order(a)).unwrap());
            positions[..k].iter().map(|&at| at as f64).collect::<Vec<_>>()
        };
        let expected: Vec<_> = x.data.chunks(width).flat_map(ranked).collect();
        let (actual, profile) = Profile::record(|| evaluate(&mut session, move |g| constant(g, &x).top_k(k).1.float()));
        assert!(actual.unwrap().data == expected, "{k} of {width}");
        assert!(names(&profile).contains(&"top_k".into()), "{k} of {width}");
    }
}

/// Small inputs go in the stream, and a large output is page-locked after some runs, and then serves the next graph.
#[test]
fn each_run_gets_its_own_inputs_and_gives_its_own_outputs() {
    let Some(device) = card() else { return };
    let mut session = Session::new(&device).unwrap();
    let plan = session.plan(40_000, |g, count| {
        let ((small, shift), (large, x)) = (g.input([1]), g.input([count]));
        (small, large, [(x + shift).output(), (shift * 2.0).output()])
    });
    let mut plan = plan.unwrap();
    for (turn, count) in (0u8..).zip([40_000, 20_001, 3, 20_001].into_iter().flat_map(|count| [count; 45])) {
        let (shift, x) = (f32::from(turn), (0..count).map(|at| (at * usize::from(turn)) as f32).collect::<Vec<_>>());
        // What a refused run was given must not linger.
        assert!(plan.run(&mut session, count, |feed, io| feed.set(io.0, &[f32::NAN])).is_err());
        let out = plan.run(&mut session, count, |feed, io| {
            feed.set(io.0, &[shift]);
            feed.set(io.1, &x);
        });
        let out = out.unwrap();
        assert!(out.get(out.io.2[0]).unwrap().iter().copied().eq(x.iter().map(|x| x + shift)), "run {turn}");
        assert_eq!(out.get(out.io.2[1]).unwrap(), [2.0 * shift]);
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
    let Some(device) = card() else { return };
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

/// With one split of the keys, and with several.
#[test]
fn one_kernel_attends_with_sinks() {
    let Some(device) = card() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for length in [5, 700] {
        let [q, k, v] = [[3, 18], [length, 2], [length, 2]].map(|[rows, heads]| noise(&mut rng, &[rows, heads, 64]));
        let sinks = Array::from_fn(&[18], |i| i[0] as f64 - 6.0);
        let expected = Array::from_fn(&q.shape, |i| {
            let score =
                |key| (0..64).map(|at| q.at(&[i[0], i[1], at]) * k.at(&[key, i[1] / 9, at])).sum::<f64>() * 0.25;
            let weights = softmax(&(0..length).map(score).chain([sinks.data[i[1]]]).collect::<Vec<_>>());
            (0..length).map(|key| weights[key] * v.at(&[key, i[1] / 9, i[2]])).sum()
        });
        let states = [(); 2].map(|()| session.state(DType::F16, [length, 2, 64]).unwrap());
        let (actual, profile) = Profile::record(|| {
            evaluate(&mut session, move |g| {
                let rows = g.constant_indices(0..length as u32);
                let [k, v] =
                    [(0, &k), (1, &v)].map(|(at, values)| g.write_rows(&states[at], rows, constant(g, values)));
                constant(g, &q).attend_with(k, v, ggml_rs::AttendOptions::new(0.25).sinks(constant(g, &sinks)))
            })
        });
        assert_close(&actual.unwrap(), &expected, 2e-3, length);
        assert!(names(&profile).contains(&"attend".into()), "{length} keys");
    }
}

/// As in Moshi's depformer.
#[test]
fn one_kernel_attends_to_keys_and_values_that_lie_side_by_side() {
    let Some(device) = card() else { return };
    let (mut session, mut rng) = (Session::new(&device).unwrap(), Rng(1));
    for (length, heads) in [(1, 3), (5, 1), (90, 2)] {
        let (both, q) = (rng.array(&[3, 100, 2 * heads, 64]), noise(&mut rng, &[2, 1, heads, 64]));
        let seen = |first| both.narrow(0, 1..3)?.narrow(1, 0..length)?.narrow(2, first..first + heads);
        let expected = q.attend(&seen(0).unwrap(), &seen(heads).unwrap(), None, 0.25).unwrap();
        let state = session.state(DType::F16, [300, 2 * heads, 64]).unwrap();
        let (actual, profile) = Profile::record(|| {
            evaluate(&mut session, move |g| {
                let rows = constant(g, &both).reshape([300, 2 * heads, 64]);
                let cache = g.write_rows(&state, g.constant_indices(0..300), rows).reshape([3, 100, 2 * heads, 64]);
                let [k, v] = cache.narrow(0, 1..3).narrow(1, 0..length).split(2, [heads; 2]);
                constant(g, &q).attend(k, v, None, 0.25)
            })
        });
        assert_close(&actual.unwrap(), &expected, 2e-3, (length, heads));
        assert!(names(&profile).contains(&"attend".into()), "{length} keys of {heads} heads");
    }
}

/// The kernel marks a result that is not there yet with this NaN.
#[test]
fn an_lstm_passes_on_a_nan_whose_bits_are_all_ones() {
    let Some(device) = card() else { return };
    let [input, hidden] = [1, 16].map(|inputs| stored(&device, DType::F32, [64, inputs]).0);
    let lstm = Lstm { input, hidden, bias: weight(&Rng(1).array(&[64])), reverse: false };
    let outputs = evaluate(&mut Session::new(&device).unwrap(), move |g| {
        let [x, hidden, cell] =
            [&[3, 1][..], &[16], &[16]].map(|shape| g.constant(shape, &vec![f32::from_bits(!0); shape[0]]));
        x.lstm(&lstm, Some(LstmState { hidden, cell })).0
    });
    assert!(outputs.unwrap().data.iter().all(|value| value.is_nan()));
}

#[test]
fn one_kernel_runs_an_lstm() {
    let Some(device) = card() else { return };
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
