//! Conversations, streams and the ends of replies.

use ggml_llm::{Chat, Engine, Evaluator, FinishReason, Llm, Message, ReplyOptions, Role, RunOptions};
use ggml_test_support::llm::{self as tiny, QUESTION};
use serde_json::json;

use crate::{assert_reply, context, folder, like, load_f32, load_tiny, patch_json};

fn chat(llm: &Llm, options: ReplyOptions) -> Chat {
    let mut chat = llm.chat(&RunOptions::default()).unwrap();
    chat.options = options;
    chat
}

#[test]
fn chunks_add_up_to_the_reply_and_the_history() {
    let (llm, expected) = (load_tiny("llama"), tiny::expected("llama").chat);
    let mut chat = chat(&llm, like(&expected));
    let mut stream = chat.send(QUESTION).unwrap();
    let chunks: Vec<_> = stream.by_ref().map(Result::unwrap).collect();
    let reply = stream.finish().unwrap();
    assert_reply(&reply, &expected);
    assert_eq!(reply.finish_reason, FinishReason::Length);
    assert_eq!(chunks.iter().filter_map(|chunk| chunk.id).collect::<Vec<_>>(), expected.ids);
    assert_eq!(chunks.iter().map(|chunk| &*chunk.text).collect::<String>(), reply.text);
    assert_eq!(reply.text, llm.tokenizer().decode(&expected.ids));
    assert_eq!(chat.messages, [Message::user(QUESTION), Message::assistant(reply.text)]);
}

#[test]
fn earlier_turns_are_not_computed_again() {
    let (llm, expected) = (load_tiny("qwen2"), tiny::expected("qwen2").chat);
    let mut chat = chat(&llm, like(&expected));
    let first = chat.send(QUESTION).unwrap().finish().unwrap();
    let (history, computed) = (chat.messages.clone(), chat.stats().computed_tokens);
    let second = chat.send("And then?").unwrap().finish().unwrap();
    assert!(first.cached_tokens == 0 && second.cached_tokens >= first.prompt_ids.len());
    let new_tokens = second.prompt_ids.len() - second.cached_tokens + second.ids.len() - 1;
    assert_eq!(chat.stats().computed_tokens - computed, new_tokens as u64);

    let mut fresh = self::chat(&llm, like(&expected));
    fresh.messages = history;
    assert_eq!(fresh.send("And then?").unwrap().finish().unwrap().ids, second.ids);
}

#[test]
fn a_prompt_that_continues_a_reply_computes_one_token() {
    let expected = &tiny::expected("llama3").greedy[1];
    let mut engine = load_tiny("llama3").engine(&context(256)).unwrap();
    let options = like(expected).max_tokens(20);
    engine.stream(&expected.prompt_ids.clone().into(), &options).unwrap().finish().unwrap();
    let prompt = [&expected.prompt_ids[..], &expected.ids[..20]].concat();
    let reply = engine.stream(&prompt.clone().into(), &options).unwrap().finish().unwrap();
    assert_eq!((reply.cached_tokens, &reply.ids[..]), (prompt.len() - 1, &expected.ids[20..]));
}

#[test]
fn a_dropped_reply_leaves_the_chat_usable() {
    let expected = tiny::expected("phi3").chat;
    let mut chat = chat(&load_tiny("phi3"), like(&expected));
    drop(chat.send("Never read").unwrap());
    assert!(chat.messages.is_empty());
    assert_eq!(chat.stats().computed_tokens, 0);

    let read: String = chat.send("Half read").unwrap().take(5).map(|chunk| chunk.unwrap().text).collect();
    assert_eq!(chat.messages, [Message::user("Half read"), Message::assistant(read)]);
    chat.send("Go on").unwrap().finish().unwrap();
    assert_eq!(chat.messages.last().map(|message| message.role), Some(Role::Assistant));

    chat.messages.clear();
    assert_reply(&chat.send(QUESTION).unwrap().finish().unwrap(), &expected);
}

#[test]
fn a_stop_id_ends_the_reply_and_is_left_out() {
    let (folder, expected) = (folder("qwen2"), tiny::expected("qwen2").chat);
    let stops = json!({"eos_token_id": [258, expected.ids[4]]});
    std::fs::write(folder.path().join("generation_config.json"), stops.to_string()).unwrap();
    let reply = chat(&load_f32(&folder), ReplyOptions::greedy()).send(QUESTION).unwrap().finish().unwrap();
    let end = expected.ids.iter().position(|&id| id == expected.ids[4]).unwrap();
    assert_eq!((&reply.ids[..], reply.finish_reason), (&expected.ids[..end], FinishReason::Stop));
}

#[test]
fn a_stop_string_ends_the_reply_before_it() {
    let (llm, expected) = (load_tiny("llama"), tiny::expected("llama").chat);
    let text = llm.tokenizer().decode(&expected.ids);
    let stop = text.chars().filter(char::is_ascii_graphic).nth(2).unwrap();
    let mut options = ReplyOptions::greedy();
    options.stop_strings.push(stop.into());
    let reply = chat(&llm, options).send(QUESTION).unwrap().finish().unwrap();
    assert_eq!((&*reply.text, reply.finish_reason), (text.split(stop).next().unwrap(), FinishReason::Stop));
}

#[test]
fn a_template_that_opens_reasoning_keeps_it_out_of_the_answer() {
    let folder = folder("llama");
    let template = "{% for message in messages %}{{ message.content }}{% endfor %}<think>\n";
    patch_json(&folder.path().join("tokenizer_config.json"), json!({"chat_template": template}));
    let mut chat = chat(&load_f32(&folder), ReplyOptions::greedy().max_tokens(12));
    let reply = chat.send(QUESTION).unwrap().finish().unwrap();
    assert!(reply.text.is_empty() && !reply.reasoning.is_empty(), "{reply:?}");
    assert_eq!(chat.messages[1], Message::assistant(""));
}

#[test]
fn a_seed_repeats_a_sampled_completion() {
    let llm = load_tiny("llama");
    let sample = |seed| {
        let mut options = ReplyOptions::default().max_tokens(20);
        options.sampling.seed = Some(seed);
        llm.engine(&context(64)).unwrap().complete("Once", &options).unwrap().finish().unwrap().ids
    };
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
}

#[test]
fn threads_share_one_model() {
    fn is_send<T: Send>() {}
    let _ = [is_send::<Chat>, is_send::<Engine>, is_send::<Evaluator>];
    let (llm, expected) = (load_tiny("qwen3"), tiny::expected("qwen3").chat);
    let ask = || assert_reply(&chat(&llm, like(&expected)).send(QUESTION).unwrap().finish().unwrap(), &expected);
    std::thread::scope(|scope| drop([scope.spawn(ask), scope.spawn(ask)]));
}

#[test]
fn a_tokio_program_can_load_open_a_socket_and_chat() {
    let expected = tiny::expected("phi3").chat;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
    runtime.block_on(async {
        let mut chat = chat(&load_tiny("phi3"), like(&expected));
        let _listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert_reply(&chat.send(QUESTION).unwrap().finish().unwrap(), &expected);
        chat.messages.clear();
        let reply = tokio::task::spawn_blocking(move || chat.send(QUESTION)?.finish()).await.unwrap();
        assert_reply(&reply.unwrap(), &expected);
    });
}
