//! A frame's codes in one graph. Each is drawn on the device, so the next step need not wait for the host.
//!
//! A draw is the Gumbel-max trick: the argmax of the top-k logits plus noise. Each code has its own random number, so
//! devices that round differently draw the same code unless two are nearly tied.

use ggml_rs::{Feed, Graph, Index, Input, Output, State, Tensor};

use crate::frame::CODEBOOKS;
use crate::model::{Lanes, Model};

/// Hotter draws are no more even than this one.
const MAX_TEMPERATURE: f32 = 1e10;

/// Times its distance from the top k, this takes a logit beyond the reach of any noise.
const EXCLUSION: f32 = 1e30;

/// How one lane draws a frame's codes. The default is greedy.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draw {
    /// The frame's text token, from which the first step starts.
    pub(crate) text: u32,
    pub(crate) temperature: f32,
    /// Zero draws among all. Codes that tie with the last of the top k are kept too.
    pub(crate) top_k: usize,
    /// From 0 to 1, for each code of each codebook. A greedy draw needs none.
    pub(crate) uniforms: Vec<f32>,
}

pub(crate) struct DepformerIo {
    text: Input<u32>,
    sampling: SamplingIo,
    /// `[lanes, codebooks]`.
    pub(crate) codes: Output,
    /// `[lanes, codebooks * codes]`.
    pub(crate) logits: Output,
}

impl DepformerIo {
    /// `starts` is what the temporal transformer left for all slots.
    pub(crate) fn build(g: Graph<'_>, model: &Model, starts: &State, caches: &[State], lanes: Lanes) -> Self {
        let (text, mut drawn) = g.indices(lanes.count, model.depth[0].embedding.shape()[0]);
        let (sampling_io, sampling) = Sampling::new(g, lanes.count, model.config.codes);
        let starts = g.state(starts).narrow(0, lanes.slots());
        let steps = model.depth.iter().enumerate().map(|(codebook, step)| {
            let logits = step.forward(starts, drawn, caches, lanes);
            drawn = sampling.draw(codebook, logits);
            [drawn.float(), logits]
        });
        let all = steps.reduce(|[codes, logits], [code, more]| [codes.concat(code, -1), logits.concat(more, -1)]);
        let [codes, logits] = all.expect("the depformer has steps").map(Tensor::output);
        Self { text, sampling: sampling_io, codes, logits }
    }

    pub(crate) fn feed(&self, feed: &mut Feed, draws: &[Draw]) {
        feed.set(self.text, &draws.iter().map(|draw| draw.text).collect::<Vec<_>>());
        self.sampling.feed(feed, draws);
    }
}

/// The options are inputs, so that calls may differ and the graph stays the same.
struct Sampling<'g> {
    /// Each lane's top-k, less one.
    last_ranks: Index<'g>,
    /// Minus Gumbel noise, times the temperature: `[lanes, codebooks, codes]`.
    negated_noise: Tensor<'g>,
}

struct SamplingIo {
    codes: usize,
    last_ranks: Input<u32>,
    temperatures: Input<f32>,
    uniforms: Input<f32>,
}

impl<'g> Sampling<'g> {
    fn new(g: Graph<'g>, lanes: usize, codes: usize) -> (SamplingIo, Self) {
        let (ranks_input, last_ranks) = g.indices(lanes, codes);
        let (temperatures_input, temperatures) = g.input([lanes, 1, 1]);
        let (uniforms_input, uniforms) = g.input([lanes, CODEBOOKS, codes]);
        // The limits keep the noise finite at 0 and 1.
        let negated_noise = (-uniforms.log()).clamp(1e-7, 100.0).log() * temperatures;
        let io =
            SamplingIo { codes, last_ranks: ranks_input, temperatures: temperatures_input, uniforms: uniforms_input };
        (io, Self { last_ranks, negated_noise })
    }

    /// `[lanes, codes]` to `[lanes, 1]`.
    fn draw(&self, codebook: usize, logits: Tensor<'g>) -> Index<'g> {
        let (sorted, _) = logits.top_k(logits.dim(-1));
        let kept = (logits - sorted.take_along_last(self.last_ranks)).leaky_relu(EXCLUSION);
        (kept - self.negated_noise.narrow(1, codebook..codebook + 1).merge_last()).argmax(-1)
    }
}

impl SamplingIo {
    fn feed(&self, feed: &mut Feed, draws: &[Draw]) {
        let top_k = |draw: &Draw| if (1..self.codes).contains(&draw.top_k) { draw.top_k } else { self.codes };
        let last_ranks: Vec<_> = draws.iter().map(|draw| top_k(draw) as u32 - 1).collect();
        let temperatures: Vec<_> = draws.iter().map(|draw| draw.temperature.min(MAX_TEMPERATURE)).collect();
        let mut uniforms = vec![0.0; draws.len() * CODEBOOKS * self.codes];
        for (own, draw) in uniforms.chunks_mut(CODEBOOKS * self.codes).zip(draws) {
            own[..draw.uniforms.len()].copy_from_slice(&draw.uniforms);
        }
        feed.set(self.last_ranks, &last_ranks);
        feed.set(self.temperatures, &temperatures);
        feed.set(self.uniforms, &uniforms);
    }
}

#[cfg(test)]
mod tests {
    use ggml_rs::Session;
    use ggml_test_support::{device, max_error};

    use super::*;
    use crate::CallOptions;
    use crate::sampler::Sampler;

    #[test]
    fn each_lane_follows_its_own_temperature_and_top_k() {
        const FRAMES: usize = 2000;
        let logits = [0.1f32, 0.4, 0.05, 0.2, 0.15, 0.1].map(f32::ln);
        // The temperature, the top-k, and each code's share in thousandths. At 0.5 the odds are squared.
        let lanes = [
            (1.0, 2, [0.0, 667.0, 0.0, 333.0, 0.0, 0.0]),
            (0.5, 3, [0.0, 719.0, 0.0, 180.0, 101.0, 0.0]),
            (1.0, 0, [100.0, 400.0, 50.0, 200.0, 150.0, 100.0]),
            (1.0, 99, [100.0, 400.0, 50.0, 200.0, 150.0, 100.0]),
            (f32::MAX, 3, [0.0, 333.0, 0.0, 333.0, 333.0, 0.0]),
            (0.0, 3, [0.0, 1000.0, 0.0, 0.0, 0.0, 0.0]),
            (9.0, 1, [0.0, 1000.0, 0.0, 0.0, 0.0, 0.0]),
        ];
        let mut samplers = lanes.map(|(audio_temperature, audio_topk, _)| {
            Sampler::new(&CallOptions { audio_temperature, audio_topk, audio_seed: Some(1), ..CallOptions::greedy() })
        });
        let mut session = Session::new(&device()).unwrap();
        let plan = session.plan(lanes.len(), move |g, lanes| {
            let (io, sampling) = Sampling::new(g, lanes, logits.len());
            let logits = g.constant([lanes, logits.len()], &logits.repeat(lanes));
            (io, std::array::from_fn::<_, CODEBOOKS, _>(|codebook| sampling.draw(codebook, logits).float().output()))
        });
        let mut plan = plan.unwrap();
        let mut shares = lanes.map(|_| [0.0; 6]);
        for _ in 0..FRAMES {
            let draws = samplers.each_mut().map(|sampler| sampler.draw(0, logits.len()));
            let out = plan.run(&mut session, lanes.len(), |feed, (io, _)| io.feed(feed, &draws)).unwrap();
            for codes in out.io.1 {
                for (shares, &code) in shares.iter_mut().zip(out.get(codes).unwrap()) {
                    shares[code as usize] += 1000.0 / (FRAMES * CODEBOOKS) as f32;
                }
            }
        }
        for (shares, (_, _, expected)) in shares.iter().zip(lanes) {
            let is_excluded_drawn = shares.iter().zip(expected).any(|(&share, due)| due == 0.0 && share > 0.0);
            assert!(max_error(shares, &expected) < 12.0 && !is_excluded_drawn, "{shares:?} for {expected:?}");
        }
    }
}
