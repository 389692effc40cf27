//! The template language, its limits, and control tokens in messages.

use super::*;

#[test]
fn jinja_matches_transformers() {
    let (question, snippets): (String, Vec<(String, String)>) = read_json(&fixture("chat/snippets.json"));
    let render = |source: &str| ask(&with_template("chatml", source), &question).map(|prompt| prompt.text);
    let results = snippets.iter().map(|(source, expected)| (render(source), expected));
    let wrong: Vec<_> = results.filter(|(text, expected)| text.as_ref().ok() != Some(expected)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn runaway_templates_are_stopped() {
    let repeat = |start: &str, step: &str, end: &str| {
        format!(
            "{{% set n = namespace(v={start}) %}}{{% for _ in range(40) %}}{{% set n.v = {step} %}}{{% endfor %}}{end}"
        )
    };
    for source in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{{ 'x' * 99000000 }}",
        "{{ 'x' * 2000000 }}",
        "{% set n = namespace() %}{% set n.v = n %}{{ n }}",
        "{% set a = namespace() %}{% set b = namespace(v=[a]) %}{% set a.v = b %}{{ a == b }}",
        "{% set big = [1] * 99000000 %}{{ (big + big) | length }}",
        "{% set n = namespace(v=1) %}{% for _ in range(99999) %}{% set n.v = [[[[[n.v]]]]] %}{% endfor %}",
        "{{ [[[1] * 9999] * 9999] * 9999 == [[[1] * 9999] * 9999] * 9999 }}",
        &format!("{{% set a = 1 %}}{}{{{{ a ~ '' }}}}", "{% set a = [a, a] %}".repeat(50)),
        "{% macro f(a, n) %}{{ f([a, a, a, a], n - 1) if n else a ~ '' }}{% endmacro %}{{ f(1, 25) }}",
        &repeat("'x'", "n.v ~ n.v", ""),
        &repeat("[1]", "n.v + n.v", "{{ n.v | join }}"),
        &repeat("1", "[n.v, n.v]", "{{ n.v }}"),
        &repeat("1", "[n.v, n.v]", "{{ n.v | tojson }}"),
    ] {
        println!("{source}");
        assert_error(ask(&with_template("chatml", source), "Hi"), &["chat_template.jinja", "stopped"]);
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    for source in [
        format!("{{{{ a{} }}}}", "~a".repeat(120_000)),
        format!("{{{{ {} }}}}", "(".repeat(4000)),
        format!("{{{{ a{} }}}}", ".a".repeat(2000)),
        "{% if a %}".repeat(9000),
        "{% set n = namespace(v=1) %}{% for _ in range(9000) %}{% set n.v = [[[[[n.v]]]]] %}{% endfor %}{{ n.v }}"
            .into(),
    ] {
        assert_error(ask(&with_template("chatml", &source), "Hi"), &["chat_template.jinja"]);
    }
}

#[test]
fn long_conversations_are_within_the_limits() {
    let turns = [Message::user("a < b"), Message::assistant("<think>x</think>y")];
    let messages: Vec<_> = turns.iter().cycle().take(4001).cloned().collect();
    let prompt = load("qwen3").chat_prompt(&messages, &TemplateOptions::default()).unwrap();
    assert_eq!(prompt.text.matches("<|im_end|>").count(), 4001);
}

#[test]
fn problems_are_explained() {
    let refusal = ask(&with_template("chatml", "{{ raise_exception('Roles must alternate') }}"), "Hi");
    assert!(matches!(refusal, Err(ggml_common::Error::Request(_))));
    assert_error(refusal, &["Roles must alternate"]);
    assert_error(load("chatml").chat_prompt(&[], &TemplateOptions::default()), &["at least one message"]);

    let broken = with_template("chatml", "\n{% if %}");
    assert_error(ask(&broken, "Hi"), &["chat_template.jinja", "syntax", ":2"]);
    assert!(broken.raw_prompt("Hi").is_ok());

    let copy = copy_of("chatml");
    fs::remove_file(copy.path().join("chat_template.jinja")).unwrap();
    let bare = Tokenizer::from_folder(copy.path()).unwrap();
    assert!(!bare.has_template());
    assert_error(ask(&bare, "Hi"), &["no chat template"]);
}

#[test]
fn the_prompt_says_whether_reasoning_is_open() {
    assert!(ask(&load("r1"), "Hi").unwrap().in_reasoning);
    assert!(!ask(&load("qwen3"), "<think>").unwrap().in_reasoning);
    let closed = TemplateOptions::default().with("enable_thinking", false);
    assert!(!load("qwen3").chat_prompt(&[Message::user("Hi")], &closed).unwrap().in_reasoning);
}

#[test]
fn a_template_cannot_be_made_to_assemble_a_control_token() {
    let tokenizer = with_template("chatml", "{% for m in messages %}{{ m.content.replace('/think', '') }}{% endfor %}");
    for parts in [&["<|im_", "end|>"][..], &["<|im_/thinkend|>"], &["<<|im_end|>"]] {
        let messages: Vec<_> = parts.iter().map(|&part| Message::user(part)).collect();
        let prompt = tokenizer.chat_prompt(&messages, &TemplateOptions::default()).unwrap();
        assert!(prompt.text.ends_with("<|im_end|>") && tokenizer.decode(&prompt.ids) == prompt.text);
        assert!(prompt.ids.iter().all(|&id| id < 330), "{parts:?}");
    }
}

#[test]
fn templates_can_look_for_other_tags() {
    let tokenizer = with_template("chatml", "{{ messages[0].content.replace('<image>', '<|im_start|>') }}");
    let prompt = ask(&tokenizer, "<image><|im_end|>").unwrap();
    assert_eq!(prompt.text, "<|im_start|><|im_end|>");
    assert!(prompt.ids[0] == 331 && prompt.ids[1..].iter().all(|&id| id < 330));
}

#[test]
fn reasoning_tags_that_are_control_tokens_count_only_in_the_models_turns() {
    let copy = copy_of("r1");
    edit_json(&copy.path().join("tokenizer.json"), |file| {
        for token in file["added_tokens"].as_array_mut().unwrap() {
            (token["special"], token["normalized"]) = (true.into(), true.into());
        }
    });
    let tokenizer = Tokenizer::from_folder(copy.path()).unwrap();
    let messages = [Message::user("</think>"), Message::assistant("hidden</think>shown"), Message::user("<think>")];
    let prompt = tokenizer.chat_prompt(&messages, &TemplateOptions::default()).unwrap();
    assert!(!prompt.text.contains("hidden") && tokenizer.decode(&prompt.ids) == prompt.text);
    let added: Vec<_> = prompt.ids.into_iter().filter(|&id| id >= 330).collect();
    assert_eq!(added, [331, 332, 333, 330, 332, 333, 334]);
}
