//! Stores long `[time, channels]` signals channel by channel, behind a transposed view, where that is faster.
//!
//! In that layout a convolution needs no gather, and CUDA computes a snake in one kernel instead of five.

use super::rewrite::{Replacement, Rewriter};
use crate::dtype::element_count;
use crate::error::Checked;
use crate::ir::{Node, Op, Scalar, Slide, View};

/// CUDA adds this many operands in one kernel.
const MAX_TERMS: usize = 8;

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let Some(least_steps) = r.quirks().channel_major_from else { return Ok(None) };
    if node.shape.len() != 2 || node.shape[0] < least_steps {
        return Ok(None);
    }
    let is_channel_major = |x: View| x.shape == node.shape && !x.has_dense_rows() && x.transpose(0, 1).has_dense_rows();
    // The fused kernel may write over factors that an op computed, while it reads them.
    let is_factor = |x: View| {
        let is_leaf = matches!(r.op(x), Op::Stored(_) | Op::Input(_) | Op::Constant(_));
        is_leaf && r.scalar(x) == Scalar::F32 && *x.shape == [node.shape[1]] && x.is_dense()
    };
    let by_channel = match (&node.op, &node.args[..]) {
        (&Op::Conv([Slide::STILL, slide]), &[kernel, x]) if x.shape[..2] == [1, 1] && slide.stride == 1 => {
            convolve(r, kernel, x, slide, node.shape[1])?
        }
        (Op::Snake, &[x, alpha, inverse]) if is_factor(alpha) && is_factor(inverse) => {
            let (rows, column) = (x.transpose(0, 1), [x.width(), 1]);
            Some(r.push(Op::FusedSnake, vec![rows, alpha.relabel(&column), inverse.relabel(&column)], &rows.shape)?)
        }
        (&Op::Binary(op), &[a, b]) if is_channel_major(a) || is_channel_major(b) => {
            let b = r.flatten(b)?;
            Some(r.binary(op, a.transpose(0, 1), b.transpose(0, 1))?)
        }
        _ => None,
    };
    Ok(by_channel.map(|rows| rows.transpose(0, 1)))
}

/// `[outputs, steps]`. One product gives each tap's share of every output, and the shares are added with their delays.
fn convolve(r: &mut Rewriter, kernel: View, x: View, slide: Slide, outputs: usize) -> Replacement {
    let (Slide { taps, dilation, before, steps, .. }, [.., given, channels]) = (slide, x.dims4());
    // cuBLAS's fastest kernels want rows that start on 16 bytes.
    let time = if taps == 1 { steps } else { (steps + (taps - 1) * dilation).next_multiple_of(4) };
    let is_plain = r.scalar(kernel) == Scalar::F32 && r.packing(kernel).is_none() && kernel.shape[0] == outputs;
    if !is_plain || element_count(&[time, taps, outputs.max(channels)]).is_err() {
        return Ok(None);
    }
    let row = r.reshape(x, &[given * channels])?;
    let row = r.pad(row, 0, before * channels, (time - before - given) * channels)?;
    let x = r.reshape(row, &[time, channels])?;
    let shares = r.matmul(kernel.relabel(&[outputs * taps, channels]), x.transpose(0, 1))?;
    let shares = shares.relabel(&[outputs, taps * time]);

    let delayed = |tap: usize| tap * (time + dilation);
    let mut terms: Vec<_> =
        (0..taps).map(|tap| shares.narrow(1, delayed(tap)..delayed(tap) + steps)).collect::<Checked<_>>()?;
    while terms.len() > 1 {
        let first = terms.drain(..terms.len().min(MAX_TERMS)).collect();
        terms.insert(0, r.push(Op::AddAll, first, &[outputs, steps])?);
    }
    Ok(terms.pop())
}
