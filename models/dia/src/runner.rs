//! Runs the network for several streams at once. It owns the session, the caches and the plans.
//!
//! Each stream has a slot of the caches. Those in use are the first, so attention reads them in place as one batch.

use std::sync::Arc;

use ggml_rs::{DType, Graph, Input, Output, Plan, PlanStats, Result, Session, State};

use crate::config::Heads;
use crate::decoder::{Cache, GUIDANCE, Step};
use crate::model::Model;

/// Attention windows are multiples of this, so the decoder's graph is rebuilt only this often.
const WINDOW: usize = 256;

/// A number of streams, and the rows of each one's audio and text. The caches have one, and so has each step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Extent {
    pub(crate) streams: usize,
    pub(crate) audio: usize,
    pub(crate) text: usize,
}

impl Extent {
    fn in_windows(self) -> Self {
        Self { audio: self.audio.next_multiple_of(WINDOW), text: self.text.next_multiple_of(WINDOW), ..self }
    }
}

/// One stream's part in a step.
pub(crate) struct Lane<'r> {
    pub(crate) row: &'r [u32],
    pub(crate) position: usize,
    pub(crate) text_bytes: usize,
}

/// One stream's logits, each `[channels, vocabulary]`.
pub(crate) struct Logits<'r> {
    pub(crate) conditional: &'r [f32],
    pub(crate) blank: &'r [f32],
}

struct Io {
    codes: Input<u32>,
    positions: Input<u32>,
    cross_positions: Input<u32>,
    slots: Input<u32>,
    audio_mask: Input<bool>,
    text_mask: Input<bool>,
    logits: Output,
}

/// The rows to read and to write, in the audio's caches and in the text's.
type MoveIo = [[Input<u32>; 2]; 2];

pub(crate) struct Runner {
    model: Arc<Model>,
    capacity: Extent,
    session: Session,
    caches: Vec<Cache>,
    /// By the bytes of a text: its ids, their positions, and their rows in the caches.
    encoding: Plan<usize, [Input<u32>; 3]>,
    step: Plan<Extent, Io>,
    /// `None` with only one slot.
    moving: Option<Plan<Extent, MoveIo>>,
}

impl Runner {
    /// Reserves all memory.
    pub(crate) fn new(model: &Arc<Model>, capacity: Extent, cross_rope: bool) -> Result<Self> {
        let (text_bytes, capacity, mut session) = (capacity.text, capacity.in_windows(), Session::new(&model.device)?);
        let (dtype, value_bytes) = if model.decoder.is_f32() { (DType::F32, 4) } else { (DType::F16, 2) };
        let shape = |rows: usize, Heads { kv, size, .. }: Heads| [capacity.streams * rows, kv, size];
        let audio = shape(GUIDANCE * capacity.audio, model.config.decoder.heads);
        let text = shape(capacity.text, model.config.cross);
        let bytes = |shape: [usize; 3]| {
            shape.iter().fold(2 * value_bytes, |bytes: u64, &size| bytes.saturating_mul(size as u64))
        };
        let total = bytes(audio).saturating_add(bytes(text)).saturating_mul(model.decoder.layers.len() as u64);
        model.device.check_room(&format!("Dia's caches for {} streams", capacity.streams), total)?;

        let mut pair = |shape| Result::Ok([session.state(dtype, shape)?, session.state(dtype, shape)?]);
        let caches = model.decoder.layers.iter().map(|_| Ok(Cache { audio: pair(audio)?, text: pair(text)? }));
        let caches = caches.collect::<Result<Vec<_>>>()?;
        let (owned, shared) = (model.clone(), caches.clone());
        let encoding =
            session.plan(text_bytes, move |g, bytes| build_encoding(g, &owned, &shared, bytes, cross_rope))?;
        let (owned, shared) = (model.clone(), caches.clone());
        let step =
            session.plan(capacity, move |g, used| build_step(g, &owned, &shared, [used, capacity], cross_rope))?;
        let shared = caches.clone();
        let moving =
            (capacity.streams > 1).then(|| session.plan(capacity, move |g, used| build_move(g, &shared, used)));
        Ok(Self { model: model.clone(), capacity, encoding, moving: moving.transpose()?, session, caches, step })
    }

    /// Fills a slot's text cache.
    pub(crate) fn encode(&mut self, slot: usize, text: &[u32]) -> Result<()> {
        let rows = |first: usize| (first as u32..(first + text.len()) as u32).collect::<Vec<_>>();
        self.encoding.run(&mut self.session, text.len(), |feed, &[ids, positions, places]| {
            feed.set(ids, text);
            feed.set(positions, &rows(0));
            feed.set(places, &rows(slot * self.capacity.text));
        })?;
        Ok(())
    }

    /// Feeds a row of codes to each of the first slots.
    pub(crate) fn step(&mut self, lanes: &[Lane]) -> Result<Vec<Logits<'_>>> {
        let most = |of: fn(&Lane) -> usize| lanes.iter().map(of).max().unwrap_or(1);
        let (audio, text) = (most(|lane| lane.position + 1), most(|lane| lane.text_bytes));
        let (used, vocabulary) =
            (Extent { streams: lanes.len(), audio, text }.in_windows(), self.model.config.decoder.vocabulary);
        let codes =
            lanes.iter().flat_map(|lane| (0..).step_by(vocabulary).zip(lane.row).map(|(first, code)| first + code));
        let positions: Vec<u32> = lanes.iter().flat_map(|lane| [lane.position as u32; GUIDANCE]).collect();
        let slots = (0..).step_by(self.capacity.audio).zip(&positions).map(|(first, position)| first + position);
        let out = self.step.run(&mut self.session, used, |feed, io| {
            feed.set(io.codes, &codes.collect::<Vec<_>>());
            feed.set(io.positions, &positions);
            feed.set(io.cross_positions, &lanes.iter().map(|lane| lane.position as u32).collect::<Vec<_>>());
            feed.set(io.slots, &slots.collect::<Vec<_>>());
            feed.set(io.audio_mask, &showing(positions.iter().map(|&position| position as usize + 1), used.audio));
            feed.set(io.text_mask, &showing(lanes.iter().map(|lane| lane.text_bytes), used.text));
        })?;
        let row = self.model.config.delays.len() * vocabulary;
        let streams = out.get(out.io.logits)?.chunks(GUIDANCE * row);
        Ok(streams.map(|both| Logits { conditional: &both[..row], blank: &both[row..] }).collect())
    }

    /// Copies the first rows of one slot's caches to another's.
    pub(crate) fn move_slot(&mut self, used: Extent, slots: [usize; 2]) -> Result<()> {
        let (Some(plan), all) = (&mut self.moving, self.capacity) else { return Ok(()) };
        let rows = |first: usize, count: usize| first as u32..(first + count) as u32;
        plan.run(&mut self.session, used, |feed, &[audio, text]| {
            for ((slot, audio), text) in slots.into_iter().zip(audio).zip(text) {
                let own = (0..GUIDANCE).flat_map(|row| rows((slot * GUIDANCE + row) * all.audio, used.audio));
                feed.set(audio, &own.collect::<Vec<_>>());
                feed.set(text, &rows(slot * all.text, used.text).collect::<Vec<_>>());
            }
        })?;
        Ok(())
    }

    /// Wipes the caches, as is needed after a failure.
    pub(crate) fn clear(&mut self) -> Result<()> {
        let mut states = self.caches.iter().flat_map(|cache| cache.audio.iter().chain(&cache.text));
        states.try_for_each(|state| self.session.clear(state))
    }

    /// The step's, with the buffers of all plans.
    pub(crate) fn stats(&self) -> PlanStats {
        let (mut stats, moving) = (self.step.stats(), self.moving.as_ref().map(Plan::stats).unwrap_or_default());
        stats.compute_bytes += self.encoding.stats().compute_bytes + moving.compute_bytes;
        stats
    }
}

/// A mask with a row of `keys` for each length, which shows that many.
fn showing(lengths: impl ExactSizeIterator<Item = usize>, keys: usize) -> Vec<bool> {
    let mut mask = vec![false; lengths.len() * keys];
    mask.chunks_mut(keys).zip(lengths).for_each(|(row, length)| row[..length].fill(true));
    mask
}

fn build_encoding(g: Graph<'_>, model: &Model, caches: &[Cache], bytes: usize, cross_rope: bool) -> [Input<u32>; 3] {
    let bounds = [model.config.encoder.vocabulary, bytes, caches[0].text[0].shape()[0]];
    let inputs @ [(_, ids), (_, positions), (_, rows)] = bounds.map(|bound| g.indices(bytes, bound));
    let encoded = model.encoder.forward(g, ids, positions);
    for (layer, cache) in model.decoder.layers.iter().zip(caches) {
        for (state, read) in cache.text.iter().zip(layer.cross.read(encoded, cross_rope.then_some(positions))) {
            let _ = g.write_rows(state, rows, read);
        }
    }
    inputs.map(|(input, _)| input)
}

fn build_step(g: Graph<'_>, model: &Model, caches: &[Cache], [used, capacity]: [Extent; 2], cross_rope: bool) -> Io {
    let (channels, rows) = (model.config.delays.len(), used.streams * GUIDANCE);
    let codes = g.indices(used.streams * channels, channels * model.config.decoder.vocabulary);
    let (positions, cross_positions) = (g.indices(rows, used.audio), g.indices(used.streams, used.audio));
    let slots = g.indices(rows, rows * capacity.audio);
    let (audio_mask, text_mask) = (g.mask([rows, 1, used.audio]), g.mask([used.streams, 1, used.text]));
    let step = Step {
        used,
        capacity,
        codes: codes.1,
        positions: positions.1,
        cross_positions: cross_rope.then_some(cross_positions.1),
        slots: slots.1,
        audio_mask: audio_mask.1,
        text_mask: text_mask.1,
    };
    Io {
        codes: codes.0,
        positions: positions.0,
        cross_positions: cross_positions.0,
        slots: slots.0,
        audio_mask: audio_mask.0,
        text_mask: text_mask.0,
        logits: model.decoder.forward(g, caches, &model.blanks, step).output(),
    }
}

fn build_move(g: Graph<'_>, caches: &[Cache], used: Extent) -> MoveIo {
    let copy = |count, part: fn(&Cache) -> &[State; 2]| {
        let [(from_input, from), (to_input, to)] = [(); 2].map(|()| g.indices(count, part(&caches[0])[0].shape()[0]));
        for state in caches.iter().flat_map(part) {
            let _ = g.write_rows(state, to, g.state(state).gather(from));
        }
        [from_input, to_input]
    };
    [copy(GUIDANCE * used.audio, |cache| &cache.audio), copy(used.text, |cache| &cache.text)]
}
