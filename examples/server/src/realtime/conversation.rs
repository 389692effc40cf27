//! The items of a conversation, and the prompt that they make.

use std::sync::Arc;
use std::time::Duration;

use ggml_models::llm::{Message, Prompt, Role};
use serde_json::json;

use super::item::{Content, Item, Status};
use super::outbox::Outbox;
use super::settings::Settings;
use super::spoken::Moment;
use crate::chat::{ChatService, extend_message, fresh_id};
use crate::error::{ApiError, ApiResult, TOO_LONG, blocking, shortened};

/// Beyond this, the oldest items are deleted. Only a transcription, or a client that asks for no response, gets there.
const MAX_BYTES: usize = 4 << 20;
/// Many templates refuse a chat that the user does not open.
const OPENING: &str = "Hello.";
/// And models ramble if the user has not had the last word.
const CLOSING: &str = "Go on.";

pub struct Conversation {
    pub id: String,
    items: Vec<Item>,
}

impl Conversation {
    pub fn new() -> Self {
        Self { id: fresh_id("conv_"), items: Vec::new() }
    }

    pub fn last_id(&self) -> Option<&str> {
        self.items.last().map(|item| &*item.id)
    }

    pub fn get(&mut self, id: &str) -> ApiResult<&mut Item> {
        self.place_of(id).map(|place| &mut self.items[place])
    }

    pub fn push(&mut self, item: Item, outbox: &mut Outbox) {
        self.insert(self.items.len(), item, outbox);
    }

    /// Adds a response's item `after` the one that it follows on from, which may no longer be the last.
    pub fn add_output(&mut self, item: Item, after: Option<&str>, outbox: &mut Outbox) {
        let place = after.map_or(0, |id| self.place_of(id).map_or(self.items.len(), |place| place + 1));
        self.insert(place, item, outbox);
    }

    /// Adds a client's item at the end, or `after` another, or at the start if that is `root`.
    pub fn create(&mut self, item: Item, after: Option<&str>, outbox: &mut Outbox) -> ApiResult<()> {
        if self.place_of(&item.id).is_ok() {
            return Err(ApiError::invalid("item.id", "is that of another item"));
        }
        let place = match after {
            None => self.items.len(),
            Some("root") => 0,
            Some(id) => self.place_of(id).map_err(|error| error.about("previous_item_id"))? + 1,
        };
        if let Content::Result { call_id, .. } = &item.content
            && !self.items[..place]
                .iter()
                .any(|item| matches!(&item.content, Content::Call(call) if call.id == *call_id))
        {
            return Err(ApiError::invalid("item.call_id", "is that of no function_call before it"));
        }
        self.insert(place, item, outbox);
        Ok(())
    }

    fn insert(&mut self, place: usize, item: Item, outbox: &mut Outbox) {
        self.items.insert(place, item);
        self.announce("added", place, outbox);
        if self.items[place].status != Status::InProgress {
            self.announce("done", place, outbox);
        }
        let mut bytes: usize = self.items.iter().map(Item::bytes).sum();
        while bytes > MAX_BYTES && self.items.len() > 1 {
            let oldest = self.items.iter().position(|item| !item.is_from(Role::System)).unwrap_or(0);
            bytes -= self.remove(oldest, outbox).bytes();
        }
    }

    /// Replaces the item that was in progress, unless that has been deleted.
    pub fn finish(&mut self, item: Item, outbox: &mut Outbox) {
        if let Ok(place) = self.place_of(&item.id) {
            self.items[place] = item;
            self.announce("done", place, outbox);
        }
    }

    pub fn delete(&mut self, id: &str, outbox: &mut Outbox) -> ApiResult<()> {
        self.place_of(id).map(|place| drop(self.remove(place, outbox)))
    }

    fn remove(&mut self, place: usize, outbox: &mut Outbox) -> Item {
        outbox.emit("conversation.item.deleted", json!({"item_id": self.items[place].id}));
        self.items.remove(place)
    }

    /// A time past the audio's end is the end, as a client's clock may run on after its last sample.
    pub fn truncate(&mut self, id: &str, heard: Duration, outbox: &mut Outbox) -> ApiResult<()> {
        let Content::Spoken(spoken) = &mut self.get(id)?.content else {
            return Err(ApiError::invalid("item_id", "must be that of the assistant's audio"));
        };
        announce_truncation(id, *spoken.heard.insert(heard.min(spoken.length)), outbox);
        Ok(())
    }

    /// Cuts off all that the client has yet to play. `true` if words were lost.
    pub fn interrupt(&mut self, now: Moment, outbox: &mut Outbox) -> bool {
        let mut has_lost_words = false;
        for Item { id, content, .. } in &mut self.items {
            if let Content::Spoken(spoken) = content
                && let Some(heard) = spoken.interrupt(now)
            {
                announce_truncation(id, heard, outbox);
                has_lost_words |= spoken.text[spoken.heard_text().len()..].contains(char::is_alphanumeric);
            }
        }
        has_lost_words
    }

    /// The prompt of all items, and of the `upcoming` one. While that would leave the reply less than a quarter of the
    /// context, the older half of the turns is deleted: each deletion costs the whole cache, so they should be rare.
    pub async fn prompt(
        &mut self,
        upcoming: Option<&Item>,
        settings: &Settings,
        llm: &Arc<ChatService>,
        outbox: &mut Outbox,
    ) -> ApiResult<Prompt> {
        let mut first_kept = 0;
        let prompt = loop {
            let is_kept = |&(place, item): &(usize, &Item)| place >= first_kept || item.is_from(Role::System);
            let kept: Vec<_> = self.items.iter().enumerate().filter(is_kept).map(|(_, item)| item).collect();
            let prompt = prompt_of(kept.into_iter().chain(upcoming), settings, llm).await;
            let is_too_long = match &prompt {
                Ok(prompt) => prompt.ids.len() > llm.limits().context / 4 * 3,
                Err(error) => error.code == Some(TOO_LONG),
            };
            let turns: Vec<_> =
                (first_kept..self.items.len()).filter(|&at| self.items[at].is_from(Role::User)).collect();
            match turns.get(turns.len() / 2) {
                Some(&middle) if is_too_long && middle > first_kept && settings.truncation != "disabled" => {
                    first_kept = middle
                }
                _ => break prompt?,
            }
        };
        for place in (0..first_kept).rev() {
            if !self.items[place].is_from(Role::System) {
                self.remove(place, outbox);
            }
        }
        Ok(prompt)
    }

    fn place_of(&self, id: &str) -> ApiResult<usize> {
        let unknown = || ApiError::invalid("item_id", format!("{:?} is not in the conversation", shortened(id)));
        self.items.iter().rposition(|item| item.id == id).ok_or_else(unknown)
    }

    fn announce(&self, stage: &str, place: usize, outbox: &mut Outbox) {
        let previous = self.items[..place].last().map(|item| &item.id);
        let fields = json!({"previous_item_id": previous, "item": self.items[place].json()});
        outbox.emit(&format!("conversation.item.{stage}"), fields);
    }
}

fn announce_truncation(id: &str, heard: Duration, outbox: &mut Outbox) {
    outbox.emit(
        "conversation.item.truncated",
        json!({"item_id": id, "content_index": 0, "audio_end_ms": heard.as_millis()}),
    );
}

pub async fn prompt_of(
    items: impl Iterator<Item = &Item>,
    settings: &Settings,
    llm: &Arc<ChatService>,
) -> ApiResult<Prompt> {
    let (messages, template, llm) = (messages(&settings.instructions, items), settings.template()?, llm.clone());
    blocking(move || llm.prompt(&messages, &template)).await
}

/// Templates want one system message, at the start, and then turns that alternate.
fn messages<'i>(instructions: &str, items: impl Iterator<Item = &'i Item>) -> Vec<Message> {
    let (mut system, mut turns) = (Message::system(instructions), Vec::<Message>::new());
    for next in items.filter_map(Item::message) {
        match turns.last_mut() {
            _ if next.role == Role::System => extend_message(&mut system, next),
            Some(last) if last.role == next.role && next.role != Role::Tool => extend_message(last, next),
            _ => turns.push(next),
        }
    }
    let opening = turns.first().is_none_or(|first| first.role != Role::User).then(|| Message::user(OPENING));
    let closing = turns.last().is_some_and(|last| last.role == Role::Assistant).then(|| Message::user(CLOSING));
    (!system.content.is_empty()).then_some(system).into_iter().chain(opening).chain(turns).chain(closing).collect()
}
