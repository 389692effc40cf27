//! The delay pattern. Row 0 is all BOS, and channel `c` of frame `f` is in row `f + 1 + delay[c]`.

use std::convert::Infallible;
use std::ops::Range;

use crate::config::Config;
use crate::pieces::Piece;

/// One piece's rows so far, and when they end.
pub(crate) struct Rows {
    /// Row after row.
    codes: Vec<u32>,
    /// The first frames, which are given and not drawn.
    prompt: Vec<Vec<u32>>,
    delays: Vec<usize>,
    max_delay: usize,
    /// The row in which the first channel ends: at the limit, unless the model chooses an earlier one.
    end: usize,
    chose_end: bool,
    eos: u32,
    pad: u32,
    bos: u32,
}

impl Rows {
    /// Has the rows that the prompt settles. The piece's tokens count the rest, and are at least [`Config::fewest_tokens`].
    pub(crate) fn new(config: &Config, piece: &Piece) -> Self {
        let (&Config { eos, pad, bos, .. }, delays, max_delay) = (config, config.delays.clone(), config.max_delay());
        let (prompt, end) = (piece.prompt.clone(), piece.prompt.len() + piece.max_tokens - max_delay);
        let mut rows = Self { codes: Vec::new(), prompt, delays, max_delay, end, chose_end: false, eos, pad, bos };
        for _ in 0..=piece.prompt.len() {
            let Ok(_) = rows.push(|_| Ok::<_, Infallible>(pad));
        }
        rows
    }

    pub(crate) fn len(&self) -> usize {
        self.codes.len() / self.delays.len()
    }

    pub(crate) fn range(&self, rows: Range<usize>) -> &[u32] {
        &self.codes[rows.start * self.delays.len()..rows.end * self.delays.len()]
    }

    /// Adds a row, asking `draw` for each channel that is inside its new audio. Gives the new frame that this completes.
    pub(crate) fn push<E>(&mut self, mut draw: impl FnMut(usize) -> Result<u32, E>) -> Result<Option<Vec<u32>>, E> {
        let (index, given, mut row) = (self.len(), self.prompt.len(), Vec::new());
        for (channel, &delay) in self.delays.iter().enumerate() {
            let code = match index.saturating_sub(delay) {
                0 => self.bos,
                own if own <= given => self.prompt[own - 1][channel],
                own if own < self.end => draw(channel)?,
                own if own == self.end => self.eos,
                _ => self.pad,
            };
            if channel == 0 && code == self.eos && index < self.end {
                (self.end, self.chose_end) = (index, true);
            }
            row.push(code);
        }
        self.codes.extend(row);

        let first_row = index.checked_sub(self.max_delay).filter(|first_row| (given + 1..self.end).contains(first_row));
        let code =
            |first: usize, channel: usize| self.codes[(first + self.delays[channel]) * self.delays.len() + channel];
        Ok(first_row.map(|first| (0..self.delays.len()).map(|channel| code(first, channel)).collect()))
    }

    /// The rows that remain to be pushed, if the model does not end sooner.
    pub(crate) fn remaining(&self) -> usize {
        let has_frames = self.end > self.prompt.len() + 1;
        if has_frames { (self.end + self.max_delay).saturating_sub(self.len()) } else { 0 }
    }

    /// Whether the model ended the audio itself, before the limit.
    pub(crate) fn chose_end(&self) -> bool {
        self.chose_end
    }
}
