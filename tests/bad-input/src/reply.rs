//! Reads reasoning and tool calls out of what a model writes. The first byte picks the model's family.

use std::fs;
use std::sync::LazyLock;

use ggml_chat::{Constraint, Message, Prompt, ReplyDecoder, TemplateOptions, Tokenizer, Tool, ToolCall};
use ggml_test_support::chat::{CHATML, IM_END, VOCAB_SIZE, write_tokenizer};
use ggml_test_support::read_json;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

const CONTROLS: &str = "<tool_call> </tool_call> [THINK] [/THINK] [TOOL_CALLS] [ARGS] <|python_tag|> <|channel> \
    <channel|> <|tool_call> <tool_call|> <|\"|> <|start|> <|channel|> <|constrain|> <|message|> <|end|>";

/// What each family's template is known by, and a reply with a call. `@` stands for [`ARGUMENTS`].
const FAMILIES: [(&str, &str); 7] = [
    (
        "<tool_call> <function-name>",
        "<think>a</think>\nb<tool_call>\n{\"name\": \"f\", \"arguments\": @}\n</tool_call>",
    ),
    (
        "<tool_call> <function= <parameter=",
        "<tool_call>\n<function=f>\n<parameter=a>\né\n</parameter>\n<parameter=b>\n[1, {}]\n</parameter>\n\
        <parameter=c>\nTrue\n</parameter>\n</function>\n</tool_call>",
    ),
    (
        "<|channel> <|tool_call>",
        "<|channel>thought\na<channel|><|tool_call>call:f{a:<|\"|>é\"<|\"|>,b:[1,{\"k\":\"\\n\"}],c:true}<tool_call|>",
    ),
    ("[THINK] [TOOL_CALLS] [ARGS]", "[THINK]a[/THINK]b[TOOL_CALLS]f[ARGS]@"),
    ("[TOOL_CALLS]", "[TOOL_CALLS][{\"name\": \"f\", \"arguments\": @}]"),
    ("<|start_header_id|>ipython \"parameters\": ", "{\"name\": \"f\", \"parameters\": @}"),
    (
        "functions. <|channel|> <|message|>",
        "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary to=functions.f json<|message|>@",
    ),
];
const ARGUMENTS: &str = r#"{"a": "é\"}", "b": [1, {}], "c": true}"#;

/// One for each family. A byte's id is its value.
pub(crate) static TOKENIZERS: LazyLock<[Tokenizer; FAMILIES.len()]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    write_tokenizer(folder.path());
    let mut file: Value = read_json(&folder.path().join("tokenizer.json"));
    for (id, text) in (VOCAB_SIZE..).zip(CONTROLS.split(' ')) {
        let mut token = file["added_tokens"][0].clone();
        (token["id"], token["content"]) = (id.into(), text.into());
        file["added_tokens"].as_array_mut().unwrap().push(token);
    }
    fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    FAMILIES.map(|(signs, _)| {
        let template = format!("{{# tools tool_calls {signs} #}}{CHATML}");
        fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
        Tokenizer::from_folder(&folder).unwrap()
    })
});

static PROMPTS: LazyLock<[Prompt; FAMILIES.len()]> = LazyLock::new(|| {
    let properties = json!({"a": {"type": "string"}, "b": {"type": "array"}, "c": {"type": "boolean"}});
    let mut options = TemplateOptions::default();
    options.tools = vec![Tool::new("f", "", json!({"properties": properties}))];
    TOKENIZERS.each_ref().map(|tokenizer| tokenizer.chat_prompt(&[Message::user("Hi")], &options).unwrap())
});

/// A reply with a call, in each family's format.
pub fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(FAMILIES).map(|(at, (_, reply))| [&[at], reply.replace('@', ARGUMENTS).as_bytes()].concat()).collect()
}

/// Whether `bytes` are a whole reply with a call, once the tokens that its grammar forbids are left out.
pub fn check(bytes: &[u8]) -> bool {
    let Some((&family, reply)) = bytes.split_first() else { return false };
    let family = usize::from(family) % FAMILIES.len();
    let (tokenizer, prompt, mut ids) = (&TOKENIZERS[family], &PROMPTS[family], Vec::new());
    for chunk in reply.utf8_chunks() {
        ids.extend(tokenizer.encode(chunk.valid()).unwrap());
        ids.extend(chunk.invalid().iter().copied().map(u32::from));
    }
    // A caller may do without the grammar.
    calls(tokenizer, prompt, &ids, &["é<".into(), "aab".into()]);

    let mut constraint = prompt.constraint().unwrap();
    ids.retain(|&id| !tokenizer.stop_ids().contains(&id) && constraint.accept(id).unwrap_or(false));
    constraint.accept(IM_END).unwrap_or(false) && check_calls(tokenizer, prompt, &ids) > 0
}

/// The calls of a whole reply that kept to its grammar are to `f`, with an object in JSON. Gives their number.
pub(crate) fn check_calls(tokenizer: &Tokenizer, prompt: &Prompt, ids: &[u32]) -> usize {
    let calls = calls(tokenizer, prompt, ids, &[]);
    for call @ ToolCall { name, arguments, .. } in &calls {
        let is_object = arguments.starts_with('{') && serde_json::from_str::<IgnoredAny>(arguments).is_ok();
        assert!(name == "f" && is_object, "{:?} gives {call:?}", tokenizer.decode(ids));
    }
    calls.len()
}

fn calls(tokenizer: &Tokenizer, prompt: &Prompt, ids: &[u32], stop_strings: &[String]) -> Vec<ToolCall> {
    let (mut decoder, mut calls) = (ReplyDecoder::new(tokenizer, prompt, stop_strings).unwrap(), Vec::new());
    for &id in ids.iter().chain(&[IM_END]) {
        decoder.push(id).calls.iter().for_each(|piece| piece.append_to(&mut calls));
    }
    calls
}
