//! Copies each argument that its op's kernels could not read as it lies.

use super::rewrite::{Replacement, Rewriter};
use crate::error::Checked;
use crate::ir::{Binary, CudaKernel, Node, Op, Scalar, Unary, View};
use crate::kernels::Kernel;

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    if let (Op::Copy, &[x]) = (&node.op, &node.args[..]) {
        return r.legal_copy(x, node.scalar).map(Some);
    }
    let mut args: Vec<_> = (0..node.args.len()).map(|at| r.legal_arg(node, at)).collect::<Checked<_>>()?;
    if matches!(node.op, Op::Linear | Op::MatMul) {
        args[0] = r.with_room_for_a_pair(args[0])?;
    }
    (args != node.args).then(|| r.with_args(node, args)).transpose()
}

impl Rewriter<'_> {
    fn legal_arg(&mut self, node: &Node, at: usize) -> Checked<View> {
        let (x, quirks) = (node.args[at], *self.quirks());
        let is_norm = |&x: &View| matches!(self.op(x), Op::Unary(Unary::RmsNorm { .. }));
        match (&node.op, at) {
            // Matrices, tables, states and masks, and what an earlier pass has prepared.
            (Op::Linear | Op::Experts | Op::WriteRows | Op::Kernel(Kernel::Product(_) | Kernel::LookUp(_)), 0)
            | (Op::Kernel(Kernel::Experts(_)), 0)
            | (Op::Cuda(CudaKernel::Product(_) | CudaKernel::Convolution(_) | CudaKernel::Lstm { .. }), 0)
            | (Op::Cuda(CudaKernel::Attention(_)), _)
            | (Op::FlashAttend(_) | Op::Kernel(Kernel::Attention { .. }) | Op::AddAll, _)
            | (Op::FusedSnake | Op::AttentionSoftmax { .. }, 1..) => Ok(x),
            (Op::Repeat, _) if node.scalar != Scalar::F32 => Ok(x),
            (Op::Kernel(Kernel::DeltaRule(_)), 6)
            | (Op::Experts | Op::AddChosen, 2)
            | (Op::Gather | Op::Kernel(Kernel::LookUp(_) | Kernel::Experts(_)) | Op::Rope(_), 1)
            | (Op::WriteRows, 2) => {
                if x.offset == 0 && x.is_dense() {
                    Ok(x)
                } else {
                    self.legal_copy(x, Scalar::Index)
                }
            }
            // ggml reads F16 and quantised rows by itself, so a cache is not converted whole.
            (Op::Gather, 0) if x.is_dense() => Ok(x),
            (Op::MatMul, 0) if self.is_read_past(x) => self.legal_copy(x, Scalar::F32),
            (Op::Rope(_), 0) if quirks.rope_takes_no_gap && has_gap_between_sequences(x) => {
                self.legal_copy(x, Scalar::F32)
            }
            (Op::Binary(Binary::Mul), _) if quirks.fuses_unaligned_gain && node.args.iter().any(is_norm) => {
                self.aligned(x)
            }
            (Op::Cuda(CudaKernel::Lstm { .. }), _) => self.dense(x),
            // CUDA reads keys by the strides of the queries.
            (Op::DeltaRule, 0 | 1) if node.args[0].ggml_strides() != node.args[1].ggml_strides() => self.aligned(x),
            (Op::DeltaRule, 2) if self.is_aligned(x) => self.ordered(x),
            (Op::DeltaRule, 0 | 1) if node.args[..2].iter().all(|&x| self.is_aligned(x) && self.is_loadable(x)) => {
                self.ordered(x)
            }
            (Op::Kernel(Kernel::DeltaRule(_)), 0..=2) | (Op::Kernel(Kernel::Depthwise { .. }), 0) => self.ordered(x),
            (Op::Binary(_) | Op::Gated(_) | Op::WriteRows | Op::Rope(_) | Op::Cuda(_), _)
            | (Op::Kernel(Kernel::Experts(_) | Kernel::Round(..)), _)
            | (Op::Kernel(Kernel::Product(_) | Kernel::ColumnSums(_) | Kernel::TopK), _) => self.ordered(x),
            (Op::Unary(op), _) if op.is_by_rows() => self.aligned(x),
            (
                Op::Linear
                | Op::MatMul
                | Op::SlidingProduct
                | Op::Experts
                | Op::DeltaRule
                | Op::DepthwiseByChannel
                | Op::Argmax
                | Op::Argsort
                | Op::MaxPool { .. },
                _,
            ) => self.aligned(x),
            _ => self.dense(x),
        }
    }

    /// A dense copy in the type `to`, in as many steps as the device needs.
    fn legal_copy(&mut self, x: View, to: Scalar) -> Checked<View> {
        if self.quirks().converts_only_dense_rows && self.scalar(x) != to && !x.has_dense_rows() {
            let shape = self.nodes[x.node].shape;
            let converted = self.push_typed(Op::Copy, vec![View::whole(x.node, &shape)], &shape, to)?;
            return self.legal_copy(x.on(converted.node), to);
        }
        if self.quirks().mistakes_transposes && resembles_a_transpose(x) {
            let swapped = |x: View| x.transpose(x.rank() - 2, x.rank() - 1);
            let upright = self.legal_copy(swapped(x), to)?;
            return self.legal_copy(swapped(upright), to);
        }
        self.push_typed(Op::Copy, vec![x], &x.shape, to)
    }

    /// `x` as F32 with no gaps, copied if it is not.
    pub(super) fn dense(&mut self, x: View) -> Checked<View> {
        if self.is_loadable(x) && x.is_dense() { Ok(x) } else { self.loadable_copy(x) }
    }

    /// As [`Self::dense`], and starting where any kernel can.
    pub(super) fn aligned(&mut self, x: View) -> Checked<View> {
        if self.is_aligned(x) { self.dense(x) } else { self.loadable_copy(x) }
    }

    /// `x` as row-major F32 that may have gaps between rows, copied if it is not.
    pub(super) fn ordered(&mut self, x: View) -> Checked<View> {
        if self.is_loadable(x) && x.is_ordered() { Ok(x) } else { self.loadable_copy(x) }
    }

    fn loadable_copy(&mut self, x: View) -> Checked<View> {
        self.copy_once(x, |r| r.legal_copy(x, Scalar::F32))
    }

    fn is_loadable(&self, x: View) -> bool {
        let is_in_fours = self.quirks().loads_in_fours && x.width().is_multiple_of(4);
        self.scalar(x) == Scalar::F32 && (!is_in_fours || x.rows_start_on(4))
    }

    pub(super) fn is_aligned(&self, x: View) -> bool {
        let (values, bytes) = if let Scalar::Float(dtype) = self.scalar(x) { dtype.block() } else { (1, 4) };
        // Our own kernels, which take a quantised state on the CPU, read it from any block.
        let alignment = if values > 1 && self.member().is_cpu { 1 } else { self.quirks().alignment };
        (x.offset / values * bytes).is_multiple_of(alignment)
    }

    /// Whether a product with the rows of `x` would read beyond a weight or a state, which may end its buffer.
    pub(super) fn is_read_past(&self, x: View) -> bool {
        self.quirks().reads_past_rows && self.is_stored(x) && self.lacks_room_for_a_pair(x)
    }

    /// A computed matrix may end the compute buffer.
    fn with_room_for_a_pair(&mut self, x: View) -> Checked<View> {
        let is_paired = self.quirks().reads_rows_in_pairs && x.width() >= 32;
        if !is_paired || self.is_stored(x) || !self.lacks_room_for_a_pair(x) {
            return Ok(x);
        }
        let x = if self.scalar(x) == Scalar::F32 { x } else { self.legal_copy(x, Scalar::F32)? };
        let all = View::whole(x.node, &[self.nodes[x.node].shape.count()]);
        Ok(x.on(self.pad(all, 0, 0, x.ggml_strides()[1])?.node))
    }

    fn lacks_room_for_a_pair(&self, x: View) -> bool {
        let rows = x.rank() - 2;
        let in_pairs = x.shape.with(rows, x.shape[rows].next_multiple_of(2));
        let span: usize = in_pairs.iter().rev().zip(x.ggml_strides()).map(|(size, stride)| (size - 1) * stride).sum();
        x.offset + span >= self.nodes[x.node].shape.count()
    }
}

fn resembles_a_transpose(x: View) -> bool {
    let (&[.., height, width], [across, down, between, _]) = (&x.shape[..], x.ggml_strides()) else { return false };
    width > 1 && down == 1 && between == width * height && across != height
}

fn has_gap_between_sequences(x: View) -> bool {
    let ([batch, tokens, ..], [.., token, sequence]) = (x.dims4(), x.ggml_strides());
    batch > 1 && sequence != token * tokens
}
