//! What happens to text before BPE, in `tokenizer.json`'s terms, and the names that GGUF has for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// SentencePiece's stand-in for a space.
pub(crate) const SPACE: char = '\u{2581}';

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pipeline {
    pub normalizer: Value,
    pub pre_tokenizer: Value,
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    pub ignore_merges: bool,
    /// By id, for the added tokens that have any.
    pub flags: BTreeMap<u32, Flags>,
}

/// How an added token is matched.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Flags {
    pub single_word: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub normalized: bool,
}

/// The ways to cut words for byte-level BPE.
#[derive(Clone, Copy)]
enum Words {
    Gpt2,
    SmolLm,
    Llama3,
    Qwen2,
}

/// Values of `tokenizer.ggml.pre`. The first of each kind is the one that is written.
const NAMES: [(&str, Words); 7] = [
    ("gpt-2", Words::Gpt2),
    ("smollm", Words::SmolLm),
    ("llama-bpe", Words::Llama3),
    ("llama3", Words::Llama3),
    ("llama-v3", Words::Llama3),
    ("qwen2", Words::Qwen2),
    ("deepseek-r1-qwen", Words::Qwen2),
];

pub(crate) fn supported_names() -> String {
    NAMES.map(|(name, _)| name).join(", ")
}

impl Pipeline {
    /// The byte-level pipeline that GGUF calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let (_, words) = NAMES.into_iter().find(|(known, _)| *known == name)?;
        let bytes = |use_regex: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex});
        let split = |digits: &str| {
            let letters = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+";
            let pattern = [letters, digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"].join("|");
            json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
        };
        let steps = match words {
            Words::Gpt2 => vec![bytes(true)],
            Words::SmolLm => vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)],
            Words::Llama3 => vec![split(r"\p{N}{1,3}"), bytes(false)],
            Words::Qwen2 => vec![split(r"\p{N}"), bytes(false)],
        };
        Some(Self {
            normalizer: if let Words::Qwen2 = words { json!({"type": "NFC"}) } else { Value::Null },
            pre_tokenizer: json!({"type": "Sequence", "pretokenizers": steps}),
            ignore_merges: matches!(words, Words::Llama3),
            flags: BTreeMap::new(),
        })
    }

    /// SentencePiece's, with or without a space before each run of text.
    pub(crate) fn sentencepiece(add_space: bool) -> Self {
        let prepend = add_space.then(|| json!({"type": "Prepend", "prepend": SPACE}));
        let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": SPACE});
        let steps: Vec<_> = prepend.into_iter().chain([replace]).collect();
        Self { normalizer: json!({"type": "Sequence", "normalizers": steps}), ..Self::default() }
    }

    /// GGUF's name for this way of cutting words.
    pub(crate) fn name(&self) -> Option<&'static str> {
        let essence = |pipeline: &Self| -> Vec<Value> {
            let essence = |step: &Value| match step["type"].as_str() {
                Some("ByteLevel") => json!([step["add_prefix_space"] == true, step["use_regex"] != false]),
                _ => step.clone(),
            };
            steps(&pipeline.pre_tokenizer).into_iter().map(essence).collect()
        };
        let is_same = |name: &&str| Self::named(name).is_some_and(|known| essence(&known) == essence(self));
        let is_plain = steps(&self.normalizer).iter().all(|step| step["type"] == "NFC");
        NAMES.into_iter().map(|(name, _)| name).find(is_same).filter(|_| is_plain)
    }

    /// The normalisers and then the pre-tokenisers.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &Value> {
        steps(&self.normalizer).into_iter().chain(steps(&self.pre_tokenizer))
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.steps().any(|step| step["type"] == kind)
    }

    /// Whether a space is put before the text.
    pub(crate) fn adds_space(&self) -> bool {
        self.has("Prepend") || self.steps().any(|step| step["type"] == "Metaspace" && step["prepend_scheme"] != "never")
    }
}

/// The members of a component, with sequences flattened.
pub(crate) fn steps(component: &Value) -> Vec<&Value> {
    match ["normalizers", "pretokenizers", "processors"].iter().find_map(|key| component[key].as_array()) {
        Some(members) => members.iter().flat_map(steps).collect(),
        None if component.is_null() => Vec::new(),
        None => vec![component],
    }
}
