//! A conversation.

use ggml_chat::{Message, Role, TemplateOptions};
use ggml_common::Result;

use crate::{Engine, EngineStats, Llm, ReplyOptions, RunOptions, Stream};

/// A conversation and its KV cache. Each turn computes only what differs from the text that is cached.
///
/// The public fields may be changed between turns.
#[derive(Debug)]
pub struct Chat {
    /// The turns so far, with no reasoning but that before a call. Push a [`Message::system`] first to give instructions.
    pub messages: Vec<Message>,
    /// How replies are generated. Its sampling starts as the model's own.
    pub options: ReplyOptions,
    /// The tools, the answer's format, and what else the chat template is given.
    pub template: TemplateOptions,
    engine: Engine,
}

impl Llm {
    /// Starts a conversation.
    pub fn chat(&self, options: &RunOptions) -> Result<Chat> {
        let engine = self.engine(&options.clone().max_sequences(1))?;
        let options = self.resolve(&ReplyOptions::default());
        Ok(Chat { messages: Vec::new(), options, template: Default::default(), engine })
    }
}

impl Chat {
    /// Adds the user's turn, and streams the reply.
    ///
    /// The reply joins [`Chat::messages`] when its stream is dropped, as far as it was read. If it failed or never
    /// began, the user's turn is taken back instead.
    pub fn send(&mut self, text: impl Into<String>) -> Result<Stream<'_>> {
        self.send_all([Message::user(text)])
    }

    /// As [`Chat::send`], for any messages: usually a [`Message::tool_result`] for each call of the last reply.
    pub fn send_all(&mut self, messages: impl IntoIterator<Item = Message>) -> Result<Stream<'_>> {
        let kept = self.messages.len();
        self.messages.extend(messages);
        let prompt = self.engine.llm().tokenizer().chat_prompt(&self.messages, &self.template);
        let request = prompt.and_then(|prompt| self.engine.submit(&prompt, &self.options));
        let request = request.inspect_err(|_| self.messages.truncate(kept))?;
        Ok(Stream::new(&mut self.engine, request, Some((&mut self.messages, kept))))
    }

    /// Drops the oldest turns if `text` would leave its reply less than a quarter of the context, or than `max_tokens`
    /// if that is less. Gives how many it dropped; a turn is a user's message and what answers it.
    ///
    /// What stays must be computed again, so this frees half the context at once where that spares the latest turn.
    /// The messages before the first turn always stay, and so does everything if `text` cannot fit at all.
    pub fn make_room(&mut self, text: &str) -> Result<usize> {
        let context = self.context();
        let limit = context - self.options.max_tokens.unwrap_or(usize::MAX).min(context / 4);
        let end = self.messages.len();
        let starts: Vec<usize> = (0..end).filter(|&at| self.messages[at].role == Role::User).chain([end]).collect();
        let turns = starts.len() - 1;
        let length_without = |dropped: usize| -> Result<usize> {
            let kept = [&self.messages[..starts[0]], &self.messages[starts[dropped]..], &[Message::user(text)]];
            Ok(self.engine.llm().tokenizer().chat_prompt(&kept.concat(), &self.template)?.ids.len())
        };
        if turns == 0 || length_without(0)? <= limit || length_without(turns)? > context {
            return Ok(0);
        }
        let counts: Vec<usize> = (0..turns).collect();
        let fewest_for = |tokens| counts.partition_point(|&count| length_without(count).is_ok_and(|n| n > tokens));
        let dropped = fewest_for(context / 2).min(turns - 1).max(fewest_for(limit));
        self.messages.drain(starts[0]..starts[dropped]);
        Ok(dropped)
    }

    /// The most tokens in the conversation, with its next reply.
    pub fn context(&self) -> usize {
        self.engine.context()
    }

    /// What the chat has computed.
    pub fn stats(&self) -> EngineStats {
        self.engine.stats()
    }
}
