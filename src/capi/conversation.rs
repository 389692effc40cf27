//! A chat together with the stream that borrows it, which C holds as one handle.

use std::ptr::NonNull;

use crate::Result;
use crate::llm::{Chat, Chunk, Message, Reply, Stream};

pub(super) struct Conversation {
    /// Borrows `chat`. Nothing outside this file sees its lifetime.
    stream: Option<Stream<'static>>,
    /// A leaked box, as moving a `Box` would claim that nothing borrows its contents.
    chat: NonNull<Chat>,
}

// SAFETY: it owns the chat, and the bounds are those of its parts.
unsafe impl Send for Conversation
where
    Chat: Send,
    Stream<'static>: Send,
{
}

impl Conversation {
    pub(super) fn new(chat: Chat) -> Self {
        Self { stream: None, chat: Box::leak(Box::new(chat)).into() }
    }

    /// Ends the reply where it has come to, and gives the chat.
    pub(super) fn idle(&mut self) -> &mut Chat {
        self.stream = None;
        // SAFETY: the chat lives as long as `self`, and its only other borrower is gone.
        unsafe { self.chat.as_mut() }
    }

    pub(super) fn send(&mut self, messages: Vec<Message>) -> Result<()> {
        self.stream = None;
        // SAFETY: as in `idle`. The stream is dropped before the chat is used again or freed.
        self.stream = Some(unsafe { self.chat.as_mut() }.send_all(messages)?);
        Ok(())
    }

    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        self.stream.as_mut().and_then(Iterator::next).transpose()
    }

    pub(super) fn finish(&mut self) -> Result<Option<Reply>> {
        self.stream.take().map(Stream::finish).transpose()
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.stream = None;
        // SAFETY: this is the box from `new`, and its borrower is gone.
        drop(unsafe { Box::from_raw(self.chat.as_ptr()) });
    }
}
