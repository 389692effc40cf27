//! Decoding streams of frames, a window at a time.

use ggml_common::{Error, Result};
use ggml_rs::{Input, Output, Plan, PlanStats, Session};

use crate::Dac;
use crate::model::Window;

/// Frames decoded at a time. Windows double from the first size to the last, so that the first audio comes early.
const FIRST_BODY: usize = 8;
const BODY: usize = 64;

/// A GPU is idle in the early blocks of a smaller window than this.
const GPU_BODY: usize = 128;

/// This needs no more memory than that, on a GPU that convolves directly. There a track's windows go on growing, by half.
const DIRECT_BODY: usize = 384;

impl Dac {
    /// Starts a stream of codes.
    pub fn track(&self) -> Track {
        let (codebooks, codebook_size, context) = (self.codebooks(), self.codebook_size(), self.model.context());
        let (most, entries) = (self.most_body(), Vec::new());
        Track { codebooks, codebook_size, context, most, entries, before: 0, decoded: 0, has_ended: false }
    }

    fn most_body(&self) -> usize {
        if self.device.capabilities().convolves_directly { DIRECT_BODY } else { BODY }
    }

    /// Reserves all the memory that decoding needs.
    pub fn decoder(&self) -> Result<Decoder> {
        let (model, codebooks, codebook_size) = (self.model.clone(), self.codebooks(), self.codebook_size());
        let (mut session, context) = (Session::new(&self.device)?, model.context());
        let plan =
            session.plan(Window { before: context, body: self.most_body(), after: context }, move |g, window| {
                let (input, entries) = g.indices(window.len() * codebooks, codebooks * codebook_size);
                (input, model.forward(g, entries, window).output())
            })?;
        Ok(Decoder { session, plan, dac: self.clone() })
    }
}

/// One stream's codes that are not audio yet. The audio does not depend on how they were divided.
#[derive(Clone, Debug)]
pub struct Track {
    codebooks: usize,
    codebook_size: usize,
    context: usize,
    /// The frames in its largest window.
    most: usize,
    /// `before` frames that are already decoded, then those that wait.
    entries: Vec<u32>,
    before: usize,
    /// Frames decoded since the stream began.
    decoded: usize,
    has_ended: bool,
}

impl Track {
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

    /// Whether [`Decoder::decode`] would give any audio now.
    pub fn is_ready(&self) -> bool {
        self.window(None).is_some()
    }

    /// The next window, if its frames have come. Its `body` may be chosen.
    fn window(&self, body: Option<usize>) -> Option<Window> {
        let (waiting, context) = (self.entries.len() / self.codebooks - self.before, self.context);
        let body = body.unwrap_or(self.decoded.clamp(FIRST_BODY, (self.decoded / 2).clamp(BODY, self.most)));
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
    dac: Dac,
}

impl Decoder {
    /// Appends all the audio that `track`'s codes complete. After an error, another call goes on from there.
    pub fn decode(&mut self, track: &mut Track, audio: &mut Vec<f32>) -> Result<()> {
        let own = (self.dac.codebooks(), self.dac.codebook_size(), self.dac.model.context());
        if (track.codebooks, track.codebook_size, track.context) != own {
            return Err(Error::Request("the track belongs to a codec of another shape".into()));
        }
        self.decode_in(None, track, audio)
    }

    /// The audio of whole frames of codes. It is faster than a [`Track`], as no part has to come early, and on a GPU
    /// the scratch memory may grow for it.
    pub fn decode_all(&mut self, codes: &[u32]) -> Result<Vec<f32>> {
        let (mut track, mut audio) = (self.dac.track(), Vec::new());
        track.push(codes).and_then(|()| track.end())?;
        let body = if self.dac.device.capabilities().is_launch_bound { track.most.max(GPU_BODY) } else { BODY };
        audio.reserve(codes.len() / track.codebooks * self.dac.hop());
        self.decode_in(Some(body), &mut track, &mut audio).map(|()| audio)
    }

    fn decode_in(&mut self, body: Option<usize>, track: &mut Track, audio: &mut Vec<f32>) -> Result<()> {
        while let Some(window) = track.window(body) {
            let entries = &track.entries[..window.len() * track.codebooks];
            let out = self.plan.run(&mut self.session, window, |feed, &(input, _)| feed.set(input, entries))?;
            audio.extend_from_slice(out.get(out.io.1)?);

            let done = window.before + window.body;
            (track.before, track.decoded) = (done.min(track.context), track.decoded + window.body);
            track.entries.drain(..(done - track.before) * track.codebooks);
        }
        Ok(())
    }

    /// The scratch memory, and how often its graph was built.
    pub fn stats(&self) -> PlanStats {
        self.plan.stats()
    }
}
