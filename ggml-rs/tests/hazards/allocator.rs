//! The hazards of ggml's allocator and scheduler.

use std::any::Any;

use ggml_rs::{DType, Device, Session};

use crate::support::{
    assert_clean, assert_fails, counting, evaluate, filled, matrix, on_each_device, ramp, strict, strict_with, weight,
};

#[test]
fn tensor_with_data_but_no_buffer() {
    on_each_device(|_, session| {
        assert_eq!(evaluate(session, |g| ramp(g, [3]) + g.constant([1], &[10.0])).unwrap(), [10.0, 11.0, 12.0]);
        assert_eq!(evaluate(session, |g| ramp(g, [4]).narrow(0, 1..3).abs()).unwrap(), [1.0, 2.0], "only as a view");
    });
}

/// A weight cannot exist without its data: see `misuses.rs`. An input is the one leaf that can.
#[test]
fn weight_never_allocated() {
    on_each_device(|device, session| {
        let bias = weight(device, &[5.0]);
        let plan = session.plan((), move |g, ()| {
            let (input, x) = g.input([1]);
            (input, (x + &bias).output())
        });
        let mut plan = plan.unwrap();
        assert_fails(plan.run(session, (), |_, _| {}), "was not set");
        let out = plan.run(session, (), |feed, io| feed.set(io.0, &[1.0])).unwrap();
        assert_eq!(out.get(out.io.1).unwrap(), [6.0]);
        assert_fails(plan.run(session, (), |_, _| {}), "was not set");
    });
}

#[test]
fn view_of_unallocated_memory_and_unused_input() {
    on_each_device(|_, session| {
        let state = session.state(DType::F32, [4]).unwrap();
        let plan = session.plan((), move |g, ()| {
            let ((unused, _), (viewed, x)) = (g.input([64]), g.input([4]));
            (unused, viewed, (x.narrow(0, 2..4) + g.state(&state).narrow(0, 1..3)).output())
        });
        let mut plan = plan.unwrap();
        let out = plan.run(session, (), |feed, io| {
            feed.set(io.1, &counting(4));
            feed.set(io.0, &[9.0; 64]);
        });
        let out = out.unwrap();
        assert_eq!(out.get(out.io.2).unwrap(), [2.0, 3.0]);
    });
}

/// Tensors cannot be kept: see `misuses.rs`. The handles of inputs and outputs can.
#[test]
fn tensor_kept_across_reset() {
    on_each_device(|_, session| {
        let plan = session.plan(1, |g, size: usize| {
            let (input, x) = g.input([size]);
            (input, x.abs().output())
        });
        let mut plan = plan.unwrap();
        let old = *plan.run(session, 1, |feed, io| feed.set(io.0, &[1.0])).unwrap().io;
        assert_fails(plan.run(session, 4096, |feed, _| feed.set(old.0, &[1.0])), "another graph");
        let out = plan.run(session, 1, |feed, io| feed.set(io.0, &[-2.0])).unwrap();
        assert_fails(out.get(old.1), "another graph");
        assert_eq!(out.get(out.io.1).unwrap(), [2.0]);
    });
}

#[test]
fn old_plan_applied_to_a_different_graph() {
    on_each_device(|_, session| {
        let plan = session.plan(0, |g, wiring: usize| {
            let a = g.constant([1], &[1.0]) * 2.0;
            let b = (a * -3.0).abs();
            let c = b - if wiring == 1 { a } else { b };
            (if wiring == 2 { a } else { b + c }.output(), c.output())
        });
        let mut plan = plan.unwrap();
        for (wiring, expected) in [(0, [6.0, 0.0]), (1, [10.0, 4.0]), (2, [2.0, 0.0]), (0, [6.0, 0.0])] {
            let out = plan.run(session, wiring, |_, _| {}).unwrap();
            assert_eq!([out.io.0, out.io.1].map(|output| out.get(output).unwrap()[0]), expected);
        }
    });
}

/// Splitting rewrites a graph, so one that was reserved and then allocated gives NaN on two back ends.
#[test]
fn reserve_then_allocate_the_same_graph() {
    let strict = strict_with(|options| options.refuse("ABS"));
    let result = evaluate(&mut Session::new(&strict.device()).unwrap(), |g| (ramp(g, [3]) - 2.0).abs() * 3.0);
    assert_eq!(result.unwrap(), [6.0, 3.0, 0.0]);
    assert_eq!((strict.counts().computes, strict.device().fallbacks()), (2, vec!["ABS".to_owned()]));
    on_each_device(|_, session| assert_eq!(evaluate(session, |g| -(-ramp(g, [2])).abs()).unwrap(), [0.0, -1.0]));
}

#[test]
fn compute_another_graph_while_one_is_allocated() {
    on_each_device(|_, session| {
        let mut plans = [10.0, 20.0].map(|base| {
            session.plan(1.0, move |g, step: f32| (g.constant([1], &[-base]).abs() + step).output()).unwrap()
        });
        for (plan, step, expected) in [(0, 1.0, 11.0), (1, 1.0, 21.0), (0, 1.0, 11.0), (0, 2.0, 12.0), (1, 1.0, 21.0)] {
            let out = plans[plan].run(session, step, |_, _| {}).unwrap();
            assert_eq!(out.get(*out.io).unwrap(), [expected]);
        }
    });
}

#[test]
fn allocate_after_a_failed_reserve() {
    on_each_device(|_, session| {
        let plan = session.plan(64, |g, size: usize| {
            (0..2000).map(|_| filled(g, [size], 2.0).square().output()).collect::<Vec<_>>()[0]
        });
        let mut plan = plan.unwrap();
        assert_fails(plan.run(session, 1 << 30, |_, _| {}), "compute buffer");
        let out = plan.run(session, 3, |_, _| {}).unwrap();
        assert_eq!(out.get(*out.io).unwrap(), [4.0; 3]);
    });
}

#[test]
fn inputs_overwritten() {
    on_each_device(|_, session| {
        let mut plan = session.plan((), |g, ()| g.constant([1], &[3.0]).square().abs().output()).unwrap();
        for _ in 0..3 {
            let out = plan.run(session, (), |_, _| {}).unwrap();
            assert_eq!(out.get(*out.io).unwrap(), [9.0]);
        }
        assert_eq!(plan.stats().builds, 1);
    });
}

#[test]
fn device_refuses_an_op_that_writes_into_its_memory() {
    let write = |session: &mut Session| {
        let cache = session.state(DType::F16, [3]).unwrap();
        evaluate(session, move |g| g.write_rows(&cache, g.constant_indices([1]), filled(g, [1], -7.0).abs()))
    };
    let refusing = strict_with(|options| options.refuse("SET_ROWS"));
    assert_fails(write(&mut Session::new(&refusing.device()).unwrap()), "cannot run SET_ROWS");
    on_each_device(|_, session| assert_eq!(write(session).unwrap(), [0.0, 7.0, 0.0]));
}

/// Whichever op the device lacks, the CPU takes it, even when its operands are the device's weights and states.
#[test]
fn no_back_end_takes_an_op() {
    for op in ["MUL_MAT", "ADD", "GET_ROWS", "CPY", "CONT", "REPEAT", "SUM_ROWS", "CONCAT"] {
        let strict = strict_with(|options| options.refuse(op));
        let (device, mut session) = (strict.device(), Session::new(&strict.device()).unwrap());
        let (w, bias) = (matrix(&device, DType::F32, [2, 2]), weight(&device, &[1.0, 2.0]));
        let state = session.state(DType::F16, [2, 2]).unwrap();
        let result = evaluate(&mut session, move |g| {
            let y = g.write_rows(&state, g.constant_indices([0, 1]), filled(g, [2, 2], 3.0).linear(&w) + &bias);
            y.gather(g.constant_indices([1])).concat(y.transpose(0, 1).sum(1).reshape([1, 2]), 0)
        });
        assert_eq!(result.unwrap(), [1.0, 8.0, 2.0, 16.0], "{op}");
        assert_eq!(device.fallbacks(), [op]);
    }
}

#[test]
fn weight_on_a_foreign_device() {
    let devices = [Device::cpu().unwrap().with_threads(1), strict().device(), strict().device()];
    for (owner, user) in [(0, 1), (1, 0), (1, 2)] {
        let (foreign, mut session) = (weight(&devices[owner], &[1.0]), Session::new(&devices[user]).unwrap());
        assert_fails(evaluate(&mut session, move |g| ramp(g, [1]) + &foreign), devices[owner].name());
    }
}

#[test]
fn buffer_back_end_or_context_freed_before_the_scheduler() {
    let drop_in_order = |device: &Device, order: usize| {
        let (mut session, w) = (Session::new(device).unwrap(), matrix(device, DType::F32, [3, 1]));
        let state = session.state(DType::F32, [1]).unwrap();
        let (used, kept) = (w.clone(), state.clone());
        let mut ran = session.plan((), move |g, ()| (g.state(&kept) - 2.0).abs().linear(&used).output()).unwrap();
        let idle = session.plan((), |g, ()| ramp(g, [9]).square().output()).unwrap();
        let out = ran.run(&mut session, (), |_, _| {}).unwrap();
        assert_eq!(out.get(*out.io).unwrap(), [0.0, 2.0, 4.0]);
        let mut owners: Vec<Box<dyn Any>> =
            vec![Box::new(session), Box::new(w), Box::new(state), Box::new(ran), Box::new(idle)];
        (1..=5).rev().fold(order, |order, left| {
            drop(owners.remove(order % left));
            order / left
        });
    };
    let strict = strict_with(|options| options.refuse("ABS"));
    for order in 0..120 {
        drop_in_order(&Device::cpu().unwrap().with_threads(1), order);
        drop_in_order(&strict.device(), order);
        assert_clean(&strict);
    }
}

#[test]
fn a_growing_cache_view_is_planned_once() {
    let strict = strict_with(|options| options.refuse("ABS"));
    let mut session = Session::new(&strict.device()).unwrap();
    let cache = session.state(DType::F32, [1024]).unwrap();
    let plan = session.plan(1024, move |g, span| {
        let (row, rows) = g.indices(1, 1024);
        (row, g.write_rows(&cache, rows, filled(g, [1], -1.0)).narrow(0, 0..span).abs().sum(0).output())
    });
    let (mut plan, allocations) = (plan.unwrap(), strict.counts().allocations);
    for step in 1..=1000_usize {
        let out = plan.run(&mut session, step.next_multiple_of(256), |feed, io| feed.set(io.0, &[step as u32 - 1]));
        let out = out.unwrap();
        assert_eq!(out.get(out.io.1).unwrap(), [step as f32]);
    }
    assert_eq!((plan.stats().builds, plan.stats().growths), (4, 0));
    assert_eq!((strict.counts().allocations, strict.counts().replans), (allocations, 0));
}
