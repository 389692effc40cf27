//! What the replies of all the text routes have in common.

use ggml_models::llm::{Event, Reply};
use serde_json::Value;
use uuid::Uuid;

use crate::error::ApiError;

/// Writes one request's response, whole or as server-sent events. `index` is a job's place in the request.
pub trait Output: Send {
    fn whole(&mut self, replies: &[(usize, Reply)]) -> Value;

    /// Nothing, for a token that adds nothing yet.
    fn events(&mut self, index: usize, event: &Event) -> String;

    /// What follows the last job's end.
    fn last_events(&mut self) -> String;

    /// What ends a stream that has failed.
    fn failure(&mut self, error: &ApiError) -> String;
}

pub fn fresh_id(prefix: &str) -> String {
    format!("{prefix}{}", Uuid::new_v4().simple())
}
