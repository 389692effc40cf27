//! A list of steps, each written twice: for the reference and for a graph.

use std::cell::Cell;
use std::fmt::{self, Debug};

use ggml_rs::{DType, Graph, Index, Mask, Output, State, Tensor};

use super::bounds::{Precision, Value};
use super::coverage::Feature;
use super::feeds::{Data, Handle, Socket, Source};
use crate::array::Array;

/// How many states each plan has.
pub const STATES: usize = 2;

/// What the reference's steps see, beside their operands.
pub struct World {
    pub states: [(DType, Value); STATES],
    pub data: Vec<Data>,
    pub precision: Precision,
}

impl World {
    pub fn values(&self, source: usize) -> &Array {
        let Data::Values(values) = &self.data[source] else { panic!("source {source} has no values") };
        values
    }

    pub fn rows(&self, source: usize) -> &[u32] {
        let Data::Rows(rows) = &self.data[source] else { panic!("source {source} has no rows") };
        rows
    }

    /// What `op` makes of any indices. Nothing is known of that if they are only a guess.
    pub fn with_rows(&self, source: usize, op: impl FnOnce(&[u32]) -> Option<Value>) -> Option<Value> {
        match &self.data[source] {
            Data::Guess(rows) => Some(Value::new(op(rows)?.array, f64::INFINITY)),
            _ => op(self.rows(source)),
        }
    }

    /// Gives a computed source its indices.
    pub fn hold(&mut self, source: usize, positions: &Value) {
        let rows = positions.array.data.iter().map(|&position| position as u32).collect();
        self.data[source] = if positions.slack == 0.0 { Data::Rows(rows) } else { Data::Guess(rows) };
    }
}

/// What a graph's steps see, beside their operands.
pub struct Scope<'g> {
    pub g: Graph<'g>,
    pub states: [State; STATES],
    handles: Vec<Cell<Handle<'g>>>,
}

impl<'g> Scope<'g> {
    pub fn tensor(&self, source: usize) -> Tensor<'g> {
        let (Handle::Tensor(tensor) | Handle::Ranked(tensor, _)) = self.handles[source].get() else {
            panic!("source {source} is no tensor")
        };
        tensor
    }

    pub fn index(&self, source: usize) -> Index<'g> {
        self.handles[source].get().index()
    }

    /// Gives a computed source its handle. A step that is refused has no source.
    pub fn hold(&self, source: usize, handle: Handle<'g>) {
        self.handles.get(source).into_iter().for_each(|held| held.set(handle));
    }

    pub fn mask(&self, source: usize) -> Mask<'g> {
        let Handle::Mask(mask) = self.handles[source].get() else { panic!("source {source} is no mask") };
        mask
    }
}

/// Gives `None` if the operands or the settings are invalid.
pub type Reference<S, const N: usize> = fn(&mut World, [&Value; N], &S) -> Option<Value>;
pub type Build<S, const N: usize> = for<'g> fn(&Scope<'g>, [Tensor<'g>; N], &S) -> Tensor<'g>;

/// An op on `N` earlier steps.
pub struct Call<S, const N: usize> {
    pub operands: [usize; N],
    pub settings: S,
    pub reference: Reference<S, N>,
    pub build: Build<S, N>,
}

/// A [`Call`] of any kind.
pub trait Action: fmt::Display + Send + Sync {
    fn evaluate(&self, world: &mut World, earlier: &[Value]) -> Option<Value>;
    fn build<'g>(&self, scope: &Scope<'g>, earlier: &[Tensor<'g>]) -> Tensor<'g>;
}

impl<S: Debug + Send + Sync, const N: usize> Action for Call<S, N> {
    fn evaluate(&self, world: &mut World, earlier: &[Value]) -> Option<Value> {
        let operands = self.operands.map(|step| &earlier[step]);
        let mut value = (self.reference)(world, operands, &self.settings)?;
        if operands.iter().any(|operand| operand.slack.is_infinite()) {
            value.slack = f64::INFINITY;
        }
        Some(value)
    }

    fn build<'g>(&self, scope: &Scope<'g>, earlier: &[Tensor<'g>]) -> Tensor<'g> {
        (self.build)(scope, self.operands.map(|step| earlier[step]), &self.settings)
    }
}

impl<S: Debug, const N: usize> fmt::Display for Call<S, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "of {:?} with {:?}", self.operands, self.settings)
    }
}

pub struct Step {
    pub op: &'static str,
    pub action: Box<dyn Action>,
    pub shape: Vec<usize>,
    pub is_output: bool,
    /// The state that this step's result is the whole of.
    pub state: Option<usize>,
    /// The source whose indices this step's result is.
    pub source: Option<usize>,
}

#[derive(Default)]
pub struct Program {
    pub sources: Vec<Source>,
    pub steps: Vec<Step>,
    /// The op that must refuse the last step.
    pub refused_by: Option<&'static str>,
    pub features: Vec<Feature>,
}

/// The handles of one build of a program.
#[derive(Default)]
pub struct Built {
    pub sockets: Vec<Socket>,
    /// By step: its shape, and its output if it is one.
    pub results: Vec<(Vec<usize>, Option<Output>)>,
}

impl Program {
    pub fn build(&self, g: Graph<'_>, states: &[State; STATES]) -> Built {
        let (sockets, handles) = self
            .sources
            .iter()
            .map(|source| source.declare(g))
            .map(|(socket, handle)| (socket, Cell::new(handle)))
            .unzip();
        let (scope, mut tensors) = (Scope { g, states: states.clone(), handles }, Vec::new());
        let results = self.steps.iter().map(|step| {
            let tensor = step.action.build(&scope, &tensors);
            tensors.push(tensor);
            (tensor.shape(), step.is_output.then(|| tensor.output()))
        });
        Built { sockets, results: results.collect() }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, source) in self.sources.iter().enumerate() {
            writeln!(f, "  source {at}: {source:?}")?;
        }
        for (at, Step { op, action, shape, is_output, .. }) in self.steps.iter().enumerate() {
            writeln!(f, "  {at}: {op} {action} gives {shape:?}{}", if *is_output { ", an output" } else { "" })?;
        }
        self.refused_by.map_or(Ok(()), |op| writeln!(f, "  `{op}` must refuse the last step"))
    }
}
