//! Runs the network for several streams at once. It owns the session, the caches and the plans.
//!
//! Each stream has a slot of the caches. Those in use are the first, so attention reads them in place as one batch.

use std::sync::Arc;

use ggml_nn::{CacheWindow, KvCache};
use ggml_rs::{DType, Feed, Graph, Input, Output, Plan, PlanStats, Result, Session, Tensor};

use crate::config::Config;
use crate::decoder::{Cache, GUIDANCE, Step};
use crate::model::Model;

/// Attention windows are multiples of this, so the decoder's graph is rebuilt only this often.
const WINDOW: usize = 256;

/// The same for the audio's, where hidden keys cost nothing.
const WIDE_WINDOW: usize = 1024;

/// The rows of an audio prompt that one run prefills.
const PREFILL_ROWS: usize = 128;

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

/// The shape of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pass {
    /// The slot of its first stream.
    pub(crate) first: usize,
    /// How much of the caches it reads. The masks hide what is not written yet.
    pub(crate) used: Extent,
    /// The rows of codes that each stream feeds.
    pub(crate) tokens: usize,
}

/// One stream's part in a step.
pub(crate) struct Lane<'r> {
    /// Their codes, row after row.
    pub(crate) rows: &'r [u32],
    /// That of the first row.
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
    cross_positions: Option<Input<u32>>,
    rows: Input<u32>,
    audio_mask: Input<bool>,
    text_mask: Input<bool>,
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
    step: Plan<Pass, (Io, Output)>,
    /// `None` if there will be no audio prompts.
    prefill: Option<Plan<Pass, Io>>,
    /// `None` with only one slot.
    moving: Option<Plan<Extent, MoveIo>>,
    cross_rope: bool,
    /// Whether the caches must be wiped before they are used again.
    pub(crate) needs_clearing: bool,
}

impl Runner {
    /// Reserves all memory.
    pub(crate) fn new(model: &Arc<Model>, capacity: Extent, cross_rope: bool, has_prompts: bool) -> Result<Self> {
        let (text_bytes, capacity) = (capacity.text, capacity.in_windows());
        let mut session = Session::new(&model.device)?;
        let dtype = if model.decoder.is_f32() { DType::F32 } else { DType::F16 };
        let audio = (capacity.streams * GUIDANCE * capacity.audio, model.config.decoder.heads);
        let text = (capacity.streams * capacity.text, model.config.cross);
        let bytes = |(rows, heads)| KvCache::bytes(dtype, rows, heads, model.decoder.layers.len());
        let total = bytes(audio).saturating_add(bytes(text));
        model.device.check_room(&format!("Dia's caches for {} streams", capacity.streams), total)?;

        let mut cache = |(rows, heads)| KvCache::new(&mut session, dtype, rows, heads);
        let caches = model.decoder.layers.iter().map(|_| Ok(Cache { audio: cache(audio)?, text: cache(text)? }));
        let caches = caches.collect::<Result<Vec<_>>>()?;
        let (owned, shared) = (model.clone(), caches.clone());
        let encoding =
            session.plan(text_bytes, move |g, bytes| build_encoding(g, &owned, &shared, bytes, cross_rope))?;
        let (owned, shared) = (model.clone(), caches.clone());
        let step = session.plan(Pass { first: 0, used: capacity, tokens: 1 }, move |g, pass| {
            let (io, logits) = build_step(g, &owned, &shared, (pass, capacity), cross_rope);
            (io, logits.output())
        })?;
        let (owned, shared) = (model.clone(), caches.clone());
        let most = Pass { first: 0, used: Extent { streams: 1, ..capacity }, tokens: PREFILL_ROWS };
        let prefill = has_prompts
            .then(|| session.plan(most, move |g, pass| build_step(g, &owned, &shared, (pass, capacity), cross_rope).0));
        let prefill = prefill.transpose()?;
        let shared = caches.clone();
        let copy = move |g: Graph<'_>, used: Extent| {
            let audio = KvCache::copy_rows(g, shared.iter().map(|cache| &cache.audio), GUIDANCE * used.audio);
            [audio, KvCache::copy_rows(g, shared.iter().map(|cache| &cache.text), used.text)]
        };
        let moving = (capacity.streams > 1).then(|| session.plan(capacity, copy)).transpose()?;
        let (model, needs_clearing) = (model.clone(), false);
        Ok(Self { model, capacity, encoding, moving, session, caches, step, prefill, cross_rope, needs_clearing })
    }

    /// Whether it computes just what a new one with these arguments would.
    pub(crate) fn serves(&self, capacity: Extent, cross_rope: bool, has_prompts: bool) -> bool {
        let capacity = capacity.in_windows();
        Extent { text: capacity.text.max(self.capacity.text), ..capacity } == self.capacity
            && self.cross_rope == cross_rope
            && (self.prefill.is_some() || !has_prompts)
    }

    /// Fills a slot's caches with a text, and with the rows of codes that come before the first step.
    pub(crate) fn prefill_slot(&mut self, slot: usize, text: &[u32], prompt: &[u32]) -> Result<()> {
        let rows = |first: usize| (first as u32..(first + text.len()) as u32).collect::<Vec<_>>();
        self.encoding.run(&mut self.session, text.len(), |feed, &[ids, positions, places]| {
            feed.set(ids, text);
            feed.set(positions, &rows(0));
            feed.set(places, &rows(slot * self.capacity.text));
        })?;
        let (config, Some(prefill)) = (&self.model.config, &mut self.prefill) else { return Ok(()) };
        for (position, rows) in (0..).step_by(PREFILL_ROWS).zip(prompt.chunks(PREFILL_ROWS * config.delays.len())) {
            let lanes = [Lane { rows, position, text_bytes: text.len() }];
            let pass = Pass::of(slot, &lanes, config);
            prefill.run(&mut self.session, pass, |feed, io| io.feed(feed, &lanes, (pass, self.capacity), config))?;
        }
        Ok(())
    }

    /// Feeds a row of codes to each of the first slots.
    pub(crate) fn step(&mut self, lanes: &[Lane]) -> Result<Vec<Logits<'_>>> {
        let config = &self.model.config;
        let mut pass = Pass::of(0, lanes, config);
        if self.model.skips_hidden_keys {
            pass.used.audio = pass.used.audio.next_multiple_of(WIDE_WINDOW).min(self.capacity.audio);
        }
        let out = self
            .step
            .run(&mut self.session, pass, |feed, (io, _)| io.feed(feed, lanes, (pass, self.capacity), config))
            .inspect_err(|_| self.needs_clearing = true)?;
        let row = config.delays.len() * config.decoder.vocabulary;
        let streams = out.get(out.io.1)?.chunks(GUIDANCE * row);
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
        let mut caches = self.caches.iter().flat_map(|cache| [&cache.audio, &cache.text]);
        caches.try_for_each(|cache| cache.clear(&mut self.session))?;
        self.needs_clearing = false;
        Ok(())
    }

    /// The step's, with the buffers of all plans.
    pub(crate) fn stats(&self) -> PlanStats {
        let others = [
            Some(self.encoding.stats()),
            self.prefill.as_ref().map(Plan::stats),
            self.moving.as_ref().map(Plan::stats),
        ];
        let mut stats = self.step.stats();
        stats.compute_bytes += others.iter().flatten().map(|other| other.compute_bytes).sum::<usize>();
        stats
    }
}

impl Pass {
    /// For lanes with equally many rows, in the slots from `first` on.
    fn of(first: usize, lanes: &[Lane], config: &Config) -> Self {
        let most = |of: fn(&Lane) -> usize| lanes.iter().map(of).max().unwrap_or(1);
        let tokens = most(|lane| lane.rows.len()) / config.delays.len();
        let (audio, text) = (most(|lane| lane.position) + tokens, most(|lane| lane.text_bytes));
        Self { first, used: Extent { streams: lanes.len(), audio, text }.in_windows(), tokens }
    }
}

impl Io {
    fn feed(&self, feed: &mut Feed, lanes: &[Lane], (pass, capacity): (Pass, Extent), config: &Config) {
        let offsets = (0..).step_by(config.decoder.vocabulary).take(config.delays.len()).cycle();
        let codes = lanes.iter().flat_map(|lane| lane.rows).zip(offsets).map(|(code, first)| first + code);
        let own = |lane: &Lane| lane.position as u32..(lane.position + pass.tokens) as u32;
        let sequences = lanes.iter().flat_map(|lane| [lane; GUIDANCE]).map(own);
        let positions: Vec<u32> = sequences.clone().flatten().collect();
        let starts = (pass.first * GUIDANCE..).map(|sequence| (sequence * capacity.audio) as u32);
        let rows = sequences.zip(starts).flat_map(|(own, start)| own.map(move |position| start + position));
        let texts = lanes.iter().flat_map(|lane| own(lane).map(|_| lane.text_bytes));

        feed.set(self.codes, &codes.collect::<Vec<_>>());
        feed.set(self.positions, &positions);
        if let Some(input) = self.cross_positions {
            feed.set(input, &lanes.iter().flat_map(own).collect::<Vec<_>>());
        }
        feed.set(self.rows, &rows.collect::<Vec<_>>());
        feed.set(
            self.audio_mask,
            &prefix_mask(positions.iter().map(|&position| position as usize + 1), pass.used.audio),
        );
        feed.set(self.text_mask, &prefix_mask(texts, pass.used.text));
    }
}

/// A mask with a row of `keys` for each length, which shows that many.
fn prefix_mask(lengths: impl Iterator<Item = usize>, keys: usize) -> Vec<bool> {
    let mut mask = Vec::new();
    for (row, length) in lengths.enumerate() {
        mask.resize(row * keys + length, true);
        mask.resize((row + 1) * keys, false);
    }
    mask
}

fn build_encoding(g: Graph<'_>, model: &Model, caches: &[Cache], bytes: usize, cross_rope: bool) -> [Input<u32>; 3] {
    let bounds = [model.config.encoder.vocabulary, bytes, caches[0].text.rows()];
    let inputs @ [(_, ids), (_, positions), (_, rows)] = bounds.map(|bound| g.indices(bytes, bound));
    let encoded = model.encoder.forward(g, ids, positions);
    for (layer, cache) in model.decoder.layers.iter().zip(caches) {
        let _ = cache.text.write(rows, layer.cross.read(encoded, cross_rope.then_some(positions)));
    }
    inputs.map(|(input, _)| input)
}

fn build_step<'g>(
    g: Graph<'g>,
    model: &Model,
    caches: &[Cache],
    (pass, capacity): (Pass, Extent),
    cross_rope: bool,
) -> (Io, Tensor<'g>) {
    let Pass { first, used, tokens } = pass;
    let channels = model.config.delays.len();
    let fed = used.streams * tokens;
    let (codes_input, codes) = g.indices(fed * channels, channels * model.config.decoder.vocabulary);
    let (positions_input, positions) = g.indices(fed * GUIDANCE, used.audio);
    let (cross_input, cross_positions) = cross_rope.then(|| g.indices(fed, used.audio)).unzip();
    let (rows_input, rows) = g.indices(fed * GUIDANCE, caches[0].audio.rows());
    // Each stream has `each` slots of the cache.
    let window = |each: usize, capacity, length| {
        let (input, mask) = g.mask([used.streams * each, tokens, length]);
        (input, CacheWindow { slots: first * each..(first + used.streams) * each, capacity, length, mask: Some(mask) })
    };
    let (audio_mask, audio) = window(GUIDANCE, capacity.audio, used.audio);
    let (text_mask, text) = window(1, capacity.text, used.text);
    let step = Step { tokens, codes, positions, rows, cross_positions, audio, text };
    let io = Io {
        codes: codes_input,
        positions: positions_input,
        cross_positions: cross_input,
        rows: rows_input,
        audio_mask,
        text_mask,
    };
    (io, model.decoder.forward(g, caches, &model.blanks, &step))
}
