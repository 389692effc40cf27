//! Runs one half of the codec for the streams in its slots.

use std::fmt;
use std::sync::Arc;

use ggml_common::Result;
use ggml_rs::{Input, Output, Plan, PlanStats, Session};

use crate::model::Half;
use crate::step::{Lane, Memory, Step, StepInputs};
use crate::{Mimi, refuse};

const MAX_SLOTS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
struct Key {
    lanes: usize,
    /// The values that each lane takes.
    length: usize,
}

struct Io<T> {
    step: StepInputs,
    values: Vec<Input<T>>,
    result: Output,
}

pub(crate) struct Runner<H: Half> {
    session: Session,
    plan: Plan<Key, Io<H::Value>>,
    memory: Arc<Memory>,
    /// The values that make one frame.
    pub(crate) frame: usize,
    frame_positions: usize,
    /// How far each slot's stream has come.
    positions: Vec<u64>,
    /// Whether a run has failed since the memory was cleared.
    is_damaged: bool,
}

impl<H: Half> Runner<H> {
    /// Reserves memory for `frames` frames of every slot in one run.
    pub(crate) fn new(mimi: &Mimi, half: &Arc<H>, slots: usize, frames: usize, codebooks: usize) -> Result<Self> {
        if !(1..=mimi.codebooks()).contains(&codebooks) {
            return refuse(format!("this codec takes from 1 to {} codebooks, not {codebooks}", mimi.codebooks()));
        }
        if !(1..=MAX_SLOTS).contains(&slots) {
            return refuse(format!("a batch has from 1 to {MAX_SLOTS} slots, not {slots}"));
        }
        let mut session = Session::new(&mimi.device)?;
        let memory = Arc::new(Memory::new(&mut session, &mimi.config, half.tails(), slots)?);
        let (frame, frame_positions) = (H::frame(&mimi.config, codebooks), mimi.config.positions);
        let (half, shared) = (half.clone(), memory.clone());
        let plan = session.plan(Key { lanes: slots, length: frames * frame }, move |g, Key { lanes, length }| {
            let (inputs, step) = Step::new(g, &shared, lanes, (length * frame_positions).div_ceil(frame));
            let (values, result) = half.forward(&step, length, codebooks);
            Io { step: inputs, values, result: result.output() }
        })?;
        Ok(Self { session, plan, memory, frame, frame_positions, positions: vec![0; slots], is_damaged: false })
    }

    /// Gives each slot's result, in the order of `work`. Every slot has as many values, and has been checked.
    ///
    /// If the run fails, every stream is reset.
    pub(crate) fn run(&mut self, work: &[(usize, &[H::Value])]) -> Result<Vec<Vec<f32>>> {
        let Some(length) = work.first().map(|(_, values)| values.len()) else { return Ok(Vec::new()) };
        let results = self.compute(work, length).inspect_err(|_| {
            self.is_damaged = true;
            self.positions.fill(0);
        })?;
        let time = (length * self.frame_positions).div_ceil(self.frame) as u64;
        work.iter().for_each(|&(slot, _)| self.positions[slot] += time);
        Ok(results)
    }

    fn compute(&mut self, work: &[(usize, &[H::Value])], length: usize) -> Result<Vec<Vec<f32>>> {
        if self.is_damaged {
            self.memory.states().try_for_each(|state| self.session.clear(state))?;
            self.is_damaged = false;
        }
        // A GPU replays a graph that stays the same, and hardly notices idle lanes. A CPU pays for each.
        let fills = self.session.device().capabilities().is_launch_bound;
        let (mut lanes, mut values) = (Vec::new(), Vec::new());
        for (slot, &position) in self.positions.iter().enumerate() {
            let given = work.iter().find(|(own, _)| *own == slot).map(|&(_, values)| values);
            if given.is_some() || fills {
                lanes.push(Lane { slot, position, is_idle: given.is_none() });
                values.extend_from_slice(given.unwrap_or_default());
                values.resize(lanes.len() * length, H::Value::default());
            }
        }

        let out = self.plan.run(&mut self.session, Key { lanes: lanes.len(), length }, |feed, io| {
            io.step.set(feed, &self.memory, &lanes);
            for (at, &input) in io.values.iter().enumerate() {
                feed.set(input, &values[at..].iter().step_by(io.values.len()).copied().collect::<Vec<_>>());
            }
        })?;
        let all = out.get(out.io.result)?;
        let each = all.len() / lanes.len();
        let of_slot = |slot| all[lanes.partition_point(|lane| lane.slot < slot) * each..][..each].to_vec();
        let results: Vec<_> = work.iter().map(|&(slot, _)| of_slot(slot)).collect();
        if !results.iter().flatten().all(|value| value.is_finite()) {
            return refuse("the codec gave values that are not finite: its weights may be damaged".into());
        }
        Ok(results)
    }

    /// The next frame in `slot` begins a stream. Nothing is cleared, as what the last one left is never read.
    pub(crate) fn reset(&mut self, slot: usize) {
        self.positions[slot] = 0;
    }

    /// The values that `slot`'s stream has taken.
    pub(crate) fn taken(&self, slot: usize) -> u64 {
        self.positions[slot] / self.frame_positions as u64 * self.frame as u64
    }

    pub(crate) fn slots(&self) -> usize {
        self.positions.len()
    }

    pub(crate) fn state_bytes(&self) -> usize {
        self.memory.states().map(|state| state.shape().iter().product::<usize>() * size_of::<f32>()).sum()
    }

    pub(crate) fn stats(&self) -> PlanStats {
        self.plan.stats()
    }
}

impl<H: Half> fmt::Debug for Runner<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("positions", &self.positions).finish_non_exhaustive()
    }
}

/// A graph gives codes as whole numbers in F32.
pub(crate) fn as_codes(values: Vec<f32>) -> Vec<u32> {
    values.into_iter().map(|code| code.round() as u32).collect()
}
