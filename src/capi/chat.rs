//! A conversation, pulled token by token.

use std::ffi::c_char;
use std::mem::offset_of;
use std::sync::{Mutex, MutexGuard};

use super::arguments::{array, create, exclusive, free, handle, invalid, optional_text, required_text};
use super::cancel::Watch;
use super::conversation::Conversation;
use super::llm::gm_llm;
use super::reply::{gm_reply, gm_reply_options, gm_token, gm_tool_call, read_reply_options};
use super::sized::{self, Answer, Growable};
use super::status::{Failure, GM_END, GM_ERROR_STATE, GM_OK, Outcome, gm_status, guard};
use super::turn::Turn;
use crate::llm::{Chat, DType, Message, ReplyOptions, Role, RunOptions, TemplateOptions, ToolCall};

/// A conversation and its KV cache. Each turn computes only what is new. It takes one call at a time, from any thread.
///
/// A reply joins the conversation as far as it was pulled, without its reasoning. If it failed or never began, the
/// user's message is taken back instead.
pub struct gm_chat(Mutex<Inside>);

struct Inside {
    conversation: Conversation,
    turn: Option<Turn>,
}

impl Inside {
    /// Ends any reply, and gives the chat.
    fn idle(&mut self) -> &mut Chat {
        self.turn = None;
        self.conversation.idle()
    }

    fn send(
        &mut self,
        messages: Vec<Message>,
        (options, template, watch): (ReplyOptions, TemplateOptions, Watch),
    ) -> Outcome {
        let chat = self.idle();
        (chat.options, chat.template) = (options, template);
        self.conversation.send(messages)?;
        self.turn = Some(Turn::new(watch));
        Ok(GM_OK)
    }

    fn replying(&mut self) -> Outcome<(&mut Turn, &mut Conversation)> {
        let idle = || Failure(GM_ERROR_STATE, "the chat has no reply: call gm_chat_send first".into());
        Ok((self.turn.as_mut().ok_or_else(idle)?, &mut self.conversation))
    }
}

/// # Safety
/// As for [`handle`].
unsafe fn lock<'a>(chat: *mut gm_chat) -> Outcome<MutexGuard<'a, Inside>> {
    // SAFETY: the caller's promise.
    exclusive("chat", &unsafe { handle("chat", chat) }?.0)
}

/// How to start a conversation.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_chat_options {
    /// `sizeof(gm_chat_options)`.
    pub size: usize,
    /// Instructions for the model. Null leaves that to its template.
    pub system_prompt: *const c_char,
    /// The most tokens in the conversation. Zero is the model's `default_context`.
    pub context: usize,
    /// The type of the KV cache: "F32", "F16", or "Q8_0" for about half of F16's memory. Null is F16, unless the weights
    /// were loaded as F32.
    pub cache_type: *const c_char,
}

// SAFETY: every field is one word.
unsafe impl Growable for gm_chat_options {
    const FIRST_SIZE: usize = offset_of!(Self, cache_type);
}

/// Who a message is from: one of `GM_ROLE_*`.
pub type gm_role = i32;

/// Instructions for the model.
pub const GM_ROLE_SYSTEM: gm_role = 1;
/// The person.
pub const GM_ROLE_USER: gm_role = 2;
/// The model.
pub const GM_ROLE_ASSISTANT: gm_role = 3;

/// Starts a conversation, and sets its memory aside. `options` may be null. Free it with `gm_chat_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_new(
    llm: *const gm_llm,
    options: *const gm_chat_options,
    out: *mut *mut gm_chat,
) -> gm_status {
    let start = || {
        // SAFETY: the header's rules for pointers.
        let (llm, options) = unsafe { (handle("llm", llm)?, sized::read(options)?) };
        // SAFETY: the same rules.
        let system = unsafe { optional_text("system_prompt", options.system_prompt) }?;
        // SAFETY: the same rules.
        let cache_type =
            unsafe { optional_text("cache_type", options.cache_type) }?.map(str::parse::<DType>).transpose();
        let cache_type = cache_type.map_err(|error| invalid("cache_type", format_args!("is unknown: {error}")))?;
        let context = Some(options.context).filter(|&tokens| tokens > 0);
        let mut chat = llm.model.chat(&RunOptions::default().context(context).cache_type(cache_type))?;
        chat.messages.extend(system.map(Message::system));
        Ok(gm_chat(Mutex::new(Inside { conversation: Conversation::new(chat), turn: None })))
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, start) })
}

/// Ends any reply, adds the user's message and begins the reply to it, which is computed as it is pulled. `options` may
/// be null, and hold for this reply alone. A conversation that has outgrown its context gives `GM_ERROR_REQUEST`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_send(
    chat: *mut gm_chat,
    text: *const c_char,
    options: *const gm_reply_options,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (mut chat, text, options) =
            unsafe { (lock(chat)?, required_text("text", text)?, read_reply_options(options)?) };
        // `text` may be this chat's own latest reply, so it is copied before that ends.
        chat.send(vec![Message::user(text)], options)
    })
}

/// As `gm_chat_send`, for the results of the last reply's tool calls: `count` strings, one for each call, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_send_results(
    chat: *mut gm_chat,
    results: *const *const c_char,
    count: usize,
    options: *const gm_reply_options,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (mut chat, results, options) =
            unsafe { (lock(chat)?, array("results", results, count)?, read_reply_options(options)?) };
        // SAFETY: the same rules. They may be this chat's own strings, so they are copied before its reply ends.
        let copy = |&result| unsafe { required_text("results", result) }.map(String::from);
        let results = results.iter().map(copy).collect::<Outcome<Vec<_>>>()?;
        let calls = chat.idle().messages.last().map_or(&[][..], |message| &message.tool_calls);
        if calls.is_empty() {
            return Err(Failure(GM_ERROR_STATE, "the chat's last reply called no tool".into()));
        } else if calls.len() != count {
            return Err(invalid("count", format_args!("is {count}, and the last reply's calls are {}", calls.len())));
        }
        let messages = calls.iter().zip(results).map(|(call, result)| Message::tool_result(&call.id, result)).collect();
        chat.send(messages, options)
    })
}

/// Computes the reply's next token, or gives `GM_END`. Its strings last until the next call on the chat. After the end
/// or a failure, this gives that status again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_next(chat: *mut gm_chat, out: *mut gm_token) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, mut chat) = unsafe { (Answer::new(out)?, lock(chat)?) };
        let (turn, conversation) = chat.replying()?;
        turn.next(conversation)?.map_or(Ok(GM_END), |token| out.give(token))
    })
}

/// Computes whatever is left of the reply, and gives all of it. Its strings last until the next call on the chat. A
/// cancelled reply is no failure here: it comes as far as it got, with `GM_FINISH_CANCELLED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_finish(chat: *mut gm_chat, out: *mut gm_reply) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, mut chat) = unsafe { (Answer::new(out)?, lock(chat)?) };
        let (turn, conversation) = chat.replying()?;
        out.give(turn.finish(conversation)?)
    })
}

/// Fills `out` with one of the reply's tool calls, as far as it has been pulled. Its strings last until the next call on
/// the chat other than this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_tool_call(chat: *mut gm_chat, index: usize, out: *mut gm_tool_call) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, mut chat) = unsafe { (Answer::new(out)?, lock(chat)?) };
        let call = chat.replying()?.0.tool_call(index);
        out.give(call.ok_or_else(|| invalid("index", format_args!("is {index}, and the reply has no such call")))?)
    })
}

/// Ends any reply, and adds an assistant's call with its result, as when a saved conversation is restored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_add_tool_call(
    chat: *mut gm_chat,
    name: *const c_char,
    arguments: *const c_char,
    result: *const c_char,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (mut chat, [name, arguments, result]) = unsafe {
            let texts = [
                required_text("name", name)?,
                required_text("arguments", arguments)?,
                required_text("result", result)?,
            ];
            (lock(chat)?, texts.map(String::from))
        };
        let messages = &mut chat.idle().messages;
        let id = format!("call_{}", messages.len());
        let mut turn = Message::assistant("");
        turn.tool_calls.push(ToolCall::new(&id, name, arguments));
        messages.extend([turn, Message::tool_result(id, result)]);
        Ok(GM_OK)
    })
}

/// Ends any reply, and adds a message without answering it, as when a saved conversation is restored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_add(chat: *mut gm_chat, role: gm_role, text: *const c_char) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (mut chat, text) = unsafe { (lock(chat)?, required_text("text", text)?) };
        let role = match role {
            GM_ROLE_SYSTEM => Role::System,
            GM_ROLE_USER => Role::User,
            GM_ROLE_ASSISTANT => Role::Assistant,
            _ => return Err(invalid("role", format_args!("is {role}, which is no GM_ROLE_* constant"))),
        };
        // `text` may be this chat's own latest reply, so it is copied before that ends.
        let message = Message::new(role, text);
        chat.idle().messages.push(message);
        Ok(GM_OK)
    })
}

/// Ends any reply, and forgets all but the system messages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_clear(chat: *mut gm_chat) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        unsafe { lock(chat) }?.idle().messages.retain(|message| message.role == Role::System);
        Ok(GM_OK)
    })
}

/// Frees the conversation, even in the middle of a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_chat_free(chat: *mut gm_chat) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(chat) })
}
