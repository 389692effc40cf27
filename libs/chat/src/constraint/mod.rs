//! Holds a reply to a schema, a pattern or its tools, with llguidance.

mod arguments;
mod grammar;
mod lark;
mod limits;
pub(crate) mod shape;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ggml_common::{Error, Result};
use ggml_sampling::Constraint;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

pub(crate) use self::grammar::{Demands, Start};
use self::lark::Lark;
pub use self::limits::MAX_SCHEMA_BYTES;
use self::limits::{check_nesting, check_schema, check_size};
use crate::dialect::MARKERS;
use crate::{Tokenizer, Tool, isolated};

/// For work that no other limit sees.
const DEADLINE: Duration = Duration::from_secs(10);

/// What the answer must be. Reasoning before it stays free.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AnswerFormat {
    /// Anything.
    #[default]
    Text,
    /// JSON that is valid for this JSON Schema.
    Json(Value),
    /// Text that matches this regular expression, as a whole.
    Regex(String),
    /// Text that this grammar derives. It is in llguidance's dialect of Lark.
    Grammar(String),
}

impl AnswerFormat {
    /// Any JSON object.
    pub fn json_object() -> Self {
        Self::Json(json!({"type": "object"}))
    }

    /// From the text of a JSON Schema.
    pub fn parse_schema(schema: &str) -> Result<Self> {
        serde_json::from_str(schema)
            .map(Self::Json)
            .map_err(|error| Error::Request(format!("the schema is not JSON: {error}")))
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Text => "the tools",
            Self::Json(_) => "the schema",
            Self::Regex(_) => "the regular expression",
            Self::Grammar(_) => "the grammar",
        }
    }

    fn check_cost(&self) -> Result<(), String> {
        match self {
            Self::Text => Ok(()),
            Self::Json(schema) => check_size(schema.to_string().len()).and_then(|()| check_schema(schema, schema)),
            Self::Regex(text) | Self::Grammar(text) => check_size(text.len()).and_then(|()| check_nesting(text)),
        }
    }
}

/// llguidance adds a backtrace to a panic that it has caught.
fn summary(error: impl fmt::Display) -> String {
    format!("{:.500}", error.to_string().split("<backtrace>").next().unwrap_or_default().trim())
}

/// A vocabulary as llguidance indexes it.
pub(crate) struct Compiler {
    factory: ParserFactory,
    markers: Vec<(&'static str, u32)>,
    stop_ids: Vec<u32>,
    vocab_size: u32,
}

impl Compiler {
    pub(crate) fn new(tokenizer: &Tokenizer) -> Result<Self, String> {
        if tokenizer.stop_ids().is_empty() {
            return Err("the model has no stop token, so its replies cannot be constrained".into());
        }
        let markers: Vec<_> = MARKERS.iter().filter_map(|&text| Some((text, tokenizer.added_id(text)?))).collect();
        let word = |id: u32| {
            let bytes = tokenizer.token_bytes(id);
            let is_marker = markers.iter().any(|marker| marker.1 == id) || tokenizer.stop_ids().contains(&id);
            if is_marker
                || tokenizer.is_control(id)
                || bytes.is_empty()
                || bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER)
            {
                return [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<[{id}]>").as_bytes()].concat();
            }
            bytes.to_vec()
        };
        // One more id stands for all the stop ids.
        let vocab_size = tokenizer.vocab_size() as u32;
        let words: Vec<_> = (0..=vocab_size).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(vocab_size + 1, vocab_size), &words);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment).map_err(|error| error.to_string())?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, markers, stop_ids: tokenizer.stop_ids().into(), vocab_size })
    }

    pub(crate) fn compile(self: &Arc<Self>, demands: Demands) -> Result<ReplyConstraint> {
        let compiler = self.clone();
        let matchers = isolated::run("the grammar", DEADLINE, move || compiler.matchers(&demands))?;
        let matchers =
            matchers.map_err(|problem| Error::Request(format!("the grammar is too costly: it {problem}")))?;
        Ok(ReplyConstraint { compiler: self.clone(), matchers: matchers.map_err(Error::Request)? })
    }

    /// An answer and a call may start alike, and llguidance's lexer cannot go back. So each has its own matcher.
    fn matchers(&self, demands: &Demands) -> Result<Vec<Matcher>, String> {
        let refusal = |what: &str, problem: String| format!("{what} cannot be enforced: {problem}");
        let mut matchers = Vec::new();
        if !demands.must_call {
            let answer = demands.format.check_cost().and_then(|()| demands.answer(Lark::new(&self.markers)));
            let matcher = answer.and_then(|grammar| self.matcher(grammar));
            matchers.push(matcher.map_err(|problem| refusal(demands.format.name(), problem))?);
        }
        if !demands.tools.is_empty() {
            let bytes = demands.tools.iter().map(|tool| tool.parameters.to_string().len()).sum();
            check_size(bytes).map_err(|problem| refusal("the tools' schemas", problem))?;
            let calls = |tools: &[Tool]| {
                tools.iter().try_for_each(|tool| check_schema(&tool.parameters, &tool.parameters))?;
                self.matcher(demands.calls(Lark::new(&self.markers), tools)?)
            };
            let blame = |problem| match demands.tools.chunks(1).find_map(|one| Some((&one[0].name, calls(one).err()?)))
            {
                Some((name, problem)) => refusal(&format!("the schema of the tool `{name}`"), problem),
                None => refusal("the tools' schemas", problem),
            };
            matchers.push(calls(&demands.tools).map_err(blame)?);
        }
        Ok(matchers)
    }

    /// The first mask is computed now, as that is where a costly grammar shows.
    fn matcher(&self, grammar: TopLevelGrammar) -> Result<Matcher, String> {
        let mut matcher = Matcher::new(self.factory.create_parser(grammar));
        matcher.compute_mask_or_eos().map_err(summary)?;
        Ok(matcher)
    }

    fn permits(&self, matcher: &mut Matcher, id: u32) -> Result<bool> {
        if self.stop_ids.contains(&id) {
            return matcher.is_accepting().map_err(too_costly);
        }
        Ok(id < self.vocab_size && matcher.validate_tokens(&[id]).map_err(too_costly)? == 1)
    }
}

/// What the rest of a reply may be. [`Sampler::constrained`](crate::Sampler::constrained) takes one.
pub struct ReplyConstraint {
    compiler: Arc<Compiler>,
    /// Those that the reply so far agrees with.
    matchers: Vec<Matcher>,
}

fn too_costly(error: impl fmt::Display) -> Error {
    Error::Request(format!("the reply's schema or grammar is too costly: {}", summary(error)))
}

impl Constraint for ReplyConstraint {
    fn accept(&mut self, id: u32) -> Result<bool> {
        let permits = self.matchers.iter_mut().map(|matcher| self.compiler.permits(matcher, id));
        let permits = permits.collect::<Result<Vec<_>>>()?;
        let is_allowed = permits.contains(&true);
        if is_allowed && !self.compiler.stop_ids.contains(&id) {
            let mut permits = permits.into_iter();
            self.matchers.retain(|_| permits.next() == Some(true));
            self.matchers.iter_mut().try_for_each(|matcher| matcher.consume_token(id)).map_err(too_costly)?;
        }
        Ok(is_allowed)
    }

    fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let Compiler { factory, stop_ids, vocab_size, .. } = &*self.compiler;
        let mut allowed = factory.tok_env().tok_trie().alloc_token_set();
        for matcher in &mut self.matchers {
            allowed.or(&matcher.compute_mask_or_eos().map_err(too_costly)?);
        }
        let may_stop = allowed.is_allowed(*vocab_size);
        allowed.disallow_token(*vocab_size);
        stop_ids.iter().filter(|&id| id < vocab_size).for_each(|&id| allowed.set(id as usize, may_stop));
        for (logits, &bits) in logits.chunks_mut(32).zip(allowed.as_slice().iter().chain(std::iter::repeat(&0))) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if bits >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        Ok(())
    }
}

impl Clone for ReplyConstraint {
    /// The copies share no lexer, so one reply's cost does not count against another's limits.
    fn clone(&self) -> Self {
        Self { compiler: self.compiler.clone(), matchers: self.matchers.iter().map(Matcher::deep_clone).collect() }
    }
}

impl fmt::Debug for ReplyConstraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyConstraint").finish_non_exhaustive()
    }
}
