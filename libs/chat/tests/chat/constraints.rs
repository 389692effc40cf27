//! Constrained replies, drawn from random logits. serde's derived readers and plain code say what is valid.

use std::time::{Duration, Instant};

use ggml_chat::{AnswerFormat, Sampler, SamplingOptions, Tool, ToolChoice};
use ggml_sampling::Random;
use serde::Deserialize;
use serde_json::{Value, json};

use super::dialects::{FAMILIES, GENERIC, QWEN, QWEN_XML, allows, decode, family, offering, with_markers};
use super::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "reading them is the check")]
struct Order {
    item: String,
    size: Size,
    count: u8,
    gift: Option<bool>,
    note: Option<String>,
    code: Option<String>,
    #[serde(default)]
    extras: Vec<Order>,
}

#[derive(Debug, Deserialize)]
enum Size {
    S,
    M,
    #[serde(rename = "Most")]
    Largest,
}

fn order_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "item": {"type": "string"},
            "gift": {"type": "boolean"},
            "size": {"$ref": "#/$defs/size"},
            "count": {"type": "integer", "minimum": 1, "maximum": 200},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "code": {"type": "string", "pattern": "^[A-Z]{2}$"},
            "extras": {"type": "array", "items": {"$ref": "#"}},
        },
        "required": ["item", "size", "count"],
        "additionalProperties": false,
        "$defs": {"size": {"enum": ["S", "M", "Most"]}},
    })
}

fn assert_valid(order: &Order) {
    let is_code = |code: &String| code.len() == 2 && code.bytes().all(|byte| byte.is_ascii_uppercase());
    assert!((1..=200).contains(&order.count) && order.code.iter().all(is_code), "{order:?}");
    order.extras.iter().for_each(assert_valid);
}

/// The ids before the stop, unless it takes too long. Markers, quotes and brackets are favoured, so that texts end.
fn babble(tokenizer: &Tokenizer, prompt: &Prompt, seed: u64) -> Option<Vec<u32>> {
    let mut options = SamplingOptions::OFF;
    options.seed = Some(seed);
    let mut sampler = Sampler::new(&options, &[]).unwrap().constrained(prompt.constraint());
    assert!(!sampler.needs_only(64));
    let (mut random, mut ids) = (Random::new(Some(!seed)), Vec::<u32>::new());
    while ids.len() < 600 {
        // A marker that is not a token must be spelled, which chance alone never does.
        let tail: Vec<u8> = ids.iter().flat_map(|&id| tokenizer.token_bytes(id)).copied().collect();
        let continues = |id: u32| {
            let tags = ["\n</parameter>", "<tool_call>"].map(str::as_bytes);
            tags.iter().any(|tag| (1..tag.len()).any(|at| tail.ends_with(&tag[..at]) && u32::from(tag[at]) == id))
        };
        let favour = |id: u32| match id {
            _ if continues(id) => 9.0,
            256.. => 2.5,
            _ if b"\"]}<\n".contains(&(id as u8)) => 3.0,
            _ => 0.0,
        };
        let logits: Vec<_> = (0..tokenizer.vocab_size() as u32 + 40).map(|id| favour(id) + random.normal()).collect();
        let id = sampler.sample(&logits).unwrap_or_else(|error| panic!("{error}: {}", tokenizer.decode(&ids))).id;
        if tokenizer.stop_ids().contains(&id) {
            return Some(ids);
        }
        ids.push(id);
    }
    None
}

fn demanding(tokenizer: &Tokenizer, format: AnswerFormat) -> Result<Prompt> {
    let mut options = TemplateOptions::default();
    options.format = format;
    tokenizer.chat_prompt(&[Message::user("Hi")], &options)
}

#[test]
fn every_reply_that_ends_is_valid() {
    for signs in FAMILIES {
        let tokenizer = family(signs);
        let (mut answers, mut calls) = (0, 0);
        let order = || AnswerFormat::Json(order_schema());
        for (format, choice) in [
            (order(), ToolChoice::None),
            (order(), ToolChoice::Auto),
            (AnswerFormat::Text, ToolChoice::Auto),
            (AnswerFormat::Text, ToolChoice::Required),
        ] {
            let mut options = offering(&[Tool::new("order", "", order_schema())]);
            (options.format, options.tool_choice) = (format, choice);
            let prompt = tokenizer.chat_prompt(&[Message::user("Hi")], &options).unwrap();
            for ids in (0..12).filter_map(|seed| babble(&tokenizer, &prompt, seed)) {
                let (parts, reply) = (decode(&tokenizer, &prompt, &ids), tokenizer.decode(&ids));
                match options.tool_choice {
                    ToolChoice::None => assert!(parts.calls.is_empty(), "{reply}"),
                    ToolChoice::Required => assert!(!parts.calls.is_empty() && parts.text.is_empty(), "{reply}"),
                    _ => {}
                }
                if parts.calls.is_empty() && options.format != AnswerFormat::Text {
                    assert_valid(&serde_json::from_str(&parts.text).expect(&reply));
                    answers += 1;
                }
                for (name, arguments) in parts.calls {
                    assert_eq!(name, "order");
                    assert_valid(&serde_json::from_value(arguments).expect(&reply));
                    calls += 1;
                }
            }
        }
        assert!(answers >= 5 && calls >= 5, "{signs}: {answers} answers and {calls} calls");
    }
}

#[test]
fn patterns_and_grammars_hold_chats_and_raw_text() {
    let tokenizer = family(GENERIC);
    let is_phone = |text: &str| text.split('-').map(|part| part.parse::<u16>().map(|_| part.len())).eq([Ok(3), Ok(2)]);
    let is_nested = |text: &str| text == format!("{}x{}", "(".repeat(text.len() / 2), ")".repeat(text.len() / 2));
    let cases = [
        (AnswerFormat::Regex("[0-9]{3}-[0-9]{2}".into()), is_phone as fn(&str) -> bool),
        (AnswerFormat::Grammar("start: \"(\" start \")\" | \"x\"".into()), is_nested),
    ];
    for (format, is_valid) in cases {
        let raw = tokenizer.constrain(tokenizer.raw_prompt("Hi").unwrap(), &format).unwrap();
        for prompt in [demanding(&tokenizer, format).unwrap(), raw] {
            for seed in 0..10 {
                let text = decode(&tokenizer, &prompt, &babble(&tokenizer, &prompt, seed).unwrap()).text;
                assert!(is_valid(&text), "{text:?}");
            }
        }
    }
}

#[test]
fn reasoning_is_free_and_must_end_before_the_reply_does() {
    let digit = || AnswerFormat::Regex("[0-9]".into());
    let (optional, opened, closed) = (family(QWEN), with_markers("<think>\n"), with_markers("<think></think>\n"));
    for (tokenizer, reply, is_allowed) in [
        (&optional, "<think>Any {text\n</think>\n\n4", true),
        (&optional, "4", true),
        (&optional, "<think>4", false),
        (&optional, "<think></think>44", false),
        (&opened, "Any text</think>4", true),
        (&opened, "4", false),
        (&closed, "<think></think>4", false),
    ] {
        assert_eq!(allows(tokenizer, &demanding(tokenizer, digit()).unwrap(), reply), is_allowed, "{reply}");
    }
}

#[test]
fn what_cannot_be_enforced_is_named_and_what_is_costly_is_refused_quickly() {
    let (tokenizer, started) = (family(GENERIC), Instant::now());
    let json = AnswerFormat::Json;
    let members = |count: usize| (0..count).map(|n| (n.to_string(), json!({}))).collect::<Value>();
    let many =
        |count: usize| json!({"anyOf": (0..count).map(|n| json!({"required": [n.to_string()]})).collect::<Vec<_>>()});
    for (format, cause) in [
        (json(json!({"type": "array", "uniqueItems": true})), "uniqueItems"),
        (json(json!({"not": {"type": "string"}, "x-guidance": {"lenient": true}})), "not"),
        (json(json!({"oneOf": [{"type": "integer"}, {"type": "number"}]})), "oneOf"),
        (json(json!({"type": "string", "format": "colour"})), "format"),
        (json(json!({"$ref": "other.json"})), "$ref"),
        (json(json!({"type": "integer", "minimum": 2, "maximum": 1})), "minimum"),
        (json(json!({"type": "array", "minItems": 1_000_000_000})), "`minItems`"),
        (json(json!({"multipleOf": 987_654_321})), "`multipleOf` has 9 digits"),
        (json(json!({"properties": members(2000)})), "`properties` has 2000"),
        (json(json!({"patternProperties": members(100)})), "`patternProperties` has 100"),
        (json(json!({"description": "a".repeat(300_000)})), "past the limit"),
        (json(json!({"allOf": vec![many(30); 8]})), "the schema"),
        (json(json!({"$ref": "#"})), "`$ref`"),
        (json(json!(3)), "must be an object"),
        (AnswerFormat::Regex("(a".into()), "the regular expression"),
        (AnswerFormat::Regex("(?=a)".into()), "look-"),
        (AnswerFormat::Grammar("start: missing".into()), "missing"),
        (AnswerFormat::Grammar("root ::= \"a\"".into()), "GBNF"),
        (AnswerFormat::Grammar(format!("start: {}", "(".repeat(200_000))), "nest"),
    ] {
        assert_error(demanding(&tokenizer, format), &["cannot be enforced", cause]);
    }
    assert!(started.elapsed() < Duration::from_secs(20));

    let mut tool = Tool::new("either", "", json!({"properties": {"a": {}}, "minProperties": 1}));
    tool.strict = true;
    assert_error(
        family(QWEN_XML).chat_prompt(&[Message::user("Hi")], &offering(&[tool])),
        &["`either`", "minProperties"],
    );
}

#[test]
fn a_bias_comes_before_the_choice_and_needs_all_the_logits() {
    let biased =
        |bias: &[(u32, f32)]| Sampler::new(&SamplingOptions::greedy(), &[])?.biased(&bias.iter().copied().collect());
    for (bias, id) in [(&[(0, 1.5)][..], 1), (&[(0, 2.5)], 0), (&[(1, f32::NEG_INFINITY), (9, 5.0)], 2)] {
        let mut sampler = biased(bias).unwrap();
        assert!(!sampler.needs_only(64));
        assert_eq!(sampler.sample(&[1.0, 3.0, 2.0]).unwrap().id, id);
    }
    assert_error(biased(&[(7, f32::NAN)]), &["token 7"]);
}
