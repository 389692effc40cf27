//! What a client asks for in its URL. Every parameter has a default, and unknown ones are ignored, as clients send some.

use std::num::NonZeroU64;
use std::str::FromStr;

use ggml_models::moshi::CallOptions;

use super::voices::VoicePrompts;
use crate::error::shortened;

const NUMBER: &str = "a number";
const COUNT: &str = "a whole number, 0 or more";
/// PersonaPlex's client sends this for no seed.
const NO_SEED: &str = "-1";

#[derive(Default)]
pub struct Query {
    pub options: CallOptions,
    /// The call ends after this many frames.
    pub max_steps: Option<NonZeroU64>,
    /// Whether every answer comes with the lag, as opposed to only those after a drop.
    pub reports_lag: bool,
}

impl Query {
    pub fn parse(text: &str, voices: &VoicePrompts) -> Result<Self, String> {
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(text.as_bytes()).filter(|(_, value)| !value.is_empty()) {
            query
                .set(&name, &value, voices)
                .map_err(|kind| format!("`{name}` must be {kind}, not {:?}", shortened(&value)))?;
        }
        query.options.check().map_err(|error| error.to_string())?;
        Ok(query)
    }

    /// An error says what the value must be.
    fn set(&mut self, name: &str, value: &str, voices: &VoicePrompts) -> Result<(), String> {
        let (options, seed) = (&mut self.options, || (value != NO_SEED).then(|| read::<u64>(value, COUNT)).transpose());
        match name {
            "text_temperature" => options.text_temperature = read(value, NUMBER)?,
            "audio_temperature" => options.audio_temperature = read(value, NUMBER)?,
            "text_topk" => options.text_topk = read(value, COUNT)?,
            "audio_topk" => options.audio_topk = read(value, COUNT)?,
            "text_seed" => options.text_seed = seed()?,
            "audio_seed" => options.audio_seed = seed()?,
            "seed" => {
                options.text_seed = options.text_seed.or(seed()?);
                options.audio_seed = options.audio_seed.or(seed()?.map(|seed| !seed));
            }
            "pad_mult" => options.pad_mult = read(value, NUMBER)?,
            "repetition_penalty" => options.repetition_penalty = read(value, NUMBER)?,
            "repetition_penalty_context" => options.repetition_penalty_context = read(value, COUNT)?,
            "text_prompt" => options.text_prompt = value.into(),
            "voice_prompt" => options.voice_prompt = Some(voices.find(value).ok_or_else(|| voices.choices())?),
            "max_steps" => self.max_steps = Some(read(value, "a whole number above 0")?),
            "report_lag" => self.reports_lag = read(value, "true or false")?,
            _ => {}
        }
        Ok(())
    }
}

fn read<T: FromStr>(value: &str, kind: &str) -> Result<T, String> {
    value.parse().map_err(|_| kind.into())
}
