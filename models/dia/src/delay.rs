//! The delay pattern. Row 0 is all BOS, and channel `c` of frame `f` is in row `f + 1 + delay[c]`.

use crate::config::Config;

/// The rows so far, and when they end.
pub(crate) struct Rows {
    rows: Vec<Vec<u32>>,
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
    /// The fewest tokens that give a frame: its own row, the delay, and the end.
    pub(crate) fn fewest_tokens(config: &Config) -> usize {
        config.max_delay() + 2
    }

    /// `max_tokens` counts the rows after the first, and is at least [`Self::fewest_tokens`].
    pub(crate) fn new(config: &Config, max_tokens: usize) -> Self {
        let (&Config { eos, pad, bos, .. }, delays, max_delay) = (config, config.delays.clone(), config.max_delay());
        let rows = vec![vec![bos; delays.len()]];
        Self { rows, delays, max_delay, end: max_tokens - max_delay, chose_end: false, eos, pad, bos }
    }

    pub(crate) fn row(&self, index: usize) -> &[u32] {
        &self.rows[index]
    }

    /// The rows after the first.
    pub(crate) fn pushed(&self) -> usize {
        self.rows.len() - 1
    }

    /// Adds a row, asking `draw` for each channel that is inside its audio. Gives the frame that the row completes.
    pub(crate) fn push<E>(&mut self, mut draw: impl FnMut(usize) -> Result<u32, E>) -> Result<Option<Vec<u32>>, E> {
        let (index, mut row) = (self.rows.len(), Vec::new());
        for (channel, &delay) in self.delays.iter().enumerate() {
            let code = match index.saturating_sub(delay) {
                0 => self.bos,
                own if own < self.end => draw(channel)?,
                own if own == self.end => self.eos,
                _ => self.pad,
            };
            if channel == 0 && code == self.eos && index < self.end {
                (self.end, self.chose_end) = (index, true);
            }
            row.push(code);
        }
        self.rows.push(row);

        let first_row = index.checked_sub(self.max_delay).filter(|first_row| (1..self.end).contains(first_row));
        let frame =
            |first: usize| self.delays.iter().enumerate().map(|(c, delay)| self.rows[first + delay][c]).collect();
        Ok(first_row.map(frame))
    }

    /// The frames that there will be, if the model does not end sooner.
    pub(crate) fn frames(&self) -> usize {
        self.end - 1
    }

    /// The rows that remain to be pushed, if the model does not end sooner.
    pub(crate) fn remaining(&self) -> usize {
        if self.frames() == 0 { 0 } else { (self.end + self.max_delay).saturating_sub(self.rows.len()) }
    }

    /// Whether the model ended the audio itself, before the limit.
    pub(crate) fn chose_end(&self) -> bool {
        self.chose_end
    }
}
