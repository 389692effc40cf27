//! What a queue needs to know of a batch's events.

use ggml_models::llm::{Event, Logprobs, Prompt, ReplyOptions};
use ggml_models::{Batch, Request, RequestId, Result, SpeechEvent, bert, whisper};

/// Any batch whose events are `E`.
pub type DynBatch<'m, E> = dyn Batch<Request = <E as BatchEvent>::Request, Event = E> + 'm;

pub trait BatchEvent: Sized + Send + 'static {
    type Request;

    /// Its request, with itself or the failure that it reports. `None` for a kind that clients are not sent.
    fn route(self) -> Option<(RequestId, Result<Self>)>;

    /// Whether the request has now left the batch.
    fn is_last(&self) -> bool;

    /// About how much memory it holds.
    fn bytes(&self) -> usize;
}

impl BatchEvent for Event {
    type Request = (Prompt, ReplyOptions);

    fn route(self) -> Option<(RequestId, Result<Self>)> {
        match self {
            Self::Chunk(id, _) | Self::Finished(id, _) => Some((id, Ok(self))),
            Self::Failed(id, error) => Some((id, Err(error))),
            _ => None,
        }
    }

    fn is_last(&self) -> bool {
        matches!(self, Self::Finished(..))
    }

    fn bytes(&self) -> usize {
        let size = |all: &[Logprobs]| all.iter().map(|logprobs| size_of_val(&logprobs.top[..])).sum::<usize>();
        match self {
            Self::Chunk(_, chunk) => {
                let calls: usize = chunk.calls.iter().map(|call| call.more.arguments.len()).sum();
                chunk.text.len() + chunk.reasoning.len() + calls + size(chunk.logprobs.as_slice())
            }
            Self::Finished(_, reply) => {
                let ids = size_of::<u32>() * (reply.prompt_ids.len() + reply.ids.len());
                let calls: usize = reply.tool_calls.iter().map(|call| call.arguments.len()).sum();
                ids + reply.text.len() + reply.reasoning.len() + calls + size(&reply.logprobs)
            }
            _ => 0,
        }
    }
}

impl BatchEvent for bert::Event {
    type Request = bert::Request;

    fn route(self) -> Option<(RequestId, Result<Self>)> {
        match self {
            Self::Finished(id, _) => Some((id, Ok(self))),
            Self::Failed(id, error) => Some((id, Err(error))),
            _ => None,
        }
    }

    fn is_last(&self) -> bool {
        matches!(self, Self::Finished(..))
    }

    fn bytes(&self) -> usize {
        if let Self::Finished(_, outputs) = self {
            outputs.iter().map(|output| size_of_val(&output[..])).sum()
        } else {
            0
        }
    }
}

impl BatchEvent for whisper::Event {
    type Request = whisper::Request;

    fn route(self) -> Option<(RequestId, Result<Self>)> {
        match self {
            Self::Segments(id, _) | Self::Finished(id, _) => Some((id, Ok(self))),
            Self::Failed(id, error) => Some((id, Err(error))),
            _ => None,
        }
    }

    fn is_last(&self) -> bool {
        matches!(self, Self::Finished(..))
    }

    fn bytes(&self) -> usize {
        let size =
            |segment: &whisper::Segment| size_of_val(segment) + segment.text.len() + size_of_val(&segment.words[..]);
        match self {
            Self::Segments(_, segments) => segments.iter().map(size).sum(),
            Self::Finished(_, transcript) => transcript.segments.iter().map(size).sum(),
            _ => 0,
        }
    }
}

impl BatchEvent for SpeechEvent {
    type Request = Request;

    fn route(self) -> Option<(RequestId, Result<Self>)> {
        match self {
            Self::Audio(id, _) | Self::Mark(id, _) | Self::Finished(id, _) => Some((id, Ok(self))),
            Self::Failed(id, error) => Some((id, Err(error))),
            _ => None,
        }
    }

    fn is_last(&self) -> bool {
        matches!(self, Self::Finished(..))
    }

    fn bytes(&self) -> usize {
        if let Self::Audio(_, samples) = self { size_of_val(&samples[..]) } else { 0 }
    }
}
