//! OpenAI's embeddings.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use ggml_models::Error;
use ggml_models::bert::{EmbedOptions, Embedder, Input};
use serde::Serialize;
use serde_json::{Value, json};

use super::{BertService, list};
use crate::body::Body;
use crate::error::{ApiError, ApiResult, blocking, while_connected};
use crate::fields::{Fields, ignored_header};
use crate::json::Json;
use crate::name::choose;

const HINTS: [&str; 2] = ["user", "keep_alive"];
/// What to do about ids that are refused.
const SEND_TEXT: &str = "Send text instead. LangChain's OpenAIEmbeddings sends tiktoken's ids unless it has check_embedding_ctx_length=False";

/// A struct, as a `Value` would hold each F32 in many times its size, and print it with the digits of an F64.
#[derive(Serialize)]
struct Answer {
    object: &'static str,
    data: Vec<Embedding>,
    model: String,
    usage: Value,
}

#[derive(Serialize)]
struct Embedding {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    /// Of little-endian F32.
    Base64(String),
}

pub async fn embed(State(service): State<Option<Arc<BertService<Embedder>>>>, body: Body) -> ApiResult<Response> {
    let (encode, ignored, mut pending) = while_connected(move || {
        let mut fields = Fields::of(&body)?;
        let service = choose(service.as_deref(), |own| &own.name, fields.name("model")?.as_deref(), "--embed")?;
        let input = fields.required("input")?;
        let encode = match fields.name("encoding_format")?.as_deref() {
            None | Some("float") => Vector::Floats,
            Some("base64") => base64,
            Some(_) => return Err(ApiError::invalid("encoding_format", "must be float or base64")),
        };
        let options =
            EmbedOptions::default().dimensions(fields.count("dimensions", 1..=service.model.dimensions() as u32)?);
        fields.ignore(&HINTS);
        let ignored = ignored_header(&fields.finish()?);
        Ok((encode, ignored, service.submit(|model| model.request(inputs(input)?, &options).map_err(refused))?))
    })
    .await?;
    let vectors = pending.outputs().await?;
    blocking(move || {
        let embedding = |(index, vector)| Embedding { object: "embedding", index, embedding: encode(vector) };
        let data = vectors.into_iter().enumerate().map(embedding).collect();
        let usage = json!({"prompt_tokens": pending.tokens, "total_tokens": pending.tokens});
        Ok((ignored, axum::Json(Answer { object: "list", data, model: pending.model, usage })).into_response())
    })
    .await
}

fn base64(vector: Vec<f32>) -> Vector {
    Vector::Base64(BASE64_STANDARD.encode(vector.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>()))
}

/// With `dimensions` in range, the only request that the model refuses outright is one of another tokeniser's ids.
fn refused(error: Error) -> ApiError {
    match error {
        Error::Request(problem) => ApiError::refused(Error::Request(format!("{problem}. {SEND_TEXT}"))),
        other => ApiError::refused(other),
    }
    .about("input")
}

/// A string, a list of tokens, or a list of either.
fn inputs(input: Json) -> ApiResult<Vec<Input>> {
    let is_several = input.is_list() && input.first().is_none_or(|first| first.is_text() || first.is_list());
    if is_several { list("input", input, one_input) } else { Ok(vec![one_input(input)?]) }
}

fn one_input(input: Json) -> ApiResult<Input> {
    let wrong = || ApiError::invalid("input", "must be a string, a list of tokens, or a list of either");
    if let Some(text) = input.text(|text| Ok(text.into())) {
        return text;
    }
    let mut ids = Vec::with_capacity(input.length().ok_or_else(wrong)?);
    input.items(|_, id| id.short().map(|id| ids.push(id)).ok_or_else(wrong)).transpose()?;
    Ok(Input::Ids(ids))
}
