//! Formats and tools. The model's weights are random, so only the constraints make its replies valid.

use serde_json::{Value, json};

use super::*;
use crate::llm::{Message, ReplyOptions, RunOptions, ToolCall};

const TOOLS: &CStr =
    cr#"[{"name": "lamp", "parameters": {"properties": {"on": {"const": true}}, "required": ["on"]}}]"#;

/// It favours the stop token, so a reply ends as soon as it may.
fn brisk() -> gm_reply_options {
    gm_reply_options { bias_tokens: &258, biases: &100.0, bias_count: 1, ..greedy(300) }
}

pub(super) fn calling_lamp() -> gm_reply_options {
    gm_reply_options { tools: TOOLS.as_ptr(), tool_choice: c"required".as_ptr(), no_parallel_tool_calls: 1, ..brisk() }
}

pub(super) fn roomy_chat(llm: &Owned<gm_llm>) -> Owned<gm_chat> {
    new_chat(llm, &gm_chat_options { context: 1024, ..blank() })
}

#[test]
fn a_format_holds_for_one_reply() {
    let chat = roomy_chat(&Model::llama().llm());
    for (options, text) in [
        (gm_reply_options { json_schema: cr#"{"const": 12}"#.as_ptr(), ..brisk() }, "12"),
        (gm_reply_options { regex: c"ab{2}".as_ptr(), ..brisk() }, "abb"),
        (gm_reply_options { grammar: cr#"start: "c" "d""#.as_ptr(), ..brisk() }, "cd"),
        (brisk(), ""),
    ] {
        send(&chat, c"Hi", &options);
        assert_eq!(finish(&chat).text.trim(), text);
    }
    let refusal = |options| unsafe { gm_chat_send(chat.get(), c"Hi".as_ptr(), &options) };
    fails(refusal(gm_reply_options { json_schema: cr#"{"not": {}}"#.as_ptr(), ..brisk() }), GM_ERROR_REQUEST, "not");
    fails(
        refusal(gm_reply_options { regex: c"a".as_ptr(), grammar: c"b".as_ptr(), ..brisk() }),
        GM_ERROR_ARGUMENT,
        "more than one",
    );
    fails(refusal(gm_reply_options { reasoning_effort: c"huge".as_ptr(), ..brisk() }), GM_ERROR_REQUEST, "huge");
}

#[test]
fn a_call_is_read_answered_and_restored() {
    let llm = Model::llama().llm();
    let (chat, results) = (roomy_chat(&llm), [c"It is lit.".as_ptr(); 2]);
    let answer = |count| unsafe { gm_chat_send_results(chat.get(), results.as_ptr(), count, &greedy(12)) };
    fails(answer(1), GM_ERROR_STATE, "called no tool");
    send(&chat, c"Hi", &calling_lamp());
    let (mut reply, mut call) = (blank::<gm_reply>(), blank::<gm_tool_call>());
    ok(unsafe { gm_chat_finish(chat.get(), &mut reply) });
    assert_eq!((reply.finish_reason, reply.tool_call_count, reply.text_length), (GM_FINISH_TOOL_CALLS, 1, 0));
    fails(unsafe { gm_chat_tool_call(chat.get(), 1, &mut call) }, GM_ERROR_ARGUMENT, "no such call");
    ok(unsafe { gm_chat_tool_call(chat.get(), 0, &mut call) });
    assert_eq!((&*string(call.name), string(call.arguments).parse::<Value>().unwrap()), ("lamp", json!({"on": true})));

    let restored = roomy_chat(&llm);
    ok(unsafe { gm_chat_add(restored.get(), GM_ROLE_USER, c"Hi".as_ptr()) });
    ok(unsafe { gm_chat_add_tool_call(restored.get(), call.name, call.arguments, results[0]) });
    fails(answer(2), GM_ERROR_ARGUMENT, "`count` is 2");
    ok(answer(1));

    let model = Model::llama();
    let llm = crate::load_llm(model.name(), &rust_options().load).unwrap();
    let mut reference = llm.chat(&RunOptions::default().context(1024)).unwrap();
    reference.options = ReplyOptions::greedy().max_tokens(12);
    let mut turn = Message::assistant("");
    turn.tool_calls.push(ToolCall::new("a", "lamp", r#"{"on": true}"#));
    let history = [Message::user("Hi"), turn, Message::tool_result("a", "It is lit.")];
    assert_eq!(finish(&chat).text, reference.send_all(history.clone()).unwrap().finish().unwrap().text);
    reference.messages = history.into();
    send(&restored, c"Go on.", &greedy(12));
    assert_eq!(finish(&restored).text, reference.send("Go on.").unwrap().finish().unwrap().text);
}
