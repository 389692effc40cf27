//! Chooses a language model's next token from a row of logits.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

use ggml_common::{Error, Result};

use crate::candidates::{self, Candidate, draw, keep_mass, mass, sort};
use crate::options::SamplingOptions;
use crate::random::Random;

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

/// Says which tokens may come next in a reply.
pub trait Constraint: Debug + Send + Sync {
    /// Moves past `id` if it may come next, and returns whether it may.
    fn accept(&mut self, id: u32) -> Result<bool>;

    /// Sets the logit of each token that may not come next to minus infinity.
    fn mask(&mut self, logits: &mut [f32]) -> Result<()>;
}

/// Chooses the tokens of one reply, and remembers them for the penalties.
#[derive(Debug)]
pub struct Sampler {
    options: SamplingOptions,
    random: Random,
    /// How often each token is in the reply: zero for those only in the prompt. Empty without penalties.
    counts: HashMap<u32, u32>,
    bias: BTreeMap<u32, f32>,
    constraint: Option<Box<dyn Constraint>>,
    /// The logits after the bias, the penalties and the mask.
    scores: Vec<f32>,
    candidates: Vec<Candidate>,
}

impl Sampler {
    /// Starts a reply to `prompt`, whose ids count for the repetition penalty. Unset options are off: see
    /// [`SamplingOptions::or`].
    pub fn new(options: &SamplingOptions, prompt: &[u32]) -> Result<Self> {
        let options = options.or(&SamplingOptions::OFF);
        options.validate()?;
        let repeated = if options.repetition_penalty == 1.0 { &[] } else { prompt };
        Ok(Self {
            random: Random::new(options.seed),
            options,
            counts: repeated.iter().map(|&id| (id, 0)).collect(),
            bias: BTreeMap::new(),
            constraint: None,
            scores: Vec::new(),
            candidates: Vec::new(),
        })
    }

    /// Adds to the logits of these tokens, before all else. Minus infinity rules a token out.
    pub fn biased(self, bias: &BTreeMap<u32, f32>) -> Result<Self> {
        match bias.iter().find(|(_, amount)| amount.is_nan() || **amount == f32::INFINITY) {
            Some((id, amount)) => Err(Error::Request(format!("the bias of token {id} cannot be {amount}"))),
            None => Ok(Self { bias: bias.clone(), ..self }),
        }
    }

    /// Chooses only tokens that `constraint` allows. A token is drawn as usual, and only if it is refused is the mask
    /// computed and another drawn.
    #[must_use]
    pub fn constrained(self, constraint: Option<impl Constraint + 'static>) -> Self {
        Self { constraint: constraint.map(|constraint| Box::new(constraint) as _), ..self }
    }

    /// Whether the `count` largest logits are always enough for [`Self::sample_among`].
    pub fn needs_only(&self, count: usize) -> bool {
        let SamplingOptions { temperature, top_k, logprobs, .. } = self.options;
        let needed = if temperature == 0.0 { 1 } else { top_k };
        let is_altered = has_penalties(&self.options) || !self.bias.is_empty() || self.constraint.is_some();
        (1..count).contains(&needed) && logprobs.is_none() && !is_altered
    }

    /// Chooses the token that [`Self::sample`] would, from as many of the largest logits as it
    /// [needs](Self::needs_only). Of equal ones they must be the first, and a NaN counts as largest.
    pub fn sample_among(&mut self, largest: impl IntoIterator<Item = Candidate>) -> Result<Sample> {
        let mut largest: Vec<_> = largest.into_iter().collect();
        largest.sort_unstable_by_key(|candidate| candidate.id);
        largest.iter().try_for_each(|&candidate| check_logit(candidate))?;
        let sample = self.sample(&largest.iter().map(|candidate| candidate.logit).collect::<Vec<_>>())?;
        Ok(Sample { id: largest[sample.id as usize].id, ..sample })
    }

    /// Chooses a token. A logit of minus infinity rules its token out; NaN and plus infinity are errors.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Sample> {
        let Self { options, random, counts, bias, constraint, scores, candidates } = self;
        let model_best = checked_best(logits)?;
        let mut choose = |scores: &[f32], best: Candidate| {
            if options.temperature == 0.0 || options.top_k == 1 {
                return best.id;
            }
            filter(scores, best.logit, options, candidates);
            draw(candidates, options.temperature, random).unwrap_or(best.id)
        };
        let is_unaltered = counts.is_empty() && bias.is_empty();
        let mut id = if is_unaltered {
            choose(logits, model_best)
        } else {
            logits.clone_into(scores);
            add_bias(scores, bias);
            penalize(scores, counts, options);
            choose(scores, checked_best(scores)?)
        };
        if let Some(constraint) = constraint
            && !constraint.accept(id)?
        {
            if is_unaltered {
                logits.clone_into(scores);
            }
            constraint.mask(scores)?;
            id = choose(scores, checked_best(scores)?);
            if !constraint.accept(id)? {
                return Err(broken(&format!("the constraint refuses token {id}, which its mask allows")));
            }
        }
        if has_penalties(options) {
            *counts.entry(id).or_default() += 1;
        }
        let logprobs = options.logprobs.map(|count| {
            let log_total = mass(logits.iter().copied(), model_best.logit, 1.0).ln() as f32;
            let logprob = |logit: f32| logit - model_best.logit - log_total;
            candidates.clear();
            if count > 0 {
                *candidates = candidates::top_k(logits, count);
                sort(candidates);
            }
            let top = candidates.iter().map(|candidate| (candidate.id, logprob(candidate.logit))).collect();
            Logprobs { chosen: logprob(logits[id as usize]), top }
        });
        Ok(Sample { id, logprobs })
    }
}

fn has_penalties(options: &SamplingOptions) -> bool {
    options.repetition_penalty != 1.0 || options.frequency_penalty != 0.0 || options.presence_penalty != 0.0
}

fn broken(problem: &str) -> Error {
    Error::Request(format!("cannot sample: {problem}"))
}

fn check_logit(Candidate { id, logit }: Candidate) -> Result<()> {
    if logit.is_nan() || logit == f32::INFINITY {
        return Err(broken(&format!("the logit of token {id} is {logit}; the weights may be damaged")));
    }
    Ok(())
}

/// The first of the largest logits, in one pass that also checks them.
fn checked_best(logits: &[f32]) -> Result<Candidate> {
    let mut best = Candidate { id: 0, logit: f32::NEG_INFINITY };
    for (start, chunk) in (0..).step_by(64).zip(logits.chunks(64)) {
        // This test has no branch, so it vectorises, and it passes over nearly every chunk.
        if chunk.iter().fold(true, |all, &logit| all & (logit <= best.logit)) {
            continue;
        }
        for (id, &logit) in (start..).zip(chunk) {
            check_logit(Candidate { id, logit })?;
            if logit > best.logit {
                best = Candidate { id, logit };
            }
        }
    }
    if best.logit.is_finite() { Ok(best) } else { Err(broken("no token has a finite logit")) }
}

fn add_bias(logits: &mut [f32], bias: &BTreeMap<u32, f32>) {
    for (&id, amount) in bias {
        if let Some(logit) = logits.get_mut(id as usize) {
            *logit = (*logit + amount).min(f32::MAX);
        }
    }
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

/// Applies top-k, top-p and min-p. What is kept is in the order of its ids, so a seed alone fixes the draw.
fn filter(logits: &[f32], top: f32, options: &SamplingOptions, kept: &mut Vec<Candidate>) {
    let SamplingOptions { temperature, top_k, top_p, min_p, .. } = *options;
    let floor = |weight: f32| (top + temperature * weight.ln()).max(f32::MIN);
    let least = floor(min_p);
    let mut total = 0.0;
    if (1..logits.len()).contains(&top_k) {
        *kept = candidates::top_k(logits, top_k);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn first_of_largest(logits: &[f32], count: usize) -> Vec<Candidate> {
        let mut all: Vec<_> = (0..).zip(logits).map(|(id, &logit)| Candidate { id, logit }).collect();
        all.sort_by(|a, b| b.logit.total_cmp(&a.logit));
        all[..count].to_vec()
    }

    #[test]
    fn the_largest_logits_give_the_tokens_that_all_do() {
        let mut random = Random::new(Some(1));
        for (temperature, top_k, top_p, min_p) in [(0.0, 0, 1.0, 0.0), (2.0, 63, 1.0, 0.0), (3.0, 40, 0.8, 0.3)] {
            let options = SamplingOptions { seed: Some(5), min_p, ..SamplingOptions::new(temperature, top_k, top_p) };
            let [mut of_all, mut of_few] = [(); 2].map(|()| Sampler::new(&options, &[]).unwrap());
            assert!(of_few.needs_only(64));
            for _ in 0..200 {
                // With many ties.
                let logits: Vec<_> = (0..1000).map(|_| (random.normal() * 8.0).round() / 4.0 + 20.0).collect();
                let sample = of_few.sample_among(first_of_largest(&logits, 64)).unwrap();
                assert_eq!(sample, of_all.sample(&logits).unwrap());
            }
        }
    }

    #[test]
    fn penalties_logprobs_and_a_wide_top_k_need_all_logits() {
        let greedy = SamplingOptions::greedy;
        for options in [
            SamplingOptions::new(1.0, 0, 0.5),
            SamplingOptions::new(1.0, 64, 1.0),
            SamplingOptions { logprobs: Some(0), ..greedy() },
            SamplingOptions { repetition_penalty: 1.1, ..greedy() },
            SamplingOptions { frequency_penalty: 0.1, ..greedy() },
            SamplingOptions { presence_penalty: -0.1, ..greedy() },
        ] {
            assert!(!Sampler::new(&options, &[]).unwrap().needs_only(64), "{options:?}");
        }
    }

    #[test]
    fn a_nan_among_the_largest_is_named_by_its_token() {
        let largest = [Candidate { id: 900, logit: f32::NAN }, Candidate { id: 4, logit: 1.0 }];
        let error = Sampler::new(&SamplingOptions::greedy(), &[]).unwrap().sample_among(largest).unwrap_err();
        assert!(error.to_string().contains("token 900 is NaN"), "{error}");
    }
}
