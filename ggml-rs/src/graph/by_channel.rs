//! Long `[time, channels]` signals on CUDA, stored channel by channel behind a transposed view.
//!
//! There an op's time follows the blocks of threads that it starts, and a gather starts one for each narrow row. In this
//! layout a convolution needs no gather, and CUDA computes a snake in one kernel instead of five.

use super::recording::F32;
use super::{Binary, Op, Recording, View};
use crate::dtype::element_count;
use crate::error::Checked;
use crate::{Conv1dOptions, DType, DeviceKind, Matrix};

/// Below this many steps, the extra ops cost more than they save.
const LONG: usize = 256;

/// CUDA adds this many operands in one kernel.
const MOST_TERMS: usize = 8;

impl Recording {
    fn is_long(&self, steps: usize) -> bool {
        let on_cuda = self.device.raws().all(|device| device.kind == DeviceKind::Cuda);
        (on_cuda && steps >= LONG) || self.device.always_by_channel
    }

    fn is_by_channel(&self, x: &View) -> bool {
        x.rank() == 2 && self.is_long(x.shape[0]) && !x.has_dense_rows() && x.transpose(0, 1).has_dense_rows()
    }

    /// One product gives each tap's share of every output, and the shares are added with their delays.
    pub(super) fn conv_by_channel(
        &mut self,
        x: &View,
        kernel: &Matrix,
        options: Conv1dOptions,
        steps: usize,
    ) -> Checked<Option<View>> {
        let ([outputs, width], channels, (before, after)) = (kernel.shape(), x.width(), options.padding);
        let (taps, given) = (width / channels, x.shape[0]);
        // cuBLAS's fastest kernels want rows that start on 16 bytes.
        let time = if taps == 1 { steps } else { (before + given + after).next_multiple_of(4) };
        let is_plain = kernel.dtype() == DType::F32 && kernel.storage.packing.is_none();
        let fits = kernel.storage.shape[0] == outputs && element_count(&[time, taps, outputs.max(channels)]).is_ok();
        if options.stride != 1 || !self.is_long(steps) || !is_plain || !fits {
            return Ok(None);
        }
        let row = self.reshape(x, &[given * channels])?;
        let row = self.pad(&row, 0, before * channels, (time - before - given) * channels)?;
        let (x, kernel) = (self.reshape(&row, &[time, channels])?, self.stored(&kernel.storage)?);
        let kernel = self.reshape(&kernel, &[outputs * taps, channels])?;
        let shares = self.matmul(&kernel, &x.transpose(0, 1))?;
        let shares = self.reshape(&shares, &[outputs, taps * time])?;

        let delayed = |tap: usize| tap * (time + options.dilation);
        let mut terms: Vec<_> =
            (0..taps).map(|tap| shares.narrow(1, delayed(tap)..delayed(tap) + steps)).collect::<Checked<_>>()?;
        while terms.len() > 1 {
            let first = terms.drain(..terms.len().min(MOST_TERMS)).collect();
            terms.insert(0, self.push(Op::AddAll, first, &[outputs, steps])?);
        }
        Ok(terms.pop().map(|sum| sum.transpose(0, 1)))
    }

    /// Only for factors that no op computes, as the fused kernel may write over those while it reads them.
    pub(super) fn snake_by_channel(&mut self, [x, alpha, inverse]: [&View; 3]) -> Checked<Option<View>> {
        let is_factor = |factor: &View| {
            matches!(self.nodes[factor.node].op, Op::Stored(_) | Op::Leaf)
                && self.scalar(factor) == F32
                && factor.shape == [x.width()]
                && factor.is_dense()
        };
        if x.rank() != 2 || !self.is_long(x.shape[0]) || !is_factor(alpha) || !is_factor(inverse) {
            return Ok(None);
        }
        let (rows, column) = (self.dense(&x.transpose(0, 1))?, [x.width(), 1]);
        let (shape, args) =
            (rows.shape.clone(), vec![rows, self.reshape(alpha, &column)?, self.reshape(inverse, &column)?]);
        Ok(Some(self.push(Op::Snake, args, &shape)?.transpose(0, 1)))
    }

    /// Keeps the layout of an operand that has the result's shape, which is `shape`.
    pub(super) fn binary_by_channel(
        &mut self,
        op: Binary,
        [a, b]: [&View; 2],
        shape: &[usize],
    ) -> Checked<Option<View>> {
        if ![a, b].iter().any(|x| x.shape == shape && self.is_by_channel(x)) {
            return Ok(None);
        }
        let mut turned = |x: &View| Checked::Ok(self.reshape(x, &[x.count() / x.width(), x.width()])?.transpose(0, 1));
        let (a, b) = (turned(a)?, turned(b)?);
        Ok(Some(self.binary_in_order(op, &a, &b)?.transpose(0, 1)))
    }
}
