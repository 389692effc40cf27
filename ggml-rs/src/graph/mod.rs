//! The public ops. Each checks its operands and records nodes that are the same for every device.

mod attention;
mod conv;
mod custom;
mod delta_rule;
mod elementwise;
mod leaves;
mod lstm;
mod pool;
mod products;
mod recording;
mod reduce;
mod rope;
mod shape;

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

pub use attention::AttendOptions;
pub use conv::{Conv1dOptions, Conv2dOptions};
pub use lstm::{Lstm, LstmState};
pub use pool::Interpolation;
pub(crate) use recording::{Recording, StateUse};
pub use rope::{Rope, Yarn};

use crate::error::Checked;
use crate::ir::{Origin, View};
use crate::{Error, Result, Session, Weight};

/// Views make no node, so a loop of them needs a limit of its own.
const MAX_OPS: usize = 500_000;

/// The graph that a [`Session::plan`] closure is building.
///
/// `'g` is unique to one call of the closure, so handles cannot leave it or meet those of another graph.
#[derive(Clone, Copy)]
pub struct Graph<'g> {
    recording: &'g RefCell<Recording>,
    invariant: PhantomData<fn(&'g ()) -> &'g ()>,
}

/// A handle to `f32` values in a graph. It has no data to read or write: see [`Graph::input`] and [`Tensor::output`].
///
/// Axes are numbered from 0, or from -1 at the end. After a mistake, every op gives a placeholder of shape `[1]`.
#[derive(Clone, Copy)]
#[must_use = "an op changes nothing in place"]
pub struct Tensor<'g> {
    graph: Graph<'g>,
    /// A place in `Recording::values`, or `None` after a mistake.
    value: Option<usize>,
}

/// Row numbers or positions, all known to lie below a bound.
///
/// They come from the host as a list, or from [`Tensor::argmax`] and [`Tensor::top_k`]. An op that wants a list takes
/// those in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Index<'g> {
    tensor: Tensor<'g>,
    bound: usize,
    /// Whether they are known to be distinct. Those of an input are checked when they are fed.
    distinct: bool,
}

/// Which keys each query may attend to.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'g> {
    visible: Tensor<'g>,
    order: Option<Tensor<'g>>,
}

/// What can stand beside a [`Tensor`] in an op: another tensor, or a [`Weight`].
pub trait Operand<'g> {
    /// This operand as a tensor of `graph`.
    #[track_caller]
    fn into_tensor(self, graph: Graph<'g>) -> Tensor<'g>;
}

impl<'g> Operand<'g> for Tensor<'g> {
    fn into_tensor(self, _: Graph<'g>) -> Self {
        self
    }
}

impl<'g> Operand<'g> for &Weight {
    fn into_tensor(self, graph: Graph<'g>) -> Tensor<'g> {
        graph.weight(self)
    }
}

impl<'g> Graph<'g> {
    pub(crate) fn record<Io>(
        session: &Session,
        build: impl for<'a> FnOnce(Graph<'a>) -> Io,
    ) -> Result<(Recording, Io)> {
        let recording = RefCell::new(Recording::new(session));
        let io = build(Graph { recording: &recording, invariant: PhantomData });
        let mut recording = recording.into_inner();
        recording.error.take().map_or(Ok((recording, io)), Err)
    }

    /// Applies one op's `rule`, or keeps its complaint with the operands and the caller's line. `extra` describes
    /// operands that are not tensors.
    #[track_caller]
    fn op<const N: usize>(
        self,
        name: &'static str,
        operands: [Tensor<'g>; N],
        extra: Option<&dyn fmt::Debug>,
        rule: impl FnOnce(&mut Recording, [View; N]) -> Checked<View>,
    ) -> Tensor<'g> {
        self.op_on_any(name, &operands, extra, |recording, views| rule(recording, std::array::from_fn(|at| views[at])))
    }

    /// As [`Self::op`], for any number of operands.
    #[track_caller]
    fn op_on_any(
        self,
        name: &'static str,
        operands: &[Tensor<'g>],
        extra: Option<&dyn fmt::Debug>,
        rule: impl FnOnce(&mut Recording, &[View]) -> Checked<View>,
    ) -> Tensor<'g> {
        let mut recording = self.recording.borrow_mut();
        if recording.error.is_some() {
            return Tensor { graph: self, value: None };
        }
        let view = |tensor: &Tensor| recording.values[tensor.value.expect("placeholders exist only after a mistake")];
        let views: Vec<_> = operands.iter().map(view).collect();
        let location = Location::caller();
        recording.origin = Origin { op: name, location };
        let has_room = recording.values.len() < MAX_OPS;
        let too_many = || Err(format!("the graph has more than {MAX_OPS} ops and views"));
        match if has_room { rule(&mut recording, &views) } else { too_many() } {
            Ok(result) => {
                recording.values.push(result);
                Tensor { graph: self, value: Some(recording.values.len() - 1) }
            }
            Err(problem) => {
                let shapes = views.iter().map(|view| format!("{:?}", view.shape));
                let operands = shapes.chain(extra.map(|extra| format!("{extra:?}"))).collect::<Vec<_>>().join(", ");
                recording.error = Some(Error::Op { op: name, operands, problem, location });
                Tensor { graph: self, value: None }
            }
        }
    }
}

impl<'g> Tensor<'g> {
    /// The graph that this tensor belongs to.
    pub fn graph(self) -> Graph<'g> {
        self.graph
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<usize> {
        self.value.map_or(vec![1], |value| self.graph.recording.borrow().values[value].shape.to_vec())
    }

    /// The shape of a tensor that must have `N` axes: `let [batch, tokens, width] = x.dims()`. All ones after a mistake.
    #[track_caller]
    pub fn dims<const N: usize>(self) -> [usize; N] {
        let checked = self
            .graph
            .op("dims", [self], None, |_, [x]| if x.rank() == N { Ok(x) } else { Err(format!("expected {N} axes")) });
        checked.shape().try_into().unwrap_or([1; N])
    }

    /// The size of one axis.
    #[track_caller]
    pub fn dim(self, axis: isize) -> usize {
        let mut size = 1;
        let _ = self.graph.op("dim", [self], None, |_, [x]| {
            size = x.shape[x.axis(axis)?];
            Ok(x)
        });
        size
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor{:?}", self.shape())
    }
}
