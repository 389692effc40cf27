//! A convolution of each channel by itself, with stride 1 and no padding, in one pass.

use super::attention::Strided;
use super::math::times_sigmoid;
use super::simd::Simd;
use super::{Isa, Worker, with_simd};

/// The channels and the most steps of one task.
const CHANNELS: usize = 512;
const STEPS: usize = 64;

/// The result is dense: `[batch, steps, channels]`.
pub(crate) struct Depthwise<'d> {
    /// `[1, batch, steps + taps - 1, channels]`.
    pub(crate) x: Strided<'d, f32>,
    /// `[channels, taps]`.
    pub(crate) kernel: &'d [f32],
    pub(crate) batch: usize,
    pub(crate) steps: usize,
    pub(crate) channels: usize,
    pub(crate) taps: usize,
    pub(crate) has_silu: bool,
}

impl Depthwise<'_> {
    /// Computes one thread's share.
    pub(crate) fn run(&self, isa: Isa, worker: &mut Worker) {
        with_simd!(isa, |s| self.run_with(s, worker))
    }

    fn run_with<S: Simd>(&self, s: S, worker: &mut Worker) {
        let (rows, strips) = (self.batch * self.steps, self.channels.div_ceil(CHANNELS));
        let mut by_tap = vec![0.0; self.taps * self.channels.min(CHANNELS)];
        for task in worker.tasks(rows.div_ceil(STEPS) * strips) {
            let (first, start) = (task / strips * STEPS, task % strips * CHANNELS);
            let width = CHANNELS.min(self.channels - start);
            let by_tap = &mut by_tap[..self.taps * width];
            for (tap, weights) in by_tap.chunks_exact_mut(width).enumerate() {
                let kernels = self.kernel[start * self.taps..].chunks_exact(self.taps);
                weights.iter_mut().zip(kernels).for_each(|(weight, kernel)| *weight = kernel[tap]);
            }
            for row in first..rows.min(first + STEPS) {
                let x = &self.x.from(0, row / self.steps, row % self.steps)[start..];
                // SAFETY: these channels of this row are this task's.
                let out = unsafe { worker.result(row * self.channels + start..row * self.channels + start + width) };
                s.enter(
                    #[inline(always)]
                    || self.step(s, x, by_tap, out),
                );
            }
        }
    }

    #[inline(always)]
    fn step<S: Simd>(&self, s: S, x: &[f32], by_tap: &[f32], out: &mut [f32]) {
        let width = out.len();
        out.fill(0.0);
        for (tap, weights) in by_tap.chunks_exact(width).enumerate() {
            let x = &x[tap * self.x.strides[2]..][..width];
            for at in 0..width {
                out[at] = x[at].mul_add(weights[at], out[at]);
            }
        }
        if self.has_silu {
            for out in out.chunks_mut(S::LANES) {
                let sums = s.load_some(out);
                s.store_some(times_sigmoid(s, sums, sums), out);
            }
        }
    }
}
