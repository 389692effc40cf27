//! One seed: a plan with a few programs, run under changing keys and compared with the reference.

use std::fmt;
use std::sync::Arc;

use ggml_rs::{DType, Error, Outputs, Session};

use super::bounds::{Precision, Value};
use super::coverage::{Feature, Tally};
use super::program::{Built, Program, STATES, World};
use super::stock::Stock;
use super::writer;
use crate::array::Array;
use crate::support::Rng;

/// The graphs of one plan, which share its states and its compute buffer.
pub const KEYS: usize = 3;

/// CUDA replays a captured graph from the third run with one key.
const ORDER: [usize; 6] = [0, 1, 1, 1, 2, 0];

pub struct Trial {
    rng: Rng,
    precision: Precision,
    states: [(DType, Vec<usize>); STATES],
    programs: Arc<[Program; KEYS]>,
}

fn zeros(shape: &[usize]) -> Value {
    Value::exact(Array::from_fn(shape, |_| 0.0))
}

impl Trial {
    pub fn draw(seed: u64, stock: &mut Stock) -> Self {
        // Neighbouring seeds would give overlapping streams.
        let mut rng = Rng(Rng(seed).below(usize::MAX) as u64);
        // GPUs have fused attention for heads of 40 and 64, and their quickest for keys that divide by 256.
        let cache = match rng.below(200) {
            0 => vec![rng.pick(&[256, 512]), 1, 64],
            _ => vec![rng.range(1..7), rng.range(1..3), rng.pick(&[3, 8, 8, 16, 16, 40, 64])],
        };
        let states = [writer::shape(&mut rng), cache].map(|shape| (rng.pick(&[DType::F32, DType::F16]), shape));
        let precision = Precision::of(stock.device.kind());
        let programs = Arc::new([(); KEYS].map(|()| writer::write(&mut rng, stock, empty_world(&states, precision))));
        Self { rng, precision, states, programs }
    }

    /// Gives the first disagreement with the reference.
    pub fn run(&mut self, session: &mut Session, tally: &mut Tally) -> Result<(), String> {
        let states = self.states.each_ref().map(|(dtype, shape)| session.state(*dtype, shape).unwrap());
        let (programs, shared) = (self.programs.clone(), states.clone());
        // The plan reserves for any of its graphs or for none, so its buffer must often grow.
        let first = Some(self.rng.below(2 * KEYS)).filter(|&key| key < KEYS && programs[key].refused_by.is_none());
        let plan =
            session.plan(first, move |g, key| key.map_or(Built::default(), |key| programs[key].build(g, &shared)));
        let mut plan = plan.map_err(|error| format!("planning for key {first:?} gave: {error}"))?;
        tally.graphs += KEYS;
        tally.invalid_graphs += self.programs.iter().filter(|program| program.refused_by.is_some()).count();

        let mut world = empty_world(&self.states, self.precision);
        for (run, key) in ORDER.into_iter().enumerate() {
            let (program, rng) = (&self.programs[key], &mut self.rng);
            world.data = program.sources.iter().map(|source| source.draw(rng)).collect();
            let spoilt = (!program.sources.is_empty() && rng.one_in(16)).then(|| rng.below(program.sources.len()));
            let fault = spoilt.and_then(|at| program.sources[at].spoil(&mut world.data[at], rng));
            let result = plan.run(session, Some(key), |feed, built| {
                built.sockets.iter().zip(&world.data).for_each(|(socket, data)| socket.set(feed, data));
            });
            let outcome = match (result, program.refused_by, fault) {
                (Ok(outputs), None, None) => compare(program, &outputs, &mut world, tally),
                (Err(Error::Op { op, .. }), Some(expected), _) if op == expected => {
                    tally.refused.insert(op);
                    Ok(())
                }
                (Err(Error::Op { problem, .. }), None, Some((fault, words))) if problem.contains(words) => {
                    tally.refused.insert(fault);
                    tally.bad_feeds += 1;
                    Ok(())
                }
                (result, op, fault) => Err(format!(
                    "the run gave {:?}, but the reference expects a refusal by {op:?} or for {fault:?}",
                    result.err().map(|error| error.to_string())
                )),
            };
            outcome.map_err(|problem| format!("in run {run}, with key {key}, {problem}"))?;

            for (state, (_, held)) in states.iter().zip(&mut world.states).filter(|(_, held)| !held.1.is_sharp()) {
                session.clear(state).map_err(|error| error.to_string())?;
                *held = zeros(state.shape());
            }
        }
        Ok(())
    }
}

fn empty_world(states: &[(DType, Vec<usize>); STATES], precision: Precision) -> World {
    World { states: states.each_ref().map(|(dtype, shape)| (*dtype, zeros(shape))), data: Vec::new(), precision }
}

/// Runs the reference. Once an output has agreed, later steps start from the device's values, so errors do not pile up.
fn compare(program: &Program, outputs: &Outputs<Built>, world: &mut World, tally: &mut Tally) -> Result<(), String> {
    let mut values = Vec::new();
    for (at, (step, (shape, output))) in program.steps.iter().zip(&outputs.io.results).enumerate() {
        let mut value = step.action.evaluate(world, &values).expect("a step's validity depends on no data");
        if *shape != value.array.shape {
            return Err(format!("step {at} has the shape {shape:?}, not {:?}", value.array.shape));
        }
        if let Some(output) = *output {
            let actual = Array::from_f32(shape, outputs.get(output).map_err(|error| error.to_string())?);
            if let Some(place) = value.mismatch(&actual) {
                let (actual, expected, slack) = (actual.data[place], value.array.data[place], value.slack);
                let op = step.op;
                return Err(format!("value {place} of step {at} ({op}) is {actual:e}, not {expected:e} ± {slack:.1e}"));
            }
            let agreed = tally.outputs.entry(step.op).or_default();
            *if value.is_sharp() { &mut agreed.sharp } else { &mut agreed.vague } += 1;
            value = Value::exact(actual);
            step.state.into_iter().for_each(|state| world.states[state].1 = value.clone());
            tally.valid.extend([Feature("output", None), Feature("shape", None)]);
        }
        step.source.into_iter().for_each(|source| world.hold(source, &value));
        values.push(value);
    }
    tally.runs += 1;
    tally.valid.extend(&program.features);
    Ok(())
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "states {:?}, keys in the order {ORDER:?}", self.states)?;
        self.programs.iter().enumerate().try_for_each(|(key, program)| write!(f, "key {key}:\n{program}"))
    }
}
