//! PersonaPlex's voice prompts.

mod archive;
mod pickle;
mod torch;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ebur128::{EbuR128, Mode};
use ggml_common::{Error, Result};
use ggml_files::read_bounded;
use ggml_signal::Resampler;

pub(crate) use self::archive::read_archive;
use self::pickle::Parsed;
use self::torch::Saved;
use crate::frame::{Codes, FRAME_SAMPLES, SAMPLE_RATE, STREAMS, Tokens, delay_of};

const MAX_FILE_BYTES: u64 = 32 << 20;
/// Far above any real embedding, and small enough that the norm's sum of squares is finite.
const MAX_EMBEDDING: f32 = 1e6;
/// The columns of tokens that a file keeps.
const SAVED_COLUMNS: usize = 4;
const LOUDNESS_LUFS: f64 = -24.0;

/// How PersonaPlex should sound: from [`Voice::load`] or [`Moshi::clone_voice`](crate::Moshi::clone_voice). Clones share
/// their data.
#[derive(Clone)]
pub struct Voice(Arc<Sound>);

#[derive(Debug, PartialEq)]
pub(crate) enum Sound {
    Codes(Vec<Codes>),
    /// The temporal transformer's inputs for two columns or more, and the two frames that the next column reads.
    Embedded {
        values: Vec<f32>,
        width: usize,
        last: [Tokens; 2],
    },
}

impl Voice {
    /// The longest recording that [`Moshi::clone_voice`](crate::Moshi::clone_voice) takes.
    pub const MAX_CLIP_SECONDS: usize = 60;

    /// Reads one of PersonaPlex's `.pt` files, of up to 32 MiB. It is read as data: no pickled code runs.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let sound = parse(&read_bounded(path, MAX_FILE_BYTES)?);
        sound
            .map(Self::new)
            .map_err(|problem| Error::model(path, format!("this is not a PersonaPlex voice: {problem}")))
    }

    pub(crate) fn new(sound: Sound) -> Self {
        Self(Arc::new(sound))
    }

    pub(crate) fn sound(&self) -> &Sound {
        &self.0
    }
}

impl fmt::Debug for Voice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Voice").finish_non_exhaustive()
    }
}

pub(crate) fn parse(bytes: &[u8]) -> Parsed<Sound> {
    let mut saved = Saved::open(bytes)?;
    let (embeddings, cache) = (saved.tensor("embeddings")?, saved.tensor("cache")?);
    let (&[columns @ (2..), 1, 1, width @ (1..)], [1, STREAMS, SAVED_COLUMNS]) =
        (&embeddings.shape[..], &cache.shape[..])
    else {
        let (embeddings, cache) = (embeddings.shape, cache.shape);
        return Err(format!(
            "its shapes are {embeddings:?} and {cache:?}, not [2 or more, 1, 1, width] and [1, 17, 4]"
        ));
    };
    let values = embeddings.floats().filter(|values| values.iter().all(|value| value.abs() <= MAX_EMBEDDING));
    let values = values.ok_or_else(|| format!("`embeddings` must hold floats within ±{MAX_EMBEDDING}"))?;
    let cache = cache.integers().ok_or("`cache` must hold 64-bit integers")?;

    let mut last = [[0; STREAMS]; 2];
    for (number, frame) in (columns - 1..).zip(&mut last) {
        for (stream, token) in frame.iter_mut().enumerate() {
            let saved = cache[stream * SAVED_COLUMNS + (number + delay_of(stream, 1)) % SAVED_COLUMNS];
            *token = saved.try_into().map_err(|_| format!("`cache` has the token {saved}"))?;
        }
    }
    Ok(Sound::Embedded { values, width, last })
}

/// A recording as PersonaPlex hears it: at Mimi's rate, at a set loudness, and in whole frames.
pub(crate) fn prepare(clip: &[f32], sample_rate: u32) -> Result<Vec<f32>> {
    let wrong = |problem: &dyn fmt::Display| Error::Request(format!("cannot use the voice's recording: {problem}"));
    let mut resampler = Resampler::new(sample_rate, SAMPLE_RATE).map_err(|error| wrong(&error))?;
    let (seconds, most) = (clip.len() as f64 / f64::from(sample_rate), Voice::MAX_CLIP_SECONDS);
    if !(0.4..=most as f64).contains(&seconds) {
        return Err(wrong(&format_args!("it lasts {seconds:.2} s, and must last from 0.4 to {most} s")));
    }
    if let Some(at) = clip.iter().position(|sample| !sample.is_finite()) {
        return Err(wrong(&format_args!("sample {at} is not finite")));
    }
    let mut samples = [resampler.push(clip), resampler.finish()].concat();
    let measure = || {
        let mut meter = EbuR128::new(1, SAMPLE_RATE, Mode::I)?;
        meter.add_frames_f32(&samples).and_then(|()| meter.loudness_global())
    };
    let loudness = measure().ok().filter(|lufs| lufs.is_finite()).ok_or_else(|| wrong(&"it is silent"))?;
    let gain = 10f64.powf((LOUDNESS_LUFS - loudness) / 20.0) as f32;
    samples.iter_mut().for_each(|sample| *sample *= gain);
    samples.resize(samples.len().next_multiple_of(FRAME_SAMPLES), 0.0);
    Ok(samples)
}
