//! The whole network, and one run of it over one text.

use std::sync::Arc;

use ggml_rs::{DType, Device, HostTensor, Input, Loader, Output, Plan, PlanStats, Result, Session, Weight};

use crate::config::{Config, Heads};
use crate::decoder::{BATCH, Cache, Decoder, Step};
use crate::encoder::Encoder;
use crate::layout::{Layout, Weights};

/// Attention windows are multiples of this, so the decoder's graph is rebuilt only this often.
const WINDOW: usize = 256;

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) config: Config,
    device: Device,
    encoder: Arc<Encoder>,
    decoder: Arc<Decoder>,
    /// For each layer, cross-attention's output in the unconditional row.
    blanks: Vec<Weight>,
}

impl Model {
    pub(crate) fn load(loader: &Loader, layout: Layout, config: Config) -> Result<Self> {
        let encoder = Encoder::load(&Weights::of_stack(loader, layout, "encoder", config.encoder), config.encoder)?;
        let decoder = Decoder::load(&Weights::of_stack(loader, layout, "decoder", config.decoder), &config)?;
        let (device, encoder, decoder) = (loader.device().clone(), Arc::new(encoder), Arc::new(decoder));
        let mut model = Self { config, device, encoder, decoder, blanks: Vec::new() };
        model.blanks = model.attend_to_blank()?;
        Ok(model)
    }

    /// Guidance compares against a text of zero bytes. All its positions encode alike, so attending to it gives one
    /// vector in each layer, whatever the query and the length.
    fn attend_to_blank(&self) -> Result<Vec<Weight>> {
        let (encoder, decoder, mut session) = (self.encoder.clone(), self.decoder.clone(), Session::new(&self.device)?);
        let mut plan = session.plan((), move |g, ()| {
            let zero = g.constant_indices([0]);
            let text = encoder.forward(g, zero, zero);
            decoder.layers.iter().map(|layer| layer.cross.output_for_one(text).output()).collect::<Vec<_>>()
        })?;
        let (out, shape) = (plan.run(&mut session, (), |_, _| {})?, [1, 1, self.config.decoder.width]);
        let upload = |&output| Weight::new(&self.device, HostTensor::from_f32("blank text", shape, out.get(output)?)?);
        out.io.iter().map(upload).collect()
    }

    /// Encodes `text`, and reserves everything that `rows` steps need.
    pub(crate) fn start(&self, text: &[u32], rows: usize, cross_rope: bool) -> Result<Run> {
        let (capacity, text_capacity) = (rows.next_multiple_of(WINDOW), text.len().next_multiple_of(WINDOW));
        let mut session = Session::new(&self.device)?;
        let dtype = if self.decoder.is_f32() { DType::F32 } else { DType::F16 };
        let mut pair = |rows: usize, Heads { kv, size, .. }: Heads| -> Result<_> {
            Ok([session.state(dtype, [rows, kv, size])?, session.state(dtype, [rows, kv, size])?])
        };
        let cache = |_| {
            let audio = pair(BATCH * capacity, self.config.decoder.heads)?;
            Ok(Cache { audio, text: pair(text_capacity, self.config.cross)? })
        };
        let caches = self.decoder.layers.iter().map(cache).collect::<Result<Vec<_>>>()?;
        self.encode(&mut session, text, &caches, cross_rope)?;

        let (decoder, blanks) = (self.decoder.clone(), self.blanks.clone());
        let (channels, vocabulary) = (self.config.delays.len(), self.config.decoder.vocabulary);
        let plan = session.plan(capacity, move |g, window| {
            let (codes_in, codes) = g.indices(channels, channels * vocabulary);
            let (position_in, position) = g.indices(1, window);
            let (slots_in, slots) = g.indices(BATCH, BATCH * capacity);
            let (audio_mask_in, audio_mask) = g.mask([1, 1, window]);
            let (text_mask_in, text_mask) = g.mask([1, 1, text_capacity]);
            let step = Step { codes, position, slots, window, audio_mask, text_mask, cross_rope };
            let logits = decoder.forward(g, &caches, &blanks, step).output();
            Io { codes_in, position_in, slots_in, audio_mask_in, text_mask_in, logits }
        })?;
        let text_mask = (0..text_capacity).map(|position| position < text.len()).collect();
        Ok(Run { session, plan, text_mask, capacity, vocabulary, position: 0 })
    }

    /// Fills each layer's text cache. The encoder's scratch is freed on return.
    fn encode(&self, session: &mut Session, text: &[u32], caches: &[Cache], cross_rope: bool) -> Result<()> {
        let (encoder, decoder) = (self.encoder.clone(), self.decoder.clone());
        let (text, caches) = (text.to_vec(), caches.to_vec());
        let mut plan = session.plan((), move |g, ()| {
            let positions = g.constant_indices(0..text.len() as u32);
            let encoded = encoder.forward(g, g.constant_indices(text.iter().copied()), positions);
            for (layer, cache) in decoder.layers.iter().zip(&caches) {
                for (state, rows) in cache.text.iter().zip(layer.cross.read(encoded, cross_rope.then_some(positions))) {
                    let _ = g.write_rows(state, positions, rows);
                }
            }
        })?;
        plan.run(session, (), |_, ()| {}).map(drop)
    }
}

struct Io {
    codes_in: Input<u32>,
    position_in: Input<u32>,
    slots_in: Input<u32>,
    audio_mask_in: Input<bool>,
    text_mask_in: Input<bool>,
    logits: Output,
}

/// The decoder, part way through one text.
pub(crate) struct Run {
    session: Session,
    plan: Plan<usize, Io>,
    text_mask: Vec<bool>,
    capacity: usize,
    vocabulary: usize,
    position: usize,
}

/// One step's logits, each `[channels, vocabulary]`.
pub(crate) struct Logits<'r> {
    pub(crate) conditional: &'r [f32],
    pub(crate) blank: &'r [f32],
}

impl Run {
    /// Feeds the next row of codes.
    pub(crate) fn step(&mut self, row: &[u32]) -> Result<Logits<'_>> {
        let (position, window) = (self.position, (self.position + 1).next_multiple_of(WINDOW));
        let codes: Vec<u32> = (0..).step_by(self.vocabulary).zip(row).map(|(first, code)| first + code).collect();
        let out = self.plan.run(&mut self.session, window, |feed, io| {
            feed.set(io.codes_in, &codes);
            feed.set(io.position_in, &[position as u32]);
            feed.set(io.slots_in, &[position as u32, (self.capacity + position) as u32]);
            feed.set(io.audio_mask_in, &(0..window).map(|row| row <= position).collect::<Vec<_>>());
            feed.set(io.text_mask_in, &self.text_mask);
        })?;
        self.position += 1;
        let (conditional, blank) = out.get(out.io.logits)?.split_at(row.len() * self.vocabulary);
        Ok(Logits { conditional, blank })
    }

    pub(crate) fn steps(&self) -> usize {
        self.position
    }

    pub(crate) fn stats(&self) -> PlanStats {
        self.plan.stats()
    }
}
