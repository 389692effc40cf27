//! Ops written outside the crate.

use ggml_rs::{DType, Profile};

use crate::support::{Rng, assert_fails, check, evaluate, session, two_threads};

#[test]
fn a_custom_op_gets_dense_operands_from_any_layout() {
    let (a, b) = (Rng(1).array(&[2, 3, 5]), Rng(2).array(&[5]));
    check("hypot", [&a, &b], a.zip(&b, |a, b| a.hypot(b).exp()), 1e-5, |[a, b]| {
        let hypot = a.graph().custom("hypot", [a, b], a.shape(), |[a, b], row, out| {
            for ((out, a), b) in out.iter_mut().zip(&a[5 * row..]).zip(b) {
                *out += a.hypot(*b);
            }
        });
        hypot.exp()
    });
}

#[test]
fn each_row_is_filled_once_on_two_threads_and_shows_in_a_profile() {
    let (rows, profile) = Profile::record(|| {
        evaluate(&mut two_threads(), |g| g.custom("count", [], [1001, 1], |[], row, out| out[0] += row as f32))
    });
    assert_eq!(rows.unwrap().to_f32(), (0..1001).map(|row| row as f32).collect::<Vec<_>>());
    assert!(profile.ops().iter().any(|&(name, calls, _)| (name, calls) == ("count", 1)), "{profile}");
}

/// Our own kernels run behind the same guard.
#[test]
fn a_panic_in_a_kernel_is_that_run_s_error() {
    let mut session = two_threads();
    let state = session.state(DType::F32, [1, 2]).unwrap();
    let written = state.clone();
    let plan = session.plan((), move |g, ()| {
        let (input, x) = g.input([500, 2]);
        let checked = g.custom("positive", [x], [500, 2], |[x], row, out| {
            assert!(x[2 * row] > 0.0, "row {row} is not positive");
            out.copy_from_slice(&x[2 * row..][..2]);
        });
        let best = x.gather(checked.sum(1).argmax(0));
        (input, g.write_rows(&written, g.constant_indices([0]), best).output())
    });
    let (mut plan, good) = (plan.unwrap(), (1..=1000).map(|x| x as f32).collect::<Vec<_>>());
    for row in [0, 499, 250] {
        let mut bad = good.clone();
        bad[2 * row] = -1.0;
        let failed = plan.run(&mut session, (), |feed, io| feed.set(io.0, &bad)).map(drop);
        assert_fails(failed, &format!("the op `positive` failed: it panicked: row {row} is not positive"));
        session.clear(&state).unwrap();
        let out = plan.run(&mut session, (), |feed, io| feed.set(io.0, &good)).unwrap();
        assert_eq!(out.get(out.io.1).unwrap(), [999.0, 1000.0]);
    }
}

#[test]
fn a_panic_with_a_payload_that_panics_again_is_an_error_too() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("again");
        }
    }
    assert_fails(
        evaluate(&mut session(), |g| g.custom("bomb", [], [1], |[], _, _| std::panic::panic_any(Bomb))),
        "panicked",
    );
}

#[test]
fn nine_operands_are_too_many() {
    assert_fails(evaluate(&mut session(), |g| g.custom("wide", [g.input([1]).1; 9], [1], |_, _, _| {})), "at most 8");
}
