//! The input audio buffer, and the turns that are found in it.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use ggml_models::whisper::SAMPLE_RATE;
use ggml_signal::{Resampler, SpeechDetector, SpeechEdge};

use super::codec::Codec;
use super::turn_detection::TurnDetection;
use crate::chat::fresh_id;
use crate::error::{ApiError, ApiResult};

/// Recognition begins after a pause of this length, before it is known whether the turn is over.
const FIRST_PAUSE: Duration = Duration::from_millis(80);
/// Each pause has the whole turn recognised again, so a turn is ended at this length.
const LONGEST_TURN: Duration = Duration::from_secs(60);
/// The most that one event brings, or that waits for the client to commit it.
const LONGEST_BUFFER: Duration = Duration::from_secs(300);
/// Audio is heard in blocks of 20 ms, as the detector's frames are.
const BLOCKS_A_SECOND: usize = 50;

/// Audio at Whisper's rate. Those with the same key have the same speech, and may differ in the silence after it.
#[derive(Clone)]
pub struct Utterance {
    pub key: String,
    pub samples: Arc<Vec<f32>>,
}

impl Utterance {
    pub fn length(&self) -> Duration {
        time_of(self.samples.len() as u64)
    }
}

/// What has been taken from the buffer, to be an item.
pub struct Turn {
    pub item_id: String,
    pub utterance: Utterance,
    /// Whether the server ended it, and so answers it unasked.
    pub is_detected: bool,
    /// It may have been recognised in the pause.
    pub transcript: Option<ApiResult<String>>,
}

/// Speech that has started, and whose turn is not over.
struct Speech {
    item_id: String,
    /// It changes whenever the speech goes on after a pause.
    key: String,
    is_paused: bool,
    transcript: Option<ApiResult<String>>,
}

pub struct Listener {
    codec: Codec,
    /// The first byte of a sample whose second is in the next event.
    odd_byte: Vec<u8>,
    resampler: Resampler,
    detector: SpeechDetector,
    /// The stream from `offset` on. In a turn, that is the turn's start.
    samples: Vec<f32>,
    offset: u64,
    speech: Option<Speech>,
}

impl Listener {
    pub fn new(codec: Codec) -> ApiResult<Self> {
        Ok(Self {
            codec,
            odd_byte: Vec::new(),
            resampler: resampler_from(codec)?,
            detector: SpeechDetector::new(LONGEST_TURN),
            samples: Vec::new(),
            offset: 0,
            speech: None,
        })
    }

    pub fn set_codec(&mut self, codec: Codec) -> ApiResult<()> {
        if codec != self.codec {
            (self.codec, self.odd_byte, self.resampler) = (codec, Vec::new(), resampler_from(codec)?);
        }
        Ok(())
    }

    /// How much has been heard since the session began.
    pub fn position(&self) -> Duration {
        time_of(self.offset + self.samples.len() as u64)
    }

    pub fn is_in_turn(&self) -> bool {
        self.speech.is_some()
    }

    /// Cuts an event's audio into the blocks to [hear](Self::hear). It refuses all if they may not fit.
    pub fn blocks(&mut self, bytes: &[u8], finds_turns: bool) -> ApiResult<Vec<Vec<u8>>> {
        let held = if finds_turns { Duration::ZERO } else { time_of(self.samples.len() as u64) };
        check_length(self.codec, bytes, held)?;
        let (mut bytes, width) = ([&take(&mut self.odd_byte), bytes].concat(), self.codec.bytes_a_sample());
        self.odd_byte = bytes.split_off(bytes.len() / width * width);
        Ok(bytes.chunks(self.codec.rate() as usize / BLOCKS_A_SECOND * width).map(Vec::from).collect())
    }

    /// If a turn starts in this block, gives the id of its item and the time of its start.
    pub fn hear(&mut self, block: &[u8], turns: Option<&TurnDetection>) -> Option<(String, Duration)> {
        let samples = self.resampler.push(&self.codec.decode(block));
        let edges = self.detector.push(&samples);
        self.samples.extend(samples);
        let Some(turns) = turns else {
            // If detection was turned off within a turn, what was recognised of that is out of date.
            self.detector.end_speech();
            self.speech = None;
            return None;
        };
        let (padding, is_paused) = (samples_in(turns.padding()), self.pause() >= FIRST_PAUSE);
        match (&mut self.speech, &edges[..]) {
            (Some(speech), _) => {
                if speech.is_paused && !is_paused {
                    (speech.key, speech.transcript) = (fresh_id(""), None);
                }
                speech.is_paused = is_paused;
            }
            (None, &[SpeechEdge::Start(at), ..]) => {
                self.forget_before(at.saturating_sub(padding));
                let item_id = fresh_id("item_");
                self.speech = Some(Speech { item_id: item_id.clone(), key: fresh_id(""), is_paused, transcript: None });
                return Some((item_id, time_of(self.offset)));
            }
            (None, _) => {
                let end = self.offset + self.samples.len() as u64;
                self.forget_before(end.saturating_sub(padding + SpeechDetector::LOOKBACK as u64));
            }
        }
        None
    }

    /// The turn so far, if it has paused and its words are not known.
    pub fn unrecognised(&self) -> Option<Utterance> {
        let speech = self.speech.as_ref().filter(|speech| speech.is_paused && speech.transcript.is_none())?;
        Some(Utterance { key: speech.key.clone(), samples: self.samples.clone().into() })
    }

    /// It is passed over if the speech has gone on since.
    pub fn recognised(&mut self, key: &str, transcript: ApiResult<String>) {
        if let Some(speech) = self.speech.as_mut().filter(|speech| speech.key == key) {
            speech.transcript = Some(transcript);
        }
    }

    pub fn is_turn_over(&self, turns: &TurnDetection) -> bool {
        self.speech.as_ref().is_some_and(|speech| {
            let transcript = speech.transcript.as_ref().and_then(|result| result.as_deref().ok());
            let has_waited = speech.is_paused && self.pause() >= turns.wait(transcript);
            has_waited || time_of(self.samples.len() as u64) >= LONGEST_TURN
        })
    }

    /// Empties the buffer. `None` if it was empty. A recognition that failed in the pause gets another try.
    pub fn commit(&mut self, is_detected: bool) -> Option<Turn> {
        self.detector.end_speech();
        let (speech, samples) = (self.speech.take(), take(&mut self.samples));
        self.offset += samples.len() as u64;
        let (item_id, key, transcript) = match speech {
            Some(Speech { item_id, key, transcript, .. }) => (item_id, key, transcript.filter(Result::is_ok)),
            None => (fresh_id("item_"), fresh_id(""), None),
        };
        let utterance = Utterance { key, samples: samples.into() };
        (!utterance.samples.is_empty()).then_some(Turn { item_id, utterance, is_detected, transcript })
    }

    fn pause(&self) -> Duration {
        self.detector.pause().unwrap_or_default()
    }

    fn forget_before(&mut self, position: u64) {
        let count = position.saturating_sub(self.offset).min(self.samples.len() as u64);
        self.samples.drain(..count as usize);
        self.offset += count;
    }
}

/// The audio of an item that a client makes whole. Resampling takes time, so this blocks.
pub fn utterance_of(codec: Codec, bytes: &[u8]) -> ApiResult<Utterance> {
    check_length(codec, bytes, Duration::ZERO)?;
    let mut resampler = resampler_from(codec)?;
    let samples = [resampler.push(&codec.decode(bytes)), resampler.finish()].concat();
    Ok(Utterance { key: fresh_id(""), samples: samples.into() })
}

fn check_length(codec: Codec, bytes: &[u8], held: Duration) -> ApiResult<()> {
    if held + Duration::from_secs((bytes.len() / codec.bytes_a_sample()) as u64) / codec.rate() > LONGEST_BUFFER {
        let problem = format!("would make the buffer longer than {LONGEST_BUFFER:?}: commit it in parts");
        return Err(ApiError::invalid("audio", problem).with_code("audio_too_long"));
    }
    Ok(())
}

fn resampler_from(codec: Codec) -> ApiResult<Resampler> {
    Resampler::new(codec.rate(), SAMPLE_RATE).map_err(ApiError::internal)
}

fn time_of(samples: u64) -> Duration {
    Duration::from_secs(samples) / SAMPLE_RATE
}

fn samples_in(time: Duration) -> u64 {
    (time * SAMPLE_RATE).as_secs()
}
