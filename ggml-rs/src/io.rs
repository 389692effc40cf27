//! Data on its way into and out of a run.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::panic::Location;

use crate::error::{Checked, require};
use crate::ffi::{Received, Scheduler};
use crate::{Error, Result};

/// Names an input of one build of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Input<T> {
    pub(crate) graph: u64,
    pub(crate) slot: usize,
    pub(crate) element: PhantomData<T>,
}

/// Names an output of one build of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub(crate) graph: u64,
    pub(crate) slot: usize,
}

/// What the data for one input must satisfy.
pub struct InputRule {
    pub(crate) shape: Vec<usize>,
    /// Indices lie below this.
    pub(crate) bound: usize,
    /// Indices choose rows to write, so a repeat would be a race.
    pub(crate) distinct: bool,
    pub(crate) declared: &'static Location<'static>,
}

/// What an input holds: `f32` for a tensor, `u32` for indices and `bool` for a mask.
pub trait Element: Encode {}
impl<T: Encode> Element for T {}

/// Checks values, and gives them as the device stores them. Not exported, which seals [`Element`].
pub trait Encode: Copy {
    fn encode<'v>(values: &'v [Self], rule: &InputRule) -> Checked<Cow<'v, [u8]>>;
}

impl Encode for f32 {
    fn encode<'v>(values: &'v [Self], _: &InputRule) -> Checked<Cow<'v, [u8]>> {
        Ok(Cow::Borrowed(bytemuck::cast_slice(values)))
    }
}

impl Encode for u32 {
    fn encode<'v>(values: &'v [Self], rule: &InputRule) -> Checked<Cow<'v, [u8]>> {
        check_indices(values, rule.bound)?;
        if rule.distinct {
            let mut sorted = values.to_vec();
            sorted.sort_unstable();
            if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(format!("row {} would be written twice", pair[0]));
            }
        }
        Ok(Cow::Borrowed(bytemuck::cast_slice(values)))
    }
}

pub(crate) fn check_indices(values: &[u32], bound: usize) -> Checked<()> {
    match values.iter().position(|&index| index as usize >= bound) {
        Some(at) => Err(format!("index {} at position {at} is not below {bound}", values[at])),
        None => Ok(()),
    }
}

impl Encode for bool {
    fn encode<'v>(values: &'v [Self], rule: &InputRule) -> Checked<Cow<'v, [u8]>> {
        const F16_NEGATIVE_INFINITY: u16 = 0xfc00;
        let keys = rule.shape[rule.shape.len() - 1];
        if let Some(row) = values.chunks(keys).position(|row| !row.contains(&true)) {
            return Err(format!("row {row} of the mask hides every key, which leaves attention undefined"));
        }
        let biases = values.iter().map(|&visible| if visible { 0 } else { F16_NEGATIVE_INFINITY }.to_ne_bytes());
        Ok(Cow::Owned(biases.collect::<Vec<_>>().into_flattened()))
    }
}

/// Takes one run's inputs. A mistake is returned by [`Plan::run`](crate::Plan::run), which then computes nothing.
pub struct Feed<'p> {
    graph: u64,
    rules: &'p [InputRule],
    scheduler: &'p mut Scheduler,
    fed: Vec<bool>,
    error: Option<Error>,
}

impl<'p> Feed<'p> {
    pub(crate) fn new(graph: u64, rules: &'p [InputRule], scheduler: &'p mut Scheduler) -> Self {
        Self { graph, rules, scheduler, fed: vec![false; rules.len()], error: None }
    }

    /// Sets every value of `input`, in row-major order.
    #[track_caller]
    pub fn set<T: Element>(&mut self, input: Input<T>, values: &[T]) {
        if self.error.is_none() {
            self.error = self.upload(input, values, Location::caller()).err();
        }
    }

    fn upload<T: Element>(&mut self, input: Input<T>, values: &[T], location: &'static Location) -> Result<()> {
        let wrong = |operands, problem| Error::Op { op: "set", operands, problem, location };
        if input.graph != self.graph {
            return Err(wrong("input".into(), "the input belongs to another graph".into()));
        }
        let rule = &self.rules[input.slot];
        let encoded = || {
            let (needed, given) = (rule.shape.iter().product::<usize>(), values.len());
            require!(needed == given, "the input takes {needed} values, not {given}");
            T::encode(values, rule)
        };
        let bytes = encoded().map_err(|problem| wrong(format!("input {:?}", rule.shape), problem))?;
        self.fed[input.slot] = true;
        self.scheduler.set_input(input.slot, &bytes)
    }

    pub(crate) fn finish(self) -> Result<()> {
        let unset = self.fed.iter().position(|fed| !fed).map(|slot| {
            let rule = &self.rules[slot];
            let problem = "this input was not set for the run".into();
            Error::Op { op: "input", operands: format!("{:?}", rule.shape), problem, location: rule.declared }
        });
        self.error.or(unset).map_or(Ok(()), Err)
    }
}

/// One run's results, in host memory.
#[derive(Debug)]
pub struct Outputs<'p, Io> {
    /// The handles that the plan's closure returned.
    pub io: &'p Io,
    graph: u64,
    results: &'p [Received],
}

impl<'p, Io> Outputs<'p, Io> {
    pub(crate) fn new(io: &'p Io, graph: u64, results: &'p [Received]) -> Self {
        Self { io, graph, results }
    }

    /// The values of `output`, in row-major order.
    #[track_caller]
    pub fn get(&self, output: Output) -> Result<&'p [f32]> {
        if output.graph != self.graph {
            let problem = "the output belongs to another graph".into();
            return Err(Error::Op { op: "get", operands: "output".into(), problem, location: Location::caller() });
        }
        Ok(self.results[output.slot].values())
    }
}
