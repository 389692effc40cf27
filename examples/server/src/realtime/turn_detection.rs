//! How long a pause must be to end the user's turn.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{ApiError, ApiResult};

const MAX_MILLISECONDS: u64 = 10_000;
/// Whisper closes nearly everything with a full stop, but no statement ends in one of these.
const DANGLING: [&str; 22] = [
    "a", "an", "and", "because", "but", "er", "for", "from", "hmm", "if", "my", "of", "or", "than", "the", "to", "uh",
    "um", "umm", "which", "with", "your",
];

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TurnDetection {
    r#type: Kind,
    pub create_response: bool,
    pub interrupt_response: bool,
    eagerness: Eagerness,
    silence_duration_ms: u64,
    prefix_padding_ms: u64,
    /// A hint: the detector follows the noise floor.
    threshold: f64,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    ServerVad,
    SemanticVad,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Eagerness {
    Low,
    Medium,
    High,
    Auto,
}

impl Default for TurnDetection {
    fn default() -> Self {
        Self {
            r#type: Kind::SemanticVad,
            create_response: true,
            interrupt_response: true,
            eagerness: Eagerness::Auto,
            silence_duration_ms: 500,
            prefix_padding_ms: 300,
            threshold: 0.5,
        }
    }
}

impl TurnDetection {
    pub fn check(&self, field: &str) -> ApiResult<()> {
        match self.silence_duration_ms.max(self.prefix_padding_ms) {
            ..=MAX_MILLISECONDS => Ok(()),
            time => {
                Err(ApiError::invalid(field, format!("has a time of {time} ms, and the limit is {MAX_MILLISECONDS}")))
            }
        }
    }

    /// What is kept before the start of speech.
    pub fn padding(&self) -> Duration {
        Duration::from_millis(self.prefix_padding_ms)
    }

    /// `transcript` is that of the turn so far, once it is known.
    pub fn wait(&self, transcript: Option<&str>) -> Duration {
        let [question, statement, unfinished] = match (self.r#type, self.eagerness) {
            (Kind::ServerVad, _) => [self.silence_duration_ms; 3],
            (_, Eagerness::High) => [160, 160, 600],
            (_, Eagerness::Medium | Eagerness::Auto) => [160, 500, 1200],
            (_, Eagerness::Low) => [500, 1000, 2400],
        };
        let text = transcript.unwrap_or_default().trim_end_matches([' ', '"', '”', ')']);
        let last_word = text.trim_end_matches(['.', '!']).rsplit(' ').next().unwrap_or_default();
        Duration::from_millis(match text.chars().next_back() {
            Some('?' | '？' | '؟') => question,
            _ if text.ends_with("..") || DANGLING.contains(&last_word) => unfinished,
            Some('.' | '!' | '。' | '！' | '।') => statement,
            _ => unfinished,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_follows_how_finished_the_words_sound() {
        let cases = [
            (160, &["What is it for?", "He asked, \"Why?\"", "你好吗？"][..]),
            (500, &["Tell me a joke.", "Stop!", "I pick plan A."]),
            (1200, &["I would like to.", "Well, um.", "So...", "First of all,", "I think", ""]),
        ];
        let fixed = TurnDetection { r#type: Kind::ServerVad, silence_duration_ms: 321, ..Default::default() };
        for (milliseconds, texts) in cases {
            for &text in texts {
                assert_eq!(TurnDetection::default().wait(Some(text)).as_millis(), milliseconds, "{text}");
                assert_eq!(fixed.wait(Some(text)).as_millis(), 321);
            }
        }
        assert_eq!(TurnDetection::default().wait(None).as_millis(), 1200);
    }
}
