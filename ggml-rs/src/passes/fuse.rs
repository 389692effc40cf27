//! Gives products, and sums down columns, to our own kernels, with the cheap ops around them.
//!
//! An activation is then computed as the product reads its input, and a bias and a residual as it writes its result.

use super::cuda_fuse;
use super::rewrite::{Replacement, Rewriter};
use crate::error::Checked;
use crate::ir::{Binary, CudaKernel, Gate, Node, Op, Reduction, Scalar, Slide, Unary, View};
use crate::kernels::{Before, Fused, Kernel, Window, takes_head_size};

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    if r.member().uses_cuda_kernels
        && let Some(fused) = cuda_fuse::rule(r, node)?
    {
        return Ok(Some(fused));
    }
    let (op, args) = match (&node.op, &node.args[..]) {
        (Op::Linear | Op::Conv(_), &[matrix, x]) => {
            let Some(packing) = r.packing(matrix) else { return Ok(None) };
            let window = own_window(r, node).unwrap_or(Window::ONE_ROW);
            let (before, operands) = r.activation(x).unwrap_or((Before::Nothing, vec![x]));
            let fused = Fused { packing, window, before, has_bias: false, has_residual: false };
            (Op::Kernel(Kernel::Product(fused)), [vec![matrix], r.as_rows(&operands, x.width())?].concat())
        }
        (Op::Experts, &[matrices, x, indices]) => return r.experts(node, matrices, x, indices),
        (Op::Binary(Binary::Add), &[a, b]) => {
            if let Some((op, args)) = r.plus_bias_of_experts(a, b) {
                return r.push(op, args, &node.shape).map(Some);
            }
            let sides = [(a, b), (b, a)].into_iter().filter(|(product, _)| product.shape == node.shape);
            let Some((op, args, outputs, other)) = sides.filter_map(|(product, other)| r.plus(product, other)).next()
            else {
                return Ok(None);
            };
            (op, [args, r.as_rows(&[other], outputs)?].concat())
        }
        (&Op::Reduce(Reduction::Sum, axis), &[x]) => {
            if let Some(args) = r.weighted_terms(x, axis).filter(|_| r.member().isa.is_some()) {
                return r.push(Op::Kernel(Kernel::WeightedSum), args, &node.shape).map(Some);
            }
            let [outer, _, width] = x.shape.around(axis);
            let is_down_columns = outer == 1 && axis + 1 < x.rank() && x.has_dense_rows();
            let Some(isa) = r.member().isa.filter(|_| is_down_columns) else { return Ok(None) };
            let operands = r.squared_distances(x, width).unwrap_or(vec![x]);
            (Op::Kernel(Kernel::ColumnSums(isa)), r.as_rows(&operands, width)?)
        }
        (Op::Unary(Unary::Silu), &[x]) if r.nodes[x.node].readers == 1 => {
            let Some((&Op::Kernel(Kernel::Depthwise { isa, has_silu: false }), args)) = r.movable(x) else {
                return Ok(None);
            };
            (Op::Kernel(Kernel::Depthwise { isa, has_silu: true }), args.to_vec())
        }
        (Op::DeltaRule, &[ref given @ .., state]) if takes_head_size(state.width()) => {
            let Some(isa) = r.member().isa else { return Ok(None) };
            let start = r.gathered_rows(state).unwrap_or(vec![state]);
            (Op::Kernel(Kernel::DeltaRule(isa)), [given, &start].concat())
        }
        _ => return Ok(None),
    };
    r.push(op, args, &node.shape).map(Some)
}

/// The window of a convolution that our own kernels take whole.
pub(super) fn own_window(r: &Rewriter, node: &Node) -> Option<Window> {
    let (&Op::Conv([Slide::STILL, slide]), &[kernel, x]) = (&node.op, &node.args[..]) else { return None };
    let window = Window { taps: slide.taps, dilation: slide.dilation, before: slide.before };
    (x.shape[..2] == [1, 1] && slide.stride == 1 && window.suits(&r.packing(kernel)?)).then_some(window)
}

impl Rewriter<'_> {
    pub(super) fn as_rows(&mut self, operands: &[View], width: usize) -> Checked<Vec<View>> {
        operands.iter().map(|&x| self.reshape(x, &[x.count() / width, width])).collect()
    }

    /// The op and arguments of the node that `view` is all of, if this node can do that work instead.
    ///
    /// It cannot if that reads a state, which may have been written since.
    pub(super) fn movable(&self, view: View) -> Option<(&Op, &[View])> {
        let node = &self.nodes[view.node];
        let reads_state = node.args.iter().any(|&arg| self.is_state(arg));
        (self.is_whole(view) && node.device == self.device && !reads_state).then_some((&node.op, &node.args))
    }

    /// As [`Self::movable`], for a node whose own rows have `width` values.
    pub(super) fn movable_rows(&self, view: View, width: usize) -> Option<(&Op, &[View])> {
        self.movable(view).filter(|_| self.nodes[view.node].shape.last() == Some(&width))
    }

    /// How the rows `x` were made, and from which operands.
    pub(super) fn activation(&self, x: View) -> Option<(Before, Vec<View>)> {
        let step = |view| self.movable_rows(view, x.width());
        let per_channel = |view| is_row(view, x.width()).then_some(view);
        match self.movable(x)? {
            (&Op::Unary(Unary::LeakyRelu { slope }), input) => Some((Before::LeakyRelu { slope }, input.to_vec())),
            (Op::Gated(Gate::Silu), gate_and_up) => Some((Before::SwiGlu, gate_and_up.to_vec())),
            (Op::Gated(Gate::GeluTanh), gate_and_up) => Some((Before::GeGlu, gate_and_up.to_vec())),
            (Op::Binary(Binary::Mul), &[normed, gain]) if normed.width() == x.width() => {
                let (&Op::Unary(Unary::RmsNorm { eps }), &[input]) = step(normed)? else { return None };
                Some((Before::RmsNorm { eps }, vec![input, per_channel(gain)?]))
            }
            (Op::Snake, &[input, alpha, inverse]) if input.width() == x.width() => {
                let affine = || {
                    let (Op::Binary(Binary::Add), &[scaled, shift]) = step(input)? else { return None };
                    let (Op::Binary(Binary::Mul), &[plain, scale]) = step(scaled)? else { return None };
                    Some((Before::AffineSnake, vec![plain, per_channel(scale)?, per_channel(shift)?]))
                };
                let (before, mut operands) = affine().unwrap_or((Before::Snake, vec![input]));
                operands.extend([per_channel(alpha)?, per_channel(inverse)?]);
                Some((before, operands))
            }
            _ => None,
        }
    }

    fn experts(&mut self, node: &Node, matrices: View, x: View, indices: View) -> Replacement {
        let Some(packing) = self.packing(matrices) else { return Ok(None) };
        let (mut before, operands) = self.activation(x).unwrap_or((Before::Nothing, vec![x]));
        let mut operands = self.as_rows(&operands, x.width())?;
        if packing.dtype.is_quantized() && x.shape[1] < indices.width() {
            let shape = [x.shape[0], packing.rounded_width()];
            operands = vec![self.push(Op::Kernel(Kernel::Round(packing, before)), operands, &shape)?];
            before = Before::Rounded;
        }
        let fused = Fused { packing, window: Window::ONE_ROW, before, has_bias: false, has_residual: false };
        self.push(Op::Kernel(Kernel::Experts(fused)), [vec![matrices, indices], operands].concat(), &node.shape)
            .map(Some)
    }

    /// The product with experts that gives `product + other`, if that is a row for each expert, picked by the same indices.
    fn plus_bias_of_experts(&self, product: View, other: View) -> Option<(Op, Vec<View>)> {
        let (&Op::Kernel(Kernel::Experts(own)), args) = self.movable(product)? else { return None };
        let is_sum = other.shape == product.shape && other.is_dense() && self.nodes[product.node].readers == 1;
        let by_choice = (is_sum && !own.has_bias).then(|| other.relabel(&[args[1].count(), own.packing.outputs]))?;
        let &[biases, indices] = &self.gathered_rows(by_choice)?[..] else { return None };
        let is_same = self.is_whole(args[1]) && self.is_whole(indices) && indices.node == args[1].node;
        is_same.then(|| (Op::Kernel(Kernel::Experts(Fused { has_bias: true, ..own })), [args, &[biases]].concat()))
    }

    /// `[groups, terms, width]` and `[groups, terms, 1]`, if `x` is their product and `axis` that of the terms.
    fn weighted_terms(&self, x: View, axis: usize) -> Option<Vec<View>> {
        let (Op::Binary(Binary::Mul), &[terms, weights]) = self.movable(x)? else { return None };
        let fits = (x.rank(), axis) == (3, 1) && terms.shape == x.shape && weights.shape == x.shape.with_last(1);
        fits.then(|| vec![terms, weights])
    }

    /// The F32 rows and their indices, if each `x[i]` is one of those rows, which no write has changed since.
    pub(super) fn gathered_rows(&self, x: View) -> Option<Vec<View>> {
        let node = &self.nodes[x.node];
        let (Op::Gather, &[rows, indices]) = (&node.op, &node.args[..]) else { return None };
        let is_by_row = self.is_whole(x) && *indices.shape == [x.shape[0]] && node.device == self.device;
        let is_readable = self.scalar(rows) == Scalar::F32 && self.packing(rows).is_none() && rows.is_dense();
        (is_by_row && is_readable && !self.nodes[rows.node].overwritten).then(|| vec![rows, indices])
    }

    /// The rows and the centres, if `x` is `(rows - centres)²`.
    fn squared_distances(&self, x: View, width: usize) -> Option<Vec<View>> {
        let (Op::Unary(Unary::Square), &[distances]) = self.movable_rows(x, width)? else { return None };
        let (Op::Binary(Binary::Sub), &[rows, centres]) = self.movable_rows(distances, width)? else { return None };
        is_row(centres, width).then(|| vec![rows, centres])
    }

    /// The product that gives `product + other`, its arguments so far, its number of outputs, and `other`.
    fn plus(&self, product: View, other: View) -> Option<(Op, Vec<View>, usize, View)> {
        let (op, args) = self.movable(product)?;
        let mut op = op.clone();
        let (outputs, has_bias, has_residual) = match &mut op {
            Op::Kernel(Kernel::Product(own)) => (own.packing.outputs, &mut own.has_bias, &mut own.has_residual),
            Op::Cuda(CudaKernel::Product(own)) if !own.has_neighbour && own.gate.is_none() => {
                (args[0].shape[0], &mut own.has_bias, &mut own.has_residual)
            }
            Op::Cuda(CudaKernel::Convolution(own)) if !own.has_snake => {
                (args[0].shape[0], &mut own.has_bias, &mut own.has_residual)
            }
            _ => return None,
        };
        let is_bias = !*has_bias && product.width() == outputs && is_row(other, outputs);
        let fits = !*has_residual && (is_bias || other.count() == product.count());
        *if is_bias { has_bias } else { has_residual } = true;
        (fits && self.nodes[product.node].readers == 1).then(|| (op, args.to_vec(), outputs, other))
    }
}

pub(super) fn is_row(view: View, width: usize) -> bool {
    view.width() == width && view.count() == width
}
