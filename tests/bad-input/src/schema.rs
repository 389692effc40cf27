//! Compiles a tool's schema, as a client sends it, and writes a call at random within it. The first byte picks the model's
//! family, and the second the draws.

use ggml_chat::{Constraint, Message, TemplateOptions, Tool, ToolChoice};
use ggml_test_support::seeded;

use crate::reply::{TOKENIZERS, check_calls};

const MAX_TOKENS: usize = 300;

/// Each shape that has a notation of its own, for JSON, XML and Gemma's.
pub fn seeds() -> Vec<Vec<u8>> {
    let schemas = [
        r#"{"properties":{"a":{"type":"string"},"b":{"type":"boolean"},"c":{"enum":["x","y"]}},"required":["a","b"]}"#,
        r#"{"properties":{"a":{"type":"array","items":{"anyOf":[{"type":"string"},{"type":"null"}]}}},"required":["a"]}"#,
        r##"{"properties":{"a":{"$ref":"#/$defs/b"}},"$defs":{"b":{"type":"object","properties":{"c":{"const":1}}}}}"##,
    ];
    (0..3).flat_map(|family| schemas.map(|schema| [&[family, 0], schema.as_bytes()].concat())).collect()
}

/// Whether `bytes` are a schema for which a call came to its end.
pub fn check(bytes: &[u8]) -> bool {
    let [family, seed, schema @ ..] = bytes else { return false };
    let Ok(schema) = serde_json::from_slice(schema) else { return false };
    let tokenizer = &TOKENIZERS[usize::from(*family) % TOKENIZERS.len()];
    let mut options = TemplateOptions::default();
    (options.tools, options.tool_choice) = (vec![Tool::new("f", "", schema)], ToolChoice::Named("f".into()));
    let Ok(prompt) = tokenizer.chat_prompt(&[Message::user("Hi")], &options) else { return false };

    // Whatever ends something is likelier, or free text would go on for ever.
    let ends = |id| matches!(tokenizer.token_bytes(id), [b'"' | b']' | b'}'] | [_, _, _, ..]);
    let (mut constraint, mut ids) = (prompt.constraint().unwrap(), Vec::new());
    while ids.len() < MAX_TOKENS {
        let mut logits = seeded::uniform(u64::from(*seed) << 32 | ids.len() as u64, "logits", tokenizer.vocab_size());
        (0..).zip(&mut logits).filter(|&(id, _)| ends(id)).for_each(|(_, logit)| *logit += 0.5);
        // Text in XML ends at a tag that is spelled in bytes.
        let end = b"\n</parameter>";
        let written: Vec<u8> = ids.iter().rev().take(end.len()).rev().map(|&id| id as u8).collect();
        let spelled = (0..end.len()).rfind(|&count| written.ends_with(&end[..count])).unwrap();
        logits[usize::from(end[spelled])] += if spelled == 0 { 0.5 } else { 3.0 };
        if constraint.mask(&mut logits).is_err() {
            return false;
        }
        let allowed = (0..).zip(logits).filter(|(_, logit)| logit.is_finite());
        let Some((id, _)) = allowed.max_by(|a, b| a.1.total_cmp(&b.1)) else { return false };
        if tokenizer.stop_ids().contains(&id) {
            assert_eq!(check_calls(tokenizer, &prompt, &ids), 1, "{:?}", tokenizer.decode(&ids));
            return true;
        }
        let Ok(is_accepted) = constraint.accept(id) else { return false };
        assert!(is_accepted, "the mask allows {id} after {:?}", tokenizer.decode(&ids));
        ids.push(id);
    }
    false
}
