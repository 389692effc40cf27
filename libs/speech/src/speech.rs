//! Audio that is computed as it is pulled.

use std::fmt;
use std::time::{Duration, Instant};

use ggml_common::{Error, Result};
use ggml_signal::{Resampler, Vad};

use crate::{Mark, TtsInfo};

const MAX_WARNINGS: usize = 100;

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
    /// From the call to [`Tts::speak`](crate::Tts::speak) until the first samples.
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

    /// The marks that came with the latest chunk.
    fn take_marks(&mut self) -> Vec<Mark> {
        Vec::new()
    }
}

/// One utterance: an iterator over chunks of samples in `[-1, 1]`. Dropping it stops the work.
pub struct Speech {
    source: Option<Box<dyn SpeechSource>>,
    /// The model's, and that of the chunks.
    model_rate: u32,
    sample_rate: u32,
    started: Instant,
    samples: usize,
    stats: SpeechStats,
    warnings: Vec<String>,
    marks: Vec<Mark>,
    /// What the model's samples go through, in this order.
    vad: Option<Vad>,
    resampler: Option<Resampler>,
}

impl Speech {
    /// For models. `started` is when [`Tts::speak`](crate::Tts::speak) was called.
    pub fn new(source: impl SpeechSource + 'static, info: &TtsInfo, started: Instant, warnings: Vec<String>) -> Self {
        let (source, stats) = (Some(Box::new(source) as _), SpeechStats::default());
        let rate = info.sample_rate.max(1);
        Self {
            source,
            model_rate: rate,
            sample_rate: rate,
            started,
            samples: 0,
            stats,
            warnings,
            marks: Vec::new(),
            vad: None,
            resampler: None,
        }
    }

    /// Ends the speech at 3 s of silence after a sound, and trims a silent end of 200 ms or more to 50 ms. The pauses
    /// between sentences do not count.
    #[must_use]
    pub fn with_vad(self) -> Self {
        Self { vad: self.vad.or_else(|| Some(Vad::new(self.model_rate))), ..self }
    }

    /// Gives samples at another rate, from 1,000 to 768,000 Hz. It must be chosen before the first are pulled.
    pub fn with_sample_rate(self, sample_rate: u32) -> Result<Self> {
        if self.stats.first_audio.is_some() {
            return Err(Error::Request("the sample rate cannot change once the speech has begun".into()));
        }
        let resampler = (sample_rate != self.model_rate).then(|| Resampler::new(self.model_rate, sample_rate));
        let resampler = resampler.transpose().map_err(|why| Error::Request(why.to_string()))?;
        Ok(Self { sample_rate, resampler, ..self })
    }

    /// Samples a second.
    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// Pulls all that is left.
    pub fn samples(&mut self) -> Result<Vec<f32>> {
        let (mut samples, mut marks) = (Vec::new(), Vec::new());
        while let Some(chunk) = self.next() {
            samples.extend(chunk?);
            marks.append(&mut self.marks);
        }
        self.marks.splice(..0, marks);
        Ok(samples)
    }

    /// The sentences and chapters of the latest pull, which is a call of `next` or of [`Speech::samples`]. The pull
    /// that finds the end may have some too.
    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// The cost so far.
    pub fn stats(&self) -> SpeechStats {
        self.stats
    }

    /// What the user should know so far, such as text that could not be spoken.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The model's next chunk after the filters, which may hold all of it back. At the end the source is gone.
    ///
    /// `None` if there is nothing to give yet. A dry run's chunk is empty.
    fn pull(&mut self, mut source: Box<dyn SpeechSource>) -> Result<Option<Vec<f32>>> {
        let (audio, first_audio) = (self.stats.audio, self.stats.first_audio);
        let chunk = source.next_chunk(&mut self.stats, &mut self.warnings);
        (self.stats.audio, self.stats.first_audio) = (audio, first_audio);
        let (mut has_ended, mut samples) = chunk.map(|chunk| (chunk.is_none(), chunk.unwrap_or_default()))?;
        check_finite(&samples)?;
        let marks = source.take_marks();
        let is_dry = samples.is_empty() && !marks.is_empty();
        let pauses = marks.iter().any(|mark| matches!(mark, Mark::Sentence(sentence) if !sentence.pause.is_zero()));
        self.marks.extend(marks);
        if let Some(vad) = &mut self.vad {
            samples = if pauses { [vad.release(), samples].concat() } else { vad.push(&samples) };
            if vad.has_cut() {
                self.warnings.push("the speech was cut at 3 s of silence".into());
                has_ended = true;
            }
            if has_ended {
                samples.extend(vad.finish());
            }
        }
        if let Some(resampler) = &mut self.resampler {
            samples = resampler.push(&samples);
            if has_ended {
                samples.extend(resampler.finish());
            }
            samples.iter_mut().for_each(|sample| *sample = sample.clamp(-1.0, 1.0));
        }
        self.source = (!has_ended).then_some(source);
        Ok((is_dry || !samples.is_empty()).then_some(samples))
    }
}

/// For models that give out audio in another way than a [`Speech`], which checks it itself.
pub fn check_finite(samples: &[f32]) -> Result<()> {
    if samples.iter().any(|sample| !sample.is_finite()) {
        return Err(Error::Request("the model's audio is not finite, so its weights are probably damaged".into()));
    }
    Ok(())
}

/// For models: adds a warning that is not there yet. Their number is bounded, as a text's length is not.
pub fn warn_once(warnings: &mut Vec<String>, warning: String) {
    let warning =
        if warnings.len() < MAX_WARNINGS { warning } else { "there are more warnings, which are not listed".into() };
    if !warnings.contains(&warning) {
        warnings.push(warning);
    }
}

impl Iterator for Speech {
    type Item = Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.marks.clear();
        loop {
            let source = self.source.take()?;
            match self.pull(source) {
                Ok(None) => {}
                Ok(Some(samples)) => {
                    self.samples += samples.len();
                    self.stats.audio = Duration::from_secs_f64(self.samples as f64 / f64::from(self.sample_rate));
                    self.stats.first_audio.get_or_insert_with(|| self.started.elapsed());
                    return Some(Ok(samples));
                }
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl fmt::Debug for Speech {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Speech").field("stats", &self.stats).field("warnings", &self.warnings).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tenths of a second at these levels, at 2 kHz. It counts them as steps.
    struct Levels(std::vec::IntoIter<f32>);

    impl SpeechSource for Levels {
        fn next_chunk(&mut self, stats: &mut SpeechStats, _: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
            Ok(self.0.next().inspect(|_| stats.steps += 1).map(|level| vec![level; 200]))
        }
    }

    fn speech(parts: &[(usize, f32)]) -> Speech {
        let levels: Vec<_> = parts.iter().flat_map(|&(tenths, level)| vec![level; tenths]).collect();
        Speech::new(Levels(levels.into_iter()), &TtsInfo::new("Levels", 2000), Instant::now(), Vec::new())
    }

    #[test]
    fn a_long_silence_stops_the_model() {
        let mut speech = speech(&[(5, 0.5), (100, 0.0), (5, 0.5)]).with_sample_rate(4000).unwrap().with_vad();
        assert_eq!((speech.samples().unwrap().len(), speech.stats().steps), (2200, 35));
        assert_eq!((speech.stats().audio.as_millis(), speech.warnings().len()), (550, 1));
    }

    #[test]
    fn a_new_rate_keeps_the_length_and_the_range_and_comes_first() {
        let samples = speech(&[(3, 1.0), (3, -1.0)]).with_sample_rate(3000).unwrap().samples().unwrap();
        assert!(samples.len() == 1800 && samples.iter().all(|sample| sample.abs() <= 1.0));
        let mut begun = speech(&[(2, 0.5)]);
        assert!(begun.next().is_some() && begun.with_sample_rate(3000).is_err());
        assert!(speech(&[]).with_sample_rate(0).is_err());
    }
}
