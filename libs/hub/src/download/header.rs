//! Reads a weight file from the network as far as its header goes. Judging the header is left to whoever opens it.

use super::http::Response;
use super::retry::Failure;

/// More than a checkpoint's headers may have, so that its reader is the one to refuse.
const MAX_BYTES: u64 = 64 << 20;
const MAX_NESTING: usize = 8;
/// Enough to say what a file of another kind is.
const LEAST_BYTES: u64 = 64;

/// The start of a file of `size` bytes, which holds all of its header if it is a sound GGUF or safetensors file.
pub(super) fn read(response: &Response, size: u64) -> Result<Vec<u8>, Failure> {
    let mut reader = Reader { response, bytes: Vec::new(), position: 0, limit: size.min(MAX_BYTES) };
    match reader.header() {
        Ok(()) | Err(Stop::Malformed) => Ok(reader.bytes),
        Err(Stop::Failed(failure)) => Err(failure),
    }
}

enum Stop {
    Malformed,
    Failed(Failure),
}

struct Reader<'r> {
    response: &'r Response<'r>,
    bytes: Vec<u8>,
    position: u64,
    limit: u64,
}

impl Reader<'_> {
    fn header(&mut self) -> Result<(), Stop> {
        self.receive(LEAST_BYTES.min(self.limit))?;
        if !self.bytes.starts_with(b"GGUF") {
            return self.string(); // safetensors' JSON, after its length
        }
        self.skip(8)?; // the magic and the version
        let (tensors, keys) = (self.number(8)?, self.number(8)?);
        for _ in 0..keys {
            self.string()?;
            let kind = self.number(4)?;
            self.value(kind, 0)?;
        }
        for _ in 0..tensors {
            self.string()?;
            let rank = self.number(4)?;
            self.skip(8 * rank + 4 + 8)?; // the shape, the type and the offset
        }
        Ok(())
    }

    /// Passes a value of one of GGUF's numbered types.
    fn value(&mut self, kind: u64, depth: usize) -> Result<(), Stop> {
        match kind {
            0 | 1 | 7 => self.skip(1),
            2 | 3 => self.skip(2),
            4..=6 => self.skip(4),
            10..=12 => self.skip(8),
            8 => self.string(),
            9 if depth < MAX_NESTING => {
                let (kind, count) = (self.number(4)?, self.number(8)?);
                (0..count).try_for_each(|_| self.value(kind, depth + 1))
            }
            _ => Err(Stop::Malformed),
        }
    }

    fn string(&mut self) -> Result<(), Stop> {
        let length = self.number(8)?;
        self.skip(length)
    }

    fn number(&mut self, width: u64) -> Result<u64, Stop> {
        let start = self.position as usize;
        self.skip(width)?;
        Ok(self.bytes[start..self.position as usize].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn skip(&mut self, count: u64) -> Result<(), Stop> {
        self.position = self.position.checked_add(count).filter(|&end| end <= self.limit).ok_or(Stop::Malformed)?;
        self.receive(self.position)
    }

    fn receive(&mut self, end: u64) -> Result<(), Stop> {
        while (self.bytes.len() as u64) < end {
            let chunk = self.response.chunk().map_err(Stop::Failed)?;
            self.bytes.extend(chunk.ok_or_else(|| Stop::Failed(Failure::transient("it ended inside its header")))?);
        }
        Ok(())
    }
}
