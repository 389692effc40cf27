//! A session's settings, in the shape that the protocol gives them.

use ggml_models::llm::{MAX_SCHEMA_BYTES, ReplyOptions, TemplateOptions};
use ggml_models::whisper::{Language, TranscribeOptions};
use ggml_models::{Request, sampling};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Models;
use super::codec::Codec;
use super::turn_detection::TurnDetection;
use crate::chat::{ChatService, offer_tools};
use crate::error::{ApiError, ApiResult, shortened};
use crate::json::Json;
use crate::speech::SpeechService;

const INSTRUCTIONS: &str = "You are a voice assistant. Answer in one to three short sentences of plain spoken text.";
/// For a model that names none of its own.
const TEMPERATURE: f32 = 0.6;
/// Settings are read into a tree, which is far larger than their text.
const MAX_BYTES: usize = 2 * MAX_SCHEMA_BYTES;
/// An update changes these member by member, and replaces any other whole.
const GROUPS: [&str; 3] = ["audio", "input", "output"];
/// A null turns these off, and leaves any other as it is.
const SWITCHES: [&str; 2] = ["turn_detection", "transcription"];
/// These change nothing, and nor do those that a client has only copied from `session.created`.
const HINTS: [&str; 5] = ["noise_reduction", "tracing", "model", "id", "object"];

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub r#type: Purpose,
    pub instructions: String,
    pub output_modalities: Vec<Modality>,
    pub audio: Audio,
    tools: Value,
    tool_choice: Value,
    parallel_tool_calls: bool,
    reasoning: Reasoning,
    /// A number, or `inf`.
    pub max_output_tokens: Value,
    temperature: Option<f32>,
    pub truncation: Value,
    include: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Realtime,
    Transcription,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Modality {
    Text,
    Audio,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Reasoning {
    /// With none, a model that can reason does not, as the user would hear nothing meanwhile.
    effort: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Audio {
    pub input: Input,
    pub output: Output,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub format: Codec,
    /// Audio is always transcribed. With this, the client is told.
    pub transcription: Option<Transcription>,
    pub turn_detection: Option<TurnDetection>,
}

/// Other members, such as `model` and `delay`, are hints.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Transcription {
    language: Option<String>,
    prompt: String,
    keywords: Vec<String>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub format: Codec,
    /// A name, or `{"id": name}`.
    voice: Value,
    pub speed: f32,
}

impl Output {
    pub fn voice_name(&self) -> Option<&str> {
        self.voice.as_str().or(self.voice["id"].as_str())
    }
}

impl Settings {
    pub fn new(models: &Models, only_transcribes: bool) -> Self {
        let input = Input {
            format: Codec::default(),
            transcription: Some(Transcription::default()),
            turn_detection: Some(TurnDetection::default()),
        };
        Self {
            r#type: if only_transcribes || models.llm.is_none() { Purpose::Transcription } else { Purpose::Realtime },
            instructions: INSTRUCTIONS.into(),
            output_modalities: vec![if models.tts.is_some() { Modality::Audio } else { Modality::Text }],
            audio: Audio { input, output: Output { format: Codec::default(), voice: "default".into(), speed: 1.0 } },
            tools: json!([]),
            tool_choice: "auto".into(),
            parallel_tool_calls: true,
            reasoning: Reasoning { effort: None },
            max_output_tokens: "inf".into(),
            temperature: None,
            truncation: "auto".into(),
            include: Vec::new(),
        }
    }

    /// These with the members of `changes`, apart from the `others`, if the models can follow them all.
    pub fn updated(&self, changes: Json, field: &str, others: &[&str], models: &Models) -> ApiResult<Self> {
        let (mut members, mut bytes) = (serde_json::Map::new(), 0);
        let outcome = changes.members(|name, value| {
            if !others.contains(&name) {
                bytes += name.len() + value.source().len();
                if bytes > MAX_BYTES {
                    return Err(ApiError::invalid(field, format!("has more than {MAX_BYTES} bytes")));
                }
                let value = serde_json::from_str(value.source()).map_err(|cause| ApiError::invalid(field, cause))?;
                members.insert(name.into(), value);
            }
            Ok(())
        });
        outcome.ok_or_else(|| ApiError::invalid(field, "must be an object"))??;
        let mut tree = json!(self);
        apply(&mut tree, members.into());
        let updated: Self = serde_path_to_error::deserialize(tree).map_err(|error| {
            let problem = format!("is refused: {}", shortened(&error.inner().to_string()));
            ApiError::invalid(&format!("{field}.{}", error.path()), problem)
        })?;
        updated.check(models).map(|()| updated)
    }

    fn check(&self, models: &Models) -> ApiResult<()> {
        let Audio { input, output } = &self.audio;
        input.format.check("audio.input.format")?;
        output.format.check("audio.output.format")?;
        input.turn_detection.iter().try_for_each(|turns| turns.check("audio.input.turn_detection"))?;
        if self.output_modalities.is_empty() {
            return Err(ApiError::invalid("output_modalities", "must have text or audio"));
        }
        if !(self.truncation == "auto" || self.truncation == "disabled" || self.truncation["type"] == "retention_ratio")
        {
            return Err(ApiError::invalid("truncation", "must be auto, disabled, or of the type retention_ratio"));
        }
        if let Some(asked) = self.include.first() {
            return Err(ApiError::unsupported(asked));
        }
        for (name, value) in [("speed", Some(output.speed)), ("temperature", self.temperature)] {
            sampling::check(name, value).map_err(|error| ApiError::refused(error).about(name))?;
        }
        self.template()?;
        self.max_tokens()?;
        if let Some(stt) = &models.stt {
            self.transcribe_options()?.check_for(&stt.whisper).map_err(ApiError::refused)?;
        }
        if self.speaks() {
            self.speech_request(models.tts()?)?;
        }
        Ok(())
    }

    pub fn speaks(&self) -> bool {
        self.output_modalities.contains(&Modality::Audio)
    }

    pub fn template(&self) -> ApiResult<TemplateOptions> {
        let effort = self.reasoning.effort.as_deref().unwrap_or("none");
        let refused = |error| ApiError::refused(error).about("reasoning.effort");
        let mut template = TemplateOptions::default().with_reasoning_effort(effort).map_err(refused)?;
        let [tools, choice] = [&self.tools, &self.tool_choice].map(Value::to_string);
        offer_tools(&mut template, Some(Json::parse(tools.as_bytes())?), Some(Json::parse(choice.as_bytes())?))?;
        template.parallel_tool_calls = self.parallel_tool_calls;
        Ok(template)
    }

    pub fn reply_options(&self, llm: &ChatService) -> ApiResult<ReplyOptions> {
        let mut options = ReplyOptions::default().max_tokens(self.max_tokens()?);
        let fallback = (!llm.model_defaults.contains(&"temperature")).then_some(TEMPERATURE);
        options.sampling.temperature = self.temperature.or(fallback).unwrap_or(options.sampling.temperature);
        Ok(options)
    }

    fn max_tokens(&self) -> ApiResult<Option<usize>> {
        match self.max_output_tokens.as_u64() {
            Some(count @ 1..) => Ok(usize::try_from(count).ok()),
            _ if self.max_output_tokens == "inf" => Ok(None),
            _ => Err(ApiError::invalid("max_output_tokens", r#"must be a whole number above 0, or "inf""#)),
        }
    }

    pub fn transcribe_options(&self) -> ApiResult<TranscribeOptions> {
        let mut options = TranscribeOptions::default();
        if let Some(Transcription { language, prompt, keywords }) = &self.audio.input.transcription {
            let language = language.as_deref().filter(|name| !name.is_empty()).map(str::parse::<Language>).transpose();
            options.language =
                language.map_err(|error| ApiError::refused(error).about("audio.input.transcription.language"))?;
            options.prompt = format!("{prompt} {}", keywords.join(", "));
        }
        Ok(options)
    }

    /// With no text yet.
    pub fn speech_request(&self, tts: &SpeechService) -> ApiResult<Request> {
        let (name, speed) = (self.audio.output.voice_name(), self.audio.output.speed);
        let mut request = tts.prepare(
            Request::default(),
            name.ok_or_else(|| ApiError::invalid("voice", r#"must be a name, or {"id": a name}"#))?,
        )?;
        (request.speed, request.wants_marks) = (tts.info().takes_speed.then_some(speed), true);
        Ok(request)
    }
}

fn apply(settings: &mut Value, changes: Value) {
    let (Some(settings), Value::Object(changes)) = (settings.as_object_mut(), changes) else { return };
    for (name, mut value) in changes {
        match settings.get_mut(&name) {
            Some(group) if GROUPS.contains(&&*name) && value.is_object() => apply(group, value),
            _ if HINTS.contains(&&*name) || (value.is_null() && !SWITCHES.contains(&&*name)) => {}
            _ => {
                value.as_object_mut().into_iter().for_each(|members| members.retain(|_, member| !member.is_null()));
                settings.insert(name, value);
            }
        }
    }
}
