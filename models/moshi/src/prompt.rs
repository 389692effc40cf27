//! What PersonaPlex hears before a call: the voice, a pause, its role as text, and another pause. Every token is given,
//! so many frames pass through the temporal transformer at once, and the depformer is not needed.

use ggml_common::{Error, Result};

use crate::CallOptions;
use crate::config::Config;
use crate::frame::{CODEBOOKS, Codes, OWN, PADDING, STREAMS, Tokens};
use crate::runner::TemporalInput;
use crate::streams::column;
use crate::tokenizer::Tokenizer;
use crate::voice::{Sound, Voice};

/// Mimi's codes for silence, which the model speaks, and for a sine wave, which stands in for the user.
const SILENCE: Codes = [948, 243, 1178, 546, 1736, 1030, 1978, 2008];
const SINE: Codes = [430, 1268, 381, 1611, 1095, 1495, 56, 472];
const PAUSE_FRAMES: usize = 6;
const TAG: &str = "<system>";

#[derive(Default)]
pub(crate) struct Prompt {
    pub(crate) frames: Vec<Tokens>,
    /// Its embeddings, if it has any, take the place of the first columns.
    voice: Option<Voice>,
}

impl Prompt {
    pub(crate) fn new(config: &Config, tokenizer: &Tokenizer, options: &CallOptions) -> Result<Self> {
        let (text, voice) = (options.text_prompt.trim(), options.voice_prompt.clone());
        if !config.is_personaplex {
            return match (text, voice) {
                ("", None) => Ok(Self::default()),
                _ => Err(Error::Request("Moshi takes no text or voice prompt; PersonaPlex does".into())),
            };
        }
        let mut frames = match voice.as_ref().map(Voice::sound) {
            None => Vec::new(),
            Some(Sound::Codes(codes)) => codes.iter().map(|codes| frame(PADDING, codes)).collect(),
            Some(Sound::Embedded { values, width, last }) => {
                if (*width, config.delay) != (config.temporal.width, 1) {
                    return Err(Error::Request(format!(
                        "the voice is for a model of width {width} with an acoustic delay of 1, not of {} with {}",
                        config.temporal.width, config.delay
                    )));
                }
                [&vec![[0; STREAMS]; values.len() / width - 1][..], last].concat()
            }
        };
        let words = match text {
            "" => Vec::new(),
            _ if text.starts_with(TAG) && text.ends_with(TAG) => tokenizer.encode(text)?,
            _ => tokenizer.encode(&format!("{TAG} {text} {TAG}"))?,
        };
        let pause = [PADDING; PAUSE_FRAMES];
        frames.extend([&pause[..], &words, &pause].concat().into_iter().map(|token| frame(token, &SILENCE)));

        if frames.len() > config.context {
            let (count, most) = (frames.len(), config.context);
            return Err(Error::Request(format!(
                "the prompts take {count} frames, and the model remembers only {most}"
            )));
        }
        let mut tokens = frames.iter().flat_map(|frame| frame.iter().enumerate());
        if let Some((stream, token)) = tokens.find(|&(stream, &token)| token >= config.start_token(stream)) {
            let count = config.start_token(stream);
            return Err(Error::Request(format!("the prompt has token {token} in stream {stream}, which has {count}")));
        }
        Ok(Self { frames, voice })
    }

    /// The columns to hear before the first step, which reads the last one.
    pub(crate) fn columns(&self) -> usize {
        self.frames.len().saturating_sub(1)
    }

    /// Calls `hear` with up to `most` columns from `position` on, and gives their number.
    pub(crate) fn portion<E>(
        &self,
        config: &Config,
        (position, most): (usize, usize),
        hear: impl FnOnce(TemporalInput) -> Result<(), E>,
    ) -> Result<usize, E> {
        match self.voice.as_ref().map(Voice::sound) {
            Some(Sound::Embedded { values, width, .. }) if position * width < values.len() => {
                let count = most.min(values.len() / width - position);
                hear(TemporalInput::Embedded(&values[position * width..][..count * width])).map(|()| count)
            }
            _ => {
                let places = position..self.columns().min(position + most);
                let columns: Vec<_> = places.map(|at| column(config, at, |number| &self.frames[number])).collect();
                hear(TemporalInput::Columns(&columns)).map(|()| columns.len())
            }
        }
    }
}

fn frame(text: u32, own: &Codes) -> Tokens {
    let mut frame = [text; STREAMS];
    frame[1..=CODEBOOKS].copy_from_slice(own);
    frame[OWN..].copy_from_slice(&SINE);
    frame
}
