//! Times and subtitles, as clients get them.

use std::time::Duration;

use ggml_models::{Mark, Request, Tts};
use serde_json::{Value, json};

use crate::error::{ApiError, ApiResult};

pub fn json(mark: &Mark) -> Option<Value> {
    let seconds = |time: Duration| time.as_millis() as f64 / 1000.0;
    Some(match mark {
        Mark::Chapter(chapter, start) => {
            json!({"type": "chapter", "number": chapter.number, "title": chapter.title, "start": seconds(*start)})
        }
        Mark::Sentence(it) => {
            let word = |word| json!({"word": it.word(word), "start": seconds(word.start), "end": seconds(word.end)});
            json!({
                "type": "sentence",
                "written": it.written,
                "text": it.text,
                "phonemes": it.phonemes,
                "voice": it.voice,
                "pause": seconds(it.pause),
                "start": seconds(it.start),
                "end": seconds(it.end),
                "words": it.words.iter().map(word).collect::<Value>(),
            })
        }
        _ => return None,
    })
}

/// The marks and the warnings of a request, with no audio.
pub fn dry_run(tts: &dyn Tts, request: &Request) -> ApiResult<Value> {
    match tts.speak(request).and_then(|mut speech| speech.samples().map(|_| speech)).map_err(ApiError::refused) {
        Ok(speech) => Ok(
            json!({"marks": speech.marks().iter().filter_map(json).collect::<Value>(), "warnings": speech.warnings()}),
        ),
        Err(ApiError { message, no_words: Some(warnings), .. }) => {
            Ok(json!({"marks": [], "warnings": ([vec![message], warnings].concat())}))
        }
        Err(error) => Err(error),
    }
}
