//! Audio that is read while it is being written.

use std::io::Write;

use crate::{Encoder, Error, Format, Result};

/// Encodes audio to any writer, such as standard output, and flushes it after each chunk.
pub struct AudioStream<W> {
    encoder: Encoder,
    writer: W,
}

impl<W: Write> AudioStream<W> {
    /// Writes nothing yet: the header leaves with the first chunk.
    pub fn new(writer: W, format: Format, rate: u32) -> Result<Self> {
        Ok(Self { encoder: Encoder::new(format, rate)?, writer })
    }

    /// Sends more mono audio.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        send(&mut self.writer, &self.encoder.push(samples)?)
    }

    /// Ends the stream and gives the writer back.
    pub fn finish(mut self) -> Result<W> {
        send(&mut self.writer, &self.encoder.finish()?)?;
        Ok(self.writer)
    }
}

fn send(writer: &mut impl Write, bytes: &[u8]) -> Result<()> {
    writer.write_all(bytes).and_then(|()| writer.flush()).map_err(Error::Stream)
}
