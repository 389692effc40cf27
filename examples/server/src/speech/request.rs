//! What a client asks of a speech model, in OpenAI's fields and TTS.cpp's.

use ggml_models::{Error, Request, SubtitleFormat, Subtitles};
use serde_json::json;

use super::encoding::Container;
use super::{SpeechService, input};
use crate::error::{ApiError, ApiResult};
use crate::fields::{Fields, name_in};
use crate::json::Json;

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
    pub subtitles: Option<Subtitles>,
    /// The speed, if the model does not take it.
    pub stretch: Option<f32>,
    /// Hints, and options about tokens for a model that draws none, which TTS.cpp's clients send to every model.
    pub ignored: Vec<&'static str>,
}

impl SpeechRequest {
    pub fn read(mut fields: Fields, service: &SpeechService) -> ApiResult<Self> {
        let SpeechService { tts, options, .. } = service;
        let request = input::read(&mut fields, options.max_characters)?;
        let names = fields.optional("voice").map_or(Ok(String::new()), voice_name)?;
        let mut request = service.prepare(request, &names)?;
        request.loudness = fields.number("loudness")?.or(request.loudness);
        request.is_dry_run = fields.flag("dry_run")?.unwrap_or(false);
        request.speed = fields.number("speed")?.filter(|&speed| speed != 1.0);
        request.seed = fields.seed()?;
        request.temperature = fields.number("temperature")?;
        request.top_k = fields.top_k()?;
        request.top_p = fields.number("top_p")?;
        request.repetition_penalty = fields.number("repetition_penalty")?;
        request.cfg_scale = fields.number("cfg_scale")?;
        fields.is_unlimited("max_tokens");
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
        let subtitles = fields.name("subtitles")?.map(|name| SubtitleFormat::named(&name)).transpose();
        let subtitles = subtitles.map_err(|error| ApiError::refused(error).about("subtitles"))?.map(Subtitles::new);
        if subtitles.is_some() && (delivery != Delivery::Events || request.is_dry_run) {
            return Err(ApiError::invalid("subtitles", "come only with audio whose `stream_format` is sse"));
        }
        request.wants_marks = delivery != Delivery::Bytes;
        fields.allow("instructions", &[json!("")]);
        fields.ignore(&["instructions", "user", "keep_alive"]);
        let mut ignored = fields.finish()?;

        let stretch = request.speed.take_if(|_| !tts.info().takes_speed);
        ignored.extend(request.remove_unsupported(tts.info()));
        match request.check_for(tts.info()) {
            Ok(()) | Err(Error::NoWords { .. }) => {
                Ok(Self { request, container, delivery, subtitles, stretch, ignored })
            }
            Err(error) => Err(ApiError::refused(error)),
        }
    }
}

fn voice_name(voice: Json) -> ApiResult<String> {
    let [name] = if voice.is_text() { [voice] } else { voice.pick(["id"])? };
    name_in(name, "voice", r#"a name, or {"id": a name}"#)
}
