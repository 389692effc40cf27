//! Dia as a [`Tts`].

use std::time::Instant;

use ggml_common::Result;
use ggml_speech::{Mark, Request, Speech, SpeechBatch, SpeechEvent, SpeechSource, SpeechStats, Tts, TtsInfo, Voice};

use crate::generate::Generation;
use crate::pieces::Pieces;
use crate::splice::DryRun;
use crate::{Batch, BatchOptions, Dia, voice};

impl Tts for Dia {
    fn info(&self) -> &TtsInfo {
        &self.info
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        let started = Instant::now();
        request.check_for(&self.info)?;
        if request.is_dry_run {
            let pieces = Pieces::new(&self.model.config, request, self.limits())?;
            return Ok(Speech::new(DryRun::new(pieces), &self.info, started, Vec::new()));
        }
        let (utterance, warnings) = Utterance::start(self, request)?;
        Ok(Speech::new(utterance, &self.info, started, warnings))
    }

    fn speech_batch(&self, streams: usize) -> Result<Box<dyn SpeechBatch + '_>> {
        Ok(Box::new(self.batch(&BatchOptions::new(streams))?))
    }

    fn clone_voice(&self, clip: &[f32], sample_rate: u32, transcript: &str) -> Result<Voice> {
        voice::clone(&self.info.name, &self.dac, clip, sample_rate, transcript)
    }
}

/// One request, as a batch that is just its size.
struct Utterance(Batch, Vec<Mark>);

impl Utterance {
    /// Reserves all memory and encodes the text. Also gives the warnings so far.
    fn start(dia: &Dia, request: &Request) -> Result<(Self, Vec<String>)> {
        let generation = Generation::new(&dia.model.config, dia.rules, request, dia.limits())?;
        let (extent, warnings) = (generation.extent(), generation.warnings().to_vec());
        let has_prompts = extent.is_none() || request.voice.is_some();
        let mut batch = Batch::of_size(dia, extent.unwrap_or(dia.limits()), has_prompts)?;
        batch.queue(generation, request);
        batch.give_marks();
        batch.admit()?;
        Ok((Self(batch, Vec::new()), warnings))
    }
}

impl SpeechSource for Utterance {
    fn next_chunk(&mut self, stats: &mut SpeechStats, warnings: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        let (mut audio, mut last) = (None, None);
        while audio.is_none() && !self.0.is_idle() {
            for event in self.0.step()? {
                match event {
                    SpeechEvent::Audio(_, samples) => audio = Some(samples),
                    SpeechEvent::Mark(_, mark) => self.1.push(mark),
                    SpeechEvent::Finished(_, summary) => last = Some(summary),
                    SpeechEvent::Failed(_, error) => return Err(error),
                    _ => {}
                }
            }
        }
        let ended = last.as_ref().map(|summary| (summary.stats, &summary.warnings[..]));
        if let Some((latest, all)) = ended.or_else(|| self.0.progress_of_first()) {
            *stats = latest;
            warnings.extend_from_slice(&all[warnings.len()..]);
        }
        Ok(audio)
    }

    fn take_marks(&mut self) -> Vec<Mark> {
        std::mem::take(&mut self.1)
    }
}
