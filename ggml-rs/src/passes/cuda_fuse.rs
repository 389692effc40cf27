//! Gives products, convolutions, work on each channel and rankings to our CUDA kernels, with the cheap ops around them.

use super::fuse::is_row;
use super::rewrite::{Replacement, Rewriter};
use crate::DType;
use crate::error::Checked;
use crate::ir::{
    Binary, CudaChannels, CudaConvolution, CudaKernel, CudaProduct, Gate, Node, Op, Scalar, Slide, Unary, View,
};
use crate::kernels::Before;

/// What `ggml-sys/cuda/backend.cu` takes.
const TYPES: [DType; 6] = [DType::F16, DType::BF16, DType::Q8_0, DType::Q4_0, DType::Q4_K, DType::Q6_K];
const FEW_ROWS: usize = 8;
const MAX_ROWS: usize = 32;
const MAX_SIDE: usize = 1 << 24;
const TILE: usize = 16;

/// With fewer, ggml's products read a convolution's kernel faster than our tiles do.
const LEAST_STEPS: usize = 17;

/// With up to this many multiplications, cuBLAS takes longer to start a product in F32 than our tiles take to compute it.
const SMALL_PRODUCT: usize = 1 << 28;

/// A kernel and its arguments.
type Call = (CudaKernel, Vec<View>);

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let call = match (&node.op, &node.args[..]) {
        (Op::Linear, &[matrix, x]) if r.scalar(matrix) == Scalar::F32 => return small_product(r, node, matrix, x),
        (Op::Linear, &[matrix, x]) => r.product(matrix, x)?,
        (&Op::Gated(function), &[gate, up]) => r.gated(function, gate, up),
        (&Op::Concat { axis }, &[product, neighbour]) if axis + 1 == node.shape.len() => {
            r.beside(product, neighbour)?
        }
        (Op::TopK, &[x]) => {
            let rows = r.ordered_rows(&[x], x.width())?;
            return r.if_runs(node, Op::Cuda(CudaKernel::TopK), rows);
        }
        (Op::Snake, &[x, alpha, inverse]) => match r.with_snake(x, [alpha, inverse])? {
            None => return by_channel(r, node),
            call => call,
        },
        _ => return by_channel(r, node),
    };
    call.map(|(kernel, args)| r.push(Op::Cuda(kernel), args, &node.shape)).transpose()
}

/// A convolution of one signal, if our kernel takes it.
pub(super) fn convolution(r: &mut Rewriter, node: &Node) -> Replacement {
    let (&Op::Conv([Slide::STILL, slide]), &[kernel, x]) = (&node.op, &node.args[..]) else { return Ok(None) };
    if !r.member().uses_cuda_kernels || x.shape[..2] != [1, 1] || slide.steps < LEAST_STEPS {
        return Ok(None);
    }
    convolve(r, node, slide, kernel, x)
}

/// As a convolution with one tap.
fn small_product(r: &mut Rewriter, node: &Node, matrix: View, x: View) -> Replacement {
    let steps = x.count() / x.width();
    let is_weight = matrix.rank() == 2 && r.is_stored(matrix) && !r.is_state(matrix) && r.is_whole(matrix);
    if !is_weight || steps < LEAST_STEPS || steps.saturating_mul(matrix.count()) > SMALL_PRODUCT {
        return Ok(None);
    }
    convolve(r, node, Slide { steps, ..Slide::STILL }, matrix, x)
}

fn convolve(r: &mut Rewriter, node: &Node, slide: Slide, kernel: View, x: View) -> Replacement {
    let args = [vec![kernel], r.ordered_rows(&[x], x.width())?].concat();
    let convolution = CudaConvolution { slide, has_bias: false, has_residual: false, has_snake: false };
    r.if_runs(node, Op::Cuda(CudaKernel::Convolution(convolution)), args)
}

/// A norm over time starts the kernel, and each later step joins it. A snake is also worth one of its own.
fn by_channel(r: &mut Rewriter, node: &Node) -> Replacement {
    let [x, ref factors @ ..] = node.args[..] else { return Ok(None) };
    if let Op::Unary(Unary::LayerNorm { eps }) = node.op {
        if x.rank() != 2 || x.has_dense_rows() || !x.transpose(0, 1).has_dense_rows() {
            return Ok(None);
        }
        let (signal, mut by_time) = (r.ordered(x.transpose(0, 1))?, node.clone());
        by_time.shape = signal.shape;
        let norm = CudaKernel::Channels(CudaChannels { eps: Some(eps), ..CudaChannels::default() });
        return Ok(r.if_runs(&by_time, Op::Cuda(norm), vec![signal])?.map(|rows| rows.transpose(0, 1)));
    }
    let (own, earlier) = match r.movable_rows(x, x.width()) {
        Some((&Op::Cuda(CudaKernel::Channels(own)), args))
            if own.slope.is_none() && !own.has_snake && r.nodes[x.node].readers == 1 =>
        {
            (own, args.to_vec())
        }
        _ if matches!(node.op, Op::Snake) => (CudaChannels::default(), vec![x]),
        _ => return Ok(None),
    };
    let longer = match node.op {
        _ if !factors.iter().all(|&factor| is_row(factor, x.width())) => return Ok(None),
        Op::Binary(Binary::Mul) if !own.has_scale && !own.has_shift => CudaChannels { has_scale: true, ..own },
        Op::Binary(Binary::Add) if !own.has_shift => CudaChannels { has_shift: true, ..own },
        Op::Unary(Unary::LeakyRelu { slope }) => CudaChannels { slope: Some(slope), ..own },
        Op::Snake => CudaChannels { has_snake: true, ..own },
        _ => return Ok(None),
    };
    let args = r.ordered_rows(&[&earlier, factors].concat(), x.width())?;
    r.if_runs(node, Op::Cuda(CudaKernel::Channels(longer)), args)
}

impl Rewriter<'_> {
    fn ordered_rows(&mut self, operands: &[View], width: usize) -> Checked<Vec<View>> {
        self.as_rows(operands, width)?.into_iter().map(|rows| self.ordered(rows)).collect()
    }

    /// The matrix's type, if our product takes these. It must be a weight, as it is read before earlier ops have ended.
    pub(super) fn cuda_product_type(&self, matrix: View, x: View) -> Option<DType> {
        let dtype = TYPES.into_iter().find(|&dtype| self.scalar(matrix) == Scalar::Float(dtype));
        let is_weight = self.is_stored(matrix) && !self.is_state(matrix) && self.is_whole(matrix);
        let fits = matrix.rank() == 2
            && matrix.shape.iter().all(|&side| side <= MAX_SIDE)
            && x.count() / x.width() <= if x.width().is_multiple_of(4) { MAX_ROWS } else { FEW_ROWS };
        dtype.filter(|_| is_weight && fits)
    }

    fn product(&mut self, matrix: View, x: View) -> Checked<Option<Call>> {
        let Some(dtype) = self.cuda_product_type(matrix, x) else { return Ok(None) };
        let (eps, operands) = match self.activation(x) {
            Some((Before::RmsNorm { eps }, operands)) => (Some(eps), operands),
            _ => (None, vec![x]),
        };
        let args = [vec![matrix], self.as_rows(&operands, x.width())?].concat();
        Ok(Some((CudaKernel::Product(CudaProduct::new(dtype, eps)), args)))
    }

    /// The convolution that gives `x`, if nothing else reads it, with a snake after it.
    fn with_snake(&mut self, x: View, factors: [View; 2]) -> Checked<Option<Call>> {
        let Some((&Op::Cuda(CudaKernel::Convolution(own)), args)) = self.movable_rows(x, x.width()) else {
            return Ok(None);
        };
        let has_rows = args[0].shape[0] == x.width() && factors.iter().all(|&factor| is_row(factor, x.width()));
        if !has_rows || own.has_snake || self.nodes[x.node].readers != 1 {
            return Ok(None);
        }
        let args = [args.to_vec(), self.ordered_rows(&factors, x.width())?].concat();
        Ok(Some((CudaKernel::Convolution(CudaConvolution { has_snake: true, ..own }), args)))
    }

    /// The product whose halves these are, if nothing else reads it.
    fn gated(&self, function: Gate, gate: View, up: View) -> Option<Call> {
        let all = View::whole(gate.node, &self.nodes[gate.node].shape);
        let (&Op::Cuda(CudaKernel::Product(own)), args) = self.movable(all)? else { return None };
        let outputs = args[0].shape[0];
        let is_half = |view: View, start: usize| {
            let shape = [all.count() / outputs, outputs];
            let half = all.relabel(&shape).narrow(1, start..start + outputs / 2).ok()?;
            let view = view.reshape(&half.shape).ok()??;
            Some((view.node, view.offset, view.ggml_strides()) == (half.node, half.offset, half.ggml_strides()))
        };
        let is_plain = own == CudaProduct::new(own.dtype, own.eps) && outputs.is_multiple_of(TILE);
        let fits = is_plain && self.nodes[all.node].readers == 2 && is_half(gate, 0)? && is_half(up, outputs / 2)?;
        fits.then(|| (CudaKernel::Product(CudaProduct { gate: Some(function), ..own }), args.to_vec()))
    }

    /// The product that also writes `neighbour` after each row, if that is as wide and is some rows plus a bias.
    fn beside(&mut self, product: View, neighbour: View) -> Checked<Option<Call>> {
        let width = product.width();
        let (Some((&Op::Cuda(CudaKernel::Product(own)), args)), Some((Op::Binary(Binary::Add), &[rows, bias]))) =
            (self.movable(product), self.movable_rows(neighbour, width))
        else {
            return Ok(None);
        };
        let fits = [args[0].shape[0], neighbour.width(), rows.width()] == [width; 3] && is_row(bias, width);
        if !fits || own.has_neighbour || own.gate.is_some() || self.nodes[product.node].readers != 1 {
            return Ok(None);
        }
        let args = [args.to_vec(), self.as_rows(&[rows, bias], width)?].concat();
        Ok(Some((CudaKernel::Product(CudaProduct { has_neighbour: true, ..own }), args)))
    }
}
