//! Chooses the next token from a row of logits.

use std::collections::HashMap;

use ggml_common::{Error, Result};
use ggml_sampling::{self as sampling, Candidate, ModelSampling, Random, Unset};

/// How tokens are chosen.
///
/// The first five options start as [`Unset::UNSET`]. Each that stays so takes the value that the model's files ask for,
/// and is off if they name none.
///
/// The steps run in this order: penalties, temperature, top-k, top-p, min-p.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SamplingOptions {
    /// Divides the logits. Zero always takes the most likely token.
    pub temperature: f32,
    /// Keeps this many of the most likely tokens. Zero keeps all.
    pub top_k: usize,
    /// Keeps the fewest tokens whose probabilities add up to this. One keeps all.
    pub top_p: f32,
    /// Drops tokens less likely than this times the most likely one. Zero keeps all.
    pub min_p: f32,
    /// Divides the positive logits, and multiplies the negative ones, of tokens in the prompt or the reply. One is off.
    pub repetition_penalty: f32,
    /// Is subtracted from a token's logit for each time that it is in the reply.
    pub frequency_penalty: f32,
    /// Is subtracted from a token's logit if it is in the reply.
    pub presence_penalty: f32,
    /// Fixes the draws. `None` gives different ones each time.
    pub seed: Option<u64>,
    /// Reports each token's log-probability, and this many of the most likely tokens with theirs.
    pub logprobs: Option<usize>,
}

impl Default for SamplingOptions {
    fn default() -> Self {
        Self {
            temperature: Unset::UNSET,
            top_k: Unset::UNSET,
            top_p: Unset::UNSET,
            min_p: Unset::UNSET,
            repetition_penalty: Unset::UNSET,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            seed: None,
            logprobs: None,
        }
    }
}

impl SamplingOptions {
    /// Always takes the most likely token, after any penalties.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    /// These options with none unset: each such is the model's, or else off.
    #[must_use]
    pub fn for_model(&self, model: &ModelSampling) -> Self {
        Self {
            temperature: self.temperature.if_set().or(model.temperature).unwrap_or(1.0),
            top_k: self.top_k.if_set().or(model.top_k).unwrap_or(0),
            top_p: self.top_p.if_set().or(model.top_p).unwrap_or(1.0),
            min_p: self.min_p.if_set().or(model.min_p).unwrap_or(0.0),
            repetition_penalty: self.repetition_penalty.if_set().or(model.repetition_penalty).unwrap_or(1.0),
            ..*self
        }
    }

    /// Names the first option that is out of range.
    pub fn validate(&self) -> Result<()> {
        let check = |name: &str, value: f32, allowed: bool, rule: &str| match value.if_set() {
            Some(value) if !(allowed && value.is_finite()) => {
                Err(Error::Request(format!("{name} must be {rule}, not {value}")))
            }
            _ => Ok(()),
        };
        check("temperature", self.temperature, self.temperature >= 0.0, "a finite number, 0 or more")?;
        check("top_p", self.top_p, (0.0..=1.0).contains(&self.top_p), "from 0 to 1")?;
        check("min_p", self.min_p, (0.0..=1.0).contains(&self.min_p), "from 0 to 1")?;
        check("repetition_penalty", self.repetition_penalty, self.repetition_penalty > 0.0, "a finite number above 0")?;
        check("frequency_penalty", self.frequency_penalty, true, "a finite number")?;
        check("presence_penalty", self.presence_penalty, true, "a finite number")
    }
}

/// A chosen token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// The token.
    pub id: u32,
    /// Present if [`SamplingOptions::logprobs`] is.
    pub logprobs: Option<Logprobs>,
}

/// Natural logarithms of the model's own probabilities, before penalties, temperature and filters.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// That of the chosen token.
    pub chosen: f32,
    /// The most likely tokens with theirs, best first.
    pub top: Vec<(u32, f32)>,
}

/// Chooses the tokens of one reply, and remembers them for the penalties.
#[derive(Debug)]
pub struct Sampler {
    options: SamplingOptions,
    random: Random,
    /// How often each token is in the reply: zero for those only in the prompt. Empty without penalties.
    counts: HashMap<u32, u32>,
    penalized: Vec<f32>,
    candidates: Vec<Candidate>,
}

impl Sampler {
    /// Starts a reply to `prompt`, whose ids count for the repetition penalty. Unset options are off: see
    /// [`SamplingOptions::for_model`].
    pub fn new(options: &SamplingOptions, prompt: &[u32]) -> Result<Self> {
        let options = options.for_model(&ModelSampling::default());
        options.validate()?;
        let repeated = if options.repetition_penalty == 1.0 { &[] } else { prompt };
        Ok(Self {
            random: Random::new(options.seed),
            options,
            counts: repeated.iter().map(|&id| (id, 0)).collect(),
            penalized: Vec::new(),
            candidates: Vec::new(),
        })
    }

    /// Chooses a token. A logit of minus infinity rules its token out; NaN and plus infinity are errors.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Sample> {
        let Self { options, random, counts, penalized, candidates } = self;
        let model_best = best(logits)?;
        let (scores, best) = if counts.is_empty() {
            (logits, model_best)
        } else {
            logits.clone_into(penalized);
            penalize(penalized, counts, options);
            (&penalized[..], best(penalized)?)
        };
        let id = if options.temperature == 0.0 || options.top_k == 1 {
            best.id
        } else {
            filter(scores, best.logit, options, candidates);
            sampling::draw(candidates, options.temperature, random).unwrap_or(best.id)
        };
        if options.repetition_penalty != 1.0 || options.frequency_penalty != 0.0 || options.presence_penalty != 0.0 {
            *counts.entry(id).or_default() += 1;
        }
        let logprobs = options.logprobs.map(|count| {
            let log_total = mass(logits.iter().copied(), model_best.logit, 1.0).ln() as f32;
            let logprob = |logit: f32| logit - model_best.logit - log_total;
            candidates.clear();
            if count > 0 {
                largest(logits, count, candidates);
                candidates.sort_unstable_by(|a, b| b.logit.total_cmp(&a.logit).then(a.id.cmp(&b.id)));
            }
            let top = candidates.iter().map(|candidate| (candidate.id, logprob(candidate.logit))).collect();
            Logprobs { chosen: logprob(logits[id as usize]), top }
        });
        Ok(Sample { id, logprobs })
    }
}

/// The first of the largest logits, in one pass that also checks them.
fn best(logits: &[f32]) -> Result<Candidate> {
    let broken = |problem| Error::Request(format!("cannot sample: {problem}"));
    let mut best = Candidate { id: 0, logit: f32::NEG_INFINITY };
    for (start, chunk) in (0..).step_by(64).zip(logits.chunks(64)) {
        // This test has no branch, so it vectorises, and it passes over nearly every chunk.
        if chunk.iter().fold(true, |all, &logit| all & (logit <= best.logit)) {
            continue;
        }
        for (id, &logit) in (start..).zip(chunk) {
            if logit.is_nan() || logit == f32::INFINITY {
                return Err(broken(format!("the logit of token {id} is {logit}; the weights may be damaged")));
            } else if logit > best.logit {
                best = Candidate { id, logit };
            }
        }
    }
    if best.logit.is_finite() { Ok(best) } else { Err(broken("no token has a finite logit".into())) }
}

fn penalize(logits: &mut [f32], counts: &HashMap<u32, u32>, options: &SamplingOptions) {
    let repetition = f64::from(options.repetition_penalty);
    for (&id, &count) in counts {
        let Some(logit) = logits.get_mut(id as usize).filter(|logit| logit.is_finite()) else { continue };
        let scaled = if *logit > 0.0 { f64::from(*logit) / repetition } else { f64::from(*logit) * repetition };
        let frequency = f64::from(options.frequency_penalty) * f64::from(count);
        let presence = if count > 0 { f64::from(options.presence_penalty) } else { 0.0 };
        *logit = ((scaled - frequency - presence) as f32).clamp(f32::MIN, f32::MAX);
    }
}

/// The sum of the probabilities, in units of that of `top`.
fn mass(logits: impl Iterator<Item = f32>, top: f32, temperature: f32) -> f64 {
    logits.map(|logit| f64::from(((logit - top) / temperature).exp())).sum()
}

/// Finds the `count` largest finite logits, in no particular order.
fn largest(logits: &[f32], count: usize, kept: &mut Vec<Candidate>) {
    let (mut floor, limit) = (f32::NEG_INFINITY, count.saturating_mul(2).max(256));
    kept.clear();
    for (id, &logit) in (0..).zip(logits) {
        if logit > floor {
            kept.push(Candidate { id, logit });
            if kept.len() == limit {
                sampling::keep_top_k(kept, count);
                floor = kept.iter().map(|candidate| candidate.logit).fold(f32::INFINITY, f32::min);
            }
        }
    }
    sampling::keep_top_k(kept, count);
}

/// Applies top-k, top-p and min-p. What is kept is in the order of its ids, so a seed alone fixes the draw.
fn filter(logits: &[f32], top: f32, options: &SamplingOptions, kept: &mut Vec<Candidate>) {
    let SamplingOptions { temperature, top_k, top_p, min_p, .. } = *options;
    let floor = |weight: f32| (top + temperature * weight.ln()).max(f32::MIN);
    let least = floor(min_p);
    let mut total = 0.0;
    if (1..logits.len()).contains(&top_k) {
        largest(logits, top_k, kept);
        kept.sort_unstable_by_key(|candidate| candidate.id);
        total = mass(kept.iter().map(|candidate| candidate.logit), top, temperature);
        kept.retain(|candidate| candidate.logit >= least);
    } else {
        let mut least = least;
        if top_p < 1.0 {
            total = mass(logits.iter().copied(), top, temperature);
            // Tokens below this weight hold less than 1 - p together, so none of them is in the nucleus.
            least = least.max(floor((f64::from(1.0 - top_p) * total / logits.len() as f64 / 2.0) as f32));
        }
        kept.clear();
        kept.extend(
            (0..).zip(logits).filter(|(_, logit)| **logit >= least).map(|(id, &logit)| Candidate { id, logit }),
        );
    }
    if top_p < 1.0 {
        keep_mass(kept, f64::from(top_p) * total, top, temperature);
    }
}

/// Keeps the fewest candidates whose mass reaches `wanted`, by halving instead of sorting.
fn keep_mass(candidates: &mut Vec<Candidate>, mut wanted: f64, top: f32, temperature: f32) {
    let better_first = |a: &Candidate, b: &Candidate| b.logit.total_cmp(&a.logit).then(a.id.cmp(&b.id));
    let mut scratch = candidates.clone();
    let mut undecided = &mut scratch[..];
    while undecided.len() > 1 {
        let half = undecided.len() / 2;
        undecided.select_nth_unstable_by(half, better_first);
        let (better, worse) = undecided.split_at_mut(half);
        let held = mass(better.iter().map(|candidate| candidate.logit), top, temperature);
        (undecided, wanted) = if held >= wanted { (better, wanted) } else { (worse, wanted - held) };
    }
    if let [last] = undecided {
        candidates.retain(|candidate| better_first(candidate, last).is_le());
    }
}
