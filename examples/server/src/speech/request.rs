//! What a client asks of a speech model, in OpenAI's fields and TTS.cpp's.

use ggml_models::{Error, Request, Tts};
use serde_json::json;

use super::encoding::Container;
use super::voices::Voices;
use crate::error::{ApiError, ApiResult};
use crate::fields::{Fields, name_in};
use crate::json::Json;

const MAX_CHARACTERS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Bytes,
    Events,
    /// One file, whose header has exact sizes.
    Whole,
}

pub struct SpeechRequest {
    pub request: Request,
    pub container: Container,
    pub delivery: Delivery,
    /// The speed, if the model does not take it.
    pub stretch: Option<f32>,
    /// Options about tokens, for a model that draws none. TTS.cpp's clients send them to every model.
    pub ignored: Vec<&'static str>,
}

impl SpeechRequest {
    pub fn read(mut fields: Fields, tts: &dyn Tts, voices: &Voices) -> ApiResult<Self> {
        let read_input = |text: &str| match text.chars().count() {
            ..=MAX_CHARACTERS => Ok(Request::new(text)),
            count => {
                let problem = format!("has {count} characters, and the limit is {MAX_CHARACTERS}");
                Err(ApiError::invalid("input", problem).with_code("string_above_max_length"))
            }
        };
        let input = fields.required("input")?.text(read_input);
        let mut request = input.ok_or_else(|| ApiError::invalid("input", "must be a string"))??;
        request.voice = voices.find(tts, &fields.optional("voice").map_or(Ok(String::new()), voice_name)?)?;
        request.speed = fields.number("speed")?.filter(|&speed| speed != 1.0);
        request.seed = fields.seed()?;
        request.temperature = fields.number("temperature")?;
        request.top_k = fields.count("top_k", 0..=u32::MAX)?;
        request.top_p = fields.number("top_p")?;
        request.repetition_penalty = fields.number("repetition_penalty")?;
        request.cfg_scale = fields.number("cfg_scale")?;
        request.max_tokens = fields.count("max_tokens", 1..=u32::MAX)?;

        let (container, is_whole) = Container::named(fields.name("response_format")?.as_deref().unwrap_or("mp3"))?;
        let is_whole = fields.flag("stream")? == Some(false) || is_whole;
        let delivery = match fields.name("stream_format")?.as_deref() {
            None | Some("audio") if is_whole => Delivery::Whole,
            None | Some("audio") => Delivery::Bytes,
            Some("sse") if !is_whole => Delivery::Events,
            Some(_) => {
                return Err(ApiError::invalid("stream_format", "must be audio, or sse for audio that is streamed"));
            }
        };
        fields.allow("instructions", &[json!("")]);
        fields.ignore(&["user"]);
        fields.finish()?;

        let stretch = request.speed.take_if(|_| !tts.info().takes_speed);
        let ignored = request.remove_unsupported(tts.info());
        match request.check_for(tts.info()) {
            Ok(()) | Err(Error::NoWords { .. }) => Ok(Self { request, container, delivery, stretch, ignored }),
            Err(error) => Err(ApiError::refused(error)),
        }
    }
}

fn voice_name(voice: Json) -> ApiResult<String> {
    let [name] = if voice.is_text() { [voice] } else { voice.pick(["id"])? };
    name_in(name, "voice", r#"a name, or {"id": a name}"#)
}
