//! Chats and completions, against what transformers makes of the same model.

use ggml_models::llm::RunOptions;
use ggml_serve::ServerOptions;
use ggml_test_support::llm::{Greedy, QUESTION, expected};
use serde_json::{Value, json};

use crate::{CHAT, Running, TEXT, chat_server, with};

fn server() -> Running {
    chat_server(ServerOptions::default(), &RunOptions::default().context(256))
}

pub fn greedy_chat() -> Value {
    let messages = json!([{"role": "user", "content": QUESTION}]);
    json!({"model": "owner/tiny", "messages": messages, "temperature": 0, "max_tokens": 16, "logprobs": true})
}

#[track_caller]
fn assert_logprobs<'v>(actual: impl Iterator<Item = &'v Value>, reference: &Greedy) {
    let actual: Vec<_> = actual.map(|value| value.as_f64().unwrap() as f32).collect();
    let tolerance = if ggml_test_support::rounds_operands() { 0.05 } else { 1e-3 };
    assert!(ggml_test_support::max_error(&actual, &reference.logprobs) < tolerance);
}

#[track_caller]
pub fn assert_reference_choice(choice: &Value) {
    let tokens = choice["logprobs"]["content"].as_array().unwrap();
    assert_logprobs(tokens.iter().map(|token| &token["logprob"]), &expected("llama").chat);
}

#[test]
fn a_chat_has_the_reference_s_tokens_whole_and_streamed() {
    let (server, reference) = (server(), expected("llama").chat);
    let mut whole = server.client.post(CHAT, &with(&greedy_chat(), json!({"top_logprobs": 3}))).json();
    let (choice, prompt) = (whole["choices"][0].take(), reference.prompt_ids.len());
    assert_reference_choice(&choice);
    assert_eq!(choice["finish_reason"], "length");
    let usage_with = |cached: usize| {
        let (cached, reasoning) = (json!({"cached_tokens": cached}), json!({"reasoning_tokens": 0}));
        json!({
            "prompt_tokens": prompt, "completion_tokens": 16, "total_tokens": prompt + 16,
            "prompt_tokens_details": cached, "completion_tokens_details": reasoning,
        })
    };
    assert_eq!(whole["usage"], usage_with(0));
    let first = &choice["logprobs"]["content"][0];
    assert_eq!(
        (first["top_logprobs"].as_array().unwrap().len(), &first["top_logprobs"][0]["bytes"]),
        (3, &first["bytes"])
    );

    let parts = json!([{"role": "user", "content": [{"type": "text", "text": QUESTION}]}]);
    let more = json!({"messages": parts, "max_tokens": 1, "max_completion_tokens": 16, "stream": true, "stream_options": {"include_usage": true}});
    let events = server.client.post(CHAT, &with(&greedy_chat(), more)).events();
    let [tokens @ .., end, usage, Value::Null] = &events[..] else { panic!("{events:?}") };
    assert_logprobs(tokens.iter().map(|event| &event["choices"][0]["logprobs"]["content"][0]["logprob"]), &reference);
    let text: String = tokens.iter().filter_map(|event| event["choices"][0]["delta"]["content"].as_str()).collect();
    assert_eq!(
        choice["message"],
        json!({"role": tokens[0]["choices"][0]["delta"]["role"], "content": text, "refusal": null})
    );
    assert_eq!((&end["choices"][0]["finish_reason"], &usage["usage"]), (&json!("length"), &usage_with(prompt - 1)));
}

#[test]
fn completions_take_tokens_several_prompts_echo_and_stop() {
    let (server, reference) = (server(), expected("llama").greedy.remove(0));
    let (ids, length) = (&reference.prompt_ids, reference.ids.len());
    let ask = json!({"prompt": [ids, ids], "n": 2, "temperature": 0, "max_tokens": length, "ignore_eos": true, "logprobs": 1});
    let whole = server.client.post(TEXT, &ask).json();
    for index in 0..4 {
        assert_eq!(whole["choices"][index]["index"], index);
        assert_logprobs(whole["choices"][index]["logprobs"]["token_logprobs"].as_array().unwrap().iter(), &reference);
    }
    assert_eq!(whole["usage"]["total_tokens"], 2 * ids.len() + 4 * length);

    let text = whole["choices"][0]["text"].as_str().unwrap();
    let stop = text.chars().skip(3).find(char::is_ascii_graphic).unwrap();
    let stopped = server.client.post(TEXT, &with(&ask, json!({"stop": stop}))).json()["choices"][3].take();
    assert_eq!((stopped["text"].as_str(), stopped["finish_reason"].as_str()), (text.split(stop).next(), Some("stop")));

    let echoed = server.client.post(TEXT, &json!({"prompt": "Once", "echo": true, "ignore_eos": true})).json();
    assert!(echoed["choices"][0]["text"].as_str().unwrap().starts_with("Once"));
    assert_eq!(echoed["usage"]["completion_tokens"], 16);
}

#[test]
fn escapes_spacing_and_repeated_fields_mean_what_json_says() {
    let text = format!(
        "\n{{ \"n\": 0, \"messages\" : [ {{ \"content\": {}, \"r\\u006fle\": \"\\u0075ser\", \"tool_calls\": [ ] }} ],
        \"temperature\": 0e0, \"max_\\u0074okens\": 16, \"logprobs\": true, \"tools\": [\n], \"n\": null }} ",
        json!(QUESTION).to_string().replace(' ', "\\u0020")
    );
    assert_reference_choice(&server().client.send("POST", CHAT, &[], &text).unwrap().json()["choices"][0]);
}

#[test]
fn a_seed_fixes_each_choice_and_they_differ() {
    let server = server();
    let texts = |seed: i64| {
        let whole =
            server.client.post(TEXT, &json!({"prompt": "Once", "n": 2, "seed": seed, "ignore_eos": true})).json();
        [0, 1].map(|index| whole["choices"][index]["text"].clone())
    };
    let first = texts(-1);
    assert_eq!(first, texts(-1));
    assert!(first[0] != first[1] && first[0] != texts(7)[0]);
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let server = server();
    let message = |message| json!({"messages": [message]});
    for (more, cause) in [
        (json!({"tools": [{"type": "function"}]}), "needs a `name`"),
        (json!({"tool_choice": "required"}), "no tools"),
        (json!({"tool_choice": "any"}), "`tool_choice`"),
        (json!({"functions": [{"name": "f"}]}), "`functions`"),
        (json!({"response_format": {"type": "yaml"}}), "`response_format`"),
        (json!({"response_format": {"type": "json_schema", "json_schema": {}}}), "needs a `schema`"),
        (json!({"response_format": {"type": "json_object", "schema": {"uniqueItems": true}}}), "uniqueItems"),
        (json!({"response_format": {"type": "regex", "regex": "a".repeat(300_000)}}), "the limit is 262144"),
        (json!({"reasoning_effort": "huge"}), "reasoning effort"),
        (json!({"logit_bias": {"5": 101}}), "`logit_bias`"),
        (json!({"logit_bias": {"272": 1}}), "token 272"),
        (json!({"repeat_penalty": 0}), "above 0"),
        (json!({"colour": 1}), "`colour`"),
        (json!({"temperature": 1e300}), "`temperature`"),
        (json!({"n": 0}), "`n`"),
        (json!({"n": 129}), "to 128"),
        (json!({"max_tokens": -2}), "`max_tokens`"),
        (json!({"seed": 0.5}), "`seed`"),
        (json!({"stop": [1]}), "`stop`"),
        (json!({"logprobs": false, "top_logprobs": 2}), "`top_logprobs`"),
        (json!({"chat_template_kwargs": {"messages": true}}), "`chat_template_kwargs`"),
        (json!({"stream_options": {"include_usage": "yes"}}), "`stream_options`"),
        (message(json!({"role": "user", "content": "a ".repeat(100_000)})), "has about "),
        (json!({"messages": null}), "`messages` is required"),
        (message(json!(3)), "`messages[0].role`"),
        (message(json!({"role": "user", "content": [{"type": "image_url"}]})), "image_url"),
        (message(json!({"role": "assistant", "tool_calls": [{}]})), "`messages[0].tool_calls[0]`"),
        (message(json!({"role": "tool", "content": "4"})), "`messages[0].tool_call_id`"),
        (message(json!({"role": "user", "content": "a ".repeat(200_000)})), "400016 bytes"),
    ] {
        server.client.post(CHAT, &with(&greedy_chat(), more)).fails(400, &[cause]);
    }
    server.client.post(TEXT, &json!({"prompt": vec![5; 300], "stream": true})).fails(400, &["300", "256"]);
    server.client.post(TEXT, &json!({"prompt": vec!["a"; 65], "n": 2})).fails(400, &["130 choices"]);
    server.client.post(TEXT, &json!({"prompt": [1, "a"]})).fails(400, &["`prompt` must be"]);
    server.client.post(TEXT, &json!({"prompt": []})).fails(400, &["empty list"]);
    server.client.send("POST", TEXT, &[], r#"{"prompt": "\ud83d"}"#).unwrap().fails(400, &["not JSON"]);
    server.client.post(TEXT, &json!({"prompt": [272]})).fails(400, &["token 272"]);
    server.client.post(TEXT, &json!({"prompt": ""})).fails(400, &["no tokens"]);
    server.client.post(TEXT, &json!({"prompt": "a", "model": "gpt-4o"})).fails(404, &["gpt-4o", "owner/tiny"]);
    server.client.send("POST", CHAT, &[], &"[".repeat(100_000)).unwrap().fails(400, &["not JSON"]);
    server.client.get(CHAT).fails(405, &["GET"]);
    server.client.get("/v2").fails(404, &["/v2"]);

    let harmless = json!({"tools": [], "tool_choice": "none", "user": "me", "audio": null, "store": false});
    assert_reference_choice(&server.client.post(CHAT, &with(&greedy_chat(), harmless)).json()["choices"][0]);
}
