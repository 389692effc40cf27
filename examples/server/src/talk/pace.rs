//! Whether this machine keeps up with real time, and what would if it does not.
//!
//! Frames are timed at the start of a call. For later ones, the language model's time is taken to follow the bytes that it
//! reads. For other types of weights, it is taken to follow the device's time for one large product.

use std::fmt;
use std::time::{Duration, Instant};

use ggml_models::moshi::{Batch, CallOptions, FRAME_SAMPLES, Moshi, Status};
use ggml_models::{DType, Result};

use super::backlog::FRAME;
use super::probe::product_time;

/// From the finest.
const CANDIDATES: [DType; 5] = [DType::Q8_0, DType::Q6_K, DType::Q5_K, DType::Q4_K, DType::Q4_0];
/// The first frames build graphs and touch memory, and Moshi's decoder sits them out.
const WARM_UP: usize = 3;
const TIMED: usize = 9;
/// Fewer frames are timed if they take longer than this.
const TIME_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Step {
    whole: Duration,
    /// Without Mimi.
    model: Duration,
}

#[derive(Clone)]
pub struct Pace {
    alone: Step,
    /// With `calls` calls.
    together: Step,
    calls: usize,
    bytes_per_call: u64,
    /// The weights that a step reads.
    bytes: u64,
    /// Each smaller type's time as a share of this one's. They are timed only if they are needed.
    smaller: Vec<(DType, f64)>,
    dtype: DType,
    device: String,
    max_lag: Duration,
}

impl Pace {
    /// The batch must be empty, and is left so.
    pub fn measure(moshi: &Moshi, batch: &mut Batch, calls: usize, max_lag: Duration) -> Result<Self> {
        let (alone, bytes, smaller) = (time(batch, 1)?, moshi.frame_bytes(None)?, Vec::new());
        let together = if calls > 1 { time(batch, calls)? } else { alone };
        let (bytes_per_call, dtype, device) = (batch.bytes_per_call(), moshi.dtype(), moshi.device().name().into());
        let mut pace = Self { alone, together, calls, bytes_per_call, bytes, smaller, dtype, device, max_lag };
        if pace.real_time_calls() < calls {
            pace.smaller = smaller_types(moshi, bytes);
        }
        Ok(pace)
    }

    /// A step's time at the start of this many calls, between the two that were measured.
    pub fn frame_time(&self, calls: usize) -> Duration {
        let share = calls.saturating_sub(1) as f64 / (self.calls - 1).max(1) as f64;
        self.alone.whole + self.together.whole.saturating_sub(self.alone.whole).mul_f64(share)
    }

    /// How many calls stay in real time however long they last.
    pub fn real_time_calls(&self) -> usize {
        (1..=self.calls).take_while(|&calls| self.late_in_call(calls, 1.0) <= FRAME.as_secs_f64()).count()
    }

    /// The seconds of a step once the calls' memories are full, with weights that take `share` of the time that these do.
    fn late_in_call(&self, calls: usize, share: f64) -> f64 {
        // Only the first call's time is for reading the weights. That of further calls is arithmetic.
        let memories = (calls as u64 * self.bytes_per_call) as f64 / self.bytes as f64;
        self.frame_time(calls).as_secs_f64() + self.alone.model.as_secs_f64() * (share + memories - 1.0)
    }

    fn advise(&self, f: &mut fmt::Formatter<'_>, calls: usize) -> fmt::Result {
        let times = self.smaller.iter().map(|&(dtype, share)| (dtype, 1e3 * self.late_in_call(calls, share)));
        let source = if self.dtype.is_quantized() { " on the unquantised weights" } else { "" };
        match (
            times.clone().find(|&(_, time)| time <= FRAME.as_millis() as f64),
            times.min_by(|a, b| a.1.total_cmp(&b.1)),
        ) {
            (Some((dtype, time)), _) => write!(f, "--moshi-isq {dtype}{source} would keep up, at about {time:.0} ms."),
            (None, Some((dtype, time))) => {
                write!(f, "No quantisation would keep up: the fastest, {dtype}, would take about {time:.0} ms.")
            }
            (None, None) => write!(f, "No quantisation would keep up."),
        }
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { dtype, device, calls, max_lag, .. }, able) = (self, self.real_time_calls());
        let milliseconds = |step: Step| 1e3 * step.whole.as_secs_f64();
        write!(f, "In {dtype} on {device}, a frame of 80 ms takes {:.1} ms for one call", milliseconds(self.alone))?;
        if *calls > 1 {
            write!(f, " and {:.1} ms for {calls}", milliseconds(self.together))?;
        }
        writeln!(f, ". Each call holds {} MB.", self.bytes_per_call.div_ceil(1_000_000))?;

        let counted = |calls: usize| if calls == 1 { "one call".into() } else { format!("{calls} calls") };
        if able == *calls {
            return write!(f, "This machine keeps up with {}.", counted(able));
        }
        let late = 1e3 * self.late_in_call(able + 1, 1.0);
        match able {
            0 => write!(f, "This machine does not keep up: late in a call, a frame will take about {late:.0} ms. ")?,
            _ => write!(
                f,
                "This machine keeps up with {}, but late in {}, a frame will take about {late:.0} ms. ",
                counted(able),
                counted(able + 1)
            )?,
        }
        match self.frame_time(*calls) + FRAME < *max_lag {
            true => writeln!(f, "Input is then dropped to keep the lag under {max_lag:?}.")?,
            false => writeln!(f, "Input is dropped, but a step is too slow for the lag to stay under {max_lag:?}.")?,
        }
        self.advise(f, able + 1)
    }
}

/// If the device has no room left to time two types, their bytes stand in for their times.
fn smaller_types(moshi: &Moshi, bytes: u64) -> Vec<(DType, f64)> {
    let time = |dtype| product_time(moshi.device(), dtype).ok();
    let own = time(moshi.dtype());
    let share = |dtype| {
        let size = moshi.frame_bytes(Some(dtype)).ok().filter(|&size| size < bytes && dtype != moshi.dtype())?;
        Some((
            dtype,
            own.zip(time(dtype)).map_or(size as f64 / bytes as f64, |(own, other)| other.div_duration_f64(own)),
        ))
    };
    CANDIDATES.into_iter().filter_map(share).collect()
}

/// The median step of `count` calls that hear silence.
fn time(batch: &mut Batch, count: usize) -> Result<Step> {
    let (silence, mut frames, mut steps) = (vec![0.0; FRAME_SAMPLES], Vec::new(), Vec::new());
    for _ in 0..count {
        let call = batch.open(&CallOptions::default())?;
        while batch.feed_prompt(call)? == Status::Prompting {}
        frames.push((call, &silence[..]));
    }
    let started = Instant::now();
    while steps.len() <= WARM_UP || (steps.len() < WARM_UP + TIMED && started.elapsed() < TIME_LIMIT) {
        let (before, codec_before) = (Instant::now(), batch.codec_time());
        batch.step(&frames)?.into_iter().try_for_each(|reply| reply.map(drop))?;
        steps.push((before.elapsed(), batch.codec_time() - codec_before));
    }
    frames.iter().for_each(|&(call, _)| batch.close(call));
    let timed = &mut steps[WARM_UP..];
    let (whole, codec) = *timed.select_nth_unstable(timed.len() / 2).1;
    Ok(Step { whole, model: whole.saturating_sub(codec) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Full-size BF16 weights in memory that gives `speed` GB/s. Mimi takes 5 ms a call.
    fn pace(speed: f64, calls: usize) -> String {
        let gigabytes = |size: f64| (size * 1e9) as u64;
        let model = Duration::from_secs_f64(14.75 / speed);
        let step = |calls: usize| Step { whole: model + Duration::from_millis(5 * calls as u64), model };
        let smaller = CANDIDATES.into_iter().zip([7.84, 6.05, 5.09, 4.19, 4.3].map(|size| size / 14.75)).collect();
        let (bytes, bytes_per_call, max_lag) = (gigabytes(14.75), gigabytes(1.63), Duration::from_secs(1));
        let (alone, together, device) = (step(1), step(calls), "MTL0".into());
        Pace { alone, together, calls, bytes_per_call, bytes, smaller, dtype: DType::BF16, device, max_lag }.to_string()
    }

    #[test]
    fn the_advice_is_the_finest_type_whose_bytes_fit_in_a_frame() {
        for (speed, calls, expected) in [
            (590.0, 4, &["30.0 ms for one call and 45.0 ms for 4", "1630 MB", "keeps up with 4 calls."][..]),
            // (14.75 + 3 × 1.63) GB at 300 GB/s, and 15 ms; then (7.84 + 3 × 1.63) GB.
            (
                300.0,
                4,
                &["keeps up with 2 calls, but late in 3 calls", "about 80 ms", "Q8_0 would keep up, at about 57"],
            ),
            (
                150.0,
                1,
                &["does not keep up", "about 114 ms", "under 1s.", "--moshi-isq Q8_0 would keep up, at about 68"],
            ),
            (80.0, 1, &["--moshi-isq Q4_K would keep up, at about 78 ms"]),
            (
                10.0,
                1,
                &[
                    "too slow for the lag to stay under 1s",
                    "No quantisation would keep up: the fastest, Q4_K, would take about 587 ms",
                ],
            ),
        ] {
            let said = pace(speed, calls);
            assert!(expected.iter().all(|part| said.contains(part)), "{speed}: {said}");
        }
    }
}
