//! From a model's samples to the bytes that were asked for.

use ggml_audio::{ChapterMark, Encoder, Format};
use ggml_models::Mark;
use ggml_signal::{Resampler, Stretch};

use super::aiff;
use crate::error::{ApiError, ApiResult};

/// Raw samples have no header to give their rate, so OpenAI fixes it.
const PCM_RATE: u32 = 24_000;

#[derive(Clone, Copy)]
pub struct Container {
    /// `None` is AIFF.
    format: Option<Format>,
    pub media_type: &'static str,
}

impl Container {
    /// Also says whether the name is one of TTS.cpp's own, whose clients expect a whole file.
    pub fn named(name: &str) -> ApiResult<(Self, bool)> {
        let (format, media_type) = match name {
            "mp3" => (Some(Format::Mp3), "audio/mpeg"),
            "opus" => (Some(Format::Opus), "audio/ogg"),
            "flac" => (Some(Format::Flac), "audio/flac"),
            "wav" | "wave" => (Some(Format::Wav), "audio/wav"),
            "pcm" => (Some(Format::Pcm), "audio/pcm"),
            "aiff" => (None, "audio/aiff"),
            _ => {
                let problem = format!("must be mp3, opus, flac, wav, pcm, wave or aiff, not {name:.40}");
                return Err(ApiError::invalid("response_format", problem));
            }
        };
        if let Err(error @ ggml_audio::Error::NotBuilt(_)) = Format::from_extension(name) {
            return Err(ApiError::invalid("response_format", format!("is {name}, and {error}")));
        }
        Ok((Self { format, media_type }, matches!(name, "wave" | "aiff")))
    }

    fn rate(self, model_rate: u32) -> u32 {
        match self.format {
            Some(Format::Pcm) => PCM_RATE,
            format => format.map_or(model_rate, |format| format.nearest_rate(model_rate)),
        }
    }
}

enum Sink {
    Stream(Encoder),
    File(Vec<f32>),
}

pub struct Encoding {
    stretch: Option<Stretch>,
    speed: f32,
    chapters: Vec<ChapterMark>,
    resampler: Resampler,
    format: Option<Format>,
    rate: u32,
    sink: Sink,
}

impl Encoding {
    /// A whole file gives all its bytes at the end.
    pub fn new(container: Container, is_whole: bool, model_rate: u32, speed: Option<f32>) -> ApiResult<Self> {
        let rate = container.rate(model_rate);
        Ok(Self {
            stretch: speed.and_then(|speed| Stretch::new(model_rate, speed)),
            speed: speed.unwrap_or(1.0),
            chapters: Vec::new(),
            resampler: Resampler::new(model_rate, rate).map_err(ApiError::internal)?,
            format: container.format,
            rate,
            sink: match container.format.filter(|_| !is_whole) {
                Some(format) => Sink::Stream(Encoder::new(format, rate).map_err(ApiError::internal)?),
                None => Sink::File(Vec::new()),
            },
        })
    }

    /// Moves a mark to its time in the encoded audio. A whole file keeps those of chapters.
    pub fn place(&mut self, mark: Mark) -> Mark {
        let mark = mark.retimed(|time| time.div_f64(self.speed.into()));
        if let Mark::Chapter(chapter, start) = &mark {
            self.chapters.push(ChapterMark::new(&chapter.title, *start));
        }
        mark
    }

    pub fn push(&mut self, samples: Vec<f32>) -> ApiResult<Vec<u8>> {
        let samples = self.stretch.as_mut().map(|stretch| stretch.push(&samples)).unwrap_or(samples);
        let samples = self.resampler.push(&samples);
        self.write(&samples)
    }

    pub fn finish(mut self) -> ApiResult<Vec<u8>> {
        let mut samples = self.resampler.push(&self.stretch.as_mut().map(Stretch::finish).unwrap_or_default());
        samples.extend(self.resampler.finish());
        let bytes = self.write(&samples)?;
        let rest = match self.sink {
            Sink::Stream(encoder) => encoder.finish(),
            Sink::File(samples) => {
                Encoder::whole_with_chapters(self.format.unwrap_or(Format::Pcm), self.rate, &samples, &self.chapters)
            }
        };
        let rest = rest.map_err(ApiError::internal)?;
        if self.format.is_some() { Ok([bytes, rest].concat()) } else { aiff::file(self.rate, &rest) }
    }

    fn write(&mut self, samples: &[f32]) -> ApiResult<Vec<u8>> {
        match &mut self.sink {
            Sink::Stream(encoder) => encoder.push(samples).map_err(ApiError::internal),
            Sink::File(all) => {
                all.extend(samples);
                Ok(Vec::new())
            }
        }
    }
}
