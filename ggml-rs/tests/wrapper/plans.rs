//! Building, re-running, sharing and dropping plans.

use std::any::Any;

use ggml_rs::{DType, Input, Matrix, Output, Plan, Session};

use crate::array::Array;
use crate::support::{Rng, assert_close, assert_fails, device, evaluate, host, matrix, product_tolerance, session};

type Layer = Plan<usize, (Input<f32>, Output)>;

fn layer(session: &mut Session, matrix: Matrix, largest: usize) -> Layer {
    let build = session.plan(largest, move |g, rows| {
        let (input, x) = g.input([rows, matrix.shape()[1]]);
        (input, x.linear(&matrix).relu().output())
    });
    build.unwrap()
}

fn run(plan: &mut Layer, session: &mut Session, x: &Array) -> Array {
    let out = plan.run(session, x.shape[0], |feed, io| feed.set(io.0, &x.to_f32())).unwrap();
    let y = out.get(out.io.1).unwrap();
    Array::from_f32(&[x.shape[0], y.len() / x.shape[0]], y)
}

#[test]
fn builds_and_bytes() {
    let (mut session, w) = (session(), Rng(1).array(&[32, 16]));
    let mut plan = layer(&mut session, matrix(&w), 64);
    let reserved = plan.stats().compute_bytes;
    let (input, output) = (64 * 16 * 4, 64 * 32 * 4);
    assert!((input + output..=input + 2 * output + 1024).contains(&reserved), "{reserved}");
    assert_eq!(plan.stats().builds, 0);

    for (rows, builds, growths) in
        [(1, 1, 0), (1, 1, 0), (33, 2, 0), (64, 3, 0), (64, 3, 0), (1, 4, 0), (200, 5, 1), (2, 6, 1)]
    {
        let x = Rng(builds as u64).array(&[rows, 16]);
        assert_close(
            &run(&mut plan, &mut session, &x),
            &x.linear(&w).unwrap().map(|y| y.max(0.0)),
            product_tolerance(),
            rows,
        );
        assert_eq!((plan.stats().builds, plan.stats().growths), (builds, growths));
        assert_eq!(plan.stats().compute_bytes > reserved, growths > 0);
    }
}

#[test]
fn constants_and_inputs_are_not_overwritten() {
    let mut session = session();
    let plan = session.plan((), |g, ()| {
        let (input, x) = g.input([1]);
        (input, x.output(), (x.square() + g.constant([1], &[3.0]).square()).output())
    });
    let mut plan = plan.unwrap();
    for _ in 0..3 {
        let out = plan.run(&mut session, (), |feed, io| feed.set(io.0, &[2.0])).unwrap();
        assert_eq!((out.get(out.io.1).unwrap(), out.get(out.io.2).unwrap()), (&[2.0][..], &[13.0][..]));
    }
}

/// ggml keeps its memory plan for any graph whose nodes have the same sizes.
#[test]
fn equal_node_counts_with_other_wiring() {
    let mut session = session();
    let plan = session.plan(0, |g, wiring: usize| {
        let a = g.constant([1], &[1.0]) * 2.0;
        let b = a * 3.0;
        let c = b + if wiring == 1 { a } else { b };
        (if wiring == 2 { a } else { b + c }.output(), c.output())
    });
    let mut plan = plan.unwrap();
    for (wiring, expected) in [(0, [18.0, 12.0]), (1, [14.0, 8.0]), (2, [2.0, 12.0]), (0, [18.0, 12.0])] {
        let out = plan.run(&mut session, wiring, |_, _| {}).unwrap();
        assert_eq!([out.io.0, out.io.1].map(|output| out.get(output).unwrap()[0]), expected);
    }
}

#[test]
fn a_bad_key_leaves_the_plan_usable() {
    let mut session = session();
    let mut plan = layer(&mut session, matrix(&Array::from_f32(&[1, 1], &[2.0])), 4);
    assert_fails(plan.run(&mut session, 0, |_, _| {}), "empty axis");
    assert_eq!(run(&mut plan, &mut session, &Array::from_f32(&[1, 1], &[3.0])).data, [6.0]);
}

#[test]
fn graphs_with_nothing_to_compute() {
    let mut session = session();
    let mut empty = session.plan((), |g, ()| g.input([1]).0).unwrap();
    empty.run(&mut session, (), |feed, &unused| feed.set(unused, &[1.0])).unwrap();
    assert_eq!(empty.stats().compute_bytes, 0);
    assert_eq!(evaluate(&mut session, |g| g.constant([1], &[5.0])).unwrap().data, [5.0]);
}

#[test]
fn states_last_between_runs_and_writes_keep_their_order() {
    for dtype in [DType::F32, DType::F16] {
        let mut session = session();
        let state = session.state(dtype, [2]).unwrap();
        let pair = state.clone();
        let fibonacci = session.plan((), move |g, ()| {
            let before = g.state(&pair).copy();
            let swapped = g.write_rows(&pair, g.constant_indices([1, 0]), g.state(&pair));
            let _ = g.write_rows(&pair, g.constant_indices([1]), swapped.sum(0).clamp(1.0, 99.0));
            before.output()
        });
        let mut fibonacci = fibonacci.unwrap();
        for _ in 0..2 {
            for expected in [[0.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, 2.0], [2.0, 3.0], [3.0, 5.0]] {
                let out = fibonacci.run(&mut session, (), |_, _| {}).unwrap();
                assert_eq!(out.get(*out.io).unwrap(), expected);
            }
            session.clear(&state).unwrap();
        }
    }
}

#[test]
fn any_drop_order() {
    for seed in 0..48 {
        let (mut session, w) = (session(), matrix(&Array::from_f32(&[1, 1], &[2.0])));
        let state = session.state(DType::F32, [1, 1]).unwrap();
        let (used, kept) = (w.clone(), state.clone());
        let plan = session.plan((), move |g, ()| (g.state(&kept) + 1.0).linear(&used).output());
        let mut plan = plan.unwrap();
        let out = plan.run(&mut session, (), |_, _| {}).unwrap();
        assert_eq!(out.get(*out.io).unwrap(), [2.0]);
        let owners: [Box<dyn Any>; 4] = [Box::new(session), Box::new(w), Box::new(state), Box::new(plan)];
        let mut owners = owners.map(Some);
        Rng(seed).shuffled(4).into_iter().for_each(|at| owners[at] = None);
    }
}

#[test]
fn a_live_graph_keeps_the_weights_that_its_closure_dropped() {
    let mut session = session();
    let w = Rng(1).array(&[300, 300]);
    let expected = w.sum(1).unwrap().reshape(&[300]).unwrap();
    let actual = evaluate(&mut session, move |g| g.constant([300], &[1.0; 300]).linear(&matrix(&w)));
    assert_close(&actual.unwrap(), &expected, product_tolerance(), "a temporary matrix");
}

#[test]
fn threads_share_weights() {
    let w = Rng(1).array(&[13, 32]);
    let shared = Matrix::new(&device(), host("shared", &w).convert(DType::F16, 1).unwrap()).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..3 {
            // Made here and run there, since sessions and plans may move.
            let (mut session, w) = (session(), &w);
            let mut plan = layer(&mut session, shared.clone(), 4);
            scope.spawn(move || {
                let mut rng = Rng(seed);
                for step in 0..200 {
                    let x = rng.array(&[1 + step / 3 % 4, 32]);
                    let expected = x.linear(w).unwrap().map(|y| y.max(0.0));
                    assert_close(&run(&mut plan, &mut session, &x), &expected, 5e-3, (seed, step));
                }
            });
        }
    });
}

#[test]
fn a_chain_up_to_the_node_limit_fits_a_small_stack() {
    let chain = || evaluate(&mut session(), |g| (0..49_999).fold(g.constant([1], &[0.0]), |x, _| x + 1.0));
    let thread = std::thread::Builder::new().stack_size(512 << 10).spawn(chain).unwrap();
    assert_eq!(thread.join().unwrap().unwrap().data, [49_999.0]);
}

/// ggml's scheduler takes address space for each tensor that it is told to expect.
#[test]
fn attention_up_to_the_node_limit() {
    let value = evaluate(&mut session(), |g| {
        let v = g.constant([1, 1, 8], &[3.0; 8]);
        (0..49_999).fold(v, |q, _| q.attend(v, v, None, 1.0))
    });
    assert_eq!(value.unwrap().data, [3.0; 8]);
}

/// An unrolled recurrence keeps every step, between results that are freed.
#[test]
fn a_long_recurrence_that_keeps_every_step() {
    let steps = evaluate(&mut session(), |g| {
        let mut last = g.constant([2], &[0.0, 1.0]);
        let mut step = |size: usize| {
            last = last.expand([size, 2]).narrow(0, size - 1..size) + 1.0;
            last
        };
        (0..700).map(|at| step(1 + at % 40)).collect::<Vec<_>>().into_iter().reduce(|all, x| all.concat(x, 0)).unwrap()
    });
    assert_eq!(steps.unwrap(), Array::from_fn(&[700, 2], |i| (i[0] + i[1] + 1) as f64));
}

/// ggml's allocator aborts when its buffer has more than 256 holes.
#[test]
fn hundreds_of_holes_in_the_compute_buffer() {
    for kept_as_outputs in [false, true] {
        let mut session = session();
        let plan = session.plan((), move |g, ()| {
            let one = g.constant([1], &[1.0]);
            let all: Vec<_> = (0..1200).map(|number| one * number as f32).collect();
            let sum = |from: usize| all[from..].iter().step_by(2).fold(one * 0.0, |sum, &x| sum + x).output();
            let odd = sum(1);
            let even = if kept_as_outputs { all.iter().step_by(2).map(|x| x.output()).collect() } else { vec![sum(0)] };
            (odd, even)
        });
        let mut plan = plan.unwrap();
        for _ in 0..2 {
            let out = plan.run(&mut session, (), |_, _| {}).unwrap();
            let even: f32 = out.io.1.iter().map(|&output| out.get(output).unwrap()[0]).sum();
            assert_eq!((out.get(out.io.0).unwrap()[0], even), (600.0 * 600.0, 599.0 * 600.0));
        }
    }
}

/// On a Linux CPU these fill more than one shared buffer.
#[test]
fn weights_stay_whole_while_their_neighbours_come_and_go() {
    const VALUES: usize = 3 << 20;
    let filled = |level: usize| {
        let tensor = ggml_rs::HostTensor::from_f32("filled", [VALUES], &vec![level as f32; VALUES]).unwrap();
        (level as f32, ggml_rs::Weight::new(&device(), tensor).unwrap())
    };
    let kept: Vec<_> = (0..14).map(filled).filter(|(level, _)| level % 3.0 != 1.0).collect();
    for (level, weight) in kept {
        let ends = evaluate(&mut session(), move |g| {
            g.weight(&weight).narrow(0, 0..1).concat(g.weight(&weight).narrow(0, VALUES - 1..VALUES), 0)
        });
        assert_close(&ends.unwrap(), &Array::from_f32(&[2], &[level; 2]), 1e-9, level);
    }
}
