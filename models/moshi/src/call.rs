//! One call by itself, in pieces of any size.

use ggml_common::{Error, RequestId, Result};

use crate::{Batch, BatchOptions, CallOptions, FRAME_SAMPLES, Moshi, Reply, Status};

/// One conversation and its working memory. For several at once, a [`Batch`] is faster.
#[derive(Debug)]
pub struct Call {
    batch: Batch,
    id: RequestId,
    /// Less than a frame.
    waiting: Vec<f32>,
}

impl Moshi {
    /// Starts one call, and computes its prompts.
    pub fn call(&self, options: &CallOptions) -> Result<Call> {
        options.check()?;
        let mut batch = self.batch(&BatchOptions::new(1))?;
        let id = batch.open(options)?;
        while batch.feed_prompt(id)? == Status::Prompting {}
        Ok(Call { batch, id, waiting: Vec::new() })
    }
}

impl Call {
    /// Takes the user's next mono samples at 24 kHz, and gives what the model says during the frames that they
    /// complete. It speaks only while it listens, so push silence to hear the rest of an answer.
    ///
    /// Samples that are not finite are refused, which changes nothing. Any other error ends the call.
    pub fn push(&mut self, mut samples: &[f32]) -> Result<Reply> {
        if self.batch.status(self.id) == Status::Closed {
            return Err(Error::Request("the call has ended, after an earlier failure".into()));
        }
        if let Some(at) = samples.iter().position(|sample| !sample.is_finite()) {
            return Err(Error::Request(format!("sample {at} is not finite")));
        }
        let mut whole = Reply::default();
        while let Some(rest) = samples.split_off(..FRAME_SAMPLES - self.waiting.len()) {
            self.waiting.extend_from_slice(rest);
            let replies = self.batch.step(&[(self.id, &self.waiting)]).inspect_err(|_| self.batch.close(self.id))?;
            self.waiting.clear();
            for reply in replies {
                let Reply { samples, text } = reply?;
                whole.samples.extend(samples);
                whole.text += &text;
            }
        }
        self.waiting.extend_from_slice(samples);
        Ok(whole)
    }
}
