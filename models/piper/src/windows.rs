//! Runs convolutional networks over a signal of any length in fixed memory, with the result of running them whole.
//!
//! Each network has windows of its own. So it repeats only the overlap that it needs itself, and its working set stays
//! small enough for a CPU's caches.

use ggml_common::Result;
use ggml_rs::{Input, Output, Plan, Session, Tensor, Weight};

/// The steps that a window aims to take and to give, without its overlap.
const WINDOW_INPUTS: usize = 512;
const WINDOW_OUTPUTS: usize = 2048;
/// A GPU's windows are this many times as long, as it waits for each to end.
const GPU_WINDOWS: usize = 16;

/// A network whose output depends only on nearby input.
pub(crate) trait Local {
    fn geometry(&self) -> Geometry;

    /// `[steps, inputs]` to `[steps * stride, outputs]`.
    fn forward<'g>(&self, x: Tensor<'g>, speaker: Option<&Weight>) -> Tensor<'g>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    /// Steps of output for each step of input.
    pub(crate) stride: usize,
    /// How many steps of input to either side can change the output.
    pub(crate) reach: usize,
}

/// A network, and the input that it has not finished with.
pub(crate) struct Windowed {
    plan: Plan<usize, (Input<f32>, Output)>,
    geometry: Geometry,
    /// The steps of input in a full window, with its overlap.
    window: usize,
    held: Vec<f32>,
    /// The steps at the start of `held` whose output has been given already.
    done: usize,
}

impl Windowed {
    /// `network` finds the network in `owner`, which the plan keeps.
    pub(crate) fn new<T: Send + 'static>(
        session: &mut Session,
        owner: T,
        speaker: Option<Weight>,
        network: impl Send + 'static + Fn(&T) -> &dyn Local,
    ) -> Result<Self> {
        let geometry = network(&owner).geometry();
        let factor = if session.device().capabilities().is_launch_bound { GPU_WINDOWS } else { 1 };
        let window =
            (factor * WINDOW_INPUTS.min(WINDOW_OUTPUTS / geometry.stride)).max(4 * geometry.reach) + 2 * geometry.reach;
        let plan = session.plan(window, move |g, steps| {
            let (input, x) = g.input([steps, geometry.inputs]);
            (input, network(&owner).forward(x, speaker.as_ref()).output())
        })?;
        Ok(Self { plan, geometry, window, held: Vec::new(), done: 0 })
    }

    pub(crate) fn compute_bytes(&self) -> usize {
        self.plan.stats().compute_bytes
    }

    /// The output of the next window, if its input has come. Once the signal has `ended`, a short window will do.
    fn next(&mut self, session: &mut Session, ended: bool) -> Result<Option<&[f32]>> {
        let Geometry { inputs, outputs, stride, reach } = self.geometry;
        let held = self.held.len() / inputs;
        let (steps, is_last) = (held.min(self.window), held <= self.window);
        if held == 0 || (is_last && !ended) {
            return Ok(None);
        }
        let run = self.plan.run(session, steps, |feed, io| feed.set(io.0, &self.held[..steps * inputs]))?;
        // Padding spoils the output near a window's edges, unless they are the signal's own.
        let (start, end, overlap) =
            (self.done, if is_last { steps } else { steps - reach }, if is_last { 0 } else { reach });
        self.held.drain(..(end - overlap) * inputs);
        self.done = overlap;
        Ok(Some(&run.get(run.io.1)?[start * stride * outputs..end * stride * outputs]))
    }
}

/// Feeds `input` through a chain of networks, and adds what comes out to `output`. After a call with `ended`, the chain
/// is empty and ready for another signal.
pub(crate) fn push(
    chain: &mut [Windowed],
    session: &mut Session,
    input: &[f32],
    ended: bool,
    output: &mut Vec<f32>,
) -> Result<()> {
    let Some((first, rest)) = chain.split_first_mut() else {
        output.extend_from_slice(input);
        return Ok(());
    };
    first.held.extend_from_slice(input);
    while let Some(passed) = first.next(session, ended)? {
        push(rest, session, passed, false, output)?;
    }
    if ended { push(rest, session, &[], true, output) } else { Ok(()) }
}
