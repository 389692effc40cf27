//! Changes the sample rate with rubato's windowed sinc.

use std::iter;
use std::ops::RangeInclusive;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Adjustable, Async, FixedAsync, Resampler as _, SincInterpolationParameters, WindowFunction};

/// The rates, in Hz, that a [`Resampler`] takes and gives.
pub const SAMPLE_RATES: RangeInclusive<u32> = 1_000..=768_000;

/// The filter's length, in samples of the lower rate.
const TAPS: f64 = 160.0;
/// The middle of the transition band, as a share of the lower Nyquist frequency.
const CUTOFF: f32 = 0.95;
/// The filter phases that are tabulated for one sample of the lower rate. Others are interpolated.
const PHASES: f64 = 32.0;
/// Output is computed this many samples at a time, so it does not depend on how the input was divided.
const CHUNK: usize = 16;

/// With f32, rubato misses the stated accuracy on long filters: by 5e-5 from 768,000 to 1,000 Hz.
type Sample = f64;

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
#[derive(Debug)]
pub struct Resampler {
    from: u32,
    to: u32,
    /// `None` when the rates are equal.
    filter: Option<Filter>,
    /// Samples of this signal so far.
    taken: u64,
    given: u64,
}

impl Resampler {
    /// Both rates are in Hz, and must lie in [`SAMPLE_RATES`].
    pub fn new(from: u32, to: u32) -> Result<Self, RateError> {
        if let Some(rate) = [from, to].into_iter().find(|rate| !SAMPLE_RATES.contains(rate)) {
            return Err(RateError { rate });
        }
        let filter = (from != to).then(|| Filter::new(f64::from(from) / f64::from(to)));
        Ok(Self { from, to, filter, taken: 0, given: 0 })
    }

    /// Takes more input and returns the output that is now settled: all but at most 100 samples of the lower rate.
    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        let Some(filter) = &mut self.filter else { return samples.to_vec() };
        let mut input = samples.iter().copied();
        let output: Vec<f32> = iter::from_fn(|| filter.next_chunk(&mut input)).flatten().collect();
        self.taken += samples.len() as u64;
        self.given += output.len() as u64;
        output
    }

    /// Returns the rest of the output, and makes the resampler ready for another signal.
    pub fn finish(&mut self) -> Vec<f32> {
        let Some(filter) = &mut self.filter else { return Vec::new() };
        let length = ((self.taken * u64::from(self.to)).div_ceil(self.from.into()) - self.given) as usize;
        let rest = iter::from_fn(|| filter.next_chunk(&mut iter::repeat(0.0))).flatten().take(length).collect();
        filter.restart();
        (self.taken, self.given) = (0, 0);
        rest
    }
}

/// rubato's resampler without its delay.
///
/// The delay is not a whole number of output samples, so dropping samples cannot remove it. Instead the first chunk is
/// computed at a ratio that makes it span the delay exactly, and is dropped.
#[derive(Debug)]
struct Filter {
    sinc: Async<Sample>,
    /// That ratio, relative to the true one.
    lead_in: f64,
    is_leading_in: bool,
    /// The input for the next chunk.
    pending: Vec<Sample>,
}

impl Filter {
    /// `step` is the distance between output samples, in input samples.
    fn new(step: f64) -> Self {
        let stretch = step.max(1.0);
        let taps = ((TAPS * stretch) as usize).next_multiple_of(8);
        // Cubic interpolation needs three.
        let phases = (PHASES / stretch).ceil().max(3.0);
        let parameters = SincInterpolationParameters::new(taps, WindowFunction::BlackmanHarris)
            .f_cutoff(CUTOFF)
            .oversampling_factor(phases as usize);
        // How far rubato's first output sample lies before the first input sample, in input samples.
        let delay = taps as f64 / 2.0 - 1.0 / phases - step;
        let lead_in = CHUNK as f64 * step / delay;
        let sinc = Async::new_sinc(1.0 / step, 2.0 / lead_in, &parameters, CHUNK, 1, FixedAsync::Output)
            .expect("the ratios are positive, and the lead-in's is below 1");
        let mut filter = Self { sinc, lead_in, is_leading_in: true, pending: Vec::new() };
        filter.restart();
        filter
    }

    fn restart(&mut self) {
        self.sinc.reset();
        self.pending.clear();
        self.set_leading_in(true);
    }

    fn set_leading_in(&mut self, is_leading_in: bool) {
        self.is_leading_in = is_leading_in;
        let ratio = if is_leading_in { self.lead_in } else { 1.0 };
        self.sinc.set_resample_ratio_relative(ratio, false).expect("`new` allowed for both ratios");
    }

    /// `None` when `input` runs out first. What it held is kept for the next call.
    fn next_chunk(&mut self, input: &mut impl Iterator<Item = f32>) -> Option<[f32; CHUNK]> {
        let needed = self.sinc.input_frames_next();
        self.pending.extend(input.take(needed - self.pending.len()).map(Sample::from));
        let source = InterleavedSlice::new(&self.pending, 1, needed).ok()?;
        let mut chunk = [0.0; CHUNK];
        let mut target = InterleavedSlice::new_mut(&mut chunk, 1, CHUNK).expect("it holds one chunk");
        self.sinc.process_into_buffer(&source, &mut target, None).expect("the buffers have the sizes asked for");
        self.pending.clear();
        if self.is_leading_in {
            self.set_leading_in(false);
            return self.next_chunk(input);
        }
        Some(chunk.map(|sample| sample as f32))
    }
}
