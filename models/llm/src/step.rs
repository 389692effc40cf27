//! One run of the decoder: the graph for its sizes, and the values of that graph's inputs.

use std::ops::Range;

use ggml_nn::CacheWindow;
use ggml_rs::{Feed, Graph, Input, Output};

use crate::block::{Batch, CacheView, Run};
use crate::cache::{BLOCK, Geometry, LayerCache, Sequence, WINDOW_STEP};
use crate::config::{Config, Memory};
use crate::decoder::Decoder;
use crate::runner::{LARGEST, Logits};

/// The next tokens of a sequence that already has the blocks for them.
pub(crate) struct Piece<'s> {
    pub sequence: &'s mut Sequence,
    pub ids: &'s [u32],
    /// Which of `ids` need logits.
    pub wanted: Range<usize>,
}

/// What all runs of one runner have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub geometry: Geometry,
    /// The kinds of attention that need a mask of their own.
    masked: [bool; 2],
    /// As in [`Config`], if the context is long enough for it to matter.
    query_growth: Option<(f32, usize)>,
}

/// What fixes a graph's shapes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Key {
    /// Tokens of short sequences, which come first, and of those past LongRoPE's switch.
    pub tokens: [usize; 2],
    /// The rows that attention reads of the global pool, and of the local one.
    pub windows: [usize; 2],
    /// For recurrent layers: how many sequences have how many tokens each.
    pub runs: Vec<[usize; 2]>,
    pub wanted: usize,
    pub logits: Logits,
}

pub(crate) struct Io {
    ids: Input<u32>,
    positions: [Option<Input<u32>>; 2],
    query_scales: Option<Input<f32>>,
    views: [Option<ViewIo>; 2],
    states: Vec<Input<u32>>,
    wanted: Option<Input<u32>>,
    /// The positions and the masks of the wanted tokens alone.
    only_wanted: Option<(Input<u32>, Masks)>,
    pub logits: Option<Output>,
}

/// The inputs that take a [`PoolView`].
#[derive(Clone, Copy)]
struct ViewIo {
    rows: Input<u32>,
    mask: Input<bool>,
    order: Input<f32>,
}

/// One pool, as a run's tokens see it.
#[derive(Default)]
struct PoolView {
    /// The row that each writes.
    rows: Vec<u32>,
    mask: Vec<bool>,
    /// Each block's place in its text, which is the same in all sequences that share it.
    order: Vec<f32>,
}

/// For the global pool, and for the local one.
type Masks = [Option<Input<bool>>; 2];

const ATTENDING: [Memory; 2] = [Memory::Global, Memory::Local];

impl Shape {
    pub(crate) fn new(config: &Config, geometry: Geometry, context: usize) -> Self {
        let masked = ATTENDING.map(|pool| config.layers.iter().any(|layer| geometry.pool(layer.memory) == pool));
        Self { geometry, masked, query_growth: config.query_growth.filter(|&(_, stretch)| stretch < context) }
    }

    pub(crate) fn build(&self, g: Graph<'_>, key: &Key, decoder: &Decoder, caches: &[LayerCache]) -> Io {
        let tokens = key.tokens[0] + key.tokens[1];
        let optional = |count, bound| (count > 0).then(|| g.indices(count, bound));
        let (ids_input, ids) = g.indices(tokens, decoder.config.settings.vocab);
        let sides = key.tokens.map(|count| optional(count, self.geometry.rows(Memory::Global)));
        let (scales_input, query_scales) = self.query_growth.map(|_| g.input([tokens, 1, 1])).unzip();
        let orders = [0, 1].map(|pool| self.masked[pool].then(|| g.input([key.windows[pool] / BLOCK])));
        let mask = |pool: usize, tokens| {
            let ((order_input, order), (input, mask)) = (orders[pool]?, g.mask([1, tokens, key.windows[pool]]));
            Some((input, order_input, mask.in_order(order)))
        };
        let views = [0, 1].map(|pool| {
            let (capacity, length) = (self.geometry.rows(ATTENDING[pool]), key.windows[pool]);
            let (mask_input, order, mask) = mask(pool, tokens)?;
            let (rows_input, rows) = g.indices(tokens, length);
            let window = CacheWindow { slots: 0..1, capacity, length, mask: Some(mask) };
            Some((ViewIo { rows: rows_input, mask: mask_input, order }, CacheView { rows, window }))
        });
        let run = |&[sequences, tokens]: &[usize; 2]| {
            let (input, states) = g.indices(sequences, self.geometry.rows(Memory::Recurrent));
            (input, Run { states, tokens })
        };
        let (states, runs) = key.runs.iter().map(run).unzip();
        let (wanted_input, wanted) = optional(key.wanted, tokens).unzip();
        let view = |memory| views[self.geometry.pool(memory) as usize].as_ref().map(|(_, view)| view.clone());
        let positions = sides.map(|side| side.map(|(_, positions)| positions));
        let mut batch =
            Batch { ids, positions, query_scales, views: ATTENDING.map(view), runs, wanted, only_wanted: None };
        let borrows = decoder.config.layers.iter().any(|layer| layer.borrows_from.is_some());
        let only_wanted = (borrows && (1..key.tokens[0]).contains(&key.wanted) && key.tokens[1] == 0).then(|| {
            let (positions_input, positions) = g.indices(key.wanted, self.geometry.rows(Memory::Global));
            let masks = [0, 1].map(|pool| mask(pool, key.wanted));
            let mut views = batch.views.clone();
            for (view, memory) in views.iter_mut().zip(ATTENDING) {
                let mask = masks[self.geometry.pool(memory) as usize].map(|(.., mask)| mask);
                view.iter_mut().for_each(|view| view.window.mask = mask);
            }
            let (positions, runs) = ([Some(positions), None], Vec::new());
            batch.only_wanted =
                Some(Box::new(Batch { positions, views, runs, wanted: None, only_wanted: None, ..batch }));
            (positions_input, masks.map(|mask| mask.map(|(input, ..)| input)))
        });
        let logits = decoder.forward(g, caches, &batch).map(|all| match key.logits {
            Logits::All => all,
            Logits::Largest => {
                let (largest, ids) = all.top_k(LARGEST);
                largest.concat(ids.float(), -1)
            }
        });
        Io {
            ids: ids_input,
            positions: sides.map(|side| side.map(|(input, _)| input)),
            query_scales: scales_input,
            views: views.map(|view| view.map(|(inputs, _)| inputs)),
            states,
            wanted: wanted_input,
            only_wanted,
            logits: logits.map(|logits| logits.output()),
        }
    }

    pub(crate) fn inputs(&self, pieces: &[Piece], logits: Logits) -> (Key, Inputs) {
        let mut order: Vec<usize> = (0..pieces.len()).collect();
        order.sort_by_key(|&index| (pieces[index].sequence.long, pieces[index].ids.len()));
        let ordered: Vec<&Piece> = order.iter().map(|&index| &pieces[index]).collect();
        let (mut inputs, mut first_rows) = (Inputs::default(), vec![0; pieces.len()]);
        for (&index, Piece { sequence, ids, .. }) in order.iter().zip(&ordered) {
            first_rows[index] = inputs.ids.len();
            inputs.ids.extend(*ids);
            let positions = sequence.ids.len()..sequence.ids.len() + ids.len();
            inputs.positions[usize::from(sequence.long)].extend(positions.clone().map(|position| position as u32));
            if let Some((growth, stretch)) = self.query_growth {
                inputs.query_scales.extend(positions.map(|at| 1.0 + growth * ((at / stretch) as f32).ln_1p()));
            }
        }
        for (piece, first) in pieces.iter().zip(first_rows) {
            inputs.wanted.extend(piece.wanted.clone().map(|row| (first + row) as u32));
        }
        let mut windows = [0; 2];
        for pool in (0..2).filter(|&pool| self.masked[pool]) {
            (windows[pool], inputs.views[pool]) = self.view(ATTENDING[pool], &ordered, inputs.ids.len());
        }
        let mut runs = Vec::new();
        for run in ordered.chunk_by(|a, b| a.ids.len() == b.ids.len()).filter(|_| self.geometry.is_recurrent()) {
            runs.push([run.len(), run[0].ids.len()]);
            inputs.states.push(run.iter().map(|piece| piece.sequence.blocks(Memory::Recurrent)[0] as u32).collect());
        }
        let tokens = inputs.positions.each_ref().map(Vec::len);
        (Key { tokens, windows, runs, wanted: inputs.wanted.len(), logits }, inputs)
    }

    /// How much of a pool attention must read, and how the tokens see that.
    fn view(&self, pool: Memory, pieces: &[&Piece], tokens: usize) -> (usize, PoolView) {
        let last_block = |Piece { sequence, ids, .. }: &&Piece| {
            let reached = sequence.blocks(pool).iter().take((sequence.ids.len() + ids.len()).div_ceil(BLOCK));
            reached.copied().max()
        };
        let length =
            ((pieces.iter().filter_map(last_block).max().unwrap_or(0) + 1) * BLOCK).next_multiple_of(WINDOW_STEP);
        let window = self.geometry.window.filter(|_| pool == Memory::Local);
        let (mut rows, mut mask) = (Vec::with_capacity(tokens), vec![false; tokens * length]);
        let mut order = vec![0.0; length / BLOCK];
        for Piece { sequence, ids, .. } in pieces {
            let first_seen = window.map_or(0, |seen| (sequence.ids.len() + 1).saturating_sub(seen));
            for place in first_seen / BLOCK..(sequence.ids.len() + ids.len()).div_ceil(BLOCK) {
                order[sequence.row(pool, place * BLOCK) / BLOCK] = place as f32;
            }
            for end in (sequence.ids.len() + 1..).take(ids.len()) {
                let (shown, start) =
                    (&mut mask[rows.len() * length..], window.map_or(0, |seen| end.saturating_sub(seen)));
                sequence.rows(pool, start..end).for_each(|rows| shown[rows].fill(true));
                rows.push(sequence.row(pool, end - 1) as u32);
            }
        }
        (length, PoolView { rows, mask, order })
    }
}

/// The values for one run's [`Io`].
#[derive(Default)]
pub(crate) struct Inputs {
    ids: Vec<u32>,
    positions: [Vec<u32>; 2],
    query_scales: Vec<f32>,
    views: [PoolView; 2],
    states: Vec<Vec<u32>>,
    wanted: Vec<u32>,
}

impl Inputs {
    pub(crate) fn feed(&self, feed: &mut Feed, io: &Io) {
        feed.set(io.ids, &self.ids);
        let optional = io.positions.into_iter().zip(&self.positions).chain([(io.wanted, &self.wanted)]);
        let given = optional.filter_map(|(input, values)| Some((input?, values)));
        given.chain(io.states.iter().copied().zip(&self.states)).for_each(|(input, values)| feed.set(input, values));
        io.query_scales.into_iter().for_each(|input| feed.set(input, &self.query_scales));
        for (inputs, view) in io.views.into_iter().zip(&self.views) {
            if let Some(ViewIo { rows, mask, order }) = inputs {
                feed.set(rows, &view.rows);
                feed.set(mask, &view.mask);
                feed.set(order, &view.order);
            }
        }
        if let Some((positions, masks)) = io.only_wanted {
            feed.set(positions, &self.wanted_rows(&self.positions[0]));
            for (input, PoolView { mask, .. }) in masks.into_iter().zip(&self.views) {
                input.into_iter().for_each(|input| feed.set(input, &self.wanted_rows(mask)));
            }
        }
    }

    /// Of `values`, which have a row for each token.
    fn wanted_rows<T: Copy>(&self, values: &[T]) -> Vec<T> {
        let width = values.len() / self.ids.len();
        self.wanted.iter().flat_map(|&token| &values[token as usize * width..][..width]).copied().collect()
    }
}
