//! What a client asks of a speech model, in OpenAI's fields and TTS.cpp's.

use ggml_models::{Request, Tts};
use serde::Deserialize;
use serde_json::json;

use super::encoding::Container;
use super::voices::Voices;
use crate::error::{ApiError, ApiResult};
use crate::fields::Fields;

const MOST_CHARACTERS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Bytes,
    Events,
    /// One file, whose header has exact sizes.
    Whole,
}

pub struct Ask {
    pub request: Request,
    pub container: Container,
    pub delivery: Delivery,
    /// The speed, if the model does not take it.
    pub stretch: Option<f32>,
    /// Options about tokens, for a model that draws none. TTS.cpp's clients send them to every model.
    pub ignored: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum VoiceName {
    Plain(String),
    Object { id: String },
}

impl Ask {
    pub fn read(mut fields: Fields, tts: &dyn Tts, voices: &Voices) -> ApiResult<Self> {
        let mut request = Request::new(fields.required::<String>("input", "a string")?);
        match request.text.chars().count() {
            _ if request.text.trim().is_empty() => return Err(ApiError::invalid("input", "is empty")),
            0..=MOST_CHARACTERS => {}
            count => {
                let problem = format!("has {count} characters, and the limit is {MOST_CHARACTERS}");
                return Err(ApiError::invalid("input", problem).with_code("string_above_max_length"));
            }
        }
        request.voice = match fields.optional("voice", r#"a name, or {"id": a name}"#)? {
            Some(VoiceName::Plain(name) | VoiceName::Object { id: name }) => voices.find(tts, &name)?,
            None => voices.find(tts, "")?,
        };
        request.speed = fields.number("speed", 0.25..=4.0)?.filter(|&speed| speed != 1.0);
        request.seed = fields.seed()?;
        request.temperature = fields.number("temperature", 0.0..=10.0)?;
        request.top_k = fields.count("top_k", 0..=u32::MAX)?;
        request.top_p = fields.number("top_p", 0.001..=1.0)?;
        request.repetition_penalty = fields.number("repetition_penalty", 0.01..=100.0)?;
        request.cfg_scale = fields.number("cfg_scale", 0.0..=1000.0)?;
        request.max_tokens = fields.count("max_tokens", 1..=u32::MAX)?;

        let (container, is_whole) = Container::named(fields.text("response_format")?.as_deref().unwrap_or("mp3"))?;
        let is_whole = fields.flag("stream")? == Some(false) || is_whole;
        let delivery = match fields.text("stream_format")?.as_deref() {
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
        request.check_for(tts.info()).map_err(ApiError::refused)?;
        Ok(Self { request, container, delivery, stretch, ignored })
    }
}
