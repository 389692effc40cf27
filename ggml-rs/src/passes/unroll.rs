//! Spells out windows as gathers, and an LSTM as its steps, unless our own kernels take them whole.

use std::ops::Range;

use super::cuda_fuse;
use super::fuse::own_window;
use super::rewrite::{Replacement, Rewriter};
use crate::error::Checked;
use crate::ir::limits::MAX_GRID;
use crate::ir::{Binary, CudaKernel, Node, Op, Scalar, Slide, Unary, View, Windows};
use crate::kernels::Kernel;

pub(super) fn rule(r: &mut Rewriter, node: &Node) -> Replacement {
    Ok(Some(match (&node.op, &node.args[..]) {
        (&Op::Conv(windows), &[kernel, x]) if own_window(r, node).is_none() => {
            if let Some(whole) = cuda_fuse::convolution(r, node)? {
                return Ok(Some(whole));
            }
            let taps = gather_taps(r, x, windows, 0.0, Order::ByWindow)?;
            let rows = r.reshape(taps, &[node.shape[0], kernel.width()])?;
            r.push(Op::Linear, vec![kernel, rows], &node.shape)?
        }
        (&Op::Unfold { windows, fill }, &[x]) => {
            let taps = gather_taps(r, x, windows, fill, Order::ByTap)?;
            r.reshape(taps, &node.shape)?
        }
        (Op::Depthwise, &[x, kernel]) => depthwise(r, node, x, kernel)?,
        (&Op::Lstm { reverse }, &[matrix, inputs, hidden, cell]) => {
            if r.member().uses_cuda_kernels {
                let args = vec![matrix, r.dense(inputs)?, r.dense(hidden)?, r.dense(cell)?];
                if let Some(whole) = r.if_runs(node, Op::Cuda(CudaKernel::Lstm { reverse }), args)? {
                    return Ok(Some(whole));
                }
            }
            let mut lstm = Lstm { matrix, inputs, reverse, hidden, cell };
            let outputs = lstm.scan(r, 0..inputs.shape[0])?;
            r.concat(outputs, lstm.cell, 0)?.relabel(&node.shape)
        }
        _ => return Ok(None),
    }))
}

fn depthwise(r: &mut Rewriter, node: &Node, x: View, kernel: View) -> Checked<View> {
    let ([_, batch, time, channels], taps, steps) = (x.dims4(), kernel.width(), node.shape[1]);
    if let Some(isa) = r.member().isa {
        return r.push(Op::Kernel(Kernel::Depthwise { isa, has_silu: false }), vec![x, kernel], &node.shape);
    }
    // CUDA's kernel has blocks of 128 channels. Beyond 32 steps it reads whole blocks of 32, even past the last step.
    let fits = (3..=5).contains(&taps) && channels.is_multiple_of(128) && (steps < 32 || steps.is_multiple_of(32));
    if r.quirks().has_depthwise_kernel && fits && time.max(channels) <= MAX_GRID && x.count() < 1 << 29 {
        return r.push(Op::DepthwiseByChannel, vec![x.transpose(1, 2), kernel], &node.shape);
    }
    let (image, slide) = (r.reshape(x, &[batch, 1, time, channels])?, Slide { taps, steps, ..Slide::STILL });
    let windows = gather_taps(r, image, [Slide::STILL, slide], 0.0, Order::ByTap)?;
    let windows = r.reshape(windows, &[taps, batch * steps, channels])?;
    Ok(r.weigh_taps(windows, kernel)?.relabel(&node.shape))
}

#[derive(PartialEq)]
enum Order {
    ByWindow,
    ByTap,
}

/// A row of channels for each tap of each window.
fn gather_taps(r: &mut Rewriter, x: View, [down, across]: Windows, fill: f32, order: Order) -> Checked<View> {
    let [batch, height, width, channels] = x.dims4();
    let slides = [(down, height), (across, width)];
    let mut pixels = r.flatten(x)?;
    if slides.iter().all(|&(slide, steps)| slide == Slide { steps, ..Slide::STILL }) {
        return Ok(pixels);
    }
    // All padding reads one row after the input, as ggml's own padding is very slow on a CPU.
    let padding = pixels.shape[0];
    let is_padded = |&(slide, size): &(Slide, usize)| {
        slide.before > 0 || slide.source(slide.steps - 1, slide.taps - 1, size).is_none()
    };
    if slides.iter().any(is_padded) {
        let row = r.floats(&[1, channels], &vec![fill; channels])?;
        pixels = r.concat(pixels, row, 0)?;
    }

    let (windows, taps) = (batch * down.steps * across.steps, down.taps * across.taps);
    let (window_step, tap_step) = if order == Order::ByWindow { (taps, 1) } else { (1, windows) };
    let indices = r.constant(&[windows * taps], Scalar::Index, |indices| {
        for line in 0..batch * down.steps {
            for tap_row in 0..down.taps {
                let row = down.source(line % down.steps, tap_row, height);
                let row_start = row.map(|row| (line / down.steps * height + row) * width);
                for step in 0..across.steps {
                    for tap in 0..across.taps {
                        let pixel = row_start.zip(across.source(step, tap, width)).map(|(start, at)| start + at);
                        let at = (line * across.steps + step) * window_step + (tap_row * across.taps + tap) * tap_step;
                        indices[at] = pixel.unwrap_or(padding) as u32;
                    }
                }
            }
        }
    })?;
    r.gather(pixels, indices)
}

struct Lstm {
    matrix: View,
    inputs: View,
    reverse: bool,
    hidden: View,
    cell: View,
}

impl Lstm {
    /// The outputs of some steps, as rows. Joining them by halves keeps few alive, and copies each only a few times.
    fn scan(&mut self, r: &mut Rewriter, steps: Range<usize>) -> Checked<View> {
        if steps.len() == 1 {
            return self.step(r, self.inputs.narrow(0, steps)?);
        }
        let middle = steps.start + steps.len() / 2;
        let (early, late) = (steps.start..middle, middle..steps.end);
        let (early, late) = if self.reverse {
            let late = self.scan(r, late)?;
            (self.scan(r, early)?, late)
        } else {
            (self.scan(r, early)?, self.scan(r, late)?)
        };
        r.concat(early, late, 0)
    }

    fn step(&mut self, r: &mut Rewriter, input: View) -> Checked<View> {
        let input = r.flatten(input)?;
        let size = self.hidden.width();
        let gate = |gates: View, at: usize| gates.narrow(1, at * size..(at + 1) * size);
        let recurrent = r.push(Op::Linear, vec![self.matrix, self.hidden], &input.shape)?;
        let gates = r.binary(Binary::Add, recurrent, input)?;
        let opened = r.unary(Unary::Sigmoid, gates)?;
        let kept = r.binary(Binary::Mul, self.cell, gate(opened, 1)?)?;
        let candidate = r.unary(Unary::Tanh, gate(gates, 2)?)?;
        let admitted = r.binary(Binary::Mul, candidate, gate(opened, 0)?)?;
        self.cell = r.binary(Binary::Add, kept, admitted)?;
        let bounded = r.unary(Unary::Tanh, self.cell)?;
        self.hidden = r.binary(Binary::Mul, bounded, gate(opened, 3)?)?;
        Ok(self.hidden)
    }
}
