//! Settings, items and responses, in text.

use ggml_serve::ServerOptions;
use serde_json::{Value, json};

use super::{CONTEXT, With, serve};
use crate::CHAT;

fn text_of(response: &Value) -> &str {
    response["output"][0]["content"][0]["text"].as_str().unwrap()
}

fn bare_tool() -> Value {
    json!({"type": "function", "name": "f", "parameters": {"type": "object", "properties": {}, "additionalProperties": false}})
}

#[test]
fn a_response_is_the_chat_completion_of_its_items_and_its_events_come_in_order() {
    let server = serve(ServerOptions::default(), With::Nothing);
    let mut caller = server.client.converse(Value::Null);
    let first = caller.write("One.").write("Two.").respond(Value::Null);
    let mut kinds: Vec<_> = caller.events.iter().map(|event| event["type"].as_str().unwrap()).skip(6).collect();
    kinds.dedup();
    let expected = "response.created response.output_item.added conversation.item.added response.content_part.added \
        response.output_text.delta response.output_text.done response.content_part.done conversation.item.done \
        response.output_item.done response.done";
    assert_eq!(kinds.join(" "), expected);
    assert_eq!(first["status_details"], json!({"type": "incomplete", "reason": "max_output_tokens"}));

    let aside = json!({"type": "message", "role": "system", "content": [{"type": "input_text", "text": "Now."}]});
    caller.send("conversation.item.create", json!({"item": aside}));
    let unkept = caller.write("Three.").respond(json!({"conversation": "none", "metadata": {"a": "b"}}));
    let second = caller.respond(Value::Null);
    let turns =
        [("system", "Be.\n\nNow."), ("user", "One.\n\nTwo."), ("assistant", text_of(&first)), ("user", "Three.")];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let chat = server.client.post(CHAT, &json!({"messages": messages, "temperature": 0, "max_tokens": 12})).json();
    assert_eq!(chat["choices"][0]["message"]["content"].as_str().unwrap().trim_start(), text_of(&second));
    assert_eq!(second["usage"]["input_tokens"], chat["usage"]["prompt_tokens"]);
    assert_eq!((text_of(&unkept), &unkept["metadata"]), (text_of(&second), &json!({"a": "b"})));

    let input = json!([{"type": "item_reference", "id": caller.events[2]["item"]["id"]}]);
    let prompt = "^user\nOne.$\n^assistant\n";
    assert_eq!(caller.respond(json!({"input": input, "instructions": ""}))["usage"]["input_tokens"], prompt.len());
}

#[test]
fn a_response_goes_before_what_was_added_while_it_was_made() {
    let server = serve(ServerOptions::default(), With::Nothing);
    let mut caller = server.client.converse(Value::Null);
    // A call becomes an item only at the end, so the second message is there first.
    let forced = json!({"tools": [bare_tool()], "tool_choice": "required", "parallel_tool_calls": false, "max_output_tokens": "inf"});
    caller.write("One.").send("response.create", json!({"response": forced})).write("Two.").until("response.done");
    let added = caller.all("conversation.item.added");
    let call = added.iter().find(|event| event["item"]["type"] == "function_call").unwrap();
    assert_eq!(call["previous_item_id"], added[0]["item"]["id"]);
}

#[test]
fn a_bad_event_is_named_and_changes_nothing() {
    let server = serve(ServerOptions::default(), With::Nothing);
    let mut caller = server.client.converse(Value::Null);
    let before = caller.update(json!({}));
    let input = |input: Value| json!({"instructions": "Other.", "audio": {"input": input}});
    let sessions = [
        (json!({"voice": "alloy"}), "session.voice"),
        (json!({"output_modalities": ["audio"]}), "--tts"),
        (json!({"output_modalities": []}), "output_modalities"),
        (json!({"truncation": "disable"}), "truncation"),
        (json!({"max_output_tokens": 0}), "max_output_tokens"),
        (json!({"tools": [{"type": "mcp", "server_label": "a"}]}), "function"),
        (json!({"tool_choice": "required"}), "tool"),
        (json!({"instructions": "a".repeat(600_000)}), "bytes"),
        (json!({"audio": {"output": {"speed": 9}}}), "speed"),
        (input(json!({"format": {"type": "audio/flac"}})), "session.audio.input.format"),
        (input(json!({"format": {"type": "audio/pcm", "rate": 0}})), "rate"),
        (input(json!({"turn_detection": {"type": "server_vad", "idle_timeout_ms": 5000}})), "idle_timeout_ms"),
        (input(json!({"turn_detection": {"type": "server_vad", "prefix_padding_ms": u64::MAX}})), "limit"),
    ];
    for (session, cause) in sessions {
        assert_eq!(
            caller.send("session.update", json!({"session": session, "event_id": "e"})).fails(cause)["event_id"],
            "e"
        );
    }
    let message = |part: Value| json!({"item": {"type": "message", "role": "user", "content": [part]}});
    let events = [
        ("nonsense", json!({}), "nonsense"),
        ("input_audio_buffer.append", json!({"audio": "AAAA"}), "--stt"),
        ("input_audio_buffer.commit", json!({}), "empty"),
        ("conversation.item.create", message(json!({"type": "input_image"})), "input_image"),
        (
            "conversation.item.create",
            json!({"item": {"type": "function_call_output", "call_id": "c", "output": ""}}),
            "call_id",
        ),
        ("conversation.item.delete", json!({"item_id": "gone"}), "gone"),
        ("conversation.item.truncate", json!({"item_id": "gone", "audio_end_ms": -1}), "audio_end_ms"),
        ("response.create", json!({"response": {"conversation": "other"}}), "response.conversation"),
        ("response.cancel", json!({}), "no such response"),
    ];
    for (kind, fields, cause) in events {
        caller.send(kind, fields).fails(cause);
    }
    caller.socket.send("{".into()).unwrap();
    caller.fails("not JSON");
    assert_eq!(caller.update(before.clone()), before);
    assert!(caller.all("conversation.item.added").is_empty());
}

#[test]
fn a_long_conversation_forgets_its_older_half_and_is_otherwise_cached() {
    let server = serve(ServerOptions::default(), With::Nothing);
    let mut caller = server.client.converse(Value::Null);
    let (mut last_prompt, mut shrinks) = (0, 0);
    for turn in 0..20 {
        let usage = caller.write(&format!("Turn {turn}.")).respond(Value::Null)["usage"].take();
        let [prompt, cached] = ["/input_tokens", "/input_token_details/cached_tokens"]
            .map(|pointer| usage.pointer(pointer).unwrap().as_u64().unwrap() as usize);
        assert!(prompt <= CONTEXT * 3 / 4 && (prompt < last_prompt || cached >= last_prompt), "{turn}: {usage}");
        (last_prompt, shrinks) = (prompt, shrinks + usize::from(prompt < last_prompt));
    }
    assert!((2..=6).contains(&shrinks), "{shrinks}");
    let oldest = &caller.all("conversation.item.added")[0]["item"]["id"];
    assert!(caller.all("conversation.item.deleted").iter().any(|deleted| deleted["item_id"] == *oldest));

    // What can never fit fails alone, and the turns before it are still there.
    let deleted = caller.all("conversation.item.deleted").len();
    let failed = caller.write(&"a".repeat(CONTEXT)).respond(Value::Null);
    assert_eq!(failed["status_details"]["error"]["code"], "context_length_exceeded");
    assert_eq!(caller.all("conversation.item.deleted").len(), deleted);
    assert_eq!(caller.write("Go on.").respond(json!({"truncation": "disabled"}))["status"], "failed");
    assert_eq!(caller.respond(Value::Null)["status"], "incomplete");
}

#[test]
fn a_call_joins_the_conversation_and_takes_its_output() {
    let server = serve(ServerOptions::default(), With::Nothing);
    let mut caller = server.client.converse(Value::Null);
    let forced = json!({
        "tools": [bare_tool()],
        "tool_choice": {"type": "function", "name": "f"},
        "max_output_tokens": "inf",
    });
    let call = caller.write("Go.").respond(forced)["output"][0].take();
    assert_eq!((&call["name"], &call["status"]), (&json!("f"), &json!("completed")), "{call}");
    assert_eq!(serde_json::from_str::<Value>(call["arguments"].as_str().unwrap()).unwrap(), json!({}));
    let output = json!({"type": "function_call_output", "call_id": call["call_id"], "output": "Done."});
    caller.send("conversation.item.create", json!({"item": output}));
    assert_eq!(caller.until("conversation.item.done")["previous_item_id"], call["id"]);
}
