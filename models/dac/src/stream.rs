//! Decoding streams of frames, a window at a time.

use ggml_common::{Error, Result};
use ggml_rs::{Input, Output, Plan, PlanStats, Session};

use crate::Dac;
use crate::model::Window;

/// Frames decoded at a time. Windows double from the first size to the last, so that the first audio comes early.
const FIRST_BODY: usize = 8;
const BODY: usize = 64;

/// One stream's codes that are not audio yet. The audio does not depend on how they were divided.
#[derive(Clone, Debug)]
pub struct Track {
    codebooks: usize,
    codebook_size: usize,
    /// `before` frames that are already decoded, then those that wait.
    entries: Vec<u32>,
    before: usize,
    /// Frames decoded since the stream began.
    decoded: usize,
    has_ended: bool,
}

impl Track {
    pub(crate) fn new(dac: &Dac) -> Self {
        let (codebooks, codebook_size) = (dac.codebooks(), dac.codebook_size());
        Self { codebooks, codebook_size, entries: Vec::new(), before: 0, decoded: 0, has_ended: false }
    }

    /// Takes codes, frame after frame. A frame may be split between calls. If a code is out of range, none is taken.
    pub fn push(&mut self, codes: &[u32]) -> Result<()> {
        if self.has_ended {
            return Err(Error::Request("the track has ended, and takes no more codes".into()));
        }
        let held = self.entries.len();
        if let Some(at) = codes.iter().position(|&code| code as usize >= self.codebook_size) {
            let frame = self.decoded - self.before + (held + at) / self.codebooks;
            let (code, size) = (codes[at], self.codebook_size);
            return Err(Error::Request(format!("frame {frame} has the code {code}, but codes lie below {size}")));
        }
        let entry = |(at, code): (usize, &u32)| (at % self.codebooks * self.codebook_size) as u32 + code;
        self.entries.extend((held..).zip(codes).map(entry));
        Ok(())
    }

    /// Says that no codes follow, so that the last frames can be decoded.
    pub fn end(&mut self) -> Result<()> {
        let (spare, codebooks) = (self.entries.len() % self.codebooks, self.codebooks);
        if spare > 0 {
            return Err(Error::Request(format!("the last frame has {spare} of its {codebooks} codes")));
        }
        self.has_ended = true;
        Ok(())
    }

    /// The next window, if its frames have come.
    fn window(&self, context: usize) -> Option<Window> {
        let (waiting, body) = (self.entries.len() / self.codebooks - self.before, self.decoded.clamp(FIRST_BODY, BODY));
        let is_ready = waiting >= body + context || (self.has_ended && waiting > 0);
        let body = body.min(waiting);
        is_ready.then(|| Window { before: self.before, body, after: (waiting - body).min(context) })
    }
}

/// The codec's working memory. It serves any number of [`Track`]s in turn.
#[derive(Debug)]
pub struct Decoder {
    session: Session,
    plan: Plan<Window, (Input<u32>, Output)>,
    /// The number of codebooks, and their size.
    codebooks: (usize, usize),
    context: usize,
}

impl Decoder {
    pub(crate) fn new(dac: &Dac) -> Result<Self> {
        let (model, codebooks, codebook_size) = (dac.model.clone(), dac.codebooks(), dac.codebook_size());
        let (mut session, context) = (Session::new(&dac.device)?, model.context());
        let plan = session.plan(Window { before: context, body: BODY, after: context }, move |g, window| {
            let (input, entries) = g.indices(window.len() * codebooks, codebooks * codebook_size);
            (input, model.forward(g, entries, window).output())
        })?;
        Ok(Self { session, plan, codebooks: (codebooks, codebook_size), context })
    }

    /// Appends all the audio that `track`'s codes complete. After an error, another call goes on from there.
    pub fn decode(&mut self, track: &mut Track, audio: &mut Vec<f32>) -> Result<()> {
        if (track.codebooks, track.codebook_size) != self.codebooks {
            return Err(Error::Request("the track belongs to a codec with other codebooks".into()));
        }
        while let Some(window) = track.window(self.context) {
            let entries = &track.entries[..window.len() * track.codebooks];
            let out = self.plan.run(&mut self.session, window, |feed, &(input, _)| feed.set(input, entries))?;
            audio.extend_from_slice(out.get(out.io.1)?);

            let done = window.before + window.body;
            (track.before, track.decoded) = (done.min(self.context), track.decoded + window.body);
            track.entries.drain(..(done - track.before) * track.codebooks);
        }
        Ok(())
    }

    /// The scratch memory, and how often its graph was built.
    pub fn stats(&self) -> PlanStats {
        self.plan.stats()
    }
}
