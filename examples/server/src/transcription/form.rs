//! The fields of a request, which come as `multipart/form-data`.

use std::convert::Infallible;
use std::fmt::Display;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use futures_util::stream;
use ggml_models::SubtitleFormat;
use ggml_models::whisper::TranscribeOptions;
use multer::Multipart;

use crate::error::{ApiError, ApiResult, shortened};

const MAX_FIELDS: usize = 32;
const MAX_TEXT_BYTES: usize = 16 << 10;
/// Hints that change nothing here.
const IGNORED: [&str; 2] = ["chunking_strategy", "user"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    VerboseJson,
    Text,
    Subtitles(SubtitleFormat),
}

#[derive(Default)]
pub struct Form {
    pub file: Option<Bytes>,
    pub model: Option<String>,
    pub options: TranscribeOptions,
    pub format: Format,
    pub streams: bool,
    pub ignored: Vec<&'static str>,
}

impl Form {
    pub async fn parse(headers: &HeaderMap, body: Vec<u8>) -> ApiResult<Self> {
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        let boundary = multer::parse_boundary(kind).map_err(not_a_form)?;
        let mut parts = Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
        let mut form = Self::default();
        for _ in 0..=MAX_FIELDS {
            let Some(part) = parts.next_field().await.map_err(not_a_form)? else { return form.checked() };
            let name = part.name().unwrap_or_default().to_owned();
            match (&*name, part.bytes().await.map_err(not_a_form)?) {
                ("file", bytes) => form.file = Some(bytes),
                (_, bytes) if bytes.len() > MAX_TEXT_BYTES => {
                    return Err(ApiError::invalid(&name, format!("is longer than {MAX_TEXT_BYTES} bytes")));
                }
                (_, bytes) => {
                    form.set(&name, str::from_utf8(&bytes).map_err(|_| ApiError::invalid(&name, "is not UTF-8"))?)?;
                }
            }
        }
        Err(not_a_form(format!("it has more than {MAX_FIELDS} fields")))
    }

    fn set(&mut self, name: &str, value: &str) -> ApiResult<()> {
        let must_be = |what: &str| ApiError::invalid(name, format!("must be {what}, not {:?}", shortened(value)));
        match name.trim_end_matches("[]") {
            _ if value.is_empty() => {}
            "model" => self.model = Some(value.into()),
            "prompt" => self.options.prompt = value.into(),
            "language" => {
                self.options.language = Some(value.parse().map_err(|why| ApiError::refused(why).about(name))?)
            }
            "temperature" => {
                let number = value.parse().ok().filter(|number| (0.0..=1.0).contains(number));
                self.options.temperature = number.ok_or_else(|| must_be("from 0 to 1"))?;
            }
            "stream" => self.streams = value.to_ascii_lowercase().parse().map_err(|_| must_be("true or false"))?,
            "timestamp_granularities" => match value {
                "word" => self.options.word_times = true,
                "segment" => {}
                _ => return Err(must_be("word or segment")),
            },
            "response_format" => {
                self.format = match (value, SubtitleFormat::named(value)) {
                    ("json", _) => Format::Json,
                    ("verbose_json", _) => Format::VerboseJson,
                    ("text", _) => Format::Text,
                    (_, Ok(format)) => Format::Subtitles(format),
                    _ => return Err(must_be("json, verbose_json, text, srt or vtt")),
                }
            }
            _ => self
                .ignored
                .push(IGNORED.into_iter().find(|&hint| hint == name).ok_or_else(|| ApiError::unsupported(name))?),
        }
        Ok(())
    }

    fn checked(mut self) -> ApiResult<Self> {
        if self.options.word_times && self.format != Format::VerboseJson {
            return Err(ApiError::invalid("timestamp_granularities", "needs the response_format verbose_json"));
        }
        if self.streams && !matches!(self.format, Format::Json | Format::Text) {
            return Err(ApiError::invalid("stream", "needs the response_format json or text"));
        }
        // Subtitles need them to divide long segments.
        self.options.word_times |= matches!(self.format, Format::Subtitles(_));
        Ok(self)
    }
}

fn not_a_form(cause: impl Display) -> ApiError {
    let cause = shortened(&cause.to_string());
    ApiError::new(StatusCode::BAD_REQUEST, format!("the body must be multipart/form-data: {cause}"))
}
