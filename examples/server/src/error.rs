//! Errors in OpenAI's shape.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use ggml_models::{Cancel, Error, ggml_rs};
use serde_json::{Value, json};

pub type ApiResult<T> = Result<T, ApiError>;

/// OpenAI's code for a text that the model has no room for.
pub const TOO_LONG: &str = "context_length_exceeded";

#[derive(Clone, Debug)]
pub struct ApiError {
    status: StatusCode,
    pub message: String,
    param: Option<String>,
    pub code: Option<&'static str>,
    /// For a text with nothing to say, the model's warnings.
    pub no_words: Option<Vec<String>>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), param: None, code: None, no_words: None }
    }

    /// A 400 whose message is the field's name and then `problem`.
    pub fn invalid(field: &str, problem: impl Display) -> Self {
        let field = shortened(field);
        Self::new(StatusCode::BAD_REQUEST, format_args!("`{field}` {problem}")).about(&field)
    }

    pub fn unsupported(field: &str) -> Self {
        Self::invalid(field, "is not supported by this server").with_code("unsupported_parameter")
    }

    pub fn unknown_model(asked: &str, hint: impl Display) -> Self {
        let message = format!("there is no model called {:?}: {hint}", shortened(asked));
        Self::new(StatusCode::NOT_FOUND, message).about("model").with_code("model_not_found")
    }

    /// A failure that is not the client's fault.
    pub fn internal(cause: impl Display) -> Self {
        tracing::warn!("a request failed: {}", cause.to_string().escape_debug());
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    /// A 429, which clients try again.
    pub fn busy(why: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{why}; try again shortly")).with_code("rate_limit_exceeded")
    }

    pub fn worker_stopped() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the model's worker has stopped")
    }

    /// For a model's answer to a request that has not begun. The server's paths are left out.
    pub fn refused(error: Error) -> Self {
        match error {
            Error::Request(problem) | Error::Model { problem, .. } => Self::new(StatusCode::BAD_REQUEST, problem),
            Error::TooLong { problem, .. } => Self::new(StatusCode::BAD_REQUEST, problem).with_code(TOO_LONG),
            // The client has left, so there is nothing to log.
            Error::Ggml(ggml_rs::Error::Cancelled) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            Error::NoWords { problem, warnings } => {
                Self { no_words: Some(warnings), ..Self::new(StatusCode::BAD_REQUEST, problem) }
            }
            Error::NoThread { .. } => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            other => Self::internal(other),
        }
    }

    pub fn about(self, field: &str) -> Self {
        Self { param: Some(field.into()), ..self }
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        let header = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, HeaderValue::from(1))),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        };
        response.headers_mut().extend(header);
        response
    }
}

/// As much of a client's text as a message should repeat.
pub fn shortened(text: &str) -> String {
    shortened_to(text, 200)
}

pub fn shortened_to(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Does `work` off the thread that serves the connections. A panic fails this request alone.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> ApiResult<T> + Send + 'static) -> ApiResult<T> {
    // tokio panics if it has no helper thread and cannot start one.
    let task = catch_unwind(AssertUnwindSafe(|| tokio::task::spawn_blocking(work)));
    let no_thread = |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the server cannot start a thread");
    task.map_err(no_thread)?.await.map_err(ApiError::internal)?
}

/// As [`blocking`], but the work is cancelled if the client leaves.
pub async fn while_connected<T: Send + 'static>(work: impl FnOnce() -> ApiResult<T> + Send + 'static) -> ApiResult<T> {
    struct CancelOnDrop(Cancel);

    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.request();
        }
    }

    let cancel = Cancel::default();
    let _connected = CancelOnDrop(cancel.clone());
    blocking(move || cancel.watch(work)).await
}
