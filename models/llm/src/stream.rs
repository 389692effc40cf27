//! One reply, generated as it is read.

use ggml_chat::{Message, Prompt};
use ggml_common::{Error, RequestId, Result};

use crate::{Chunk, Engine, Event, FinishReason, Reply, ReplyOptions};

/// An iterator over the chunks of a reply. Nothing is computed until one is asked for, and dropping it ends the reply.
#[derive(Debug)]
#[must_use = "a reply is generated only as it is read"]
pub struct Stream<'e> {
    engine: &'e mut Engine,
    request: RequestId,
    /// A chat's messages, and how many of them stay if this reply comes to nothing.
    messages: Option<(&'e mut Vec<Message>, usize)>,
    reply: Option<Reply>,
    failed: bool,
}

impl Engine {
    /// Streams the continuation of raw text, with no chat template. See [`Engine::stream`].
    pub fn complete(&mut self, text: &str, options: &ReplyOptions) -> Result<Stream<'_>> {
        self.stream(&self.llm().tokenizer().raw_prompt(text)?, options)
    }

    /// Streams one reply. The stream does the stepping, so the engine must have no other request.
    pub fn stream(&mut self, prompt: &Prompt, options: &ReplyOptions) -> Result<Stream<'_>> {
        if !self.is_idle() {
            return Err(Error::Request("an engine that has other requests cannot stream; use `submit`".into()));
        }
        let request = self.submit(prompt, options)?;
        Ok(Stream::new(self, request, None))
    }
}

impl<'e> Stream<'e> {
    pub(crate) fn new(
        engine: &'e mut Engine,
        request: RequestId,
        messages: Option<(&'e mut Vec<Message>, usize)>,
    ) -> Self {
        Self { engine, request, messages, reply: None, failed: false }
    }

    /// Generates whatever is left, and gives the whole reply.
    pub fn finish(mut self) -> Result<Reply> {
        self.try_for_each(|chunk| chunk.map(drop))?;
        self.stop()
    }

    /// Ends the reply where it is, and gives it so far.
    pub fn stop(mut self) -> Result<Reply> {
        self.reply = self.reply.take().or_else(|| self.engine.cancel(self.request));
        let reply = self.reply.clone().filter(|_| !self.failed);
        reply.ok_or_else(|| Error::Request("this reply has already failed".into()))
    }

    fn advance(&mut self) -> Result<Option<Chunk>> {
        let mut next = None;
        while next.is_none() && self.reply.is_none() && !self.failed {
            for event in self.engine.step()? {
                match event {
                    Event::Chunk(request, chunk) if request == self.request => next = Some(chunk),
                    Event::Finished(request, reply) if request == self.request => self.reply = Some(reply),
                    Event::Failed(request, error) if request == self.request => return Err(error),
                    _ => {} // from a stream that was leaked
                }
            }
        }
        Ok(next)
    }
}

impl Iterator for Stream<'_> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| self.failed = true).transpose()
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let reply = self.reply.take().or_else(|| self.engine.cancel(self.request));
        let Some((messages, kept)) = &mut self.messages else { return };
        let begun = |reply: &Reply| !reply.ids.is_empty() || reply.finish_reason == FinishReason::Stop;
        match reply.filter(|reply| !self.failed && begun(reply)) {
            Some(reply) => messages.push(reply.to_message()),
            None => messages.truncate(*kept),
        }
    }
}
