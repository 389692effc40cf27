//! The chat at a terminal.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use ggml_models::Error;
use ggml_models::llm::FinishReason;
use ggml_terminal::{catching_ctrl_c, note, warn};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Cmd, Config, DefaultEditor, KeyCode, KeyEvent, Modifiers};

use super::conversation::{Answer, Conversation};

const HISTORY_TURNS: usize = 1000;

const HELP: &str = "\
Enter             send; pasted lines are one turn
Alt-Enter         start a new line
Up, Down, Ctrl-R  recall and search earlier turns
Ctrl-C            stop the reply, or discard what is typed
/clear            forget the conversation
/help             show this
/exit, Ctrl-D     leave";

pub fn chat(conversation: &mut Conversation, keeps_history: bool) -> Result<()> {
    let mut editor = Editor::new(keeps_history.then(history_path).flatten())?;
    note("/help lists the keys and commands; /exit or Ctrl-D leaves.");
    while let Some(text) = editor.read()? {
        match text.trim() {
            "" => {}
            "/exit" => break,
            "/help" => note(HELP),
            "/clear" => {
                conversation.clear();
                note("the conversation is forgotten");
            }
            word if is_command(word) => note(format_args!("there is no command {word}; /help lists them")),
            _ => {
                editor.remember(&text);
                answer(conversation, &text)?;
            }
        }
    }
    Ok(())
}

/// A slash and one word. A turn may well start with a path.
fn is_command(text: &str) -> bool {
    text.strip_prefix('/').is_some_and(|name| name.chars().all(|c| c.is_alphabetic() || c == '?'))
}

/// The chat goes on after a turn that is stopped or refused.
fn answer(conversation: &mut Conversation, text: &str) -> Result<()> {
    match catching_ctrl_c(|stop| conversation.answer(text, stop)) {
        Ok(Some(answer)) => note(summary(&answer, conversation.context())),
        Ok(None) if conversation.awaited_call().is_some() => {}
        Ok(None) => note("\n[stopped before the reply began; Up brings the turn back]"),
        Err(error) if matches!(error.downcast_ref(), Some(Error::Request(_))) => note(format_args!("error: {error}")),
        Err(error) => return Err(error),
    }
    if let Some(call) = conversation.awaited_call() {
        note(format_args!("[type the result of {} {}]", call.name, call.arguments));
    }
    Ok(())
}

fn summary(Answer { reply, tokens_per_second }: &Answer, context: usize) -> String {
    let stopped = if reply.finish_reason == FinishReason::Cancelled { "stopped after " } else { "" };
    let tokens = reply.ids.len();
    let plural = if tokens == 1 { "" } else { "s" };
    let speed = tokens_per_second.map(|speed| format!(", {speed:.1} tokens/s")).unwrap_or_default();
    format!("[{stopped}{tokens} token{plural}{speed}, context {} of {context}]", reply.prompt_ids.len() + tokens)
}

fn history_path() -> Option<PathBuf> {
    Some(choose_native_strategy().ok()?.data_dir().join("ggml-rs/llm-cli-history"))
}

struct Editor {
    lines: DefaultEditor,
    /// `None` once it has failed, so that there is one warning.
    history: Option<PathBuf>,
}

impl Editor {
    fn new(history: Option<PathBuf>) -> Result<Self> {
        // On the terminal itself, so that a redirected stdout gets only the answers.
        let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_TURNS)?.build();
        let mut lines = DefaultEditor::with_config(config)?;
        lines.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        let mut editor = Self { lines, history };
        editor.with_history(|lines, path| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            if path.exists() { lines.load_history(path) } else { Ok(()) }
        });
        Ok(editor)
    }

    /// `None` at Ctrl-D.
    fn read(&mut self) -> Result<Option<String>> {
        loop {
            match self.lines.readline("> ") {
                Err(ReadlineError::Interrupted) => note("/exit or Ctrl-D leaves."),
                Err(ReadlineError::Eof) => return Ok(None),
                line => return line.map(Some).context("cannot read the next turn"),
            }
        }
    }

    /// Saves at once, so that the turn outlives a closed terminal.
    fn remember(&mut self, text: &str) {
        if self.lines.add_history_entry(text).is_ok() {
            self.with_history(|lines, path| lines.append_history(path));
        }
    }

    fn with_history(&mut self, action: impl FnOnce(&mut DefaultEditor, &Path) -> rustyline::Result<()>) {
        let Some(path) = &self.history else { return };
        if let Err(error) = action(&mut self.lines, path) {
            warn(format_args!("this chat's history is not saved: {}: {error}", path.display()));
            self.history = None;
        }
    }
}
