//! Many streams, a frame at a time.

use ggml_common::{Error, Result};
use ggml_rs::PlanStats;

use crate::model::{Analysis, Half, Synthesis};
use crate::runner::{Runner, as_codes};
use crate::{Mimi, check_codes, check_samples, refuse};

impl Mimi {
    /// An encoder for up to `slots` streams at once.
    pub fn batch_encoder(&self, slots: usize, codebooks: usize) -> Result<BatchEncoder> {
        Runner::new(self, &self.analysis, slots, 1, codebooks).map(BatchEncoder)
    }

    /// A decoder for up to `slots` streams at once.
    pub fn batch_decoder(&self, slots: usize, codebooks: usize) -> Result<BatchDecoder> {
        let runner = Runner::new(self, &self.synthesis, slots, 1, codebooks)?;
        Ok(BatchDecoder { runner, codebook_size: self.codebook_size() })
    }
}

/// Encodes a frame of any of its streams in one run. Each stream has a slot, and no other affects its codes.
///
/// A step that is refused changes nothing. After any other error, every slot is [reset](Self::reset).
#[derive(Debug)]
pub struct BatchEncoder(Runner<Analysis>);

impl BatchEncoder {
    /// Takes slots, each with [`Mimi::hop`] samples, and gives their codes in the same order. Other slots wait.
    pub fn step(&mut self, frames: &[(usize, &[f32])]) -> Result<Vec<Vec<u32>>> {
        check_frames(&self.0, frames, "samples", check_samples)?;
        Ok(self.0.run(frames)?.into_iter().map(as_codes).collect())
    }

    /// Forgets one slot's stream, and begins a new one. It costs nothing.
    pub fn reset(&mut self, slot: usize) -> Result<()> {
        check_slot(&self.0, slot).map(|()| self.0.reset(slot))
    }

    /// The bytes in which the device remembers all the streams.
    pub fn state_bytes(&self) -> usize {
        self.0.state_bytes()
    }

    /// The scratch memory, and how often its graph was built.
    pub fn stats(&self) -> PlanStats {
        self.0.stats()
    }
}

/// Decodes a frame of any of its streams in one run. Each stream has a slot, and no other affects its audio.
///
/// A step that is refused changes nothing. After any other error, every slot is [reset](Self::reset).
#[derive(Debug)]
pub struct BatchDecoder {
    runner: Runner<Synthesis>,
    codebook_size: usize,
}

impl BatchDecoder {
    /// Takes slots, each with one frame of codes, and gives their samples in the same order. Other slots wait.
    pub fn step(&mut self, frames: &[(usize, &[u32])]) -> Result<Vec<Vec<f32>>> {
        let check = |codes: &[u32], before| check_codes(codes, before, codes.len(), self.codebook_size);
        check_frames(&self.runner, frames, "codes", check)?;
        self.runner.run(frames)
    }

    /// Forgets one slot's stream, and begins a new one. It costs nothing.
    pub fn reset(&mut self, slot: usize) -> Result<()> {
        check_slot(&self.runner, slot).map(|()| self.runner.reset(slot))
    }

    /// The bytes in which the device remembers all the streams.
    pub fn state_bytes(&self) -> usize {
        self.runner.state_bytes()
    }

    /// The scratch memory, and how often its graph was built.
    pub fn stats(&self) -> PlanStats {
        self.runner.stats()
    }
}

fn check_slot<H: Half>(runner: &Runner<H>, slot: usize) -> Result<()> {
    if slot < runner.slots() { Ok(()) } else { refuse(format!("there is no slot {slot} among {}", runner.slots())) }
}

/// `check` takes a frame, and the number of values before it in its stream.
fn check_frames<H: Half>(
    runner: &Runner<H>,
    frames: &[(usize, &[H::Value])],
    unit: &str,
    check: impl Fn(&[H::Value], u64) -> Result<(), String>,
) -> Result<()> {
    for (at, &(slot, values)) in frames.iter().enumerate() {
        check_slot(runner, slot)?;
        if frames[..at].iter().any(|&(earlier, _)| earlier == slot) {
            return refuse(format!("slot {slot} is given two frames in one step"));
        }
        if values.len() != runner.frame {
            return refuse(format!("slot {slot} is given {} {unit}, but a frame has {}", values.len(), runner.frame));
        }
        check(values, runner.taken(slot)).map_err(|problem| Error::Request(format!("slot {slot}: {problem}")))?;
    }
    Ok(())
}
