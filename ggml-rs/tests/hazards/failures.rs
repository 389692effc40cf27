//! A device that fails or fills up: each failure is an error, and the next request works.

use ggml_rs::testing::{Fault, StrictDevice};
use ggml_rs::{DType, Device, Error, HostTensor, Matrix, Result, Session, State, Weight};

use crate::support::{assert_clean, assert_fails, evaluate, filled, host, ramp, steps, strict, strict_with};

/// Tries `step`, and once more if it fails, which it must do exactly when the device injects a failure.
#[track_caller]
fn retried<T>(strict: &StrictDevice, mut step: impl FnMut() -> Result<T>) -> T {
    let before = strict.counts().faults;
    let first = step();
    assert_eq!(first.is_err(), strict.counts().faults > before, "{:?}", first.as_ref().err());
    first.or_else(|_| step()).unwrap()
}

/// Loads weights, and runs two plans under keys that grow. Each run has two computes with the CPU between them.
fn serve(strict: &StrictDevice) {
    let device = strict.device();
    let w = retried(strict, || Matrix::new(&device, steps(DType::F16, [3, 2])));
    let bias = retried(strict, || Weight::new(&device, host(DType::F32, &[1], &[100.0])));
    let mut session = retried(strict, || Session::new(&device));
    let state = retried(strict, || session.state(DType::F32, [1, 3]));
    let mut other = retried(strict, || session.plan((), |g, ()| (ramp(g, [2]) + 1.0).output()));
    let mut plan = retried(strict, || {
        let (w, bias, state) = (w.clone(), bias.clone(), state.clone());
        session.plan(1, move |g, rows: usize| {
            let (input, x) = g.input([rows, 2]);
            let y = (-x).linear(&w).abs().sum(0) + &bias;
            (input, g.write_rows(&state, g.constant_indices([0]), y).output())
        })
    });
    for rows in [1, 1, 50, 2, 400] {
        let sums = retried(strict, || {
            session.clear(&state)?;
            let out = plan.run(&mut session, rows, |feed, io| feed.set(io.0, &vec![1.0; 2 * rows]))?;
            Ok(out.get(out.io.1)?.to_vec())
        });
        assert_eq!(sums, [0, 2, 4].map(|step| (100 + step * rows) as f32));
        let pair =
            retried(strict, || other.run(&mut session, (), |_, _| {}).and_then(|out| Ok(out.get(*out.io)?.to_vec())));
        assert_eq!(pair, [1.0, 2.0]);
    }
}

#[test]
fn a_failure_at_every_start_allocation_and_compute_in_turn() {
    let new_device = || strict_with(|options| options.refuse("ABS"));
    let healthy = new_device();
    serve(&healthy);
    let (allocations, computes) = (healthy.counts().allocations, healthy.counts().computes);
    assert!(allocations >= 7 && computes == 15, "{:?}", healthy.counts());
    let events = [(Fault::Start, 1), (Fault::Allocation, allocations), (Fault::Compute, 15), (Fault::LateCompute, 15)];
    for (fault, count) in events {
        for nth in 1..=count {
            println!("{fault:?} {nth}");
            let strict = new_device();
            strict.fail(fault, nth);
            serve(&strict);
            assert_eq!(strict.counts().faults, 1);
            assert_clean(&strict);
        }
    }
}

/// Adds one to `counter`, by way of `step`, which is only read.
fn count(session: &mut Session, counter: &State, step: &State) -> Result<Vec<f32>> {
    let (counter, step) = (counter.clone(), step.clone());
    evaluate(session, move |g| {
        g.write_rows(&counter, g.constant_indices([0]), g.state(&counter) + g.state(&step) + 1.0)
    })
}

#[test]
fn a_failed_run_damages_only_the_states_that_it_writes() {
    for (fault, words) in [(Fault::Compute, "injected failure"), (Fault::LateCompute, "injected late failure")] {
        let strict = strict();
        let mut session = Session::new(&strict.device()).unwrap();
        let [written, read, apart] = [(); 3].map(|()| session.state(DType::F32, [1]).unwrap());
        assert_eq!(count(&mut session, &apart, &read).unwrap(), [1.0]);
        strict.fail(fault, 1);
        assert_fails(count(&mut session, &written, &read), words);

        assert_fails(count(&mut session, &written, &read), "clear it first");
        assert_fails(count(&mut session, &apart, &written), "clear it first");
        assert_eq!(count(&mut session, &apart, &read).unwrap(), [2.0]);
        session.clear(&written).unwrap();
        assert_eq!(count(&mut session, &written, &apart).unwrap(), [3.0]);
    }
}

#[test]
fn a_back_end_that_does_not_start_again_is_tried_at_the_next_request() {
    let strict = strict();
    let [mut session, mut bystander] = [(); 2].map(|()| Session::new(&strict.device()).unwrap());
    let run = |session: &mut Session| evaluate(session, |g| ramp(g, [2]) + 1.0);
    strict.fail(Fault::LateCompute, 1);
    strict.fail(Fault::Start, 1);
    assert_fails(run(&mut session), "injected late failure");
    assert_eq!(run(&mut bystander).unwrap(), [1.0, 2.0]);
    assert_fails(run(&mut session), "did not compile");
    assert_eq!(run(&mut session).unwrap(), [1.0, 2.0]);
    assert_eq!(strict.counts().backends, 2);
}

#[track_caller]
fn assert_out_of_memory<T>(result: Result<T>) {
    assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{:?}", result.err());
}

fn upload(device: &Device, bytes: usize) -> Result<Weight> {
    Weight::new(device, HostTensor::new("ballast", DType::F32, [bytes / 4], vec![0; bytes])?)
}

/// Metal grants whatever it is asked for, and fails or thrashes later.
#[test]
fn the_working_set_is_never_left_exceeded() {
    const BUDGET: usize = 4 << 20;
    let strict = strict_with(|options| options.budget(BUDGET).overcommit());
    let (device, mut session) = (strict.device(), Session::new(&strict.device()).unwrap());
    assert_out_of_memory(upload(&device, BUDGET + 32));
    assert_out_of_memory(session.state(DType::F16, [BUDGET]));
    let small: Vec<_> = (0..100).map_while(|_| upload(&device, BUDGET / 64).ok()).collect();
    assert_eq!((small.len(), strict.counts().peak_bytes, device.memory().unwrap().available), (64, BUDGET, 0));
    drop(small);

    let _weights = upload(&device, BUDGET / 2).unwrap();
    let sum = |session: &mut Session, largest| session.plan(largest, |g, size| filled(g, [size], 1.0).sum(0).output());
    assert_out_of_memory(sum(&mut session, BUDGET / 8));
    let mut plan = sum(&mut session, 16).unwrap();
    assert_out_of_memory(plan.run(&mut session, BUDGET / 8, |_, _| {}));
    assert_eq!((strict.counts().bytes, strict.counts().computes), (BUDGET / 2, 0));
    let out = plan.run(&mut session, BUDGET / 16, |_, _| {}).unwrap();
    assert_eq!(out.get(*out.io).unwrap(), [(BUDGET / 16) as f32]);
}

#[test]
fn a_full_device_works_again_once_there_is_room() {
    let strict = strict_with(|options| options.budget(1 << 20));
    let (device, mut session) = (strict.device(), Session::new(&strict.device()).unwrap());
    let ballast = upload(&device, 1 << 20).unwrap();
    assert_out_of_memory(upload(&device, 4));
    assert_fails(evaluate(&mut session, |g| ramp(g, [2]) + 1.0), "compute buffer");
    drop(ballast);
    assert_eq!(evaluate(&mut session, |g| ramp(g, [2]) + 1.0).unwrap(), [1.0, 2.0]);
}
