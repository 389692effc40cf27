//! Stores long `[time, channels]` signals channel by channel, behind a transposed view, where that is faster.
//!
//! In that layout a convolution needs no gather, a snake is one kernel instead of five, and other ops start a
//! group of threads for each channel instead of each step.

use super::rewrite::{Replacement, Rewriter};
use crate::dtype::element_count;
use crate::error::Checked;
use crate::ir::limits::MAX_BATCH;
use crate::ir::{Dims, Node, Op, Scalar, Slide, View};

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    let Some(least_steps) = r.quirks().channel_major_from else { return Ok(None) };
    if node.shape.len() != 2 || node.shape[0] < least_steps || r.member().uses_cuda_kernels {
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
            let is_plain = r.scalar(kernel) == Scalar::F32 && r.packing(kernel).is_none();
            match (is_plain && kernel.shape[0] == node.shape[1], r.quirks().multiplies_overlapping_rows) {
                (false, _) => None,
                (true, false) => by_taps(r, kernel, x, slide)?,
                (true, true) => by_windows(r, node, kernel, x, slide)?,
            }
        }
        (Op::Snake, &[x, alpha, inverse]) if is_factor(alpha) && is_factor(inverse) => {
            let (rows, column) = (x.transpose(0, 1), [x.width(), 1]);
            Some(r.push(Op::FusedSnake, vec![rows, alpha.relabel(&column), inverse.relabel(&column)], &rows.shape)?)
        }
        (&Op::Binary(op), &[a, b]) if is_channel_major(a) || is_channel_major(b) => {
            let b = r.flatten(b)?;
            Some(r.binary(op, a.transpose(0, 1), b.transpose(0, 1))?)
        }
        (&Op::Unary(op), &[x]) if !op.is_by_rows() && is_channel_major(x) => Some(r.unary(op, x.transpose(0, 1))?),
        _ => None,
    };
    Ok(by_channel.map(|rows| rows.transpose(0, 1)))
}

/// `[outputs, steps]`. One product gives each tap's share of every output, and the shares are added with their delays.
fn by_taps(r: &mut Rewriter, kernel: View, x: View, slide: Slide) -> Replacement {
    let (Slide { taps, dilation, before, steps, .. }, [.., given, channels]) = (slide, x.dims4());
    let outputs = kernel.shape[0];
    // cuBLAS's fastest kernels want rows that start on 16 bytes.
    let time = if taps == 1 { steps } else { (steps + (taps - 1) * dilation).next_multiple_of(4) };
    if element_count(&[time, taps, outputs.max(channels)]).is_err() {
        return Ok(None);
    }
    let row = r.reshape(x, &[given * channels])?;
    let row = r.pad(row, 0, before * channels, (time - before - given) * channels)?;
    let x = r.reshape(row, &[time, channels])?;
    let shares = r.matmul(kernel.relabel(&[outputs * taps, channels]), x.transpose(0, 1))?;
    let shares = shares.relabel(&[outputs, taps * time]);

    let delayed = |tap: usize| tap * (time + dilation);
    let terms = (0..taps).map(|tap| shares.narrow(1, delayed(tap)..delayed(tap) + steps)).collect::<Checked<_>>()?;
    r.add_all(terms).map(Some)
}

/// `[outputs, steps]`. With channels last, a window is consecutive values, so a product reads it where it lies. A dilated
/// convolution is a plain one of each phase: the steps that lie `dilation` apart.
fn by_windows(r: &mut Rewriter, node: &Node, kernel: View, x: View, slide: Slide) -> Replacement {
    let (Slide { taps, before, steps, .. }, [.., given, channels]) = (slide, x.dims4());
    let phases = if taps == 1 { 1 } else { slide.dilation };
    // The result's rows are narrowed to `steps`, and must still start on a multiple of four values.
    let each = if phases == 1 { steps } else { steps.div_ceil(phases).next_multiple_of(4) };
    // Windows are read in pairs.
    let length = each.next_multiple_of(2) + taps - 1;
    let is_loadable = channels.is_multiple_of(4) || !kernel.width().is_multiple_of(4);
    if !is_loadable || phases > MAX_BATCH || element_count(&[length, phases, kernel.shape[0].max(channels)]).is_err() {
        return Ok(None);
    }
    let (x, after) = (r.reshape(x, &[given, channels])?, length * phases - before - given);
    let padded = if x.is_dense() {
        r.pad(x.relabel(&[x.count()]), 0, before * channels, after * channels)?
    } else {
        r.pad(x.transpose(0, 1), 1, before, after)?.transpose(0, 1)
    };
    let by_phase = r.reshape(padded, &[length, phases, channels])?.transpose(0, 1);
    // The scheduler could not hand such windows to the CPU. Both operands will be dense by then.
    let mut product = node.clone();
    (product.op, product.shape) = (Op::SlidingProduct, Dims::from(&[phases, kernel.shape[0], each][..]));
    product.args = [by_phase, kernel].map(|arg| View::whole(arg.node, &arg.shape)).into();
    if !r.runs(&product)? {
        return Ok(None);
    }
    let in_time = r.with_args(&product, vec![by_phase, kernel])?.move_last(0);
    r.reshape(in_time, &[kernel.shape[0], each * phases])?.narrow(1, 0..steps).map(Some)
}
