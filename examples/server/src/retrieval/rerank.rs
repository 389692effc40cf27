//! Reranking, in the shape that Jina, Cohere and llama.cpp share.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use ggml_models::bert::{Ranked, Reranker};
use serde_json::{Value, json};

use super::{BertService, list};
use crate::body::Body;
use crate::error::{ApiError, ApiResult, blocking, while_connected};
use crate::fields::{Fields, ignored_header};
use crate::json::Json;
use crate::name::choose;

const HINTS: [&str; 3] = ["user", "keep_alive", "priority"];

pub async fn rerank(State(service): State<Option<Arc<BertService<Reranker>>>>, body: Body) -> ApiResult<Response> {
    let (top_n, returned, ignored, mut pending) = while_connected(move || {
        let mut fields = Fields::of(&body)?;
        let service = choose(service.as_deref(), |own| &own.name, fields.name("model")?.as_deref(), "--rerank")?;
        let query = text(fields.required("query")?).ok_or_else(|| ApiError::invalid("query", "must be a string"))??;
        let documents = list("documents", fields.required("documents")?, document)?;
        let top_n = fields.count("top_n", 1..=u32::MAX)?.unwrap_or(usize::MAX);
        let returns_documents = fields.flag("return_documents")?.unwrap_or(false);
        fields.ignore(&HINTS);
        let ignored = ignored_header(&fields.finish()?);
        let refused = |error| ApiError::refused(error).about("documents");
        let pending = service.submit(|model| model.request(&query, &documents).map_err(refused))?;
        // Documents that wait to be returned go on counting against the memory for bodies.
        Ok((top_n, returns_documents.then_some((documents, body)), ignored, pending))
    })
    .await?;
    let scores = pending.outputs().await?.concat();
    blocking(move || {
        let result = |Ranked { index, score, .. }| {
            let mut result = json!({"index": index, "relevance_score": score});
            if let Some((documents, _)) = &returned {
                result["document"] = json!({"text": documents[index]});
            }
            result
        };
        let results: Value = Ranked::by_score(scores).into_iter().take(top_n).map(result).collect();
        let usage = json!({"prompt_tokens": pending.tokens, "total_tokens": pending.tokens});
        let answer = json!({"object": "list", "model": pending.model, "results": results, "usage": usage});
        Ok((ignored, axum::Json(answer)).into_response())
    })
    .await
}

fn text(value: Json) -> Option<ApiResult<String>> {
    value.text(|text| Ok(text.into()))
}

fn document(item: Json) -> ApiResult<String> {
    let [member] = item.pick(["text"])?;
    let wrong = || ApiError::invalid("documents", "must hold strings, or objects with a `text`");
    text(item).or_else(|| text(member)).ok_or_else(wrong)?
}
