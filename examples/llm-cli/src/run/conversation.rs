//! Answers turns, and prints the replies.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use ggml_models::llm::{
    AnswerFormat, Chat, Chunk, Engine, FinishReason, Message, Reply, ReplyOptions, Role, Stream, TemplateOptions,
    ToolCall, ToolChoice,
};
use ggml_models::{Cancel, Error, ggml_rs};
use ggml_terminal::{note, warn};

use super::args::Args;

/// A turn is refused without being tokenised, which takes 150 times its size, if it has more bytes than this, and than
/// so many for each token of context.
const MAX_TURN_BYTES: usize = 256 << 10;
const MAX_BYTES_A_TOKEN: usize = 16;

pub struct Conversation<'a> {
    args: &'a Args,
    mode: Mode,
    /// For a user's turn. A model that had to call a tool after each result would never answer.
    tool_choice: ToolChoice,
    /// Those that have come so far, for the calls of the last reply.
    results: Vec<Message>,
}

enum Mode {
    Chat(Chat),
    /// Each turn stands alone.
    Raw(Engine, ReplyOptions, AnswerFormat),
}

pub struct Answer {
    pub reply: Reply,
    /// From the first token to the last. `None` for a reply of one.
    pub tokens_per_second: Option<f64>,
}

impl<'a> Conversation<'a> {
    pub fn open(args: &'a Args, template: TemplateOptions) -> Result<Self> {
        let llm = args.model.load()?;
        let options = args.reply_options(llm.sampling())?;
        let sizes = args.cache.run_options(args.context);
        let tool_choice = template.tool_choice.clone();
        let with = |mode| Self { args, mode, tool_choice, results: Vec::new() };
        if args.raw {
            return Ok(with(Mode::Raw(llm.engine(&sizes.max_sequences(1))?, options, template.format)));
        }
        ensure!(llm.tokenizer().has_template(), "{} has no chat template; use --raw", args.model.model.display());
        let mut chat = llm.chat(&sizes)?;
        chat.options = options;
        chat.template = template;
        chat.messages.extend(args.system.iter().map(Message::system));
        Ok(with(Mode::Chat(chat)))
    }

    pub fn context(&self) -> usize {
        match &self.mode {
            Mode::Chat(chat) => chat.context(),
            Mode::Raw(engine, ..) => engine.context(),
        }
    }

    pub fn clear(&mut self) {
        if let Mode::Chat(chat) = &mut self.mode {
            chat.messages.retain(|message| message.role == Role::System);
        }
        self.results.clear();
    }

    /// The call whose result the next turn is.
    pub fn awaited_call(&self) -> Option<&ToolCall> {
        let Mode::Chat(chat) = &self.mode else { return None };
        chat.messages.last()?.tool_calls.get(self.results.len())
    }

    /// Prints the reply to `text` until it ends or `stop` is raised. `None` if that was before its first token, which
    /// takes the turn back, or if `text` is a result and more are awaited.
    pub fn answer(&mut self, text: &str, stop: &Cancel) -> Result<Option<Answer>> {
        self.check_size(text)?;
        self.results.extend(self.awaited_call().map(|call| Message::tool_result(&call.id, text)));
        if self.awaited_call().is_some() {
            return Ok(None);
        }
        let stream = match &mut self.mode {
            Mode::Raw(engine, options, format) => {
                let tokenizer = engine.llm().tokenizer();
                let prompt = tokenizer.constrain(tokenizer.raw_prompt(text)?, format)?;
                engine.stream(&prompt, options)?
            }
            Mode::Chat(chat) if !self.results.is_empty() => {
                chat.template.tool_choice = ToolChoice::Auto;
                chat.send_all(self.results.drain(..))?
            }
            Mode::Chat(chat) => {
                chat.template.tool_choice = self.tool_choice.clone();
                match chat.make_room(text)? {
                    0 => {}
                    1 => note("the context is nearly full: dropped the oldest turn"),
                    count => note(format_args!("the context is nearly full: dropped the {count} oldest turns")),
                }
                chat.send(text)?
            }
        };
        let answer = generate(stream, stop, !self.args.json)?;
        if let Some(answer) = &answer {
            self.conclude(&answer.reply)?;
        }
        Ok(answer)
    }

    fn check_size(&self, text: &str) -> Result<(), Error> {
        let context = self.context();
        if text.len() <= MAX_TURN_BYTES.max(context.saturating_mul(MAX_BYTES_A_TOKEN)) {
            return Ok(());
        }
        Err(Error::Request(format!("the prompt has {} KiB, and the context holds {context} tokens", text.len() >> 10)))
    }

    fn conclude(&self, reply: &Reply) -> io::Result<()> {
        if self.args.json {
            return writeln!(io::stdout(), "{}", to_json(reply, self.args.logprobs.is_some()));
        }
        let calls = reply.to_message().tool_calls;
        if calls.is_empty() || !reply.text.is_empty() {
            writeln!(io::stdout())?;
        }
        calls.iter().try_for_each(|call| writeln!(io::stdout(), "{}", call_json(call)))?;
        if reply.finish_reason == FinishReason::Length {
            let is_capped = Some(reply.ids.len()) == self.args.max_tokens;
            let limit = if is_capped { "--max-tokens" } else { "the end of the --context" };
            warn(format_args!("the reply ended with the reason `length`: it reached {limit}"));
        }
        Ok(())
    }
}

fn generate(mut stream: Stream<'_>, stop: &Cancel, is_shown: bool) -> Result<Option<Answer>> {
    // Cancelling in mid-step empties the cache, so only the prompt, which can take long, is stopped that way.
    let first = match stop.watch(|| stream.next()) {
        Some(Err(Error::Ggml(ggml_rs::Error::Cancelled))) => return Ok(None),
        first => first,
    };
    let started = Instant::now();
    let mut steps = 0;
    let mut is_reasoning = false;
    for chunk in first.into_iter().chain(&mut stream) {
        let chunk = chunk?;
        steps += 1;
        if is_shown {
            show(&chunk, &mut is_reasoning)?;
        }
        if stop.is_requested() {
            break;
        }
    }
    let tokens_per_second = (steps > 1).then(|| f64::from(steps - 1) / started.elapsed().as_secs_f64());
    Ok(Some(Answer { reply: stream.stop()?, tokens_per_second }))
}

fn show(chunk: &Chunk, is_reasoning: &mut bool) -> io::Result<()> {
    write!(io::stderr(), "{}", chunk.reasoning)?;
    *is_reasoning |= !chunk.reasoning.is_empty();
    if !chunk.text.is_empty() && std::mem::take(is_reasoning) {
        note("\n");
    }
    io::stdout().write_all(chunk.text.as_bytes())?;
    io::stdout().flush()
}

/// Arguments that were cut short stay text.
fn call_json(call: &ToolCall) -> serde_json::Value {
    let arguments = call.arguments.parse().unwrap_or_else(|_| serde_json::Value::from(call.arguments.as_str()));
    serde_json::json!({"name": call.name, "arguments": arguments})
}

fn to_json(reply: &Reply, with_logprobs: bool) -> serde_json::Value {
    let mut json = serde_json::json!({
        "prompt_ids": reply.prompt_ids,
        "ids": reply.ids,
        "text": reply.text,
        "reasoning": reply.reasoning,
        "finish_reason": reply.finish_reason.as_str(),
    });
    if !reply.tool_calls.is_empty() {
        json["tool_calls"] = reply.tool_calls.iter().map(call_json).collect();
    }
    if with_logprobs {
        let entries = reply.logprobs.iter().map(|of| serde_json::json!({"logprob": of.chosen, "top": of.top}));
        json["logprobs"] = entries.collect();
    }
    json
}
