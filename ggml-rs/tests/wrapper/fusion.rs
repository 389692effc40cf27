//! Ops that our own products absorb, and look-alikes that they must not, against ggml's kernels on the same graph.

use ggml_rs::{Conv1dOptions, DType, Device, Graph, Matrix, Profile, Session, Tensor};

use crate::array::Array;
use crate::support::{Rng, assert_close, constant, evaluate, host};

/// Everything is `SIDE` by `SIDE`, so that a wrong axis or a transpose is no error.
const SIDE: usize = 6;

type Step = for<'g> fn(Tensor<'g>) -> Tensor<'g>;

fn random<'g>(g: Graph<'g>, seed: u64, shape: &[usize]) -> Tensor<'g> {
    constant(g, &Rng(seed).array(shape))
}

fn row(x: Tensor<'_>, seed: u64) -> Tensor<'_> {
    random(x.graph(), seed, &[SIDE])
}

fn column(x: Tensor<'_>, seed: u64) -> Tensor<'_> {
    random(x.graph(), seed, &[SIDE, 1])
}

fn square(x: Tensor<'_>, seed: u64) -> Tensor<'_> {
    random(x.graph(), seed, &[SIDE, SIDE])
}

/// The first six are absorbed.
const BEFORE: &[Step] = &[
    |x| x,
    |x| x.leaky_relu(0.2),
    |x| x.snake(row(x, 3), row(x, 4)),
    |x| (x * row(x, 8) + row(x, 9)).snake(row(x, 3), row(x, 4)),
    |x| x.rms_norm(0.1) * row(x, 3),
    |x| x.swiglu(square(x, 3)),
    |x| x.leaky_relu(0.2).transpose(0, 1),
    |x| x.concat(x * 2.0, 0).leaky_relu(0.2).narrow(0, 2..2 + SIDE),
    |x| x.reshape([4, 9]).leaky_relu(0.2).reshape([SIDE, SIDE]),
    |x| x.snake(column(x, 3), row(x, 4)),
    |x| x.snake(row(x, 3), square(x, 4)),
    |x| x + (square(x, 5) * row(x, 3)).sin().square() * row(x, 4),
    |x| x + (x * row(x, 3)).sin().square().transpose(0, 1) * row(x, 4),
    |x| x + (x * row(x, 3)).sin().square().narrow(0, 1..2) * row(x, 4),
    |x| (x * column(x, 8) + row(x, 9)).snake(row(x, 3), row(x, 4)),
    |x| (x * row(x, 8) + square(x, 9)).snake(row(x, 3), row(x, 4)),
    |x| ((x * row(x, 8)).transpose(0, 1) + row(x, 9)).snake(row(x, 3), row(x, 4)),
    |x| (x * row(x, 8) + row(x, 9)).transpose(0, 1).snake(row(x, 3), row(x, 4)),
    |x| {
        ((x.reshape([4, 9]) * random(x.graph(), 8, &[9])).reshape([SIDE, SIDE]) + row(x, 9)).snake(row(x, 3), row(x, 4))
    },
    |x| x.rms_norm(0.1) * column(x, 3),
    |x| x.reshape([4, 9]).rms_norm(0.1).reshape([SIDE, SIDE]) * row(x, 3),
    |x| (x.reshape([4, 9]).rms_norm(0.1) * random(x.graph(), 3, &[9])).reshape([SIDE, SIDE]),
    |x| x.narrow(0, 0..1).rms_norm(0.1) * square(x, 3),
    |x| x.reshape([4, 9]).swiglu(random(x.graph(), 3, &[4, 9])).reshape([SIDE, SIDE]),
];

/// The first four are absorbed.
const AFTER: &[Step] = &[
    |y| y,
    |y| y + row(y, 6),
    |y| square(y, 6) + y,
    |y| y + row(y, 6) + square(y, 7),
    |y| y + square(y, 6) + row(y, 7),
    |y| y + row(y, 6) + row(y, 7),
    |y| y + column(y, 6),
    |y| y + y,
    |y| (y + row(y, 6)) * y,
    |y| y + square(y, 6).transpose(0, 1),
    |y| y.transpose(0, 1) + row(y, 6),
    |y| y.narrow(0, 1..3) + row(y, 6),
    |y| y.reshape([4, 9]) + random(y.graph(), 6, &[9]),
    |y| y.reshape([SIDE, SIDE, 1]) + row(y, 6),
    |y| y + random(y.graph(), 6, &[2, SIDE, SIDE]),
    |y| y - row(y, 6),
];

fn devices() -> [Device; 2] {
    let own = Device::cpu().unwrap().with_threads(1);
    [own.clone(), own.with_stock_kernels()]
}

/// The result, and the names of the ops that ran.
fn outcome(device: &Device, taps: usize, steps: [Step; 2]) -> (Array, Vec<String>) {
    outcome_in(DType::F32, device, taps, steps)
}

fn outcome_in(dtype: DType, device: &Device, taps: usize, [before, after]: [Step; 2]) -> (Array, Vec<String>) {
    let values = host("w", &Rng(2).array(&[SIDE, taps * SIDE]));
    let matrix = Matrix::new(device, values.convert(dtype, 1).unwrap()).unwrap();
    let options = Conv1dOptions::default().padding(taps / 2, taps / 2);
    let (result, profile) = Profile::record(|| {
        evaluate(&mut Session::new(device).unwrap(), move |g| {
            after(before(random(g, 1, &[SIDE, SIDE])).conv1d(&matrix, options))
        })
    });
    (result.unwrap(), profile.ops().into_iter().map(|(name, ..)| name.to_owned()).collect())
}

#[test]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
fn own_kernels_fuse_and_agree_with_ggml_s() {
    for (taps, name) in [(1, "linear F32"), (3, "conv1d F32")] {
        for (first, &before) in BEFORE.iter().enumerate() {
            for (second, &after) in AFTER.iter().enumerate() {
                let [(actual, ours), (expected, theirs)] =
                    devices().map(|device| outcome(&device, taps, [before, after]));
                assert_close(&actual, &expected, 1e-5, (taps, first, second));
                assert!(theirs.contains(&"mul_mat F32".into()) && ours.contains(&name.into()), "{theirs:?} {ours:?}");
                assert!(first >= 6 || second >= 4 || ours.len() == 1, "{first} and {second} ran {ours:?}");
            }
        }
    }
}

#[test]
fn cuda_kernels_fuse_and_agree_with_ggml_s_on_the_cpu() {
    let (Some(device), [_, stock]) = (crate::cuda_kernels::card(), devices()) else { return };
    for (first, &before) in BEFORE.iter().enumerate() {
        for (second, &after) in AFTER.iter().enumerate() {
            let (actual, ours) = outcome_in(DType::F16, &device, 1, [before, after]);
            assert_close(&actual, &outcome(&stock, 1, [before, after]).0, 1e-5, (first, second));
            let is_absorbed = [0, 4].contains(&first) && second < 4;
            assert!(
                ours.contains(&"linear F16".into()) && (!is_absorbed || ours.len() == 1),
                "{first}, {second}: {ours:?}"
            );
        }
    }
}

#[test]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), ignore = "there are no kernels for this CPU")]
fn own_kernels_sum_columns_and_absorb_squared_distances() {
    let steps: [Step; 8] = [
        |x| x,
        |x| x.narrow(1, 1..x.dim(1)),
        |x| (x - random(x.graph(), 3, &[x.dim(1)])).square(),
        // These are not absorbed.
        |x| (x - random(x.graph(), 3, &[x.dim(0), 1])).square(),
        |x| (random(x.graph(), 3, &[x.dim(1)]) - x).square(),
        |x| (x + random(x.graph(), 3, &[x.dim(1)])).square(),
        |x| (x - random(x.graph(), 3, &[x.dim(1)])).transpose(0, 1).square(),
        |x| (x - random(x.graph(), 3, &[x.dim(1)])).square().reshape([x.dim(1), x.dim(0)]),
    ];
    let [own, stock] = devices();
    for shape in [[2, 2], [SIDE, SIDE], [33, 18], [1000, 48], [70, 602]] {
        for (index, step) in steps.into_iter().enumerate() {
            let [(actual, profile), (threaded, _), (expected, _)] =
                [&own, &own.clone().with_threads(3), &stock].map(|device| {
                    let mut session = Session::new(device).unwrap();
                    Profile::record(|| evaluate(&mut session, move |g| step(random(g, 1, &shape)).sum(0)).unwrap())
                });
            assert_close(&actual, &expected, 1e-5, (shape, index));
            assert_eq!(actual.to_f32(), threaded.to_f32());
            let ops = profile.ops();
            assert!(ops.iter().any(|op| op.0 == "column_sums") && (index >= 3 || ops.len() == 1), "{index}: {ops:?}");
        }
    }
}

#[test]
fn a_state_is_read_when_the_program_reads_it() {
    let (w, old, new) = (Rng(1).array(&[SIDE, SIDE]), Rng(2).array(&[SIDE, SIDE]), Rng(3).array(&[SIDE, SIDE]));
    let activated = old.map(|x| x.max(0.5 * x));
    let expected = activated.linear(&w).unwrap().zip(&old.linear(&w).unwrap(), |a, b| a + b).unwrap();
    let [device, _] = devices();
    let (mut session, matrix) = (Session::new(&device).unwrap(), Matrix::new(&device, host("w", &w)).unwrap());
    let state = session.state(DType::F32, [SIDE, SIDE]).unwrap();
    let actual = evaluate(&mut session, move |g| {
        let write = |values| g.write_rows(&state, g.constant_indices(0..SIDE as u32), constant(g, values));
        let x = write(&old);
        let (activated, product) = (x.leaky_relu(0.5), x.linear(&matrix));
        let _ = write(&new);
        product + activated.linear(&matrix)
    });
    assert_close(&actual.unwrap(), &expected, 1e-5, "both read the old values");
}

#[test]
fn cuda_s_layout_agrees_with_the_plain_one() {
    let (by_channel, [_, plain]) = (ggml_rs::testing::cpu_with_cuda_s_layout().unwrap(), devices());
    let pairs = BEFORE.iter().map(|&before| [before, AFTER[3]]).chain(AFTER.iter().map(|&after| [BEFORE[2], after]));
    for (steps, taps) in pairs.flat_map(|steps| [1, 3, 11].map(|taps| (steps, taps))) {
        let ((result, ops), (expected, _)) = (outcome(&by_channel, taps, steps), outcome(&plain, taps, steps));
        assert!(!ops.iter().any(|op| op == "get_rows"), "{ops:?}");
        assert_close(&result, &expected, 1e-5, taps);
    }
}
