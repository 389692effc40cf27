//! Speaking with a voice, from text or from phoneme ids.

use std::time::Instant;

use ggml_common::{Error, Reporter, Result};
use ggml_speech::{Request, Speech, Tts, TtsInfo, Voice};

use crate::speaker::Speaker;
use crate::{Controls, Noise, Piper};

impl Piper {
    /// Speaks one sentence of phoneme ids, in any language. They are used as they are: see [`Piper::phoneme_ids`].
    pub fn speak_ids(&self, ids: &[u32], controls: &Controls) -> Result<Speech> {
        let started = Instant::now();
        let speaker = Speaker::new(self, vec![ids.to_vec()], controls, Reporter::default())?;
        Ok(Speech::new(speaker, &self.info, started, Vec::new()))
    }

    /// How many frames each id lasts, before it is rounded up. [`Piper::speak_ids`] agrees if the noise is the same.
    pub fn durations(&self, ids: &[u32], controls: &Controls) -> Result<Vec<f32>> {
        let mut speaker = Speaker::new(self, vec![ids.to_vec()], controls, Reporter::default())?;
        Ok(speaker.encode(ids)?.durations)
    }

    /// The id of the speaker that `voice` stands for. Another model's speaker of the same name seldom has the same id.
    fn speaker_of(&self, voice: &Voice) -> Result<usize> {
        let id = self.speaker_named(voice.text())?;
        if voice.values() != [id as f32] {
            return Err(Error::Request(format!("the speaker {:?} is from another Piper voice", voice.text())));
        }
        Ok(id)
    }

    fn speaker_named(&self, name: &str) -> Result<usize> {
        let id = self.config.speaker_id_map.get(name).copied();
        id.ok_or_else(|| self.info.unknown_voice(name, &self.voice_names()))
    }
}

impl Tts for Piper {
    fn info(&self) -> &TtsInfo {
        &self.info
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        let started = Instant::now();
        request.check_for(&self.info)?;
        let (sentences, warnings) = self.config.sentence_ids(&request.text)?;

        let (mut controls, temperature) = (self.controls(), request.temperature.unwrap_or(1.0));
        controls.noise_scale *= temperature;
        controls.noise_w *= temperature;
        controls.length_scale /= request.speed.unwrap_or(1.0);
        controls.speaker = request.voice.as_ref().map_or(Ok(0), |voice| self.speaker_of(voice))?;
        controls.noise = request.seed.map_or(Noise::Fresh, Noise::Seeded);
        let speaker = Speaker::new(self, sentences, &controls, request.progress.clone())?;
        Ok(Speech::new(speaker, &self.info, started, warnings))
    }

    /// The speakers in the order of their ids, if the voice has several.
    fn voice_names(&self) -> Vec<String> {
        let mut speakers: Vec<_> = self.config.speaker_id_map.iter().collect();
        speakers.sort_by_key(|&(_, id)| id);
        speakers.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn voice(&self, name: &str) -> Result<Voice> {
        Voice::new(&self.info.name, name, 1, &[self.speaker_named(name)? as f32])
    }
}
