//! From a window's tokens to segments and words.

use std::ops::Range;
use std::time::Duration;

use ggml_speech::Word;

use crate::search::Attempt;
use crate::vocabulary::Vocabulary;
use crate::{Language, Segment};

/// A decoded window.
pub(crate) struct Decoded<'d> {
    pub(crate) vocabulary: &'d Vocabulary,
    pub(crate) attempt: &'d Attempt,
    /// When each token ends, or nothing if words are not timed.
    pub(crate) token_ends: &'d [Duration],
    pub(crate) no_speech: f32,
    /// That of the text.
    pub(crate) language: Language,
    pub(crate) duration: Duration,
}

impl Decoded<'_> {
    /// Each run of text between timestamps. One that none closes lasts to the end of the audio.
    pub(crate) fn segments(&self) -> Vec<Segment> {
        let (tokens, vocabulary) = (&self.attempt.tokens, self.vocabulary);
        let time = |at: usize| tokens.get(at).and_then(|&id| vocabulary.time(id));
        let (mut segments, mut at) = (Vec::new(), 0);
        for run in tokens.chunk_by(|&a, &b| (a < vocabulary.end) == (b < vocabulary.end)) {
            let span = at..at + run.len();
            at = span.end;
            if run[0] < vocabulary.end {
                // The first token is always a timestamp.
                let times = [span.start - 1, span.end].map(|at| time(at).unwrap_or(self.duration).min(self.duration));
                segments.push(self.segment(span, times));
            }
        }
        segments.retain(|segment| !segment.text.trim().is_empty());
        segments
    }

    fn segment(&self, span: Range<usize>, [start, end]: [Duration; 2]) -> Segment {
        let (mut text, mut words) = (String::new(), Vec::<Word>::new());
        let mut is_in_word = false;
        for (piece, tokens) in self.pieces(span.clone()) {
            let first = text.len() + piece.len() - piece.trim_start().len();
            text += &piece;
            is_in_word &= self.language.has_spaces() && !piece.starts_with(char::is_whitespace);
            if self.token_ends.is_empty() || piece.trim().is_empty() || piece.trim().chars().all(is_punctuation) {
                continue;
            }
            let time = |token: usize| self.token_ends[token].clamp(start, end);
            if !is_in_word {
                let mut word = Word::default();
                (word.span.start, word.start) = (first, time(tokens.start - 1));
                words.push(word);
            }
            if let Some(word) = words.last_mut() {
                (word.span.end, word.end) = (text.trim_end().len(), time(tokens.end - 1));
            }
            is_in_word = true;
        }
        Segment {
            text,
            start,
            end,
            words,
            tokens: self.attempt.tokens[span].to_vec(),
            mean_logprob: self.attempt.mean_logprob(),
            no_speech: self.no_speech,
            temperature: self.attempt.temperature,
            compression_ratio: self.attempt.compression_ratio,
        }
    }

    /// The text of each token in `span`, with those that share a character joined.
    fn pieces(&self, span: Range<usize>) -> Vec<(String, Range<usize>)> {
        let (mut pieces, mut bytes, mut first) = (Vec::new(), Vec::new(), span.start);
        for at in span.clone() {
            bytes.extend(self.vocabulary.bytes(self.attempt.tokens[at]));
            let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
            let is_cut = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
            if !is_cut || at + 1 == span.end {
                pieces.push((String::from_utf8_lossy(&bytes).into_owned(), first..at + 1));
                bytes.clear();
                first = at + 1;
            }
        }
        pieces
    }
}

/// Marks that are not said, unlike `%` and `$`.
fn is_punctuation(mark: char) -> bool {
    "\"'.,:;!?()[]{}-–—…‘’“”«»¿¡。，、！？：；「」".contains(mark)
}
