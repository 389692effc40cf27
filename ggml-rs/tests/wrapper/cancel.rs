//! Cancelling runs.

use ggml_rs::{Cancel, DType, Device, Error, Session};

use crate::support::{assert_fails, session};

#[test]
fn a_raised_flag_ends_only_the_work_that_watches_it() {
    let (mut session, cancel) = (session(), Cancel::default());
    let mut plan = session.plan((), |g, ()| g.constant([1], &[3.0]).square().output()).unwrap();
    let mut run = || plan.run(&mut session, (), |_, _| {}).map(|out| out.get(*out.io).unwrap()[0]);
    assert_eq!(cancel.watch(&mut run).unwrap(), 9.0);
    cancel.clone().request();
    assert!(matches!(cancel.watch(&mut run), Err(Error::Cancelled)));
    assert!(matches!(cancel.watch(|| Cancel::default().watch(&mut run)), Err(Error::Cancelled)));
    assert_eq!(run().unwrap(), 9.0);
}

#[test]
fn the_cpu_stops_inside_a_graph() {
    for threads in [1, 2] {
        let mut session = Session::new(&Device::cpu().unwrap().with_threads(threads)).unwrap();
        let (state, cancel) = (session.state(DType::F32, [1]).unwrap(), Cancel::default());
        let count = state.clone();
        let plan = session.plan((), move |g, ()| {
            g.write_rows(&count, g.constant_indices([0]), g.state(&count) + g.constant([1], &[1.0])).output()
        });
        let mut plan = plan.unwrap();
        // Feeding comes after the run's first look at the flag.
        let cancelled = cancel.watch(|| plan.run(&mut session, (), |_, _| cancel.request()).map(drop));
        assert!(matches!(cancelled, Err(Error::Cancelled)));
        assert_fails(plan.run(&mut session, (), |_, _| {}), "clear it first");
        session.clear(&state).unwrap();
        let out = plan.run(&mut session, (), |_, _| {}).unwrap();
        assert_eq!(out.get(*out.io).unwrap(), [1.0]);
    }
}
