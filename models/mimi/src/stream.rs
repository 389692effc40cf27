//! One stream, in pieces of any size.

use ggml_common::{Error, Result};
use ggml_rs::PlanStats;

use crate::model::{Analysis, Half, Synthesis};
use crate::runner::{Runner, as_codes};
use crate::step::MAX_FRAMES;
use crate::{Mimi, check_codes, check_samples, refuse};

impl Mimi {
    /// The codes of a whole clip at [`Mimi::sample_rate`], frame after frame.
    pub fn encode(&self, audio: &[f32], codebooks: usize) -> Result<Vec<u32>> {
        let mut encoder = self.encoder(codebooks)?;
        Ok([encoder.push(audio)?, encoder.finish()?].concat())
    }

    /// The audio of whole frames of `codebooks` codes.
    pub fn decode(&self, codes: &[u32], codebooks: usize) -> Result<Vec<f32>> {
        let mut decoder = self.decoder(codebooks)?;
        let audio = decoder.push(codes)?;
        decoder.finish().map(|()| audio)
    }

    /// An encoder for one stream, with all the memory that it will need.
    pub fn encoder(&self, codebooks: usize) -> Result<Encoder> {
        Ok(Encoder(Stream {
            runner: Runner::new(self, &self.analysis, 1, MAX_FRAMES, codebooks)?,
            waiting: Vec::new(),
        }))
    }

    /// A decoder for one stream, with all the memory that it will need.
    pub fn decoder(&self, codebooks: usize) -> Result<Decoder> {
        let runner = Runner::new(self, &self.synthesis, 1, MAX_FRAMES, codebooks)?;
        Ok(Decoder { stream: Stream { runner, waiting: Vec::new() }, codebook_size: self.codebook_size() })
    }
}

/// Gathers values into whole frames.
#[derive(Debug)]
struct Stream<H: Half> {
    runner: Runner<H>,
    /// Less than a frame.
    waiting: Vec<H::Value>,
}

impl<H: Half> Stream<H> {
    fn push(&mut self, mut values: &[H::Value]) -> Result<Vec<f32>> {
        let (frame, mut results) = (self.runner.frame, Vec::new());
        while self.waiting.len() + values.len() >= frame {
            let frames = ((self.waiting.len() + values.len()) / frame).min(MAX_FRAMES);
            let (now, later) = values.split_at(frames * frame - self.waiting.len());
            self.waiting.extend_from_slice(now);
            results.extend(self.run_waiting()?);
            values = later;
        }
        self.waiting.extend_from_slice(values);
        Ok(results)
    }

    fn run_waiting(&mut self) -> Result<Vec<f32>> {
        let results = self.runner.run(&[(0, &self.waiting)]);
        self.waiting.clear();
        Ok(results?.concat())
    }

    fn taken(&self) -> u64 {
        self.runner.taken(0) + self.waiting.len() as u64
    }

    fn reset(&mut self) {
        self.runner.reset(0);
        self.waiting.clear();
    }
}

/// Turns one stream of audio into codes, which do not depend on how the audio is divided.
///
/// Input that is refused changes nothing. After any other error, the encoder is [reset](Self::reset).
#[derive(Debug)]
pub struct Encoder(Stream<Analysis>);

impl Encoder {
    /// Takes mono samples at [`Mimi::sample_rate`], and gives the codes of the frames that they complete, in turn.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u32>> {
        check_samples(samples, self.0.taken()).map_err(Error::Request)?;
        self.0.push(samples).map(as_codes)
    }

    /// Gives the codes of a last frame that is not full, if there is one, and begins a new stream.
    ///
    /// As in transformers, each layer pads its own input. For the codes of audio that is padded with zeros, push those.
    pub fn finish(&mut self) -> Result<Vec<u32>> {
        let codes = if self.0.waiting.is_empty() { Vec::new() } else { self.0.run_waiting()? };
        self.reset();
        Ok(as_codes(codes))
    }

    /// Forgets the stream, and begins a new one.
    pub fn reset(&mut self) {
        self.0.reset();
    }

    /// The scratch memory, and how often its graph was built.
    pub fn stats(&self) -> PlanStats {
        self.0.runner.stats()
    }
}

/// Turns one stream of codes into audio, which does not depend on how the codes are divided.
///
/// Input that is refused changes nothing. After any other error, the decoder is [reset](Self::reset).
#[derive(Debug)]
pub struct Decoder {
    stream: Stream<Synthesis>,
    codebook_size: usize,
}

impl Decoder {
    /// Takes codes, frame after frame, and gives [`Mimi::hop`] samples for each frame that they complete.
    pub fn push(&mut self, codes: &[u32]) -> Result<Vec<f32>> {
        check_codes(codes, self.stream.taken(), self.stream.runner.frame, self.codebook_size)
            .map_err(Error::Request)?;
        self.stream.push(codes)
    }

    /// Begins a new stream, unless this one has stopped within a frame. No audio is ever held back.
    pub fn finish(&mut self) -> Result<()> {
        let (spare, codebooks) = (self.stream.waiting.len(), self.stream.runner.frame);
        if spare > 0 {
            return refuse(format!("the last frame has {spare} of its {codebooks} codes"));
        }
        self.reset();
        Ok(())
    }

    /// Forgets the stream, and begins a new one.
    pub fn reset(&mut self) {
        self.stream.reset();
    }

    /// The scratch memory, and how often its graph was built.
    pub fn stats(&self) -> PlanStats {
        self.stream.runner.stats()
    }
}
