//! `run`: a conversation, or one answer. Answers go to stdout and reasoning to stderr.

mod args;
mod conversation;
mod demands;
mod editor;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use ggml_models::Cancel;
use ggml_models::llm::SamplingOptions;

pub use self::args::Args;
use self::conversation::Conversation;
use crate::input;

pub fn run(args: &Args) -> Result<()> {
    // A wrong flag or file is refused before a model is downloaded.
    args.reply_options(&SamplingOptions::default())?;
    let template = args.demands.template_options()?;
    let prompt = input::prompt(args.prompt_file.as_deref(), args.prompt.as_deref())?;
    let mut conversation = Conversation::open(args, template)?;
    match prompt {
        Some(prompt) => conversation.answer(&prompt, &Cancel::default()).map(drop),
        None if io::stdin().is_terminal() => editor::chat(&mut conversation, !args.no_history),
        None => answer_lines(&mut conversation),
    }
}

/// Takes each line of stdin as a turn.
fn answer_lines(conversation: &mut Conversation) -> Result<()> {
    for (number, line) in (1..).zip(io::stdin().lines()) {
        let line = line.with_context(|| format!("cannot read line {number} of stdin"))?;
        let text = line.trim_start_matches('\u{feff}');
        match text.trim() {
            "" => {}
            "/exit" => break,
            "/clear" => conversation.clear(),
            _ => drop(conversation.answer(text, &Cancel::default())?),
        }
    }
    Ok(())
}
