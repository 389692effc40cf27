//! Seeded random graphs: an invalid one must end in an error, and a valid one must agree with the reference.
//!
//! `GGML_RANDOM_GRAPHS` sets how many are tried, and `GGML_RANDOM_SEED` where they start.

mod program;

use std::sync::Arc;

use ggml_rs::{DType, Error, Session};

use crate::array::Array;
use crate::support::{Rng, product_tolerance, session, two_threads, visible};
use program::{Data, Fed, Program, Scope, World};

/// The graphs of one plan, which share its states and its compute buffer.
const KEYS: usize = 3;

/// Beyond this, rounding hides mistakes.
const LARGEST_COMPARED: f64 = 50.0;

#[derive(Debug, Default)]
struct Tally {
    agreed: usize,
    invalid: usize,
    stale: usize,
    too_large: usize,
}

fn try_plan(session: &mut Session, seed: u64, tally: &mut Tally) {
    let mut rng = Rng(seed);
    let dtype = rng.pick(&[DType::F32, DType::F16]);
    let shapes = [program::shape(&mut rng), vec![rng.range(1..6), rng.range(1..3), 8]];
    let states = shapes.each_ref().map(|shape| session.state(dtype, shape).unwrap());
    let mut held = shapes.map(|shape| Array::from_fn(&shape, |_| 0.0));
    let programs = Arc::new([(); KEYS].map(|()| Program::random(&mut rng, &held, dtype)));

    let recipes = programs.clone();
    let plan = session.plan(None, move |g, key: Option<usize>| {
        let mut scope = Scope { g, states: states.clone(), tensors: Vec::new(), inputs: Vec::new() };
        let outputs = key.map_or(Vec::new(), |key| recipes[key].build(&mut scope));
        (scope.inputs, outputs)
    });
    let mut plan = plan.unwrap();

    let mut largest = 1.0;
    for key in [0, 0, 1, 2, 2, 0] {
        let (program, mut world) = (&programs[key], World::new(Rng(rng.below(1 << 30) as u64), held.clone(), dtype));
        let valid = program.evaluate(&mut world);
        let result = plan.run(session, Some(key), |feed, (inputs, _)| {
            for pair in inputs.iter().zip(&world.data) {
                match pair {
                    (&Fed::Values(input), Data::Values(values)) => feed.set(input, &values.to_f32()),
                    (&Fed::Rows(input), Data::Rows(rows)) => feed.set(input, rows),
                    (&Fed::Mask(input), Data::Values(mask)) => feed.set(input, &visible(mask)),
                    _ => unreachable!("both sides declare the same inputs"),
                }
            }
        });
        let case = || format!("seed {seed}, key {key}, {dtype} states\n{program}");
        let out = match result {
            Ok(out) if valid => out,
            Err(Error::Op { .. }) if !valid => {
                tally.invalid += 1;
                continue;
            }
            Err(error) if program.may_be_stale && error.to_string().contains("written since") => {
                tally.stale += 1;
                continue;
            }
            other => panic!("valid: {valid}, but the run gave {:?}; {}", other.err(), case()),
        };
        largest = world.arrays.iter().map(Array::largest).fold(largest, f64::max);
        if largest > LARGEST_COMPARED {
            tally.too_large += 1;
            return;
        }
        let limit = largest * if dtype == DType::F16 { 1e-2 } else { 1e-4f64.max(2.0 * product_tolerance()) };
        for (step, shape, output) in &out.io.1 {
            let (actual, expected) = (Array::from_f32(shape, out.get(*output).unwrap()), &world.arrays[*step]);
            let close = actual.data.iter().zip(&expected.data).all(|(a, b)| (a - b).abs() <= limit);
            assert!(close && actual.shape == expected.shape, "step {step}: {actual:?}, not {expected:?}; {}", case());
        }
        (held, tally.agreed) = (world.states, tally.agreed + 1);
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn try_graphs(mut session: Session, count: u64) {
    let (first, mut tally) = (setting("GGML_RANDOM_SEED", 0), Tally::default());
    (first..first + count.div_ceil(KEYS as u64)).for_each(|seed| try_plan(&mut session, seed, &mut tally));
    println!("runs of {count} graphs: {tally:?}");
    assert!(count < 1000 || tally.agreed > count as usize && tally.invalid > 0 && tally.stale > 0, "{tally:?}");
}

#[test]
fn random_graphs() {
    try_graphs(session(), setting("GGML_RANDOM_GRAPHS", 3000));
}

#[test]
fn random_graphs_on_two_threads() {
    try_graphs(two_threads(), setting("GGML_RANDOM_GRAPHS", 3000) / 500);
}
