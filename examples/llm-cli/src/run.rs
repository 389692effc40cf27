//! `run`: a conversation, or one answer. Answers go to stdout and reasoning to stderr.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use ggml_models::Error;
use ggml_models::llm::{Chat, FinishReason, Message, ModelSampling, ReplyOptions, Role, RunOptions, Stream};
use ggml_terminal::{note, warn};

use crate::model::ModelArgs;

const SAMPLING: &str = "Sampling";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Answer this once. Without it, each line of stdin is a turn
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Instructions that open the conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the text as it is, with no chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// Print each reply as one line of JSON
    #[arg(long)]
    json: bool,
    /// At the end, print a table of time by op on stderr
    #[arg(long)]
    pub profile: bool,
    /// The most tokens in a reply [default: until the model stops or the context is full]
    #[arg(long, value_name = "TOKENS")]
    max_tokens: Option<usize>,
    /// The most tokens in the conversation, which sizes the cache [default: 4096, or the model's own if less]
    #[arg(long, value_name = "TOKENS")]
    context: Option<usize>,
    /// End a reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,

    /// 0 always takes the likeliest token [default: the model's, or 0.7]
    #[arg(short, long, help_heading = SAMPLING)]
    temperature: Option<f32>,
    /// Draw among this many of the likeliest tokens; 0 is all [default: the model's, or 40]
    #[arg(long, help_heading = SAMPLING)]
    top_k: Option<usize>,
    /// Draw among the likeliest tokens that add up to this probability [default: the model's, or 0.95]
    #[arg(long, help_heading = SAMPLING)]
    top_p: Option<f32>,
    /// Drop tokens less likely than this times the likeliest [default: the model's, or 0]
    #[arg(long, help_heading = SAMPLING)]
    min_p: Option<f32>,
    /// Above 1, makes tokens of the prompt and the reply less likely [default: the model's, or 1]
    #[arg(long, help_heading = SAMPLING)]
    repetition_penalty: Option<f32>,
    /// Lowers a token's logit for each time that it is in the reply
    #[arg(long, default_value_t = 0.0, help_heading = SAMPLING)]
    frequency_penalty: f32,
    /// Lowers a token's logit if it is in the reply
    #[arg(long, default_value_t = 0.0, help_heading = SAMPLING)]
    presence_penalty: f32,
    /// Repeat a result [default: a new one each time]
    #[arg(long, help_heading = SAMPLING)]
    seed: Option<u64>,
    /// Add each token's log-probability to the JSON, with this many of the likeliest tokens
    #[arg(long, value_name = "COUNT", requires = "json", help_heading = SAMPLING)]
    logprobs: Option<usize>,
}

impl Args {
    fn reply_options(&self, model: &ModelSampling) -> Result<ReplyOptions> {
        let mut options = ReplyOptions::default().max_tokens(self.max_tokens);
        options.stop_strings.clone_from(&self.stop);
        let sampling = &mut options.sampling;
        sampling.temperature = self.temperature.or(model.temperature).unwrap_or(0.7);
        sampling.top_k = self.top_k.or(model.top_k).unwrap_or(40);
        sampling.top_p = self.top_p.or(model.top_p).unwrap_or(0.95);
        sampling.min_p = self.min_p.or(model.min_p).unwrap_or(0.0);
        sampling.repetition_penalty = self.repetition_penalty.or(model.repetition_penalty).unwrap_or(1.0);
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.presence_penalty = self.presence_penalty;
        sampling.seed = self.seed;
        sampling.logprobs = self.logprobs;
        sampling.validate()?;
        Ok(options)
    }
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.prompt.as_deref() != Some(""), "the prompt is empty");
    // A wrong flag is refused before a model is downloaded.
    args.reply_options(&ModelSampling::default())?;
    let llm = args.model.load()?;
    let options = args.reply_options(llm.sampling())?;
    let sizes = RunOptions::default().context(args.context);
    if args.raw {
        let mut engine = llm.engine(&sizes.max_sequences(1))?;
        return each_turn(args, |text| show(engine.complete(text, &options)?, args));
    }
    ensure!(llm.tokenizer().has_template(), "{} has no chat template; use --raw", args.model.model.display());
    let mut chat = llm.chat(&sizes)?;
    chat.options = options;
    chat.messages.extend(args.system.iter().map(Message::system));
    each_turn(args, |text| chat_turn(&mut chat, text, args))
}

fn chat_turn(chat: &mut Chat, text: &str, args: &Args) -> Result<()> {
    if args.prompt.is_none() && text.trim() == "/clear" {
        chat.messages.retain(|message| message.role == Role::System);
        return Ok(());
    }
    show(chat.send(text)?, args)
}

/// Answers `--prompt`, or else each line of stdin. A person at a terminal may go on after a refused turn.
fn each_turn(args: &Args, mut answer: impl FnMut(&str) -> Result<()>) -> Result<()> {
    if let Some(prompt) = &args.prompt {
        return answer(prompt);
    }
    let (interactive, mut lines) = (io::stdin().is_terminal(), io::stdin().lines());
    if interactive {
        note(if args.raw { "/exit or Ctrl-D leaves." } else { "/clear starts again; /exit or Ctrl-D leaves." });
    }
    loop {
        if interactive {
            write!(io::stderr(), "> ")?;
        }
        let Some(line) = lines.next() else { return Ok(()) };
        let line = line.context("cannot read the next turn")?;
        let outcome = match line.trim_start_matches('\u{feff}') {
            text if text.trim() == "/exit" => return Ok(()),
            text if text.trim().is_empty() => continue,
            text => answer(text),
        };
        match outcome {
            Err(error) if interactive && matches!(error.downcast_ref(), Some(Error::Request(_))) => {
                note(format_args!("error: {error}"));
            }
            other => other?,
        }
    }
}

fn show(mut stream: Stream<'_>, args: &Args) -> Result<()> {
    let mut out = io::stdout().lock();
    if args.json {
        let reply = stream.finish()?;
        let mut json = serde_json::json!({
            "prompt_ids": reply.prompt_ids,
            "ids": reply.ids,
            "text": reply.text,
            "reasoning": reply.reasoning,
            "finish_reason": reply.finish_reason.as_str(),
        });
        if args.logprobs.is_some() {
            let entries = reply.logprobs.iter().map(|of| serde_json::json!({"logprob": of.chosen, "top": of.top}));
            json["logprobs"] = entries.collect();
        }
        return Ok(writeln!(out, "{json}")?);
    }

    let mut mid_thought = false;
    for chunk in &mut stream {
        let chunk = chunk?;
        write!(io::stderr(), "{}", chunk.reasoning)?;
        mid_thought |= !chunk.reasoning.is_empty();
        if !chunk.text.is_empty() && std::mem::take(&mut mid_thought) {
            note("\n");
        }
        out.write_all(chunk.text.as_bytes()).and_then(|()| out.flush())?;
    }
    writeln!(out)?;
    let reply = stream.finish()?;
    if reply.finish_reason == FinishReason::Length {
        let limit = if Some(reply.ids.len()) == args.max_tokens { "--max-tokens" } else { "the end of the --context" };
        warn(format_args!("the reply ended with the reason `length`: it reached {limit}"));
    }
    Ok(())
}
