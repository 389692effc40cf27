//! What happens to text before BPE, in `tokenizer.json`'s terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pretokenizers::{self, DIGIT, GPT2, PreTokenizer};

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

impl Pipeline {
    /// The one that a GGUF means by a pre-tokeniser's name.
    pub(super) fn byte_level(known: &PreTokenizer) -> Self {
        let split =
            |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let steps: Vec<_> = known.patterns.iter().map(split).chain([bytes]).collect();
        Self {
            normalizer: if known.nfc { json!({"type": "NFC"}) } else { Value::Null },
            pre_tokenizer: json!({"type": "Sequence", "pretokenizers": steps}),
            ignore_merges: known.ignore_merges,
            flags: BTreeMap::new(),
        }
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
        let is_plain = steps(&self.normalizer).iter().all(|step| step["type"] == "NFC");
        let patterns = self.patterns().filter(|_| is_plain)?;
        let alike = pretokenizers::ALL.iter().filter(|known| patterns == known.patterns);
        alike.min_by_key(|known| known.ignore_merges != self.ignore_merges).map(|known| known.names[0])
    }

    /// The patterns that cut words, if that is all that happens before bytes are spelled.
    fn patterns(&self) -> Option<Vec<String>> {
        let steps = steps(&self.pre_tokenizer);
        let (last, cuts) = steps.split_last()?;
        if last["type"] != "ByteLevel" || last["add_prefix_space"] == true {
            return None;
        }
        let pattern = |step: &&Value| match (step["type"].as_str()?, step["behavior"].as_str()) {
            ("Digits", _) if step["individual_digits"] == true => Some(DIGIT.to_owned()),
            // Exports from tiktoken drop what does not match, and their patterns match everything.
            ("Split", Some(behavior)) if behavior == "Isolated" || behavior == "Removed" && step["invert"] == true => {
                Some(step["pattern"]["Regex"].as_str()?.replace('\r', r"\r").replace('\n', r"\n"))
            }
            _ => None,
        };
        cuts.iter().map(pattern).chain((last["use_regex"] != false).then(|| Some(GPT2.to_owned()))).collect()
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
