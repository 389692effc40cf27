//! Speaks a reply while it is written, one piece at a time, and notes when each word is said.

use std::collections::VecDeque;
use std::future::pending;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use ggml_models::{Mark, Request, Sentence, SpeechEvent};
use ggml_signal::{Resampler, Stretch};

use super::clauses::next_piece;
use super::codec::Codec;
use super::settings::Settings;
use super::spoken::Spoken;
use crate::error::{ApiError, ApiResult};
use crate::queue::Mailbox;
use crate::speech::SpeechService;

/// What a model would have left between two sentences of one request.
const SENTENCE_PAUSE: Duration = Duration::from_millis(150);
const DELTAS_A_SECOND: usize = 5;

/// More of the transcript, and of the audio. Either may be empty.
pub struct Delta {
    pub text: String,
    pub audio: String,
    pub length: Duration,
}

/// The piece that the model is saying.
struct Piece {
    mailbox: Mailbox<SpeechEvent>,
    /// Its place in the model's audio.
    start: Duration,
    /// How far into the text its words have been found.
    found: usize,
}

pub struct Speaker {
    tts: Arc<SpeechService>,
    request: Request,
    codec: Codec,
    /// For a model that has no speed of its own.
    stretch: Option<Stretch>,
    stretch_speed: f64,
    resampler: Resampler,
    /// The text that is in no piece yet.
    unsaid: String,
    /// That of the piece, until its audio begins.
    unannounced: String,
    piece: Option<Piece>,
    /// The model's samples that are yet to be sent, and the count of all.
    samples: VecDeque<f32>,
    generated: u64,
    pub spoken: Spoken,
}

impl Speaker {
    pub fn new(tts: &Arc<SpeechService>, settings: &Settings) -> ApiResult<Self> {
        let (output, rate) = (&settings.audio.output, tts.info().sample_rate);
        let stretch_speed = if tts.info().takes_speed { 1.0 } else { output.speed };
        Ok(Self {
            tts: tts.clone(),
            request: settings.speech_request(tts)?,
            codec: output.format,
            stretch: Stretch::new(rate, stretch_speed).filter(|_| stretch_speed != 1.0),
            stretch_speed: stretch_speed.into(),
            resampler: Resampler::new(rate, output.format.rate()).map_err(ApiError::internal)?,
            unsaid: String::new(),
            unannounced: String::new(),
            piece: None,
            samples: VecDeque::new(),
            generated: 0,
            spoken: Spoken::default(),
        })
    }

    pub fn write(&mut self, text: &str) {
        self.unsaid += text;
    }

    /// `None` once the reply `is_written` and all of it has been said. Nothing is lost if the future is dropped.
    pub async fn next(&mut self, is_written: bool) -> ApiResult<Option<Delta>> {
        loop {
            if !self.samples.is_empty() || (self.piece.is_none() && !self.unannounced.is_empty()) {
                let count = self.samples.len().min(self.rate() as usize / DELTAS_A_SECOND);
                let samples: Vec<_> = self.samples.drain(..count).collect();
                return Ok(Some(self.delta(samples, false)));
            }
            if let Some(piece) = &mut self.piece {
                match piece.mailbox.next().await {
                    Ok((_, SpeechEvent::Audio(_, samples))) => self.add(samples),
                    Ok((_, SpeechEvent::Mark(_, Mark::Sentence(sentence)))) => self.cue_words(&sentence),
                    Ok((_, SpeechEvent::Finished(..))) | Err(ApiError { no_words: Some(_), .. }) => self.end_piece(),
                    Ok(_) => {}
                    Err(error) => return Err(error),
                }
                continue;
            }
            // Dia makes up a voice for each request that has none, so then the reply must be one request.
            let keeps_voice = self.request.voice.is_some() || !self.tts.info().draws_tokens;
            match keeps_voice.then(|| next_piece(&self.unsaid, self.generated == 0)).flatten() {
                Some(length) => self.begin_piece(length)?,
                None if !is_written => pending().await,
                None if !self.unsaid.is_empty() => self.begin_piece(self.unsaid.len())?,
                None if self.spoken.is_whole => return Ok(None),
                None => {
                    self.spoken.is_whole = true;
                    return Ok(Some(self.delta(Vec::new(), true)));
                }
            }
        }
    }

    fn begin_piece(&mut self, length: usize) -> ApiResult<()> {
        self.unannounced = self.unsaid.drain(..length).collect();
        let mut request = self.request.clone();
        request.text = self.unannounced.replace(|c: char| c.is_control() && !c.is_whitespace(), " ");
        self.piece = Some(Piece { mailbox: self.tts.say(request)?, start: self.now(), found: self.spoken.text.len() });
        Ok(())
    }

    /// A sentence has its words as they were written, less their markup, so each is sought after the one before.
    fn cue_words(&mut self, sentence: &Sentence) {
        let Some(piece) = &mut self.piece else { return };
        let text = [&*self.spoken.text, &self.unannounced].concat();
        for word in &sentence.words {
            let Some(at) = text[piece.found..].find(sentence.word(word)) else { continue };
            piece.found += at + sentence.word(word).len();
            let punctuation = text[piece.found..].split(|c: char| c.is_alphanumeric() || c.is_whitespace()).next();
            let time = (piece.start + word.end).div_f64(self.stretch_speed);
            self.spoken.cues.push((time, piece.found + punctuation.map_or(0, str::len)));
        }
    }

    fn end_piece(&mut self) {
        let end = self.spoken.text.len() + self.unannounced.len();
        self.spoken.cues.push((self.now().div_f64(self.stretch_speed), end));
        let has_spoken = self.piece.take().is_some_and(|piece| piece.start < self.now());
        let is_sentence = self.spoken.text.ends_with('\n') || self.spoken.text.trim_end().ends_with(['.', '!', '?']);
        if has_spoken && is_sentence && !self.unsaid.is_empty() {
            self.add(vec![0.0; (SENTENCE_PAUSE * self.rate()).as_secs() as usize]);
        }
    }

    fn add(&mut self, samples: Vec<f32>) {
        self.generated += samples.len() as u64;
        self.samples.extend(samples);
    }

    fn delta(&mut self, samples: Vec<f32>, is_last: bool) -> Delta {
        let stretched = |stretch: &mut Stretch| if is_last { stretch.finish() } else { stretch.push(&samples) };
        let mut samples = self.resampler.push(&self.stretch.as_mut().map(stretched).unwrap_or(samples));
        if is_last {
            samples.extend(self.resampler.finish());
        }
        let (text, length) =
            (take(&mut self.unannounced), Duration::from_secs(samples.len() as u64) / self.codec.rate());
        self.spoken.text += &text;
        self.spoken.length += length;
        Delta { text, audio: self.codec.encode(&samples), length }
    }

    fn rate(&self) -> u32 {
        self.tts.info().sample_rate
    }

    fn now(&self) -> Duration {
        Duration::from_secs(self.generated) / self.rate()
    }
}
