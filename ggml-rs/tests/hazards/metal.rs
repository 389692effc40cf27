//! What Metal accepts and then asserts on or gets wrong. The emulator shows it if any of that reaches ggml.

use ggml_rs::testing::{StrictDevice, StrictOptions};
use ggml_rs::{DType, Device, DeviceKind, Session, Table, Tensor};

use crate::support::{
    assert_fails, assert_near, counting, evaluate, filled, matrix, on_each_device, passes_in_child, ramp, steps,
    strict, strict_with,
};

type Op = for<'g> fn(Tensor<'g>) -> Tensor<'g>;

/// Applies each op to `[3, 4] * sqrt(2)`, whose RMS is 5.
#[track_caller]
fn assert_all_give(cases: &[(Op, [f32; 2])]) {
    on_each_device(|_, session| {
        for &(op, expected) in cases {
            assert_near(evaluate(session, move |g| op(g.constant([2], &[3.0, 4.0]) * 2f32.sqrt())), expected, 1e-5);
        }
    });
}

#[test]
fn a_fused_norm_drops_the_number_added_to_it() {
    assert_all_give(&[
        (|x| x.rms_norm(0.0) + 1.0, [0.6, 0.8].map(|x| x * 2f32.sqrt() + 1.0)),
        (|x| x.layer_norm(0.0) - 3.0, [-4.0, -2.0]),
    ]);
}

#[test]
fn a_fused_chain_reads_a_step_that_it_never_wrote() {
    fn twice<'g>(x: Tensor<'g>, op: impl Fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>) -> Tensor<'g> {
        op(x, x)
    }
    fn counts(x: Tensor<'_>) -> Tensor<'_> {
        ramp(x.graph(), [2])
    }
    assert_all_give(&[
        (|x| twice(x.rms_norm(0.0), |a, b| a * b), [0.72, 1.28]),
        (|x| twice(x.layer_norm(0.0), |a, b| a * counts(x) + b), [-1.0, 2.0]),
        (|x| twice(x.layer_norm(0.0) * counts(x), |a, b| a + b), [0.0, 2.0]),
        (|x| twice(counts(x) + counts(x), |a, b| a + b), [0.0, 4.0]),
        (|x| twice(counts(x) + counts(x), |a, b| a + counts(x) + counts(x) + b), [0.0, 6.0]),
        (
            |x| twice(counts(x).reshape([2, 1]).copy(), |x, alpha| x + twice((x * alpha).sin().square(), |a, b| a * b)),
            [0.0, 1.0 + 1f32.sin().powi(4)],
        ),
    ]);
}

#[test]
fn rows_loaded_in_fours_from_an_odd_address() {
    let cases: [(Op, [f32; 4]); 6] = [
        (|x| x.square(), [1.0, 4.0, 9.0, 16.0]),
        (|x| x + x, [2.0, 4.0, 6.0, 8.0]),
        (|x| x.sum(-1).expand([4]), [10.0; 4]),
        (|x| x.rms_norm(1.5), [1.0, 2.0, 3.0, 4.0].map(|x| x / 3.0)),
        (|x| x.softmax().log() + 4.440_19, [1.0, 2.0, 3.0, 4.0]),
        (|x| x.expand([2, 4]).pad(1, 0, 1).narrow(1, 0..4) * x, [1.0, 4.0, 9.0, 16.0]),
    ];
    on_each_device(|_, session| {
        for (op, expected) in cases {
            let last_row = evaluate(session, move |g| {
                let y = op(ramp(g, [5]).narrow(0, 1..5));
                let count = y.shape().iter().product();
                y.reshape([count]).narrow(0, count - 4..count)
            });
            assert_near(last_row, expected, 1e-5);
        }
    });
}

#[test]
fn more_matrices_in_a_product_than_16_bits_count() {
    const BATCH: usize = 33_000;
    on_each_device(|_, session| {
        for shape in [[1, BATCH, 1, 1], [BATCH, 1, 1, 1]] {
            let doubled = evaluate(session, move |g| ramp(g, shape).matmul(filled(g, [1, 1], 2.0)));
            assert_near(doubled, counting(BATCH).iter().map(|x| 2.0 * x), 0.0);
        }
    });
}

#[test]
fn a_product_that_follows_a_norm_by_chance_is_moved_ahead_of_it() {
    let logs: Vec<_> = counting(16).iter().map(|at| at - 15.0 + (1.0 - (-1f32).exp()).ln()).collect();
    let rms = (logs.iter().map(|y| y * y).sum::<f32>() / 16.0).sqrt();
    on_each_device(|_, session| {
        let plan = session.plan((), |g, ()| {
            let normed = (ramp(g, [1, 16]) + 1.0).log_softmax().rms_norm(0.0);
            [normed, ramp(g, [64]) * ramp(g, [64])].map(Tensor::output)
        });
        let mut plan = plan.unwrap();
        let out = plan.run(session, (), |_, _| {}).unwrap();
        assert_near(out.get(out.io[0]).map(<[_]>::to_vec), logs.iter().map(|y| y / rms), 1e-4);
    });
}

#[test]
fn a_product_reads_rows_past_a_matrix_s_last() {
    on_each_device(|device, session| {
        for dtype in [DType::F16, DType::Q4_0] {
            let w = matrix(device, dtype, [3, 32]);
            assert_near(evaluate(session, move |g| filled(g, [32], 1.0).linear(&w)), [0.0, 32.0, 64.0], 0.02);
        }
    });
}

/// With one key, attention gives that key's value to every query.
#[test]
fn attention_of_sizes_that_have_no_kernel() {
    on_each_device(|_, session| {
        for [queries, heads, size] in [[1, 1, 320], [1, 1, 576], [21, 1, 512], [66_000, 1, 32], [1, 33_000, 32]] {
            let cache = session.state(DType::F16, [1, 1, size]).unwrap();
            let mixed = evaluate(session, move |g| {
                let kv = g.write_rows(&cache, g.constant_indices([0]), ramp(g, [1, 1, size]));
                filled(g, [queries, heads, size], 0.0).attend(kv, kv, None, 1.0)
            });
            assert_near(mixed, counting(size).repeat(queries * heads), 1e-6);
        }
    });
}

#[test]
fn no_bf16() {
    for (strict, stored) in [(strict(), DType::BF16), (strict_with(StrictOptions::without_bf16), DType::F16)] {
        let device = strict.device();
        let (table, w) =
            (Table::new(&device, steps(DType::BF16, [2, 4])).unwrap(), matrix(&device, DType::BF16, [3, 4]));
        assert_eq!((table.dtype(), w.dtype()), (stored, stored));
        let mut session = Session::new(&device).unwrap();
        let product = evaluate(&mut session, move |g| g.look_up(&table, g.constant_indices([1])).linear(&w));
        assert_eq!((product.unwrap(), device.fallbacks()), (vec![0.0, 4.0, 8.0], vec![]));
    }
}

#[test]
fn a_library_that_does_not_compile() {
    passes_in_child(|| {
        // SAFETY: this process runs only this test.
        let broken = unsafe { StrictDevice::listed(StrictOptions::default().without_library()) }.unwrap().device();
        assert_eq!((broken.kind(), Device::all().unwrap()[0].kind()), (DeviceKind::Metal, DeviceKind::Metal));
        assert_fails(Session::new(&Device::named(broken.name()).unwrap()), "did not compile");
        assert_ne!(Device::best().unwrap().name(), broken.name());
        assert!(Session::new(&Device::best().unwrap()).is_ok());
    });
}

#[test]
fn a_strict_device_is_listed_only_on_request() {
    passes_in_child(|| {
        // SAFETY: this process runs only this test.
        let list = || unsafe { StrictDevice::listed(StrictOptions::default()) };
        let (listed, unlisted) = (list().unwrap().device(), strict().device());
        assert_eq!(Device::named(listed.name()).unwrap().name(), listed.name());
        assert_eq!(Device::best().unwrap().kind(), DeviceKind::Metal);
        assert_fails(Device::named(unlisted.name()), "there is no");
        assert_fails(list(), "cannot join");
        assert_fails(StrictDevice::new(StrictOptions::default().refuse("SINE")), "no op called `SINE`");
    });
}
