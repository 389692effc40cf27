//! Ends audio that trails off into silence, by TTS.cpp's thresholds.

use std::collections::VecDeque;

/// In frames of 10 ms.
const LONG_SILENCE: usize = 300;
const TRAILING_SILENCE: usize = 20;
const KEPT_SILENCE: usize = 5;

/// The mean square under which a frame is silent by any standard: about -36 dB.
const SILENT: f32 = 0.1 / 441.0;
/// At the end, a frame is quiet if its power is in this lowest share of the audio's own range.
const QUIET: f32 = 0.01;

/// Cuts audio at its first 3 s of silence, or else trims 200 ms or more of quiet at its end. Either way 50 ms stay.
///
/// Sound passes as soon as its 10 ms frame is whole. A pause is held back, after its first 50 ms, until sound resumes.
///
/// Streaming forces one difference from TTS.cpp: at most 3 s are held back, so no more than that is trimmed from an
/// ending that is quiet beside the rest and yet not silent. The other differences are chosen:
/// - Silence before the first sound never cuts.
/// - The level of silence is that of TTS.cpp at 44.1 kHz, whatever the rate.
/// - A cut keeps 50 ms where TTS.cpp keeps 40, and a trim ends on a whole frame.
#[derive(Clone, Debug)]
pub struct Vad {
    frame: usize,
    /// The frame that is being filled.
    partial: Vec<f32>,
    /// Whole frames that may yet be dropped.
    held: VecDeque<f32>,
    /// The mean squares of the latest frames, up to `LONG_SILENCE` of them.
    powers: VecDeque<f32>,
    lowest: f32,
    highest: f32,
    /// Silent frames since the last sound, once there has been one.
    silent: Option<usize>,
}

impl Vad {
    /// A filter for mono audio at `sample_rate` Hz.
    pub fn new(sample_rate: u32) -> Self {
        Self::with_frame((sample_rate as usize / 100).max(1))
    }

    fn with_frame(frame: usize) -> Self {
        let (partial, held, powers) = Default::default();
        Self { frame, partial, held, powers, lowest: f32::MAX, highest: 0.0, silent: None }
    }

    /// Takes more audio and returns what is now sure to be kept.
    pub fn push(&mut self, mut samples: &[f32]) -> Vec<f32> {
        let mut kept = Vec::new();
        while !samples.is_empty() && !self.has_cut() {
            let (head, rest) = samples.split_at(samples.len().min(self.frame - self.partial.len()));
            self.partial.extend_from_slice(head);
            samples = rest;
            if self.partial.len() == self.frame {
                self.end_frame();
                let doubtful = self.quiet().max(self.silent.unwrap_or(0)).saturating_sub(KEPT_SILENCE);
                kept.extend(self.held.drain(..self.held.len().saturating_sub(doubtful * self.frame)));
            }
        }
        kept
    }

    /// Returns all that is held back, and forgets the silence so far. It is for a pause that is meant.
    pub fn release(&mut self) -> Vec<f32> {
        self.powers.clear();
        self.silent = None;
        self.held.drain(..).chain(self.partial.drain(..)).collect()
    }

    /// Whether 3 s of silence have gone by. All later input is dropped, so there is no need to generate it.
    pub fn has_cut(&self) -> bool {
        self.silent == Some(LONG_SILENCE)
    }

    /// Returns the rest of what is kept, and makes the filter ready for other audio.
    pub fn finish(&mut self) -> Vec<f32> {
        let ended = std::mem::replace(self, Self::with_frame(self.frame));
        let (dropped, partial) = match ended.quiet() {
            _ if ended.has_cut() => return Vec::new(),
            quiet @ TRAILING_SILENCE.. => (quiet - KEPT_SILENCE, &[][..]),
            _ => (0, &ended.partial[..]),
        };
        ended.held.range(..ended.held.len().saturating_sub(dropped * ended.frame)).chain(partial).copied().collect()
    }

    fn end_frame(&mut self) {
        let power = self.partial.iter().map(|sample| sample * sample).sum::<f32>() / self.frame as f32;
        self.held.extend(self.partial.drain(..));
        if self.powers.len() == LONG_SILENCE {
            self.powers.pop_front();
        }
        self.powers.push_back(power);
        (self.lowest, self.highest) = (self.lowest.min(power), self.highest.max(power));
        self.silent = if power <= SILENT { self.silent.map(|frames| frames + 1) } else { Some(0) };
    }

    /// The number of quiet frames at the end so far. Only a new loudest frame raises the threshold, and it also ends
    /// the run, so a frame that has left the run never rejoins it.
    fn quiet(&self) -> usize {
        let threshold = self.lowest + QUIET * (self.highest - self.lowest);
        self.powers.iter().rev().take_while(|&&power| power < threshold).count()
    }
}
