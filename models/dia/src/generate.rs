//! The loop from a request to frames, and from frames to audio.

use std::time::Instant;

use ggml_common::{Error, Reporter, Request, Result, SpeechSource, SpeechStats, Stage};

use crate::delay::Rows;
use crate::model::{Model, Run};
use crate::sampler::Sampler;
use crate::{Rules, text};

/// Draws one request's frames.
pub(crate) struct Generation {
    run: Run,
    rows: Rows,
    sampler: Sampler,
    max_tokens: usize,
    vocabulary: usize,
    progress: Reporter,
}

impl Generation {
    pub(crate) fn start(model: &Model, rules: Rules, request: &Request, warnings: &mut Vec<String>) -> Result<Self> {
        let (config, text) = (&model.config, text::ids(&request.text));
        let (bytes, most_bytes) = (text.len(), config.encoder.positions);
        if bytes > most_bytes {
            return Err(Error::Request(format!(
                "the prompt is {bytes} bytes long, and Dia takes at most {most_bytes}"
            )));
        }
        let (fewest, most) = (Rows::fewest_tokens(config), config.decoder.positions);
        let asked = request.max_tokens.unwrap_or(most);
        if asked < fewest {
            return Err(Error::Request(format!(
                "max-tokens is {asked}, but Dia needs at least {fewest} to give one frame"
            )));
        }
        if asked > most {
            warnings.push(format!("max-tokens is {asked}, but Dia generates at most {most}"));
        }
        let max_tokens = asked.min(most);
        Ok(Self {
            run: model.start(&text, max_tokens, rules.cross_rope)?,
            rows: Rows::new(config, max_tokens),
            sampler: Sampler::new(request, rules.sampling, config.delays.len(), config.eos),
            max_tokens,
            vocabulary: config.decoder.vocabulary,
            progress: request.progress.clone(),
        })
    }

    /// Steps until a frame is complete, or gives `None` at the end.
    pub(crate) fn next_frame(&mut self) -> Result<Option<Vec<u32>>> {
        while self.rows.remaining() > 0 {
            let logits = self.run.step(self.rows.last())?;
            let frame = self.rows.push(|channel| {
                let own = channel * self.vocabulary..(channel + 1) * self.vocabulary;
                self.sampler.draw(channel, &logits.conditional[own.clone()], &logits.blank[own])
            })?;
            let steps = self.run.steps();
            self.progress.report(Stage::Generate, steps as u64, (steps + self.rows.remaining()) as u64);
            if frame.is_some() {
                return Ok(frame);
            }
        }
        Ok(None)
    }
}

/// Hands frames to the codec as they come.
pub(crate) struct Utterance {
    generation: Generation,
    codec: ggml_dac::Decoder,
    flushed: bool,
}

impl Utterance {
    pub(crate) fn new(generation: Generation, codec: ggml_dac::Decoder) -> Self {
        Self { generation, codec, flushed: false }
    }

    fn finish(&mut self, audio: &mut Vec<f32>, warnings: &mut Vec<String>) -> Result<()> {
        let Generation { rows, max_tokens, .. } = &self.generation;
        if rows.frames() == 0 {
            return Err(Error::Request("Dia ended before its first frame; try a longer prompt or another seed".into()));
        }
        if !rows.chose_end() {
            warnings.push(format!(
                "generation stopped at the limit of {max_tokens} tokens, so the speech may be cut short"
            ));
        }
        self.flushed = true;
        self.codec.flush(audio)
    }
}

impl SpeechSource for Utterance {
    fn next_chunk(&mut self, stats: &mut SpeechStats, warnings: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        let mut audio = Vec::new();
        while audio.is_empty() && !self.flushed {
            let started = Instant::now();
            let frame = self.generation.next_frame()?;
            let drawn = Instant::now();
            match frame {
                Some(frame) => self.codec.push(&frame, &mut audio)?,
                None => self.finish(&mut audio, warnings)?,
            }
            stats.decode += drawn - started;
            stats.codec += drawn.elapsed();
        }
        let (decoder, codec) = (self.generation.run.stats(), self.codec.stats());
        (stats.steps, stats.plan_builds, stats.plan_growths) =
            (self.generation.run.steps(), decoder.builds, decoder.growths);
        (stats.codec_bytes, stats.compute_bytes) = (codec.compute_bytes, codec.compute_bytes + decoder.compute_bytes);
        Ok((!audio.is_empty()).then_some(audio))
    }
}
