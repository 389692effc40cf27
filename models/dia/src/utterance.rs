//! One request, as a batch that is just its size.

use ggml_common::Result;
use ggml_speech::{Request, SpeechEvent, SpeechSource, SpeechStats};

use crate::generate::Generation;
use crate::{Batch, Dia};

pub(crate) struct Utterance(Batch);

impl Utterance {
    /// Reserves all memory and encodes the text. Also gives the warnings so far.
    pub(crate) fn start(dia: &Dia, request: &Request) -> Result<(Self, Vec<String>)> {
        request.check_for(&dia.info)?;
        let generation = Generation::new(&dia.model.config, dia.rules, request, dia.limits())?;
        let (extent, warnings) = (generation.extent(), generation.warnings().to_vec());
        let has_prompts = extent.is_none() || request.voice.is_some();
        let mut batch = Batch::of_size(dia, extent.unwrap_or(dia.limits()), has_prompts)?;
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
                    SpeechEvent::Audio(_, samples) => audio = Some(samples),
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
}
