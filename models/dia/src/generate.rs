//! From one request to its frames.

use std::mem::take;

use ggml_common::{Error, Reporter, Result, Stage};
use ggml_speech::Request;

use crate::Rules;
use crate::config::Config;
use crate::delay::Rows;
use crate::pieces::{Piece, Pieces};
use crate::runner::{Extent, Lane, Logits};
use crate::sampler::Sampler;
use crate::splice::Parts;
use crate::voice::Spoken;

/// Draws one request's frames, piece after piece.
pub(crate) struct Generation {
    config: Config,
    pieces: Pieces,
    pub(crate) piece: Piece,
    pub(crate) parts: Parts,
    rows: Rows,
    /// What was drawn of this piece.
    frames: Vec<Vec<u32>>,
    /// The rows that are in the cache, or `None` before the text and the prompt are. After a failure it falls behind,
    /// and the rows since are fed again.
    position: Option<usize>,
    /// How many rows go into an empty cache at once: the prompt's, or after a pause all that had been fed.
    prefill: usize,
    pub(crate) steps: usize,
    sampler: Sampler,
    progress: Reporter,
}

impl Generation {
    /// `most` has the longest audio and text that there is room for.
    pub(crate) fn new(config: &Config, rules: Rules, request: &Request, most: Extent) -> Result<Self> {
        let mut pieces = Pieces::new(config, request, most)?;
        let (piece, mut parts) = (pieces.next(), Parts::default());
        parts.begin(&piece);
        Ok(Self {
            config: config.clone(),
            rows: Rows::new(config, &piece),
            prefill: piece.prompt.len(),
            pieces,
            piece,
            parts,
            frames: Vec::new(),
            position: None,
            steps: 0,
            sampler: Sampler::new(request, &config.defaults, rules.sampling, config.delays.len(), config.eos),
            progress: request.progress.clone(),
        })
    }

    /// The room that it needs, unless that depends on what is drawn.
    pub(crate) fn extent(&self) -> Option<Extent> {
        let audio = self.piece.prompt.len() + self.piece.max_tokens;
        (!self.pieces.is_split).then_some(Extent { streams: 1, audio, text: self.piece.text.len() })
    }

    /// The text and the rows that go in the caches before the next step, if they are not there yet.
    pub(crate) fn pending_prefill(&self) -> Option<(&[u32], &[u32])> {
        self.position.is_none().then(|| (&self.piece.text[..], self.rows.range(0..self.prefill)))
    }

    pub(crate) fn mark_prefilled(&mut self) {
        self.position = Some(self.prefill);
    }

    /// What to feed next.
    pub(crate) fn lane(&self) -> Lane<'_> {
        let position = self.position.unwrap_or(0);
        Lane { rows: self.rows.range(position..position + 1), position, text_bytes: self.piece.text.len() }
    }

    /// Takes the logits that [`Self::lane`] led to, and gives the frame that they complete.
    pub(crate) fn advance(&mut self, logits: &Logits) -> Result<Option<Vec<u32>>> {
        let position = *self.position.insert(self.lane().position + 1);
        if position < self.rows.len() {
            return Ok(None);
        }
        let vocabulary = self.config.decoder.vocabulary;
        self.sampler.may_end = position - self.piece.prompt.len() > self.piece.min_tokens;
        let frame = self.rows.push(|channel| {
            let own = channel * vocabulary..(channel + 1) * vocabulary;
            self.sampler.draw(channel, &logits.conditional[own.clone()], &logits.blank[own])
        })?;
        self.steps += 1;
        self.frames.extend(frame.clone());
        let most = self.steps + self.rows.remaining() + self.pieces.tokens_left();
        self.progress.report(Stage::Generate, self.steps as u64, most as u64);
        if self.rows.remaining() == 0 {
            self.end_piece()?;
        }
        Ok(frame)
    }

    fn end_piece(&mut self) -> Result<()> {
        if self.frames.is_empty() {
            return Err(Error::Request("Dia ended before its first frame; try a longer prompt or another seed".into()));
        }
        if !self.rows.chose_end() {
            let (limit, start) = (self.piece.max_tokens, String::from_iter(self.piece.words.chars().take(40)));
            let what =
                if self.pieces.is_split { format!("the piece that starts {start:?}") } else { "the speech".into() };
            let warning = format!("generation stopped at the limit of {limit} tokens, so {what} may be cut short");
            self.pieces.warnings.push(warning);
        }
        self.parts.end(self.frames.len());
        if self.pieces.has_more() {
            self.pieces.keep(Spoken { words: take(&mut self.piece.words), frames: take(&mut self.frames) });
            self.piece = self.pieces.next();
            self.parts.begin(&self.piece);
            (self.rows, self.position) = (Rows::new(&self.config, &self.piece), None);
            self.prefill = self.piece.prompt.len();
        }
        Ok(())
    }

    /// Starts the piece again on an empty cache, keeping what was drawn.
    pub(crate) fn rewind(&mut self) {
        self.position = None;
    }

    /// As [`Self::rewind`], but the rows so far come back in a few large passes. Only a batch that takes prompts can.
    pub(crate) fn pause(&mut self) {
        self.prefill = self.rows.len() - 1;
        self.rewind();
    }

    pub(crate) fn warnings(&self) -> &[String] {
        &self.pieces.warnings
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.rows.remaining() == 0
    }
}
