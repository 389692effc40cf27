//! Draws a program step by step. The reference says which steps are valid; the ops are in the modules beside this.

use std::fmt::Debug;

use ggml_rs::DType;

use super::bounds::Value;
use super::coverage::Feature;
use super::feeds::{Source, rows};
use super::program::{Action, Build, Call, Program, Reference, STATES, Step, World};
use super::stock::Stock;
use super::{arithmetic, layers, leaves, moves, rankings, reductions, windows};
use crate::support::Rng;

/// Larger results are used only in part, which keeps the reference quick.
const MAX_VALUES: usize = 800;

/// Adds an op on a step, with the operands that it needs, and gives the new step if it is valid.
pub type Extend = fn(&mut Writer, usize) -> Option<usize>;

/// What a step is, beside its values.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// The state whose memory it may share, and whether it surely does.
    views: Option<(usize, bool)>,
    /// Whether that state has been written since.
    stale: bool,
    used: bool,
}

pub struct Writer<'w> {
    pub rng: &'w mut Rng,
    pub stock: &'w mut Stock,
    pub world: World,
    pub program: Program,
    values: Vec<Value>,
    facts: Vec<Facts>,
    /// Whether the program is to end in an invalid step, and this is the time for it.
    erring: bool,
}

pub fn write(rng: &mut Rng, stock: &mut Stock, world: World) -> Program {
    let (program, values, facts) = (Program::default(), Vec::new(), Vec::new());
    let mut writer = Writer { rng, stock, world, program, values, facts, erring: false };
    let first = shape(writer.rng);
    leaves::leaf(&mut writer, first);
    let invalid = writer.rng.one_in(6);
    for _ in 0..writer.rng.range(1..if invalid { 5 } else { 14 }) {
        writer.extend();
    }
    writer.erring = invalid;
    while invalid && writer.program.refused_by.is_none() {
        writer.extend();
    }

    // Fused kernels need results that are no outputs, and a result that nothing needs is never computed.
    let Writer { mut program, facts, rng, .. } = writer;
    for (step, facts) in program.steps.iter_mut().zip(facts) {
        step.is_output = if facts.used { rng.one_in(4) } else { !rng.one_in(16) };
    }
    program
}

pub fn shape(rng: &mut Rng) -> Vec<usize> {
    let width = rng.pick(&[1, 2, 3, 4, 4, 6, 8, 8, 8, 16, 17, 32]);
    let mut shape: Vec<_> = (0..rng.below(4)).map(|_| rng.range(1..if width > 8 { 3 } else { 4 })).collect();
    shape.push(width);
    shape
}

impl Writer<'_> {
    fn extend(&mut self) {
        let usable: Vec<_> = self.fresh().filter(|&step| self.values[step].array.data.len() <= MAX_VALUES).collect();
        let x = usable[self.rng.below(usable.len()).max(self.rng.below(usable.len()))];
        let family = match self.rng.below(24) {
            0..6 => moves::OPS,
            6..12 => arithmetic::OPS,
            12..16 => layers::OPS,
            16..19 => leaves::OPS,
            19..21 => reductions::OPS,
            21..23 => windows::OPS,
            _ => rankings::OPS,
        };
        self.rng.pick(family)(self, x);
    }

    /// Adds a step if it is valid, or if it is time for one that is not.
    pub fn step<S: Debug + Send + Sync + 'static, const N: usize>(
        &mut self,
        op: &'static str,
        operands: [usize; N],
        settings: S,
        reference: Reference<S, N>,
        build: Build<S, N>,
    ) -> Option<usize> {
        if self.program.refused_by.is_some() {
            return None;
        }
        let action = Box::new(Call { operands, settings, reference, build });
        let value = action.evaluate(&mut self.world, &self.values);
        if value.is_none() && !self.erring {
            return None;
        }
        let shape = value.as_ref().map_or(Vec::new(), |value| value.array.shape.clone());
        self.program.steps.push(Step { op, action, shape, is_output: false, state: None, source: None });
        self.program.refused_by = value.is_none().then_some(op);
        self.values.push(value?);
        self.note(op, None);

        operands.iter().for_each(|&operand| self.facts[operand].used = true);
        let viewed = operands.first().and_then(|&operand| self.facts[operand].views);
        let views = match op {
            "narrow" | "split" | "permute" | "transpose" => viewed,
            "reshape" | "split_last" | "merge_last" | "unsqueeze" | "expand" | "pad" | "dim" | "dims" => {
                viewed.map(|(state, _)| (state, false))
            }
            _ => None,
        };
        self.facts.push(Facts { views, ..Facts::default() });
        Some(self.values.len() - 1)
    }

    /// Records that the program has a feature, for the check that every one is drawn.
    pub fn note(&mut self, name: &'static str, dtype: Option<DType>) {
        self.program.features.push(Feature(name, dtype));
    }

    /// Records each feature that holds.
    pub fn note_all(&mut self, features: impl IntoIterator<Item = (&'static str, bool)>) {
        features.into_iter().filter(|feature| feature.1).for_each(|(name, _)| self.note(name, None));
    }

    /// Records a feature if `source` is computed.
    pub fn note_indices(&mut self, source: usize, name: &'static str) {
        self.note_all([(name, matches!(self.program.sources[source], Source::Computed { .. }))]);
    }

    /// Whether to get this detail wrong.
    pub fn slip(&mut self) -> bool {
        self.erring && self.rng.one_in(2)
    }

    pub fn shape(&self, step: usize) -> Vec<usize> {
        self.values[step].array.shape.clone()
    }

    /// An axis of `step`, counted from either end.
    pub fn axis(&mut self, step: usize) -> isize {
        let rank = self.values[step].array.rank();
        if self.slip() {
            return self.rng.pick(&[rank as isize, -1 - rank as isize, isize::MIN]);
        }
        self.rng.below(2 * rank) as isize - rank as isize
    }

    /// Marks `step` as the whole of a state. If it wrote the state, earlier views may no longer be used.
    pub fn is_state(&mut self, step: usize, state: usize, written: bool) {
        assert!(state < STATES);
        for facts in self.facts.iter_mut().filter(|facts| facts.views.is_some_and(|(viewed, _)| viewed == state)) {
            facts.stale |= written;
        }
        (self.facts[step].views, self.program.steps[step].state) = (Some((state, true)), Some(state));
    }

    /// Makes the positions that `step` gives, which lie below `bound`, the next source.
    pub fn is_source(&mut self, step: usize, bound: usize) {
        let source = self.source(Source::Computed { shape: self.shape(step), bound });
        self.world.hold(source, &self.values[step]);
        self.program.steps[step].source = Some(source);
        // Most stay outputs, as only then is it known how a near tie fell.
        self.facts[step].used = self.rng.one_in(3);
    }

    fn fresh(&self) -> impl Iterator<Item = usize> {
        (0..self.values.len()).filter(|&step| !self.facts[step].stale)
    }

    /// A step that has `shape`, unless this is a slip: part of an earlier one, or of a new leaf.
    pub fn operand(&mut self, shape: &[usize]) -> Option<usize> {
        let mut shape = shape.to_vec();
        if self.slip() {
            let axis = self.rng.below(shape.len());
            shape[axis] += 1;
        }
        let holds = |have: &[usize]| have.len() == shape.len() && have.iter().zip(&shape).all(|(a, b)| a >= b);
        let earlier: Vec<_> = self.fresh().filter(|&step| holds(&self.values[step].array.shape)).collect();
        let mut x = if earlier.is_empty() || self.rng.one_in(4) {
            let wider = shape.iter().map(|size| size + usize::from(self.rng.one_in(6))).collect();
            leaves::leaf(self, wider)?
        } else {
            self.rng.pick(&earlier)
        };
        for (axis, size) in shape.into_iter().enumerate() {
            let spare = self.values[x].array.shape[axis] - size;
            if spare > 0 {
                let start = self.rng.below(spare + 1);
                x = moves::narrow(self, x, axis as isize, start..start + size)?;
            }
        }
        Some(x)
    }

    pub fn source(&mut self, source: Source) -> usize {
        // Indices are distinct here, as a later step may want to write by them.
        let drawn = match source {
            Source::Rows { count, bound, .. } => Source::Rows { count, bound, written: true }.draw(self.rng),
            _ => source.draw(self.rng),
        };
        self.note(source.op(), None);
        self.world.data.push(drawn);
        self.program.sources.push(source);
        self.program.sources.len() - 1
    }

    /// A source of `count` indices below `bound`, unless this is a slip, with its own bound. It may be in use already.
    pub fn indices(&mut self, count: usize, bound: usize, distinct: bool) -> (usize, usize) {
        let bound = bound + usize::from(self.slip());
        let fits = |source: &Source| source.count_and_bound().is_some_and(|have| have.0 == count && have.1 <= bound);
        let earlier = self.program.sources.iter().position(fits).filter(|_| self.rng.one_in(2));
        let computes = earlier.is_none() && self.rng.one_in(3) && (!distinct || self.slip());
        let source = match if computes { rankings::computed(self, count, bound) } else { earlier } {
            Some(source) => source,
            _ if self.rng.one_in(3) => {
                let distinct = distinct && !self.slip();
                let fixed = Source::FixedRows(rows(self.rng, count, bound, distinct));
                self.source(fixed)
            }
            _ => self.source(Source::Rows { count, bound, written: false }),
        };
        (source, self.program.sources[source].count_and_bound().unwrap().1)
    }
}
