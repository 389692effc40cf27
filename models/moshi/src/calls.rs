//! The calls of a batch as the language model sees them: codes in, and tokens out.

use std::sync::Arc;

use ggml_common::{Error, Result};
use ggml_rs::PlanStats;
use ggml_sampling::are_finite;

use crate::depformer::Draw;
use crate::frame::{CODEBOOKS, Codes, OWN, STREAMS};
use crate::model::Model;
use crate::prompt::Prompt;
use crate::runner::Runner;
use crate::sampler::Sampler;
use crate::streams::Streams;
use crate::{BatchOptions, CallOptions};

/// What a step gave one call: the text token and codes of a frame, once the delays have passed.
pub(crate) type StepResult = Result<Option<[u32; OWN]>>;

struct CallState {
    /// The columns in its ring.
    position: usize,
    prompt: Prompt,
    streams: Streams,
    sampler: Sampler,
}

pub(crate) struct Calls {
    model: Arc<Model>,
    runner: Runner,
    slots: Vec<Option<CallState>>,
    portion: usize,
    /// What must be cleaned before the next run: the damage of a failed one, and slots that may hold NaN.
    has_failed: bool,
    poisoned: Vec<usize>,
}

impl Calls {
    pub(crate) fn new(model: &Arc<Model>, options: &BatchOptions) -> Result<Self> {
        options.check()?;
        Ok(Self {
            model: model.clone(),
            runner: Runner::new(model, options.calls, options.prompt_portion)?,
            slots: (0..options.calls).map(|_| None).collect(),
            portion: options.prompt_portion,
            has_failed: false,
            poisoned: Vec::new(),
        })
    }

    pub(crate) fn free_slot(&self) -> Option<usize> {
        self.slots.iter().position(Option::is_none)
    }

    pub(crate) fn open(&mut self, slot: usize, prompt: Prompt, options: &CallOptions) {
        let (streams, sampler) = (Streams::after(&prompt.frames), Sampler::new(options));
        self.slots[slot] = Some(CallState { position: 0, prompt, streams, sampler });
    }

    pub(crate) fn close(&mut self, slot: usize) {
        self.slots[slot] = None;
    }

    /// The frames of its prompt that a call has yet to hear, or `None` if the slot is free.
    pub(crate) fn prompt_left(&self, slot: usize) -> Option<usize> {
        self.slots[slot].as_ref().map(|call| call.prompt.columns().saturating_sub(call.position))
    }

    pub(crate) fn feed_prompt(&mut self, slot: usize) -> Result<()> {
        self.with_recovery(|Self { model, runner, slots, portion, .. }| {
            if let Some(call) = slots[slot].as_mut().filter(|call| call.position < call.prompt.columns()) {
                let at = call.position;
                call.position +=
                    call.prompt.portion(&model.config, (at, *portion), |heard| runner.prompt(slot, at, heard))?;
            }
            Ok(())
        })
    }

    /// Takes a frame of the user's for each of some distinct slots, whose calls are past their prompts.
    pub(crate) fn step(&mut self, heard: &[(usize, Codes)]) -> Result<Vec<StepResult>> {
        let codes = self.model.config.codes;
        self.step_with(heard, |sampler, logits| sampler.choose(logits).map(|text| sampler.draw(text, codes)), |_| {})
    }

    /// As [`Self::step`], where `choose` takes each call's text logits, and `watch` then sees those of its codes.
    pub(crate) fn step_with(
        &mut self,
        heard: &[(usize, Codes)],
        choose: impl FnMut(&mut Sampler, &[f32]) -> Option<Draw>,
        watch: impl FnMut(&[f32]),
    ) -> Result<Vec<StepResult>> {
        let drawn = self.with_recovery(|calls| calls.draw(heard, choose, watch))?;
        let finish = |(&(slot, _), drawn): (&(usize, Codes), Option<[u32; OWN]>)| {
            if let (Some(call), Some(drawn)) = (&mut self.slots[slot], drawn) {
                call.position += 1;
                call.sampler.accept(drawn[0]);
                return Ok(call.streams.advance(&self.model.config, &drawn));
            }
            self.slots[slot] = None;
            self.poisoned.push(slot);
            Err(Error::Request("the model's logits are not finite: its weights or the voice are damaged".into()))
        };
        Ok(heard.iter().zip(drawn).map(finish).collect())
    }

    /// Runs the network. No call moves on, so after a failure the same step can be taken again.
    fn draw(
        &mut self,
        heard: &[(usize, Codes)],
        mut choose: impl FnMut(&mut Sampler, &[f32]) -> Option<Draw>,
        mut watch: impl FnMut(&[f32]),
    ) -> ggml_rs::Result<Vec<Option<[u32; OWN]>>> {
        let (config, lanes) = (&self.model.config, self.lanes(heard));
        let (first, calls) = (lanes.start, &mut self.slots[lanes]);
        let positions: Vec<_> = calls.iter().map(|call| call.as_ref().map_or(0, |call| call.position)).collect();
        let mut columns = vec![std::array::from_fn::<_, STREAMS, _>(|stream| config.start_token(stream)); calls.len()];
        for (slot, codes) in heard {
            if let Some(call) = &mut calls[slot - first] {
                columns[slot - first] = call.streams.hear(config, codes);
            }
        }

        let logits = self.runner.temporal(first, &positions, &columns)?;
        let mut draws = vec![Draw::default(); positions.len()];
        let mut has_text = vec![false; positions.len()];
        for lane in heard.iter().map(|(slot, _)| slot - first) {
            let own = &logits[lane * config.text_tokens..][..config.text_tokens];
            if let Some(draw) = calls[lane].as_mut().and_then(|call| choose(&mut call.sampler, own)) {
                (draws[lane], has_text[lane]) = (draw, true);
            }
        }

        let [codes, logits] = self.runner.depth(first, &draws)?;
        let tokens = heard.iter().map(|(slot, _)| slot - first).map(|lane| {
            let own = &logits[lane * CODEBOOKS * config.codes..][..CODEBOOKS * config.codes];
            watch(own);
            let code = |codebook| codes[lane * CODEBOOKS + codebook] as u32;
            let tokens = std::array::from_fn(|stream| stream.checked_sub(1).map_or(draws[lane].text, code));
            (has_text[lane] && are_finite(own)).then_some(tokens)
        });
        Ok(tokens.collect())
    }

    /// The slots to compute. A GPU replays a graph only while it stays the same, and an idle lane costs it little, so
    /// there they span all open calls, whichever of them have input.
    fn lanes(&self, heard: &[(usize, Codes)]) -> std::ops::Range<usize> {
        let is_steady = self.model.device.capabilities().is_launch_bound;
        let open = (0..self.slots.len()).filter(|&slot| is_steady && self.slots[slot].is_some());
        let slots = open.chain(heard.iter().map(|&(slot, _)| slot));
        slots.clone().min().unwrap_or(0)..slots.max().unwrap_or(0) + 1
    }

    /// Cleans up after earlier failures, and runs `work`. If that loses the rings, calls that had begun to speak end,
    /// and the others start their prompts again.
    fn with_recovery<T>(&mut self, work: impl FnOnce(&mut Self) -> ggml_rs::Result<T>) -> Result<T> {
        let outcome = self.clean().and_then(|()| work(self));
        self.has_failed = outcome.is_err();
        if self.runner.rings_are_lost() {
            for slot in &mut self.slots {
                match slot {
                    Some(call) if call.position < call.prompt.columns().max(1) => call.position = 0,
                    _ => *slot = None,
                }
            }
        }
        Ok(outcome?)
    }

    fn clean(&mut self) -> ggml_rs::Result<()> {
        if self.has_failed {
            self.runner.recover()?;
        }
        while let Some(&slot) = self.poisoned.last() {
            self.runner.wipe(slot)?;
            self.poisoned.pop();
        }
        Ok(())
    }

    pub(crate) fn stats(&self) -> PlanStats {
        self.runner.stats()
    }
}
