//! Conversations at `/v1/realtime`, with random weights. tests/server has those with published ones.

mod connections;
mod events;
mod turns;

use std::net::TcpStream;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use ggml_models::llm::{Llm, RunOptions};
use ggml_models::whisper::Whisper;
use ggml_models::{Error, LoadOptions, Request, Result, Speech, SpeechSource, SpeechStats, Tts, TtsInfo};
use ggml_serve::{Server, ServerOptions, SpeechOptions, TranscriptionOptions};
use ggml_test_support::{chat, device, llm, whisper};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use crate::{Client, Running, with};

const CONTEXT: usize = 512;
const TRANSCRIBED: &str = "conversation.item.input_audio_transcription.completed";
const AUDIO: &str = "response.output_audio.delta";

/// What a server has besides the language model.
#[derive(Clone, Copy, PartialEq)]
enum With {
    Nothing,
    Whisper,
    /// A speech model too, which takes this many seconds to say anything. With none it fails.
    Speech(usize),
    /// One that draws tokens and has no voice, as Dia.
    RandomVoices,
}

struct Hum(TtsInfo, usize);
struct SecondsLeft(usize);

impl Tts for Hum {
    fn info(&self) -> &TtsInfo {
        &self.0
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        if self.1 == 0 && request.text != "Hello." {
            return Err(Error::Request("the voice is hoarse".into()));
        }
        Ok(Speech::new(SecondsLeft(self.1), &self.0, Instant::now(), Vec::new()))
    }
}

impl SpeechSource for SecondsLeft {
    fn next_chunk(&mut self, _: &mut SpeechStats, _: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        Ok(self.0.checked_sub(1).map(|left| {
            self.0 = left;
            vec![0.25; 24_000]
        }))
    }
}

/// A byte of the language model's prompt is a token.
fn serve(options: ServerOptions, others: With) -> Running {
    let (folder, loading) = (tempfile::tempdir().unwrap(), LoadOptions::default().on(device()));
    llm::write_folder("llama", folder.path());
    chat::write_tokenizer(folder.path());
    // These weights write many an `x` and no space, so the two change places.
    let file = folder.path().join("tokenizer.json");
    let mut tokenizer: Value = ggml_test_support::read_json(&file);
    (tokenizer["model"]["vocab"]["x"], tokenizer["model"]["vocab"]["Ġ"]) = (b' '.into(), b'x'.into());
    std::fs::write(file, tokenizer.to_string()).unwrap();
    let (model, sizes) = (Llm::load(folder.path(), &loading).unwrap(), RunOptions::default().context(CONTEXT));
    let mut server = Server::new(options).unwrap().with_llm("owner/tiny", model, &sizes).unwrap();
    if others != With::Nothing {
        whisper::write_folder(&folder.path().join("ears"));
        let model = Whisper::load(folder.path().join("ears"), &loading).unwrap();
        server = server.with_stt("owner/ears", model, &TranscriptionOptions::default()).unwrap();
    }
    if !matches!(others, With::Nothing | With::Whisper) {
        let mut info = TtsInfo::new("Hum", 24_000);
        info.draws_tokens = others == With::RandomVoices;
        let hum = Box::new(Hum(info, if let With::Speech(seconds) = others { seconds } else { 1 }));
        server = server.with_tts("hum", hum, &SpeechOptions::default()).unwrap();
    }
    Running::new(server)
}

struct Caller {
    socket: WebSocket<TcpStream>,
    events: Vec<Value>,
}

impl Client {
    fn ring(self, query: &str) -> Caller {
        Caller { socket: self.upgrade(&format!("/v1/realtime?{query}"), &[]).unwrap(), events: Vec::new() }
    }

    /// Replies are greedy and short, and audio comes in at the rate of the fixture's speech.
    fn converse(self, turn_detection: Value) -> Caller {
        let input = json!({"format": {"type": "audio/pcm", "rate": 16_000}, "turn_detection": turn_detection});
        let mut caller = self.ring("");
        caller.update(
            json!({"instructions": "Be.", "temperature": 0, "max_output_tokens": 12, "audio": {"input": input}}),
        );
        caller
    }
}

impl Caller {
    fn send(&mut self, kind: &str, fields: Value) -> &mut Self {
        self.socket.send(Message::text(with(&json!({"type": kind}), fields).to_string())).unwrap();
        self
    }

    #[track_caller]
    fn update(&mut self, session: Value) -> Value {
        self.send("session.update", json!({"session": session})).until("session.updated")["session"].take()
    }

    fn write(&mut self, text: &str) -> &mut Self {
        let item = json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]});
        self.send("conversation.item.create", json!({"item": item}))
    }

    fn append(&mut self, bytes: &[u8]) -> &mut Self {
        self.send("input_audio_buffer.append", json!({"audio": BASE64_STANDARD.encode(bytes)}))
    }

    #[track_caller]
    fn respond(&mut self, response: Value) -> Value {
        self.send("response.create", json!({"response": response})).until("response.done")["response"].take()
    }

    #[track_caller]
    fn until(&mut self, kind: &str) -> Value {
        loop {
            let Message::Text(text) = self.socket.read().unwrap() else { continue };
            let event: Value = serde_json::from_str(&text).unwrap();
            self.events.push(event.clone());
            if event["type"] == kind {
                return event;
            }
            assert_ne!(event["type"], "error", "{event}");
        }
    }

    #[track_caller]
    fn fails(&mut self, cause: &str) -> Value {
        let error = self.until("error")["error"].take();
        assert!(error["message"].as_str().unwrap().contains(cause), "{cause}: {error}");
        error
    }

    /// Asserts an error, and gives the code of the close that follows.
    #[track_caller]
    fn ends(&mut self, cause: &str) -> u16 {
        self.fails(cause);
        let Message::Close(Some(frame)) = self.socket.read().unwrap() else { panic!("it stays open") };
        frame.code.into()
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["type"] == kind).collect()
    }
}

/// 1.45 s at 16 kHz.
fn speech() -> Vec<u8> {
    whisper::clip().iter().flat_map(|sample| ((sample * 32_768.0) as i16).to_le_bytes()).collect()
}

fn silence(milliseconds: usize) -> Vec<u8> {
    vec![0; 32 * milliseconds]
}
