//! From one request to its frames.

use ggml_common::{Error, Reporter, Request, Result, Stage};

use crate::config::Config;
use crate::delay::Rows;
use crate::runner::{Extent, Lane, Logits};
use crate::sampler::Sampler;
use crate::{Rules, text};

/// Draws one request's frames.
pub(crate) struct Generation {
    pub(crate) text: Vec<u32>,
    pub(crate) max_tokens: usize,
    pub(crate) warnings: Vec<String>,
    rows: Rows,
    /// The rows that are in the cache. After a failure it falls behind, and the rows since are fed again.
    position: usize,
    sampler: Sampler,
    vocabulary: usize,
    progress: Reporter,
}

impl Generation {
    /// `most` has the longest audio and text that there is room for.
    pub(crate) fn new(config: &Config, rules: Rules, request: &Request, most: Extent) -> Result<Self> {
        let text = text::ids(&request.text);
        let (bytes, most_bytes, most) = (text.len(), most.text, most.audio);
        if bytes > most_bytes {
            return Err(Error::Request(format!(
                "the prompt is {bytes} bytes long, and Dia takes at most {most_bytes}"
            )));
        }
        let (fewest, asked) = (Rows::fewest_tokens(config), request.max_tokens.unwrap_or(most));
        let max_tokens = asked.min(most);
        if max_tokens < fewest {
            return Err(Error::Request(format!(
                "max-tokens is {max_tokens}, but Dia needs at least {fewest} to give one frame"
            )));
        }
        let warning = (asked > most).then(|| format!("max-tokens is {asked}, but Dia generates at most {most}"));
        Ok(Self {
            text,
            max_tokens,
            warnings: Vec::from_iter(warning),
            rows: Rows::new(config, max_tokens),
            position: 0,
            sampler: Sampler::new(request, rules.sampling, config.delays.len(), config.eos),
            vocabulary: config.decoder.vocabulary,
            progress: request.progress.clone(),
        })
    }

    /// What to feed next.
    pub(crate) fn lane(&self) -> Lane<'_> {
        Lane { row: self.rows.row(self.position), position: self.position, text_bytes: self.text.len() }
    }

    /// Takes the logits that [`Self::lane`] led to, and gives the frame that they complete.
    pub(crate) fn advance(&mut self, logits: &Logits) -> Result<Option<Vec<u32>>> {
        self.position += 1;
        if self.position <= self.steps() {
            return Ok(None);
        }
        let frame = self.rows.push(|channel| {
            let own = channel * self.vocabulary..(channel + 1) * self.vocabulary;
            self.sampler.draw(channel, &logits.conditional[own.clone()], &logits.blank[own])
        })?;
        self.progress.report(Stage::Generate, self.steps() as u64, (self.steps() + self.rows.remaining()) as u64);
        if self.rows.frames() == 0 {
            return Err(Error::Request("Dia ended before its first frame; try a longer prompt or another seed".into()));
        }
        if self.is_complete() && !self.rows.chose_end() {
            let limit = self.max_tokens;
            self.warnings
                .push(format!("generation stopped at the limit of {limit} tokens, so the speech may be cut short"));
        }
        Ok(frame)
    }

    /// Starts again on an empty cache, keeping what was drawn.
    pub(crate) fn rewind(&mut self) {
        self.position = 0;
    }

    pub(crate) fn steps(&self) -> usize {
        self.rows.pushed()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.rows.remaining() == 0
    }
}
