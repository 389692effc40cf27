//! Each instruction set's kernels against plain arithmetic in `f64`, on what ggml's own decoder reads from the weights.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRng};

use super::attention::{Attention, Strided};
use super::columns::ColumnSums;
use super::join::Join;
use super::product::Product;
use super::*;
use crate::{DType, HostTensor};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
const QUANTIZED: [DType; 9] = [
    DType::Q4_0,
    DType::Q4_1,
    DType::Q5_0,
    DType::Q5_1,
    DType::Q8_0,
    DType::Q4_K,
    DType::Q5_K,
    DType::Q6_K,
    DType::MXFP4,
];

fn values(rng: &mut TestRng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}

/// Quantised blocks are random bytes, so that every code and scale occurs, not only those that a quantiser picks.
fn matrix(rng: &mut TestRng, dtype: DType, shape: [usize; 2]) -> HostTensor {
    if !dtype.is_quantized() {
        return HostTensor::from_f32("w", shape, &values(rng, shape[0] * shape[1])).unwrap().convert(dtype, 1).unwrap();
    }
    let (count, size) = dtype.block();
    let blocks = std::iter::repeat_with(|| (0..size).map(|_| rng.random()).collect::<Vec<u8>>()).filter(|block| {
        let decoded = HostTensor::new("block", dtype, [count], block.clone()).unwrap().to_f32().unwrap();
        decoded.iter().all(|value| value.abs() < 100.0) && decoded.iter().any(|value| value.abs() > 0.1)
    });
    HostTensor::new("w", dtype, shape, blocks.take(shape[0] * shape[1] / count).flatten().collect()).unwrap()
}

fn pack(isa: Isa, weights: &HostTensor) -> (Packing, Vec<u8>) {
    let packing = Packing::new(isa, weights.dtype(), weights.shape().try_into().unwrap()).unwrap();
    let mut packed = vec![0; packing.panels() * packing.panel_bytes()];
    for (rows, panel) in weights.bytes().chunks(packing.panel_bytes()).zip(packed.chunks_mut(packing.panel_bytes())) {
        packing.pack_panel(rows, panel);
    }
    (packing, packed)
}

/// Runs a kernel's workers one after another, twice, so that a queue that is not left ready shows as NaN.
fn run(length: usize, threads: usize, kernel: impl Fn(&mut Worker)) -> Vec<f32> {
    let (queue, mut result) = (Queue::default(), vec![0.0; length]);
    for _ in 0..2 {
        result.fill(f32::NAN);
        for index in (0..threads).rev() {
            // SAFETY: one worker for each index, with a result and a queue that nothing else uses.
            kernel(&mut unsafe { Worker::new(index, threads, &queue, result.as_mut_ptr(), length) });
        }
    }
    result
}

fn plain<'d>(packing: Packing, matrix: &'d [u8], x: Rows<'d>) -> Product<'d> {
    let (activation, window) = (Activation::None, Window::ONE_ROW);
    Product { packing, matrix, x, activation, window, rows: x.count, picked: None, bias: None, residual: None }
}

fn multiply(product: &Product, threads: usize) -> Vec<f32> {
    run(product.rows * product.packing.outputs, threads, |worker| product.run(worker))
}

fn activate(activation: Activation, x: Rows, row: usize) -> Vec<f64> {
    let wide = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>();
    let values = wide(x.row(row));
    let mean_square = values.iter().map(|x| x * x).sum::<f64>() / values.len() as f64;
    let each = |(at, &x): (usize, &f64)| match activation {
        Activation::None => x,
        Activation::LeakyRelu { slope } => x * if x > 0.0 { 1.0 } else { f64::from(slope) },
        Activation::Snake { alpha, inverse } => {
            x + f64::from(alpha[at] * x as f32).sin().powi(2) * f64::from(inverse[at])
        }
        Activation::AffineSnake { scale, shift, alpha, inverse } => {
            let x = (x as f32).mul_add(scale[at], shift[at]);
            f64::from(x) + f64::from(alpha[at] * x).sin().powi(2) * f64::from(inverse[at])
        }
        Activation::RmsNorm { eps, gain } => x / (mean_square + f64::from(eps)).sqrt() * f64::from(gain[at]),
        Activation::SwiGlu { up } => x / (1.0 + (-x).exp()) * f64::from(up.row(row)[at]),
        Activation::GeGlu { up } => {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            x / (1.0 + (-2.0 * inner).exp()) * f64::from(up.row(row)[at])
        }
        Activation::Rounded => unreachable!(),
    };
    values.iter().enumerate().map(each).collect()
}

/// Checks a product against its definition. `rounding` is how far an activation may move, as a share of the largest
/// among its 32 neighbours.
fn check(product: &Product, weights: &[f32], threads: usize, rounding: f64) {
    let (Product { packing, x, window, .. }, actual) = (product, multiply(product, threads));
    let activated: Vec<_> = (0..x.count).map(|row| activate(product.activation, *x, row)).collect();
    let largest = |values: &[f64]| values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let weights: Vec<f64> = weights.iter().map(|&weight| weight.into()).collect();
    for row in 0..product.rows {
        let tap =
            |tap: usize| (row + tap * window.dilation).checked_sub(window.before).and_then(|row| activated.get(row));
        let input: Vec<f64> = (0..window.taps).flat_map(|at| tap(at).cloned().unwrap_or(vec![0.0; x.width])).collect();
        let steps: Vec<f64> = input.chunks(32).map(largest).collect();
        for (output, weights) in weights.chunks(packing.inputs).enumerate() {
            let added = [product.bias.map(|bias| bias[output]), product.residual.map(|rows| rows.row(row)[output])];
            let dot: f64 = weights.iter().zip(&input).map(|(weight, x)| weight * x).sum();
            let expected = dot + added.into_iter().flatten().map(f64::from).sum::<f64>();
            let size: f64 = weights
                .chunks(32)
                .zip(&steps)
                .map(|(part, step)| step * part.iter().map(|w| w.abs()).sum::<f64>())
                .sum();
            let actual = f64::from(actual[row * packing.outputs + output]);
            let is_close = (actual - expected).abs() <= (rounding + 1e-6) * size + 1e-6;
            assert!(is_close, "{packing:?}: [{row}, {output}] is {actual}, not {expected}");
        }
    }
}

fn seeded() -> impl Strategy<Value = TestRng> {
    Just(()).prop_perturb(|(), rng| rng)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// With activations that 8 bits hold exactly, nothing is left but the rounding of sums.
    #[test]
    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
    fn products_are_exact_for_whole_numbers(
        dtype in select([&FLOATS[..], &QUANTIZED].concat()),
        (outputs, blocks, rows, threads) in (1..70usize, 1..4usize, 1..30usize, 1..5usize),
        mut rng in seeded(),
    ) {
        let inputs = if dtype.is_quantized() { blocks * dtype.block().0 } else { 2 * rng.random_range(1..70usize) };
        let weights = matrix(&mut rng, dtype, [outputs, inputs]);
        // Half of the cases have only the largest values, which is where sums in 16 bits would overflow.
        let least = if rng.random() { -127 } else { 127 };
        let draw = |at| if at % inputs % 32 == 0 { 127.0 } else { rng.random_range(least..=127) as f32 };
        let data: Vec<f32> = (0..rows * inputs).map(draw).collect();
        for isa in Isa::available() {
            let (packing, packed) = pack(isa, &weights);
            let x = Rows { data: &data, count: rows, width: inputs, stride: inputs };
            check(&plain(packing, &packed, x), &weights.to_f32().unwrap(), threads, 0.0);

            let (mut row, last) = (vec![0; packing.row_bytes()], outputs - 1);
            packing.unpack_row(&packed, last, &mut row);
            prop_assert_eq!(&row, &weights.bytes()[last * row.len()..]);
        }
    }

    #[test]
    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
    fn activations_windows_biases_and_residuals_are_applied(
        dtype in select(vec![DType::F32, DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q4_K]),
        (outputs, count, gap, threads) in (1..40usize, prop_oneof![1..30usize, 140..300usize], 0..3usize, 1..5usize),
        (taps, dilation, before, after) in (1..8usize, 1..4usize, 0..12usize, 0..12usize),
        (kind, has_bias, has_residual) in (0..7, any::<bool>(), any::<bool>()),
        mut rng in seeded(),
    ) {
        let most = if count < 30 && rng.random() { 1000 } else { 40 };
        let width = rng.random_range(1..most as usize).next_multiple_of(if dtype == DType::BF16 { 2 } else { dtype.block().0 });
        let reach = (taps - 1) * dilation;
        let convolves = matches!(dtype, DType::F32 | DType::F16) && reach < before + count + after;
        let (window, rows) = if convolves { (Window { taps, dilation, before }, before + count + after - reach) } else { (Window::ONE_ROW, count) };
        let weights = matrix(&mut rng, dtype, [outputs, window.taps * width]);
        let [x, up, first, second, bias, residual] =
            [count * (width + gap), count * (width + gap), width, width, outputs, rows * (outputs + gap)].map(|count| values(&mut rng, count));
        let x: Vec<f32> = x.iter().map(|x| 8.0 * x).collect();
        let [x, up] = [&x, &up].map(|data| Rows { data, count, width, stride: width + gap });
        let activation = match kind {
            0 => Activation::None,
            1 => Activation::LeakyRelu { slope: 0.1 },
            2 => Activation::Snake { alpha: &first, inverse: &second },
            3 => Activation::RmsNorm { eps: 0.5, gain: &first },
            4 => Activation::AffineSnake { scale: &second, shift: &first, alpha: &first, inverse: &second },
            5 => Activation::GeGlu { up },
            _ => Activation::SwiGlu { up },
        };
        let residual = has_residual.then_some(Rows { data: &residual, count: rows, width: outputs, stride: outputs + gap });
        let rounding = if dtype.is_quantized() || dtype == DType::BF16 { 1.0 / 254.0 } else { 0.0 };
        for isa in Isa::available() {
            let (packing, packed) = pack(isa, &weights);
            let product = Product { activation, window, rows, bias: has_bias.then_some(&bias), residual, ..plain(packing, &packed, x) };
            check(&product, &weights.to_f32().unwrap(), threads, rounding);
        }
    }

    #[test]
    fn attention_is_the_softmax_over_the_visible_keys(
        (batch, key_heads, sharing, size) in (1..3usize, 1..3usize, 1..7usize, select(vec![16, 48, 80])),
        (queries, key_count, threads) in (prop_oneof![1..4usize, 32..38usize], 1..100usize, 1..5usize),
        (pattern, scale) in (0..4, select(vec![0.1, 3.0, -1.0, 0.0])),
        mut rng in seeded(),
    ) {
        let heads = key_heads * sharing;
        // No mask, a causal one, a window, and a scattered one.
        let mut sees = |query: usize, key: usize| match (pattern, (key_count + query).saturating_sub(queries)) {
            (0, _) => true,
            (1, last) => key <= last,
            (2, last) => key <= last && last < key + 20,
            (_, last) => key == last || rng.random_ratio(1, 3),
        };
        let mask: Vec<u16> = (0..queries * key_count).map(|at| if sees(at / key_count, at % key_count) { 0 } else { 0xfc00 }).collect();
        let is_unseen = |key| mask[key..].iter().step_by(key_count).all(|&bits| bits != 0);
        let [keys, cached] = [(); 2].map(|()| {
            let numbers = values(&mut rng, batch * key_count * key_heads * size).into_iter().enumerate();
            let stale = |(at, x)| if is_unseen(at / size / key_heads % key_count) { f32::NAN } else { x };
            numbers.map(stale).map(|x| half::f16::from_f32(x).to_bits()).collect::<Vec<_>>()
        });
        let (q, ranks) = (values(&mut rng, batch * queries * heads * size), values(&mut rng, key_count));
        let attention = Attention {
            q: Strided { data: &q, strides: [queries * heads * size, size, heads * size] },
            keys: Strided { data: &keys, strides: [key_count * key_heads * size, size, key_heads * size] },
            values: Strided { data: &cached, strides: [key_count * key_heads * size, size, key_heads * size] },
            mask: (pattern > 0).then_some(Strided { data: &mask, strides: [0, 0, key_count] }),
            batch, queries, heads, sharing, key_count, size, scale, order: Some(&ranks), sinks: None, soft_cap: None,
        };

        let mut expected = Vec::new();
        for (row, q) in q.chunks(size).enumerate() {
            let (sequence, query, key_head) = (row / heads / queries, row / heads % queries, row % heads / sharing);
            let read = |cache: &[u16], key, at: usize| half::f16::from_bits(cache[((sequence * key_count + key) * key_heads + key_head) * size + at]).to_f64();
            let weight = |key| (f64::from(scale) * (0..size).map(|at| f64::from(q[at]) * read(&keys, key, at)).sum::<f64>()).exp();
            let weights: Vec<_> = (0..key_count).filter(|key| mask[query * key_count + key] == 0).map(|key| (key, weight(key))).collect();
            let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
            expected.extend((0..size).map(|at| weights.iter().map(|&(key, weight)| weight * read(&cached, key, at)).sum::<f64>() / total));
        }
        for isa in Isa::available().into_iter().map(Some).chain([None]) {
            let all = run(q.len(), threads, |worker| attention.run(isa, worker));
            for (&actual, expected) in all.iter().zip(&expected) {
                prop_assert!((f64::from(actual) - expected).abs() < 2e-5, "{isa:?}: {actual}, not {expected}");
            }
            let first = Attention { batch: 1, queries: 1, ..attention };
            prop_assert_eq!(&run(heads * size, 1, |worker| first.run(isa, worker)), &all[..heads * size], "the bits of a query alone");
        }
    }

    #[test]
    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
    fn a_row_s_result_depends_on_neither_the_batch_nor_the_threads(
        dtype in select([&FLOATS[..], &QUANTIZED].concat()),
        (rows, threads) in (2..40usize, 2..9usize),
        mut rng in seeded(),
    ) {
        let (weights, data) = (matrix(&mut rng, dtype, [5, 1024]), values(&mut rng, rows * 1024));
        for isa in Isa::available() {
            let (packing, packed) = pack(isa, &weights);
            let x = |data| Rows { data, count: data.len() / 1024, width: 1024, stride: 1024 };
            let alone: Vec<f32> = data.chunks(1024).flat_map(|row| multiply(&plain(packing, &packed, x(row)), 1)).collect();
            prop_assert_eq!(multiply(&plain(packing, &packed, x(&data)), threads), alone);
        }
    }

    /// The other tests hold a plain product to its definition.
    #[test]
    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
    fn an_expert_gives_a_row_the_bits_of_a_plain_product(
        dtype in select([&FLOATS[..], &QUANTIZED].concat()),
        (count, outputs, tokens, k, threads) in (1..5usize, 1..40usize, 1..40usize, 1..4usize, 1..9usize),
        is_shared in any::<bool>(),
        mut rng in seeded(),
    ) {
        let weights: Vec<_> = (0..count).map(|_| matrix(&mut rng, dtype, [outputs, 256])).collect();
        let chosen: Vec<u32> = (0..tokens * k).map(|_| rng.random_range(0..count as u32)).collect();
        let sharing = if is_shared { k } else { 1 };
        let (data, biases) = (values(&mut rng, tokens * k / sharing * 256), values(&mut rng, count * outputs));
        let rows = |data, width| Rows { data, count: data.len() / width, width, stride: width };
        for isa in Isa::available() {
            let (packings, packed): (Vec<_>, Vec<_>) = weights.iter().map(|weights| pack(isa, weights)).unzip();
            let (packing, stack) = (packings[0], packed.concat());
            let alone = |(row, &expert): (usize, &u32)| {
                let (x, expert) = (rows(&data[row / sharing * 256..][..256], 256), expert as usize);
                multiply(&Product { bias: Some(&biases[expert * outputs..]), ..plain(packing, &packed[expert], x) }, 1)
            };
            let expected: Vec<f32> = chosen.iter().enumerate().flat_map(alone).collect();
            let together = |all: &Product| run(expected.len(), threads, |worker| experts::multiply(all, &chosen, worker));
            let all = Product { bias: Some(&biases), ..plain(packing, &stack, rows(&data, 256)) };
            prop_assert_eq!(&together(&all), &expected);
            if dtype.is_quantized() {
                let width = packing.rounded_width();
                let data = run(all.x.count * width, threads, |worker| rounding::round_all(packing, all.activation, all.x, worker));
                let x = Rows { data: &data, width, stride: width, ..all.x };
                prop_assert_eq!(&together(&Product { x, activation: Activation::Rounded, ..all }), &expected);
            }
        }
    }

    #[test]
    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
    fn columns_are_summed_with_or_without_their_centres(
        (count, width, gap, threads, has_centres) in (1..80usize, 1..300usize, 0..3usize, 1..5usize, any::<bool>()),
        mut rng in seeded(),
    ) {
        let (data, centres) = (values(&mut rng, count * (width + gap)), values(&mut rng, width));
        let x = Rows { data: &data, count, width, stride: width + gap };
        let sums = ColumnSums { x, centres: has_centres.then_some(&centres) };
        for isa in Isa::available() {
            for (column, actual) in run(width, threads, |worker| sums.run(isa, worker)).into_iter().enumerate() {
                let term = |x: f64| if has_centres { (x - f64::from(centres[column])).powi(2) } else { x };
                let expected: f64 = (0..count).map(|row| term(x.row(row)[column].into())).sum();
                prop_assert!((f64::from(actual) - expected).abs() < 1e-6 * count as f64, "{isa:?}: {actual}, not {expected}");
            }
        }
    }
}

#[test]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
fn activations_hold_at_extremes_and_keep_nan() {
    let identity = HostTensor::from_f32("w", [1, 1], &[1.0]).unwrap();
    let sizes = [0.0, 1e-30, 1e-3, 1.5, 87.0, 89.0, 1e3, 99_999.0, 1e7, 3e38];
    let data: Vec<f32> = sizes.into_iter().flat_map(|size| [size, -size]).chain([f32::NAN]).collect();
    let [x, up] = [&data[..], &[1.0; 21]].map(|data| Rows { data, count: 21, width: 1, stride: 1 });
    let activations = [
        Activation::Snake { alpha: &[1.0], inverse: &[1e8] },
        Activation::SwiGlu { up },
        Activation::LeakyRelu { slope: 0.5 },
    ];
    assert!(!Isa::available().is_empty(), "this CPU has no AVX2, so the kernels were not tested");
    for isa in Isa::available() {
        let (packing, packed) = pack(isa, &identity);
        for (kind, activation) in activations.into_iter().enumerate() {
            for (row, actual) in
                multiply(&Product { activation, ..plain(packing, &packed, x) }, 1).into_iter().enumerate()
            {
                let (actual, expected) = (f64::from(actual), activate(activation, x, row)[0]);
                let is_close = (actual - expected).abs() <= 2e-6 * expected.abs() + 1e-35;
                assert!(
                    is_close || (actual.is_nan() && expected.is_nan()),
                    "{kind} of {}: {actual}, not {expected}",
                    data[row]
                );
            }
        }

        let ones = HostTensor::from_f32("w", [1, 32], &[1.0; 32]).unwrap();
        for dtype in [DType::Q8_0, DType::Q4_1, DType::BF16] {
            let (packing, packed) = pack(isa, &ones.clone().convert(dtype, 1).unwrap());
            let sum_with = |value| {
                let data = [&[value][..], &[0.0; 31]].concat();
                multiply(&plain(packing, &packed, Rows { data: &data, count: 1, width: 32, stride: 32 }), 1)[0]
            };
            assert!(sum_with(f32::NAN).is_nan() && !sum_with(f32::INFINITY).is_finite(), "{dtype}");
            assert!(sum_with(0.0) == 0.0 && sum_with(1e-40).abs() < 1e-39, "{dtype}");
        }
    }
}

#[test]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
fn functions_are_the_library_s() {
    let sweep = (-12_000..12_000).map(|step| step as f32 / 1000.0);
    let extremes = [1e-30, 1e-5, 90.0, 3e38].into_iter().flat_map(|size| [size, -size]);
    let x: Vec<f32> = sweep.chain(extremes).chain([f32::NAN]).collect();
    // The normal distribution's function, from its series with positive terms.
    let normal = |x: f64| {
        let terms = std::iter::successors(Some((x, 3.0)), |&(term, odd)| Some((term * x * x / odd, odd + 2.0)));
        0.5 + (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt() * terms.take(400).map(|(term, _)| term).sum::<f64>()
    };
    for isa in Isa::available() {
        for function in [Function::Elu, Function::Gelu, Function::GeluTanh, Function::Sigmoid, Function::Tanh] {
            for (&x, actual) in x.iter().zip(run(x.len(), 2, |worker| function.run(isa, &x, worker))) {
                let (x, actual) = (f64::from(x), f64::from(actual));
                let (expected, slack) = match function {
                    Function::Elu => (if x > 0.0 { x } else { x.exp_m1() }, 0.0),
                    Function::Gelu => (x * normal(x.clamp(-12.0, 12.0)), 3e-7 * x.abs()),
                    Function::Sigmoid => (1.0 / (1.0 + (-x).exp()), 1e-37),
                    Function::Tanh => (x.tanh(), 0.0),
                    Function::GeluTanh => {
                        let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
                        (x * (1.0 + inner.tanh()) / 2.0, 3e-7 * x.abs())
                    }
                };
                let is_close = (actual - expected).abs() <= 1e-6 * expected.abs() + slack;
                assert!(is_close || (x.is_nan() && actual.is_nan()), "{function:?} of {x}: {actual}, not {expected}");
            }
        }
    }
}

#[test]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
fn wide_convolutions_take_the_short_cut_and_keep_their_precision() {
    let mut rng = TestRng::deterministic_rng(proptest::test_runner::RngAlgorithm::ChaCha);
    for (taps, dilation, rows, width, outputs) in
        [(7, 1, 49, 96, 97), (7, 9, 301, 131, 96), (8, 3, 101, 100, 99), (11, 5, 250, 96, 96)]
    {
        let (window, weights) =
            (Window { taps, dilation, before: 5 }, matrix(&mut rng, DType::F32, [outputs, taps * width]));
        let [data, bias, residual] = [rows * width, outputs, rows * outputs].map(|count| values(&mut rng, count));
        let [x, residual] = [(&data, width), (&residual, outputs)].map(|(data, width)| Rows {
            data,
            count: rows,
            width,
            stride: width,
        });
        for isa in Isa::available() {
            let (packing, packed) = pack(isa, &weights);
            let product = Product { window, bias: Some(&bias), residual: Some(residual), ..plain(packing, &packed, x) };
            assert!(winograd::tile_rows(&product).is_some());
            check(&product, &weights.to_f32().unwrap(), 1, 0.0);
            assert!([2, 7].into_iter().all(|threads| multiply(&product, threads) == multiply(&product, 1)));
        }
    }
}

/// The other tests pass for whatever is available, so this shows that they missed no level.
#[test]
#[ignore = "needs GGML_TEST_KERNELS to name this CPU's instruction sets: tests/platforms/arm.sh"]
fn each_instruction_set_is_detected() {
    let names: Vec<_> = Isa::available().into_iter().map(Isa::name).collect();
    assert_eq!(names.join(" "), std::env::var("GGML_TEST_KERNELS").unwrap());
}

#[test]
fn a_join_alternates_rows_wherever_its_tasks_end() {
    for (rows, widths) in [(1, [1, 1]), (1, [128, 100_000]), (3, [16_384, 16_384]), (9001, [3, 4]), (5, [20_000, 1])] {
        let count = |part: usize| (0..rows * widths[part]).map(|at| (2 * at + part) as f32).collect::<Vec<_>>();
        let (first, second) = (count(0), count(1));
        let pairs = first.chunks(widths[0]).zip(second.chunks(widths[1]));
        let expected: Vec<f32> = pairs.flat_map(|(first, second)| first.iter().chain(second)).copied().collect();
        for threads in [1, 3] {
            let join = Join { parts: [&first, &second], widths };
            assert!(run(expected.len(), threads, |worker| join.run(worker)) == expected, "{rows} of {widths:?}");
        }
    }
}
