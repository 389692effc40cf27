//! Calls over the websocket. What a call should give comes from the library, which is held to the `moshi` package.

mod connections;
mod protocol;
#[cfg(unix)]
mod published;

use std::net::TcpStream;

use ggml_audio::{Encoder, Format, OpusReader};
use ggml_models::ggml_rs::testing::{StrictDevice, StrictOptions};
use ggml_models::moshi::{CallOptions, FRAME_SAMPLES, Moshi, SAMPLE_RATE};
use ggml_models::{Device, LoadOptions};
use ggml_serve::{Server, ServerOptions, TalkOptions};
use ggml_test_support::moshi::{Model, write_folder};
use serde_json::Value;
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use crate::{Client, PATIENCE, Running};

pub const GREEDY: &str = "text_temperature=0&audio_temperature=0";

fn load(model: Model, device: Device) -> Moshi {
    let folder = tempfile::tempdir().unwrap();
    write_folder(model, folder.path());
    Moshi::load(folder.path(), &LoadOptions::default().on(device).into()).unwrap()
}

fn strict() -> StrictDevice {
    StrictDevice::new(StrictOptions::default()).unwrap()
}

/// However slow this machine is, nothing is dropped.
fn patient(max_calls: usize) -> TalkOptions {
    let mut options = TalkOptions::default();
    (options.max_calls, options.max_lag) = (Some(max_calls), 10 * PATIENCE);
    options
}

fn serve(moshi: &Moshi, options: &TalkOptions) -> Running {
    Running::new(
        Server::new(ServerOptions::default()).unwrap().with_moshi("owner/tiny", moshi.clone(), options).unwrap(),
    )
}

/// Ogg/Opus of noise, in a piece for each frame. The first has the headers.
pub fn speech(seed: u64, frames: usize) -> Vec<Vec<u8>> {
    let mut encoder = Encoder::new(Format::Opus, SAMPLE_RATE).unwrap();
    let samples = ggml_test_support::seeded::uniform(seed, "speech", frames * FRAME_SAMPLES);
    samples.chunks(FRAME_SAMPLES).map(|frame| encoder.push(frame).unwrap()).collect()
}

/// A whole stream of silence, in packets of 80 ms and 2 bytes: four empty CELT frames. It decodes far faster than any model runs.
pub fn silence(frames: usize) -> Vec<u8> {
    let mut pages = ogg::PacketWriter::new(Vec::new());
    let headers: [&[u8]; 2] = [b"OpusHead\x01\x01\0\0\x80\xbb\0\0\0\0\0", b"OpusTags\0\0\0\0\0\0\0\0"];
    for packet in headers.into_iter().chain(std::iter::repeat_n(&[0xfb, 4][..], frames)) {
        pages.write_packet(packet, 1, ogg::PacketWriteEndInfo::EndPage, 0).unwrap();
    }
    pages.into_inner()
}

/// A call's audio messages and its text.
struct Said {
    audio: Vec<Vec<u8>>,
    text: String,
}

impl PartialEq for Said {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && sound_alike(&self.audio, &other.audio)
    }
}

/// A device may round otherwise in a batch, and a sample's last bit can change a packet of Opus.
fn sound_alike(ours: &[Vec<u8>], theirs: &[Vec<u8>]) -> bool {
    ours == theirs || ggml_test_support::snr_db(&decode(ours).concat(), &decode(theirs).concat()) > 20.0
}

/// The samples of each piece.
pub fn decode(pieces: &[Vec<u8>]) -> Vec<Vec<f32>> {
    let mut reader = OpusReader::new(SAMPLE_RATE).unwrap();
    let samples = |piece: &Vec<u8>| {
        reader.push(piece);
        std::iter::from_fn(|| reader.next_packet().unwrap().map(Vec::from)).flatten().collect()
    };
    pieces.iter().map(samples).collect()
}

/// What one call of the library's gives for `pieces`.
fn alone(moshi: &Moshi, options: &CallOptions, pieces: &[Vec<u8>]) -> Said {
    let (mut call, mut encoder) = (moshi.call(options).unwrap(), Encoder::new(Format::Opus, SAMPLE_RATE).unwrap());
    let replies = decode(pieces).into_iter().map(|heard| call.push(&heard).unwrap());
    let (audio, text): (_, String) = replies.map(|reply| (encoder.push(&reply.samples).unwrap(), reply.text)).unzip();
    assert!(!text.is_empty());
    Said { audio, text }
}

/// Checks that every frame of a long call is answered, and gives `memory` after one minute and after ten.
pub fn ten_minutes(client: Client, memory: impl Fn() -> usize) -> [usize; 2] {
    let (four_seconds, mut caller) = (speech(6, 50), client.dial(""));
    let used = [1, 9].map(|minutes| {
        (0..15 * minutes).for_each(|_| _ = caller.talk(&four_seconds));
        memory()
    });
    let Said { audio, text } = caller.hang_up();
    // An Ogg page's granule position counts its stream's samples at 48 kHz. The first frame has no answer.
    assert_eq!((audio.len(), &audio[7499][6..14]), (7500, &(7499 * 3840u64).to_le_bytes()[..]));
    assert!(text.len() > 7500 && caller.reports.is_empty());
    used
}

/// A client, and all that it has been sent.
pub struct Caller {
    pub socket: WebSocket<TcpStream>,
    pub audio: Vec<Vec<u8>>,
    text: String,
    reports: Vec<Value>,
    has_handshake: bool,
    error: Option<String>,
    close_code: Option<u16>,
}

impl Client {
    /// An error is the status of a refusal.
    fn try_dial(self, query: &str, headers: &[(&'static str, &str)]) -> Result<Caller, u16> {
        let socket = self.upgrade(&format!("/api/chat?{query}"), headers)?;
        let (audio, text, reports) = Default::default();
        Ok(Caller { socket, audio, text, reports, has_handshake: false, error: None, close_code: None })
    }

    pub fn dial(self, query: &str) -> Caller {
        self.try_dial(query, &[]).unwrap()
    }
}

impl Caller {
    pub fn say(&mut self, pieces: &[impl AsRef<[u8]>]) -> &mut Self {
        for piece in pieces {
            self.socket.send(Message::binary([&[1], piece.as_ref()].concat())).unwrap();
        }
        self
    }

    #[track_caller]
    fn read_until(&mut self, holds: impl Fn(&Self) -> bool) -> &mut Self {
        while !holds(self) {
            assert_eq!(self.close_code, None, "the call ended with {:?}", self.error);
            match self.socket.read().unwrap() {
                Message::Binary(bytes) => match (bytes[0], &bytes[1..], self.has_handshake) {
                    (0, [0, 0, 0, 0, 0, 0, 0, 0], false) => self.has_handshake = true,
                    (1, audio, true) => self.audio.push(audio.into()),
                    (2, text, true) => self.text += str::from_utf8(text).unwrap(),
                    (4, json, true) => self.reports.push(serde_json::from_slice(json).unwrap()),
                    (5, text, _) => self.error = Some(str::from_utf8(text).unwrap().into()),
                    other => panic!("{other:?}"),
                },
                Message::Close(frame) => self.close_code = Some(frame.map_or(1005, |frame| frame.code.into())),
                Message::Pong(_) => {}
                other => panic!("{other:?}"),
            }
        }
        self
    }

    #[track_caller]
    fn greeted(mut self) -> Self {
        self.read_until(|caller| caller.has_handshake);
        self
    }

    /// Says some frames, and waits for as many.
    #[track_caller]
    pub fn talk(&mut self, pieces: &[Vec<u8>]) -> &mut Self {
        let wanted = self.audio.len() + pieces.len();
        self.say(pieces).read_until(|caller| caller.audio.len() >= wanted)
    }

    /// Closes in order.
    #[track_caller]
    fn hang_up(&mut self) -> Said {
        self.socket.close(None).unwrap();
        assert_eq!(self.read_until(|caller| caller.close_code.is_some()).error, None);
        Said { audio: self.audio.clone(), text: self.text.clone() }
    }

    #[track_caller]
    pub fn ends(&mut self, code: u16, cause: &str) {
        let error = self.read_until(|caller| caller.close_code.is_some()).error.clone().unwrap_or_default();
        assert!(self.close_code == Some(code) && error.contains(cause), "{:?}: {error}", self.close_code);
    }
}
