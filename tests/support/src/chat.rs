//! A tiny tokeniser for tests of whole language models.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

/// The tokens after the 256 bytes, whose ids are their values. The first three are control tokens.
const ADDED: [&str; 5] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"];
/// The id of `<|endoftext|>`, which stops a reply.
pub const END_OF_TEXT: u32 = 256;
/// The id of `<|im_start|>`.
pub const IM_START: u32 = 257;
/// The id of `<|im_end|>`, which stops a reply.
pub const IM_END: u32 = 258;
/// The id of `<think>`.
pub const THINK: u32 = 259;
/// The id of `</think>`.
pub const END_THINK: u32 = 260;
/// The id of two NUL bytes. It is the only merge, and is there because llama.cpp wants one.
pub const MERGED: u32 = 261;
/// How many tokens there are. A model needs at least as many logits.
pub const VOCAB_SIZE: usize = 262;

/// ChatML, with no default system message.
pub const CHATML: &str = "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// Writes `tokenizer.json`, `tokenizer_config.json` with [`CHATML`], and `generation_config.json` unless there is one.
/// Text becomes its bytes, with no BOS.
pub fn write_tokenizer(folder: &Path) {
    let mut stand_ins = ('\u{100}'..).map(String::from);
    let bytes = (0..=255).map(|byte| match byte {
        33..=126 | 161..=172 | 174..=255 => char::from(byte).to_string(),
        _ => stand_ins.next().unwrap(),
    });
    let tokens = bytes.chain(ADDED.map(String::from)).chain(["\u{100}\u{100}".into()]);
    let vocab: Map<String, Value> = tokens.zip((0..).map(Value::from)).collect();
    let added = (END_OF_TEXT..).zip(ADDED).map(|(id, content)| {
        json!({"id": id, "content": content, "special": id < THINK,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": [["\u{100}", "\u{100}"]]},
    });
    let config = json!({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": ADDED[2], "chat_template": CHATML});
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    fs::write(folder.join("tokenizer_config.json"), config.to_string()).unwrap();
    let generation = folder.join("generation_config.json");
    if !generation.exists() {
        fs::write(generation, json!({"eos_token_id": [IM_END, END_OF_TEXT]}).to_string()).unwrap();
    }
}
