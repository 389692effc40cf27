//! Schemas, tools and `/v1/responses`. The model's weights are random, so only the constraints make its replies valid.

use ggml_models::LoadOptions;
use ggml_models::llm::{Llm, RunOptions};
use ggml_serve::{Server, ServerOptions};
use ggml_test_support::chat::{END_THINK, IM_END, THINK, write_tokenizer};
use ggml_test_support::llm::QUESTION;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::greedy_chat;
use crate::{CHAT, Got, Running, TEXT, with};

const RESPONSES: &str = "/v1/responses";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lamp {
    room: String,
    level: u8,
}

/// Its tokeniser has `<think>`, and a byte's id is its value.
fn server() -> Running {
    let folder = tempfile::tempdir().unwrap();
    ggml_test_support::llm::write_folder("llama", folder.path());
    write_tokenizer(folder.path());
    let llm = Llm::load(folder.path(), &LoadOptions::default().on(ggml_test_support::device())).unwrap();
    let sizes = RunOptions::default().context(1024).cache_tokens(4096);
    Running::new(Server::new(ServerOptions::default()).unwrap().with_llm("owner/tiny", llm, &sizes).unwrap())
}

fn schema() -> Value {
    let properties =
        json!({"room": {"enum": ["hall", "attic"]}, "level": {"type": "integer", "minimum": 1, "maximum": 9}});
    json!({"type": "object", "properties": properties, "required": ["room", "level"], "additionalProperties": false})
}

#[track_caller]
fn assert_lamp(text: &Value) {
    let Lamp { room, level } = serde_json::from_str(text.as_str().unwrap()).unwrap();
    assert!(["hall", "attic"].contains(&&*room) && (1..=9).contains(&level), "{text}");
}

/// It does not reason, and ends as soon as it may.
fn brisk(more: Value) -> Value {
    with(&json!({"seed": 1, "logit_bias": {THINK.to_string(): -100, IM_END.to_string(): 100}}), more)
}

fn chat(more: Value) -> Value {
    with(&brisk(json!({"messages": [{"role": "user", "content": QUESTION}]})), more)
}

fn joined(events: &[Value], pointer: &str) -> Value {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect::<String>().into()
}

fn named_events(got: Got) -> Vec<Value> {
    let read = |(number, block): (usize, &str)| {
        let (name, data) = block.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        let event: Value = serde_json::from_str(data).unwrap();
        assert!(event["type"] == name && event["sequence_number"] == number, "{block}");
        event
    };
    String::from_utf8(got.ok()).unwrap().split_terminator("\n\n").enumerate().map(read).collect()
}

#[test]
fn each_choice_of_a_batch_follows_the_format() {
    let server = server();
    let format = json!({"type": "json_schema", "json_schema": {"name": "lamp", "schema": schema()}});
    let whole = server.client.post(CHAT, &chat(json!({"response_format": format, "n": 4}))).json();
    for choice in whole["choices"].as_array().unwrap() {
        assert_eq!(choice["finish_reason"], "stop");
        assert_lamp(&choice["message"]["content"]);
    }
    let events = server.client.post(CHAT, &chat(json!({"response_format": format, "stream": true}))).events();
    assert_lamp(&joined(&events, "/choices/0/delta/content"));

    for format in
        [json!({"type": "regex", "regex": "ab{2}"}), json!({"type": "grammar", "grammar": "start: \"a\" \"bb\""})]
    {
        let raw = server.client.post(TEXT, &json!({"prompt": "Once", "response_format": format})).json();
        assert_eq!(raw["choices"][0]["text"], "abb");
    }
}

#[test]
fn a_call_comes_whole_or_in_pieces_and_its_result_goes_back() {
    let server = server();
    let tools = json!([{"type": "function", "function": {"name": "dim", "parameters": schema()}}]);
    let ask = chat(json!({"tools": tools, "tool_choice": {"type": "function", "function": {"name": "dim"}}}));
    let first = server.client.post(CHAT, &ask).json();
    let (choice, message) = (&first["choices"][0], &first["choices"][0]["message"]);
    assert_eq!((&choice["finish_reason"], &message["content"]), (&json!("tool_calls"), &Value::Null));
    let [call] = &message["tool_calls"].as_array().unwrap()[..] else { panic!("{message}") };
    assert_eq!(call["function"]["name"], "dim");
    assert_lamp(&call["function"]["arguments"]);

    let events = server.client.post(CHAT, &with(&ask, json!({"stream": true}))).events();
    assert_eq!(events[0]["choices"][0]["delta"], json!({"role": "assistant", "content": ""}));
    assert_eq!(joined(&events, "/choices/0/delta/tool_calls/0/function/name"), "dim");
    assert_lamp(&joined(&events, "/choices/0/delta/tool_calls/0/function/arguments"));
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "tool_calls");

    let result = json!({"role": "tool", "tool_call_id": call["id"], "content": "Done."});
    let next = json!({"messages": [ask["messages"][0], message, result], "tool_choice": "auto"});
    let second = server.client.post(CHAT, &with(&ask, next)).json();
    assert_eq!(second["choices"][0]["finish_reason"], "stop");
    let count = |reply: &Value, path: &str| reply["usage"].pointer(path).unwrap().as_u64().unwrap();
    assert_eq!(count(&first, "/prompt_tokens_details/cached_tokens"), 0);
    assert!(count(&second, "/prompt_tokens_details/cached_tokens") >= count(&first, "/prompt_tokens"));
}

#[test]
fn a_response_has_a_chat_s_text() {
    let server = server();
    let expected = server.client.post(CHAT, &greedy_chat()).json();
    let ask = json!({"input": QUESTION, "temperature": 0, "max_output_tokens": 16});
    let whole = server.client.post(RESPONSES, &ask).json();
    assert_eq!(whole["output"][0]["content"][0]["text"], expected["choices"][0]["message"]["content"]);
    assert_eq!(whole["usage"]["input_tokens"], expected["usage"]["prompt_tokens"]);
    assert_eq!([&whole["status"], &whole["incomplete_details"]["reason"]], ["incomplete", "max_output_tokens"]);
}

#[test]
fn a_streamed_response_builds_its_items_in_order() {
    let server = server();
    let bias = json!({THINK.to_string(): 100, "97": 30, END_THINK.to_string(): 15, IM_END.to_string(): 100});
    let tools = json!([{"type": "function", "name": "dim", "parameters": schema()}]);
    // The penalty lets `a` win once, and then the end of the reasoning.
    let ask = json!({
        "input": QUESTION, "tools": tools, "tool_choice": "required", "stream": true,
        "logit_bias": bias, "presence_penalty": 30, "temperature": 0,
    });
    let events = named_events(server.client.post(RESPONSES, &ask));
    let mut kinds: Vec<_> = events.iter().map(|event| &event["type"].as_str().unwrap()["response.".len()..]).collect();
    kinds.dedup();
    let expected = "created in_progress output_item.added content_part.added reasoning_text.delta reasoning_text.done \
        content_part.done output_item.done output_item.added function_call_arguments.delta \
        function_call_arguments.done output_item.done completed";
    assert_eq!(kinds.join(" "), expected);
    let response = &events.last().unwrap()["response"];
    let [reasoning, call] = &response["output"].as_array().unwrap()[..] else { panic!("{response}") };
    assert_lamp(&call["arguments"]);
    assert_eq!(joined(&events, "/delta"), format!("a{}", call["arguments"].as_str().unwrap()));
    assert_eq!(response["usage"]["output_tokens_details"]["reasoning_tokens"], 1);

    let result = json!({"type": "function_call_output", "call_id": call["call_id"], "output": "Done."});
    let input =
        json!([{"role": "user", "content": [{"type": "input_text", "text": QUESTION}]}, reasoning, call, result]);
    let text = json!({"format": {"type": "json_schema", "name": "lamp", "schema": schema()}, "verbosity": "low"});
    let got = server.client.post(RESPONSES, &brisk(json!({"input": input, "instructions": "Be brief.", "text": text})));
    assert_eq!(got.headers["x-ignored-fields"], "text.verbosity");
    assert_lamp(&got.json()["output"][0]["content"][0]["text"]);
}

#[test]
fn what_a_response_cannot_do_is_named() {
    let server = server();
    for (more, cause) in [
        (json!({"previous_response_id": "resp_1"}), "keeps none"),
        (json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "`store`"),
        (json!({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}), "input_image"),
        (json!({"input": [{"type": "function_call", "name": "dim"}]}), "`input[0]`"),
        (json!({"input": []}), "at least one"),
        (json!({"tools": [{"type": "web_search"}]}), "web_search"),
        (json!({"background": true}), "`background`"),
        (json!({"reasoning": {"effort": "huge"}}), "huge"),
        (json!({"text": {"colour": 1}}), "`text.colour`"),
        (json!({"text": {"format": {"type": "json_schema", "schema": {"contains": {}}}}}), "contains"),
    ] {
        server.client.post(RESPONSES, &with(&json!({"input": "Hi"}), more)).fails(400, &[cause]);
    }
}

#[test]
fn other_servers_spellings_do_what_their_senders_mean() {
    let server = server();
    let base = json!({"model": "llama", "prompt": "Once", "seed": 1, "ignore_eos": true});
    let text = |more: Value| server.client.post(TEXT, &with(&base, more)).json()["choices"][0]["text"].take();
    assert_eq!(text(json!({"top_k": -1, "stop": ""})), text(json!({"top_k": 0})));
    assert_eq!(text(json!({"repeat_penalty": 50})), text(json!({"repetition_penalty": 50})));
    assert_ne!(text(json!({"repeat_penalty": 0.1})), text(json!({})));
    assert_eq!(text(json!({"logit_bias": {"122": 100}, "max_tokens": 3})), "zzz");
    assert_eq!(text(json!({"logit_bias": [[122, 100], [121, 50], [122, false]], "max_tokens": 3})), "yyy");

    let got = server.client.post(
        TEXT,
        &json!({"prompt": vec![5; 1000], "max_tokens": -1, "ignore_eos": true, "keep_alive": "5m", "store": true}),
    );
    assert_eq!(got.headers["x-ignored-fields"], "store, keep_alive");
    assert_eq!(got.json()["usage"]["completion_tokens"], 24);
}
