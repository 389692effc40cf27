//! The model's five graphs, each from values on the host to values on the host.

use std::sync::{Arc, LazyLock};
use std::thread;

use ggml_common::{Result, Spares};
use ggml_rs::{Device, Input, Output, Plan, PlanStats, Session, Tensor};

use crate::Kokoro;
use crate::model::{BINS, FRAME_SAMPLES, HOP, Model, Sizes};
use crate::symbols::SYMBOLS;

/// Plans start at this length, and their buffers grow to the longest sentence so far.
const SHORTEST: usize = 1;

/// One request's way to the graphs. It borrows them for a run at a time, so requests that take turns can share them.
pub(crate) struct Runner {
    model: Arc<Model>,
    device: Device,
    spares: Spares<Graphs>,
    /// The builds and growths of this request, and the latest sizes.
    stats: [PlanStats; 5],
}

pub(crate) struct Graphs {
    session: Session,
    /// These two are keyed by the number of ids, and the others by the number of frames.
    encoders: Plan<usize, (Input<u32>, [Output; 2])>,
    durations: Stage<2, 2>,
    prosody: Stage<2, 2>,
    decoder: Stage<4, 1>,
    generator: Stage<3, 1>,
}

impl Graphs {
    fn new(model: &Arc<Model>, device: &Device) -> Result<Self> {
        let (mut session, Sizes { style, hidden, latent }) = (Session::new(device)?, model.sizes);
        let own = model.clone();
        let encoders = session.plan(SHORTEST, move |g, count| {
            let (input, ids) = g.indices(count, SYMBOLS);
            (input, [own.albert.forward(g, ids).output(), own.text.forward(g, ids).output()])
        })?;
        let durations = Stage::new(
            &mut session,
            model,
            move |ids| [[ids, hidden], [1, style]],
            |model, [context, style]| model.durations.forward(context, style),
        )?;
        let prosody = Stage::new(
            &mut session,
            model,
            move |frames| [[frames, hidden + style], [1, style]],
            |model, [features, style]| model.prosody.forward(features, style),
        )?;
        let decoder = Stage::new(
            &mut session,
            model,
            move |frames| [[frames, hidden], [2 * frames, 1], [2 * frames, 1], [1, style]],
            |model, [text, pitch, energy, style]| [model.decoder.forward(text, [pitch, energy], style)],
        )?;
        let generator = Stage::new(
            &mut session,
            model,
            move |frames| [[2 * frames, latent], [frames * FRAME_SAMPLES / HOP + 1, 2 * BINS], [1, style]],
            |model, [latents, source, style]| [model.generator.forward(latents, source, style)],
        )?;
        Ok(Self { session, encoders, durations, prosody, decoder, generator })
    }

    /// In the order in which they run.
    fn stats(&self) -> [PlanStats; 5] {
        let Self { encoders, durations, prosody, decoder, generator, .. } = self;
        [encoders.stats(), durations.0.stats(), prosody.0.stats(), decoder.0.stats(), generator.0.stats()]
    }
}

impl Runner {
    pub(crate) fn new(kokoro: &Kokoro) -> Self {
        let (model, device, spares) = (kokoro.model.clone(), kokoro.device.clone(), kokoro.kept.clone());
        Self { model, device, spares: spares.unwrap_or_default(), stats: Default::default() }
    }

    fn with<R>(&mut self, run: impl FnOnce(&mut Graphs) -> Result<R>) -> Result<R> {
        let mut graphs = self.spares.lend(|_| true, || Graphs::new(&self.model, &self.device))?;
        let (before, result) = (graphs.stats(), run(&mut graphs));
        for ((own, before), after) in self.stats.iter_mut().zip(before).zip(graphs.stats()) {
            own.builds += after.builds - before.builds;
            own.growths += after.growths - before.growths;
            own.compute_bytes = after.compute_bytes;
        }
        result
    }

    /// ALBERT's context and the text encoder's output, for ids that have their pads.
    pub(crate) fn encode(&mut self, ids: &[u32]) -> Result<[Vec<f32>; 2]> {
        self.with(|own| {
            let run = own.encoders.run(&mut own.session, ids.len(), |feed, io| feed.set(io.0, ids))?;
            Ok([run.get(run.io.1[0])?.to_vec(), run.get(run.io.1[1])?.to_vec()])
        })
    }

    /// Each id's features, and its duration in frames.
    pub(crate) fn durations(&mut self, context: &[f32], style: &[f32]) -> Result<[Vec<f32>; 2]> {
        let ids = context.len() / self.model.sizes.hidden;
        self.with(|own| own.durations.run(&mut own.session, ids, || [context, style]))
    }

    /// The pitch and the energy, from each frame's features.
    pub(crate) fn prosody(&mut self, features: &[f32], style: &[f32]) -> Result<[Vec<f32>; 2]> {
        let frames = features.len() / (self.model.sizes.hidden + self.model.sizes.style);
        self.with(|own| own.prosody.run(&mut own.session, frames, || [features, style]))
    }

    /// The latents, from each frame's text.
    pub(crate) fn decode(&mut self, text: &[f32], pitch: &[f32], energy: &[f32], style: &[f32]) -> Result<Vec<f32>> {
        let frames = pitch.len() / 2;
        let [latents] = self.with(|own| own.decoder.run(&mut own.session, frames, || [text, pitch, energy, style]))?;
        Ok(latents)
    }

    /// The samples. It asks for the `source` only once its graph is built.
    pub(crate) fn generate<'i>(
        &mut self,
        latents: &'i [f32],
        source: impl FnOnce() -> &'i [f32],
        style: &'i [f32],
    ) -> Result<Vec<f32>> {
        let frames = latents.len() / (2 * self.model.sizes.latent);
        let [samples] = self.with(|own| own.generator.run(&mut own.session, frames, || [latents, source(), style]))?;
        Ok(samples)
    }

    /// Decodes and generates. Beside a GPU, the host makes the source meanwhile.
    pub(crate) fn vocode(
        &mut self,
        [text, pitch, energy]: [&[f32]; 3],
        style: &[f32],
        noise: impl FnMut() -> f32 + Send,
    ) -> Result<Vec<f32>> {
        let model = self.model.clone();
        let source = LazyLock::new(|| model.source.spectrum(pitch, noise));
        thread::scope(|scope| {
            if !self.device.capabilities().uses_host_threads {
                let _ = thread::Builder::new().spawn_scoped(scope, || LazyLock::force(&source));
            }
            let latents = self.decode(text, pitch, energy, style)?;
            self.generate(&latents, || &source, style)
        })
    }

    /// In the order in which the graphs run.
    pub(crate) fn stats(&self) -> [PlanStats; 5] {
        self.stats
    }
}

/// A plan with `I` inputs and `O` outputs, whose shapes follow from one length.
struct Stage<const I: usize, const O: usize>(Plan<usize, ([Input<f32>; I], [Output; O])>);

impl<const I: usize, const O: usize> Stage<I, O> {
    fn new(
        session: &mut Session,
        model: &Arc<Model>,
        shapes: impl Fn(usize) -> [[usize; 2]; I] + Send + 'static,
        forward: for<'g> fn(&Model, [Tensor<'g>; I]) -> [Tensor<'g>; O],
    ) -> Result<Self> {
        let model = model.clone();
        Ok(Self(session.plan(SHORTEST, move |g, length| {
            let inputs = shapes(length).map(|shape| g.input(shape));
            (inputs.map(|input| input.0), forward(&model, inputs.map(|input| input.1)).map(Tensor::output))
        })?))
    }

    fn run<'i>(
        &mut self,
        session: &mut Session,
        length: usize,
        inputs: impl FnOnce() -> [&'i [f32]; I],
    ) -> Result<[Vec<f32>; O]> {
        let run = self.0.run(session, length, |feed, io| {
            io.0.into_iter().zip(inputs()).for_each(|(input, values)| feed.set(input, values));
        })?;
        let mut outputs = [const { Vec::new() }; O];
        for (values, output) in outputs.iter_mut().zip(run.io.1) {
            *values = run.get(output)?.to_vec();
        }
        Ok(outputs)
    }
}
