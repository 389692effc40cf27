//! Choosing a window's tokens: the grammar of timestamps, and fallback to higher temperatures.

use std::f32::consts::{LN_2, LOG2_E};
use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use ggml_common::{Error, Result};
use ggml_sampling::{Random, SamplingOptions, are_finite, choose, top_k};

use crate::runner::Runner;
use crate::vocabulary::Vocabulary;

/// The paper's thresholds, from its section 4.5.
const MOST_COMPRESSION: f32 = 2.4;
const LEAST_LOGPROB: f32 = -1.0;
const MOST_NO_SPEECH: f32 = 0.6;
const TEMPERATURE_STEP: f32 = 0.2;
/// The first timestamp is within a second.
const LATEST_START: usize = 50;

/// One decoding of a window.
#[derive(Debug)]
pub(crate) struct Attempt {
    /// With the end of the text, unless the positions ran out.
    pub(crate) tokens: Vec<u32>,
    pub(crate) logprobs: Vec<f32>,
    pub(crate) temperature: f32,
    /// How many times smaller zlib makes the text. A loop compresses well.
    pub(crate) compression_ratio: f32,
}

impl Attempt {
    pub(crate) fn mean_logprob(&self) -> f32 {
        self.logprobs.iter().sum::<f32>() / self.logprobs.len() as f32
    }

    /// `no_speech` is the probability that the model gave that token.
    pub(crate) fn is_silence(&self, no_speech: f32) -> bool {
        no_speech > MOST_NO_SPEECH && self.mean_logprob() < LEAST_LOGPROB
    }

    fn loops(&self) -> bool {
        self.compression_ratio > MOST_COMPRESSION
    }
}

/// A decoder that has read its prompt.
pub(crate) struct Search<'s> {
    pub(crate) runner: &'s mut Runner,
    pub(crate) vocabulary: &'s Vocabulary,
    /// The length of the prompt, and the logits after it.
    pub(crate) start: usize,
    pub(crate) first_logits: Vec<f32>,
    pub(crate) positions: usize,
}

impl Search<'_> {
    /// The first sound attempt from `temperature` up to 1, or else the likeliest, of those that do not loop if any.
    /// The decoder's caches are left with its tokens.
    pub(crate) fn with_fallback(&mut self, temperature: f32, no_speech: f32) -> Result<Attempt> {
        let hotter = (0..).map(|step| temperature + step as f32 * TEMPERATURE_STEP);
        let mut failed = Vec::new();
        for temperature in hotter.take_while(|&temperature| temperature < 1.01) {
            let attempt = self.attempt(temperature)?;
            if attempt.is_silence(no_speech) || !attempt.loops() && attempt.mean_logprob() >= LEAST_LOGPROB {
                return Ok(attempt);
            }
            failed.push(attempt);
        }
        let better =
            |a: &Attempt, b: &Attempt| b.loops().cmp(&a.loops()).then(a.mean_logprob().total_cmp(&b.mean_logprob()));
        let best = failed.into_iter().max_by(better).expect("the first temperature is at most 1");
        self.runner.decode(self.start, &best.tokens[..best.tokens.len() - 1])?;
        Ok(best)
    }

    pub(crate) fn attempt(&mut self, temperature: f32) -> Result<Attempt> {
        let mut sampling = SamplingOptions::greedy();
        (sampling.temperature, sampling.top_p) = (temperature, 1.0);
        let mut random = Random::new(Some(temperature.to_bits().into()));
        let (mut tokens, mut logprobs) = (Vec::new(), Vec::new());
        let mut logits = self.first_logits.clone();
        loop {
            check_finite(&logits)?;
            restrict(&mut logits, &tokens, self.vocabulary);
            let candidates = top_k(&logits, usize::from(temperature == 0.0));
            let token = choose(candidates, &sampling, &mut random).expect("the grammar always allows a token");
            let position = self.start + tokens.len();
            tokens.push(token);
            logprobs.push(logits[token as usize] - log_sum_exp(&logits));
            if token == self.vocabulary.end || position + 1 == self.positions {
                break;
            }
            logits.copy_from_slice(self.runner.decode(position, &[token])?);
        }
        let text: Vec<u8> = tokens.iter().flat_map(|&id| self.vocabulary.bytes(id)).copied().collect();
        Ok(Attempt { tokens, logprobs, temperature, compression_ratio: compression_ratio(text.trim_ascii()) })
    }
}

/// Rules out what may not follow `tokens`. Timestamps open and close each segment, and never go back.
fn restrict(logits: &mut [f32], tokens: &[u32], vocabulary: &Vocabulary) {
    const NEVER: f32 = f32::NEG_INFINITY;
    let (end, first_timestamp) = (vocabulary.end as usize, vocabulary.first_timestamp as usize);
    vocabulary.suppressed.iter().for_each(|&id| logits[id as usize] = NEVER);
    logits[end + 1..first_timestamp].fill(NEVER);

    let (words, times) = logits.split_at_mut(first_timestamp);
    let position = |id: &u32| (*id as usize).checked_sub(first_timestamp);
    let mut latest = tokens.iter().rev().map(position);
    match (latest.next(), latest.next()) {
        (None, _) => {
            words.fill(NEVER);
            times.iter_mut().skip(LATEST_START + 1).for_each(|logit| *logit = NEVER);
        }
        // A segment has closed. The next may open at the same time.
        (Some(Some(closed)), Some(None)) => {
            words[..end].fill(NEVER);
            times[..closed].fill(NEVER);
        }
        (Some(Some(_opened)), _) => times.fill(NEVER),
        (Some(None), _) => times[..=tokens.iter().rev().find_map(position).unwrap_or(0)].fill(NEVER),
    }
    // The probability of a timestamp is spread over its neighbours, so they compete with text together.
    if log_sum_exp(times) > largest(words) {
        words.fill(NEVER);
    }
}

pub(crate) fn check_finite(logits: &[f32]) -> Result<()> {
    match are_finite(logits) {
        true => Ok(()),
        false => Err(Error::Request("the model's output is not finite: its weights may be damaged".into())),
    }
}

/// Folds every sixteenth logit into one lane, which lets the compiler use vectors.
fn fold_lanes(logits: &[f32], first: f32, fold: impl Fn(f32, f32) -> f32) -> [f32; 16] {
    let ((rows, rest), mut lanes) = (logits.as_chunks::<16>(), [first; 16]);
    for row in rows {
        lanes = std::array::from_fn(|at| fold(lanes[at], row[at]));
    }
    lanes.iter_mut().zip(rest).for_each(|(lane, &logit)| *lane = fold(*lane, logit));
    lanes
}

fn largest(logits: &[f32]) -> f32 {
    let larger = |most: f32, logit: f32| if logit > most { logit } else { most };
    fold_lanes(logits, f32::NEG_INFINITY, larger).into_iter().fold(f32::NEG_INFINITY, larger)
}

/// On a GPU, `f32::exp` of each logit would take longer than the decoder's step.
pub(crate) fn log_sum_exp(logits: &[f32]) -> f32 {
    let top = largest(logits);
    // Each part is so short that its sum in F32 loses little.
    let sums = logits.chunks(1024).flat_map(|part| fold_lanes(part, 0.0, |sum, logit| sum + exp_to_one(logit - top)));
    top + sums.map(f64::from).sum::<f64>().ln() as f32
}

/// `exp(x)` for `x` up to zero, to within 4e-6 of itself, with no branch or call. NaN and all under -40 count as -40.
fn exp_to_one(x: f32) -> f32 {
    // Adding this leaves the nearest whole number in the lowest bits.
    const ROUND: f32 = (3 << 22) as f32;
    const SERIES: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let x = if x > -40.0 { x } else { -40.0 };
    let twos = x * LOG2_E + ROUND;
    let rest = x - (twos - ROUND) * LN_2;
    f32::from_bits((twos.to_bits() + 127) << 23) * SERIES.iter().fold(1.0 / 720.0, |sum, term| sum * rest + term)
}

fn compression_ratio(text: &[u8]) -> f32 {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    let compressed = encoder.write_all(text).and_then(|()| encoder.finish()).expect("a vector takes every write");
    text.len() as f32 / compressed.len() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_sum_exp_is_that_of_f64() {
        for (count, spread) in [(1, 1.0), (15, 3.0), (1501, 0.1), (51_866, 8.0), (51_866, 100.0)] {
            let mut logits: Vec<_> = (0..count).map(|at| (at as f32).powf(1.3).sin() * spread).collect();
            logits.iter_mut().skip(1).step_by(7).for_each(|logit| *logit = f32::NEG_INFINITY);
            let exact = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
            assert!((f64::from(log_sum_exp(&logits)) - exact).abs() < 1e-5, "{count} logits within {spread}");
        }
        assert_eq!([log_sum_exp(&[f32::NEG_INFINITY; 20]), log_sum_exp(&[])], [f32::NEG_INFINITY; 2]);
    }
}
