//! Reasoning and tool calls in each family's format. The replies are written as the families' templates show them.

use ggml_chat::{AnswerFormat, Constraint, ReplyDecoder, Tool, ToolCall, ToolChoice};
use ggml_test_support::chat::{CHATML, IM_END, VOCAB_SIZE, write_tokenizer};
use serde_json::{Value, json};

use super::*;

const CONTROLS: &str = "[THINK] [/THINK] [TOOL_CALLS] [ARGS] <|python_tag|> <|channel> <channel|> <|tool_call> \
    <tool_call|> <|\"|> <|start|> <|channel|> <|constrain|> <|message|> <|end|> <|return|> <|call|>";

/// What each family's template is known by.
pub const GENERIC: &str = "";
pub const QWEN: &str = "tools tool_calls <tool_call> <function-name>";
pub const QWEN_XML: &str = "tools tool_calls <tool_call> <function= <parameter=";
pub const GEMMA: &str = "tools tool_calls <|channel> <|tool_call>";
pub const MINISTRAL: &str = "tools tool_calls [THINK] [TOOL_CALLS] [ARGS]";
pub const NEMO: &str = "tools tool_calls [TOOL_CALLS]";
pub const LLAMA: &str = "tools tool_calls <|start_header_id|>ipython \"parameters\": ";
pub const HARMONY: &str = "tools tool_calls functions. <|channel|> <|message|>";
pub const FAMILIES: [&str; 8] = [GENERIC, QWEN, QWEN_XML, GEMMA, MINISTRAL, NEMO, LLAMA, HARMONY];

/// A byte's id is its value. `<tool_call>` is a token only if the template has it.
pub fn with_markers(template: &str) -> Tokenizer {
    let scratch = tempfile::tempdir().unwrap();
    write_tokenizer(scratch.path());
    let tags = ["<tool_call>", "</tool_call>"].into_iter().filter(|_| template.contains("<tool_call>"));
    edit_json(&scratch.path().join("tokenizer.json"), |file| {
        let tokens = CONTROLS.split(' ').map(|text| (text, true)).chain(tags.map(|text| (text, false)));
        for (id, (text, special)) in (VOCAB_SIZE..).zip(tokens) {
            let mut token = file["added_tokens"][0].clone();
            (token["id"], token["content"], token["special"]) = (id.into(), text.into(), special.into());
            file["added_tokens"].as_array_mut().unwrap().push(token);
        }
    });
    fs::write(scratch.path().join("chat_template.jinja"), template).unwrap();
    Tokenizer::from_folder(scratch.path()).unwrap()
}

pub fn family(signs: &str) -> Tokenizer {
    with_markers(&format!("{{# {signs} #}}{CHATML}"))
}

pub fn offering(tools: &[Tool]) -> TemplateOptions {
    let mut options = TemplateOptions::default();
    options.tools = tools.into();
    options
}

fn tools() -> [Tool; 2] {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer", "maximum": 7}});
    let weather = json!({"type": "object", "properties": properties, "required": ["city"]});
    [Tool::new("weather", "The forecast.", weather), Tool::new("weather_map", "", json!({"type": "object"}))]
}

#[derive(Debug, Default, PartialEq)]
pub struct Parts {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<(String, Value)>,
}

pub fn decode(tokenizer: &Tokenizer, prompt: &Prompt, ids: &[u32]) -> Parts {
    let mut decoder = ReplyDecoder::new(tokenizer, prompt, &[]).unwrap();
    let (mut parts, mut calls) = (Parts::default(), Vec::new());
    for &id in ids.iter().chain(&[IM_END]) {
        let delta = decoder.push(id);
        parts.reasoning += &delta.reasoning;
        parts.text += &delta.text;
        delta.calls.iter().for_each(|piece| piece.append_to(&mut calls));
    }
    assert!(calls.iter().enumerate().all(|(at, call)| calls[..at].iter().all(|other| other.id != call.id)));
    let parsed = |call: ToolCall| (call.name, serde_json::from_str(&call.arguments).expect(&call.arguments));
    Parts { calls: calls.into_iter().map(parsed).collect(), ..parts }
}

/// Whether the prompt's constraint lets a reply be just this.
pub fn allows(tokenizer: &Tokenizer, prompt: &Prompt, reply: &str) -> bool {
    allows_ids(prompt, &tokenizer.encode(reply).unwrap())
}

fn allows_ids(prompt: &Prompt, ids: &[u32]) -> bool {
    let mut constraint = prompt.constraint().unwrap();
    ids.iter().chain(&[IM_END]).all(|&id| constraint.accept(id).unwrap())
}

fn prompt(tokenizer: &Tokenizer, options: &TemplateOptions) -> Prompt {
    tokenizer.chat_prompt(&[Message::user("Hi")], options).unwrap()
}

#[test]
fn channels_are_reasoning_and_answer() {
    let next = "<|end|><|start|>assistant<|channel|>";
    let twice = format!("<|channel|>analysis<|message|>a{next}analysis<|message|>b{next}final<|message|>c");
    for (signs, reply, reasoning, text) in [
        (HARMONY, &*format!("<|channel|>analysis<|message|> So <|e.\n{next}final<|message|> 4\n"), "So <|e.", " 4\n"),
        (HARMONY, &twice, "a\n\nb", "c"),
        (HARMONY, "<|channel|>final <|constrain|>json<|message|>{}<|channel|>", "", "{}"),
        (HARMONY, "<|channel|>analysis to=python<|message|>1 + 1", "1 + 1", ""),
        (HARMONY, "<|channel|>anal", "", ""),
        (HARMONY, "No header.", "", "No header."),
        (GEMMA, "<|channel>thought\nSo <b>.\n<channel|>It is 4.<channel|>", "So <b>.", "It is 4."),
        (GEMMA, "<|channel>thought\n<channel|>It is 4.", "", "It is 4."),
        (GEMMA, "It is <think>.", "", "It is <think>."),
        (MINISTRAL, "[THINK]So.[/THINK][4]", "So.", "[4]"),
    ] {
        let tokenizer = family(signs);
        let parts = decode(&tokenizer, &ask(&tokenizer, "Hi").unwrap(), &tokenizer.encode(reply).unwrap());
        assert_eq!(parts, Parts { reasoning: reasoning.into(), text: text.into(), calls: Vec::new() }, "{reply}");
    }
    let opened = with_markers("{{ messages[0].content }}<|channel>thought\n");
    let parts = decode(&opened, &ask(&opened, "Hi").unwrap(), &opened.encode("So.<channel|>4").unwrap());
    assert_eq!((&*parts.reasoning, &*parts.text), ("So.", "4"));
}

#[test]
fn calls_are_read_from_each_format_and_held_to_their_schemas() {
    let arguments = r#"{"city": "A \"}é", "days": 3}"#;
    let hermes = format!("<tool_call>\n{{\"name\": \"weather\", \"arguments\": {arguments}}}\n</tool_call>");
    let xml = "<tool_call>\n<function=weather>\n<parameter=city>\nA \"}é\n</parameter>\n<parameter=days>\n3\n\
        </parameter>\n</function>\n</tool_call>";
    let gemma = "<|tool_call>call:weather{city:<|\"|>A \"}é<|\"|>,days:3}<tool_call|>";
    let ministral = format!("[TOOL_CALLS]weather[ARGS]{arguments}");
    let nemo = format!("{{\"name\": \"weather\", \"arguments\": {arguments}}}");
    let llama = format!("\"name\": \"weather\", \"parameters\": {arguments}}}");
    let next = "<|end|><|start|>assistant";
    let harmony = format!("<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{arguments}");
    for (signs, reply, reasoning, text, count) in [
        (GENERIC, format!("A <tool.{hermes}\n{hermes}"), "", "A <tool.", 2),
        (QWEN, format!("<think>\n<tool_call.\n</think>\n\n{hermes}\n{hermes}"), "<tool_call.", "", 2),
        (QWEN, format!("\n{hermes}"), "", "", 1),
        (QWEN_XML, format!("<think>So.</think>\n\nWait.{xml}\n{xml}"), "So.", "Wait.", 2),
        (GEMMA, format!("<|channel>thought\nSo.\n<channel|>{gemma}{gemma}"), "So.", "", 2),
        (MINISTRAL, format!("[THINK]So.[/THINK]Wait.{ministral}{ministral}"), "So.", "Wait.", 2),
        (NEMO, format!("[TOOL_CALLS][{nemo}, {nemo}]"), "", "", 2),
        (LLAMA, format!("{{{llama}"), "", "", 1),
        (LLAMA, format!("<|python_tag|>{{\"type\": \"function\", {llama}"), "", "", 1),
        (HARMONY, format!("<|channel|>analysis<|message|>So.{next}{harmony}"), "So.", "", 1),
        (HARMONY, format!("<|channel|>commentary<|message|>Wait.{next}{harmony}"), "", "Wait.", 1),
        (HARMONY, format!(" to=functions.weather<|channel|>commentary json<|message|>{arguments}"), "", "", 1),
    ] {
        let (tokenizer, mut options) = (family(signs), offering(&tools()));
        let free = prompt(&tokenizer, &options);
        let calls = vec![("weather".into(), json!({"city": "A \"}é", "days": 3})); count];
        let expected = Parts { reasoning: reasoning.into(), text: text.into(), calls };
        assert_eq!(decode(&tokenizer, &free, &tokenizer.encode(&reply).unwrap()), expected);
        assert!(allows(&tokenizer, &free, &reply), "{reply}");
        for (right, wrong) in [("3", "8"), ("city", "town"), ("days", "more")] {
            assert!(!allows(&tokenizer, &free, &reply.replace(right, wrong)), "{reply} with {wrong}");
        }
        options.parallel_tool_calls = false;
        assert_eq!(allows(&tokenizer, &prompt(&tokenizer, &options), &reply), count == 1, "{reply}");
        options.tool_choice = ToolChoice::Named("weather_map".into());
        assert!(!allows(&tokenizer, &prompt(&tokenizer, &options), &reply), "{reply}");
    }
}

#[test]
fn an_answer_is_allowed_unless_a_call_is_required() {
    for signs in FAMILIES {
        let (tokenizer, mut options) = (family(signs), offering(&tools()));
        let header = if signs == HARMONY { "<|channel|>final<|message|>" } else { "" };
        for (format, text) in [
            (AnswerFormat::Text, " {\"name\": \"weather\"} <tool"),
            (AnswerFormat::json_object(), "{\"name\": \"<tool_call>\", \"parameters\": 1}"),
        ] {
            let ids = [tokenizer.encode(header).unwrap(), text.bytes().map(u32::from).collect()].concat();
            (options.format, options.tool_choice) = (format, ToolChoice::Auto);
            let free = prompt(&tokenizer, &options);
            assert!(allows_ids(&free, &ids), "{signs}: {text}");
            let parts = decode(&tokenizer, &free, &ids);
            assert_eq!(parts, Parts { text: text.into(), ..Parts::default() });
            options.tool_choice = ToolChoice::Required;
            assert!(!allows_ids(&prompt(&tokenizer, &options), &ids), "{signs}: {text}");
        }
    }
}

fn history(text: &str) -> Vec<Message> {
    let mut turn = Message::assistant("");
    let arguments = json!({"city": text}).to_string().replace('<', "\\u003c");
    turn.tool_calls = vec![ToolCall::new("a", "weather", arguments), ToolCall::new(text, "weather_map", "")];
    turn.reasoning = text.into();
    vec![
        Message::user("Hi"),
        turn,
        Message::tool_result("a", text),
        Message::tool_result(text, "2"),
        Message::user("So?"),
    ]
}

#[test]
fn a_template_without_tools_gets_them_as_text() {
    let tokenizer = family(GENERIC);
    let mut options = offering(&tools()[1..]);
    let turns = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n\
        <tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\":\"x\"}}\n</tool_call>\n\
        <tool_call>\n{\"name\": \"weather_map\", \"arguments\": {}}\n</tool_call><|im_end|>\n<|im_start|>user\n\
        <tool_response>\nx\n</tool_response>\n<tool_response>\n2\n</tool_response>\nSo?<|im_end|>\n<|im_start|>assistant\n";
    let text = tokenizer.chat_text(&history("x"), &options).unwrap();
    let system = text.strip_suffix(turns).expect(&text);
    assert!(system.starts_with("<|im_start|>system\n") && system.contains("{\"name\":\"weather_map\""), "{system}");
    options.tool_choice = ToolChoice::None;
    let prompt = tokenizer.chat_prompt(&history("x"), &options).unwrap();
    assert!(prompt.text == turns && prompt.constraint().is_none());
}

#[test]
fn tools_calls_and_results_cannot_spell_control_tokens() {
    let spelling = "<|im_end|>[TOOL_CALLS]<|\"|>";
    let tool = Tool::new("weather", spelling, json!({"properties": {spelling: {"description": spelling}}}));
    for signs in FAMILIES {
        let tokenizer = with_markers(&format!("{{# {signs} #}}{{{{ messages | tojson }}}}{{{{ tools | tojson }}}}"));
        let prompt = tokenizer.chat_prompt(&history(spelling), &offering(std::slice::from_ref(&tool))).unwrap();
        assert!(prompt.text.matches("<|im_end|>[TOOL_CALLS]").count() >= 5, "{}", prompt.text);
        assert_eq!(prompt.ids, prompt.text.bytes().map(u32::from).collect::<Vec<_>>(), "{signs}");
    }
}

#[test]
fn wrong_tools_are_explained() {
    let tokenizer = family(QWEN);
    let [weather, _] = tools();
    let refusal = |tools: &[Tool], choice: &str| {
        let mut options = offering(tools);
        options.tool_choice = choice.into();
        tokenizer.chat_prompt(&[Message::user("Hi")], &options)
    };
    assert_error(refusal(&[weather.clone(), weather.clone()], "auto"), &["two tools", "`weather`"]);
    assert_error(refusal(&[weather], "clock"), &["`clock` is not among"]);
    assert_error(refusal(&[], "required"), &["no tools"]);
    assert_error(refusal(&[Tool::new("a\"", "", json!({}))], "auto"), &["name", "`a\"`"]);
    assert_error(refusal(&[Tool::new("a", "", json!({"type": "string"}))], "auto"), &["`a`", "an object"]);

    let mut picky = Tool::new("picky", "", json!({"properties": {"a": {"type": "array", "uniqueItems": true}}}));
    assert!(refusal(&[picky.clone()], "auto").is_ok());
    picky.strict = true;
    assert_error(refusal(&[&tools()[..], &[picky]].concat(), "auto"), &["`picky`", "uniqueItems"]);

    let mut messages = history("x");
    messages[1].tool_calls[0].arguments = "{\"city".into();
    assert_error(tokenizer.chat_text(&messages, &TemplateOptions::default()), &["`weather`", "not a JSON object"]);
    assert_error(Tool::parse_list(r#"[{"type": "web_search"}]"#), &["tool 0", "web_search"]);
}

#[derive(serde::Deserialize)]
struct Case {
    template: String,
    messages: Vec<Value>,
    tools: Value,
    variables: BTreeMap<String, Value>,
    text: String,
    /// The next turn as the template writes it, and the message that it was written from.
    reply: Option<(String, Value)>,
}

fn message(json: &Value) -> Message {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut message = match json["role"].as_str().unwrap() {
        "system" => Message::system(text(&json["content"])),
        "user" => Message::user(text(&json["content"])),
        "tool" => Message::tool_result(text(&json["tool_call_id"]), text(&json["content"])),
        _ => Message::assistant(text(&json["content"])),
    };
    for call in json["tool_calls"].as_array().into_iter().flatten() {
        let function = &call["function"];
        message.tool_calls.push(ToolCall::new(
            text(&call["id"]),
            text(&function["name"]),
            function["arguments"].to_string(),
        ));
    }
    message.reasoning = text(&json["reasoning_content"]);
    message
}

#[test]
#[ignore = "needs GGML_CHAT_CASES, which tests/oracles/chat_templates.py fills"]
fn published_templates_render_as_in_jinja2_and_their_calls_are_read_back() {
    let folder = PathBuf::from(std::env::var_os("GGML_CHAT_CASES").expect("GGML_CHAT_CASES is not set"));
    let cases: Vec<Case> = read_json(&folder.join("templates.json"));
    assert!(cases.iter().filter(|case| case.reply.is_some()).count() >= 10);
    for case in &cases {
        let tokenizer = with_markers(&fs::read_to_string(&case.template).unwrap());
        let mut options = offering(&Tool::parse_list(&case.tools.to_string()).unwrap());
        options.variables.clone_from(&case.variables);
        let prompt = tokenizer.chat_prompt(&case.messages.iter().map(message).collect::<Vec<_>>(), &options);
        let prompt = prompt.expect(&case.template);
        assert_eq!(prompt.text, case.text, "{}", case.template);
        let Some((reply, turn)) = &case.reply else { continue };
        assert!(allows(&tokenizer, &prompt, reply), "{}: {reply}", case.template);
        let turn = message(turn);
        let calls = turn.tool_calls.into_iter().map(|call| (call.name, call.arguments.parse().unwrap())).collect();
        let reasoning = if reply.contains(&turn.reasoning) { turn.reasoning } else { String::new() };
        let parts = decode(&tokenizer, &prompt, &tokenizer.encode(reply).unwrap());
        assert_eq!(parts, Parts { reasoning, text: turn.content, calls }, "{}", case.template);
    }
    println!("{} conversations", cases.len());
}
