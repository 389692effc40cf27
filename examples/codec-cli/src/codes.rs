//! Frames of codes.

use std::fmt::Display;

use anyhow::{Context, Result, bail};

#[derive(Default)]
pub struct Codes {
    /// Frame after frame.
    pub values: Vec<u32>,
    /// Codes in a frame.
    pub codebooks: usize,
}

impl Codes {
    /// The frame that the next code belongs to.
    pub fn next_frame(&self) -> usize {
        self.values.len() / self.codebooks.max(1)
    }

    /// Appends `code`, which is what a file's `number` comes to if it can be one.
    pub fn push(&mut self, code: Option<u32>, number: impl Display) -> Result<()> {
        let problem = || format!("frame {} has the code {number}, which no codebook has", self.next_frame());
        let code = code.with_context(problem)?;
        self.values.push(code);
        Ok(())
    }

    pub fn check_below(&self, size: usize) -> Result<()> {
        let Some(at) = self.values.iter().position(|&code| code as usize >= size) else { return Ok(()) };
        bail!("frame {} has the code {}, but codes lie below {size}", at / self.codebooks, self.values[at])
    }
}
