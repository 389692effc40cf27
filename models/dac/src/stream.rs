//! Decoding a stream of frames, a window at a time.

use ggml_common::{Error, Result};
use ggml_rs::{Input, Output, Plan, PlanStats, Session};

use crate::Dac;
use crate::model::Window;

/// Frames decoded at a time. The 44 kHz codec takes about 2 MiB of scratch for each.
const BODY: usize = 64;

/// One stream of frames. Audio comes a window at a time, and does not depend on how the codes were divided.
#[derive(Debug)]
pub struct Decoder {
    session: Session,
    plan: Plan<Window, (Input<u32>, Output)>,
    codebooks: usize,
    codebook_size: usize,
    context: usize,
    /// `before` frames that are already decoded, then those that wait.
    entries: Vec<u32>,
    before: usize,
    /// Codes taken since the stream began.
    taken: usize,
}

impl Decoder {
    pub(crate) fn new(dac: &Dac) -> Result<Self> {
        let (model, codebooks, codebook_size) = (dac.model.clone(), dac.codebooks(), dac.codebook_size());
        let (mut session, context) = (Session::new(&dac.device)?, model.context());
        let plan = session.plan(Window { before: context, body: BODY, after: context }, move |g, window| {
            let (input, entries) = g.indices(window.len() * codebooks, codebooks * codebook_size);
            (input, model.forward(g, entries, window).output())
        })?;
        Ok(Self { session, plan, codebooks, codebook_size, context, entries: Vec::new(), before: 0, taken: 0 })
    }

    /// Takes codes, frame after frame, and appends the audio that they complete. A frame may be split between calls.
    ///
    /// If a code is out of range, none of `codes` is taken.
    pub fn push(&mut self, codes: &[u32], audio: &mut Vec<f32>) -> Result<()> {
        if let Some(at) = codes.iter().position(|&code| code as usize >= self.codebook_size) {
            let (code, frame, size) = (codes[at], (self.taken + at) / self.codebooks, self.codebook_size);
            return Err(Error::Request(format!("frame {frame} has the code {code}, but codes lie below {size}")));
        }
        for &code in codes {
            self.entries.push((self.taken % self.codebooks * self.codebook_size) as u32 + code);
            self.taken += 1;
            if self.waiting() >= BODY + self.context {
                self.decode_window(audio)?;
            }
        }
        Ok(())
    }

    /// Ends the stream and appends the rest of its audio. The decoder can then start another.
    pub fn flush(&mut self, audio: &mut Vec<f32>) -> Result<()> {
        let (spare, codebooks) = (self.taken % self.codebooks, self.codebooks);
        if spare > 0 {
            return Err(Error::Request(format!("the last frame has {spare} of its {codebooks} codes")));
        }
        while self.waiting() > 0 {
            self.decode_window(audio)?;
        }
        (self.entries, self.before, self.taken) = (Vec::new(), 0, 0);
        Ok(())
    }

    /// The scratch memory, and how often its graph was built.
    pub fn stats(&self) -> PlanStats {
        self.plan.stats()
    }

    fn waiting(&self) -> usize {
        self.entries.len() / self.codebooks - self.before
    }

    fn decode_window(&mut self, audio: &mut Vec<f32>) -> Result<()> {
        let body = self.waiting().min(BODY);
        let window = Window { before: self.before, body, after: (self.waiting() - body).min(self.context) };
        let entries = &self.entries[..window.len() * self.codebooks];
        let out = self.plan.run(&mut self.session, window, |feed, &(input, _)| feed.set(input, entries))?;
        audio.extend_from_slice(out.get(out.io.1)?);

        let decoded = self.before + body;
        self.before = decoded.min(self.context);
        self.entries.drain(..(decoded - self.before) * self.codebooks);
        Ok(())
    }
}
