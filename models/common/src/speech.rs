//! The interface of every text-to-speech model.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::{Error, Reporter, Result, Voice};

/// A loaded speech model. Threads may share one, and each [`Speech`] has its own working memory.
pub trait Tts: Send + Sync {
    /// What the model is and does.
    fn info(&self) -> &TtsInfo;

    /// Checks `request` and starts to speak it. The audio is computed as it is pulled.
    fn speak(&self, request: &Request) -> Result<Speech>;

    /// The names of the voices that come with the model.
    fn voice_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// One of [`Tts::voice_names`], which is never taken as a path. A model from the Hub may download it.
    fn voice(&self, name: &str) -> Result<Voice> {
        Err(Error::unknown_voice(name, self.info(), &self.voice_names()))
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

/// Facts about a speech model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TtsInfo {
    /// The architecture's name.
    pub name: String,
    /// Samples a second. Audio is mono.
    pub sample_rate: u32,
    /// Whether the model draws tokens one at a time, and so takes the token options of a [`Request`].
    pub draws_tokens: bool,
    /// Whether the model takes [`Request::speed`].
    pub takes_speed: bool,
}

impl TtsInfo {
    /// A model that takes no token options and no speed.
    pub fn new(name: impl Into<String>, sample_rate: u32) -> Self {
        Self { name: name.into(), sample_rate, draws_tokens: false, takes_speed: false }
    }
}

/// What to say, and how. `None` is the model's own default, and an option that the model lacks is an error.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// The text.
    pub text: String,
    /// Who speaks.
    pub voice: Option<Voice>,
    /// From 0.25 to 4. At 2 the speech takes half the time, at the same pitch.
    pub speed: Option<f32>,
    /// The same seed gives the same audio on the same device and build.
    pub seed: Option<u64>,
    /// How much randomness. Zero is none: the likeliest tokens, or no noise.
    pub temperature: Option<f32>,
    /// Token option: draw among this many of the likeliest. Zero is all.
    pub top_k: Option<usize>,
    /// Token option: draw among the likeliest that add up to this probability.
    pub top_p: Option<f32>,
    /// Token option: above 1, makes a token less likely for each step that it has just been repeated.
    pub repetition_penalty: Option<f32>,
    /// Token option: the strength of classifier-free guidance.
    pub cfg_scale: Option<f32>,
    /// Token option: the most steps to generate.
    pub max_tokens: Option<usize>,
    /// Told after each step.
    pub progress: Reporter,
}

impl Request {
    /// Says `text` with the model's defaults.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Checks what no model would take, so that a program can refuse before it loads one.
    pub fn check(&self) -> Result<()> {
        if self.text.trim().is_empty() {
            return Err(Error::Request("the prompt is empty".into()));
        }
        let number = |name: &str, value: Option<f32>, range: &str, valid: fn(f32) -> bool| match value {
            Some(value) if !(value.is_finite() && valid(value)) => {
                Err(Error::Request(format!("{name} is {value}, but must be {range}")))
            }
            _ => Ok(()),
        };
        number("the temperature", self.temperature, "a number from 0 up", |value| value >= 0.0)?;
        number("the speed", self.speed, "from 0.25 to 4", |value| (0.25..=4.0).contains(&value))?;
        number("top-p", self.top_p, "above 0 and at most 1", |value| value > 0.0 && value <= 1.0)?;
        number("the repetition penalty", self.repetition_penalty, "a number above 0", |value| value > 0.0)?;
        number("the cfg scale", self.cfg_scale, "from 0 to 1000", |value| (0.0..=1000.0).contains(&value))
    }

    /// As [`Request::check`], and refuses options that `model` lacks.
    pub fn check_for(&self, model: &TtsInfo) -> Result<()> {
        self.check()?;
        if let Some(voice) = self.voice.as_ref().filter(|voice| voice.model() != model.name) {
            return Err(Error::Request(format!("the voice is for {}, not for {}", voice.model(), model.name)));
        }
        if self.speed.is_some_and(|speed| speed != 1.0) && !model.takes_speed {
            return Err(Error::Request(format!("{} does not take speed", model.name)));
        }
        match self.clone().remove_unsupported(model)[..] {
            [] => Ok(()),
            ref names => Err(Error::Request(format!("{} does not take {}", model.name, names.join(", ")))),
        }
    }

    /// Unsets the token options that `model` lacks, and returns the names of those that were set.
    pub fn remove_unsupported(&mut self, model: &TtsInfo) -> Vec<&'static str> {
        if model.draws_tokens {
            return Vec::new();
        }
        let options = [
            ("top-k", self.top_k.take().is_some()),
            ("top-p", self.top_p.take().is_some()),
            ("repetition-penalty", self.repetition_penalty.take().is_some()),
            ("cfg-scale", self.cfg_scale.take().is_some()),
            ("max-tokens", self.max_tokens.take().is_some()),
        ];
        options.into_iter().filter_map(|(name, was_set)| was_set.then_some(name)).collect()
    }
}

/// What a [`Speech`] has cost so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SpeechStats {
    /// Decoder steps, or sentences for a model that draws no tokens.
    pub steps: usize,
    /// Time in those steps, with sampling: not loading, the codec, or a separate text encoder.
    pub decode: Duration,
    /// Time in the codec or vocoder.
    pub codec: Duration,
    /// The length of the audio.
    pub audio: Duration,
    /// From the call to [`Tts::speak`] until the first samples.
    pub first_audio: Option<Duration>,
    /// How often the decoder's graph was built.
    pub plan_builds: usize,
    /// How often the decoder's compute buffer grew after it was reserved.
    pub plan_growths: usize,
    /// The compute buffers of the decoder and the codec together.
    pub compute_bytes: usize,
    /// The codec's part of `compute_bytes`.
    pub codec_bytes: usize,
}

/// A model's side of a [`Speech`].
pub trait SpeechSource: Send {
    /// Computes the next samples, or gives `None` at the end, and brings `stats` up to date. [`Speech`] fills in
    /// `audio` and `first_audio`, and does not call again after the end or an error.
    fn next_chunk(&mut self, stats: &mut SpeechStats, warnings: &mut Vec<String>) -> Result<Option<Vec<f32>>>;
}

/// One utterance: an iterator over chunks of samples in `[-1, 1]`. Dropping it stops the work.
pub struct Speech {
    source: Option<Box<dyn SpeechSource>>,
    sample_rate: u32,
    started: Instant,
    samples: usize,
    stats: SpeechStats,
    warnings: Vec<String>,
}

impl Speech {
    /// For models. `started` is when [`Tts::speak`] was called.
    pub fn new(source: impl SpeechSource + 'static, info: &TtsInfo, started: Instant, warnings: Vec<String>) -> Self {
        let (source, stats) = (Some(Box::new(source) as _), SpeechStats::default());
        Self { source, sample_rate: info.sample_rate.max(1), started, samples: 0, stats, warnings }
    }

    /// Pulls all that is left.
    pub fn samples(&mut self) -> Result<Vec<f32>> {
        Ok(self.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The cost so far.
    pub fn stats(&self) -> SpeechStats {
        self.stats
    }

    /// What the user should know so far, such as text that could not be spoken.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Iterator for Speech {
    type Item = Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        let chunk = self.source.as_mut()?.next_chunk(&mut self.stats, &mut self.warnings).transpose();
        let chunk = chunk.map(|chunk| match chunk {
            Ok(samples) if samples.iter().any(|sample| !sample.is_finite()) => {
                Err(Error::Request("the model's audio is not finite, so its weights are probably damaged".into()))
            }
            other => other,
        });
        if let Some(Ok(samples)) = &chunk {
            self.samples += samples.len();
            self.stats.audio = Duration::from_secs_f64(self.samples as f64 / f64::from(self.sample_rate));
            self.stats.first_audio.get_or_insert_with(|| self.started.elapsed());
        } else {
            self.source = None;
        }
        chunk
    }
}

impl fmt::Debug for Speech {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Speech").field("stats", &self.stats).field("warnings", &self.warnings).finish_non_exhaustive()
    }
}
