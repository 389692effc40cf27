//! The server's events that the network has yet to take.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use futures_util::SinkExt;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, Result};

use crate::chat::fresh_id;
use crate::error::ApiError;
use crate::json::merged;
use crate::websocket::Sink;

#[derive(Default)]
pub struct Outbox {
    messages: VecDeque<Message>,
    bytes: usize,
}

impl Outbox {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn emit(&mut self, kind: &str, fields: Value) {
        self.push(event(kind, fields));
    }

    pub fn push(&mut self, message: Message) {
        self.bytes += message.len();
        self.messages.push_back(message);
    }

    /// Ready once the sink has taken a message. While there is none, it must be polled again after each [`Self::push`].
    pub fn poll_send(&mut self, sink: &mut Sink, context: &mut Context) -> Poll<Result<()>> {
        ready!(sink.poll_flush_unpin(context))?;
        ready!(sink.poll_ready_unpin(context))?;
        let Some(message) = self.messages.pop_front() else { return Poll::Pending };
        self.bytes -= message.len();
        sink.start_send_unpin(message)?;
        let _ = sink.poll_flush_unpin(context)?;
        Poll::Ready(Ok(()))
    }
}

fn event(kind: &str, fields: Value) -> Message {
    Message::text(merged(json!({"type": kind, "event_id": fresh_id("event_")}), fields).to_string())
}

/// `cause` is the id of the client's event that failed.
pub fn error_event(error: &ApiError, cause: Option<String>) -> Message {
    let mut fields = error.body();
    fields["error"]["event_id"] = cause.into();
    event("error", fields)
}
