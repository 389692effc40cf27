//! One request, as a batch that is just its size.

use ggml_common::{Request, Result, SpeechSource, SpeechStats};

use crate::generate::Generation;
use crate::{Batch, BatchOptions, Dia, Event};

pub(crate) struct Utterance(Batch);

impl Utterance {
    /// Reserves all memory and encodes the text. Also gives the warnings so far.
    pub(crate) fn start(dia: &Dia, request: &Request) -> Result<(Self, Vec<String>)> {
        request.check_for(&dia.info)?;
        let generation = Generation::new(&dia.model.config, dia.rules, request, dia.limits())?;
        let (max_tokens, max_text_bytes) = (Some(generation.max_tokens), Some(generation.text.len()));
        let mut batch = dia.batch(&BatchOptions { streams: 1, max_tokens, max_text_bytes })?;
        let warnings = generation.warnings.clone();
        batch.queue(generation);
        batch.admit()?;
        Ok((Self(batch), warnings))
    }
}

impl SpeechSource for Utterance {
    fn next_chunk(&mut self, stats: &mut SpeechStats, warnings: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        let (mut audio, mut last) = (None, None);
        while audio.is_none() && !self.0.is_idle() {
            for event in self.0.step()? {
                match event {
                    Event::Audio(_, samples) => audio = Some(samples),
                    Event::Finished(_, summary) => last = Some(summary),
                    Event::Failed(_, error) => return Err(error),
                }
            }
        }
        if let Some(mut summary) = last.or_else(|| self.0.summary_of_first()) {
            // The speech counts from before the memory was reserved.
            summary.stats.first_audio = stats.first_audio;
            (*stats, *warnings) = (summary.stats, summary.warnings);
        }
        Ok(audio)
    }
}
