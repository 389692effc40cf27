//! A speech model that does what its text says, so that a test controls the timing. What follows each `|` is a warning.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ggml_models::{Error, Request, Result, Speech, SpeechSource, SpeechStats, Tts, TtsInfo};
use ggml_serve::{Server, ServerOptions, SpeechOptions};
use serde_json::{Value, json};

use crate::Running;

struct Puppet(TtsInfo, Arc<AtomicBool>);

struct Act {
    text: String,
    chunks: usize,
    is_released: Arc<AtomicBool>,
}

/// Also gives the flag that ends every `hold`.
pub fn server(options: ServerOptions, slots: usize) -> (Running, Arc<AtomicBool>) {
    let (release, mut speech) = (Arc::new(AtomicBool::new(false)), SpeechOptions::default());
    speech.slots = slots;
    let puppet = Box::new(Puppet(TtsInfo::new("Puppet", 24_000), release.clone()));
    (Running::new(Server::new(options).unwrap().with_tts("puppet", puppet, &speech).unwrap()), release)
}

pub fn act(text: &str) -> Value {
    json!({"input": text, "response_format": "pcm"})
}

impl Tts for Puppet {
    fn info(&self) -> &TtsInfo {
        &self.0
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        let act = Act {
            text: request.text.split('|').next().unwrap().trim_end().into(),
            chunks: 0,
            is_released: self.1.clone(),
        };
        let warnings = request.text.split('|').skip(1).map(String::from).collect();
        Ok(Speech::new(act, &self.0, Instant::now(), warnings))
    }
}

impl SpeechSource for Act {
    fn next_chunk(&mut self, _: &mut SpeechStats, warnings: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        self.chunks += 1;
        sleep(Duration::from_millis(2));
        warnings.extend((self.text == "warn" && self.chunks == 2).then(|| "late".into()));
        Ok(match (self.text.as_str(), self.chunks) {
            ("panic", _) => panic!("the test asked for this panic"),
            ("fail", _) | ("fail late", 3) => return Err(Error::Request("the strings broke".into())),
            ("hold", _) if !self.is_released.load(Ordering::Relaxed) => Some(vec![0.0; 5000]),
            ("flood", ..=80) => Some(vec![0.0; 200_000]),
            ("count", ..30) | (_, ..=2) => Some(vec![0.25; 100]),
            _ => None,
        })
    }
}
