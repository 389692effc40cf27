//! One session with its caches and graphs.

use std::ops::Range;

use ggml_nn::{CacheWindow, KvCache};
use ggml_rs::{DType, Graph, Input, Output, Plan, Result, Session, Tensor};

use crate::Whisper;
use crate::model::{Cache, Step};

/// The keys in view grow by this many, so that the graph seldom changes.
const KEY_BLOCK: usize = 256;

#[derive(Clone, Copy, PartialEq)]
struct Extent {
    tokens: usize,
    keys: usize,
}

struct StepIo {
    ids: Input<u32>,
    positions: Input<u32>,
    mask: Input<bool>,
    logits: Output,
}

/// A layer and head of cross-attention, and the positions of some tokens.
type Probe = ([usize; 2], Range<usize>);

pub(crate) struct Runner {
    session: Session,
    encode: Plan<(), Input<f32>>,
    /// For one token and for several, so that neither graph is rebuilt, or captured again, for each window.
    decode: [Plan<Extent, StepIo>; 2],
    probe: Plan<Probe, Output>,
}

impl Runner {
    pub(crate) fn new(whisper: &Whisper) -> Result<Self> {
        let (config, dtype) = (&whisper.config, whisper.model.cache_type());
        let (heads, length) = (config.decoder.heads, config.text_positions);
        let capacity = length.next_multiple_of(KEY_BLOCK);
        let mut session = Session::new(&whisper.device)?;
        let cache = |layer| {
            let times_words = config.alignment_heads.iter().any(|head| head[0] == layer);
            Ok(Cache {
                text: KvCache::new(&mut session, dtype, capacity, heads)?,
                audio: KvCache::new(&mut session, dtype, config.audio_positions, heads)?,
                queries: times_words
                    .then(|| session.state(DType::F32, [length, heads.query, heads.size]))
                    .transpose()?,
            })
        };
        let caches = (0..config.decoder.layers).map(cache).collect::<Result<Vec<_>>>()?;

        let rounded = (dtype == DType::F16 && whisper.device.capabilities().fuses_only_f16_attention)
            .then(|| KvCache::new(&mut session, dtype, config.audio_positions, config.encoder.heads))
            .transpose()?;
        let (model, own, shape) = (whisper.model.clone(), caches.clone(), [2 * config.audio_positions, config.mels]);
        let encode = session.plan((), move |g, ()| {
            let (input, spectrogram) = g.input(shape);
            model.encode(spectrogram, rounded.as_ref(), &own);
            input
        })?;

        let (model, own, vocabulary) = (whisper.model.clone(), caches.clone(), config.tokens);
        let step = move |g: Graph<'_>, Extent { tokens, keys }| {
            let (ids, positions) = (g.indices(tokens, vocabulary), g.indices(tokens, length));
            let (mask, visible) = g.mask([1, tokens, keys]);
            let window = CacheWindow { slots: 0..1, capacity, length: keys, mask: Some(visible) };
            let logits = model.decode(g, &own, &Step { ids: ids.1, positions: positions.1, window }).output();
            StepIo { ids: ids.0, positions: positions.0, mask, logits }
        };
        let mut plan = |tokens| session.plan(Extent { tokens, keys: capacity }, step.clone());
        let decode = [plan(1)?, plan(length)?];

        let probe =
            session.plan((config.alignment_heads[0], 0..length), move |g, ([layer, head], tokens): Probe| {
                let queries = caches[layer].queries.as_ref().expect("only the layers of alignment heads are probed");
                let q = one_head(g.state(queries).narrow(0, tokens), head);
                let k = one_head(caches[layer].audio.read(g)[0], head);
                (q.matmul(k.transpose(0, 1)) * heads.scale()).softmax().output()
            })?;
        Ok(Self { session, encode, decode, probe })
    }

    /// Makes this the audio that the decoder attends to.
    pub(crate) fn encode(&mut self, spectrogram: &[f32]) -> Result<()> {
        self.encode.run(&mut self.session, (), |feed, &input| feed.set(input, spectrogram)).map(drop)
    }

    /// The logits after `ids`, which follow the first `start` tokens of earlier runs.
    pub(crate) fn decode(&mut self, start: usize, ids: &[u32]) -> Result<&[f32]> {
        let own = start..start + ids.len();
        let keys = own.end.next_multiple_of(KEY_BLOCK);
        let plan = &mut self.decode[usize::from(ids.len() > 1)];
        let outputs = plan.run(&mut self.session, Extent { tokens: ids.len(), keys }, |feed, io| {
            feed.set(io.ids, ids);
            feed.set(io.positions, &own.clone().map(|position| position as u32).collect::<Vec<_>>());
            feed.set(io.mask, &own.flat_map(|query| (0..keys).map(move |key| key <= query)).collect::<Vec<_>>());
        })?;
        outputs.get(outputs.io.logits)
    }

    /// How one of the alignment heads attended to the audio from the tokens at `positions`: `[tokens, audio positions]`.
    pub(crate) fn attention(&mut self, head: [usize; 2], positions: Range<usize>) -> Result<&[f32]> {
        let outputs = self.probe.run(&mut self.session, (head, positions), |_, _| {})?;
        outputs.get(*outputs.io)
    }
}

/// `[rows, heads, size]` to `[rows, size]`.
fn one_head(x: Tensor<'_>, head: usize) -> Tensor<'_> {
    x.narrow(1, head..head + 1).merge_last()
}
