//! Formats and tools. The model's weights are random, so only the constraints make its replies valid.

use ggml_models::llm::Tokenizer;
use serde_json::json;

use crate::Desk;

/// 258 is the stop token, so a reply ends as soon as it may.
const RUN: &str = "run -m model --seed 1 --context 1024 --logit-bias 258=100";
const SCHEMA: &str =
    r#"{"type": "object", "properties": {"on": {"const": true}}, "required": ["on"], "additionalProperties": false}"#;

#[test]
fn an_answer_follows_a_schema_a_pattern_or_a_grammar() {
    let desk = Desk::new();
    desk.write("schema.json", format!("\u{feff}{SCHEMA}\r\n"));
    desk.write("pair.lark", "start: \"a\" \"bb\"\r\n");
    let text = |flags: &str, more: &[&str]| desk.run(&format!("{RUN} -p Hi {flags}"), more, "").stdout;
    for schema in ["schema.json", SCHEMA] {
        assert_eq!(text("--schema", &[schema]).parse::<serde_json::Value>().unwrap(), json!({"on": true}));
    }
    assert_eq!([text("--regex ab{2} --raw", &[]), text("--grammar pair.lark", &[])], ["abb\n"; 2]);
    desk.refuses("run -m absent -p Hi --schema pair.lark", &["--schema", "not JSON"]);
    desk.refuses("run -m absent -p Hi --schema schema.json --regex a", &["cannot be used with"]);
    desk.refuses(r#"run -m model -p Hi --schema {"not":{}}"#, &["cannot be enforced", "not"]);
}

#[test]
fn a_call_is_printed_and_the_next_line_is_its_result() {
    let desk = Desk::new();
    desk.write("tools.json", format!(r#"[{{"name": "lamp", "parameters": {SCHEMA}}}]"#));
    let line = format!("{RUN} --tools tools.json --tool-choice lamp");
    let call = json!({"name": "lamp", "arguments": {"on": true}});
    assert_eq!(desk.run(&line, &["-p", "Hi"], "").stdout, format!("{call}\n"));

    let replies = desk.json(&line, &[], "Hi\nIt is lit.\n");
    assert_eq!((&replies[0]["tool_calls"], &replies[0]["finish_reason"]), (&json!([call]), &json!("tool_calls")));
    let tokenizer = Tokenizer::from_folder(desk.0.path().join("model")).unwrap();
    let prompt = tokenizer.decode(&crate::ids(&replies[1], "prompt_ids"));
    assert!(prompt.contains("<tool_response>\nIt is lit.\n</tool_response>"), "{prompt}");
    assert_eq!(replies[1]["finish_reason"], "stop");
    desk.refuses("run -m absent -p Hi --tools tools.json --tool-choice fan", &["`fan` is not among"]);
}
