//! The tokens: text, then those that state the task, then one timestamp for each position of the audio and its end.

use std::time::Duration;

use ggml_chat::Tokenizer;
use ggml_common::{Error, Result};
use ggml_files::config_path;
use ggml_rs::{Checkpoint, Value};

use crate::config::Config;
use crate::mel::SAMPLES_PER_POSITION;
use crate::{Language, duration_of};

/// What subtitles put around speakers' names, noises and music, none of which is speech.
const ANNOTATIONS: &str = "\" # ( ) * + / : ; < = > @ [ \\ ] ^ _ ` { | } ~ 「 」 『 』 << >> <<< >>> -- --- -( -[ (' (\" (( )) \
    ((( ))) [[ ]] {{ }} ♪♪ ♪♪♪";
/// These take several tokens, of which the first is theirs alone.
const NOTES: &str = "♩ ♪ ♫ ♬ ♭ ♮ ♯";

#[derive(Debug)]
pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    /// All tokens before this one are text.
    pub(crate) end: u32,
    pub(crate) start: u32,
    pub(crate) translate: u32,
    pub(crate) transcribe: u32,
    pub(crate) previous: u32,
    pub(crate) no_speech: u32,
    pub(crate) first_timestamp: u32,
    /// Tokens of text that are never written.
    pub(crate) suppressed: Vec<u32>,
}

impl Vocabulary {
    pub(crate) fn read(checkpoint: &Checkpoint, config: &Config) -> Result<Self> {
        let path = checkpoint.path();
        let others = 2 + config.languages + 6 + config.audio_positions + 1;
        let Some(text) = config.tokens.checked_sub(others).filter(|&text| text >= 256) else {
            let problem = format!("{} tokens are too few for 256 bytes and {others} special tokens", config.tokens);
            return Err(Error::model(path, problem));
        };
        let end = text as u32;
        let tokenizer = match checkpoint.metadata().get("whisper.tokens").and_then(Value::as_array) {
            Some(listed) if listed.len() < text => {
                return Err(Error::model(path, format!("the file lists {} tokens of text, not {text}", listed.len())));
            }
            Some(listed) => {
                let bytes = |token: &Value| token.as_str().unwrap_or_default().chars().map(|byte| byte as u8).collect();
                Tokenizer::from_ranks(path, &listed[..text].iter().map(bytes).collect::<Vec<_>>())?
            }
            None => {
                let tokenizer = Tokenizer::from_folder(config_path(path).with_file_name(""))?;
                if tokenizer.token_bytes(end) != b"<|endoftext|>" {
                    let problem = format!("the tokeniser does not fit the model: token {end} is not <|endoftext|>");
                    return Err(Error::model(path, problem));
                }
                tokenizer
            }
        };
        let mut suppressed = config.suppressed.clone().map_or_else(|| non_speech(&tokenizer), Ok)?;
        suppressed.retain(|&id| id < end);
        let translate = end + 2 + config.languages as u32;
        Ok(Self {
            tokenizer,
            end,
            start: end + 1,
            translate,
            transcribe: translate + 1,
            previous: translate + 3,
            no_speech: translate + 4,
            first_timestamp: translate + 6,
            suppressed,
        })
    }

    pub(crate) fn language(&self, language: Language) -> u32 {
        self.start + 1 + language.index as u32
    }

    /// `None` unless it is a timestamp.
    pub(crate) fn time(&self, id: u32) -> Option<Duration> {
        id.checked_sub(self.first_timestamp).map(|position| time_of(position as usize))
    }

    /// What it adds to a transcript, which may be part of a character.
    pub(crate) fn bytes(&self, id: u32) -> &[u8] {
        if id < self.end { self.tokenizer.token_bytes(id) } else { &[] }
    }

    /// Special tokens in `text` are left out.
    pub(crate) fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text)?.into_iter().filter(|&id| id < self.end).collect())
    }
}

/// When one of the encoder's positions starts.
pub(crate) fn time_of(position: usize) -> Duration {
    duration_of((position * SAMPLES_PER_POSITION) as u64)
}

/// OpenAI's rule, for files that list no tokens to suppress. Hyphens and apostrophes may stand only inside words.
fn non_speech(tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let symbols = ANNOTATIONS.split(' ').chain(NOTES.split(' '));
    let mut ids = Vec::new();
    for text in symbols.flat_map(|symbol| [symbol.into(), format!(" {symbol}")]).chain([" -".into(), " '".into()]) {
        match tokenizer.encode(&text)?[..] {
            [only] => ids.push(only),
            [first, ..] if NOTES.contains(text.trim()) && tokenizer.token_bytes(first).len() > 1 => ids.push(first),
            _ => {}
        }
    }
    Ok(ids)
}
