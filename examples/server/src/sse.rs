//! Responses that leave as they are made.

use std::fmt::Display;
use std::io;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};

use crate::error::ApiResult;

/// One server-sent event. `data` is a single line, as compact JSON is.
pub fn event(data: impl Display) -> String {
    format!("data: {data}\n\n")
}

/// An [`event`] that says what kind it is.
pub fn named_event(name: &str, data: impl Display) -> String {
    format!("event: {name}\n{}", event(data))
}

/// A stream of [`event`]s, in which an error is one more.
pub fn events(events: impl Stream<Item = ApiResult<String>> + Send + 'static) -> Response {
    bytes("text/event-stream", events.map(|events| Ok(events.unwrap_or_else(|error| event(error.body())).into())))
}

/// An error breaks the connection, so that the client cannot take a part for the whole.
pub fn bytes(kind: &'static str, pieces: impl Stream<Item = ApiResult<Vec<u8>>> + Send + 'static) -> Response {
    let headers =
        [(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store"), (HeaderName::from_static("x-accel-buffering"), "no")];
    let pieces = pieces.map(|piece| piece.map_err(|error| io::Error::other(error.message)));
    (headers, Body::from_stream(pieces)).into_response()
}
