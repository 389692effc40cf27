//! One run of the model, on sequences that are packed end to end.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use ggml_common::Result;
use ggml_rs::{Device, Graph, Input, Output, Plan, Session};

use crate::config::Config;
use crate::model::{Bert, Tokens};
use crate::pooling::{self, Pooling};
use crate::request::Sequence;
use crate::source::Settings;

/// The tokens that share a run on a CPU: enough to keep its threads busy and to pay for reading the weights. Attention and
/// its mask grow with the square of this, and not with that of a batch.
const TOKENS_A_THREAD: usize = 64;
const MIN_RUN_TOKENS: usize = 128;
const MAX_RUN_TOKENS: usize = 512;
/// A GPU wants large products, and graphs that repeat: there tokens are rounded up to a multiple.
const GPU_RUN_TOKENS: usize = 1024;
const GPU_TOKEN_MULTIPLE: usize = 32;

/// What fixes the graph.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    tokens: usize,
    is_masked: bool,
    /// How many tokens have an output, unless all do.
    wanted: Option<usize>,
}

struct Io {
    ids: Input<u32>,
    positions: Input<u32>,
    segments: Input<u32>,
    mask: Option<Input<bool>>,
    wanted: Option<Input<u32>>,
    output: Output,
}

pub(crate) struct Runner {
    session: Session,
    plan: Plan<Shape, Io>,
    pooling: Pooling,
    token_multiple: usize,
    /// The most tokens that several sequences may have together. A longer one runs alone.
    pub capacity: usize,
}

impl Runner {
    pub(crate) fn new(bert: Arc<Bert>, settings: &Settings, device: &Device) -> Result<Self> {
        let Settings { config, pooling, .. } = *settings;
        let (capacity, token_multiple) = match device.capabilities().is_launch_bound {
            true => (GPU_RUN_TOKENS, GPU_TOKEN_MULTIPLE),
            false => ((device.threads() * TOKENS_A_THREAD).clamp(MIN_RUN_TOKENS, MAX_RUN_TOKENS), 1),
        };
        // The shortest sequence has two tokens.
        let largest =
            Shape { tokens: capacity, is_masked: true, wanted: (pooling != Pooling::Mean).then_some(capacity / 2) };
        let mut session = Session::new(device)?;
        let plan = session.plan(largest, move |g, shape| record(g, &bert, &config, shape))?;
        Ok(Self { session, plan, pooling, token_multiple, capacity })
    }

    /// The pooled output of each sequence. There is at least one.
    pub(crate) fn run(&mut self, sequences: &[&Sequence]) -> Result<Vec<Vec<f32>>> {
        let packed = Packed::new(sequences, self.token_multiple);
        let wanted: Option<Vec<u32>> =
            packed.spans.iter().map(|span| self.pooling.token(span.clone()).map(|token| token as u32)).collect();
        let tokens = packed.ids.len();
        let shape = Shape { tokens, is_masked: packed.spans[0].len() < tokens, wanted: wanted.as_ref().map(Vec::len) };
        let out = self.plan.run(&mut self.session, shape, |feed, io| {
            feed.set(io.ids, &packed.ids);
            feed.set(io.positions, &packed.positions);
            feed.set(io.segments, &packed.segments);
            if let Some(mask) = io.mask {
                feed.set(mask, &packed.mask());
            }
            if let Some((input, wanted)) = io.wanted.zip(wanted.as_ref()) {
                feed.set(input, wanted);
            }
        })?;

        let rows = out.get(out.io.output)?;
        let width = rows.len() / shape.wanted.unwrap_or(tokens);
        let mean = |span: &Range<usize>| pooling::mean(&rows[span.start * width..span.end * width], width);
        Ok(match wanted {
            Some(_) => rows.chunks(width).map(<[f32]>::to_vec).collect(),
            None => packed.spans.iter().map(mean).collect(),
        })
    }
}

fn record(g: Graph, bert: &Bert, config: &Config, shape: Shape) -> Io {
    let count = shape.tokens;
    let (ids_input, ids) = g.indices(count, config.vocab);
    let (positions_input, positions) = g.indices(count, config.positions);
    let (segments_input, segments) = g.indices(count, config.segments);
    let (mask_input, mask) = shape.is_masked.then(|| g.mask([1, count, count])).unzip();
    let (wanted_input, wanted) = shape.wanted.map(|wanted| g.indices(wanted, count)).unzip();
    Io {
        ids: ids_input,
        positions: positions_input,
        segments: segments_input,
        mask: mask_input,
        wanted: wanted_input,
        output: bert.forward(g, Tokens { ids, positions, segments, mask, wanted }).output(),
    }
}

/// A run's inputs.
#[derive(Default)]
struct Packed {
    ids: Vec<u32>,
    positions: Vec<u32>,
    segments: Vec<u32>,
    /// Where each sequence lies. Any tokens after the last are idle.
    spans: Vec<Range<usize>>,
}

impl Packed {
    fn new(sequences: &[&Sequence], token_multiple: usize) -> Self {
        let mut packed = Self::default();
        for Sequence { ids, first_length } in sequences {
            packed.spans.push(packed.ids.len()..packed.ids.len() + ids.len());
            packed.ids.extend(ids);
            packed.positions.extend(0..ids.len() as u32);
            packed.segments.extend(repeat_n(0, *first_length).chain(repeat_n(1, ids.len() - first_length)));
        }
        let tokens = packed.ids.len().next_multiple_of(token_multiple);
        for column in [&mut packed.ids, &mut packed.positions, &mut packed.segments] {
            column.resize(tokens, 0);
        }
        packed
    }

    /// Block-diagonal, with a block of their own for the idle tokens.
    fn mask(&self) -> Vec<bool> {
        let tokens = self.ids.len();
        let idle = self.spans.last().map_or(0, |span| span.end)..tokens;
        let mut mask = vec![false; tokens * tokens];
        for span in self.spans.iter().chain([&idle]) {
            for row in mask[span.start * tokens..span.end * tokens].chunks_mut(tokens) {
                row[span.clone()].fill(true);
            }
        }
        mask
    }
}
