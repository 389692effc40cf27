//! What Dia says in one go: which words, after what audio, and for how long at most.
//!
//! Left to itself, Dia picks new voices each time. So the piece in which a speaker is first heard is kept, and later ones
//! go on from it. Prompting with the latest piece instead would let the voices drift.

use std::time::Duration;

use ggml_common::{Error, Result};
use ggml_document::Chapter;
use ggml_speech::Request;

use crate::config::Config;
use crate::reader::{Cut, Reader};
use crate::runner::Extent;
use crate::text::{TAGS, first_tag, ids, join};
use crate::voice::Spoken;

// Speech has about 15 bytes and 86 frames a second. Dia's authors advise 5 to 20 seconds at a time.
/// The most in a text that is not split.
const WHOLE_BYTES: usize = 300;
const PIECE_BYTES: usize = 200;
/// The most in a piece that later ones will be prompted with.
const KEPT_BYTES: usize = 120;
const SHORT_BYTES: usize = 40;
/// More than this does not fit in Dia's 35 seconds at a natural pace.
const RUSHED_BYTES: usize = 600;
const FRAMES_A_SECOND: usize = 86;
/// Frames a byte: in the fastest, usual and slow speech, and beyond which Dia must be rambling.
const FASTEST: usize = 2;
pub(crate) const USUAL: usize = 6;
const SLOW: usize = 8;
const RAMBLING: usize = 10;

/// The least room that is worth cutting pieces for.
const FEWEST_BYTES: usize = 16;

pub(crate) struct Piece {
    pub(crate) words: String,
    /// The ids of the prompt's words, and then of these.
    pub(crate) text: Vec<u32>,
    pub(crate) prompt: Vec<Vec<u32>>,
    /// The tokens before which it may not end, and at which it must.
    pub(crate) min_tokens: usize,
    pub(crate) max_tokens: usize,
    pub(crate) chapter: Option<Chapter>,
    /// The silence before it, and after it.
    pub(crate) lead: Duration,
    pub(crate) pause: Duration,
}

pub(crate) struct Pieces {
    reader: Reader,
    /// All the words, if they make just one piece.
    whole: Option<Cut>,
    voice: Option<Spoken>,
    kept: Vec<Spoken>,
    asked_tokens: Option<usize>,
    fewest_tokens: usize,
    room: Extent,
    pub(crate) is_split: bool,
    pub(crate) warnings: Vec<String>,
}

impl Pieces {
    /// `room` has the longest audio and text that there can be at once.
    pub(crate) fn new(config: &Config, request: &Request, room: Extent) -> Result<Self> {
        let (refuse, fewest_tokens) = (|problem| Err(Error::Request(problem)), config.fewest_tokens());
        let voice = Spoken::of_request(request, config)?;
        let (transcript, heard) = voice.as_ref().map_or(("", 0), |voice| (&voice.words, voice.frames.len()));
        let (bytes, tokens) = (room.text.saturating_sub(ids(transcript).len() + 3), room.audio.saturating_sub(heard));
        if let Some(asked) = request.max_tokens.filter(|&asked| asked < fewest_tokens) {
            return refuse(format!("max-tokens is {asked}, but Dia needs at least {fewest_tokens} to give one frame"));
        }
        if tokens < fewest_tokens {
            return refuse(format!(
                "there is room for {} tokens, too few to speak after {heard} of a voice",
                room.audio
            ));
        }
        let too_many = request.max_tokens.filter(|&asked| asked > tokens);
        let mut warnings =
            Vec::from_iter(too_many.map(|asked| format!("max-tokens is {asked}, but Dia generates at most {tokens}")));
        let mut reader = Reader::new(request, first_tag(transcript).unwrap_or(TAGS[0]), &mut warnings)?;
        if reader.bytes_left() == 0 {
            return Err(Error::NoWords { problem: "the prompt has no words".into(), warnings });
        }

        let is_exact = !request.is_document && first_tag(&request.text).is_some() && reader.is_verbatim(&request.text);
        let whole = if is_exact && ids(&join([transcript, &request.text])).len() <= room.text {
            Some(Cut { words: request.text.clone(), ..Cut::default() })
        } else {
            (reader.is_one_run() && reader.bytes_left() <= WHOLE_BYTES.min(bytes).min(FEWEST_BYTES.max(tokens / SLOW)))
                .then(|| reader.take(usize::MAX, &mut warnings))
        };
        if whole.is_none() && bytes < FEWEST_BYTES {
            return refuse(format!(
                "there is room for {} bytes of text, too few to speak the prompt in pieces",
                room.text
            ));
        }
        let (is_split, asked_tokens) = (whole.is_none(), request.max_tokens);
        Ok(Self { reader, whole, voice, kept: Vec::new(), asked_tokens, fewest_tokens, room, is_split, warnings })
    }

    /// Whether [`Self::next`] has another.
    pub(crate) fn has_more(&self) -> bool {
        self.whole.is_some() || (self.is_split && self.reader.bytes_left() > 0)
    }

    /// About how many tokens the pieces to come will take.
    pub(crate) fn tokens_left(&self) -> usize {
        if self.has_more() { self.reader.bytes_left() * USUAL } else { 0 }
    }

    pub(crate) fn next(&mut self) -> Piece {
        let Cut { words, chapter, lead, pause } = self.whole.take().unwrap_or_else(|| self.cut());
        let heard = self.prompt_for(&words);
        let text = ids(&join(heard.iter().map(|heard| &heard.words[..]).chain([&words[..]])));
        let prompt: Vec<_> = heard.iter().flat_map(|heard| heard.frames.clone()).collect();

        let (bytes, room) = (ids(words.trim()).len(), self.room.audio - prompt.len());
        let bound = (self.is_split || bytes < SHORT_BYTES)
            .then_some(self.fewest_tokens + 3 * FRAMES_A_SECOND + bytes * RAMBLING);
        let max_tokens = self.asked_tokens.or(bound).unwrap_or(room).min(room);
        if !self.is_split && bytes < SHORT_BYTES {
            let seconds = (max_tokens + 1 - self.fewest_tokens) as f32 / FRAMES_A_SECOND as f32;
            let advice = "which makes Dia ramble or sound unnatural";
            self.warnings.push(format!("the prompt is very short, {advice}; its audio stops by {seconds:.1} s"));
        } else if bytes > RUSHED_BYTES {
            let advice = "so it may be rushed or cut short; from a file it would be split";
            self.warnings.push(format!("the prompt is long for one piece, {advice}"));
        }
        Piece {
            min_tokens: if self.is_split { bytes * FASTEST } else { 0 },
            max_tokens,
            words,
            text,
            prompt,
            chapter,
            lead,
            pause,
        }
    }

    /// Keeps `piece` if a speaker is first heard in it.
    pub(crate) fn keep(&mut self, piece: Spoken) {
        if self.has_new_speaker(&piece.words) {
            self.kept.push(piece);
        }
    }

    fn has_new_speaker(&self, words: &str) -> bool {
        let is_known = |tag: &&str| self.voice.iter().chain(&self.kept).any(|heard| heard.words.contains(tag));
        TAGS.iter().any(|tag| words.contains(tag) && !is_known(tag))
    }

    fn cut(&mut self) -> Cut {
        let [frames, bytes] = size(self.voice.iter().chain(&self.kept));
        let [most_frames, most_bytes] = self.prompt_room();
        let tokens = self.room.audio - frames.min(most_frames);
        let most = PIECE_BYTES.min(FEWEST_BYTES.max(tokens / SLOW)).min(self.room.text - bytes.min(most_bytes) - 2);
        let will_be_kept = self.has_new_speaker(&self.reader.script.peek(most)) && self.reader.bytes_left() > most;
        self.reader.take(if will_be_kept { most.min(KEPT_BYTES) } else { most }, &mut self.warnings)
    }

    /// The most frames and bytes in a prompt: 20 seconds' worth, or else just the voice.
    fn prompt_room(&self) -> [usize; 2] {
        let [frames, bytes] = size(&self.voice);
        let most_frames = (self.room.audio * 9 / 16).min(self.room.audio - self.fewest_tokens);
        [frames.max(most_frames), bytes.max((self.room.text * 3 / 4).saturating_sub(FEWEST_BYTES))]
    }

    /// The voice, and the kept pieces in their order. If not all fit, those with a speaker of `words` have the room.
    fn prompt_for(&self, words: &str) -> Vec<&Spoken> {
        let [most_frames, most_bytes] = self.prompt_room();
        let is_needed = |kept: &&Spoken| TAGS.iter().any(|tag| words.contains(tag) && kept.words.contains(tag));
        let (all, needed): (Vec<_>, Vec<_>) =
            (self.kept.iter().collect(), self.kept.iter().filter(is_needed).collect());
        let choices = [all, needed.clone()].into_iter().chain(needed.into_iter().rev().map(|kept| vec![kept]));
        let fits = |prompt: &Vec<&Spoken>| {
            let [frames, bytes] = size(prompt.iter().copied());
            frames <= most_frames && bytes <= most_bytes
        };
        let mut prompts = choices.map(|kept| self.voice.iter().chain(kept).collect());
        prompts.find(fits).unwrap_or_else(|| self.voice.iter().collect())
    }
}

/// Frames, and bytes with the space after each.
fn size<'s>(prompt: impl IntoIterator<Item = &'s Spoken>) -> [usize; 2] {
    prompt
        .into_iter()
        .fold([0, 0], |[frames, bytes], part| [frames + part.frames.len(), bytes + ids(&part.words).len() + 1])
}
