//! A conversation.

use ggml_chat::{Message, TemplateOptions};
use ggml_common::Result;

use crate::{Engine, EngineStats, Llm, ReplyOptions, RunOptions, Stream};

/// A conversation and its KV cache. Each turn computes only what differs from the text that is cached.
///
/// The public fields may be changed between turns.
#[derive(Debug)]
pub struct Chat {
    /// The turns so far, without reasoning. Push a [`Message::system`] first to give instructions.
    pub messages: Vec<Message>,
    /// How replies are generated. Its sampling starts as the model's own.
    pub options: ReplyOptions,
    /// What else the chat template is given.
    pub template: TemplateOptions,
    engine: Engine,
}

impl Chat {
    pub(crate) fn new(llm: &Llm, options: &RunOptions) -> Result<Self> {
        let engine = llm.engine(&options.clone().max_sequences(1))?;
        let options = llm.resolve(&ReplyOptions::default());
        Ok(Self { messages: Vec::new(), options, template: Default::default(), engine })
    }

    /// Adds the user's turn, and streams the reply.
    ///
    /// The reply joins [`Chat::messages`] when its stream is dropped, as far as it was read. If it failed or never
    /// began, the user's turn is taken back instead.
    pub fn send(&mut self, text: impl Into<String>) -> Result<Stream<'_>> {
        self.messages.push(Message::user(text));
        let prompt = self.engine.llm().tokenizer().chat_prompt(&self.messages, &self.template);
        let request = prompt.and_then(|prompt| self.engine.submit(&prompt, &self.options));
        let request = request.inspect_err(|_| drop(self.messages.pop()))?;
        Ok(Stream::new(&mut self.engine, request, Some(&mut self.messages)))
    }

    /// What the chat has computed.
    pub fn stats(&self) -> EngineStats {
        self.engine.stats()
    }
}
