//! Chat, against transformers and the Rust API.

use std::iter::from_fn;

use super::*;
use crate::llm::{Chat, FinishReason, Message, ReplyOptions, RunOptions};

fn rust_chat(llama: &Model) -> Chat {
    let mut chat = crate::load_llm(llama.name(), &rust_options().load).unwrap().chat(&RunOptions::default()).unwrap();
    chat.options = ReplyOptions::greedy().max_tokens(12);
    chat
}

fn rust_reply(chat: &mut Chat, text: &str) -> Whole {
    let reply = chat.send(text).unwrap().finish().unwrap();
    let reason = if reply.finish_reason == FinishReason::Stop { GM_FINISH_STOP } else { GM_FINISH_LENGTH };
    Whole { text: reply.text, reasoning: reply.reasoning, tokens: reply.ids.len(), reason }
}

#[test]
fn greedy_tokens_are_those_of_transformers() {
    let (llama, device, expected) = (Model::llama(), cpu(), llm::expected("llama").chat.ids);
    let options = gm_load_options { quantize: c"F32".as_ptr(), ..llama.options(&device) };
    let llm = Owned::new(gm_llm_free, |out| unsafe { gm_llm_load(llama.path.as_ptr(), &options, out) });
    let chat = new_chat(&llm, null());
    drop((llm, device));
    send(&chat, &CString::new(llm::QUESTION).unwrap(), &greedy(expected.len() as u64));
    let (ids, text): (Vec<_>, String) = from_fn(|| next_token(&chat).ok()).map(|t| (t.0 as u32, t.1)).unzip();
    assert_eq!(ids, expected);
    assert_eq!(next_token(&chat), Err(GM_END));
    assert_eq!(finish(&chat), Whole { text, reasoning: String::new(), tokens: ids.len(), reason: GM_FINISH_LENGTH });
}

#[test]
fn every_option_is_passed_on() {
    let stops = [c"a".as_ptr(), c"é".as_ptr()];
    let options = gm_reply_options {
        stop_strings: stops.as_ptr(),
        stop_string_count: 2,
        max_tokens: uint(0),
        seed: uint(2),
        temperature: float(0.3),
        top_k: uint(4),
        top_p: float(0.5),
        min_p: float(0.6),
        repetition_penalty: float(0.7),
        frequency_penalty: float(0.8),
        presence_penalty: float(0.9),
        ..blank()
    };
    let mut expected = ReplyOptions::default().max_tokens(0);
    expected.stop_strings = vec!["a".into(), "é".into()];
    let to = &mut expected.sampling;
    (to.seed, to.temperature, to.top_k, to.top_p, to.min_p) = (Some(2), 0.3, 4, 0.5, 0.6);
    (to.repetition_penalty, to.frequency_penalty, to.presence_penalty) = (0.7, 0.8, 0.9);
    assert_eq!(unsafe { read_reply_options(&options) }.unwrap().0, expected);
    assert_eq!(unsafe { read_reply_options(null()) }.unwrap().0, ReplyOptions::default());
}

#[test]
fn turns_follow_the_rust_api() {
    let llama = Model::llama();
    let mut reference = rust_chat(&llama);
    let chat = new_chat(&llama.llm(), &gm_chat_options { system_prompt: c"Be brief.".as_ptr(), ..blank() });
    reference.messages.push(Message::system("Be brief."));
    let compare = |reference: &mut Chat, text: &CStr| {
        send(&chat, text, &greedy(12));
        assert_eq!(finish(&chat), rust_reply(reference, text.to_str().unwrap()));
    };
    compare(&mut reference, c"One");
    compare(&mut reference, c"Two");

    // A reply that is left after three tokens, and one that is never pulled.
    send(&chat, c"Three", &greedy(12));
    assert_eq!(from_fn(|| next_token(&chat).ok()).take(3).count(), 3);
    assert_eq!(reference.send("Three").unwrap().take(3).count(), 3);
    send(&chat, c"Never mind", &greedy(12));
    compare(&mut reference, c"Four");

    ok(unsafe { gm_chat_clear(chat.0) });
    fails(next_token(&chat).unwrap_err(), GM_ERROR_STATE, "gm_chat_send first");
    for (role, text) in [(GM_ROLE_SYSTEM, c"Rhyme."), (GM_ROLE_USER, c"Saved"), (GM_ROLE_ASSISTANT, c"Restored")] {
        ok(unsafe { gm_chat_add(chat.0, role, text.as_ptr()) });
    }
    reference.messages.splice(1.., [Message::system("Rhyme."), Message::user("Saved"), Message::assistant("Restored")]);
    compare(&mut reference, c"Five");
}

#[test]
fn a_reply_may_be_sent_back_to_its_own_chat() {
    let llama = Model::llama();
    let (mut reference, chat, mut reply) = (rust_chat(&llama), new_chat(&llama.llm(), null()), blank());
    send(&chat, c"One", &greedy(12));
    ok(unsafe { gm_chat_finish(chat.0, &mut reply) });
    rust_reply(&mut reference, "One");
    let expected = rust_reply(&mut reference, &string(reply.text));
    ok(unsafe { gm_chat_send(chat.0, reply.text, &greedy(12)) });
    assert_eq!(finish(&chat), expected);
}

#[test]
fn the_model_can_end_a_reply() {
    let llama = Model::llama();
    let (mut reference, chat) = (rust_chat(&llama), new_chat(&llama.llm(), null()));
    reference.options = ReplyOptions::default();
    (reference.options.sampling.seed, reference.options.sampling.temperature) = (Some(1), 50.0);
    send(&chat, c"Hi", &gm_reply_options { seed: uint(1), temperature: float(50.0), ..blank() });
    assert_eq!(from_fn(|| next_token(&chat).ok()).last().unwrap().0, -1);
    let whole = finish(&chat);
    assert_eq!((whole.reason, whole), (GM_FINISH_STOP, rust_reply(&mut reference, "Hi")));
}

#[test]
fn reasoning_comes_apart() {
    let llama = Model::llama();
    let template = format!("{}<think>\n", ggml_test_support::chat::CHATML);
    std::fs::write(llama.folder.path().join("chat_template.jinja"), template).unwrap();
    let (expected, chat) = (rust_reply(&mut rust_chat(&llama), "Hi"), new_chat(&llama.llm(), null()));
    assert!(expected.text.is_empty() && !expected.reasoning.is_empty());
    send(&chat, c"Hi", &greedy(12));
    let (text, reasoning): (String, String) = from_fn(|| next_token(&chat).ok()).map(|t| (t.1, t.2)).unzip();
    assert_eq!((&text, &reasoning), (&expected.text, &expected.reasoning));
    assert_eq!(finish(&chat), expected);
}

#[test]
fn a_refused_turn_is_taken_back() {
    let llama = Model::llama();
    let chat = new_chat(&llama.llm(), &gm_chat_options { context: 64, ..blank() });
    let long = CString::new("x".repeat(64)).unwrap();
    fails(unsafe { gm_chat_send(chat.0, long.as_ptr(), null()) }, GM_ERROR_REQUEST, "the context holds 64");
    fails(unsafe { gm_chat_finish(chat.0, &mut blank()) }, GM_ERROR_STATE, "no reply");
    send(&chat, c"Hi", &greedy(12));
    assert_eq!(finish(&chat), rust_reply(&mut rust_chat(&llama), "Hi"));
}

#[test]
fn options_that_are_not_set_are_the_models() {
    let (llama, expected) = (Model::llama(), llm::expected("llama").chat.ids);
    std::fs::write(llama.folder.path().join("generation_config.json"), r#"{"temperature": 9, "top_k": 1}"#).unwrap();
    let (llm, seeded) = (llama.llm(), gm_reply_options { seed: uint(1), max_tokens: uint(6), ..blank() });
    let ids = |options: gm_reply_options| {
        let chat = new_chat(&llm, null());
        send(&chat, &CString::new(llm::QUESTION).unwrap(), &options);
        from_fn(|| next_token(&chat).ok()).map(|token| token.0 as u32).collect::<Vec<_>>()
    };
    assert_eq!(ids(seeded), expected[..6]);
    assert_ne!(ids(gm_reply_options { top_k: uint(0), ..seeded }), expected[..6]);
}

#[test]
fn the_cache_s_type_is_passed_on() {
    let options = gm_chat_options { cache_type: c"Q4_0".as_ptr(), ..blank() };
    fails(unsafe { gm_chat_new(Model::llama().llm().get(), &options, &mut null_mut()) }, GM_ERROR_REQUEST, "Q4_0");
}
