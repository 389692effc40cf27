//! The grammars of whole replies: free reasoning, and then an answer or calls.

use llguidance::api::{GrammarWithLexer, TopLevelGrammar};

use super::AnswerFormat;
use super::arguments::arguments;
use super::lark::{Lark, any_of};
use crate::Tool;
use crate::dialect::{Dialect, harmony};

/// How a reply starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// It continues raw text.
    Raw,
    /// The prompt has closed the reasoning.
    AfterReasoning,
    /// The model may open it.
    BeforeReasoning,
    /// The prompt has opened it.
    InReasoning,
}

/// What a reply may be.
pub(crate) struct Demands {
    pub dialect: Dialect,
    pub start: Start,
    pub format: AnswerFormat,
    /// Those that may be called.
    pub tools: Vec<Tool>,
    pub must_call: bool,
    pub allows_several_calls: bool,
}

impl Demands {
    /// A reply that calls nothing.
    pub(super) fn answer(&self, mut lark: Lark) -> Result<TopLevelGrammar, String> {
        let Dialect { is_harmony, calls, .. } = self.dialect;
        let body = match &self.format {
            AnswerFormat::Text if is_harmony => lark.free_text(&[harmony::END], &[]),
            AnswerFormat::Text if calls.open.is_empty() => {
                lark.free_text(&[], &[self.dialect.call_openings(&self.tools), self.late_reasoning()].concat())
            }
            AnswerFormat::Text => lark.free_text(&[calls.open], &self.late_reasoning()),
            AnswerFormat::Json(schema) => lark.json(schema.clone(), true)?,
            AnswerFormat::Regex(pattern) => lark.subgrammar(GrammarWithLexer::from_regex(pattern)),
            AnswerFormat::Grammar(text) if text.lines().any(|line| line.starts_with("root ::=")) => {
                return Err("it is in GBNF, and must be in Lark".into());
            }
            AnswerFormat::Grammar(text) => lark.subgrammar(GrammarWithLexer::from_lark(text.clone())),
        };
        let header = lark.literal(if is_harmony && self.start != Start::Raw { harmony::ANSWER } else { "" });
        let start = format!("{} {header} {body}", self.reasoning(&mut lark));
        Ok(lark.finish(&start))
    }

    /// A reply that calls some of `tools`.
    pub(super) fn calls(&self, mut lark: Lark, tools: &[Tool]) -> Result<TopLevelGrammar, String> {
        let syntax = self.dialect.calls;
        let mut options = Vec::new();
        for tool in tools {
            let arguments = arguments(&mut lark, tool, syntax.notation)?;
            options.push(format!("{} {} {arguments}", lark.literal(&tool.name), lark.any_literal(syntax.after_name)));
        }
        let call = format!("{} {}", any_of(options), lark.literal(syntax.close));
        let call = lark.rule(&call);
        // Whole literals, as the lexer would not end a short one that a longer one starts with.
        let before_name = |lead: &str| lark.literal(&[lead, syntax.before_name].concat());
        let first = any_of(syntax.leads.iter().map(|lead| before_name(lead)));
        let more = syntax.separator.filter(|_| self.allows_several_calls);
        let more = more.map(|separator| format!("({} {call})*", before_name(separator))).unwrap_or_default();

        let may_speak_first = !self.must_call && self.format == AnswerFormat::Text;
        let open = if may_speak_first && self.dialect.is_harmony {
            let text = lark.text_until(harmony::END, &[]);
            format!("({} {text} {})?", lark.literal(harmony::PREAMBLE), lark.literal(harmony::NEXT))
        } else if may_speak_first && !syntax.open.is_empty() {
            lark.text_until(syntax.open, &self.late_reasoning())
        } else {
            lark.literal(syntax.open)
        };
        let reasoning = self.reasoning(&mut lark);
        let start = format!("{reasoning} {open} {first} {call} {more} {}", lark.literal(syntax.end));
        Ok(lark.finish(&start))
    }

    fn reasoning(&self, lark: &mut Lark) -> String {
        let Dialect { open_reasoning, close_reasoning, is_harmony, .. } = self.dialect;
        let text = lark.text_until(close_reasoning, &[]);
        let gap = if is_harmony { lark.literal(harmony::NEXT) } else { r"/\n{1,2}/?".into() };
        match self.start {
            Start::InReasoning => format!("{text} {gap}"),
            // A model that has no token for it was not trained to reason.
            Start::BeforeReasoning if is_harmony || lark.starts_with_token(open_reasoning) => {
                format!("({} {text} {gap})?", lark.literal(open_reasoning))
            }
            _ => String::new(),
        }
    }

    /// Free text must not start so, or the decoder would take it for reasoning.
    fn late_reasoning(&self) -> Vec<String> {
        vec![self.dialect.open_reasoning.into()]
    }
}
