//! The interface of every text-to-speech model.

use std::path::Path;

use ggml_common::{Error, Result};

use crate::batch::RoundRobin;
use crate::{Request, Speech, SpeechBatch, TtsInfo, Voice, VoiceInfo};

/// A loaded speech model. Threads may share one, and each [`Speech`] has its own working memory.
pub trait Tts: Send + Sync {
    /// What the model is and does.
    fn info(&self) -> &TtsInfo;

    /// Checks `request` and starts to speak it. The audio is computed as it is pulled.
    fn speak(&self, request: &Request) -> Result<Speech>;

    /// Speaks up to `streams` requests at once, while more wait. Unless the model can step them together, they take
    /// turns by the chunk.
    fn speech_batch(&self, streams: usize) -> Result<Box<dyn SpeechBatch + '_>> {
        Ok(Box::new(RoundRobin::new(
            move |request: &Request| self.speak(request),
            streams,
            self.info().speeches_at_once,
        )?))
    }

    /// The names of the voices that come with the model.
    fn voice_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// What is known of one of [`Tts::voice_names`].
    fn voice_info(&self, _name: &str) -> VoiceInfo {
        VoiceInfo::default()
    }

    /// One of [`Tts::voice_names`], which is never taken as a path. A model from the Hub may download it.
    fn voice(&self, name: &str) -> Result<Voice> {
        Err(self.info().unknown_voice(name, &self.voice_names()))
    }

    /// Reads a file from [`Voice::save`], or one in the model's own format.
    fn open_voice(&self, path: &Path) -> Result<Voice> {
        Voice::open(path)
    }

    /// The weighted mean of some voices.
    fn mix_voices(&self, _voices: &[(Voice, f32)]) -> Result<Voice> {
        Err(Error::Request(format!("{} cannot mix voices", self.info().name)))
    }

    /// The voice that says `transcript` in a mono clip, whose samples lie in `[-1, 1]`.
    fn clone_voice(&self, _clip: &[f32], _sample_rate: u32, _transcript: &str) -> Result<Voice> {
        Err(Error::Request(format!("{} cannot clone a voice from an audio prompt", self.info().name)))
    }
}
