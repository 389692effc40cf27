//! A request's JSON, taken a field at a time so that each error names its field and none is passed over.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::EXPECT;
use futures_util::StreamExt;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::error::{ApiError, ApiResult, blocking, shortened};

const MOST_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// The fields that have not been taken yet. A null is as good as none.
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn optional<T: DeserializeOwned>(&mut self, name: &str, what: impl Display) -> ApiResult<Option<T>> {
        let value = self.0.remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|_| ApiError::invalid(name, format_args!("must be {what}")))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str, what: impl Display) -> ApiResult<T> {
        let missing = || ApiError::invalid(name, "is required").with_code("missing_required_parameter");
        self.optional(name, what)?.ok_or_else(missing)
    }

    pub fn flag(&mut self, name: &str) -> ApiResult<Option<bool>> {
        self.optional(name, "true or false")
    }

    pub fn text(&mut self, name: &str) -> ApiResult<Option<String>> {
        self.optional(name, "a string")
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<f32>) -> ApiResult<Option<f32>> {
        self.within(name, "a number", range)
    }

    pub fn count(&mut self, name: &str, range: RangeInclusive<u32>) -> ApiResult<Option<usize>> {
        Ok(self.within(name, "a whole number", range)?.map(|count| count as usize))
    }

    /// OpenAI's seeds are signed, and ours are not.
    pub fn seed(&mut self) -> ApiResult<Option<u64>> {
        let unsigned = |seed: Value| seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned));
        let seed = self.optional("seed", "a value")?.map(unsigned);
        seed.map(|seed| seed.ok_or_else(|| ApiError::invalid("seed", "must be a 64-bit integer"))).transpose()
    }

    /// Passes over fields that change nothing in a response.
    pub fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// Accepts a field that we cannot honour, as long as its value asks for nothing.
    pub fn allow(&mut self, name: &str, harmless: &[Value]) {
        if self.0.get(name).is_some_and(|value| harmless.contains(value)) {
            self.0.remove(name);
        }
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> ApiResult<()> {
        let left: Vec<_> = self.0.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name).take(8).collect();
        let Some((first, others)) = left.split_first() else { return Ok(()) };
        let mut error = ApiError::unsupported(first);
        error.message.extend(others.iter().map(|name| format!(", nor is `{}`", shortened(name))));
        Err(error)
    }

    fn within<T>(&mut self, name: &str, kind: &str, range: RangeInclusive<T>) -> ApiResult<Option<T>>
    where
        T: DeserializeOwned + Display + PartialOrd,
    {
        let what = format!("{kind} from {} to {}", range.start(), range.end());
        match self.optional(name, &what)? {
            Some(value) if !range.contains(&value) => {
                Err(ApiError::invalid(name, format!("must be {what}, not {value}")))
            }
            value => Ok(value),
        }
    }
}

impl<S: Sync> FromRequest<S> for Fields {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let late = format!("the body did not arrive within {} s", BODY_TIMEOUT.as_secs());
        let bytes = timeout(BODY_TIMEOUT, read(request)).await;
        let bytes = bytes.map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, late))??;
        blocking(move || match serde_json::from_slice(&bytes) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(ApiError::new(StatusCode::BAD_REQUEST, "the body must be a JSON object")),
            Err(error) => Err(ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}"))),
        })
        .await
    }
}

async fn read(request: Request) -> ApiResult<Vec<u8>> {
    let awaits_leave = request.headers().contains_key(EXPECT);
    let mut is_too_large = request.body().size_hint().lower() > MOST_BYTES as u64;
    let (mut pieces, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    while !is_too_large {
        let Some(piece) = pieces.next().await else { return Ok(bytes) };
        let cut = |error| ApiError::new(StatusCode::BAD_REQUEST, format!("the body could not be read: {error}"));
        bytes.extend_from_slice(&piece.map_err(cut)?);
        is_too_large = bytes.len() > MOST_BYTES;
    }
    if !(awaits_leave && bytes.is_empty()) {
        tokio::spawn(timeout(DISCARD_TIMEOUT, discard(pieces)));
    }
    Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", MOST_BYTES >> 20)))
}

/// Closing on a client that is still sending would show it a reset instead of the refusal.
async fn discard(mut pieces: BodyDataStream) {
    while let Some(Ok(_)) = pieces.next().await {}
}
