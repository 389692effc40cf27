//! Guidance, and the draw of one channel's code.

use ggml_common::{Error, Result};
use ggml_sampling::{Candidate, Random, SamplingOptions, Unset, are_finite, best, choose, penalize, top_k};
use ggml_speech::Request;

use crate::Release;

/// April's model ends too eagerly, and its authors damp the end's logit by this.
const APRIL_EOS_FACTOR: f32 = 0.8;

pub(crate) struct Sampler {
    rule: Release,
    eos: u32,
    /// Whether the next draws may end the audio.
    pub(crate) may_end: bool,
    options: SamplingOptions,
    /// Each channel's last code, and how many times in a row it was drawn.
    runs: Vec<(u32, i32)>,
    random: Random,
}

impl Sampler {
    /// An option that neither the request nor the model sets has the default of nari-labs' code.
    pub(crate) fn new(request: &Request, model: &SamplingOptions, rule: Release, channels: usize, eos: u32) -> Self {
        let mut options = model.or(&SamplingOptions::new(1.2, 45, 0.95));
        options.temperature = request.temperature.unwrap_or(options.temperature);
        options.top_k = request.top_k.unwrap_or(options.top_k);
        options.top_p = request.top_p.unwrap_or(options.top_p);
        options.repetition_penalty = request.repetition_penalty.or(model.repetition_penalty.if_set()).unwrap_or(1.0);
        options.cfg_scale = request.cfg_scale.or(model.cfg_scale.if_set()).unwrap_or(3.0);
        Self { rule, eos, may_end: true, options, runs: vec![(0, 0); channels], random: Random::new(request.seed) }
    }

    /// Draws from one channel's logits with the text and without it.
    pub(crate) fn draw(&mut self, channel: usize, conditional: &[f32], blank: &[f32]) -> Result<u32> {
        // Only the first channel may end the audio. Illegal ids go before top-k, which could otherwise leave no others.
        let legal = self.eos as usize + usize::from(channel == 0 && self.may_end);
        let guide = |(&with, &without): (&f32, &f32)| with + self.options.cfg_scale * (with - without);
        let guided: Vec<_> = conditional.iter().zip(blank).take(legal).map(guide).collect();
        let damaged =
            || Error::Request("the model's logits are not finite, so its weights are probably damaged".into());
        if !are_finite(&guided) {
            return Err(damaged());
        }

        let candidates = match self.rule {
            _ if self.options.temperature == 0.0 => top_k(&self.penalized(channel, guided), 1),
            Release::April => self.narrow_as_april(channel, guided),
            Release::June => self.narrow_as_june(channel, &guided, conditional),
        };
        let code = choose(candidates, &self.options, &mut self.random).ok_or_else(damaged)?;
        let (last, run) = self.runs[channel];
        self.runs[channel] = (code, if code == last { run + 1 } else { 1 });
        Ok(code)
    }

    /// The top-k of the guided logits, with the end possible only while it leads.
    fn narrow_as_april(&self, channel: usize, mut guided: Vec<f32>) -> Vec<Candidate> {
        if let Some(end) = guided.get_mut(self.eos as usize) {
            *end *= APRIL_EOS_FACTOR;
        }
        let mut guided = self.penalized(channel, guided);
        if guided.len() > self.eos as usize && !self.end_leads(&top_k(&guided, 1)) {
            guided.pop();
        }
        top_k(&guided, self.options.top_k)
    }

    /// The conditional logits of the guided top-k, with the end certain when it leads and impossible otherwise.
    fn narrow_as_june(&self, channel: usize, guided: &[f32], conditional: &[f32]) -> Vec<Candidate> {
        let (mut candidates, (last, factor)) = (top_k(guided, self.options.top_k), self.penalty(channel));
        for Candidate { id, logit } in &mut candidates {
            let own = if self.options.top_k > 0 { conditional[*id as usize] } else { *logit };
            *logit = if *id == last { penalize(own, factor) } else { own };
        }
        let ends = self.end_leads(&candidates);
        candidates.retain(|candidate| (candidate.id == self.eos) == ends);
        candidates
    }

    fn end_leads(&self, candidates: &[Candidate]) -> bool {
        best(candidates).is_some_and(|best| best.id == self.eos)
    }

    /// The last code and TTS.cpp's penalty for it, which grows with the run. Ours also lowers a negative logit.
    fn penalty(&self, channel: usize) -> (u32, f32) {
        let (last, run) = self.runs[channel];
        (last, self.options.repetition_penalty.powi(run).clamp(1e-6, 1e6))
    }

    fn penalized(&self, channel: usize, mut logits: Vec<f32>) -> Vec<f32> {
        let (last, factor) = self.penalty(channel);
        if let Some(logit) = logits.get_mut(last as usize) {
            *logit = penalize(*logit, factor);
        }
        logits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three codes, then EOS, then an id that is never legal.
    const EOS: u32 = 3;

    /// How often each id comes in 4,000 draws, in percent. Guidance of 1 makes `guided = 2 * conditional - blank`.
    fn shares(rule: Release, channel: usize, logits: ([f32; 5], [f32; 5]), edit: impl Fn(&mut Request)) -> [f32; 5] {
        let (conditional, guided) = logits;
        let blank: Vec<f32> = conditional.iter().zip(guided).map(|(with, guided)| 2.0 * with - guided).collect();
        let mut request = Request::new("");
        (request.seed, request.cfg_scale, request.temperature, request.top_p) =
            (Some(7), Some(1.0), Some(1.0), Some(1.0));
        edit(&mut request);
        let (mut sampler, mut shares) = (Sampler::new(&request, &SamplingOptions::default(), rule, 2, EOS), [0.0; 5]);
        for _ in 0..4000 {
            shares[sampler.draw(channel, &conditional, &blank).unwrap() as usize] += 0.025;
        }
        shares
    }

    #[track_caller]
    fn assert_shares(actual: [f32; 5], expected: [f32; 5]) {
        let close = |(&a, e): (&f32, f32)| if e == 0.0 { a == 0.0 } else { (a - e).abs() < 2.5 };
        assert!(actual.iter().zip(expected).all(close), "{actual:?}, not {expected:?}");
    }

    /// The conditional logits prefer 2, then 1, then 0 (6:3:1); the guided ones prefer 0, then 1, then 2 (6:3:1).
    fn opposed() -> ([f32; 5], [f32; 5]) {
        ([1.0, 3.0, 6.0, 0.5, 99.0].map(f32::ln), [6.0, 3.0, 1.0, 0.5, 99.0].map(f32::ln))
    }

    #[test]
    fn june_draws_conditional_logits_among_the_guided_top_k() {
        assert_shares(shares(Release::June, 0, opposed(), |r| r.top_k = Some(2)), [25.0, 75.0, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn june_draws_guided_logits_without_top_k() {
        assert_shares(shares(Release::June, 0, opposed(), |r| r.top_k = Some(0)), [60.0, 30.0, 10.0, 0.0, 0.0]);
    }

    #[test]
    fn april_draws_guided_logits() {
        assert_shares(shares(Release::April, 0, opposed(), |r| r.top_k = Some(2)), [66.7, 33.3, 0.0, 0.0, 0.0]);
        let nucleus = |r: &mut Request| (r.top_k, r.top_p) = (Some(0), Some(0.7));
        assert_shares(shares(Release::April, 0, opposed(), nucleus), [66.7, 33.3, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn temperature_zero_takes_the_largest_legal_guided_logit_whatever_top_k_is() {
        for (rule, top_k) in [(Release::June, 0), (Release::June, 1), (Release::June, 3), (Release::April, 3)] {
            let greedy = |r: &mut Request| (r.temperature, r.top_k) = (Some(0.0), Some(top_k));
            assert_shares(shares(rule, 0, opposed(), greedy), [100.0, 0.0, 0.0, 0.0, 0.0]);
        }
    }

    #[test]
    fn the_end_needs_the_first_channel_and_the_lead() {
        let same = |end: f32| ([5.0, -99.0, -99.0, end, 0.0], [5.0, -99.0, -99.0, end, 0.0]);
        let (ends, goes_on) = ([0.0, 0.0, 0.0, 100.0, 0.0], [100.0, 0.0, 0.0, 0.0, 0.0]);
        assert_shares(shares(Release::June, 0, same(5.1), |_| {}), ends);
        assert_shares(shares(Release::June, 0, same(4.9), |_| {}), goes_on);
        assert_shares(shares(Release::June, 1, same(50.0), |r| r.top_k = Some(1)), goes_on);
        // April damps 6 to 4.8, which trails, and 7.5 to 6, which leads by 1 and so has a share of e / (1 + e).
        assert_shares(shares(Release::April, 0, same(6.0), |_| {}), goes_on);
        assert_shares(shares(Release::April, 0, same(7.5), |_| {}), [26.9, 0.0, 0.0, 73.1, 0.0]);
    }

    #[test]
    fn the_penalty_grows_with_the_run_on_either_sign() {
        let mut request = Request::new("");
        (request.temperature, request.repetition_penalty) = (Some(0.0), Some(2.0));
        for logits in [[12.0, 4.0, -99.0, -99.0], [-1.0, -3.0, -99.0, -99.0]] {
            let mut sampler = Sampler::new(&request, &SamplingOptions::default(), Release::June, 1, EOS);
            assert_eq!([(); 4].map(|()| sampler.draw(0, &logits, &logits).unwrap()), [0, 0, 1, 0]);
        }
    }

    #[test]
    fn logits_that_are_not_numbers_are_an_error() {
        let mut sampler = Sampler::new(&Request::new(""), &SamplingOptions::default(), Release::June, 1, EOS);
        let error = sampler.draw(0, &[0.0, f32::NAN, 0.0, 0.0], &[0.0; 4]).unwrap_err();
        assert!(error.to_string().contains("not finite"), "{error}");
    }
}
