//! Speaking with a voice, from text or from phoneme ids.

use std::path::Path;
use std::time::{Duration, Instant};

use ggml_common::{Error, Result};
use ggml_files::locate;
use ggml_narrator::{Role, Synthesizer, Take, narrate};
use ggml_phonemes::{LONGEST_SENTENCE, Notation};
use ggml_speech::{Request, Speech, SpeechFamily, SpeechSource, SpeechStats, Tts, TtsInfo, Voice, VoiceInfo};

use crate::config::PhonemeIds;
use crate::speaker::{Speaker, check_ids};
use crate::{Controls, Family, Noise, Piper, hub_id};

impl Piper {
    /// Speaks one sentence of phoneme ids, in any language. They are used as they are: see [`Piper::phoneme_ids`].
    pub fn speak_ids(&self, ids: &[u32], controls: &Controls) -> Result<Speech> {
        let started = Instant::now();
        check_ids(ids, self)?;
        let source = OneSentence(Speaker::new(self, ids.len(), controls)?, Some(ids.to_vec()));
        Ok(Speech::new(source, &self.info, started, Vec::new()))
    }

    /// How many frames each id lasts, before it is rounded up. [`Piper::speak_ids`] agrees if the noise is the same.
    pub fn durations(&self, ids: &[u32], controls: &Controls) -> Result<Vec<f32>> {
        check_ids(ids, self)?;
        Ok(Speaker::new(self, ids.len(), controls)?.encode(ids)?.durations)
    }

    /// One of a request's voices: a speaker of this model, or another model.
    fn cast(&self, voice: Option<&Voice>, request: &Request) -> Result<(Speaker, Role)> {
        let own_model = voice.and_then(Voice::own_model::<Self>);
        let (model, speaker) = (own_model.unwrap_or(self), voice.filter(|_| own_model.is_none()));
        let (mut controls, temperature) = (model.controls(), request.temperature.unwrap_or(1.0));
        controls.noise_scale *= temperature;
        controls.noise_w *= temperature;
        controls.length_scale /= request.speed.unwrap_or(1.0);
        controls.speaker = speaker.map_or(Ok(controls.speaker), |voice| self.speaker_of(voice))?;
        controls.noise = request.seed.map_or(Noise::Fresh, Noise::Seeded);

        let named = self.config.speaker_id_map.iter().find(|&(_, &id)| id == controls.speaker && own_model.is_none());
        let name = named.map_or_else(|| model.name(), |(name, _)| name.clone());
        let role = Role { name, phonemizer: model.config.phonemizer()? };
        Ok((Speaker::new(model, 2 * LONGEST_SENTENCE + 3, &controls)?, role))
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

    /// This model as a voice, in which any Piper model can speak.
    pub fn as_voice(&self) -> Result<Voice> {
        Ok(Voice::new(&self.info.name, "", 1, &[0.0])?.with_name(&self.name()).with_own_model(self.clone()))
    }
}

impl Tts for Piper {
    fn info(&self) -> &TtsInfo {
        &self.info
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        let started = Instant::now();
        request.check_for(&self.info)?;
        let voices = [request.voice.as_ref()].into_iter().chain(request.other_voices.iter().map(Some));
        let (speakers, roles) = voices.map(|voice| self.cast(voice, request)).collect::<Result<_>>()?;
        narrate(Cast(speakers), roles, request, &self.info, started, Vec::new())
    }

    /// The speakers in the order of their ids, if the voice has several.
    fn voice_names(&self) -> Vec<String> {
        let mut speakers: Vec<_> = self.config.speaker_id_map.iter().collect();
        speakers.sort_by_key(|&(_, id)| id);
        speakers.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn voice_info(&self, name: &str) -> VoiceInfo {
        let is_speaker = self.config.speaker_id_map.contains_key(name);
        if is_speaker { self.config.voice_info() } else { crate::voice_info(name) }
    }

    /// A speaker, or another published voice, which is downloaded if it has to be.
    fn voice(&self, name: &str) -> Result<Voice> {
        match hub_id(name).filter(|_| !self.config.speaker_id_map.contains_key(name)) {
            Some(_) if name == self.name() => self.as_voice(),
            Some(id) => self.open_voice(&locate(id.as_ref(), &self.options.progress)?),
            None => Ok(Voice::new(&self.info.name, name, 1, &[self.speaker_named(name)? as f32])?.with_name(name)),
        }
    }

    /// Reads a saved speaker, or loads another model as a voice.
    fn open_voice(&self, path: &Path) -> Result<Voice> {
        match path {
            _ if path == self.file => self.as_voice(),
            _ if Family.recognizes(path) => Self::load(path, &self.options)?.as_voice(),
            _ => Voice::open(path),
        }
    }
}

struct Cast(Vec<Speaker>);

impl Synthesizer for Cast {
    const NOTATION: Notation = Notation::Espeak;
    /// As in Piper.
    const PAUSE: Duration = Duration::from_millis(200);
    const NAME: &str = "this voice";

    fn missing(&self, voice: usize, phonemes: &str) -> Vec<char> {
        self.0[voice].voice.phoneme_ids(phonemes).1
    }

    fn say(&mut self, voice: usize, phonemes: &str, stats: &mut SpeechStats) -> Result<Take> {
        let speaker = &mut self.0[voice];
        let PhonemeIds { ids, spans, .. } = speaker.voice.config.phoneme_ids(phonemes);
        let (samples, frames) = speaker.say(&ids, stats)?;
        let start_of = |id: usize| frames[..id].iter().sum::<usize>() * speaker.voice.frame_samples();
        let spans = spans.into_iter().map(|span| start_of(span.start)..start_of(span.end)).collect();
        Ok(Take { samples, sample_rate: speaker.voice.info.sample_rate, spans })
    }
}

struct OneSentence(Speaker, Option<Vec<u32>>);

impl SpeechSource for OneSentence {
    fn next_chunk(&mut self, stats: &mut SpeechStats, _: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        self.1.take().map(|ids| Ok(self.0.say(&ids, stats)?.0)).transpose()
    }
}
