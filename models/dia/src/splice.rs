//! The codec gives one signal for all of a request's pieces. This finds them in it, to add pauses and marks.

use std::collections::VecDeque;
use std::mem::take;
use std::time::Duration;

use ggml_common::Result;
use ggml_document::Chapter;
use ggml_speech::{Mark, Sentence, SpeechSource, SpeechStats, Timeline};

use crate::pieces::{Piece, Pieces, USUAL};
use crate::text::{first_tag, untagged};
use crate::voice::Spoken;

struct Part {
    /// Taken when its first audio comes.
    opening: Option<(Option<Chapter>, Duration)>,
    sentence: Sentence,
    /// Known once it has been drawn.
    frames: Option<usize>,
    given: usize,
}

/// The pieces whose audio has not all come.
#[derive(Default)]
pub(crate) struct Parts(VecDeque<Part>);

impl Parts {
    pub(crate) fn begin(&mut self, piece: &Piece) {
        let opening = Some((piece.chapter.clone(), piece.lead));
        self.0.push_back(Part { opening, sentence: sentence(piece), frames: None, given: 0 });
    }

    pub(crate) fn end(&mut self, frames: usize) {
        self.0.back_mut().into_iter().for_each(|part| part.frames = Some(frames));
    }

    /// Moves what it can of the codec's `audio`, which has `hop` samples to a frame, to the timeline.
    pub(crate) fn splice(&mut self, audio: &mut Vec<f32>, hop: usize, timeline: &mut Timeline) {
        while let Some(part) = self.0.front_mut() {
            let rest = part.frames.map(|frames| frames * hop - part.given).filter(|&rest| rest <= audio.len());
            if rest.is_none() && (audio.is_empty() || timeline.levels()) {
                return;
            }
            if let Some((chapter, lead)) = part.opening.take() {
                timeline.marks.extend(chapter.map(|chapter| Mark::Chapter(chapter, timeline.now())));
                timeline.silence(lead);
                part.sentence.start = timeline.now();
            }
            let samples: Vec<_> = audio.drain(..rest.unwrap_or(audio.len())).collect();
            part.given += samples.len();
            timeline.speech(samples);
            if rest.is_some() {
                part.sentence.end = timeline.now();
                timeline.silence(part.sentence.pause);
                timeline.marks.push(Mark::Sentence(take(&mut part.sentence)));
                self.0.pop_front();
            }
        }
    }
}

fn sentence(piece: &Piece) -> Sentence {
    let mut sentence = Sentence::default();
    sentence.written = untagged(&piece.words).split_whitespace().collect::<Vec<_>>().join(" ");
    sentence.voice = first_tag(&piece.words).unwrap_or_default().trim_matches(['[', ']']).into();
    (sentence.text, sentence.pause) = (piece.words.clone(), piece.pause);
    sentence
}

/// The marks of a request's pieces, with no audio.
pub(crate) struct DryRun {
    pieces: Pieces,
    marks: Vec<Mark>,
}

impl DryRun {
    pub(crate) fn new(pieces: Pieces) -> Self {
        Self { pieces, marks: Vec::new() }
    }
}

impl SpeechSource for DryRun {
    fn next_chunk(&mut self, _: &mut SpeechStats, warnings: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        ggml_rs::Cancel::check()?;
        if !self.pieces.has_more() {
            return Ok(None);
        }
        let piece = self.pieces.next();
        self.marks.extend(piece.chapter.clone().map(|chapter| Mark::Chapter(chapter, Duration::ZERO)));
        self.marks.push(Mark::Sentence(sentence(&piece)));
        let frames = vec![Vec::new(); piece.max_tokens.min(USUAL * piece.words.len())];
        self.pieces.keep(Spoken { words: piece.words, frames });
        warnings.extend_from_slice(&self.pieces.warnings[warnings.len()..]);
        Ok(Some(Vec::new()))
    }

    fn take_marks(&mut self) -> Vec<Mark> {
        take(&mut self.marks)
    }
}
