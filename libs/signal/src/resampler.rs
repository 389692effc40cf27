//! Changes the sample rate with a Kaiser-windowed sinc.

use std::f64::consts::PI;
use std::fmt;
use std::ops::RangeInclusive;

/// The rates, in Hz, that a [`Resampler`] takes and gives.
pub const SAMPLE_RATES: RangeInclusive<u32> = 1_000..=768_000;

/// How far the filter reaches to each side, in samples of the lower rate.
const REACH: f64 = 68.0;
/// The middle of the transition band, as a share of the lower Nyquist frequency.
const CUTOFF: f64 = 0.95;
const KAISER_BETA: f64 = 10.6;
/// The most filter phases that are tabulated for one sample of the lower rate. Others are interpolated.
const PHASES: f64 = 1024.0;
/// Products are summed in this many independent lanes, which the compiler can vectorise.
const LANES: usize = 8;

/// A sample rate outside [`SAMPLE_RATES`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a sample rate must be from {} to {} Hz, not {rate}", SAMPLE_RATES.start(), SAMPLE_RATES.end())]
#[non_exhaustive]
pub struct RateError {
    /// The rate that was refused.
    pub rate: u32,
}

/// Converts mono audio from one sample rate to another.
///
/// Output sample `k` is the signal at `k / to` seconds, so there is no delay, and `n` samples in give
/// `ceil(n * to / from)` out. The response is flat to 90% of the lower Nyquist frequency and 100 dB down above it.
///
/// ```
/// let mut resampler = ggml_signal::Resampler::new(44_100, 16_000)?;
/// let mut second = resampler.push(&[0.0; 44_100]);
/// second.extend(resampler.finish());
/// assert_eq!(second.len(), 16_000);
/// # Ok::<(), ggml_signal::RateError>(())
/// ```
#[derive(Clone)]
pub struct Resampler {
    /// The two rates in lowest terms.
    from: usize,
    to: usize,
    /// `None` when the rates are equal.
    filter: Option<Filter>,
    /// The input, from the first tap of the next output sample.
    pending: Vec<f32>,
    /// The next output sample lies `offset / to` of the way from one input sample to the next.
    offset: usize,
}

impl Resampler {
    /// Both rates are in Hz, and must lie in [`SAMPLE_RATES`].
    pub fn new(from: u32, to: u32) -> Result<Self, RateError> {
        if let Some(rate) = [from, to].into_iter().find(|rate| !SAMPLE_RATES.contains(rate)) {
            return Err(RateError { rate });
        }
        let common = gcd(from, to);
        let (from, to) = ((from / common) as usize, (to / common) as usize);
        let filter = (from != to).then(|| Filter::new(from, to));
        let pending = filter.as_ref().map_or_else(Vec::new, Filter::lead_in);
        Ok(Self { from, to, filter, pending, offset: 0 })
    }

    /// Takes more input and returns the output that is now settled: all but about 70 samples of the lower rate.
    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        let Some(filter) = &self.filter else { return samples.to_vec() };
        self.pending.extend_from_slice(samples);
        let mut output = Vec::new();
        let mut start = 0;
        while let Some(window) = self.pending.get(start..start + filter.taps) {
            output.push(filter.apply(window, self.offset, self.to));
            self.offset += self.from;
            start += self.offset / self.to;
            self.offset %= self.to;
        }
        self.pending.drain(..start);
        output
    }

    /// Returns the rest of the output, and makes the resampler ready for another signal.
    pub fn finish(&mut self) -> Vec<f32> {
        let Some(filter) = &self.filter else { return Vec::new() };
        let (lead_in, lead_out) = (filter.lead_in(), vec![0.0; filter.taps / 2]);
        let rest = self.push(&lead_out);
        (self.pending, self.offset) = (lead_in, 0);
        rest
    }
}

impl fmt::Debug for Resampler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Resampler").field("from", &self.from).field("to", &self.to).finish_non_exhaustive()
    }
}

/// The low-pass filter, tabulated at evenly spaced offsets between two input samples.
#[derive(Clone)]
struct Filter {
    taps: usize,
    phases: usize,
    /// `[phases + 1, taps]`: at most 1.3 MB.
    weights: Vec<f32>,
}

impl Filter {
    fn new(from: usize, to: usize) -> Self {
        let stretch = (from as f64 / to as f64).max(1.0);
        let reach = REACH * stretch;
        let taps = (2 * reach.ceil() as usize).next_multiple_of(LANES);
        let phases = to.min((PHASES / stretch).ceil() as usize);
        let band = CUTOFF / stretch;
        let gain = band / bessel_i0(KAISER_BETA);
        let weight = |index: usize| {
            let time = (index % taps + 1) as f64 - (taps / 2) as f64 - (index / taps) as f64 / phases as f64;
            if time.abs() >= reach {
                return 0.0;
            }
            let angle = PI * band * time;
            let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
            (gain * sinc * bessel_i0(KAISER_BETA * (1.0 - (time / reach).powi(2)).sqrt())) as f32
        };
        Self { taps, phases, weights: (0..(phases + 1) * taps).map(weight).collect() }
    }

    /// The silence before a signal that centres the first window on its first sample.
    fn lead_in(&self) -> Vec<f32> {
        vec![0.0; self.taps / 2 - 1]
    }

    /// The signal `offset / steps` of a sample after `window[taps / 2 - 1]`.
    fn apply(&self, window: &[f32], offset: usize, steps: usize) -> f32 {
        let at = |phase: usize| dot(window, &self.weights[phase * self.taps..][..self.taps]);
        let (phase, between) = (offset * self.phases / steps, offset * self.phases % steps);
        let before = at(phase);
        if between == 0 { before } else { before + (at(phase + 1) - before) * (between as f32 / steps as f32) }
    }
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for (left, right) in left.as_chunks::<LANES>().0.iter().zip(right.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    sums.iter().sum()
}

/// The power series, which has converged by its 25th term for arguments up to `KAISER_BETA`.
fn bessel_i0(x: f64) -> f64 {
    (1..=25).rev().fold(1.0, |tail, k| 1.0 + tail * (x / f64::from(2 * k)).powi(2))
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
