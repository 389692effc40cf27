//! Draws a call's text tokens, and the random numbers from which the depformer draws its codes.

use std::collections::VecDeque;

use ggml_sampling::{Random, SamplingOptions, are_finite, choose, penalize, top_k};

use crate::CallOptions;
use crate::depformer::Draw;
use crate::frame::{CODEBOOKS, END_OF_PADDING, PADDING};

pub(crate) struct Sampler {
    text: (SamplingOptions, Random),
    audio: (SamplingOptions, Random),
    pad_mult: f32,
    penalty: f32,
    /// The latest text tokens that are not padding, and how many of them count.
    recent: VecDeque<u32>,
    context: usize,
    /// The logits after the penalty and the bias.
    scores: Vec<f32>,
}

impl Sampler {
    pub(crate) fn new(options: &CallOptions) -> Self {
        let stream = |temperature, top_k, seed| (SamplingOptions::new(temperature, top_k, 1.0), Random::new(seed));
        Self {
            text: stream(options.text_temperature, options.text_topk, options.text_seed),
            audio: stream(options.audio_temperature, options.audio_topk, options.audio_seed),
            pad_mult: options.pad_mult,
            penalty: options.repetition_penalty,
            recent: VecDeque::new(),
            context: options.repetition_penalty_context,
            scores: Vec::new(),
        }
    }

    /// Draws a text token, or `None` if a logit is not finite.
    pub(crate) fn choose(&mut self, logits: &[f32]) -> Option<u32> {
        if !are_finite(logits) {
            return None;
        }
        logits.clone_into(&mut self.scores);
        for &id in &self.recent {
            // From the model's logit, so that a token counts once however often it is recent.
            self.scores[id as usize] = penalize(logits[id as usize], self.penalty);
        }
        let (options, random) = &mut self.text;
        if let Some(padding) = self.scores.get_mut(PADDING as usize) {
            *padding = (*padding + self.pad_mult * options.temperature).clamp(f32::MIN, f32::MAX);
        }
        choose(top_k(&self.scores, options.top_k), options, random)
    }

    /// How to draw the codes that follow `text`, from codebooks of this size.
    pub(crate) fn draw(&mut self, text: u32, codes: usize) -> Draw {
        let (SamplingOptions { temperature, top_k, .. }, ref mut random) = self.audio;
        let count = if temperature == 0.0 { 0 } else { CODEBOOKS * codes };
        Draw { text, temperature, top_k, uniforms: (0..count).map(|_| random.uniform() as f32).collect() }
    }

    /// Notes a text token that the call goes on with.
    pub(crate) fn accept(&mut self, token: u32) {
        if ![PADDING, END_OF_PADDING].contains(&token) {
            self.recent.push_front(token);
            self.recent.truncate(self.context);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each of six tokens is drawn, in thousandths.
    fn shares(options: &CallOptions, probabilities: [f32; 6]) -> [f32; 6] {
        let (mut sampler, mut counts) = (Sampler::new(options), [0.0; 6]);
        for _ in 0..20_000 {
            counts[sampler.choose(&probabilities.map(f32::ln)).unwrap() as usize] += 0.05;
        }
        counts
    }

    #[test]
    fn text_follows_its_own_temperature_top_k_and_padding() {
        let mut options = CallOptions { text_seed: Some(1), audio_seed: Some(2), ..CallOptions::default() };
        (options.text_temperature, options.text_topk, options.pad_mult) = (0.5, 3, 4f32.ln());
        (options.audio_temperature, options.audio_topk) = (1.0, 2);
        let probabilities = [0.4, 0.2, 0.15, 0.1, 0.1, 0.05];
        // The squares are 16, 4, 2.25 and 1, and the last of those, the padding's, counts four times.
        let text = [667.0, 167.0, 0.0, 167.0, 0.0, 0.0];
        let shares = shares(&options, probabilities);
        assert!(ggml_test_support::max_error(&shares, &text) < 12.0, "{shares:?}");
    }

    #[test]
    fn extreme_options_keep_their_meaning() {
        let hot = CallOptions { text_temperature: f32::MAX, text_topk: 0, pad_mult: 100.0, ..CallOptions::default() };
        let shares = shares(&CallOptions { text_seed: Some(1), ..hot }, [0.1; 6]);
        assert!(shares[PADDING as usize] > 300.0, "{shares:?}");
        let mut options = CallOptions { text_temperature: 1.0, text_topk: 0, ..CallOptions::default() };
        options.repetition_penalty = 1e-45;
        let mut sampler = Sampler::new(&options);
        sampler.accept(4);
        assert_eq!(sampler.choose(&[1.0; 6]), Some(4));
    }

    #[test]
    fn the_penalty_counts_once_for_each_recent_token_and_skips_padding() {
        let options = CallOptions { repetition_penalty: 2.0, repetition_penalty_context: 2, ..CallOptions::greedy() };
        let after = |tokens: &[u32], logits: [f32; 6]| {
            let mut sampler = Sampler::new(&options);
            tokens.iter().for_each(|&token| sampler.accept(token));
            sampler.choose(&logits).unwrap()
        };
        let close = [0.0, 0.0, 0.0, 0.0, 3.0, 2.0];
        assert_eq!([&[][..], &[4], &[4, 3, 0, 3], &[4, 1, 2]].map(|tokens| after(tokens, close)), [4, 5, 5, 4]);
        assert_eq!(after(&[4, 4], [0.0, 0.0, 0.0, 0.0, 3.0, 1.0]), 4);
        assert_eq!(after(&[4], [-9.0, -9.0, -9.0, -9.0, -2.0, -3.0]), 5);
    }
}
