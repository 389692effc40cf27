//! Where a graph begins and ends: inputs, constants, weights, states and outputs.

use std::marker::PhantomData;
use std::panic::Location;

use super::{Graph, Index, Mask, Recording, Tensor};
use crate::dtype::check_shape;
use crate::error::{Checked, require};
use crate::io::{InputRule, check_indices};
use crate::ir::{Op, Scalar, View};
use crate::{DType, Input, Output, State, Weight};

impl<'g> Graph<'g> {
    /// A tensor that each run sets.
    #[track_caller]
    pub fn input(self, shape: impl AsRef<[usize]>) -> (Input<f32>, Tensor<'g>) {
        self.declare("input", shape.as_ref(), Scalar::F32, 1)
    }

    /// `count` indices that each run sets, and that must lie below `bound`.
    #[track_caller]
    pub fn indices(self, count: usize, bound: usize) -> (Input<u32>, Index<'g>) {
        let (input, tensor) = self.declare("indices", &[count], Scalar::Index, bound);
        (input, Index { tensor, bound, distinct: true })
    }

    /// An attention mask of `[batch, queries, keys]` that each run sets: `true` where the query may see the key. With a
    /// batch of one it serves every sequence, and with one query every query.
    #[track_caller]
    pub fn mask(self, shape: [usize; 3]) -> (Input<bool>, Mask<'g>) {
        let [batch, queries, keys] = shape;
        let (input, tensor) = self.declare("mask", &[batch, 1, queries, keys], Scalar::Float(DType::F16), 1);
        (input, Mask { visible: tensor, order: None })
    }

    /// A tensor whose values are fixed for this build of the graph.
    #[track_caller]
    pub fn constant(self, shape: impl AsRef<[usize]>, values: &[f32]) -> Tensor<'g> {
        let shape = shape.as_ref();
        self.op("constant", [], Some(&shape), |r, []| {
            require!(check_shape(shape)? == values.len(), "{} values do not fill the shape", values.len());
            r.given(shape, Scalar::F32, bytemuck::cast_slice(values))
        })
    }

    /// Indices that are fixed for this build of the graph. Their bound is one more than the largest.
    #[track_caller]
    pub fn constant_indices(self, values: impl IntoIterator<Item = u32>) -> Index<'g> {
        let values = values.into_iter();
        let promised = values.size_hint().0;
        let hopeless = promised > MAX_BOUND || self.recording.borrow().error.is_some();
        let mut values: Vec<u32> = values.take(if hopeless { 0 } else { MAX_CONSTANT_BYTES / 4 + 1 }).collect();
        let shape = [promised.max(values.len())];
        let tensor = self.op("constant_indices", [], Some(&shape), |r, []| {
            check_shape(&shape)?;
            check_indices(&values, MAX_BOUND)?;
            r.given(&[values.len()], Scalar::Index, &values)
        });
        values.sort_unstable();
        let bound = values.last().map_or(0, |&largest| (largest as usize).saturating_add(1));
        Index { tensor, bound, distinct: values.windows(2).all(|pair| pair[0] != pair[1]) }
    }

    /// A weight as a tensor. Ops with two operands take a `&Weight` directly.
    #[track_caller]
    pub fn weight(self, weight: &Weight) -> Tensor<'g> {
        self.op("weight", [], Some(&weight.0), |r, []| r.stored(&weight.0))
    }

    /// What a state holds at this point of the graph.
    #[track_caller]
    pub fn state(self, state: &State) -> Tensor<'g> {
        self.op("state", [], Some(&state.storage), |r, []| r.state(state))
    }

    /// Writes `values[i]` to `state[rows[i]]`, and gives the whole state as it then is. The rows must be distinct.
    ///
    /// Writes happen in program order. To use a view of the state from before this write is an error.
    #[track_caller]
    pub fn write_rows(self, state: &State, rows: Index<'g>, values: Tensor<'g>) -> Tensor<'g> {
        self.op("write_rows", [rows.tensor, values], Some(&state.storage), |r, [indices, values]| {
            let target = r.state(state)?;
            let (capacity, width) = (target.shape[0], target.count() / target.shape[0]);
            require!(values.shape[1..] == target.shape[1..], "the values' rows do not have the shape of the state's");
            require!(values.shape[0] == indices.count(), "there must be one index for each row of the values");
            rows.fits(capacity)?;
            require!(rows.distinct, "a row would be written twice, or could be, as the indices are computed");
            if let Op::Input(slot) = *r.op(indices) {
                r.inputs[slot].distinct = true;
            }
            // Values from the same state could be overwritten while they are read.
            let values = if values.node == target.node { r.copy(values)? } else { values };
            let shape = [capacity, width];
            let args = vec![target.relabel(&shape), r.reshape(values, &[indices.count(), width])?, indices];
            let scalar = r.scalar(target);
            let written = r.push_typed(Op::WriteRows, args, &shape, scalar)?;
            r.note_write(target, written);
            Ok(written.relabel(state.shape()))
        })
    }

    #[track_caller]
    fn declare<T>(self, name: &'static str, shape: &[usize], scalar: Scalar, bound: usize) -> (Input<T>, Tensor<'g>) {
        let declared = Location::caller();
        let (graph, slot) = (self.recording.borrow().id, self.recording.borrow().inputs.len());
        let tensor = self.op(name, [], Some(&shape), |r, []| {
            require!((1..=MAX_BOUND).contains(&bound), "the bound {bound} is not between 1 and {MAX_BOUND}");
            let view = r.push_typed(Op::Input(slot), vec![], shape, scalar)?;
            r.inputs.push(InputRule { shape: shape.to_vec(), bound, distinct: false, declared });
            Ok(view)
        });
        (Input { graph, slot, element: PhantomData }, tensor)
    }
}

/// ggml's indices are signed 32-bit integers.
const MAX_BOUND: usize = i32::MAX as usize;

/// An `f32` holds every integer up to this.
pub(super) const EXACT_IN_F32: usize = 1 << 24;

/// A recording keeps a copy of each constant, in memory that no budget covers.
const MAX_CONSTANT_BYTES: usize = 64 << 20;

impl Recording {
    /// A constant that the caller gave.
    fn given(&mut self, shape: &[usize], scalar: Scalar, words: &[u32]) -> Checked<View> {
        self.given_bytes += size_of_val(words);
        require!(
            self.given_bytes <= MAX_CONSTANT_BYTES,
            "the graph has more than {MAX_CONSTANT_BYTES} bytes of constants; use a Weight or an input"
        );
        self.constant(shape, scalar, |own| own.copy_from_slice(words))
    }
}

impl<'g> Index<'g> {
    /// The number of indices.
    pub fn count(self) -> usize {
        self.shape().iter().product()
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<usize> {
        self.tensor.shape()
    }

    /// The indices as numbers, to compute with or to [read](Tensor::output). Their bound is at most 2²⁴, so they are exact.
    #[track_caller]
    pub fn float(self) -> Tensor<'g> {
        self.tensor.graph.op("float", [self.tensor], None, |r, [indices]| {
            require!(self.bound <= EXACT_IN_F32, "indices over {EXACT_IN_F32} are not exact as floats");
            // A computed index is a cast of floats.
            if matches!(r.op(indices), Op::Copy) {
                return Ok(r.nodes[indices.node].args[0].relabel(&indices.shape));
            }
            r.copy(indices)
        })
    }

    /// Checks that every possible index names one of `rows` rows.
    pub(super) fn fits(self, rows: usize) -> Checked<()> {
        require!(self.bound <= rows, "indices may reach {}, but there are only {rows} rows", self.bound - 1);
        Ok(())
    }
}

impl Tensor<'_> {
    /// Has each run copy this tensor's values to the host.
    #[track_caller]
    pub fn output(self) -> Output {
        let recording = self.graph.recording;
        let output = Output { graph: recording.borrow().id, slot: recording.borrow().outputs.len() };
        let _ = self.graph.op("output", [self], None, |r, [x]| {
            let x = if r.is_whole(x) && !r.is_stored(x) { x } else { r.copy(x)? };
            r.outputs.push(x.node);
            Ok(x)
        });
        output
    }
}
