//! Writes a grammar in llguidance's dialect of Lark.

use std::fmt::Write;

use llguidance::api::{GrammarWithLexer, TopLevelGrammar};
use serde_json::{Value, json};

/// Between the tokens of JSON. It is bounded, as a model may otherwise pad its answer for ever.
const JSON_WHITESPACE: &str = r"\x20|\n[\x20\t]{0,32}";
/// Of all the schemas in a grammar. A part of one that has references carries a copy of the whole.
const MAX_SCHEMA_BYTES: usize = 4 << 20;

/// Each method gives an expression to use in later rules.
pub(super) struct Lark<'m> {
    /// The markers that are tokens, which only match as such.
    markers: &'m [(&'static str, u32)],
    rules: String,
    count: usize,
    subgrammars: Vec<GrammarWithLexer>,
    schema_bytes: usize,
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub(super) fn any_of(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", options.into_iter().collect::<Vec<_>>().join(" | "))
}

impl<'m> Lark<'m> {
    pub(super) fn new(markers: &'m [(&'static str, u32)]) -> Self {
        let rules = "ANY: /(?s:.*)/\nSPACE: /\\s*/\n".into();
        Self { markers, rules, count: 0, subgrammars: Vec::new(), schema_bytes: 0 }
    }

    pub(super) fn rule_count(&self) -> usize {
        self.count
    }

    pub(super) fn rule(&mut self, body: &str) -> String {
        self.define("rule", body)
    }

    fn define(&mut self, kind: &str, body: &str) -> String {
        self.count += 1;
        let _ = writeln!(self.rules, "{kind}_{}: {body}", self.count);
        format!("{kind}_{}", self.count)
    }

    /// Whether `text` starts with a marker that is a token.
    pub(super) fn starts_with_token(&self, text: &str) -> bool {
        self.markers.iter().any(|(marker, _)| text.starts_with(marker))
    }

    pub(super) fn literal(&self, text: &str) -> String {
        let found = self.markers.iter().filter_map(|&(marker, id)| Some((text.find(marker)?, marker.len(), id))).min();
        let Some((at, length, id)) = found else { return quoted(text) };
        format!("{} <[{id}]> {}", quoted(&text[..at]), self.literal(&text[at + length..]))
    }

    pub(super) fn any_literal(&self, texts: &[&str]) -> String {
        any_of(texts.iter().map(|text| self.literal(text)))
    }

    /// Any text that contains none of `banned`, and starts with none of `openings` even after whitespace.
    pub(super) fn free_text(&mut self, banned: &[&str], openings: &[String]) -> String {
        let mut body = "/(?s:.+)/".to_string();
        body.extend(banned.iter().map(|text| format!(" & ~(ANY {} ANY)", quoted(text))));
        if !openings.is_empty() {
            let _ = write!(body, " & ~(SPACE {} ANY)", any_of(openings.iter().map(|text| quoted(text))));
        }
        self.define("TEXT", &body) + "?"
    }

    /// [Free text](Self::free_text), and then the first `end`.
    pub(super) fn text_until(&mut self, end: &str, openings: &[String]) -> String {
        let text = self.free_text(&[end], openings);
        if self.starts_with_token(end) {
            return format!("{text} {}", self.literal(end));
        }
        // The lexer is greedy and never goes back, so as a terminal of its own the text would take the start of `end`.
        self.define("TEXT", &format!("{text} {}", quoted(end)))
    }

    pub(super) fn subgrammar(&mut self, grammar: GrammarWithLexer) -> String {
        let name = format!("part_{}", self.subgrammars.len());
        self.subgrammars.push(GrammarWithLexer { name: Some(name.clone()), ..grammar });
        format!("@{name}")
    }

    /// Unless `is_strict`, keywords that llguidance lacks are passed over.
    pub(super) fn json(&mut self, schema: Value, is_strict: bool) -> Result<String, String> {
        let mut schema = match schema {
            Value::Object(_) => schema,
            Value::Bool(_) => json!({"allOf": [schema]}),
            _ => return Err("a schema must be an object".into()),
        };
        self.schema_bytes += schema.to_string().len();
        if self.schema_bytes > MAX_SCHEMA_BYTES {
            return Err("it has too many references".into());
        }
        schema["x-guidance"] = json!({"whitespace_pattern": JSON_WHITESPACE, "lenient": !is_strict});
        Ok(self.subgrammar(GrammarWithLexer::from_json_schema(schema)))
    }

    pub(super) fn finish(self, start: &str) -> TopLevelGrammar {
        let mut grammar = TopLevelGrammar::from_lark(format!("start: {start}\n{}", self.rules));
        grammar.grammars.extend(self.subgrammars);
        grammar
    }
}
