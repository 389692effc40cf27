//! Audio prompts. Dia goes on in the voices of audio that it has heard, given the words that were said in it.

use ggml_common::{Error, Result};
use ggml_dac::Dac;
use ggml_signal::Resampler;
use ggml_speech::{Request, Voice};

use crate::config::Config;
use crate::text::{TAGS, first_tag, join, tidy, untagged};

/// The rest of Dia's 35 seconds is left for the speech.
pub(crate) const MAX_SECONDS: usize = 20;
const MAX_TRANSCRIPT_BYTES: usize = 600;

/// A clip that never strays this far from its mean, -60 dB, is silent.
const SILENCE: f32 = 1e-3;

/// Words with their speakers' tags, and the frames in which they were said.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spoken {
    pub(crate) words: String,
    pub(crate) frames: Vec<Vec<u32>>,
}

impl Spoken {
    /// The request's voice, or two voices of one speaker each as a dialogue.
    pub(crate) fn of_request(request: &Request, config: &Config) -> Result<Option<Self>> {
        let voices = request.voice.iter().chain(&request.other_voices).map(|voice| Self::of_voice(voice, config));
        let mut voices = voices.collect::<Result<Vec<_>>>()?;
        if request.other_voices.is_empty() {
            return Ok(voices.pop());
        }
        let has_both = |voice: &Self| TAGS.iter().all(|tag| voice.words.contains(tag));
        if request.voice.is_none() || voices.len() > TAGS.len() || voices.iter().any(has_both) {
            return Err(Error::Request("Dia takes one voice, or two that have one speaker each".into()));
        }
        let words: Vec<_> = voices.iter().map(|voice| untagged(&voice.words)).collect();
        let words = join(TAGS.into_iter().zip(&words).flat_map(|(tag, words)| [tag, words.trim()]));
        Ok(Some(Self { words, frames: voices.into_iter().flat_map(|voice| voice.frames).collect() }))
    }

    fn of_voice(voice: &Voice, config: &Config) -> Result<Self> {
        let is_code = |value: &f32| value.fract() == 0.0 && (0.0..config.eos as f32).contains(value);
        if voice.width() != config.delays.len() || !voice.values().iter().all(is_code) {
            return Err(Error::Request("the voice does not hold codes of this model's codec".into()));
        }
        let frames = voice.values().chunks(voice.width()).map(|frame| frame.iter().map(|&code| code as u32).collect());
        Ok(Self { words: tagged(voice.text())?, frames: frames.collect() })
    }
}

/// A transcript with a tag is taken as it is.
fn tagged(transcript: &str) -> Result<String> {
    let words = if first_tag(transcript).is_some() { transcript.to_owned() } else { tidy(transcript) };
    if untagged(&words).trim().is_empty() {
        return Err(Error::Request("the audio prompt needs a transcript: the words that are said in it".into()));
    }
    if words.len() > MAX_TRANSCRIPT_BYTES {
        let bytes = words.len();
        return Err(Error::Request(format!(
            "the transcript has {bytes} bytes, and the limit is {MAX_TRANSCRIPT_BYTES}"
        )));
    }
    Ok(if first_tag(&words).is_some() { words } else { format!("{} {words}", TAGS[0]) })
}

pub(crate) fn clone(model: &str, dac: &Dac, clip: &[f32], sample_rate: u32, transcript: &str) -> Result<Voice> {
    let refuse = |problem: &str| Err(Error::Request(format!("the audio prompt {problem}")));
    let words = tagged(transcript)?;
    let mut resampler =
        Resampler::new(sample_rate, dac.sample_rate()).map_err(|why| Error::Request(why.to_string()))?;
    if clip.is_empty() {
        return refuse("is empty");
    }
    if clip.len() > MAX_SECONDS * sample_rate as usize {
        let seconds = clip.len() as f64 / f64::from(sample_rate);
        return refuse(&format!("is too long: {seconds:.1} s, of at most {MAX_SECONDS}; 5 to 10 s work best"));
    }
    if !clip.iter().all(|sample| sample.is_finite()) {
        return refuse("has samples that are not finite");
    }
    let mean = (clip.iter().map(|&sample| f64::from(sample)).sum::<f64>() / clip.len() as f64) as f32;
    if clip.iter().all(|sample| (sample - mean).abs() < SILENCE) {
        return refuse("is silent");
    }
    let codes = dac.encode(&[resampler.push(clip), resampler.finish()].concat())?;
    Voice::new(model, &words, dac.codebooks(), &codes.iter().map(|&code| code as f32).collect::<Vec<_>>())
}
