//! One reply as it is pulled: its text so far, and how it ended.

use super::cancel::Watch;
use super::conversation::Conversation;
use super::reply::{
    GM_FINISH_CANCELLED, GM_FINISH_LENGTH, GM_FINISH_STOP, GM_FINISH_TOOL_CALLS, gm_finish_reason, gm_reply, gm_token,
    gm_tool_call,
};
use super::status::{Failure, GM_ERROR_CANCELLED, Outcome};
use super::text::Text;
use crate::llm::{Chunk, FinishReason};

#[derive(Default)]
pub(super) struct Turn {
    watch: Watch,
    /// The latest token's answer and reasoning.
    piece: [Text; 2],
    whole: [Text; 2],
    /// Each call's name and arguments.
    calls: Vec<[Text; 2]>,
    tokens: u32,
    end: Option<Outcome<gm_finish_reason>>,
}

impl Turn {
    pub(super) fn new(watch: Watch) -> Self {
        Self { watch, ..Self::default() }
    }

    /// The next token, or `None` at the end. A failure ends the reply, and is given again from then on.
    pub(super) fn next(&mut self, conversation: &mut Conversation) -> Outcome<Option<gm_token>> {
        if self.end.is_none() {
            self.end = Some(match self.compute(conversation) {
                Ok(Some(chunk)) => return Ok(Some(self.record(&chunk))),
                Ok(None) => finish_reason(conversation),
                Err(failure) => Err(failure),
            });
            conversation.idle();
        }
        self.end.clone().transpose().map(|_| None)
    }

    pub(super) fn finish(&mut self, conversation: &mut Conversation) -> Outcome<gm_reply> {
        while let Ok(Some(_)) = self.next(conversation) {}
        let finish_reason = match self.end.clone() {
            Some(Err(Failure(GM_ERROR_CANCELLED, _))) | None => GM_FINISH_CANCELLED,
            Some(end) => end?,
        };
        let [(text, text_length), (reasoning, reasoning_length)] = self.whole.each_ref().map(parts);
        Ok(gm_reply {
            size: 0,
            text,
            text_length,
            reasoning,
            reasoning_length,
            tokens: self.tokens,
            finish_reason,
            tool_call_count: self.calls.len(),
        })
    }

    pub(super) fn tool_call(&self, index: usize) -> Option<gm_tool_call> {
        let [name, arguments] = self.calls.get(index)?.each_ref().map(Text::as_ptr);
        Some(gm_tool_call { size: 0, name, arguments })
    }

    /// Stopping inside a step spoils the KV cache. That is worth it for a prompt, but not for the short steps after it.
    fn compute(&self, conversation: &mut Conversation) -> Outcome<Option<Chunk>> {
        if self.tokens == 0 {
            return self.watch.run(|| conversation.next());
        }
        self.watch.check()?;
        Ok(conversation.next()?)
    }

    fn record(&mut self, chunk: &Chunk) -> gm_token {
        for ((piece, whole), more) in self.piece.iter_mut().zip(&mut self.whole).zip([&chunk.text, &chunk.reasoning]) {
            piece.set(more);
            whole.push(more);
        }
        for call in &chunk.calls {
            match self.calls.get_mut(call.index) {
                Some([_, arguments]) => arguments.push(&call.more.arguments),
                None => self.calls.push([&call.more.name, &call.more.arguments].map(|text| Text::line(text))),
            }
        }
        self.tokens += u32::from(chunk.id.is_some());
        let [(text, text_length), (reasoning, reasoning_length)] = self.piece.each_ref().map(parts);
        gm_token {
            size: 0,
            text,
            text_length,
            reasoning,
            reasoning_length,
            id: chunk.id.map_or(-1, |id| id as isize),
            tool_call_count: self.calls.len(),
        }
    }
}

fn parts(text: &Text) -> (*const std::ffi::c_char, usize) {
    (text.as_ptr(), text.len())
}

fn finish_reason(conversation: &mut Conversation) -> Outcome<gm_finish_reason> {
    Ok(match conversation.finish()?.map(|reply| reply.finish_reason) {
        Some(FinishReason::Length) => GM_FINISH_LENGTH,
        Some(FinishReason::ToolCalls) => GM_FINISH_TOOL_CALLS,
        Some(FinishReason::Cancelled) | None => GM_FINISH_CANCELLED,
        Some(_) => GM_FINISH_STOP,
    })
}
